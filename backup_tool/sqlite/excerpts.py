"""An excerpt is a copy of a database with its whole schema, but only some of its rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import apsw

from backup_tool.sqlite.rows import ROWID, Cell, Row, Table, Text, from_schema, quote, row_digest
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

_SETTINGS = ("encoding", "page_size", "auto_vacuum", "user_version", "application_id")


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
    with _starting_point(source, earlier) as copy:
        with copy:
            for name in tables_to_copy(source):
                _update(Table(copy, name), _chosen_rows(Table(source, name), chosen))
        yield copy


def has_same_rows(source: apsw.Connection, saved: apsw.Connection, chosen: Sequence[Rows]) -> bool:
    """Say whether an excerpt holds just what a new one would."""

    def digest(table: Table) -> int:  # a sum, as the order of the rows does not matter
        rows = table.select(*condition_for(table.name, chosen))
        return sum(int(row_digest(_reduced(table.name, row, chosen)), 16) for row in rows)

    return layout_of(source) == layout_of(saved) and all(
        digest(Table(source, name)) == digest(Table(saved, name)) for name in tables_to_copy(source)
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


@contextmanager
def _starting_point(source: apsw.Connection, earlier: apsw.Connection | None) -> Iterator[apsw.Connection]:
    """Yield a copy of `earlier` if that has the layout of the source, or else an empty database that has."""
    settings, statements = layout = layout_of(source)
    with closing(apsw.Connection("")) as copy:  # a temporary file, which SQLite removes
        for name, value in settings.items():
            copy.pragma(name, value)
        copy.pragma("journal_mode", "OFF")
        copy.pragma("secure_delete", "ON")  # or a chat that was deleted would be in every later snapshot
        copy.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        if earlier and layout_of(earlier) == layout:
            with copy.backup("main", earlier, "main") as backup:
                backup.step()
        else:
            for statement in statements:
                copy.execute(statement)
        yield copy


def layout_of(connection: apsw.Connection) -> tuple[dict[str, int | str], list[str]]:
    """Return the settings and the statements that make an empty copy of a database."""
    query = """SELECT sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
               AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
               ORDER BY type != 'table', rowid"""
    statements = from_schema(connection, query)
    return {name: connection.pragma(name) for name in _SETTINGS}, statements


def tables_to_copy(connection: apsw.Connection) -> list[str]:
    """Return the tables' names, less those that SQLite or a virtual table fills by itself."""
    query = """SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual')
               AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"""
    return from_schema(connection, query)


def _chosen_rows(table: Table, chosen: Sequence[Rows]) -> Iterator[Row]:
    return (_reduced(table.name, row, chosen) for row in table.numbered(*condition_for(table.name, chosen)))


def _update(table: Table, wanted: Iterable[Row]) -> None:
    """Make a table hold these rows, which come in its own order, writing only those that differ."""
    if not table.has_rowid:
        table.connection.execute(f"DELETE FROM {quote(table.name)}")
        for row in wanted:
            table.insert(row, "ABORT")
        return
    present = table.numbered()
    old = next(present, None)
    for row in wanted:
        while old and _number(old) < _number(row):
            table.delete({ROWID: old[ROWID]})
            old = next(present, None)
        if old is None or not _is_same(old, row):
            table.insert(row, "REPLACE")
        if old and _number(old) == _number(row):
            old = next(present, None)
    present.close()
    if old:
        table.connection.execute(f"DELETE FROM {quote(table.name)} WHERE {ROWID} >= ?", [old[ROWID]])


def _number(row: Row) -> int:
    number = row[ROWID]
    assert isinstance(number, int)
    return number


def _is_same(first: Row, second: Row) -> bool:
    """Compare types too, as equal bytes can be a text in one row and a blob in the other."""
    return first == second and list(map(type, first.values())) == list(map(type, second.values()))


def _reduced(table: str, row: Row, chosen: Sequence[Rows]) -> Row:
    return with_only(row, chosen_members(table, row, chosen))


def _object_in(row: Row) -> Json:
    value = row.get("value")
    return (jsontext.parse_object(bytes(value)) if isinstance(value, bytes) else None) or {}


def _with_object(row: Row, members: Json) -> Row:
    data = jsontext.dumps(members)
    return {**row, "value": data if type(row["value"]) is bytes else Text(data)}
