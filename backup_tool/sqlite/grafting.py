"""Turns a saved image into the current database plus some saved rows of one key-value table.

The result has the rows that inserting those into the current database would give. But they stay on their
pages, so the work is in proportion to all the other rows.
"""

from collections.abc import Iterable

import apsw

from backup_tool.sqlite.rows import Schema, Table, Text, from_schema, quote, table_names, tables_of_kind


def can_graft(current: apsw.Connection, saved: apsw.Connection, table: str) -> bool:
    """Say whether both define the table alike, and have nothing but plain tables and indexes."""
    others = "SELECT name FROM sqlite_schema WHERE type IN ('trigger', 'view') OR name = 'sqlite_sequence'"
    if any(from_schema(each, others) or tables_of_kind(each, "virtual") for each in (current, saved)):
        return False
    is_alike = _statements(current, table) == _statements(saved, table)
    is_utf8 = current.pragma("encoding") == saved.pragma("encoding") == "UTF-8"
    return is_alike and is_utf8 and Table(saved, table).has_rowid


def graft(current: apsw.Connection, image: apsw.Connection, table: str, keys: Iterable[str]) -> None:
    """Remove all from `image` but the table's rows with these keys, and add all that `current` has."""
    for name in table_names(image):
        if name != table:
            image.execute(f"DROP TABLE {quote(name)}")
    _keep_only(image, table, keys)
    there = _statements(image, table)
    for statement in Schema.of(current).statements:
        if " ".join(statement.split()) not in there:
            image.execute(statement)
    for name in table_names(current):
        target = Table(image, name)
        for row in Table(current, name).numbered() if name != table else Table(current, name).select():
            target.insert(row, "REPLACE")
    for setting in ("user_version", "application_id"):
        image.pragma(setting, current.pragma(setting))


def drop_free_pages(image: apsw.Connection) -> None:
    """Give back the free pages where the database allows it. A first image has deleted chats in them."""
    image.execute("PRAGMA incremental_vacuum").fetchall()


def _keep_only(image: apsw.Connection, table: str, keys: Iterable[str]) -> None:
    image.execute("CREATE TEMP TABLE kept (key TEXT PRIMARY KEY) WITHOUT ROWID")
    insert = "INSERT OR IGNORE INTO temp.kept VALUES (CAST(? AS TEXT))"
    image.executemany(insert, ((Text.of(key),) for key in keys))
    # The inner query reads only the index of the keys.
    others = f"SELECT rowid FROM main.{quote(table)} WHERE (key IN temp.kept) IS NOT TRUE"
    image.execute(f"DELETE FROM main.{quote(table)} WHERE rowid IN ({others}); DROP TABLE temp.kept")


def _statements(connection: apsw.Connection, table: str) -> set[str]:
    """Return what creates a table and its indexes, with the spacing evened out."""
    found = from_schema(
        connection, "SELECT sql FROM sqlite_schema WHERE tbl_name = ? AND sql NOT NULL", table
    )
    return {" ".join(statement.split()) for statement in found}
