"""SQLite's file format, read page by page, for a database that SQLite itself gives up on."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

from backup_tool.sqlite.rows import Cell, Text

TABLE_LEAF, TABLE_INTERIOR, INDEX_LEAF, INDEX_INTERIOR = 13, 5, 10, 2
MAGIC, HEADER = b"SQLite format 3\0", 100
_SIZES = [1 << power for power in range(9, 17)]
_SAMPLE = 8 << 20
_NUMBER_WIDTHS = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 7: 8}
_ENCODINGS = {2: "utf-16-le", 3: "utf-16-be"}
MALFORMED = (ValueError, IndexError, struct.error)


@dataclass(frozen=True)
class Node:
    """A page of a b-tree."""

    kind: int
    data: bytes
    cells: tuple[int, ...]
    """Where each starts."""
    children: tuple[int, ...]

    @property
    def is_of_table(self) -> bool:
        return self.kind in (TABLE_LEAF, TABLE_INTERIOR)


class Pages:
    """Pages are numbered from 1. What the WAL has committed takes the place of what the file holds."""

    def __init__(self, file: BinaryIO, wal: BinaryIO | None) -> None:
        self._file, self._wal = file, wal
        start = file.read(_SAMPLE)
        self.size = _stated_size(start) or max(_SIZES, key=lambda size: _count_nodes(start, size))
        self._frames = dict(_committed_frames(wal, self.size)) if wal else {}
        self._in_file = -(-file.seek(0, os.SEEK_END) // self.size)
        first = self.read(1)
        self._header = first[:HEADER] if _stated_size(first) else bytes(HEADER)
        self._usable = self.size - self._header[20]
        self._encoding = _ENCODINGS.get(self.header_field(56))

    @property
    def count(self) -> int:
        """How many pages there are, leaving out those that only a damaged WAL could name."""
        most = self._in_file + len(self._frames) + 1
        return max([self._in_file, *(number for number in self._frames if number <= most)])

    def later_pages(self) -> Iterator[int]:
        """The number of each page after the first. A damaged WAL can name any, so there may be gaps."""
        yield from range(2, self._in_file + 1)
        yield from sorted(number for number in self._frames if number > max(1, self._in_file))

    def header_field(self, offset: int) -> int:
        """0 if the header is ruined."""
        return number_at(self._header, offset)

    def read(self, number: int) -> bytes:
        """Short or empty if it is past the end, or if the disk cannot read it."""
        with suppress(OSError):
            if self._wal and number in self._frames:
                self._wal.seek(self._frames[number])
                return self._wal.read(self.size)
            if number > 0:
                self._file.seek((number - 1) * self.size)
                return self._file.read(self.size)
        return b""

    def node(self, number: int) -> Node | None:
        return _parse_node(self.read(number), HEADER if number == 1 else 0, self.size)

    def free_pages(self) -> set[int]:
        """They still hold rows that were deleted or have moved."""
        free, trunk = set[int](), self.header_field(32)
        while trunk and trunk not in free:
            data = self.read(trunk)
            count = number_at(data, 4)
            if len(data) < 8 + 4 * count:
                break
            free.update((trunk, *struct.unpack_from(f">{count}I", data, 8)))
            trunk = number_at(data, 0)
        return free

    def records(self, node: Node) -> Iterator[tuple[int | None, list[Cell]]]:
        """The rowid and the values of each row that is whole."""
        for start in node.cells if node.kind != TABLE_INTERIOR else ():
            try:
                length, start = read_varint(node.data, start + 4 * (node.kind == INDEX_INTERIOR))
                rowid, start = read_varint(node.data, start) if node.kind == TABLE_LEAF else (None, start)
                values = self._values(self._payload(node, start, length))
            except MALFORMED:
                continue
            yield rowid and rowid - (rowid >> 63 << 64), values

    def _payload(self, node: Node, start: int, length: int) -> bytes:
        usable = self._usable
        most = usable - 35 if node.is_of_table else (usable - 12) * 64 // 255 - 23
        least = (usable - 12) * 32 // 255 - 23
        local = length if length <= most else least + (length - least) % (usable - 4)
        local = local if local <= most else least
        payload = bytearray(node.data[start : start + local])
        following, seen = number_at(node.data, start + local), set()
        while len(payload) < length and following and following not in seen:
            seen.add(following)
            data = self.read(following)
            payload += data[4:usable][: length - len(payload)]
            following = number_at(data, 0) if len(data) == self.size else 0
        if len(payload) != length:
            raise ValueError("a part of the row is missing")
        return bytes(payload)

    def _values(self, payload: bytes) -> list[Cell]:
        header_end, position = read_varint(payload, 0)
        values, start = [], header_end
        while position < header_end:
            kind, position = read_varint(payload, position)
            width = value_width(kind)
            values.append(self._value(kind, payload[start : start + width]))
            start += width
        if start != len(payload):
            raise ValueError("the row's values do not add up to its length")
        return values

    def _value(self, kind: int, data: bytes) -> Cell:
        if kind >= 12 and kind % 2:
            text = Text.of(data.decode(self._encoding)) if self._encoding else Text(data)
            if text.endswith(b"\0"):
                raise ValueError("the text ends in a page of zeros")
            return text
        if kind >= 12:
            return data
        if kind == 7:
            return float(struct.unpack(">d", data)[0])
        return int.from_bytes(data, signed=True) if data else {8: 0, 9: 1}.get(kind)


def _stated_size(start: bytes) -> int | None:
    size = int.from_bytes(start[16:18])
    size = 1 << 16 if size == 1 else size
    return size if start.startswith(MAGIC) and size in _SIZES and len(start) >= HEADER else None


def _count_nodes(sample: bytes, size: int) -> int:
    pages = (sample[start : start + size] for start in range(size, len(sample), size))
    return sum(_parse_node(page, 0, size) is not None for page in pages)


def _parse_node(data: bytes, start: int, size: int) -> Node | None:
    with suppress(*MALFORMED):
        kind, _, count, content = struct.unpack_from(">BHHH", data, start)
        is_interior = kind in (TABLE_INTERIOR, INDEX_INTERIOR)
        pointers, content = start + (12 if is_interior else 8), content or 1 << 16
        if (is_interior or kind in (TABLE_LEAF, INDEX_LEAF)) and pointers + 2 * count <= content <= size:
            cells = struct.unpack_from(f">{count}H", data, pointers)
            if all(content <= cell < size for cell in cells):
                children = (number_at(data, at) for at in (*cells, start + 8)) if is_interior else ()
                return Node(kind, data, cells, tuple(children))
    return None


def _committed_frames(wal: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """(page number, where its content is), oldest first. Frames with another salt are left over."""
    header, pending = wal.read(32), []
    while number_at(header, 8) == size and (frame := wal.read(24))[8:16] == header[16:24]:
        pending.append((number_at(frame, 0), wal.tell()))
        if len(wal.read(size)) < size:
            return
        if number_at(frame, 4):
            yield from pending
            pending.clear()


def value_width(serial_type: int) -> int:
    """Return how many bytes a value of this type takes in a record."""
    return (serial_type - 12) // 2 if serial_type >= 12 else _NUMBER_WIDTHS.get(serial_type, 0)


def number_at(data: bytes, offset: int) -> int:
    """Return the four-byte number, such as a page's, at this offset."""
    return int.from_bytes(data[offset : offset + 4])


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the number that starts at this position, and the position after it."""
    value = 0
    for end in range(position, position + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    return value << 8 | data[position + 8], position + 9
