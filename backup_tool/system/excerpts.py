"""A copy of a database with its whole schema, and only some of its rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import apsw

from backup_tool.system.rows import Cell, Table, Text, quote, table_names


@dataclass(frozen=True)
class Rows:
    """A table's rows: all of them, or those whose key starts with a prefix."""

    table: str
    prefix: str = ""
    column: str = "key"


def condition_for(table: str, chosen: Sequence[Rows]) -> tuple[str, list[Cell]]:
    """The SQL condition, with its values, that picks a table's share of the chosen rows."""
    own = [rows for rows in chosen if rows.table == table]
    if any(not rows.prefix for rows in own):
        return "1", []
    tests = (f"substr({quote(rows.column)}, 1, {len(rows.prefix)}) IS CAST(? AS TEXT)" for rows in own)
    return " OR ".join(tests) or "0", [Text.of(rows.prefix) for rows in own]


@contextmanager
def excerpt(source: apsw.Connection, chosen: Sequence[Rows]) -> Iterator[apsw.Connection]:
    """Built afresh, since deleting rows from a copy would leave their bytes in its free pages."""
    query = """SELECT type, sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
               AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
               ORDER BY rowid"""
    schema = [(str(kind), str(sql)) for kind, sql in source.execute(query)]
    with closing(apsw.Connection("")) as copy:  # a temporary file, which SQLite removes
        for setting in ("page_size", "auto_vacuum", "user_version", "application_id"):
            copy.pragma(setting, source.pragma(setting))
        copy.pragma("journal_mode", "OFF")
        with copy:
            for sql in (sql for kind, sql in schema if kind == "table"):
                copy.execute(sql)
            for name in table_names(source):
                table = Table(copy, name)
                for row in Table(source, name).select(*condition_for(name, chosen)):
                    table.insert(row, "ABORT")
            for sql in (sql for kind, sql in schema if kind != "table"):  # last, so that no trigger fires
                copy.execute(sql)
        yield copy
