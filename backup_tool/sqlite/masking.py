"""Overwrites the credentials in a database that SQLite cannot vouch for, and keeps all else for salvage.

Nothing moves and no freelist is believed. Rows that can be parsed stay exactly as they are, unless they are
credentials. All other bytes are searched for the traces of one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xxhash import xxh3_128_digest

from backup_tool.sqlite.credentials import EDITOR_TABLE, NO_LOGINS, Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.image import Image, Run
from backup_tool.sqlite.layout import Layout, Payload, Use, pointers_end, with_zeros
from backup_tool.sqlite.ownership import BTree, PageOwners, find_trees
from backup_tool.sqlite.record_format import fields_of
from backup_tool.sqlite.traces import FILLER, Traces, is_bare

_PAIR = ("key", "value")
_INTACT, _DAMAGED, _OVERFLOW = 1, 2, 3


class Masker:
    """Masks the pages of one image. An `earlier` image gives the schema, should its own be ruined."""

    def __init__(self, image: Image, logins: Sequence[Rows], earlier: Image | None = None) -> None:
        self._image, self._layout, self._logins = image, Layout(image), logins
        self._use = bytearray(image.page_count + 1)
        """What each page is: `_INTACT` or `_DAMAGED` for a b-tree page, `_OVERFLOW`, or 0 if it is unused."""
        self._tails: dict[int, int] = {}
        self._patches: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
        self._trees: dict[int, BTree] = {}
        """The tree that each page belongs to, for those that can hold credentials."""
        self.login_values: list[bytes] = []
        self._broken: list[BTree] = []
        """The trees of which some page is ruined, so that those below it are orphans."""
        self._login_pages: set[bytes] = set()
        """The hash of each page of logins."""
        self._free = bytearray(image.page_count + 1)
        self._trunk_ends = self._layout.mark_free_pages(self._free)
        trees, is_whole = _schema(self._layout, logins)
        if earlier and not is_whole:
            earlier_trees, was_whole = _schema(Layout(earlier), logins)
            if _roots(trees) <= _roots(earlier_trees):  # or else its tables start on other pages
                trees, is_whole = earlier_trees, was_whole
        self._owners = PageOwners(self._layout, trees)
        login_tables = {rows.table for rows in logins if rows.table and not rows.prefix}
        self._may_hide_logins = not is_whole and not login_tables <= {t.table for t in trees if t.columns}
        for tree in (BTree(1), *trees):
            self._take_tree(tree)
        stray_links = (tree for n, tree in self._owners.login_pages.items() if self._trees.get(n) != tree)
        self._broken += set(stray_links)
        self._take_orphans()
        self.traces = Traces(logins, self.login_values)
        self._survey_loose_pages()

    def runs(self) -> Iterator[Run]:
        for index, pages in self._image.runs():
            yield index, [self.current(number, page) for number, page in enumerate(pages, index + 1)]

    def current(self, number: int, page: bytes) -> bytes:
        """Mask a page as the image has it."""
        if self._logins == NO_LOGINS:
            return page
        if not self._is_of_login_table(number) and xxh3_128_digest(page) in self._login_pages:
            return bytes(len(page))  # a page of logins that was written in the wrong place
        page = _patched(page, self._patches.get(number, []))
        use = self._use[number]
        if use == _INTACT and not self._free[number]:
            return with_zeros(page, self._layout.unused(number, page))
        if use in (_INTACT, _DAMAGED):
            return self._masked_between_cells(number, page)
        if use == _OVERFLOW:
            end = self._tails.get(number, len(page))
            return page[:end] + self.traces.masked(page[end:])
        if self._is_of_login_table(number):
            return bytes(len(page))
        if self._layout.is_pointer_map(number) and max(page[: self._layout.usable - 4 : 5]) <= max(Use):
            return page  # it has no text, though a stale login may seem to overflow into it
        return self.traces.overwritten(number, page, self._trunk_ends.get(number, 0))

    def other_version(self, number: int, page: bytes) -> bytes:
        """Mask a version of a page that a WAL has replaced, or that a WAL or a journal holds."""
        if self._logins == NO_LOGINS:
            return page
        if self._is_of_login_table(number) or (number in self._patches and self._use[number] == _OVERFLOW):
            return bytes(len(page))
        if number in self._trees and self._layout.looks_like_node(number, page):
            for cell in self._layout.cells(number, page):
                masked, _ = _masked_record(cell.local_part(page), self._trees[number])
                page = _patched(page, [(cell.start, masked)])
            if self._layout.adds_up(number, page):
                page = with_zeros(page, self._layout.unused(number, page))
        return self.traces.masked(page)

    def _is_of_login_table(self, number: int) -> bool:
        return number in self._trees and self._trees[number].holds_logins

    def _take_tree(self, linked: BTree) -> None:
        for number, page in self._layout.tree(linked.root, self._use):
            tree = self._owners.owner(linked, number, page)
            is_searched = tree.credentials is not None and tree.credentials.may_be_on(page)
            if is_searched:
                self._trees[number] = tree
            if not self._layout.looks_like_node(number, page):
                self._broken.append(tree)
                continue
            self._take_node(number, page, tree if is_searched else replace(tree, credentials=None))
            if tree != linked:  # the page has taken the place of another
                self._broken.append(linked)
            if tree.holds_logins and self._layout.cells(number, page):
                self._login_pages.add(xxh3_128_digest(page))

    def _take_orphans(self) -> None:
        """Take the pages that no root leads to. A row with just a key and a value may be an editor's."""
        unknown = BTree(0, "", _PAIR, Credentials(EDITOR_TABLE, _PAIR, self._logins, self._layout.encoding))
        for number, page in self._image.numbered_pages():
            is_left = not (self._use[number] or self._free[number])
            if is_left and self._layout.looks_like_node(number, page):
                if logins := self._broken_login_tree_for(number, page):
                    self._trees[number] = logins
                self._take_node(number, page, logins or unknown)

    def _broken_login_tree_for(self, number: int, page: bytes) -> BTree | None:
        """Return the tree of logins that has lost pages with rows like these, unless a chat's could have."""
        records = [fields_of(cell.local_part(page)) for cell in self._layout.cells(number, page)]
        widths = set(map(len, records))
        # An index has no columns here. Its entries are mostly one value and a rowid.
        fitting = [tree for tree in self._broken if widths == {len(tree.columns) or 2}]
        if any(tree.columns and not tree.holds_logins for tree in fitting) and not all(map(is_bare, records)):
            return None
        return next((tree for tree in fitting if tree.holds_logins), None)

    def _take_node(self, number: int, page: bytes, tree: BTree) -> None:
        self._use[number] = _INTACT if self._layout.adds_up(number, page) else _DAMAGED
        for cell in self._layout.cells(number, page):
            pieces = [(number, cell.start, cell.local_part(page))]
            for overflow, content, end in self._layout.chain(cell):
                if self._use[overflow]:
                    break
                self._use[overflow] = _OVERFLOW
                if end < self._layout.usable:
                    self._tails[overflow] = end
                if tree.credentials:
                    pieces.append((overflow, 4, content[4:end]))
            if tree.credentials:
                self._mask_row(pieces, tree)

    def _mask_row(self, pieces: list[tuple[int, int, bytes]], tree: BTree) -> None:
        record = b"".join(data for _, _, data in pieces)
        masked, values = _masked_record(record, tree)
        if self._may_hide_logins and tree.root == 0 and masked == record:
            masked = self._masked_unknown_record(record)
        self.login_values += values
        if masked == record:
            return
        position = 0
        for number, start, data in pieces:
            self._patches[number].append((start, masked[position : position + len(data)]))
            position += len(data)

    def _masked_unknown_record(self, record: bytes) -> bytes:
        """Mask a row whose table the schema has lost. If it has no words, it could be a login."""
        fields = fields_of(record)
        if is_bare(fields):
            values = [(field.start, field.value) for field in fields if field.value]
            return _patched(record, [(start, FILLER * len(value)) for start, value in values])
        if any(b" " in field.value for field in fields if field.value):
            return record
        start = fields[0].start
        return record[:start] + Traces(self._logins).masked(record[start:])

    def _survey_loose_pages(self) -> None:
        for number, tree in self._trees.items():
            self.traces.note_overflow_of_rows_in(page := self._image.page(number))
            if self._is_of_login_table(number):
                self.traces.note_login_table_page(page, len(tree.columns))
        is_loose = bytearray(not use for use in self._use)
        is_loose[0] = 0
        self.traces.survey(self._image, is_loose)

    def _masked_between_cells(self, number: int, page: bytes) -> bytes:
        position = pointers_end(number, page)
        parts = [page[:position]]
        for cell in (*sorted(self._layout.cells(number, page)), Payload(len(page), 0)):
            if cell.start >= position:
                between = page[position : cell.start]
                if self._is_of_login_table(number):
                    parts.append(bytes(len(between)))
                else:
                    parts.append(self.traces.masked(between))
                position = min(len(page), cell.start + cell.local_size + (4 if cell.overflow_size else 0))
                parts.append(page[cell.start : position])
        return b"".join([*parts, page[position:]])


