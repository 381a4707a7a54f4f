"""The text in a record, found without knowing the app that wrote it.

A record is a row, a line of JSON Lines, or any other whole file. Its text is every non-empty string in its
JSON, or else its bytes.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import zstandard
from xxhash import xxh3_128_intdigest

MAX_RECORD = 32 << 20
"""A larger record is not looked into, so it is kept unless it stays byte for byte."""

_SEARCHED_BYTES = 8 << 20
_FEWEST_BYTES = 8
_SEPARATOR = b"\xff\0\xff"
_TIME_FIELDS = {"lastUpdated", "lastUpdatedAt", "updatedAt", "updated_at", "interacted_at"}
"""These change at every save. They are the only exempt text, and only while they hold nothing but a time."""
_TIME = re.compile(rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?")
_STARTS_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


class Members(list[tuple[str, Any]]):
    """A JSON object. Unlike a dict, it keeps a member whose name comes twice."""


def parse(data: bytes) -> Any:
    """Return the JSON in a file, line or cell, unpacked if it is zstd. Anything else stays bytes."""
    if data.startswith(zstandard.FRAME_HEADER):
        data = _unpacked(data)
    if len(data) <= MAX_RECORD and _STARTS_JSON.match(data):
        with suppress(ValueError, RecursionError):
            return json.loads(data.decode("utf-8-sig"), object_pairs_hook=Members)
    return data


def texts_in(value: Any, is_exempt: Callable[[Members], bool] | None = None) -> Iterator[bytes]:
    """Yield the non-empty strings in a parsed record, less those in the objects that are exempt."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Members):
            if not (is_exempt and is_exempt(value)):
                for name, inner in value:
                    if not _is_time_of_saving(name, inner):
                        waiting += (name, inner)
        elif isinstance(value, list):
            waiting += [bytes(value)] if _is_list_of_bytes(value) else value
        elif value and isinstance(value, str | bytes):
            yield _as_bytes(value)


class HeldTexts:
    """The text of the records that stay. A text is also held if it is a part of a longer one."""

    def __init__(self, texts: Iterable[bytes] = ()) -> None:
        self._digests: set[int] = set()
        self._joined = bytearray()
        self.add(texts)

    def add(self, texts: Iterable[bytes]) -> None:
        for text in texts:
            if (digest := xxh3_128_intdigest(text)) not in self._digests:
                self._digests.add(digest)
                # Past the limit a text that only grew is not recognised, which costs space and no more.
                if len(self._joined) < _SEARCHED_BYTES:
                    self._joined += text + _SEPARATOR

    def holds_all(self, texts: Iterable[bytes]) -> bool:
        return all(xxh3_128_intdigest(text) in self._digests or text in self._joined for text in texts)


def _is_list_of_bytes(values: list[Any]) -> bool:
    """Say whether this is a buffer, which Node and Rust write to JSON as a list of numbers."""
    return len(values) >= _FEWEST_BYTES and all(isinstance(each, int) and 0 <= each < 256 for each in values)


def _is_time_of_saving(name: str, value: Any) -> bool:
    return name in _TIME_FIELDS and isinstance(value, str | bytes) and bool(_TIME.fullmatch(_as_bytes(value)))


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text


def _unpacked(data: bytes) -> bytes:
    """Return the content of one whole zstd frame, or the bytes as they are if they are anything else."""
    unpacker, content = zstandard.ZstdDecompressor().decompressobj(), bytearray()
    with suppress(zstandard.ZstdError):
        for start in range(0, len(data), 512):  # so small a piece cannot unpack to more than 20 MB
            content += unpacker.decompress(data[start : start + 512])
            if len(content) > MAX_RECORD:
                return data
        if unpacker.eof and not unpacker.unused_data:
            return bytes(content)
    return data
