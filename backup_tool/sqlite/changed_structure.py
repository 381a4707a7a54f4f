"""Checks the structure of a database from the pages that differ from an earlier image that was healthy.

A b-tree page that is unchanged, has the same place in its tree and the same overflow pages is as sound as it
was. The others are checked one by one, and together with the free pages they must use exactly the pages that
their old versions and the old free pages did. Anything unexpected is a `Doubt`, never a verdict: SQLite's own
check then decides. So is any change to a full-text index, which only that one can judge.
"""

import struct
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby, islice, pairwise, repeat
from math import inf
from operator import itemgetter
from typing import NamedTuple

import apsw

from backup_tool.sqlite.changed_rows import OpenDatabase
from backup_tool.sqlite.layout import (
    HEADER,
    INDEX_KINDS,
    INTERIOR_KINDS,
    MAX_DEPTH,
    TABLE_INTERIOR,
    Layout,
    Use,
    cell_count,
    has_sound_entries,
    index_records,
    kind_of,
    number_at,
)
from backup_tool.sqlite.record_format import MALFORMED
from backup_tool.sqlite.rows import Row, from_schema, tables_of_kind
from backup_tool.sqlite.vfs import LOCK_BYTE

_FIXED_FIELDS = (slice(0, 24), slice(44, 48), slice(52, 60), slice(64, 68))
"""The parts of the header that say how the file is laid out."""
_PAGE_COUNT, _FIRST_TRUNK, _FREE_PAGE_COUNT = 28, 32, 36
_SCHEMA = "SELECT type, name, tbl_name, rootpage, sql FROM sqlite_schema"
_FULL_INDEXES = """SELECT own.rootpage, indexed.rootpage FROM sqlite_schema AS own
    JOIN sqlite_schema AS indexed ON indexed.name = own.tbl_name AND indexed.type = 'table'
    JOIN pragma_index_list(own.tbl_name) AS list ON list.name = own.name
    WHERE own.type = 'index' AND NOT list.partial"""
_NOT_NULL = 'SELECT name FROM pragma_table_info(?) WHERE "notnull"'
_OF_TEXT = """SELECT name FROM pragma_table_info(?)
    WHERE type NOT LIKE '%INT%' AND (type LIKE '%CHAR%' OR type LIKE '%CLOB%' OR type LIKE '%TEXT%')"""
_FEW_PAGES, _LARGEST_SHARE = 2000, 10
"""Past both so many changed pages and this share of all, SQLite's check of the whole is quicker."""
_MOST_PAGES = 100_000
"""More changed pages would take too much memory."""
_CACHED_NODES = 400
_MAP_ENTRY = struct.Struct(">BI")


class Doubt(Exception):
    """The changed pages do not prove that the database is still healthy."""


class ChangedNodes(NamedTuple):
    """The b-tree pages of each image, by root, that may hold rows which the other lacks or has otherwise."""

    old: dict[int, list[int]]
    new: dict[int, list[int]]


