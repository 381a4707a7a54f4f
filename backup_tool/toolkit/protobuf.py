"""The protobuf wire format, read and written without a schema."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from backup_tool.system.times import parse_instant

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_WIDTHS = {_FIXED64: 8, _FIXED32: 4}


class Field(NamedTuple):
    """One field of a protobuf message."""

    number: int
    value: int | bytes | None
    """None for a field of fixed width, which only a schema can give a meaning."""
    wire: bytes
    """The field exactly as it was written."""


class Record:
    """One protobuf message, in which whatever is absent or of another type reads as empty.

    A `path` is a field's number, after those of the messages that it is nested in.
    """

    def __init__(self, data: bytes = b"") -> None:
        self.data = data
        self.fields = [Field(number, value, data[start:end]) for number, value, start, end in _scan(data)]
        self.is_whole = sum(len(field.wire) for field in self.fields) == len(data)

    def payloads(self, number: int) -> list[bytes]:
        return [f.value for f in self.fields if f.number == number and isinstance(f.value, bytes)]

    def payload(self, *path: int) -> bytes:
        holder = self.child(*path[:-1]) if len(path) > 1 else self
        return next(iter(holder.payloads(path[-1])), b"")

    def child(self, *path: int) -> "Record":
        return Record(self.payload(*path))

    def text(self, *path: int) -> str:
        return self.payload(*path).decode("utf-8", "replace")

    def integer(self, number: int) -> int:
        return next((f.value for f in self.fields if f.number == number and isinstance(f.value, int)), 0)

    def instant(self, *path: int) -> int | None:
        """Return a `google.protobuf.Timestamp` in milliseconds."""
        stamp = self.child(*path)
        return parse_instant(stamp.integer(1) * 1000 + stamp.integer(2) // 1_000_000)


def byte_fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield (number, payload) for each length-delimited field, until the data stops being protobuf."""
    return ((number, value) for number, value, _, _ in _scan(data) if isinstance(value, bytes))


def encode(number: int, payload: bytes) -> bytes:
    """Encode a length-delimited field. A message is its fields, joined."""
    return _encode_varint(number << 3 | _BYTES) + _encode_varint(len(payload)) + payload


def replaced(data: bytes, path: Sequence[int], change: Callable[[bytes], bytes]) -> bytes:
    """Return a message with each payload at `path` changed. Only the enclosing lengths change with it."""
    if not path:
        return change(data)
    pieces, end = [], 0
    for number, value, start, end in _scan(data):
        new = replaced(value, path[1:], change) if number == path[0] and isinstance(value, bytes) else value
        pieces.append(encode(number, new) if isinstance(new, bytes) and new != value else data[start:end])
    return b"".join(pieces) + data[end:]


def encode_integer(number: int, value: int) -> bytes:
    return _encode_varint(number << 3 | _VARINT) + _encode_varint(value)


def _scan(data: bytes) -> Iterator[tuple[int, int | bytes | None, int, int]]:
    """Yield (number, value, start, end) for each field, until the data stops being protobuf."""
    end = 0
    value: int | bytes | None
    try:
        while (start := end) < len(data):
            tag, end = _varint(data, start)
            number, wire_type = tag >> 3, tag & 7
            if wire_type == _BYTES:
                length, end = _varint(data, end)
                value, end = data[end : end + length], end + length
            elif wire_type == _VARINT:
                value, end = _varint(data, end)
            else:
                value, end = None, end + _WIDTHS[wire_type]
            if not number or end > len(data):
                return
            yield number, value, start, end
    except LookupError:
        return


def _varint(data: bytes, position: int) -> tuple[int, int]:
    if data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for count in range(10):
        byte = data[position + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise IndexError("a varint has at most ten bytes")


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
