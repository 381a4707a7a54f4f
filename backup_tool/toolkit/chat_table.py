"""A SQLite table in which an app lists its chats, while their messages are in files."""

from dataclasses import dataclass
from typing import cast

from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Table, Text
from backup_tool.toolkit.table_target import healthy_image, open_target


@dataclass(frozen=True)
class ChatTable:
    """Names a table with one row for each listed chat, and plans the changes to that row."""

    path: str
    """The database, below the same root as the chats."""
    name: str
    id_column: str = "id"
    project_column: str | None = None
    title_column: str | None = None
    version_tables: tuple[str, ...] = ()
    """The tables whose rows a new database needs, such as a record of migrations."""

    def lists(self, tree: Tree, chat_id: str) -> bool | None:
        """Say whether a chat has a row. Return None if the table cannot be read."""
        if self not in tree.worked_out:
            tree.worked_out[self] = self._read_ids(tree)
        ids = cast(set[str] | None, tree.worked_out[self])
        return None if ids is None else chat_id in ids

    def plan_row(self, saved: Tree, saved_chat: Chat, live: Tree, chat: Chat, draft: Draft) -> None:
        """Plan to list `chat`, unless it is listed. Its row is made from that of `saved_chat`."""
        where = live.root.path / self.path
        is_listed = self.lists(live, chat.id)
        if is_listed is None:
            draft.note(f"{where} is excluded or cannot be read, so no chat is added to that list.")
        if is_listed is not False:
            return
        row, schema = None, None
        if healthy_image(saved, self.path):
            with saved.database(self.path) as connection:
                row, schema = self._row(Table(connection, self.name), saved_chat.id), Schema.of(connection)
        row = dict(row or {})
        match: Row = {self.id_column: Text.of(chat.id)}
        if self.project_column and chat.project and (not row or chat.project != saved_chat.project):
            row[self.project_column] = Text.of(chat.project)
        if self.title_column and (self.title_column not in row or chat.title != saved_chat.title):
            row[self.title_column] = Text.of(chat.title)
        row |= match
        with open_target(live, self.path, self.name, draft, schema) as target:
            table = target.table
            if self.id_column not in table.columns or not table.required_columns <= row.keys():
                draft.note(f"No row that fits {where} is known, so that list lacks some chats.")
                return
            draft.database(live, self.path).edits.put(self.name, match, table.fit(row), chat.id)
        if schema and draft.is_planned_with(schema):
            self._plan_version_rows(saved, live, draft)

    def relink(self, tree: Tree, chat_id: str, mover: Mover) -> None:
        if not (self.project_column and self.lists(tree, chat_id)):
            return
        with tree.database(self.path) as connection:
            row = self._row(Table(connection, self.name), chat_id)
        if cells := mover.cells(row or {}, self.project_column):
            match: Row = {self.id_column: Text.of(chat_id)}
            mover.draft.database(tree, self.path).edits.put(self.name, match, cells, chat_id)

    def _read_ids(self, tree: Tree) -> set[str] | None:
        if self.path in tree.corrupt:
            return None
        if self.path not in tree.files:
            return set() if tree.knows(self.path) else None
        try:
            with tree.database(self.path) as connection:
                return {str(row.get(self.id_column)) for row in Table(connection, self.name).select()}
        except Unreadable:
            return None

    def _row(self, table: Table, chat_id: str) -> Row | None:
        return table.get({self.id_column: Text.of(chat_id)}) if self.id_column in table.columns else None

    def _plan_version_rows(self, saved: Tree, live: Tree, draft: Draft) -> None:
        edits = draft.database(live, self.path).edits
        with saved.database(self.path) as connection:
            for name in self.version_tables:
                table = Table(connection, name)
                for row in table.select():
                    edits.put(name, table.key_of(row) or row, row, None)
