"""Tells which version's tables a database has, and which of them the app reads for a session."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial

import apsw

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.tables import V1_MESSAGE, V1_SESSION, V2_MESSAGE, V2_PART, V2_SESSION
from backup_tool.apps.opencode.version1 import V1Rows
from backup_tool.apps.opencode.version2 import V2Rows
from backup_tool.errors import Unreadable
from backup_tool.model.places import is_windows_path
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.toolkit.cells import bytes_in, instant_in, text_in
from backup_tool.toolkit.fields import text_at

_PART_COLUMNS = ("message_id", "session_id", "ordinal", "time_updated", "data")
_NAME = re.compile(r"(opencode|kilo)[^/]*\.db", re.IGNORECASE)


def main_database(tree: Tree) -> str:
    """Return the name of the database in use. Any other is of another release channel, or a copy."""
    return f"{tree.root.tool}.db"


def databases_in(tree: Tree) -> list[str]:
    """Return the databases of sessions, the main one first."""
    return sorted(filter(_NAME.fullmatch, tree.files), key=lambda path: (path != main_database(tree), path))


class SessionDatabase:
    """An open database of version 1, of version 2, or upgraded from one to the other."""

    def __init__(self, connection: apsw.Connection) -> None:
        self.connection = connection
        self.table = cache(partial(Table, connection))
        self.is_version_2 = bool(self.table(V2_SESSION).columns)
        self.sessions = self.table(V2_SESSION if self.is_version_2 else V1_SESSION)
        """The table that the app lists."""
        self.has_v1_tables = all(self._has(name, columns) for name, columns in tables.V1_COLUMNS.items())
        self.has_v2_tables = (
            self._has(self.sessions.name, ("id",))
            and self._has(V2_MESSAGE, tables.V2_COLUMNS[V2_MESSAGE])
            and (self._has(V2_PART, _PART_COLUMNS) or not self.table(V2_PART).columns)
        )

    def transcript(self, session_id: str) -> V1Rows | V2Rows:
        """Return the messages that count. Version 1 and previews of version 2 have both kinds of table."""
        has_v1 = self.has_v1_tables and self.has_rows(V1_MESSAGE, session_id)
        has_v2 = self.has_v2_tables and self.has_rows(V2_MESSAGE, session_id)
        if not self.has_v1_tables or (has_v2 and (self.is_version_2 or not has_v1)):
            return V2Rows(self.connection, session_id)
        return V1Rows(self.connection, session_id)

    def has_rows(self, table: str, session_id: str) -> bool:
        query = f"SELECT 1 FROM {table} WHERE session_id = ? LIMIT 1"
        return self.connection.execute(query, [session_id]).get is not None

    def row(self, table: str, row_id: str) -> Row | None:
        """Return a row by its id, such as a session's in one of the two tables of sessions."""
        return self.table(table).get({"id": Text.of(row_id)}) if self._has(table, ("id",)) else None

    def spelled(self, row: Row) -> Row:
        """Return a session's or project's row with a Windows folder as the app must find it to list it."""
        is_windows = is_windows_path(text_in(row, "directory") or text_in(row, "worktree"))
        if not (is_windows and (self.is_version_2 or self.row("migration", tables.FORWARD_SLASHES))):
            return row
        paths = (name for name in ("directory", "worktree", "path") if row.get(name))
        return {**row, **{name: Text(bytes_in(row, name).replace(b"\\", b"/")) for name in paths}}

    def is_frozen(self, session_id: str) -> bool:
        """Say whether the app will never read this session's rows of version 1 again.

        It converts them once, in the background, from the highest id down.
        """
        if not (self.is_version_2 and self.table(V1_SESSION).columns):
            return self.is_version_2
        if self._upgrade is None:
            return not self.sessions.is_empty()
        progress = tables.data_in(self._upgrade, "value")
        cursor = text_at(progress, "cursor")
        return text_at(progress, "phase") == "completed" or (bool(cursor) and session_id >= cursor)

    def continued_in_version_1(self, session_id: str) -> bool:
        """Say whether OpenCode 1 has added to a session after OpenCode 2 converted it."""
        if not (self.has_v1_tables and (upgraded := instant_in(self._upgrade, "time_updated"))):
            return False
        query = f"""SELECT 1 FROM {V1_MESSAGE} WHERE session_id = ? AND time_created > ?
                    AND id NOT IN (SELECT id FROM {V2_MESSAGE}) LIMIT 1"""
        return self.connection.execute(query, [session_id, upgraded]).get is not None

    @cached_property
    def _upgrade(self) -> Row | None:
        if not self._has(tables.SETTINGS, ("key",)):
            return None
        return self.table(tables.SETTINGS).get({"key": Text.of(tables.UPGRADE)})

    def _has(self, table: str, columns: tuple[str, ...]) -> bool:
        return set(columns).issubset(self.table(table).columns)


def shared_rows(view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    databases = [(tree, path) for tree in view for path in databases_in(tree)]
    for tree, path in databases:
        with suppress(Unreadable), tree.database(path) as connection:
            database = SessionDatabase(connection)
            for table in (tables.V1_SESSION, tables.V2_SESSION):
                for session in filter(None, (database.row(table, chat_id) for chat_id in chat_ids)):
                    yield from tables.shared_by(connection, session)
