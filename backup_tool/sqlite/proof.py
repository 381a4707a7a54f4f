"""Has SQLite confirm that scrubbing changed no row, so that no chat depends on our reading of pages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import apsw

from backup_tool.sqlite import changed_rows
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.rows import ROWID, Row, Table
from backup_tool.sqlite.vfs import open_image

_BOOKKEEPING = ("sqlite_schema", "sqlite_sequence")


def have_same_rows(before: Image, after: Image, pages: Iterable[int]) -> bool:
    """Tell whether two healthy images, which differ only in these pages, read the same in SQL.

    It compares the rows on those pages, which it finds from the root of each table down. If that leaves a
    page unexplained, it compares every row. An image that SQLite cannot read is not the same.
    """
    size = before.page_size
    differing = (range((number - 1) * size, number * size) for number in pages)
    try:
        with _opened(before) as old, _opened(after) as new:
            tables = {name: Table(new.connection, name) for name in old.tables}
            return _bookkeeping(old.connection) == _bookkeeping(new.connection) and all(
                _holds(tables[table.name], row)
                for table, row in changed_rows.changed_rows(old, new, differing)
            )
    except (apsw.IOError, apsw.InterruptError):
        raise
    except (apsw.Error, UnicodeDecodeError):
        return False


@contextmanager
def _opened(image: Image) -> Iterator[changed_rows.Image]:
    size = image.page_count * image.page_size
    with open_image(image.read_at, size) as connection:
        yield changed_rows.Image(connection, image.read_at, size)


def _bookkeeping(connection: apsw.Connection) -> list[Row]:
    return [row for name in _BOOKKEEPING for row in Table(connection, name).select()]


def _holds(table: Table, row: Row) -> bool:
    found = table.get({ROWID: row[ROWID]} if table.has_rowid else table.key_of(row))
    return found is not None and all(
        cell == row[name] and type(cell) is type(row[name]) for name, cell in found.items()
    )
