"""Takes back single entries of a list of chats, in a row or a file that the app has written since."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from backup_tool.engine.journal import FileRecord, RowRecord
from backup_tool.model.changes import EditList
from backup_tool.model.json_list import EditableList, JsonList, OtherShape
from backup_tool.model.list_file import ListFile
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Text, row_from_json


class WrittenEntry(NamedTuple):
    """A list entry that a change wrote, at three moments. None means that it is absent."""

    id: str
    owner: str
    before: Any
    written: Any
    now: Any

    @property
    def has_changed(self) -> bool:
        return self.now not in (self.before, self.written, None)


def entries_in_row(record: RowRecord, current: Row | None) -> list[WrittenEntry]:
    if record.list_edit is None:
        return []
    rows = (row_from_json(record.before or {}), row_from_json(record.written or {}), current)
    lists = [_list_in_row(record, row) for row in rows]
    return [
        WrittenEntry(entry_id, owner, *(entries.get(entry_id) if entries else None for entries in lists))
        for entry_id, owner in record.list_edit.owners.items()
    ]


def entries_in_file(record: FileRecord, tree: Tree) -> list[WrittenEntry]:
    if record.list_edit is None or record.entries is None:
        return []
    file, owners = _list_in_file(record, tree), record.list_edit.owners
    return [
        WrittenEntry(
            entry_id, owners[entry_id], before, written, file.entries.get(entry_id) if file else None
        )
        for entry_id, (before, written) in record.entries.items()
    ]


def row_without_our_entries(record: RowRecord, current: Row | None, staying: Container[str]) -> Row | None:
    """Return the current row with the written entries taken back, except those of the `staying` chats."""
    entries = _list_in_row(record, current)
    if current is None or entries is None:
        return current
    _take_back(entries_in_row(record, current), entries, staying)
    value = Text(entries.dump()) if isinstance(current["value"], Text) else entries.dump()
    return {**current, "value": value} if entries.edit.owners else current


def file_without_our_entries(record: FileRecord, tree: Tree, staying: Container[str]) -> EditList | None:
    """Return the change that takes back the written entries, except those of the `staying` chats."""
    file = _list_in_file(record, tree)
    if file is None:
        return None
    _take_back(entries_in_file(record, tree), file.entries, staying)
    return file.change() if file.entries.edit.owners else None


def _take_back(ours: Iterable[WrittenEntry], entries: EditableList, staying: Container[str]) -> None:
    for entry in ours:
        if entry.owner not in staying:
            entries.set(entry.id, entry.before, entry.owner)


def _list_in_row(record: RowRecord, row: Row | None) -> JsonList | None:
    assert record.list_edit
    value = row["value"] if row else None
    try:
        return JsonList(value if isinstance(value, bytes) else None, record.list_edit.shape)
    except ValueError:
        return None


def _list_in_file(record: FileRecord, tree: Tree) -> ListFile | None:
    assert record.list_edit
    try:
        file = ListFile(tree, record.path, record.list_edit.shape)
    except OtherShape:
        return None
    return None if file.is_broken else file
