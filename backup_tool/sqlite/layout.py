"""Parses SQLite's file format: b-tree pages, overflow chains and the freelist.

This is the only module that knows how a page is laid out. SQLite's own documents call a b-tree page a node,
and a row or index entry on it a cell.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from backup_tool.sqlite.image import Image
from backup_tool.sqlite.record_format import MALFORMED, read_varint
from backup_tool.sqlite.vfs import LOCK_BYTE

MAGIC, HEADER = b"SQLite format 3\0", 100
TEXT_ENCODINGS = {1: "utf-8", 2: "utf-16-le", 3: "utf-16-be"}
TABLE_LEAF, TABLE_INTERIOR, INDEX_LEAF, INDEX_INTERIOR = 13, 5, 10, 2
NODE_KINDS = (TABLE_LEAF, TABLE_INTERIOR, INDEX_LEAF, INDEX_INTERIOR)
INDEX_KINDS = (INDEX_LEAF, INDEX_INTERIOR)
MAX_DEPTH = 20
WORD = 0xFFFFFFFF
INTERIOR_KINDS = (TABLE_INTERIOR, INDEX_INTERIOR)
_PAGE_NUMBER = struct.Struct(">I")
_ALWAYS_LOCAL = 94
"""A record of this size fits on any page, and its size takes one byte."""

Range = tuple[int, int]
"""Where some bytes of a page start and end."""


class Use(IntEnum):
    """What a pointer map says that a page is."""

    ROOT = 1
    FREE = 2
    FIRST_OVERFLOW = 3
    LATER_OVERFLOW = 4
    CHILD = 5


class Payload(NamedTuple):
    """Where a cell's record is: partly on the cell's page, and the rest in a chain of overflow pages."""

    start: int
    local_size: int
    overflow_size: int = 0
    first_overflow: int = 0
    rowid: int = 0
    """0 in an index."""

    def local_part(self, page: bytes) -> bytes:
        """Return the start of the record, which is on the cell's own page."""
        return page[self.start : self.start + self.local_size]


