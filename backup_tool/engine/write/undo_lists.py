"""Taking back single entries of a list of chats, in a row or a file that the app has written since."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from backup_tool.model.changes import EditList
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Text, row_from_json
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.json_list import EditableList, JsonList, ListEdit, OtherShape
from backup_tool.toolkit.list_file import ListFile


class Entry(NamedTuple):
    id: str
    owner: str
    before: Any
    written: Any
    now: Any

    @property
    def has_changed(self) -> bool:
        return self.now not in (self.before, self.written, None)


def entries_in_row(record: Json, current: Row | None) -> list[Entry]:
    edit = ListEdit.from_json(record["list_edit"])
    rows = (*(record[name] and row_from_json(record[name]) for name in ("before", "written")), current)
    lists = [_list_in_row(row, edit) for row in rows]
    return [
        Entry(entry_id, owner, *(entries and entries.get(entry_id) for entries in lists))
        for entry_id, owner in edit.owners.items()
    ]


def entries_in_file(step: Json, tree: Tree) -> list[Entry]:
    file, owners = _list_in_file(step, tree), step["list_edit"]["owners"]
    return [
        Entry(entry_id, owners[entry_id], before, written, file and file.entries.get(entry_id))
        for entry_id, (before, written) in step["entries"].items()
    ]


def row_without_our_entries(record: Json, current: Row | None, staying: Container[str]) -> Row | None:
    entries = _list_in_row(current, ListEdit.from_json(record["list_edit"]))
    if current is None or entries is None:
        return current
    _take_back(entries_in_row(record, current), entries, staying)
    value = Text(entries.dump()) if isinstance(current["value"], Text) else entries.dump()
    return {**current, "value": value} if entries.edit.owners else current


def file_without_our_entries(step: Json, tree: Tree, staying: Container[str]) -> EditList | None:
    file = _list_in_file(step, tree)
    if file is None:
        return None
    _take_back(entries_in_file(step, tree), file.entries, staying)
    return file.change() if file.entries.edit.owners else None


def _take_back(ours: Iterable[Entry], entries: EditableList, staying: Container[str]) -> None:
    for entry in ours:
        if entry.owner not in staying:
            entries.set(entry.id, entry.before, entry.owner)


def _list_in_row(row: Row | None, edit: ListEdit) -> JsonList | None:
    value = row and row["value"]
    try:
        return JsonList(value if isinstance(value, bytes) else None, edit.shape)
    except ValueError:
        return None


def _list_in_file(step: Json, tree: Tree) -> ListFile | None:
    try:
        file = ListFile(tree, step["path"], ListEdit.from_json(step["list_edit"]).shape)
    except OtherShape:
        return None
    return None if file.is_broken else file
