"""Overwrites the credentials in a database that SQLite cannot vouch for, and keeps all else for salvage.

Nothing moves and no freelist is believed. Rows that can be parsed stay exactly as they are, unless they are
credentials. All other bytes are searched for the traces of one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import apsw
from xxhash import xxh3_128_digest

from backup_tool.sqlite.credentials import EDITOR_TABLE, Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.image import Image, Run
from backup_tool.sqlite.layout import Cell, Layout, fields_of, with_zeros
from backup_tool.sqlite.pages import TABLE_LEAF
from backup_tool.sqlite.rows import Table, Text
from backup_tool.sqlite.traces import FILLER, Traces, is_bare

_PAIR = ("key", "value")
_SOUND, _DAMAGED, _OVERFLOW = 1, 2, 3


class _Tree(NamedTuple):
    """A table or an index."""

    root: int
    columns: Sequence[str]
    credentials: Credentials | None

    @property
    def is_of_logins(self) -> bool:
        return self.credentials is not None and self.credentials.fill_the_table


class Masker:
    """Masks the pages of one image. An `earlier` image gives the schema, should its own be ruined."""

    def __init__(self, image: Image, logins: Sequence[Rows], earlier: Image | None = None) -> None:
        self._image, self._layout, self._logins = image, Layout(image), logins
        self._use = bytearray(image.page_count + 1)
        self._tails: dict[int, int] = {}
        self._patches: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
        self._trees: dict[int, _Tree] = {}
        """The tree that each page belongs to, for those that can hold credentials."""
        self._values: list[bytes] = []
        self._broken: list[_Tree] = []
        """The trees of which some page is ruined, so that those below it are orphans."""
        self._login_pages: set[bytes] = set()
        """The hash of each page of logins."""
        self._free = bytearray(image.page_count + 1)
        self._trunk_ends = self._layout.mark_free_pages(self._free)
        trees = _find_trees(self._layout, logins) or (_find_trees(Layout(earlier), logins) if earlier else [])
        self._may_hide_logins = not trees and any(not rows.prefix for rows in logins)
        for tree in (_Tree(1, (), None), *trees):
            self._take_tree(tree)
        self._take_orphans()
        self.traces = Traces(logins, self._values)
        self._survey_loose_pages()

    def runs(self) -> Iterator[Run]:
        for index, pages in self._image.runs():
            yield index, [self.current(number, page) for number, page in enumerate(pages, index + 1)]

    def current(self, number: int, page: bytes) -> bytes:
        """Mask a page as the image has it."""
        if not self._is_of_login_table(number) and xxh3_128_digest(page) in self._login_pages:
            return bytes(len(page))  # a page of logins that was written in the wrong place
        page = _patched(page, self._patches.get(number, []))
        use = self._use[number]
        if use == _SOUND and not self._free[number]:
            return with_zeros(page, self._layout.unused(number, page))
        if use in (_SOUND, _DAMAGED):
            return self._masked_between_cells(number, page)
        if use == _OVERFLOW:
            end = self._tails.get(number, len(page))
            return page[:end] + self.traces.masked(page[end:])
        if self._is_of_login_table(number):
            return bytes(len(page))
        return self.traces.overwritten(number, page, self._trunk_ends.get(number, 0))

    def other_version(self, number: int, page: bytes) -> bytes:
        """Mask a version of a page that a WAL has replaced, or that a WAL or a journal holds."""
        if self._is_of_login_table(number) or (number in self._patches and self._use[number] == _OVERFLOW):
            return bytes(len(page))
        if number in self._trees and self._layout.looks_like_node(number, page):
            for cell in self._layout.cells(number, page):
                local = page[cell.start : cell.start + cell.local_size]
                masked, _ = _masked_record(local, self._trees[number])
                page = _patched(page, [(cell.start, masked)])
            if self._layout.adds_up(number, page):
                page = with_zeros(page, self._layout.unused(number, page))
        return self.traces.masked(page)

    def _is_of_login_table(self, number: int) -> bool:
        return number in self._trees and self._trees[number].is_of_logins

    def _take_tree(self, tree: _Tree) -> None:
        for number, page in self._layout.tree(tree.root, self._use):
            is_searched = tree.credentials is not None and tree.credentials.may_be_on(page)
            if is_searched:
                self._trees[number] = tree
            if not self._layout.looks_like_node(number, page):
                self._broken.append(tree)
                continue
            self._take_node(number, page, tree if is_searched else tree._replace(credentials=None))
            if tree.is_of_logins and self._layout.cells(number, page):
                self._login_pages.add(xxh3_128_digest(page))

    def _take_orphans(self) -> None:
        """Take the pages that no root leads to. A row with just a key and a value may be an editor's."""
        unknown = _Tree(0, _PAIR, Credentials(EDITOR_TABLE, _PAIR, self._logins))
        for index, pages in self._image.runs():
            for number, page in enumerate(pages, index + 1):
                is_left = not (self._use[number] or self._free[number])
                if is_left and self._layout.looks_like_node(number, page):
                    if logins := self._broken_login_tree_for(number, page):
                        self._trees[number] = logins
                    self._take_node(number, page, logins or unknown)

    def _broken_login_tree_for(self, number: int, page: bytes) -> _Tree | None:
        """Return the tree of logins that has lost pages with rows like these, unless a chat's could have."""
        cells = self._layout.cells(number, page)
        records = [fields_of(page[cell.start : cell.start + cell.local_size]) for cell in cells]
        widths = set(map(len, records))
        # An index has no columns here. Its entries are mostly one value and a rowid.
        fitting = [tree for tree in self._broken if widths == {len(tree.columns) or 2}]
        if any(tree.columns and not tree.is_of_logins for tree in fitting) and not all(map(is_bare, records)):
            return None
        return next((tree for tree in fitting if tree.is_of_logins), None)

    def _take_node(self, number: int, page: bytes, tree: _Tree) -> None:
        self._use[number] = _SOUND if self._layout.adds_up(number, page) else _DAMAGED
        for cell in self._layout.cells(number, page):
            pieces = [(number, cell.start, page[cell.start : cell.start + cell.local_size])]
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

    def _mask_row(self, pieces: list[tuple[int, int, bytes]], tree: _Tree) -> None:
        record = b"".join(data for _, _, data in pieces)
        masked, values = _masked_record(record, tree)
        if self._may_hide_logins and masked == record:
            masked = self._masked_unknown_record(record)
        self._values += values
        position = 0
        for number, start, data in pieces if masked != record else ():
            self._patches[number].append((start, masked[position : position + len(data)]))
            position += len(data)

    def _masked_unknown_record(self, record: bytes) -> bytes:
        """With no schema at all, a row without words could be of a table of logins."""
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
        is_loose = self._use.translate(b"\1".ljust(256, b"\0"))
        is_loose[0] = 0
        self.traces.survey(self._image, is_loose)

    def _masked_between_cells(self, number: int, page: bytes) -> bytes:
        parts, position = [], self._layout.pointers_end(number, page)
        parts.append(page[:position])
        for cell in (*sorted(self._layout.cells(number, page)), Cell(len(page), 0, 0, 0)):
            if cell.start >= position:
                between = page[position : cell.start]
                if self._is_of_login_table(number):
                    parts.append(bytes(len(between)))
                else:
                    parts.append(self.traces.masked(between))
                position = min(len(page), cell.start + cell.local_size + (4 if cell.overflow_size else 0))
                parts.append(page[cell.start : position])
        return b"".join([*parts, page[position:]])


