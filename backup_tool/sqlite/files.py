"""Reads the pages of a database straight from its file and its WAL, for when SQLite refuses to open it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from backup_tool.sqlite.image import Image
from backup_tool.sqlite.layout import HEADER, MAGIC, number_at, parses_as_node
from backup_tool.system.stamps import FRAME_HEADER, WAL_HEADER, sidecar

_PAGE_SIZES = [1 << power for power in range(9, 17)]
_SAMPLE = 8 << 20


class DatabaseFiles:
    """The pages of a damaged database. What its WAL has committed replaces what its file holds."""

    def __init__(self, file: BinaryIO, wal: BinaryIO | None) -> None:
        self._file, self._wal = file, wal
        self.page_size = _page_size(file.read(_SAMPLE))
        self._frames = dict(_committed_frames(wal, self.page_size)) if wal else {}
        self._in_file = -(-file.seek(0, os.SEEK_END) // self.page_size)
        plausible = self._in_file + len(self._frames) + 1
        self.page_count = max([self._in_file, *(number for number in self._frames if number <= plausible)])
        """This leaves out the pages that only a damaged WAL, or the WAL of a truncated file, could name."""

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator[Self]:
        """Open a database's file and its WAL, or raise `OSError`."""
        with ExitStack() as stack:
            log = sidecar(path, "-wal")
            wal = stack.enter_context(log.open("rb")) if log.exists() else None
            yield cls(stack.enter_context(path.open("rb")), wal)

    def image(self, page_count: int) -> Image:
        return Image.of_pages(self.page, self.page_size, page_count)

    def page_numbers(self) -> Iterator[int]:
        """Yield the number of every page. A damaged WAL can name any, so there may be gaps."""
        yield from range(1, self._in_file + 1)
        yield from sorted(number for number in self._frames if number > self._in_file)

    def page(self, number: int) -> bytes:
        """Return a page. It is short or empty if it is past the end, or if the disk cannot read it."""
        with suppress(OSError):
            if self._wal and number in self._frames:
                self._wal.seek(self._frames[number])
                return self._wal.read(self.page_size)
            if number > 0:
                self._file.seek((number - 1) * self.page_size)
                return self._file.read(self.page_size)
        return b""


def _page_size(sample: bytes) -> int:
    """Return the size that the header states. If that is ruined, return the one at which most pages parse."""
    stated = int.from_bytes(sample[16:18])
    if stated == 1:
        stated = 1 << 16
    if sample.startswith(MAGIC) and stated in _PAGE_SIZES and len(sample) >= HEADER:
        return stated

    def count_nodes(size: int) -> int:
        starts = enumerate(range(size, len(sample), size), 2)
        return sum(parses_as_node(number, sample[start : start + size], size) for number, start in starts)

    return max(_PAGE_SIZES, key=count_nodes)


def _committed_frames(wal: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """Yield each page's number and position in the WAL, oldest first. Frames with another salt are stale."""
    header, pending = wal.read(WAL_HEADER), []
    while number_at(header, 8) == size and (frame := wal.read(FRAME_HEADER))[8:16] == header[16:24]:
        pending.append((number_at(frame, 0), wal.tell()))
        if len(wal.read(size)) < size:
            return
        if number_at(frame, 4):
            yield from pending
            pending.clear()