class Layout:
    """Reads the structure of an image. No method fails or loops on a damaged page."""

    def __init__(self, image: Image) -> None:
        self.image = image
        header = image.page(1)[:HEADER]
        stated_size = int.from_bytes(header[16:18])
        is_intact = header.startswith(MAGIC) and len(header) == HEADER and stated_size in (image.page_size, 1)
        self._header = header if is_intact else bytes(HEADER)
        self.usable = image.page_size - self._header[20]
        # How much of a record that overflows stays on its page, and the largest that does not overflow.
        self._least = (self.usable - 12) * 32 // 255 - 23
        self._most_in_table, self._most_in_index = self.usable - 35, (self.usable - 12) * 64 // 255 - 23
        self.has_pointer_maps = bool(self.header_field(52))
        self.encoding = TEXT_ENCODINGS.get(self.header_field(56), "utf-8")

    def with_checksum_like(self, original: bytes, edited: bytes) -> bytes:
        """Renew the checksum at the end of a page, if the original had one."""
        return with_checksum(edited) if edited is not original and self.has_checksum(original) else edited

    def has_checksum(self, page: bytes) -> bool:
        """Say whether a page ends in the checksum that SQLite's `cksumvfs` requires."""
        return len(page) - self.usable == 8 and with_checksum(page) == page

    def header_field(self, offset: int) -> int:
        """Return a four-byte field of the database's header, or 0 if the header is ruined."""
        return number_at(self._header, offset)

    def freelist(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield the number of each trunk page, with those of the free pages that it lists."""
        trunk, seen = self.header_field(32), set()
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

    def is_whole(self, root: int, *, is_index: bool = False) -> bool:
        """Say whether every page of a b-tree is there, of the right kind and undamaged."""
        missing = {root}
        for number, page in self.tree(root):
            is_node = self.looks_like_node(number, page) and self.adds_up(number, page)
            if is_node and (kind_of(number, page) in INDEX_KINDS) == is_index:
                missing.discard(number)
                missing.update(self.children(number, page))
        return not missing

    def leaf_for(self, root: int, rowid: int) -> int:
        """Return the page at which a search of a table for this rowid ends, or 0 if it fails."""
        number = root
        with suppress(*MALFORMED):
            for _ in range(MAX_DEPTH):
                page = self.image.page(number)
                if kind_of(number, page) != TABLE_INTERIOR:
                    return number
                number = self.children(number, page)[sum(key < rowid for key in self.rowids(number, page))]
        return 0

    def looks_like_node(self, number: int, page: bytes) -> bool:
        """Say whether a page that may be damaged has the header of a b-tree page."""
        is_possible = len(page) >= self.usable and not self.is_pointer_map(number)
        return is_possible and _has_node_header(number, page, self.usable)

    def is_node(self, number: int, page: bytes) -> bool:
        """Say whether a page in use belongs to a b-tree. This holds only for a healthy database."""
        if number == 1:
            return True
        if page[0] not in NODE_KINDS or self.is_pointer_map(number):
            return False
        # An overflow page starts with a page number, which in a huge database can look like a node's start.
        return number_at(page, 0) > self.image.page_count

    def is_pointer_map(self, number: int) -> bool:
        return self.has_pointer_maps and number == self.pointer_map_of(number)

    def pointer_maps(self) -> Iterator[int]:
        """Yield the number of each pointer map, if the database has them."""
        if self.has_pointer_maps:
            yield from map(self.pointer_map_of, range(2, self.image.page_count + 1, self.usable // 5 + 1))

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

    def cells(self, number: int, page: bytes) -> list[Payload]:
        """Return the payloads of those cells of a b-tree page that have one and can be parsed."""
        kind, found = kind_of(number, page), []
        if kind == TABLE_INTERIOR:
            return []
        for start in _pointers(number, page):
            try:
                found.append(self._cell(kind, page, start))
            except MALFORMED:
                continue
        return found

    def overflowing(self, number: int, page: bytes, *, only_with_tail: bool = False) -> list[Payload]:
        """Return those of `cells` that overflow, or just those that do not fill their last overflow page."""
        kind, found = kind_of(number, page), []
        if kind == TABLE_INTERIOR:
            return []
        most = self._most_in_table if kind == TABLE_LEAF else self._most_in_index
        for start in _pointers(number, page):
            try:
                size = read_varint(page, start + 4 if kind == INDEX_INTERIOR else start)[0]
                if size > most and (not only_with_tail or self._filling_local_size(size) > most):
                    found.append(self._cell(kind, page, start))
            except MALFORMED:
                continue
        return found

    def record(self, page: bytes, cell: Payload) -> bytes:
        """Return a cell's record with its overflow. It is short if some of that is missing."""
        overflow = (content[4:end] for _, content, end in self.chain(cell))
        return b"".join([cell.local_part(page), *overflow])

    def records(self, number: int, page: bytes) -> Iterator[bytes]:
        """Yield the records of a page, if it looks like a b-tree page."""
        if self.looks_like_node(number, page):
            yield from (self.record(page, cell) for cell in self.cells(number, page))

    def rowid_range(self, number: int, page: bytes) -> tuple[int, int] | None:
        """Return the first and last rowid on a table's leaf, or None for an empty or interior page."""
        pointers = _pointers(number, page)
        if kind_of(number, page) != TABLE_LEAF or not pointers:
            return None
        return _rowid_of_row(page, pointers[0]), _rowid_of_row(page, pointers[-1])

    def rowids(self, number: int, page: bytes) -> list[int]:
        """Return the rowids on a table's leaf, or the keys on an interior page. They may be `MALFORMED`."""
        if kind_of(number, page) == TABLE_LEAF:
            return [_rowid_of_row(page, at) for at in _pointers(number, page)]
        return [_signed(read_varint(page, at + 4)[0]) for at in _pointers(number, page)]

    def children(self, number: int, page: bytes) -> list[int]:
        """Return the pages directly below a b-tree page."""
        start = _header_start(number)
        if page[start] not in INTERIOR_KINDS:
            return []
        # This runs for every page of a tree, and padding is quicker than `number_at`.
        padded = page.ljust((1 << 16) + _PAGE_NUMBER.size, b"\0")
        return [_PAGE_NUMBER.unpack_from(padded, at)[0] for at in (*_pointers(number, page), start + 8)]

    def adds_up(self, number: int, page: bytes) -> bool:
        """Say whether cells and unused ranges account for every byte, which proves the ranges unused."""
        start, pointers = _header_start(number), _pointers(number, page)
        kind, ranges = page[start], self.unused(number, page)
        try:
            ranges[1:] = [(begin - 4, end) for begin, end in ranges[1:]]
            ranges += [(at, self._cell_end(kind, page, at)) for at in pointers]
        except MALFORMED:
            return False
        position, fragments = ranges[0][0], 0
        for begin, end in sorted(ranges):
            if not position <= begin <= end <= self.usable:
                return False
            fragments += begin - position
            position = end
        return fragments + self.usable - position == page[start + 7]

    def has_sound_free_blocks(self, number: int, page: bytes) -> bool:
        """Say whether a b-tree page's list of free blocks ends where `unused` takes it to, and none touch."""
        link, end = _header_start(number) + 1, -4
        for start, next_end in self.unused(number, page)[1:]:
            link = start - 4
            if link < end + 4 or int.from_bytes(page[link + 2 : start]) < 4:
                return False
            end = next_end
        return page[link : link + 2] == b"\0\0"

    def chain(self, cell: Payload) -> Iterator[tuple[int, bytes, int]]:
        """Yield the number and content of each of a cell's overflow pages, and where its used part ends."""
        number, remaining, seen = cell.first_overflow, cell.overflow_size, set()
        while remaining and number > 1 and number not in seen and (page := self.image.page(number)):
            seen.add(number)
            size = min(remaining, self.usable - 4)
            yield number, page, 4 + size
            number, remaining = number_at(page, 0), remaining - size

    def owner_of(self, overflow_page: int) -> int:
        """Return the b-tree page that an overflow page hangs from, by the pointer maps, or else 0."""
        number, kind, seen = overflow_page, int(Use.LATER_OVERFLOW), set()
        while kind == Use.LATER_OVERFLOW and number not in seen:
            seen.add(number)
            pointer_map = self.pointer_map_of(number)
            start = 5 * (number - pointer_map - 1)
            entry = self.image.page(pointer_map)[start : start + 5]
            kind, number = int.from_bytes(entry[:1]), number_at(entry, 1)
        return number if kind == Use.FIRST_OVERFLOW else 0

    def pointer_map_of(self, number: int) -> int:
        covered = self.usable // 5 + 1
        found = (number - 2) // covered * covered + 2
        return found + 1 if found == LOCK_BYTE // self.image.page_size + 1 else found

    def _cell(self, kind: int, page: bytes, start: int) -> Payload:
        size, start = read_varint(page, start + 4 if kind == INDEX_INTERIOR else start)
        rowid = 0
        if kind == TABLE_LEAF:
            rowid, start = read_varint(page, start)
        local = self._local_size(kind, size)
        first_overflow = number_at(page, start + local) if local < size else 0
        return Payload(start, local, size - local, first_overflow, _signed(rowid))

    def _local_size(self, kind: int, size: int) -> int:
        most = self._most_in_table if kind == TABLE_LEAF else self._most_in_index
        if size <= most:
            return size
        local = self._filling_local_size(size)
        return local if local <= most else self._least

    def _filling_local_size(self, size: int) -> int:
        """Return how much of a record has to stay on its page for the rest to fill whole overflow pages."""
        return self._least + (size - self._least) % (self.usable - 4)

    def _cell_end(self, kind: int, page: bytes, start: int) -> int:
        if kind == INDEX_LEAF and 3 <= page[start] <= _ALWAYS_LOCAL:  # most cells are such
            return start + 1 + page[start]
        if kind == TABLE_INTERIOR:
            return read_varint(page, start + 4)[1]
        size, end = read_varint(page, start + 4 if kind == INDEX_INTERIOR else start)
        if kind == TABLE_LEAF:
            end = read_varint(page, end)[1]
        local = self._local_size(kind, size)
        return max(start + 4, end + local + (4 if local < size else 0))


def kind_of(number: int, page: bytes) -> int:
    """Return the kind of a b-tree page, such as `TABLE_LEAF`."""
    return page[_header_start(number)]


def cell_count(number: int, page: bytes) -> int:
    start = _header_start(number)
    return int.from_bytes(page[start + 3 : start + 5])


def has_sound_entries(number: int, page: bytes) -> bool:
    """Say whether each record on a b-tree page has room for its header. It may raise `MALFORMED`."""
    return all(2 <= read_varint(page, start)[0] <= size for size, start in _entries(number, page))


def index_records(number: int, page: bytes) -> list[bytes]:
    """Return the records on an index's page. This is quick, but gets the end of one that overflows wrong."""
    return [page[start : start + size] for size, start in _entries(number, page)]


def _entries(number: int, page: bytes) -> list[tuple[int, int]]:
    """Return the size and start of each record on a b-tree page."""
    kind = kind_of(number, page)
    if kind == TABLE_INTERIOR:
        return []
    skipped = 4 if kind == INDEX_INTERIOR else 0
    found = [read_varint(page, at + skipped) for at in _pointers(number, page)]
    return [(size, read_varint(page, at)[1]) for size, at in found] if kind == TABLE_LEAF else found


def parses_as_node(number: int, page: bytes, page_size: int) -> bool:
    """Say whether a page's header and cell pointers agree. It relies on nothing in the database's header."""
    if not _has_node_header(number, page, page_size) or pointers_end(number, page) > len(page):
        return False
    content = _content_start(number, page)
    return all(content <= pointer < page_size for pointer in _pointers(number, page))


def pointers_end(number: int, page: bytes) -> int:
    """Return where the header and the cell pointers of a b-tree page end."""
    start = _header_start(number)
    return start + _header_size(page[start]) + 2 * cell_count(number, page)


def with_checksum(page: bytes) -> bytes:
    """Return a page with the checksum of `cksumvfs` in its last eight bytes."""
    words = struct.unpack_from(f"<{len(page) // 4 - 2}I", page)
    return page[:-8] + struct.pack("<II", *checksum_of(words))


def checksum_of(words: Sequence[int], first: int = 0, second: int = 0) -> tuple[int, int]:
    """Continue the checksum that SQLite has for the frames of a WAL, and for pages."""
    for even, odd in zip(words[::2], words[1::2], strict=True):
        first = (first + even + second) & WORD
        second = (second + odd + first) & WORD
    return first, second


def number_at(data: bytes, offset: int) -> int:
    """Return the four-byte number, such as a page's, at this offset."""
    return int.from_bytes(data[offset : offset + 4])


def with_zeros(page: bytes, ranges: list[Range]) -> bytes:
    """Return the page with zeros in these ranges."""
    for start, end in ranges:
        zeros = bytes(max(0, min(end, len(page)) - start))
        if not page.startswith(zeros, start):
            page = page[:start] + zeros + page[start + len(zeros) :]
    return page


def _has_node_header(number: int, page: bytes, size: int) -> bool:
    if len(page) <= _header_start(number) or kind_of(number, page) not in NODE_KINDS:
        return False
    return pointers_end(number, page) <= _content_start(number, page) <= size


def _content_start(number: int, page: bytes) -> int:
    start = _header_start(number)
    return int.from_bytes(page[start + 5 : start + 7]) or 1 << 16


def _pointers(number: int, page: bytes) -> tuple[int, ...]:
    start = _header_start(number)
    count, first = int.from_bytes(page[start + 3 : start + 5]), start + _header_size(page[start])
    return struct.unpack_from(f">{count}H", page, first) if first + 2 * count <= len(page) else ()


def _rowid_of_row(page: bytes, start: int) -> int:
    return _signed(read_varint(page, read_varint(page, start)[1])[0])


def _signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


def _header_start(number: int) -> int:
    return HEADER if number == 1 else 0


def _header_size(kind: int) -> int:
    return 12 if kind in INTERIOR_KINDS else 8
