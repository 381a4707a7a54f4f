"""Takes some chats out of a file that others share, such as a prompt history, a list or a log."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from backup_tool.engine.privacy import documents
from backup_tool.engine.privacy.owners import Owners, Whose
from backup_tool.system import jsontext
from backup_tool.toolkit.jsonl import MAX_LINE

_LINES = re.compile(r"\.(?:jsonl|ndjson)(?:\.|$)", re.IGNORECASE)
_PACKED_LIST = re.compile(r"summaries[^/]*\.pb(?:\.|$)", re.IGNORECASE)
_JSON = re.compile(r"\.json(?:\.|$)", re.IGNORECASE)


class SharedFile:
    """One open file. Each method reads it from its start."""

    def __init__(self, path: str, stream: BinaryIO, owners: Owners) -> None:
        self._name, self._stream, self._owners = path.rpartition("/")[2], stream, owners
        self._is_log = bool(_LINES.search(self._name))

    def holds_any(self) -> bool:
        """Say whether it has anything of the chats that go."""
        if self._is_log:
            return any(self._rest_of(line) != line for line in self._lines())
        data = self._document()
        return data is not None and self._rest_of_document(data) != data

    def rest(self) -> Iterator[bytes] | None:
        """Return the blocks of a file that `holds_any`, less those chats. None means that all of it goes."""
        if self._is_log:
            return filter(None, map(self._rest_of, self._lines()))
        rest = self._rest_of_document(self._document() or b"")
        return None if rest is None else iter([rest])

    def put_into(self, other: BinaryIO | None) -> Iterator[bytes]:
        """Yield another version of this file, or an empty one, with the chats that go as they are here."""
        if not self._is_log:
            data = other.read() if other else None
            yield documents.with_entries_of(self._document() or b"", data, self._owners) or b""
            return
        theirs = SharedFile(self._name, other, self._owners).rest() if other else None
        waiting = theirs or iter(())
        for line in self._lines():  # each line keeps its place among the others
            is_taken = self._rest_of(line) != line
            if chosen := line if is_taken else next(waiting, b""):
                yield chosen if chosen.endswith(b"\n") else chosen + b"\n"
        yield from waiting

    def _lines(self) -> Iterator[bytes]:
        self._stream.seek(0)
        return iter(lambda: self._stream.readline(MAX_LINE), b"")

    def _rest_of(self, line: bytes) -> bytes:
        record = jsontext.parse_object(line)
        if record is None:
            # A last line that is still being written may not have come to its id yet.
            is_unfinished = not line.endswith(b"\n") and documents.looks_like_json(line)
            return b"" if is_unfinished or self._owners.are_named_in(line) else line
        whose = self._owners.of_entry(record)
        if whose is not Whose.UNKNOWN:
            return b"" if whose is Whose.GOES else line
        rest = documents.without_entries(line, self._owners)
        return line if rest is line else (rest or b"") + b"\n"

    def _document(self) -> bytes | None:
        """Return the whole file if it is of a kind that can list chats."""
        self._stream.seek(0)
        is_named_so = _PACKED_LIST.search(self._name) or _JSON.search(self._name)
        if not is_named_so and ("." in self._name or not documents.looks_like_json(self._stream.read(64))):
            return None
        self._stream.seek(0)
        data = self._stream.read(MAX_LINE + 1)
        return data if len(data) <= MAX_LINE else None

    def _rest_of_document(self, data: bytes) -> bytes | None:
        rest = documents.without_entries(data, self._owners)
        is_unparsed = rest is data and not documents.looks_like_json(data)
        if is_unparsed and not documents.is_message(data) and self._owners.are_named_in(data):
            return None
        return rest
