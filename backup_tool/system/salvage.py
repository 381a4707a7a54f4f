"""Getting rows out of a corrupt database with plain SQL, since SQLite's `.recover` is not in apsw."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import apsw

from backup_tool.system.rows import Cell, Row, Table, quote
from backup_tool.system.sqlite_errors import CORRUPTION
from backup_tool.system.sqlite_vfs import open_image

UNREADABLE = (*CORRUPTION, apsw.IOError, apsw.TooBigError)

_HEADER_SIZE = 100
_LAST_ROWID = 2**63 - 1
_PATIENCE = 100_000  # failures in a row before the search starts to skip rowids


def readable_rows(table: Table, condition: str = "1", values: Sequence[Cell] = ()) -> Iterator[Row]:
    """Every row that can be reached by rowid, stepping over damaged pages."""
    following = f"SELECT rowid FROM {quote(table.name)} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
    rowid, failures = 0, 0
    while rowid <= _LAST_ROWID:
        try:
            found = table.connection.execute(following, [rowid]).get
        except UNREADABLE:
            failures += 1
            rowid += 1 if failures < _PATIENCE else 1 + rowid // 1000
            continue
        if found is None:
            return
        with suppress(*UNREADABLE):
            yield from list(table.select(f"rowid = ? AND ({condition})", [found, *values]))
        rowid, failures = max(found, rowid) + 1, 0


def plain_header(page_size: int) -> bytes:
    """The first bytes of any database with pages of this size, to stand in for ruined ones."""
    with closing(apsw.Connection(":memory:")) as blank:
        blank.pragma("page_size", page_size)
        blank.execute("CREATE TABLE any (thing)")
        return blank.serialize("main")[:_HEADER_SIZE]


@contextmanager
def open_with_first_page(path: Path, first_page: bytes) -> Iterator[apsw.Connection]:
    """Open a database whose header or schema is ruined, borrowing the one or both from a healthy copy."""
    page = first_page[:28] + bytes(4) + first_page[32:]  # with no page count, SQLite goes by the file's size
    with path.open("rb") as file:

        def read_at(offset: int, length: int) -> bytes:
            borrowed = page[offset : offset + length]
            file.seek(offset + len(borrowed))
            return borrowed + file.read(length - len(borrowed))

        with open_image(read_at, path.stat().st_size) as connection:
            yield connection
