"""An OS lock with many readers beside one writer, or one holder alone.

It is SQLite's lock on a file, which behaves the same on all three systems. The file is never read or
written, and the OS releases the lock when the process ends, so it is never stale.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path

import apsw

from backup_tool.errors import RepositoryBusy, WriteFailed
from backup_tool.sqlite.errors import describe
from backup_tool.system.retry import retry

_RETRY_DELAYS = (0.01, 0.04, 0.1, 0.1)


class Access(Enum):
    """The kinds of lock. Readers can run beside one writer, and EXCLUSIVE shuts out everyone else."""

    READ = (apsw.SQLITE_LOCK_SHARED,)
    WRITE = (*READ, apsw.SQLITE_LOCK_RESERVED)
    EXCLUSIVE = (*WRITE, apsw.SQLITE_LOCK_EXCLUSIVE)


@contextmanager
def locked(path: Path, access: Access) -> Iterator[None]:
    """Hold the lock on `path`, or raise `RepositoryBusy`."""
    if access is Access.READ and not path.exists():  # a copy of a repository may lack the empty file
        yield
        return
    try:
        file = retry(lambda: _acquire(path, access), apsw.BusyError, _RETRY_DELAYS)
    except apsw.BusyError as error:
        raise RepositoryBusy(
            f"Another chatbak is using {path.parent}.", "Try again when it has finished."
        ) from error
    except apsw.Error as error:
        raise WriteFailed(
            f"Cannot lock {path}: {describe(error).replace('the database', 'it')}.",
            "Check that you can write to its folder, and that the disk is not full.",
        ) from error
    try:
        yield
    finally:
        _release(file)


def _acquire(path: Path, access: Access) -> apsw.VFSFile:
    writable = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    mode = apsw.SQLITE_OPEN_READONLY if access is Access.READ else writable
    file = apsw.VFSFile("", str(path), [apsw.SQLITE_OPEN_MAIN_DB | mode, 0])
    try:
        for level in access.value:
            file.xLock(level)
    except BaseException:
        _release(file)
        raise
    return file


def _release(file: apsw.VFSFile) -> None:
    with suppress(apsw.Error):  # Windows may take its time over the locks of a file that is just closed
        file.xUnlock(apsw.SQLITE_LOCK_NONE)
    file.xClose()
