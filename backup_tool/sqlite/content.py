"""Finds the tables that hold text, rather than only ids, times, paths and flags."""

import re
from collections.abc import Callable, Iterator

import apsw

from backup_tool.sqlite.rows import from_schema, quote

_SAMPLE_ROWS, _SAMPLE_BYTES = 200, 300
_BOOKKEEPING = re.compile(
    rb"""
    [\x21-\x7e]{0,16} | .{0,8}                          # a flag or a short name
    | [\w.:@+-]*? [0-9a-fA-F]{8} [\w.:@+-]*             # a hash, or a name with one in it
    | [a-z]{2,8}_[0-9A-Za-z]{12,}                       # an id with a prefix
    | [\d\s:.,TZ+-]+                                    # a number or a time
    | (?:/|~/|[A-Za-z]:[\\/]|\\\\|[a-z-]+://) [^\n]*    # a path or an address
    """,
    re.VERBOSE | re.DOTALL,
)
_OF_FRAMEWORKS = re.compile(r"sqlite_.*|.*migrations?|.*schema_version", re.IGNORECASE)
_TABLES = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table' ORDER BY name"


def tables_with_text(connection: apsw.Connection, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    """Yield the wanted tables that have text, or packed data, in their first or last rows."""
    for table in from_schema(connection, _TABLES):
        if is_wanted(table) and not _OF_FRAMEWORKS.fullmatch(table) and _has_text(connection, table):
            yield table


def _has_text(connection: apsw.Connection, table: str) -> bool:
    columns = [
        quote(name) for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", [table])
    ]
    starts = ", ".join(
        f"iif(typeof({column}) IN ('text', 'blob'), substr(CAST({column} AS BLOB), 1, {_SAMPLE_BYTES}), NULL)"
        for column in columns
    )
    has_rowid = not connection.execute("SELECT wr FROM pragma_table_list(?)", [table]).get
    for order in ("ORDER BY _rowid_ DESC", "") if has_rowid else ("",):
        rows = connection.execute(
            f"SELECT {starts} FROM {quote(table)} {order} LIMIT {_SAMPLE_ROWS}"
        ).fetchall()
        values = (value for row in rows for value in row if isinstance(value, bytes))
        if not all(map(_BOOKKEEPING.fullmatch, values)):
            return True
    return False
