"""A list of chats inside one JSON document, edited an entry at a time so that the others stay."""

from dataclasses import dataclass, field
from typing import Any, Self

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class ListShape:
    member: str | None = None
    """The member of the document that holds the entries, unless the document itself does."""
    id_field: str | None = None
    """The field that identifies an entry of an array. None means an object keyed by id."""


@dataclass(frozen=True)
class ListEdit:
    """Which entries a change to a list is about, so that `undo` can take back just those."""

    shape: ListShape
    owners: dict[str, str] = field(default_factory=dict)
    """Entry id to chat id."""

    def to_json(self) -> Json:
        return {"member": self.shape.member, "id_field": self.shape.id_field, "owners": self.owners}

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        return cls(ListShape(fields["member"], fields["id_field"]), fields["owners"])


class JsonList:
    def __init__(self, data: bytes | None, shape: ListShape) -> None:
        """Raises `ValueError` for a document of another shape, which must never be overwritten."""
        self.edit = ListEdit(shape)
        self._id_field = shape.id_field
        empty: Any = [] if shape.id_field else {}
        self._document: Any = jsontext.loads_exactly(data) if data else {} if shape.member else empty
        if shape.member and not isinstance(self._document, dict):
            raise ValueError("not an object")
        self._entries: Any = (
            self._document.setdefault(shape.member, empty) if shape.member else self._document
        )
        if type(self._entries) is not type(empty):
            raise ValueError("not a list of chats")

    def get(self, entry_id: str) -> Any:
        if not self._id_field:
            return self._entries.get(entry_id)
        return next((entry for entry in self._entries if self._is(entry, entry_id)), None)

    def set(self, entry_id: str, entry: Any, owner: str) -> None:
        """Add, replace or, with None, remove an entry."""
        current = self.get(entry_id)
        if entry == current:
            return
        self.edit.owners[entry_id] = owner
        if not self._id_field:
            self._entries[entry_id] = entry
            if entry is None:
                del self._entries[entry_id]
        elif current is None:
            self._entries.append(entry)
        else:
            position = self._entries.index(current)
            self._entries[position : position + 1] = [] if entry is None else [entry]

    def dump(self) -> bytes:
        return jsontext.dumps(self._document)

    def _is(self, entry: Any, entry_id: str) -> bool:
        return isinstance(entry, dict) and entry.get(self._id_field) == entry_id
