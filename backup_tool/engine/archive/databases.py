"""Builds an archive's copy of a database from the rows that are allowed in it.

The copy starts empty, so it has no free page and no trace of any other row.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import apsw

from backup_tool.errors import NoSpace
from backup_tool.model.stores import Database, Files
from backup_tool.sqlite.credentials import EDITOR_TABLE, Credentials
from backup_tool.sqlite.excerpts import Rows, copy_schema
from backup_tool.sqlite.rows import Row, Table, Text, tables_of_kind
from backup_tool.system import durable

RowsOf = Callable[[Table], Iterable[Row]]
"""Gives the rows that a table of the source contributes to the copy."""


def is_allowed(rule: Files) -> bool:
    """Say whether an archive may have a rule's files. Of a database, some tables must be known by name."""
    if isinstance(rule, Database) and not (rule.archived or rule.only) and "*" in rule.known_tables:
        return False
    return not (rule.is_unknown or rule.is_private)


def copy_database(source: apsw.Connection, target: Path, rows_of: RowsOf) -> None:
    """Write a new database with the source's schema and the given rows. Damage raises `apsw.Error`."""
    durable.NewFile(target).close()
    try:
        with closing(apsw.Connection(str(target))) as copy:
            copy_schema(source, copy)
            with copy:
                for name in tables_of_kind(source, "table", "virtual"):
                    table = Table(copy, name)
                    for row in rows_of(Table(source, name)):
                        table.insert(row, "ABORT")
    except apsw.FullError as error:
        raise NoSpace(f"The disk is full: cannot write {target}.", "Free some space and retry.") from error


def allowed_rows(table: Table, rule: Database, chat_ids: Container[str]) -> Iterable[Row]:
    """Return a known table's rows that hold chats or their lists, less any credential in them."""
    chosen = rule.archived or rule.only
    rows = _chosen_rows(table, chosen, chat_ids) if chosen else table.numbered()  # some apps order by rowid
    if rule.only:  # their names make them look like another program's state, but they are this app's list
        return rows
    return filter(None, map(Credentials(table.name, table.columns, rule.logins).removed_from, rows))


def is_known(table: str, rule: Database) -> bool:
    """Say whether a rule names a table. No row of any other table gets into an archive."""
    if chosen := rule.archived or rule.only:
        return any(rows.table == table for rows in chosen)
    return any(fnmatchcase(table, pattern) for pattern in rule.known_tables)


def _chosen_rows(table: Table, chosen: tuple[Rows, ...], chat_ids: Container[str]) -> Iterator[Row]:
    own = [rows for rows in chosen if rows.table == table.name]
    prefixes = tuple(rows.prefix.encode() for rows in own)
    for row in table.numbered():
        key = row.get(own[0].column)
        key = key if isinstance(key, bytes) else b""
        # New kinds of row keep appearing, and one whose key names a chat is a part of that chat.
        names = str(Text(key)).split(":")[1:] if table.name != EDITOR_TABLE else ()
        if key.startswith(prefixes) or any(name in chat_ids for name in names):
            yield row
