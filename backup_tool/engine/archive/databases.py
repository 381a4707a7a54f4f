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
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.rows import Row, Table, Text, from_schema
from backup_tool.system import durable

RowsOf = Callable[[Table], Iterable[Row]]
"""Gives the rows that a table of the source contributes to the copy."""

_SETTINGS = ("encoding", "page_size", "auto_vacuum", "user_version", "application_id")
_TABLES = """SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual')
             AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"""
_STATEMENTS = """SELECT sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
                 AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
                 ORDER BY type != 'table', rowid"""


def is_allowed(rule: Files) -> bool:
    """Return whether an archive may have a rule's files. Of a database, some tables must be known by name."""
    if isinstance(rule, Database) and not (rule.archived or rule.only) and "*" in rule.known_tables:
        return False
    return not (rule.is_unknown or rule.is_private)


def copy_database(source: apsw.Connection, target: Path, rows_of: RowsOf) -> None:
    """Write a new database with the source's schema and the given rows. Damage raises `apsw.Error`."""
    durable.NewFile(target).close()
    try:
        with closing(apsw.Connection(str(target))) as copy:
            for name in _SETTINGS:
                copy.pragma(name, source.pragma(name))
            copy.execute("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF").fetchall()
            copy.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
            copy.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # saved SQL must not reach other files
            with copy:
                for statement in from_schema(source, _STATEMENTS):
                    copy.execute(statement)
                for name in from_schema(source, _TABLES):
                    table = Table(copy, name)
                    for row in rows_of(Table(source, name)):
                        table.insert(row, "ABORT")
    except apsw.FullError as error:
        raise NoSpace(f"The disk is full: cannot write {target}.", "Free some space and retry.") from error


def every_row(table: Table) -> Iterator[Row]:
    """Yield rows with their rowids, by which some apps order their messages."""
    return table.numbered() if table.has_rowid else table.select()


def allowed_rows(table: Table, rule: Database, chat_ids: Container[str]) -> Iterator[Row]:
    """Yield the rows that are known to hold chats or their lists, less any credential in them."""
    chosen = rule.archived or rule.only
    credentials = Credentials(table.name, table.columns, rule.logins)
    for row in _chosen_rows(table, chosen, chat_ids) if chosen else _rows_of_known_table(table, rule):
        # The rows of `only` are another program's state by their names, and yet they are this app's list.
        if kept := row if rule.only else credentials.removed_from(row):
            yield kept


def is_known(table: str, rule: Database) -> bool:
    if chosen := rule.archived or rule.only:
        return any(rows.table == table for rows in chosen)
    return any(fnmatchcase(table, pattern) for pattern in rule.known_tables)


def _rows_of_known_table(table: Table, rule: Database) -> Iterable[Row]:
    return every_row(table) if is_known(table.name, rule) else ()


def _chosen_rows(table: Table, chosen: tuple[Rows, ...], chat_ids: Container[str]) -> Iterator[Row]:
    own = [rows for rows in chosen if rows.table == table.name]
    if not own:
        return
    prefixes = tuple(rows.prefix.encode() for rows in own)
    for row in every_row(table):
        key = row.get(own[0].column)
        key = key if isinstance(key, bytes) else b""
        # New kinds of row keep appearing, and one whose key names a chat is a part of that chat.
        names = str(Text(key)).split(":")[1:] if table.name != EDITOR_TABLE else ()
        if key.startswith(prefixes) or any(name in chat_ids for name in names):
            yield row
