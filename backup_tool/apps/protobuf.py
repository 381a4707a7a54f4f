"""The protobuf wire format, read without a schema."""

from collections.abc import Iterator

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def byte_fields(data: bytes) -> Iterator[tuple[int, bytes]]:
    """(number, payload) of each length-delimited field, up to the first thing that is not protobuf."""
    position = 0
    try:
        while position < len(data):
            tag, position = _varint(data, position)
            number, wire_type = tag >> 3, tag & 7
            if not number or wire_type not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
                return
            if wire_type in (_FIXED64, _FIXED32):
                position += 8 if wire_type == _FIXED64 else 4
                continue
            value, position = _varint(data, position)
            if wire_type == _BYTES:
                if position + value > len(data):
                    return
                yield number, data[position : position + value]
                position += value
    except IndexError:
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
