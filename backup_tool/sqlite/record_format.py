"""Parses SQLite's records, each of which holds the values of one row or index entry."""

import struct
from contextlib import suppress
from typing import NamedTuple

from backup_tool.sqlite.rows import Text

MALFORMED = (ValueError, IndexError, struct.error)
"""What parsing damaged bytes can raise."""
_NUMBER_WIDTHS = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 7: 8}


class RecordField(NamedTuple):
    """One value of a record, and where in the record it lies."""

    start: int
    end: int
    serial_type: int
    value: bytes | None
    """None unless it is a text or a blob."""

    def number(self, record: bytes) -> int | float | None:
        """Return the value if it is a number that the record holds whole."""
        if self.end > len(record):
            return None
        if self.serial_type == 7:
            return float(struct.unpack_from(">d", record, self.start)[0])
        if self.serial_type in _NUMBER_WIDTHS:
            return int.from_bytes(record[self.start : self.end], signed=True)
        return {8: 0, 9: 1}.get(self.serial_type)


def fields_of(record: bytes) -> list[RecordField]:
    """Return the fields of a record, which may be cut short or damaged."""
    fields = []
    with suppress(*MALFORMED):
        header_end, position = read_varint(record, 0)
        start = header_end
        while position < header_end <= len(record):
            serial_type, position = read_varint(record, position)
            if serial_type < 12:
                end, value = start + _NUMBER_WIDTHS.get(serial_type, 0), None
            else:
                end = start + (serial_type - 12) // 2
                value = Text(record[start:end]) if serial_type % 2 else record[start:end]
            fields.append(RecordField(start, end, serial_type, value))
            start = end
    return fields


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number that starts at this position, and the position after it."""
    if (value := data[position]) < 0x80:
        return value, position + 1
    if (second := data[position + 1]) < 0x80:
        return (value & 0x7F) << 7 | second, position + 2
    value = (value & 0x7F) << 7 | second & 0x7F
    for end in range(position + 2, position + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[position + 8], position + 9
