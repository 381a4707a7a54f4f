"""Finds the rows of a database that a later image of it may lack, from the pages that differ.

A row is certainly unchanged if its leaf page and its overflow pages are, and that leaf is still in the same
table. The last condition matters, as SQLite frees a page without writing to it. Both trees are walked by
their interior pages alone, which are about one page in three hundred.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain

import apsw

from backup_tool.sqlite.image import Image
from backup_tool.sqlite.layout import MAX_DEPTH, Layout
from backup_tool.sqlite.rows import ROWID, Cell, Row, Table
from backup_tool.sqlite.vfs import LOCK_BYTE, ReadAt

_STRETCH = 32
_LONGEST_KEY = 300
_SEPARATORS = re.compile(rb"[/:.]")


class OpenDatabase:
    """Reads a database's tables both by SQL and page by page. If in doubt, it raises an `apsw.Error`."""

    def __init__(
        self, connection: apsw.Connection, read_at: ReadAt, size: int, root_of: "array[int] | None" = None
    ) -> None:
        """`root_of` may be passed on from an earlier opening of the same image."""
        self.connection = connection
        if root_of is not None:
            self.root_of = root_of
        self.pages = Image.of_bytes(read_at, size, connection.pragma("page_size"))
        self.layout = Layout(self.pages)

    @cached_property
    def tables(self) -> dict[str, int]:
        """The root page of each table that holds rows itself, by name."""
        query = """SELECT name, rootpage FROM sqlite_schema
                   WHERE type = 'table' AND rootpage AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"""
        roots = dict(self.connection.execute(query))
        hiding = "SELECT 1 FROM pragma_table_xinfo(?) WHERE lower(name) = ?"
        for name in roots:
            if self.connection.execute(hiding, (name, ROWID)).get:
                raise apsw.SQLError(f"a column of {name} hides its rowids")
        return roots

    @cached_property
    def roots(self) -> list[int]:
        """The root page of every table and index."""
        query = "SELECT rootpage FROM sqlite_schema WHERE rootpage UNION SELECT 1"
        return [root for (root,) in self.connection.execute(query)]

    @cached_property
    def root_of(self) -> "array[int]":
        """For each page number, the root of the b-tree that it is a node of, or else 0."""
        roots = array("I", [0]) * (self.pages.page_count + 1)
        for root in self.roots:
            for level in self._levels(root):
                if min(level) < 1 or max(level) >= len(roots):
                    raise apsw.CorruptError(f"the tree at page {root} leads out of the file")
                for number in level:
                    if roots[number]:
                        raise apsw.CorruptError(f"page {number} is out of place")
                    roots[number] = root
        return roots

    def rowid_range(self, number: int) -> tuple[int, int] | None:
        """Return the first and last rowid on a table's page. An interior page has none."""
        return self.layout.rowid_range(number, self.node(number))

    def overflow_of(self, number: int) -> Iterator[int]:
        """Yield the overflow pages of the rows on a table's page."""
        for cell in self.layout.overflowing(number, self.node(number)):
            yield from (overflow for overflow, _, _ in self.layout.chain(cell))

    def rows_on(self, nodes: Mapping[int, Iterable[int]]) -> Iterator[tuple[Table, Row]]:
        """Yield the rows on b-tree pages, which are given by root. A table without rowids is read whole."""
        for name, root in self.tables.items():
            table = Table(self.connection, name)
            if table.has_rowid:
                for rowids in filter(None, map(self.rowid_range, nodes.get(root, ()))):
                    yield from ((table, row) for row in table.numbered(f"{ROWID} BETWEEN ? AND ?", rowids))
            elif root in nodes:
                yield from ((table, row) for row in table.select())

    def children(self, number: int) -> list[int]:
        return self.layout.children(number, self.node(number))

    def node(self, number: int) -> bytes:
        page = self.pages.page(number)
        if not self.layout.looks_like_node(number, page):
            raise apsw.CorruptError(f"page {number} is not a part of a tree")
        return page

    def _levels(self, root: int) -> Iterator["array[int]"]:
        """Yield the pages at each depth of a b-tree. Of the leaves, only the first is read."""
        level = array("I", [root])
        for _ in range(MAX_DEPTH):
            yield level
            if not self.children(level[0]):
                return
            level = array("I", chain.from_iterable(map(self.children, level)))
        raise apsw.CorruptError(f"the tree at page {root} has no end")


def changed_rows(
    old: OpenDatabase, new: OpenDatabase, differing: Iterable[range]
) -> Iterator[tuple[Table, Row]]:
    """Yield every row of `old` that `new` may lack or have otherwise, and some of their neighbours.

    `differing` are the ranges of bytes of `old` that `new` is not known to share.
    """
    suspects = _suspect_nodes(old, new, differing)
    yield from all_rows(old) if suspects is None else old.rows_on(suspects)


def names_in(cells: Iterable[Cell]) -> Iterator[str]:
    """Yield the parts of a row's short cells. If it belongs to a chat, they include those of its id."""
    for cell in cells:
        if isinstance(cell, bytes) and len(cell) <= _LONGEST_KEY:
            yield from (part.decode(errors="replace") for part in _SEPARATORS.split(cell))


def all_rows(image: OpenDatabase) -> Iterator[tuple[Table, Row]]:
    """Yield every row of a database, with its rowid if it has one."""
    for table in (Table(image.connection, name) for name in image.tables):
        yield from ((table, row) for row in table.numbered())


def _suspect_nodes(
    old: OpenDatabase, new: OpenDatabase, differing: Iterable[range]
) -> dict[int, "array[int]"] | None:
    """Return, by root, the nodes of `old` whose rows may have changed. None if any row may have."""
    page_size, layout = old.pages.page_size, old.layout
    if page_size != new.pages.page_size:
        return None
    explained = bytearray(b"\1") * (old.pages.page_count + 1)
    for span in differing:
        first, last = span.start // page_size + 1, (span.stop - 1) // page_size + 1
        explained[first : last + 1] = bytes(last + 1 - first)
    later_roots = {root: new.tables.get(name) for name, root in old.tables.items()}
    suspects: dict[int, array[int]] = {}

    def suspect(node: int) -> None:
        if (root := old.root_of[node]) in later_roots:
            suspects.setdefault(root, array("I")).append(node)
            for overflow in old.overflow_of(node):
                explained[overflow] = 1

    for number in _pages_to_judge(old, new, explained):
        if root := old.root_of[number]:
            later_root = new.root_of[number] if number <= new.pages.page_count else 0
            if not explained[number] or later_root != later_roots.get(root, later_root):
                suspect(number)
            explained[number] = 1
    layout.mark_free_pages(explained)
    # What is left are overflow pages that changed under a leaf that did not, as a value of equal size does.
    number = 0
    while (number := explained.find(0, number + 1)) > 0:
        if layout.is_pointer_map(number) or number == LOCK_BYTE // page_size + 1:
            continue
        if not (layout.has_pointer_maps and (owner := layout.owner_of(number))):
            return None
        suspect(owner)
    return suspects


def _pages_to_judge(old: OpenDatabase, new: OpenDatabase, explained: bytearray) -> Iterator[int]:
    """Yield the pages of `old`, less the stretches that `new` has unchanged and in the same tables."""
    has_same_roots = old.tables.items() <= new.tables.items()
    for start in range(0, len(explained), _STRETCH):
        part = slice(start, start + _STRETCH)
        if not has_same_roots or 0 in explained[part] or old.root_of[part] != new.root_of[part]:
            yield from range(len(explained))[part]
