"""Writes zeros over the bytes that a healthy database does not use, as old versions of rows linger there.

That is its free pages, the gaps and free blocks of b-tree pages, and the ends of overflow chains. A page that
has not changed since an earlier image needs no work. SQLite confirms that no row has changed, so that no chat
depends on our reading of pages.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from backup_tool.sqlite.image import Image, Run
from backup_tool.sqlite.layout import Layout, Range, number_at, with_zeros
from backup_tool.sqlite.same_rows import RowComparison
from backup_tool.sqlite.traces import Traces

_NOT_ZERO, _ZEROS = re.compile(rb"[^\0]+"), re.compile(rb"\0+")
_NEW, _CHAIN_END = 1, 2


class StoredPages(Protocol):
    """Knows the pages of earlier images. One of those may be the base, which the new image is built on."""

    @property
    def has_base(self) -> bool: ...

    def find_new(self, first: int, pages: list[bytes]) -> list[int]:
        """Return the positions, in a run, of the pages that no earlier image has."""

    def find_changed(self, first: int, pages: list[bytes]) -> list[int]:
        """Return the positions, in a run, of the pages that differ from those that the base was made from."""

    def note_sources(self, first: int, pages: list[bytes], sources: Mapping[int, bytes]) -> None:
        """Remember what the pages at some positions were made from, for when the new image is a base."""


@dataclass
class Scrubber:
    """Yields the pages of an image, scrubbed. That is safe only for a healthy database: see `runs`."""

    image: Image
    stored: StoredPages | None = None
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
        """For each page that is to be yielded: `_CHAIN_END` while its owner is unknown, or else `_NEW`."""
        self._tails: dict[int, int] = {}
        """Where the used part ends, for each overflow page that has something after it."""
        self._owners: dict[int, int] = {}
        """The b-tree page that each of those hangs from."""
        self._kept_every_row = True

    def find_changes(self, stored: StoredPages) -> bytes:
        """Read every page, and return a byte for each number that is not zero if it differs from the base."""
        for index, pages in self.image.runs():
            first = index + 1
            if not self.free_pages_keep:
                for stretch in _NOT_ZERO.finditer(self._free, first, first + len(pages)):
                    for number in range(*stretch.span()):
                        pages[number - first] = self._scrubbed_free_page(number, pages[number - first])
            for at in stored.find_changed(index, pages):
                self._note_new(first + at, pages[at])
        return bytes(self._waiting)

    def runs(self, require_healthy: Callable[[], None] = lambda: None) -> Iterator[Run]:
        """Yield every page, in order.

        `require_healthy` is called before any new page, and raises if the database is corrupt. There a
        freelist can name pages in use, and a page that nothing refers to can hold old rows.
        """
        self._find_tails_everywhere()
        self._waiting[1:] = bytes([_NEW]) * self.image.page_count
        yield from self._waiting_runs(require_healthy)

    def changed_runs(self, require_healthy: Callable[[], None]) -> Iterator[Run | range]:
        """Work like `runs` after `find_changes`, but give only the indexes of the pages that the base has."""
        self._follow_chains()
        for stretch in _ZEROS.finditer(self._waiting, 1):
            yield range(stretch.start() - 1, stretch.end() - 1)
        yield from self._waiting_runs(require_healthy)

    def some_runs(self, numbers: Iterable[int]) -> Iterator[Run]:
        """Yield these pages and their overflow. That is enough after edits to a scrubbed one."""
        for number in numbers:
            self._note_new(number, self.image.page(number))
        self._follow_chains()
        return self._waiting_runs(lambda: None)

    def kept_every_row(self) -> bool:
        """Say whether SQLite read the same rows in the pages that were yielded as in the image."""
        return self._kept_every_row

    def _waiting_runs(self, require_healthy: Callable[[], None]) -> Iterator[Run]:
        if self.free_pages_keep:
            self.free_pages_keep.survey(self.image, self._free)
        is_proven = False
        before, after = _LatestRun(self.image.page), _LatestRun(self._read_scrubbed)
        with RowComparison(*(replace(self.image, read=each.read) for each in (before, after))) as comparison:
            for stretch in _NOT_ZERO.finditer(self._waiting):
                for index, pages in self.image.runs(*stretch.span()):
                    scrubbed = [self._to_store(number, page) for number, page in enumerate(pages, index + 1)]
                    if not is_proven and (self.stored is None or self.stored.find_new(index, scrubbed)):
                        require_healthy()
                        is_proven = True
                    before.run, after.run = (index, pages), (index, scrubbed)
                    if nodes := self._note_altered(index, pages, scrubbed):
                        comparison.compare_rows_on(nodes)
                    yield index, scrubbed
            comparison.finish()
        self._kept_every_row = comparison.is_same

    def _read_scrubbed(self, number: int) -> bytes:
        return self._to_store(number, self.image.page(number))

    def _note_altered(self, index: int, pages: list[bytes], scrubbed: list[bytes]) -> list[int]:
        """Note the pages in use that scrubbing has changed, and return the b-tree pages with their rows."""
        pairs = enumerate(zip(pages, scrubbed, strict=True))
        sources = {
            at: page for at, (page, clean) in pairs if clean is not page and not self._free[index + at + 1]
        }
        if self.stored and sources:
            self.stored.note_sources(index, scrubbed, sources)
        return [self._owners.get(index + at + 1, index + at + 1) for at in sources]

    def _note_new(self, number: int, page: bytes) -> None:
        ends_chain = self._may_be_overflow(number, page) and number_at(page, 0) == 0 and page != self._zeros
        self._waiting[number] = _CHAIN_END if ends_chain else _NEW

    def _follow_chains(self) -> None:
        """Add the end of each overflow chain that a new page leads to, and find how much of it is used.

        Only the chain's cell tells that, so even an unchanged page may have to be scrubbed anew.
        """
        for start, end in [stretch.span() for stretch in _NOT_ZERO.finditer(self._waiting)]:
            for number, page in self.image.numbered_pages(start, end):
                if self._is_node(number, page):
                    self._find_tails(number, page, adds_ends=True)
                elif self._may_be_overflow(number, page):
                    self._add_rest_of_chain(page)
        if self._layout.has_pointer_maps:
            ends = re.finditer(bytes([_CHAIN_END]), self._waiting)
            for owner in {self._layout.owner_of(end.start()) for end in ends}:
                if self._layout.looks_like_node(owner, page := self.image.page(owner)):
                    self._find_tails(owner, page)
        elif _CHAIN_END in self._waiting:
            self._find_tails_everywhere()

    def _add_rest_of_chain(self, page: bytes) -> None:
        while 1 < (number := number_at(page, 0)) < len(self._waiting) and not self._waiting[number]:
            page = self.image.page(number)
            self._note_new(number, page)

    def _find_tails_everywhere(self) -> None:
        for index, pages in self.image.runs():
            for number, page in enumerate(pages, index + 1):
                if page[0] and self._is_node(number, page):
                    self._find_tails(number, page)

    def _find_tails(self, number: int, page: bytes, *, adds_ends: bool = False) -> None:
        usable = self._layout.usable
        for cell in self._layout.overflowing(number, page, only_with_tail=not adds_ends):
            for overflow, content, end in deque(self._layout.chain(cell), maxlen=1):
                if adds_ends or self._waiting[overflow]:
                    self._waiting[overflow] = _NEW
                if not content.startswith(self._zeros[end:usable], end):
                    self._tails[overflow], self._owners[overflow] = end, number

    def _to_store(self, number: int, page: bytes) -> bytes:
        return self._layout.with_checksum_like(page, self._scrubbed(number, page))

    def _scrubbed(self, number: int, page: bytes) -> bytes:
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
        if traces is None or self.stored is None or self.stored.find_new(number - 1, [page]):
            return False
        return not any(traces.are_in(page[start:end]) for start, end in unused)

    def _scrubbed_free_page(self, number: int, page: bytes) -> bytes:
        if number in self._trunk_ends:
            return with_zeros(page, [(self._trunk_ends[number], len(page))])
        return self._zeros

    def _is_node(self, number: int, page: bytes) -> bool:
        return not self._free[number] and self._layout.is_node(number, page)

    def _may_be_overflow(self, number: int, page: bytes) -> bool:
        return not (self._free[number] or self._is_node(number, page) or self._layout.is_pointer_map(number))


class _LatestRun:
    """Reads pages from the run that is in memory, and only the others anew."""

    def __init__(self, page: Callable[[int], bytes]) -> None:
        self._page = page
        self.run: Run = (0, [])

    def read(self, first: int, count: int) -> list[bytes]:
        index, pages = self.run
        if index < first <= index + len(pages) - count + 1:
            return pages[first - 1 - index : first - 1 - index + count]
        return list(map(self._page, range(first, first + count)))
