"""Tells which bytes of a database's pages are in use, and by what."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from backup_tool.sqlite.image import Image
from backup_tool.sqlite.pages import (
    HEADER,
    INDEX_INTERIOR,
    INDEX_LEAF,
    MAGIC,
    MALFORMED,
    TABLE_INTERIOR,
    TABLE_LEAF,
    number_at,
    read_varint,
    value_width,
)
from backup_tool.sqlite.vfs import LOCK_BYTE

NODE_KINDS = (TABLE_LEAF, TABLE_INTERIOR, INDEX_LEAF, INDEX_INTERIOR)
_INTERIOR_KINDS = (TABLE_INTERIOR, INDEX_INTERIOR)
_FIRST_OVERFLOW, _LATER_OVERFLOW = 3, 4  # kinds of entry in a pointer map

Range = tuple[int, int]
"""Where some bytes of a page start and end."""


class Cell(NamedTuple):
    """Where a row or an index entry is: in a part of its page, and the rest in a chain of overflow pages."""

    start: int
    local_size: int
    overflow_size: int
    first_overflow: int


class Field(NamedTuple):
    """One value of a record, and where in the record it starts."""

    start: int
    value: bytes | None
    """None unless it is a text or a blob."""


class Layout:
    """Reads the structure of an image. No method fails or loops on a damaged page."""

    def __init__(self, image: Image) -> None:
        self.image = image
        header = image.page(1)[:HEADER]
        self._header = header if header.startswith(MAGIC) and len(header) == HEADER else bytes(HEADER)
        self.usable = image.page_size - self._header[20]
        self.has_pointer_maps = bool(number_at(self._header, 52))

    def freelist(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the number of each trunk page, with those of the free pages that it lists."""
        trunk, seen = number_at(self._header, 32), set()
        while trunk > 1 and trunk not in seen:
            seen.add(trunk)
            page = self.image.page(trunk)
            count = number_at(page, 4)
            if len(page) < 8 + 4 * count:
                return
            leaves = struct.unpack_from(f">{count}I", page, 8)
            yield trunk, leaves
            trunk = number_at(page, 0)

    def mark_free_pages(self, is_free: bytearray) -> dict[int, int]:
        """Set the byte of each free page, and return where the pointers of each trunk page end."""
        ends = {}
        for trunk, leaves in self.freelist():
            ends[trunk] = 8 + 4 * len(leaves)
            for number in (trunk, *leaves):
                if 1 < number < len(is_free):
                    is_free[number] = 1
        return ends

    def tree(self, root: int, is_taken: bytearray | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield the number and content of each page of a b-tree, but not of its overflow pages."""
        waiting, parents = [root], set()
        while waiting:
            number = waiting.pop()
            page = self.image.page(number)
            if not page or number in parents or (is_taken and is_taken[number]):
                continue
            yield number, page
            if self.looks_like_node(number, page) and (children := self.children(number, page)):
                parents.add(number)
                waiting += reversed(children)

    def looks_like_node(self, number: int, page: bytes) -> bool:
        """Tell whether a page that may be damaged has the header of a b-tree page."""
        start = _header_start(number)
        if len(page) < self.usable or page[start] not in NODE_KINDS or self.is_pointer_map(number):
            return False
        content = int.from_bytes(page[start + 5 : start + 7]) or 1 << 16
        return self.pointers_end(number, page) <= content <= self.usable

    def pointers_end(self, number: int, page: bytes) -> int:
        """Return where the header and the cell pointers of a b-tree page end."""
        start = _header_start(number)
        return start + _header_size(page[start]) + 2 * int.from_bytes(page[start + 3 : start + 5])

    def is_node(self, number: int, page: bytes) -> bool:
        """Tell whether a page in use belongs to a b-tree. This holds only for a healthy database."""
        if number == 1:
            return True
        if page[0] not in NODE_KINDS or self.is_pointer_map(number):
            return False
        # An overflow page starts with a page number, which in a huge database can look like a node's start.
        return number_at(page, 0) > self.image.page_count

    def is_pointer_map(self, number: int) -> bool:
        return self.has_pointer_maps and number == self._pointer_map_of(number)

    def unused(self, number: int, page: bytes) -> list[Range]:
        """Return the gap of a b-tree page, and its free blocks without the four bytes that link them."""
        start = _header_start(number)
        kind, block, count, content = struct.unpack_from(">BHHH", page, start)
        ranges = [(start + _header_size(kind) + 2 * count, content or 1 << 16)]
        while ranges[-1][1] <= block <= len(page) - 4:
            following, size = struct.unpack_from(">HH", page, block)
            ranges.append((block + 4, block + max(size, 4)))
            block = following
        return ranges

    def cells(self, number: int, page: bytes) -> list[Cell]:
        """Return those cells of a b-tree page that have a payload and can be parsed."""
        kind, found = page[_header_start(number)], []
        for start in self._pointers(number, page) if kind != TABLE_INTERIOR else ():
            try:
                found.append(self._cell(kind, page, start))
            except MALFORMED:
                continue
        return found

    def children(self, number: int, page: bytes) -> list[int]:
        start = _header_start(number)
        if page[start] not in _INTERIOR_KINDS:
            return []
        return [number_at(page, at) for at in (*self._pointers(number, page), start + 8)]

    def adds_up(self, number: int, page: bytes) -> bool:
        """Tell whether cells and unused ranges account for every byte, which proves the ranges unused."""
        start, pointers = _header_start(number), self._pointers(number, page)
        ranges = self.unused(number, page)
        try:
            ranges[1:] = [(begin - 4, end) for begin, end in ranges[1:]]
            ranges += [(at, max(at + 4, self._cell_end(page[start], page, at))) for at in pointers]
        except MALFORMED:
            return False
        position, fragments = ranges[0][0], 0
        for begin, end in sorted(ranges):
            if not position <= begin <= end <= self.usable:
                return False
            fragments += begin - position
            position = end
        return fragments + self.usable - position == page[start + 7]

    def chain(self, cell: Cell) -> Iterator[tuple[int, bytes, int]]:
        """Yield the number and content of each of a cell's overflow pages, and where its used part ends."""
        number, remaining, seen = cell.first_overflow, cell.overflow_size, set()
        while remaining and number > 1 and number not in seen and (page := self.image.page(number)):
            seen.add(number)
            size = min(remaining, self.usable - 4)
            yield number, page, 4 + size
            number, remaining = number_at(page, 0), remaining - size

    def owner_of(self, overflow_page: int) -> int:
        """Return the b-tree page that an overflow page hangs from, by the pointer maps, or else 0."""
        number, kind, seen = overflow_page, _LATER_OVERFLOW, set()
        while kind == _LATER_OVERFLOW and number not in seen:
            seen.add(number)
            pointer_map = self._pointer_map_of(number)
            start = 5 * (number - pointer_map - 1)
            entry = self.image.page(pointer_map)[start : start + 5]
            kind, number = int.from_bytes(entry[:1]), number_at(entry, 1)
        return number if kind == _FIRST_OVERFLOW else 0

    def _pointer_map_of(self, number: int) -> int:
        covered = self.usable // 5 + 1
        found = (number - 2) // covered * covered + 2
        return found + 1 if found == LOCK_BYTE // self.image.page_size + 1 else found

    def _pointers(self, number: int, page: bytes) -> tuple[int, ...]:
        start = _header_start(number)
        count, first = int.from_bytes(page[start + 3 : start + 5]), start + _header_size(page[start])
        return struct.unpack_from(f">{count}H", page, first) if first + 2 * count <= len(page) else ()

    def _cell(self, kind: int, page: bytes, start: int) -> Cell:
        size, start = read_varint(page, start + 4 if kind == INDEX_INTERIOR else start)
        if kind == TABLE_LEAF:
            _, start = read_varint(page, start)
        usable = self.usable
        most = usable - 35 if kind == TABLE_LEAF else (usable - 12) * 64 // 255 - 23
        if size <= most:
            return Cell(start, size, 0, 0)
        least = (usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (usable - 4)
        if local > most:
            local = least
        return Cell(start, local, size - local, number_at(page, start + local))

    def _cell_end(self, kind: int, page: bytes, start: int) -> int:
        if kind == TABLE_INTERIOR:
            return read_varint(page, start + 4)[1]
        cell = self._cell(kind, page, start)
        return cell.start + cell.local_size + (4 if cell.overflow_size else 0)


def fields_of(record: bytes) -> list[Field]:
    """Return the fields of a record, which may be cut short or damaged."""
    fields = []
    with suppress(*MALFORMED):
        header_end, position = read_varint(record, 0)
        start = header_end
        while position < header_end <= len(record):
            kind, position = read_varint(record, position)
            end = start + value_width(kind)
            fields.append(Field(start, record[start:end] if kind >= 12 else None))
            start = end
    return fields


def with_zeros(page: bytes, ranges: list[Range]) -> bytes:
    """Return the page with zeros in these ranges."""
    for start, end in ranges:
        zeros = bytes(max(0, min(end, len(page)) - start))
        if not page.startswith(zeros, start):
            page = page[:start] + zeros + page[start + len(zeros) :]
    return page


def _header_start(number: int) -> int:
    return HEADER if number == 1 else 0


def _header_size(kind: int) -> int:
    return 12 if kind in _INTERIOR_KINDS else 8
