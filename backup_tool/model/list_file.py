"""Edits a file that lists many chats, and keeps the entries that the edit is not about."""

import io

from backup_tool.model.changes import EditList, Generated
from backup_tool.model.json_list import EditableList, ListShape, OtherShape, parse_list
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.json_stream import Elements


class ListFile:
    """A list file on disk with its planned edits. A broken one is rebuilt from the entries that read."""

    def __init__(self, tree: Tree, path: str, shape: ListShape) -> None:
        """Raise `Unreadable`, or `OtherShape` for a file that must never be overwritten."""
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
            entry_id = entry.get(self._shape.id_field or "")
            if entry_id and isinstance(entry_id, str):
                entries.set(entry_id, entry, entry_id)
        return entries