def _patched(page: bytes, patches: list[tuple[int, bytes]]) -> bytes:
    for start, data in patches:
        page = page[:start] + data + page[start + len(data) :]
    return page


def _masked_record(record: bytes, tree: _Tree) -> tuple[bytes, list[bytes]]:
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


def _find_trees(layout: Layout, logins: Sequence[Rows]) -> list[_Tree]:
    """Read the schema from its pages, with credentials last, so that a stray pointer costs no chat."""
    entries = list(_schema_entries(layout))
    with closing(apsw.Connection(":memory:")) as model:
        model.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
        model.collation_needed(lambda connection, name: connection.create_collation(name, lambda _a, _b: 0))
        for kind, _, _, sql in entries:
            if kind == "table" and sql.upper().startswith("CREATE TABLE"):
                with suppress(apsw.Error, UnicodeError, ValueError):
                    model.execute(sql)
        by_table = {each.table: each for each in Credentials.in_database(model, logins)}
        trees = []
        for kind, table, root, _ in entries:
            credentials = by_table.get(table)
            if kind == "table":
                trees.append(_Tree(root, Table(model, table).columns, credentials))
            else:
                trees.append(
                    _Tree(root, (), credentials if credentials and credentials.fill_the_table else None)
                )
    return sorted(trees, key=lambda tree: tree.credentials is not None)


def _schema_entries(layout: Layout) -> Iterator[tuple[str, str, int, str]]:
    """Yield the kind, table, root page and SQL of each table and index."""
    pages = layout.tree(1)
    if not layout.looks_like_node(1, layout.image.page(1)):  # a long schema has pages of its own
        everything = (each for index, run in layout.image.runs() for each in enumerate(run, index + 1))
        pages = (each for each in everything if each[1][0] == TABLE_LEAF and b"CREATE " in each[1])
    for number, page in pages:
        for cell in layout.cells(number, page) if layout.looks_like_node(number, page) else ():
            overflow = (content[4:end] for _, content, end in layout.chain(cell))
            record = b"".join([page[cell.start : cell.start + cell.local_size], *overflow])
            fields = fields_of(record)
            if len(fields) == 5 and fields[0].value in (b"table", b"index"):
                kind, _, table, _, sql = (str(Text(field.value or b"")) for field in fields)
                yield kind, table, int.from_bytes(record[fields[3].start : fields[4].start]), sql