def check_changes(old: OpenDatabase, new: OpenDatabase, pages: Iterable[int]) -> ChangedNodes:
    """Raise `Doubt` unless `new` is as sound as `old`, from which only these pages of it differ."""
    most = min(_MOST_PAGES, max(_FEW_PAGES, new.pages.page_count // _LARGEST_SHARE))
    differing = list(islice(pages, most + 1))
    _require(len(differing) <= most)
    try:
        _require(_layout_of(old) == _layout_of(new))
        _require(new.layout.header_field(_PAGE_COUNT) == new.pages.page_count)
        size = max(old.pages.page_count, new.pages.page_count) + 1
        maps = _PointerMaps(old.layout) if new.layout.has_pointer_maps else None
        before, after = _Trees(old, size), _Trees(new, size, maps)
        nodes = before.nodes_unlike(after, differing) | after.nodes_unlike(before, differing)
        before.claim(nodes)
        for number in differing:
            if not before.is_claimed[number]:  # a value of equal size is overwritten under an unchanged leaf
                owner = old.layout.owner_of(number) if old.layout.has_pointer_maps else 0
                _require(owner and owner not in nodes)
                nodes.add(owner)
                before.claim([owner])
        after.claim(nodes)
        _require(before.is_claimed == after.is_claimed)
        after.check_nodes(nodes)
        if maps:
            for number in after.freed_since(before):
                maps.note(number, Use.FREE, 0)
            maps.check(new.layout, differing)
        for index, table in new.connection.execute(_FULL_INDEXES):
            _require(len({after.entries[root] - before.entries[root] for root in (index, table)}) == 1)
        changed = ChangedNodes(before.by_root(nodes), after.by_root(nodes))
        _require(
            all(new.tables[name] not in changed.new for name in tables_of_kind(new.connection, "shadow"))
        )
    except (apsw.IOError, apsw.InterruptError):
        raise
    except (apsw.Error, *MALFORMED) as error:
        raise Doubt from error
    return changed


def checked_rows(new: OpenDatabase, nodes: ChangedNodes) -> Iterator[Row]:
    """Yield the rows on the new pages. SQLite refuses a malformed one, and a forbidden value is a `Doubt`."""
    for table, pairs in groupby(new.rows_on(nodes.new), itemgetter(0)):
        if not table.has_rowid:  # only SQLite knows how its keys sort, and it is read whole anyway
            _require(new.connection.pragma("quick_check", table.name) == "ok")
        not_null, of_text = (from_schema(new.connection, each, table.name) for each in (_NOT_NULL, _OF_TEXT))
        for _, row in pairs:
            _require(all(row[name] is not None for name in not_null))
            _require(not any(isinstance(row[name], int | float) for name in of_text))
            yield row


def changed_index_records(old: OpenDatabase, new: OpenDatabase, nodes: ChangedNodes) -> set[bytes]:
    """Return the `index_records` that only one of the images has."""
    records: set[bytes] = set()
    for root in nodes.old.keys() | nodes.new.keys():
        if kind_of(root, new.node(root)) not in INDEX_KINDS:
            continue
        sides = (old, set(nodes.old.get(root, ()))), (new, set(nodes.new.get(root, ())))
        of_index: set[bytes] = set()
        for number in sides[0][1] | sides[1][1]:  # a page's two versions come together, so few records wait
            for database, numbers in sides:
                if number in numbers:
                    of_index.symmetric_difference_update(index_records(number, database.node(number)))
        records |= of_index
    return records


class _PointerMaps:
    """What an image's pointer maps should be: the old ones, with an entry for each use that is noted."""

    def __init__(self, old: Layout) -> None:
        self._old = old
        self._pages: dict[int, bytearray] = {}

    def note(self, number: int, use: Use, parent: int) -> None:
        pointer_map = self._old.pointer_map_of(number)
        _require(number > pointer_map)
        _MAP_ENTRY.pack_into(
            self._page(pointer_map), _MAP_ENTRY.size * (number - pointer_map - 1), use, parent
        )

    def check(self, new: Layout, differing: Iterable[int]) -> None:
        for number in {*self._pages, *filter(new.is_pointer_map, differing)}:
            length = _MAP_ENTRY.size * min(new.image.page_count - number, new.usable // _MAP_ENTRY.size)
            _require(new.image.page(number)[:length] == self._page(number)[:length])

    def _page(self, number: int) -> bytearray:
        if number not in self._pages:
            self._pages[number] = bytearray(self._old.image.page(number).ljust(self._old.usable, b"\0"))
        return self._pages[number]


class _Place(NamedTuple):
    """Where a b-tree page is. In a table, its rowids are above `low` and at most `high`."""

    root: int
    height: int
    low: float = -inf
    high: float = inf


class _Trees:
    """The b-trees of one image, and an account of the pages that some of their nodes use."""

    def __init__(self, database: OpenDatabase, size: int, maps: _PointerMaps | None = None) -> None:
        """`maps` is told what each claimed page is used for."""
        self._database, self._layout, self._count = database, database.layout, database.pages.page_count
        self._parent_of = array("I", [0]) * (self._count + 1)
        """For each page number, the b-tree page above it. A root is its own, and other pages have 0."""
        self._roots: dict[int, _Place] = {}
        self._interior: set[int] = set()
        self._recent: dict[int, dict[int, _Place]] = {}
        self._maps = maps
        self.entries: Counter[int] = Counter()
        """How many rows or index entries the claimed nodes hold, by root."""
        self.is_claimed = bytearray(self._count + 1).ljust(size, b"\1")
        self._walk()
        self._claim_unused()
        self._is_unused = bytes(self.is_claimed)

    def among(self, numbers: Iterable[int]) -> list[int]:
        """Return those of these pages that are nodes."""
        return sorted(number for number in numbers if number <= self._count and self._parent_of[number])

    def by_root(self, numbers: Iterable[int]) -> dict[int, list[int]]:
        found: dict[int, list[int]] = {}
        for number in self.among(numbers):
            found.setdefault(self._root_of(number), []).append(number)
        return found

    def nodes_unlike(self, other: "_Trees", differing: Iterable[int]) -> set[int]:
        """Return the nodes that differ, with those below them that `other` has in another place or not."""
        found = set(waiting := self.among(differing))
        while waiting:
            if (parent := waiting.pop()) not in self._interior:
                continue
            for child, place in self._places_below(parent).items():
                if child not in found and place != other._place_of(child):
                    found.add(child)
                    waiting.append(child)
        return found

    def claim(self, numbers: Iterable[int]) -> None:
        """Claim the nodes among these pages, and their overflow pages."""
        for number in self.among(numbers):
            page, parent = self._database.node(number), self._parent_of[number]
            self._claim(number)
            self._note_use(number, *((Use.ROOT, 0) if parent == number else (Use.CHILD, parent)))
            if kind_of(number, page) != TABLE_INTERIOR:
                self.entries[self._root_of(number)] += cell_count(number, page)
            for child in self._layout.children(number, page):
                self._note_use(child, Use.CHILD, number)
            for cell in self._layout.overflowing(number, page):
                use, previous, size, following = Use.FIRST_OVERFLOW, number, 0, 0
                for overflow, content, end in self._layout.chain(cell):
                    self._claim(overflow)
                    self._note_use(overflow, use, previous)
                    use, previous, following = Use.LATER_OVERFLOW, overflow, number_at(content, 0)
                    size += end - 4
                _require(size == cell.overflow_size and not following)

    def check_nodes(self, numbers: Iterable[int]) -> None:
        for number in self.among(numbers):
            page, place = self._database.node(number), self._place_of(number)
            kind = kind_of(number, page)
            assert place
            _require((kind in INTERIOR_KINDS) == (place.height > 0))
            _require((kind in INDEX_KINDS) == (place.root in self._index_roots))
            _require(self._layout.adds_up(number, page) and self._layout.has_sound_free_blocks(number, page))
            _require(cell_count(number, page) or number == place.root)
            _require(has_sound_entries(number, page))
            if kind not in INDEX_KINDS:
                rowids = [place.low, *self._layout.rowids(number, page), place.high + 1]
                _require(all(first < second for first, second in pairwise(rowids)))

    def freed_since(self, old: "_Trees") -> Iterator[int]:
        for trunk, leaves in self._layout.freelist():
            yield from (n for n in (trunk, *leaves) if n > old._count or not old._is_unused[n])

    @cached_property
    def _index_roots(self) -> set[int]:
        query = """SELECT rootpage FROM sqlite_schema WHERE type = 'index'
                   OR name IN (SELECT name FROM pragma_table_list WHERE wr)"""
        return {root for (root,) in self._database.connection.execute(query)}

    def _walk(self) -> None:
        """Find each node's parent. That reads the interior pages, and the first leaf of each tree."""
        node_count = 0
        for root in self._database.roots:
            level, height = array("I", [root]), 0
            self._parent_of[root] = root
            node_count += 1
            while self._database.children(level[0]):
                above, level, height = level, array("I"), height + 1
                self._interior.update(above)
                for parent in above:
                    children = self._database.children(parent)
                    deque(map(self._parent_of.__setitem__, children, repeat(parent)), maxlen=0)
                    level.extend(children)
                    _require(children and height < MAX_DEPTH and len(level) < self._count)
                node_count += len(level)
            self._roots[root] = _Place(root, height)
        _require(node_count == self._count + 1 - self._parent_of.count(0) and not self._parent_of[0])

    def _claim_unused(self) -> None:
        """Claim the pages that belong to no tree: the lock page, the pointer maps and the free pages."""
        for number in (LOCK_BYTE // self._database.pages.page_size + 1, *self._layout.pointer_maps()):
            if number <= self._count:
                self.is_claimed[number] = 1
        free_count, next_trunk = 0, self._layout.header_field(_FIRST_TRUNK)
        for trunk, leaves in self._layout.freelist():
            for number in (trunk, *leaves):
                self._claim(number)
            free_count, next_trunk = (
                free_count + 1 + len(leaves),
                number_at(self._layout.image.page(trunk), 0),
            )
        _require(free_count == self._layout.header_field(_FREE_PAGE_COUNT) and not next_trunk)

    def _claim(self, number: int) -> None:
        _require(number and not self.is_claimed[number])
        self.is_claimed[number] = 1

    def _note_use(self, number: int, use: Use, parent: int) -> None:
        if self._maps and number > 1:
            self._maps.note(number, use, parent)

    def _root_of(self, number: int) -> int:
        while number not in self._roots:
            number = self._parent_of[number]
        return number

    def _place_of(self, number: int) -> _Place | None:
        if number > self._count or not (parent := self._parent_of[number]):
            return None
        return self._roots[number] if parent == number else self._places_below(parent)[number]

    def _places_below(self, number: int) -> dict[int, _Place]:
        if len(self._recent) > _CACHED_NODES:
            self._recent.clear()
        if number not in self._recent:
            self._recent[number] = self._read_places_below(number)
        return self._recent[number]

    def _read_places_below(self, number: int) -> dict[int, _Place]:
        place, page = self._place_of(number), self._database.node(number)
        assert place
        bounds: Iterable[tuple[float, float]] = repeat((-inf, inf))
        if kind_of(number, page) == TABLE_INTERIOR:
            bounds = pairwise([place.low, *self._layout.rowids(number, page), place.high])
        pairs = zip(self._layout.children(number, page), bounds, strict=False)
        return {child: _Place(place.root, place.height - 1, *pair) for child, pair in pairs}


def _layout_of(database: OpenDatabase) -> tuple[list[bytes], list[object]]:
    header = database.pages.page(1)[:HEADER]
    return [header[field] for field in _FIXED_FIELDS], list(database.connection.execute(_SCHEMA))


def _require(condition: object) -> None:
    if not condition:
        raise Doubt
