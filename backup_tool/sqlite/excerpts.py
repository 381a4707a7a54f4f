"""An excerpt is a copy of a database with its whole schema, but only some of its rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import apsw

from backup_tool.sqlite.rows import (
    ROWID,
    Cell,
    Row,
    Schema,
    Table,
    Text,
    digest_of_rows,
    is_same_row,
    quote,
    tables_of_kind,
)
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

CHAT = "{chat}"
"""In the prefix of a hint to `later_rows.py`, this stands for the id of each chat that has changed."""
_SETTINGS = ("encoding", "page_size", "auto_vacuum", "application_id")


@dataclass(frozen=True)
class Rows:
    """A table's rows: all of them, or those whose key starts with a prefix."""

    table: str
    prefix: str = ""
    column: str = "key"
    members: tuple[str, ...] = ()
    """If given, the `value` is a JSON object, of which only members that start with one of these count."""
    among_chats: bool = False
    """The rest of the table is chats. It can be huge, and a row that belongs to a chat never counts."""


def condition_for(table: str, chosen: Sequence[Rows]) -> tuple[str, list[Cell]]:
    """Return the SQL condition, with its values, that picks a table's share of the chosen rows."""
    own = [rows for rows in chosen if rows.table == table]
    if any(not rows.prefix for rows in own):
        return "1", []
    tests: list[str] = []
    values: list[Cell] = []
    for rows in own:
        column, prefix = quote(rows.column), Text.of(rows.prefix)
        if rows.among_chats:  # a range is found through the index, without a scan of the table
            tests.append(f"{column} BETWEEN CAST(? AS TEXT) AND CAST(? AS TEXT)")
            values += [prefix, Text(prefix + b"\xff")]
        else:
            tests.append(f"substr({column}, 1, {len(rows.prefix)}) IS CAST(? AS TEXT)")
            values.append(prefix)
    return " OR ".join(tests) or "0", values


@contextmanager
def excerpt(
    source: apsw.Connection, chosen: Sequence[Rows], earlier: apsw.Connection | None = None
) -> Iterator[apsw.Connection]:
    """Yield a database with only the chosen rows.

    It is never cut down from a copy of the source, whose free pages would keep the bytes of other rows. It is
    made by editing the `earlier` excerpt, so that rows which have not changed keep their pages.
    """
    with closing(apsw.Connection("")) as copy:  # a temporary file, which SQLite removes
        copy_schema(source, copy)
        copy.pragma("secure_delete", "ON")  # or a chat that was deleted would be in every later snapshot
        if earlier and _layout(earlier) == _layout(source):
            with copy.backup("main", earlier, "main") as backup:
                backup.step()
        with copy:
            for name in tables_of_kind(source, "table", "virtual"):
                rows = Table(source, name).numbered(*condition_for(name, chosen))
                update_table(Table(copy, name), (stored_part(name, row, chosen) for row in rows))
        yield copy


def copy_schema(source: apsw.Connection, copy: apsw.Connection) -> None:
    """Give a new database the schema and settings of `source`, to be filled with no journal or triggers."""
    for name in _SETTINGS:
        copy.pragma(name, source.pragma(name))
    copy.execute("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF").fetchall()
    copy.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
    Schema.of(source).create(copy)


def has_same_rows(source: apsw.Connection, saved: apsw.Connection, chosen: Sequence[Rows]) -> bool:
    """Say whether an excerpt holds just what a new one would."""

    def digest(connection: apsw.Connection, name: str) -> int:
        rows = Table(connection, name).select(*condition_for(name, chosen))
        return digest_of_rows(stored_part(name, row, chosen) for row in rows)

    return _layout(source) == _layout(saved) and all(
        digest(source, name) == digest(saved, name) for name in tables_of_kind(source, "table", "virtual")
    )


def with_other_members(saved: Row | None, current: Row, members: Sequence[str]) -> Row:
    """Return the current row, with the members that start with one of these as they were saved."""
    now, then = _object_in(current), _object_in(saved or {})
    chosen = tuple(members)
    others = {name: value for name, value in now.items() if name in then or not name.startswith(chosen)}
    return _with_object(current, others | {name: then[name] for name in then if name.startswith(chosen)})


def chosen_members(table: str, row: Row, chosen: Sequence[Rows]) -> tuple[str, ...]:
    """Return the prefixes of the members that count in a row's value, or none if all of it does."""
    for rows in chosen:
        if rows.members and rows.table == table and str(row.get(rows.column)).startswith(rows.prefix):
            return rows.members
    return ()


def with_only(row: Row, members: tuple[str, ...]) -> Row:
    """Return the row with just these members in its value, if any are given."""
    if not members:
        return row
    return _with_object(
        row, {name: value for name, value in _object_in(row).items() if name.startswith(members)}
    )


def stored_part(table: str, row: Row, chosen: Sequence[Rows]) -> Row:
    """Return a chosen row as an excerpt has it."""
    return with_only(row, chosen_members(table, row, chosen))


def _layout(connection: apsw.Connection) -> tuple[Schema, list[int | str]]:
    return Schema.of(connection), [connection.pragma(name) for name in _SETTINGS]


def update_table(table: Table, wanted: Iterable[Row]) -> None:
    """Make a table hold these rows, which come in its own order, writing only those that differ."""
    if not table.has_rowid:
        table.connection.execute(f"DELETE FROM {quote(table.name)}")
        for row in wanted:
            table.insert(row, "ABORT")
        return
    present = table.numbered()
    old = next(present, None)
    for row in wanted:
        while old and rowid_of(old) < rowid_of(row):
            table.delete({ROWID: old[ROWID]})
            old = next(present, None)
        if old is None or not is_same_row(old, row):
            table.insert(row, "REPLACE")
        if old and rowid_of(old) == rowid_of(row):
            old = next(present, None)
    present.close()
    if old:
        table.connection.execute(f"DELETE FROM {quote(table.name)} WHERE {ROWID} >= ?", [old[ROWID]])


def rowid_of(row: Row) -> int:
    number = row[ROWID]
    assert isinstance(number, int)
    return number


def _object_in(row: Row) -> Json:
    value = row.get("value")
    return (jsontext.parse_object(bytes(value)) if isinstance(value, bytes) else None) or {}


def _with_object(row: Row, members: Json) -> Row:
    data = jsontext.dumps(members)
    return {**row, "value": data if type(row["value"]) is bytes else Text(data)}
