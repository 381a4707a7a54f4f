"""Reads a file that lists many chats. `Draft.file_list` edits one."""

from functools import cached_property

from backup_tool.errors import Unreadable
from backup_tool.model.json_list import ListShape
from backup_tool.model.view import Tree
from backup_tool.system import jsonl
from backup_tool.system.json_stream import Elements
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at


class ListEntries:
    """The entries of a list file, read when they are first asked for. An absent file has none."""

    def __init__(self, tree: Tree, path: str, shape: ListShape) -> None:
        self._tree, self.path, self._shape = tree, path, shape

    def get(self, entry_id: str) -> Json:
        """Return an entry or an empty one. In a broken file, those before the damage are still found."""
        return self._content[0].get(entry_id, {})

    def entries(self) -> dict[str, Json]:
        return self._content[0]

    @property
    def is_sound(self) -> bool | None:
        """Say whether the app can read the file. Return None if it is denied or excluded."""
        return self._content[1]

    @cached_property
    def _content(self) -> tuple[dict[str, Json], bool | None]:
        tree, shape = self._tree, self._shape
        if self.path not in tree.files:
            return {}, True if tree.knows(self.path) else None
        try:
            with tree.open(self.path) as stream:
                records = jsonl.Records(stream) if shape.is_log else Elements(stream, shape.member)
                # As in `parse_list`: of two entries with one id, a log means the last and an array the first.
                entries: dict[str, Json] = {}
                for record in records:
                    entry_id = text_at(record, shape.id_field or "")
                    if shape.is_log or entry_id not in entries:
                        entries[entry_id] = record
        except Unreadable:
            return {}, None
        return entries, shape.is_log or not records.damage
