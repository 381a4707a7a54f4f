"""One JSON value in an editor's `state.vscdb`, which it shares with all of its extensions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from backup_tool.errors import Unreadable
from backup_tool.model.draft import Draft
from backup_tool.model.json_list import JsonList, ListShape
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.editors import runs_in_a_browser
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.table_target import Template, open_target
from backup_tool.toolkit.vscode import ITEMS

_SCHEMA = Schema((f"CREATE TABLE {ITEMS} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)",), 1, 0)


class StateValue:
    """Reads one key of an editor's state, and plans edits to the list of chats in it."""

    def __init__(self, tree: Tree, path: str, key: str) -> None:
        self.tree, self.path, self._key = tree, path, key

    @property
    def exists(self) -> bool:
        return bool(self._value)

    @cached_property
    def document(self) -> Json | None:
        """Return the value, which is empty if absent or broken.

        Return None if the database is denied, excluded, corrupt, or not used by this editor.
        """
        return None if self._value is None else jsontext.parse_object(self._value) or {}

    @cached_property
    def _value(self) -> bytes | None:
        if runs_in_a_browser(self.tree.root):
            return None
        if self.path not in self.tree.files:
            return b"" if self.tree.knows(self.path) and self.path not in self.tree.corrupt else None
        try:
            with self.tree.database(self.path) as connection:
                table = Table(connection, ITEMS)
                row = table.get(key_match(self._key)) if "key" in table.columns else None
        except Unreadable:
            return None
        return bytes_in(row, "value")

    def edit(self, draft: Draft, shape: ListShape, blank: Json, saved: Tree | None = None) -> JsonList | None:
        """Return the list in this value, or in `blank` if there is none, or None if it must be left alone.

        A database that is missing is made like the one in `saved`, which has the editor's other tables.
        """
        if self.document is None or self.path in self.tree.corrupt:
            return None

        def current() -> Row | None:
            with self._table(draft, saved) as table:
                row = table.get(key_match(self._key))
            return row if self.document else {"value": Text(jsontext.dumps(blank))}

        try:
            return draft.database(self.tree, self.path).json_list(ITEMS, self._key, shape, current)
        except ValueError:
            return None

    @contextmanager
    def _table(self, draft: Draft, saved: Tree | None) -> Iterator[Table]:
        schema = _SCHEMA
        if saved and self.path in saved.files:
            with saved.database(self.path) as connection:
                schema = Schema.of(connection) if Table(connection, ITEMS).columns else schema
        with open_target(self.tree, self.path, ITEMS, draft, Template(schema)) as target:
            target.require("key", "value")
            yield target.table
