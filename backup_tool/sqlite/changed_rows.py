"""Finds the rows of a database that a later image of it may lack, from the pages that differ.

A row is certainly unchanged if its leaf page and its overflow pages are, and that leaf is still in the same
table. The last condition matters, as SQLite frees a page without writing to it. Both trees are walked by
their interior pages alone, which are about one page in three hundred.
"""

from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property

import apsw

from backup_tool.sqlite.image import Image as Pages
from backup_tool.sqlite.layout import Layout
from backup_tool.sqlite.pages import TABLE_LEAF, read_varint
from backup_tool.sqlite.rows import ROWID, Row, Table
from backup_tool.sqlite.vfs import LOCK_BYTE, ReadAt

_MAX_DEPTH, _LEAF_HEADER = 20, 8


class Image:
    """A database's tables, read both by SQL and page by page. If in doubt, it raises an `apsw.Error`."""

    def __init__(self, connection: apsw.Connection, read_at: ReadAt, size: int) -> None:
        self.connection = connection
        self.pages = Pages.of_bytes(read_at, size, connection.pragma("page_size"))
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
    def root_of(self) -> "array[int]":
        """For each page number, the root of the b-tree that it is a node of, or else 0."""
        roots = array("I", bytes(4 * (self.pages.page_count + 1)))
        for (root,) in self.connection.execute(
            "SELECT rootpage FROM sqlite_schema WHERE rootpage UNION SELECT 1"
        ):
            for number in self._nodes(root):
                if not 0 < number < len(roots) or roots[number]:
                    raise apsw.CorruptError(f"page {number} is out of place")
                roots[number] = root
        return roots

    def rowid_range(self, number: int) -> tuple[int, int] | None:
        """Return the first and last rowid on a table's page. An interior page has none."""
        page = self._node(number)
        end = self.layout.pointers_end(number, page)
        if page[0] != TABLE_LEAF or end == _LEAF_HEADER:
            return None
        return _rowid(page, _LEAF_HEADER), _rowid(page, end - 2)

    def overflow_of(self, number: int) -> Iterator[int]:
        """Yield the overflow pages of the rows on a table's page."""
        for cell in self.layout.cells(number, self._node(number)):
            yield from (overflow for overflow, _, _ in self.layout.chain(cell))

    def _node(self, number: int) -> bytes:
        page = self.pages.page(number)
        if not self.layout.looks_like_node(number, page):
            raise apsw.CorruptError(f"page {number} is not a part of a tree")
        return page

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
        return self.layout.children(number, self._node(number))


def changed_rows(old: Image, new: Image, differing: Iterable[range]) -> Iterator[tuple[Table, Row]]:
    """Yield every row of `old` that `new` may lack or have otherwise, and some of their neighbours.

    `differing` are the ranges of bytes of `old` that `new` is not known to share.
    """
    suspects = _suspect_nodes(old, new, differing)
    if suspects is None:
        yield from all_rows(old)
        return
    for name, root in old.tables.items():
        table = Table(old.connection, name)
        if table.has_rowid:
            for rowids in filter(None, map(old.rowid_range, suspects.get(root, ()))):
                yield from ((table, row) for row in table.numbered(f"{ROWID} BETWEEN ? AND ?", rowids))
        elif root in suspects:
            yield from ((table, row) for row in table.select())


def all_rows(image: Image) -> Iterator[tuple[Table, Row]]:
    """Yield every row of a database, with its rowid if it has one."""
    for table in (Table(image.connection, name) for name in image.tables):
        yield from ((table, row) for row in (table.numbered() if table.has_rowid else table.select()))


def _suspect_nodes(old: Image, new: Image, differing: Iterable[range]) -> dict[int, "array[int]"] | None:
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

    for number, root in enumerate(old.root_of):
        if root:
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


def _rowid(page: bytes, pointer: int) -> int:
    """Return the rowid of the cell whose pointer is at this place in a table's leaf."""
    _, start = read_varint(page, int.from_bytes(page[pointer : pointer + 2]))
    rowid, _ = read_varint(page, start)
    return rowid - (1 << 64) if rowid >> 63 else rowid
