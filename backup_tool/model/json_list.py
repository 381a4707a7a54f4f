"""A list of chats in a JSON document or log, edited an entry at a time so that the others stay."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class ListShape:
    """Describes where a document has its list of chats, and how the entries are identified."""

    member: str | None = None
    """The member of the document that holds the entries, unless the document itself does."""
    id_field: str | None = None
    """The field that identifies an entry of an array. None means an object keyed by id."""
    is_log: bool = False
    """The entries are JSON Lines, and the last one about an id counts."""


@dataclass(frozen=True)
class ListEdit:
    """Which entries a change to a list is about, so that `undo` can take back just those."""

    shape: ListShape
    owners: dict[str, str] = field(default_factory=dict)
    """Entry id to chat id."""


class OtherShape(ValueError):
    """The document is sound JSON, but not the list that was expected."""


class JsonList:
    """Edits the entries of a list in a JSON document, and records which were changed."""

    def __init__(self, data: bytes | None, shape: ListShape) -> None:
        """Raise `ValueError` for a document of another shape, which must never be overwritten."""
        self.edit = ListEdit(shape)
        self._id_field = shape.id_field
        empty: Any = [] if shape.id_field else {}
        self._document: Any = {} if shape.member else empty
        if data:
            self._document = jsontext.loads_exactly(data)
        if shape.member and not isinstance(self._document, dict):
            raise OtherShape("not an object")
        self._entries: Any = (
            self._document.setdefault(shape.member, empty) if shape.member else self._document
        )
        if type(self._entries) is not type(empty):
            raise OtherShape("not a list of chats")
        self._by_id = _by_id(self._entries[::-1], shape.id_field) if shape.id_field else self._entries

    def get(self, entry_id: str) -> Any:
        return self._by_id.get(entry_id)

    def set(self, entry_id: str, entry: Any, owner: str) -> None:
        """Add, replace or, with None, remove an entry."""
        current = self.get(entry_id)
        is_null = current is None and entry_id in self._by_id
        if entry == current and not is_null:
            return
        self.edit.owners[entry_id] = owner
        self._by_id[entry_id] = entry
        if entry is None:
            del self._by_id[entry_id]
        if self._id_field and current is None:
            self._entries.append(entry)
        elif self._id_field:
            position = self._entries.index(current)
            self._entries[position : position + 1] = [] if entry is None else [entry]

    def dump(self) -> bytes:
        return jsontext.dumps(self._document)


class JsonLog:
    """Edits the entries of a list in JSON Lines. Lines that are not about an entry stay as they are."""

    def __init__(self, data: bytes | None, shape: ListShape) -> None:
        self.edit = ListEdit(shape)
        self._id_field = shape.id_field or "id"
        self._lines = [line.removesuffix(b"\n") + b"\n" for line in jsonl.lines(io.BytesIO(data or b""))]
        self._by_id = _by_id(map(jsontext.parse_object, self._lines), self._id_field)

    def get(self, entry_id: str) -> Any:
        return self._by_id.get(entry_id)

    def set(self, entry_id: str, entry: Any, owner: str) -> None:
        if entry == self.get(entry_id):
            return
        self.edit.owners[entry_id] = owner
        self._by_id[entry_id] = entry
        if entry is None:
            self._lines = [line for line in self._lines if self._id_in(line) != entry_id]
        else:
            self._lines.append(jsontext.dumps(entry) + b"\n")

    def dump(self) -> bytes:
        return b"".join(self._lines)

    def _id_in(self, line: bytes) -> Any:
        return (jsontext.parse_object(line) or {}).get(self._id_field)


EditableList = JsonList | JsonLog


def parse_list(data: bytes | None, shape: ListShape) -> EditableList:
    """Return a list for editing. Raise `ValueError` if the data is broken or of another shape."""
    return JsonLog(data, shape) if shape.is_log else JsonList(data, shape)


def _by_id(entries: Iterable[Any], id_field: str) -> Json:
    """Index entries by id. Of several with one id, the last counts."""
    objects = (entry for entry in entries if isinstance(entry, dict))
    return {entry[id_field]: entry for entry in objects if isinstance(entry.get(id_field), str)}
