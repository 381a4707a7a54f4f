"""Finds the rows that a database has gained or rewritten since an image of it, without reading the rest.

They are kept, with their rowids, as a small database of their own. Put into the image, they bring it up to
date, except that rows which were deleted stay, and that an edit which no hint leads to is missed.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import apsw

from backup_tool.sqlite.changed_rows import names_in
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import CHAT, Rows, condition_for, rowid_of, update_table
from backup_tool.sqlite.rows import ROWID, Row, Schema, Table, is_same_row, quote, row_size, tables_of_kind
from backup_tool.system import jsontext

SUFFIX = ".chatbak-rows"
"""In a snapshot, a database's later rows are a file beside it, with this after its name."""

_PAGE_SIZE = 1024  # small, as each new key rewrites a page of the index
_FEW_ROWS, _SEARCHED_ROWS = 200, 5000
_LISTED = "(SELECT value FROM json_each(CAST(? AS TEXT)))"
_INDEXED = """SELECT info.name FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS info
              WHERE info.seqno = 0"""


class TooMuchChanged(Exception):
    """The rows would be no cheaper to store than a new image, or they do not fit the old one."""


class LaterRows:
    """Collects the rowids at which a live database may differ from its `image`, up to `limit` bytes."""

    def __init__(
        self, live: apsw.Connection, image: apsw.Connection, logins: Sequence[Rows], limit: int
    ) -> None:
        if Schema.of(live) != Schema.of(image) or live.pragma("encoding") != image.pragma("encoding"):
            raise TooMuchChanged
        self._image, self._room = image, limit
        self._tables = {table.name: table for table in _tables(live)}
        self._credentials = {each.table: each for each in Credentials.in_database(live, logins)}
        self._rowids: dict[str, set[int]] = {name: set() for name in self._tables}
        self.names: set[str] = set()
        """The `names_in` the rows so far."""

    def add_newest(self) -> None:
        """Add each table's rows from the last one back, up to one that the image has too.

        That finds every insert, even where SQLite has given out the rowid of a deleted row again. A table
        of few rows is compared whole.
        """
        for table in self._tables.values():
            is_small, saved = _count(table, _FEW_ROWS) < _FEW_ROWS, Table(self._image, table.name)
            last = _last_rowid(saved)
            for row in table.numbered(newest_first=True):
                if not self._is_in(saved, last, row):
                    self._add(table, row)
                elif not is_small:
                    break

    def add_rewritten(self, chat_ids: Collection[str], hints: Sequence[Rows]) -> None:
        """Add the rows that differ among those that the hints name, or that have a chat's id in a column."""
        chosen = [rows for rows in hints if CHAT not in rows.prefix]
        for rows in (rows for rows in hints if CHAT in rows.prefix):
            chosen += (replace(rows, prefix=rows.prefix.replace(CHAT, each)) for each in chat_ids)
        listed = jsontext.dumps(list(chat_ids))
        for table in self._tables.values():
            conditions = [condition_for(table.name, [rows]) for rows in chosen if rows.table == table.name]
            for column in _id_columns(table) if chat_ids else ():
                conditions.append((f"{quote(column)} IN {_LISTED}", [listed]))
            saved = Table(self._image, table.name)
            last = _last_rowid(saved)
            for row in (row for condition in conditions for row in table.numbered(*condition)):
                if row[ROWID] not in self._rowids[table.name] and not self._is_in(saved, last, row):
                    self._add(table, row)

    def add_those_of(self, earlier: apsw.Connection) -> None:
        """Add the rowids that an earlier set of later rows had, as their hints may not come again."""
        for name, rowids in self._rowids.items():
            if Table(earlier, name).columns:
                rowids.update(rowid for (rowid,) in earlier.execute(f"SELECT {ROWID} FROM {quote(name)}"))

    def write_to(self, copy: apsw.Connection) -> None:
        """Make `copy` hold these rows as they are now, less their credentials."""

        def rows_of(table: Table) -> Iterator[Row]:
            listed = jsontext.dumps(list(self._rowids[table.name]))
            rows = table.numbered(f"{ROWID} IN {_LISTED}", [listed])
            return filter(None, (self._as_stored(table, row) for row in rows))

        write_rows(self._tables.values(), rows_of, copy)

    def _is_in(self, saved: Table, last: int, row: Row) -> bool:
        if rowid_of(row) > last or (stored := self._as_stored(saved, row)) is None:
            return False
        return any(is_same_row(other, stored) for other in saved.numbered(f"{ROWID} = ?", [row[ROWID]]))

    def _as_stored(self, table: Table, row: Row) -> Row | None:
        return self._credentials[table.name].removed_from(row) if table.name in self._credentials else row

    def _add(self, table: Table, row: Row) -> None:
        self._room -= row_size(row)
        if self._room < 0:
            raise TooMuchChanged
        self._rowids[table.name].add(rowid_of(row))
        self.names.update(names_in(row.values()))


def open_copy(path: Path | str, live: apsw.Connection) -> apsw.Connection:
    """Open a temporary file, empty or not, for the later rows of a database."""
    copy = apsw.Connection(str(path))
    copy.pragma("page_size", _PAGE_SIZE)
    copy.pragma("encoding", live.pragma("encoding"))
    copy.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA secure_delete = ON").fetchall()
    return copy


def write_rows(
    tables: Iterable[Table], rows_of: Callable[[Table], Iterable[Row]], copy: apsw.Connection
) -> None:
    """Make `copy` hold some rows of these tables. Those that it has already keep their pages."""
    for table in tables:
        if not Table(copy, table.name).columns:
            copy.execute(table.plain_definition())
        update_table(Table(copy, table.name), rows_of(table))


def copy_rows(source: apsw.Connection, copy: apsw.Connection) -> None:
    """Make `copy` hold the same later rows as `source`."""
    write_rows(_tables(source), Table.numbered, copy)


def put_rows(later: apsw.Connection, image: apsw.Connection) -> None:
    """Put later rows into a writable copy of the image that they go with."""
    for table in _tables(later):
        target = Table(image, table.name)
        for row in table.numbered():
            target.insert(row, "REPLACE")


def _tables(connection: apsw.Connection) -> list[Table]:
    tables = (Table(connection, name) for name in tables_of_kind(connection, "table"))
    return [table for table in tables if table.has_rowid]


def _id_columns(table: Table) -> list[str]:
    """Return the columns that may name a chat, as far as they can be searched quickly."""
    columns = [name for name in table.columns if name.lower().endswith("id")]
    if columns and _count(table, _SEARCHED_ROWS) == _SEARCHED_ROWS:
        indexed = {name for (name,) in table.connection.execute(_INDEXED, [table.name])}
        return [name for name in columns if name in indexed]
    return columns


def _count(table: Table, at_most: int) -> int:
    query = f"SELECT count(*) FROM (SELECT 1 FROM {quote(table.name)} LIMIT {at_most})"
    return int(table.connection.execute(query).get)


def _last_rowid(table: Table) -> int:
    return int(table.connection.execute(f"SELECT ifnull(max({ROWID}), 0) FROM {quote(table.name)}").get)
