"""Reads the bytes of a database that SQLite refuses, and of its sidecars, with the credentials overwritten.

A WAL and a journal have checksums. Each is adjusted by the difference that the masks make, rather than
computed anew, so that SQLite accepts just those frames that it accepted before.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.files import DatabaseFiles
from backup_tool.sqlite.image import RUN_BYTES, Image, Run, split_pages
from backup_tool.sqlite.layout import WORD, checksum_of, number_at
from backup_tool.sqlite.masking import Masker
from backup_tool.system.stamps import FRAME_HEADER, WAL_HEADER, pending_files, sidecar

_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_WAL_MAGICS = (bytes.fromhex("377f0682"), bytes.fromhex("377f0683"))


class RawDatabase:
    """The files of a database that SQLite refuses, with their credentials overwritten."""

    def __init__(
        self, file: BinaryIO, sidecars: dict[str, BinaryIO], logins: Sequence[Rows], earlier: Image | None
    ) -> None:
        self._file, self._sidecars = file, sidecars
        files = DatabaseFiles(file, sidecars.get("-wal"))
        self.page_size = size = files.page_size
        self._records = list(_journal_records(sidecars["-journal"], size)) if "-journal" in sidecars else []
        # SQLite would roll back to these, so they are the pages that count.
        rolled_back = {number: position for position, number in self._records}

        def page(number: int) -> bytes:
            if number in rolled_back:
                return _read_at(sidecars["-journal"], rolled_back[number] + 4, size)
            return files.page(number).ljust(size, b"\0")

        self._image = Image.of_pages(page, size, files.page_count)
        self._masker = Masker(self._image, logins, earlier)
        self.login_values = self._masker.login_values
        """The credentials in the rows that could be parsed."""

    @classmethod
    @contextmanager
    def open(cls, path: Path, logins: Sequence[Rows], earlier: Image | None) -> Iterator[Self]:
        """Open a database's files, or raise `OSError`."""
        with ExitStack() as stack:
            sidecars: dict[str, BinaryIO] = {
                suffix: stack.enter_context(sidecar(path, suffix).open("rb"))
                for suffix in pending_files(path)
            }
            yield cls(stack.enter_context(path.open("rb")), sidecars, logins, earlier)

    def runs(self) -> Iterator[Run]:
        """Yield the pages of the main file. The last may be short."""
        size, index = self.page_size, 0
        while block := _read_at(self._file, index * size, RUN_BYTES):
            pages = split_pages(block, size)
            yield index, [self._masked(number, page) for number, page in enumerate(pages, index + 1)]
            if len(block) < RUN_BYTES:
                return
            index += len(pages)

    def sidecars(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Yield the suffix of each sidecar that holds data, and its content in blocks."""
        if "-wal" in self._sidecars:
            wal = self._sidecars["-wal"]
            yield "-wal", masked_wal(wal, self.page_size, self._masked, self._masker.traces.masked)
        if self._records:  # any other journal is left over from a finished transaction
            yield "-journal", self._journal(self._sidecars["-journal"])

    def _masked(self, number: int, page: bytes) -> bytes:
        whole = page.ljust(self.page_size, b"\0")
        if whole == self._image.page(number):
            return self._masker.current(number, whole)[: len(page)]
        return self._masker.other_version(number, whole)[: len(page)]

    def _journal(self, file: BinaryIO) -> Iterator[bytes]:
        """Yield the journal up to its last page to roll back."""
        position = 0
        for start, number in self._records:
            yield self._masker.traces.masked(_read_at(file, position, start + 4 - position))
            page = file.read(self.page_size)
            checksum, masked = number_at(file.read(4), 0), self._masked(number, page)
            shift = sum(masked[-200:0:-200]) - sum(page[-200:0:-200])
            yield masked + struct.pack(">I", (checksum + shift) & WORD)
            position = start + self.page_size + 8


def page_size_of_wal(file: BinaryIO) -> int:
    """Return the page size that a WAL's header states, or 0 if the file is no WAL."""
    header = _read_at(file, 0, WAL_HEADER)
    size = number_at(header, 8)
    return size if header.startswith(_WAL_MAGICS) and 512 <= size <= 1 << 16 and size.bit_count() == 1 else 0


def masked_wal(
    file: BinaryIO,
    page_size: int,
    mask_page: Callable[[int, bytes], bytes],
    mask_rest: Callable[[bytes], bytes],
) -> Iterator[bytes]:
    """Yield a WAL with each numbered page masked, and what follows its last whole frame too."""
    header = _read_at(file, 0, WAL_HEADER)
    yield header
    words = struct.Struct(f"{'>' if number_at(header, 0) & 1 else '<'}{page_size // 4}I")
    position, shift = len(header), (0, 0)
    frame_size = FRAME_HEADER + page_size
    while len(frame := _read_at(file, position, frame_size)) == frame_size:
        position += frame_size
        page = frame[FRAME_HEADER:]
        masked = mask_page(number_at(frame, 0), page)
        if masked != page or shift != (0, 0):
            # The checksum is linear, and also covers the first two words of the frame's header.
            differences = [
                new - old for new, old in zip(words.unpack(masked), words.unpack(page), strict=True)
            ]
            shift = checksum_of([0, 0, *differences], *shift)
        first, second = struct.unpack_from(">II", frame, 16)
        checksum = struct.pack(">II", (first + shift[0]) & WORD, (second + shift[1]) & WORD)
        yield frame[:16] + checksum + masked
    file.seek(position)
    yield from map(mask_rest, iter(partial(file.read, RUN_BYTES), b""))


def _journal_records(file: BinaryIO, page_size: int) -> Iterator[tuple[int, int]]:
    """Yield the position and page number of each record. They come in segments, each after its own header."""
    sector, size = number_at(_read_at(file, 20, 4), 0), file.seek(0, os.SEEK_END)
    position, record_size = 0, page_size + 8
    while 32 <= sector <= 1 << 16 and (header := _read_at(file, position, 12)).startswith(_JOURNAL_MAGIC):
        position += sector
        for _ in range(min(number_at(header, 8), (size - position) // record_size)):
            yield position, number_at(_read_at(file, position, 4), 0)
            position += record_size
        position += -position % sector


def _read_at(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)
