"""Tells a SQLite database from any other file.

SQLite's file layer does the reading, since a plain `open` and `close` would drop this process's locks.
"""

from pathlib import Path

import apsw

from backup_tool.sqlite.layout import MAGIC

_SMALLEST_PAGE = 512


def is_database(path: str | Path, size: int) -> bool:
    """Say whether a file has SQLite's header. It is opened only if its size is a number of whole pages."""
    return size > 0 and size % _SMALLEST_PAGE == 0 and _start_of(path) == MAGIC


def may_be_database(path: Path) -> bool:
    """Say whether a file has SQLite's header, or cannot be read."""
    return _start_of(path) in (MAGIC, None)


def _start_of(path: str | Path) -> bytes | None:
    try:
        file = apsw.VFSFile("", str(path), [apsw.SQLITE_OPEN_MAIN_DB | apsw.SQLITE_OPEN_READONLY, 0])
        try:
            return file.xRead(len(MAGIC), 0)
        finally:
            file.xClose()
    except (apsw.Error, UnicodeError):
        return None
