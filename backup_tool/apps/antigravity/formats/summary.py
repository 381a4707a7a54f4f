"""What Antigravity's lists, and a conversation's own database, say about a chat."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from backup_tool.sqlite.rows import Row, Text
from backup_tool.system import jsontext
from backup_tool.system.times import to_datetime
from backup_tool.toolkit.cells import bytes_in, instant_in, text_in
from backup_tool.toolkit.fields import texts_at
from backup_tool.toolkit.protobuf import Record, encode, encode_integer


@dataclass(frozen=True)
class Summary:
    """A chat's title, project and times, as far as one source knows them."""

    title: str = ""
    folder_uri: str = ""
    branch: str = ""
    created: int | None = None
    updated: int | None = None
    parent: str = ""
    project_id: str = ""

    @classmethod
    def of_entry(cls, data: bytes) -> Self:
        """Read the protobuf summary in a list. A title that the user typed is among its annotations, 15."""
        entry = Record(data)
        own = cls(
            title=entry.text(15, 1) or entry.text(1),
            folder_uri=entry.text(9, 1) or entry.text(9, 2),
            branch=entry.text(9, 4),
            created=entry.instant(7),
            updated=entry.instant(3),
        )
        return cls.merged([own, cls.of_metadata(entry.payload(17))])

    @classmethod
    def of_metadata(cls, data: bytes) -> Self:
        """Read the protobuf metadata in a conversation's database, or in a summary."""
        metadata = Record(data)
        return cls(
            folder_uri=metadata.text(7) or metadata.text(1, 1),
            branch=metadata.text(1, 4),
            created=metadata.instant(2),
            parent=metadata.text(5),
            project_id=metadata.text(18),
        )

    @classmethod
    def of_row(cls, row: Row) -> Self:
        """Read a row of `conversation_summaries.db`."""
        own = cls(
            title=text_in(row, "title"),
            folder_uri=next(iter(texts_at(workspace_uris(row))), ""),
            updated=instant_in(row, "last_modified_time"),
            parent=text_in(row, "parent_conversation_id"),
            project_id=text_in(row, "project_id"),
        )
        return cls.merged([own, cls.of_entry(bytes_in(row, "raw_summary"))])

    @classmethod
    def merged(cls, summaries: Iterable["Summary"]) -> Self:
        """Take each fact from the first summary that knows it."""
        facts: dict[str, Any] = {}
        for summary in summaries:
            facts = {name: fact for name, fact in vars(summary).items() if fact} | facts
        return cls(**facts)

    def as_entry(self) -> bytes:
        """Return a protobuf summary with the fields that the app needs to list a chat."""
        times = {3: self.updated, 7: self.created or self.updated, 10: self.updated}
        uri = self.folder_uri.encode("utf-8", "replace")
        pieces = [encode(1, self.title.encode("utf-8", "replace"))]
        pieces += (encode(number, encode_integer(1, ms // 1000)) for number, ms in times.items() if ms)
        if uri:
            pieces.append(encode(9, encode(1, uri) + encode(2, uri)))
        if self.project_id:
            pieces.append(encode(17, encode(18, self.project_id.encode())))
        return b"".join(pieces)

    def as_row(self, chat_id: str, entry: bytes) -> Row:
        time = to_datetime(self.updated or 0).isoformat(" ", "seconds")
        texts = {
            "conversation_id": chat_id,
            "title": self.title,
            "last_modified_time": time,
            "last_user_input_time": time,
            "workspace_uris": jsontext.dumps([self.folder_uri] if self.folder_uri else []).decode(),
            "project_id": self.project_id,
            "parent_conversation_id": self.parent,
        }
        return {name: Text.of(text) for name, text in texts.items()} | {"raw_summary": entry}


def workspace_uris(row: Row) -> Any:
    """Return the JSON list of folders in a row of the table, or None if it does not parse."""
    with suppress(ValueError):
        return jsontext.loads(bytes_in(row, "workspace_uris"))
    return None
