"""An OS lock with many readers beside one writer, or one holder alone.

It is SQLite's lock on an empty database file, which behaves the same on all three systems. The OS
releases it when the process ends, so it is never stale.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import Enum
from pathlib import Path

import apsw

from backup_tool.errors import RepositoryBusy, WriteFailed


class Access(Enum):
    READ = "BEGIN; PRAGMA schema_version"
    WRITE = "PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE"
    EXCLUSIVE = "PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE"


@contextmanager
def locked(path: Path, access: Access) -> Iterator[None]:
    if access is Access.READ and not path.exists():  # a copy of a repository may lack the empty file
        yield
        return
    with closing(_acquire(path, access)):
        yield


def _acquire(path: Path, access: Access) -> apsw.Connection:
    writable = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    holder = None
    try:
        holder = apsw.Connection(str(path), apsw.SQLITE_OPEN_READONLY if access is Access.READ else writable)
        holder.set_busy_timeout(250)
        holder.execute(access.value).fetchall()
    except apsw.Error as error:
        if holder:
            holder.close()
        if isinstance(error, apsw.BusyError):
            raise RepositoryBusy(
                f"Another chatbak is using {path.parent}.", "Try again when it has finished."
            ) from error
        raise WriteFailed(
            f"Cannot lock {path}: {error}.", "It must be an empty file in a folder that you can write to."
        ) from error
    return holder
