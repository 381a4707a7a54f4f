"""Finds the tables that hold text, rather than only ids, times, paths and flags."""

import re
from collections.abc import Callable, Iterator

import apsw

from backup_tool.sqlite.rows import Table, quote, tables_of_kind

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
_OF_FRAMEWORKS = re.compile(r".*migrations?|.*schema_version", re.IGNORECASE)


def tables_with_text(connection: apsw.Connection, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    """Yield the wanted tables that have text, or packed data, in their first or last rows."""
    for table in tables_of_kind(connection, "table"):
        if is_wanted(table) and not _OF_FRAMEWORKS.fullmatch(table) and _has_text(Table(connection, table)):
            yield table


def _has_text(table: Table) -> bool:
    starts = ", ".join(
        f"iif(typeof({column}) IN ('text', 'blob'), substr(CAST({column} AS BLOB), 1, {_SAMPLE_BYTES}), NULL)"
        for column in map(quote, table.columns)
    )
    orders = ["ORDER BY _rowid_ DESC", ""] if table.has_rowid else [""]
    for order in orders:
        query = f"SELECT {starts} FROM {quote(table.name)} {order} LIMIT {_SAMPLE_ROWS}"
        rows = table.connection.execute(query).fetchall()
        values = (value for row in rows for value in row if isinstance(value, bytes))
        if not all(map(_BOOKKEEPING.fullmatch, values)):
            return True
    return False
