"""Locks a repository, for many readers beside one writer, or for one holder alone.

It is SQLite's lock on a file, which behaves the same on all three systems. The file is never read or
written, and the OS releases the lock when the process ends, so it is never stale.
"""

from contextlib import ExitStack
from enum import Enum
from pathlib import Path

import apsw

from backup_tool.errors import RepositoryBusy, WriteFailed
from backup_tool.sqlite.errors import describe
from backup_tool.sqlite.vfs import open_file
from backup_tool.system.retry import retry

_RETRY_DELAYS = (0.01, 0.04, 0.1, 0.1)


class Access(Enum):
    """The kinds of lock. Readers can run beside one writer, and EXCLUSIVE shuts out everyone else."""

    READ = (apsw.SQLITE_LOCK_SHARED,)
    WRITE = (*READ, apsw.SQLITE_LOCK_RESERVED)
    EXCLUSIVE = (*WRITE, apsw.SQLITE_LOCK_EXCLUSIVE)


def locked(path: Path, access: Access) -> ExitStack:
    """Take the lock on `path`, or raise `RepositoryBusy`. Use the result in a `with` block."""
    held, mode = ExitStack(), apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    if access is Access.READ:
        if not path.exists():  # a copy of a repository may lack the empty file
            return held
        mode = apsw.SQLITE_OPEN_READONLY
    try:
        retry(lambda: held.enter_context(open_file(path, mode, access.value)), apsw.BusyError, _RETRY_DELAYS)
    except apsw.BusyError as error:
        raise RepositoryBusy(
            f"Another chatbak is using {path.parent}.", "Try again when it has finished."
        ) from error
    except apsw.Error as error:
        raise WriteFailed(
            f"Cannot lock {path}: {describe(error).replace('the database', 'it')}.",
            "Check that you can write to its folder, and that the disk is not full.",
        ) from error
    return held
