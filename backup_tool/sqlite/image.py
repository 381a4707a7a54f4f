"""Presents one state of a database as numbered pages, wherever they are stored."""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import apsw

from backup_tool.sqlite.vfs import LOCK_BYTE, ReadAt
from backup_tool.system.stamps import FRAME_HEADER, WAL_HEADER

RUN_BYTES = 1 << 18
"""Few enough that a run stays in the processor's cache while it is split and hashed."""
_DATABASE_FILE, _WAL_FILE = 0, 1
_GROUP = 256

Run = tuple[int, list[bytes]]
"""The index of a page, counted from 0, and the consecutive pages that start with it."""


@dataclass(frozen=True)
class Image:
    """The pages of a database, which are numbered from 1."""

    page_size: int
    page_count: int
    read: Callable[[int, int], list[bytes]]
    """Takes the number of the first page, and how many to read."""

    @classmethod
    def of_bytes(cls, read_at: ReadAt, size: int, page_size: int) -> Self:
        """Make an image of a stored blob or a file."""

        def read(first: int, count: int) -> list[bytes]:
            return split_pages(read_at((first - 1) * page_size, count * page_size), page_size)

        return cls(page_size, -(-size // page_size), read)

    @classmethod
    def of_pages(cls, page: Callable[[int], bytes], page_size: int, page_count: int) -> Self:
        """Make an image from a function that returns the page with a given number."""
        return cls(page_size, page_count, lambda first, count: list(map(page, range(first, first + count))))

    @classmethod
    def of_connection(cls, connection: apsw.Connection, wal_frames: int) -> Self:
        """Make an image of what a read transaction sees: the file, and that many frames of its WAL.

        This reads through SQLite's own descriptors, since closing one of ours would drop its locks.
        """
        page_size = connection.pragma("page_size")
        files = _OpenFiles(connection, page_size, wal_frames)
        return cls(page_size, connection.pragma("page_count"), files.read)

    def page(self, number: int) -> bytes:
        """Return one page, or nothing if there is none with that number."""
        pages = self.read(number, 1) if 1 <= number <= self.page_count else []
        return pages[0] if pages else b""

    def read_at(self, offset: int, length: int) -> bytes:
        """Return bytes from within one page, as SQLite asks for them."""
        index, start = divmod(offset, self.page_size)
        pages = self.read(index + 1, 1) if 0 <= index < self.page_count else []
        return pages[0][start : start + length] if pages else b""

    def runs(self, first: int = 1, end: int | None = None) -> Iterator[Run]:
        """Yield the pages from `first` up to, but not including, `end`."""
        end, step = end or self.page_count + 1, RUN_BYTES // self.page_size
        for number in range(first, end, step):
            yield number - 1, self.read(number, min(step, end - number))

    def numbered_pages(self, first: int = 1, end: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield the same pages as `runs`, one at a time and each with its number."""
        for index, pages in self.runs(first, end):
            yield from enumerate(pages, index + 1)


class _OpenFiles:
    def __init__(self, connection: apsw.Connection, page_size: int, wal_frames: int) -> None:
        self._connection, self._page_size = connection, page_size
        self._lock_page = LOCK_BYTE // page_size + 1
        # The newest frame of each page. Arrays keep a WAL of gigabytes small in memory.
        self._frames: defaultdict[int, array[int]] = defaultdict(lambda: array("I", [0] * _GROUP))
        for frame in range(1, wal_frames + 1):
            number = int.from_bytes(self._bytes(_WAL_FILE, self._frame_start(frame), 4))
            self._frames[number // _GROUP][number % _GROUP] = frame

    def read(self, first: int, count: int) -> list[bytes]:
        size, end = self._page_size, first + count
        if first <= self._lock_page < end:  # it is never used, and Windows refuses to read it
            after = self._lock_page + 1
            return [*self.read(first, self._lock_page - first), bytes(size), *self.read(after, end - after)]
        if not count:
            return []
        pages = split_pages(self._bytes(_DATABASE_FILE, (first - 1) * size, count * size), size)
        for group in range(first // _GROUP, (end - 1) // _GROUP + 1) if self._frames else ():
            if group not in self._frames:
                continue
            for number in range(max(first, group * _GROUP), min(end, (group + 1) * _GROUP)):
                if frame := self._frames[group][number % _GROUP]:
                    start = self._frame_start(frame) + FRAME_HEADER
                    pages[number - first] = self._bytes(_WAL_FILE, start, size)
        return pages

    def _frame_start(self, frame: int) -> int:
        return WAL_HEADER + (frame - 1) * (FRAME_HEADER + self._page_size)

    def _bytes(self, file: int, offset: int, length: int) -> bytes:
        """Return the bytes, with zeros for those past the end of the file."""
        return self._connection.read("main", file, offset, length)[1]


def split_pages(data: bytes, page_size: int) -> list[bytes]:
    if len(data) == page_size:
        return [data]
    count, rest = divmod(len(data), page_size)
    pages = list(struct.unpack_from(f"{page_size}s" * count, data))  # twice as fast as slices
    return [*pages, data[-rest:]] if rest else pages
