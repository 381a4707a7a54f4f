"""A file that lists many chats: reading its entries, and editing some."""

import io
from functools import cached_property

from backup_tool.errors import Unreadable
from backup_tool.model.changes import EditList, Generated
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit import jsonl
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.json_list import EditableList, ListShape, OtherShape, parse_list
from backup_tool.toolkit.json_stream import Elements


class Index:
    """For reading. Nothing is read until it is asked for, and a file that is absent is empty."""

    def __init__(self, tree: Tree, path: str, shape: ListShape) -> None:
        self._tree, self.path, self._shape = tree, path, shape

    def get(self, entry_id: str) -> Json:
        """Also finds the entries that come before the damage in a broken file."""
        return self._content[0].get(entry_id, {})

    def entries(self) -> dict[str, Json]:
        return self._content[0]

    @property
    def is_sound(self) -> bool | None:
        """Whether the app can read it. None if it is denied or excluded."""
        return self._content[1]

    @cached_property
    def _content(self) -> tuple[dict[str, Json], bool | None]:
        tree, shape = self._tree, self._shape
        if self.path not in tree.files:
            return {}, tree.knows(self.path) or None
        try:
            with tree.open(self.path) as stream:
                records = jsonl.Records(stream) if shape.is_log else Elements(stream, shape.member)
                # As in `parse_list`: of two entries with one id, a log means the last and an array the first.
                entries: dict[str, Json] = {}
                keep = entries.__setitem__ if shape.is_log else entries.setdefault
                for record in records:
                    keep(text_at(record, shape.id_field or ""), record)
        except Unreadable:
            return {}, None
        return entries, shape.is_log or not records.damage


class ListFile:
    """For editing."""

    def __init__(self, tree: Tree, path: str, shape: ListShape) -> None:
        """Raises `Unreadable`, or `OtherShape` for a file that must never be overwritten."""
        self.tree, self.path, self._shape = tree, path, shape
        self._data = b""
        if path in tree.files:
            with tree.open(path) as stream:
                self._data = stream.read()
        self.is_broken = False
        """The app cannot read it. `entries` are those that come before the damage."""
        try:
            self.entries = parse_list(self._data, shape)
        except ValueError as error:
            if isinstance(error, OtherShape) and jsontext.loads(self._data) not in (None, {}):
                raise
            self.entries, self.is_broken = self._salvage(), True

    def change(self) -> EditList:
        edit = self.entries.edit
        before = parse_list(None if self.is_broken else self._data, self._shape)
        return EditList(
            root=self.tree.root,
            path=self.path,
            exists=self.path in self.tree.files,
            content=Generated.of(self.entries.dump()),
            modified_ns=None,
            edit=edit,
            entries={entry: (before.get(entry), self.entries.get(entry)) for entry in edit.owners},
        )

    def _salvage(self) -> EditableList:
        entries = parse_list(None, self._shape)
        for entry in Elements(io.BytesIO(self._data), self._shape.member):
            if entry_id := text_at(entry, self._shape.id_field or ""):
                entries.set(entry_id, entry, entry_id)
        return entries
