"""Reads the rows of a stored database for a search: in batches, or again by their places."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

import apsw

from backup_tool.repo.blob import Blob, SpanMap
from backup_tool.repo.reader import Reader
from backup_tool.sqlite.changed_rows import OpenDatabase
from backup_tool.sqlite.rows import ROWID, Row, Table

TableRow = tuple[Table, Row]
RowPlace = tuple[str, int | None]
"""A table's name and a rowid. In a table that has no rowids, it stands for every row."""

_BATCH_BYTES, _BYTES_A_ROW = 1 << 19, 100


@contextmanager
def open_stored(reader: Reader, blob: Blob, root_of: "array[int] | None" = None) -> Iterator[OpenDatabase]:
    """Open a stored image. Passing its `root_of` from an earlier opening saves a walk of its trees."""
    with reader.database(blob) as connection:
        yield OpenDatabase(connection, partial(reader.read_at, SpanMap(blob)), blob.size, root_of)


def place_of(table: Table, row: Row) -> RowPlace:
    """Return where a row is that came from `Table.numbered`."""
    return table.name, cast(int | None, row.get(ROWID))


def rows_at(connection: apsw.Connection, places: Iterable[RowPlace]) -> Iterator[TableRow]:
    """Yield the rows that are at these places now."""
    rowids: defaultdict[str, list[int | None]] = defaultdict(list)
    for name, rowid in places:
        rowids[name].append(rowid)
    for name in sorted(rowids):
        table = Table(connection, name)
        if not table.has_rowid:
            yield from ((table, row) for row in table.select())
            continue
        for number in sorted(rowid for rowid in rowids[name] if rowid is not None):
            yield from ((table, row) for row in table.numbered(f"{ROWID} = ?", [number]))


def texts_of(row: Row) -> list[bytes]:
    """Return the cells of a row that are texts or blobs."""
    return [cell for cell in row.values() if isinstance(cell, bytes)]


def in_batches(rows: Iterable[TableRow]) -> Iterator[tuple[list[TableRow], list[bytes]]]:
    """Yield rows in batches, each with all its texts, since one long search is faster than many short."""
    batch: list[TableRow] = []
    texts: list[bytes] = []
    size = 0
    for pair in rows:
        cells = texts_of(pair[1])
        batch.append(pair)
        texts += cells
        size += sum(map(len, cells), _BYTES_A_ROW)
        if size >= _BATCH_BYTES:
            yield batch, texts
            batch, texts, size = [], [], 0
    yield batch, texts
