"""Finds the rows of a database that a later image of it may lack, from the pages that differ.

A row is certainly unchanged if its leaf page and its overflow pages are, and that leaf is still in the same
table. The last condition matters, as SQLite frees a page without writing to it. Both trees are walked by
their interior pages alone, which are about one page in three hundred.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property

import apsw

from backup_tool.system.pages import (
    INDEX_INTERIOR,
    INDEX_LEAF,
    TABLE_INTERIOR,
    TABLE_LEAF,
    number_at,
    read_varint,
)
from backup_tool.system.rows import ROWID, Row, Table
from backup_tool.system.sqlite_vfs import LOCK_BYTE, ReadAt

_FILE_HEADER, _MAX_DEPTH = 100, 20
_FIRST_OVERFLOW, _LATER_OVERFLOW = 3, 4
"""Two kinds of entry in a pointer map."""


class Image:
    """A database that can be read both by SQL and page by page. Damage raises `apsw.CorruptError`."""

    def __init__(self, connection: apsw.Connection, read_at: ReadAt, size: int) -> None:
        self.connection, self._read_at = connection, read_at
        self.page_size: int = connection.pragma("page_size")
        self.page_count = size // self.page_size
        self._header = read_at(0, _FILE_HEADER).ljust(_FILE_HEADER, b"\0")
        self._usable = self.page_size - self._header[20]

    @cached_property
    def tables(self) -> dict[str, int]:
        """The root page of each table that holds rows itself, by name."""
        query = """SELECT name, rootpage FROM sqlite_schema
                   WHERE type = 'table' AND rootpage AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"""
        return dict(self.connection.execute(query))

    @cached_property
    def root_of(self) -> "array[int]":
        """For each page number, the root of the b-tree that it is a node of, or else 0."""
        roots = array("I", bytes(4 * (self.page_count + 1)))
        for (root,) in self.connection.execute(
            "SELECT rootpage FROM sqlite_schema WHERE rootpage UNION SELECT 1"
        ):
            for number in self._nodes(root):
                if not 0 < number <= self.page_count or roots[number]:
                    raise apsw.CorruptError(f"page {number} is out of place")
                roots[number] = root
        return roots

    def rowids_in(self, number: int) -> list[int]:
        """Return the rowids on a table's page. An interior page has none."""
        page = self._page(number)
        return [_leaf_cell(page, start)[1] for start in _cells(page, 0)] if page[0] == TABLE_LEAF else []

    def overflow_of(self, number: int) -> Iterator[int]:
        """Yield the overflow pages of the rows on a table's page."""
        page, usable = self._page(number), self._usable
        most, least = usable - 35, (usable - 12) * 32 // 255 - 23
        for start in _cells(page, 0) if page[0] == TABLE_LEAF else ():
            length, _, payload = _leaf_cell(page, start)
            if length > most:
                local = least + (length - least) % (usable - 4)
                local = local if local <= most else least
                following = number_at(page, payload + local)
                for _ in range(-(-(length - local) // (usable - 4))):
                    yield following
                    following = number_at(self._page(following), 0)

    def pages_without_rows(self) -> Iterator[int]:
        """Yield the free pages, the pointer maps and the page that holds SQLite's locks."""
        yield LOCK_BYTE // self.page_size + 1
        if self._has_pointer_map:
            yield from map(self._pointer_map_for, range(2, self.page_count + 1, self._usable // 5 + 1))
        trunk, seen = number_at(self._header, 32), set()
        while trunk and trunk not in seen:
            seen.add(trunk)
            page = self._page(trunk)
            yield from (trunk, *struct.unpack_from(f">{number_at(page, 4)}I", page, 8))
            trunk = number_at(page, 0)

    def owner_of(self, overflow: int) -> int | None:
        """Return the node whose row an overflow page continues. Only a pointer map can tell."""
        for _ in range(self.page_count if self._has_pointer_map else 0):
            pointer_map = self._pointer_map_for(overflow)
            entry = 5 * (overflow - pointer_map - 1)
            kind, overflow = struct.unpack_from(">BI", self._page(pointer_map), entry)
            if kind != _LATER_OVERFLOW:
                return overflow if kind == _FIRST_OVERFLOW else None
        return None

    @property
    def _has_pointer_map(self) -> bool:
        return number_at(self._header, 52) != 0

    def _pointer_map_for(self, number: int) -> int:
        found = number - (number - 2) % (self._usable // 5 + 1)
        return found + 1 if found == LOCK_BYTE // self.page_size + 1 else found

    def _page(self, number: int) -> bytes:
        if not 0 < number <= self.page_count:
            raise apsw.CorruptError(f"there is no page {number}")
        return self._read_at((number - 1) * self.page_size, self.page_size)

    def _nodes(self, root: int) -> Iterator[int]:
        """Yield a b-tree's pages. All leaves are at one depth, so only the first of them is read."""
        level = array("I", [root])
        for _ in range(_MAX_DEPTH):
            yield from level
            if not self._children(level[0]):
                return
            level = array("I", (child for number in level for child in self._children(number)))
        raise apsw.CorruptError(f"the tree at page {root} has no end")

    def _children(self, number: int) -> list[int]:
        page, start = self._page(number), _FILE_HEADER if number == 1 else 0
        if page[start] in (TABLE_LEAF, INDEX_LEAF):
            return []
        if page[start] not in (TABLE_INTERIOR, INDEX_INTERIOR):
            raise apsw.CorruptError(f"page {number} is not a part of a tree")
        return [number_at(page, at) for at in (*_cells(page, start), start + 8)]


def changed_rows(old: Image, new: Image, differing: Iterable[range]) -> Iterator[tuple[Table, Row]]:
    """Yield every row of `old` that `new` may lack or have otherwise, and some of their neighbours.

    `differing` are the ranges of bytes of `old` that `new` is not known to share.
    """
    if old.page_size != new.page_size:
        yield from all_rows(old)
        return
    suspects = _suspect_nodes(old, new, differing)
    if suspects is None:
        yield from all_rows(old)
        return
    for name, root in old.tables.items():
        table = Table(old.connection, name)
        if table.has_rowid:
            for rowids in filter(None, map(old.rowids_in, suspects.get(root, ()))):
                rows = table.numbered(f"{ROWID} BETWEEN ? AND ?", (rowids[0], rowids[-1]))
                yield from ((table, row) for row in rows)
        elif root in suspects:
            yield from ((table, row) for row in table.select())


def all_rows(image: Image) -> Iterator[tuple[Table, Row]]:
    """Yield every row of a database, with its rowid if it has one."""
    for table in (Table(image.connection, name) for name in image.tables):
        yield from ((table, row) for row in (table.numbered() if table.has_rowid else table.select()))


def _suspect_nodes(old: Image, new: Image, differing: Iterable[range]) -> dict[int, "array[int]"] | None:
    """Return, by root, the nodes of `old` whose rows may have changed. None if any row may have."""
    unexplained = bytearray(old.page_count + 2)
    for span in differing:
        first, last = span.start // old.page_size + 1, (span.stop - 1) // old.page_size + 1
        unexplained[first : last + 1] = b"\1" * (last + 1 - first)
    later_roots = {root: new.tables.get(name) for name, root in old.tables.items()}
    suspects: dict[int, array[int]] = {}

    def suspect(node: int) -> None:
        if (root := old.root_of[node]) in later_roots:
            suspects.setdefault(root, array("I")).append(node)
            for overflow in old.overflow_of(node):
                unexplained[overflow] = 0

    for number, root in enumerate(old.root_of):
        if root:
            later_root = new.root_of[number] if number <= new.page_count else 0
            if unexplained[number] or later_root != later_roots.get(root, later_root):
                suspect(number)
            unexplained[number] = 0
    for number in old.pages_without_rows():
        if number <= old.page_count:
            unexplained[number] = 0
    # What is left are overflow pages that changed under a leaf that did not, as a value of equal size does.
    number = 0
    while (number := unexplained.find(1, number + 1, old.page_count + 1)) > 0:
        if (owner := old.owner_of(number)) is None:
            return None
        suspect(owner)
    return suspects


def _cells(page: bytes, start: int) -> tuple[int, ...]:
    header = 8 if page[start] in (TABLE_LEAF, INDEX_LEAF) else 12
    return struct.unpack_from(f">{int.from_bytes(page[start + 3 : start + 5])}H", page, start + header)


def _leaf_cell(page: bytes, start: int) -> tuple[int, int, int]:
    """Return the length of a row's payload, its rowid, and where the payload starts."""
    length, start = read_varint(page, start)
    rowid, start = read_varint(page, start)
    return length, rowid - (rowid >> 63 << 64), start