def _schema(layout: Layout, logins: Sequence[Rows]) -> tuple[list[BTree], bool]:
    """Return the trees that a schema still describes, and whether those are all."""
    trees = find_trees(layout, logins)
    return trees, bool(trees) and layout.is_whole(1)


def _roots(trees: Sequence[BTree]) -> set[tuple[str, int]]:
    return {(tree.table, tree.root) for tree in trees}


def _patched(page: bytes, patches: list[tuple[int, bytes]]) -> bytes:
    for start, data in patches:
        page = page[:start] + data + page[start + len(data) :]
    return page


def _masked_record(record: bytes, tree: BTree) -> tuple[bytes, list[bytes]]:
    """Return a record with its credentials overwritten, and their values. The record may be cut short."""
    credentials, fields = tree.credentials, fields_of(record)
    if credentials is None or (tree.root == 0 and len(fields) != len(_PAIR)):
        return record, []
    if credentials.fill_the_table:  # by position, since an index has its own columns
        values = [field.value for field in fields if field.value]
        return _patched(record, [(f.start, FILLER * len(f.value)) for f in fields if f.value]), values
    named = dict(zip(tree.columns, fields, strict=False))
    row = {name: field.value for name, field in named.items()}
    kept, values = credentials.removed_from(row), credentials.values_in(row)
    for name, field in named.items():
        if field.value and kept is None and field.value in values:
            record = _patched(record, [(field.start, FILLER * len(field.value))])
        elif kept is not None and isinstance(value := kept[name], bytes):
            record = _patched(record, [(field.start, value)])
    return record, values
