"""Takes some chats out of a file that others share, such as a prompt history, a list or a log."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

from backup_tool.engine.privacy import documents
from backup_tool.engine.privacy.owners import Owners, Whose
from backup_tool.system import jsontext
from backup_tool.system.jsonl import MAX_LINE

_LINES = re.compile(r"\.(?:jsonl|ndjson)(?:\.|$)", re.IGNORECASE)
_PACKED_LIST = re.compile(r"summaries[^/]*\.pb(?:\.|$)", re.IGNORECASE)
_JSON = re.compile(r"\.json(?:\.|$)", re.IGNORECASE)
_MOST_TRIES = 32


class SharedFile:
    """Edits one open file, line by line if it is a log. Each method reads it from its start."""

    def __init__(self, path: str, stream: BinaryIO, owners: Owners) -> None:
        self._name, self._stream, self._owners = path.rpartition("/")[2], stream, owners
        self._is_log = bool(_LINES.search(self._name))

    def holds_any(self) -> bool:
        """Say whether it has anything of the chats that go."""
        if self._is_log:
            return any(self._rest_of(line) != line for line in _lines(self._stream))
        data = self._document()
        return data is not None and self._rest_of_document(data) != data

    def rest(self) -> Iterator[bytes] | None:
        """Return the blocks of a file that `holds_any`, less those chats. None means that all of it goes."""
        if self._is_log:
            return filter(None, map(self._rest_of, _lines(self._stream)))
        rest = self._rest_of_document(self._document() or b"")
        return None if rest is None else iter([rest])

    def put_into(self, other: BinaryIO | None) -> Iterator[bytes]:
        """Yield another version of this file, or an empty one, with the chats that go as they are here."""
        if not self._is_log:
            data = other.read() if other else None
            yield documents.with_entries_of(self._document() or b"", data, self._owners) or b""
            return
        waiting = filter(None, map(self._rest_of, _lines(other))) if other else iter(())
        for line in _lines(self._stream):  # each line keeps its place among the others
            is_taken = self._rest_of(line) != line
            if chosen := line if is_taken else next(waiting, b""):
                yield chosen if chosen.endswith(b"\n") else chosen + b"\n"
        yield from waiting

    def _rest_of(self, line: bytes) -> bytes:
        record = jsontext.parse_object(line)
        if record is None:
            return self._rest_of_torn(line)
        whose = self._owners.of_entry(record)
        if whose is not Whose.UNKNOWN:
            return b"" if whose is Whose.GOES else line
        rest = documents.without_entries(line, self._owners)
        return line if rest is line else (rest or b"") + b"\n"

    def _rest_of_torn(self, line: bytes) -> bytes:
        """Judge half a record, and by itself the whole one that an app may have appended after a crash."""
        torn, whole = line, b""
        if line.endswith(b"\n"):
            for start in islice(re.finditer(re.escape(line[:3]), line), 1, _MOST_TRIES):
                if jsontext.parse_object(line[start.start() :]) is not None:
                    torn, whole = line[: start.start()], line[start.start() :]
                    break
        rest = self._rest_of(whole) if whole else b""
        if self._owners.of_torn_record(torn) is Whose.GOES:
            return rest
        return torn + b"\n" if whole and not rest else torn + rest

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


def _lines(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.readline(MAX_LINE), b"")
