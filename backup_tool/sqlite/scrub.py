"""Writes zeros over the bytes that a healthy database does not use, as old versions of rows linger there.

That is its free pages, the gaps and free blocks of b-tree pages, and the ends of overflow chains. A page
that is already stored needs no work, and every page is judged from the image itself, never from a cache.
SQLite then confirms that no row has changed, so that no chat depends on our reading of pages.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import apsw

from backup_tool.sqlite.changed_rows import OpenDatabase, changed_rows
from backup_tool.sqlite.image import Image, Run
from backup_tool.sqlite.layout import Layout, Range, number_at, with_zeros
from backup_tool.sqlite.rows import Row, Table, is_same_row
from backup_tool.sqlite.traces import Traces
from backup_tool.sqlite.vfs import open_image

FindNew = Callable[[int, list[bytes]], list[int]]
"""Takes a run of pages, and returns the positions in it of those that are not stored yet."""

_NOT_ZERO = re.compile(rb"[^\0]+")
_NEW, _CHAIN_END = 1, 2


@dataclass
class Scrubber:
    """Yields the pages of an image, scrubbed. That is safe only for a healthy database: see `runs`."""

    image: Image
    find_new: FindNew | None = None
    """Finds the pages that differ from earlier images. Without it, every page is scrubbed."""
    free_pages_keep: Traces | None = None
    """If given, free pages keep their content, with these traces overwritten."""
    stored_pages_may_hold: Traces | None = None
    """If given, the earlier images were not scrubbed. A page is still shared unless it has these traces."""

    def __post_init__(self) -> None:
        self._layout = Layout(self.image)
        self._zeros = bytes(self.image.page_size)
        self._free = bytearray(self.image.page_count + 1)
        self._trunk_ends = self._layout.mark_free_pages(self._free)
        self._waiting = bytearray(self.image.page_count + 1)
        """For each page that is not stored yet: `_CHAIN_END` while its owner is unknown, or else `_NEW`."""
        self._tails: dict[int, int] = {}
        """Where the used part ends, for each overflow page that has something after it."""
        self._owners: dict[int, int] = {}
        """The b-tree page that each of those hangs from."""
        self._altered = bytearray(self.image.page_count + 1)
        """Set for each page that was not stored yet, and that scrubbing changed, and for its owner."""

    def runs(self, require_healthy: Callable[[], None] = lambda: None) -> Iterator[Run]:
        """Yield every page once, those that are stored already first.

        `require_healthy` is called before any new page, and raises if the database is corrupt. There a
        freelist can name pages in use, and a page that nothing refers to can hold old rows.
        """
        if self.find_new and not self.stored_pages_may_hold:
            for index, pages in self.image.runs():
                yield from self._stored_part(index, pages, self.find_new)
            self._find_remaining_owners()
        else:
            self._find_tails_everywhere()
            self._waiting[1:] = bytes([_NEW]) * self.image.page_count
        yield from self._waiting_runs(require_healthy)

    def some_runs(self, numbers: Iterable[int]) -> Iterator[Run]:
        """Yield just these pages of a healthy image. That is enough after edits to one that was scrubbed."""
        for number in numbers:
            self._note_new(number, self.image.page(number))
        self._find_remaining_owners()
        return self._waiting_runs(lambda: None)

    def kept_every_row(self) -> bool:
        """Say whether SQLite reads the same rows in the new pages that were yielded as in the image."""

        def read(first: int, count: int) -> list[bytes]:
            pages = enumerate(self.image.read(first, count), first)
            return [self._to_store(number, page) if self._altered[number] else page for number, page in pages]

        if 1 not in self._altered:
            return True
        altered = (
            number for stretch in _NOT_ZERO.finditer(self._altered) for number in range(*stretch.span())
        )
        return _have_same_rows(self.image, replace(self.image, read=read), altered)

    def _waiting_runs(self, require_healthy: Callable[[], None]) -> Iterator[Run]:
        if self.free_pages_keep:
            self.free_pages_keep.survey(self.image, self._free)
        is_proven = False
        for stretch in _NOT_ZERO.finditer(self._waiting):
            for index, pages in self.image.runs(*stretch.span()):
                scrubbed = [self._to_store(number, page) for number, page in enumerate(pages, index + 1)]
                new = self.find_new(index, scrubbed) if self.find_new else range(len(pages))
                if new and not is_proven:
                    require_healthy()
                    is_proven = True
                for at in new:
                    if scrubbed[at] != pages[at]:
                        self._note_altered(index + 1 + at)
                yield index, scrubbed

    def _note_altered(self, number: int) -> None:
        self._altered[number] = 1
        if number in self._owners:
            self._altered[self._owners[number]] = 1

    def _stored_part(self, index: int, pages: list[bytes], find_new: FindNew) -> Iterator[Run]:
        """Yield those of the pages that are stored already, once scrubbed, and note the others."""
        first = index + 1
        if not self.free_pages_keep:
            for stretch in _NOT_ZERO.finditer(self._free, first, first + len(pages)):
                for number in range(*stretch.span()):
                    pages[number - first] = self._scrubbed_free_page(number, pages[number - first])
        new = find_new(index, pages)
        nodes = {at for at in new if self._is_node(first + at, pages[at])}
        for at in nodes:
            pages[at] = with_zeros(pages[at], self._layout.unused(first + at, pages[at]))
        if nodes:
            new = find_new(index, pages)
        if not new:
            yield index, pages
            return
        for at in new:
            self._note_new(first + at, pages[at])
        for is_new, group in groupby(range(len(pages)), set(new).__contains__):
            if not is_new:
                positions = list(group)
                yield index + positions[0], pages[positions[0] : positions[-1] + 1]

    def _note_new(self, number: int, page: bytes) -> None:
        may_be_overflow = not self._free[number] and not self._is_node(number, page)
        ends_chain = may_be_overflow and number_at(page, 0) == 0 and any(page)
        self._waiting[number] = _CHAIN_END if ends_chain else _NEW

    def _find_remaining_owners(self) -> None:
        """Find the cell that owns each new overflow page, as only that tells how much of the page is used."""
        if self._layout.has_pointer_maps:
            ends = re.finditer(bytes([_CHAIN_END]), self._waiting)
            for owner in {self._layout.owner_of(end.start()) for end in ends}:
                if self._layout.looks_like_node(owner, page := self.image.page(owner)):
                    self._find_tails(owner, page)
            return
        for stretch in list(_NOT_ZERO.finditer(self._waiting)):
            for number, page in self.image.numbered_pages(*stretch.span()):
                if self._is_node(number, page):
                    self._find_tails(number, page, also_full=True)
        if _CHAIN_END in self._waiting:
            self._find_tails_everywhere()

    def _find_tails_everywhere(self) -> None:
        for number, page in self.image.numbered_pages():
            if page[0] and self._is_node(number, page):
                self._find_tails(number, page)

    def _find_tails(self, number: int, page: bytes, *, also_full: bool = False) -> None:
        usable = self._layout.usable
        for cell in self._layout.cells(number, page):
            if also_full or cell.overflow_size % (usable - 4):
                for overflow, content, end in self._layout.chain(cell):
                    if self._waiting[overflow]:
                        self._waiting[overflow] = _NEW
                    if end < usable and any(content[end:usable]):
                        self._tails[overflow], self._owners[overflow] = end, number

    def _to_store(self, number: int, page: bytes) -> bytes:
        if self._free[number]:
            if self.free_pages_keep is None:
                return self._scrubbed_free_page(number, page)
            return self.free_pages_keep.overwritten(number, page, self._trunk_ends.get(number, 0))
        unused: list[Range]
        if number in self._tails:
            unused = [(self._tails[number], self._layout.usable)]
        elif page[0] and self._layout.is_node(number, page):
            unused = self._layout.unused(number, page)
        else:
            return page
        scrubbed = with_zeros(page, unused)
        if scrubbed is page or self._may_stay(number, page, unused):
            return page
        # The cells say a second time what is unused. This guards the indexes, whose rows are not compared.
        return scrubbed if number in self._tails or self._layout.adds_up(number, page) else page

    def _may_stay(self, number: int, page: bytes, unused: list[Range]) -> bool:
        """Say whether a stored page can stay unscrubbed. Scrubbing all would store a tenth of them again."""
        traces = self.stored_pages_may_hold
        if traces is None or self.find_new is None or self.find_new(number - 1, [page]):
            return False
        return not any(traces.are_in(page[start:end]) for start, end in unused)

    def _scrubbed_free_page(self, number: int, page: bytes) -> bytes:
        if number in self._trunk_ends:
            return with_zeros(page, [(self._trunk_ends[number], len(page))])
        return self._zeros

    def _is_node(self, number: int, page: bytes) -> bool:
        return not self._free[number] and self._layout.is_node(number, page)


def _have_same_rows(before: Image, after: Image, pages: Iterable[int]) -> bool:
    """Say whether two healthy images, which differ only in these pages, read the same in SQL.

    It compares the rows on those pages, which it finds from the root of each table down. If that leaves a
    page unexplained, it compares every row. An image that SQLite cannot read is not the same.
    """
    page_size = before.page_size
    old_size, new_size = before.page_count * page_size, after.page_count * page_size
    differing = (range((number - 1) * page_size, number * page_size) for number in pages)
    try:
        with open_image(before.read_at, old_size) as first, open_image(after.read_at, new_size) as second:
            old = OpenDatabase(first, before.read_at, old_size)
            new = OpenDatabase(second, after.read_at, new_size)
            tables = {name: Table(second, name) for name in old.tables}
            return _bookkeeping(first) == _bookkeeping(second) and all(
                _holds(tables[table.name], row) for table, row in changed_rows(old, new, differing)
            )
    except (apsw.IOError, apsw.InterruptError):
        raise
    except (apsw.Error, UnicodeDecodeError):
        return False


def _bookkeeping(connection: apsw.Connection) -> list[Row]:
    return [row for name in ("sqlite_schema", "sqlite_sequence") for row in Table(connection, name).select()]


def _holds(table: Table, row: Row) -> bool:
    found = table.get(table.identity_of(row))
    return found is not None and is_same_row(found, {name: row[name] for name in table.columns})
