"""Edits an image with SQL, copy-on-write: the source is only read, and the changed pages are kept aside."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import apsw

from backup_tool.sqlite.image import Image
from backup_tool.sqlite.layout import Layout, number_at, with_checksum
from backup_tool.sqlite.vfs import VirtualFile, connect_to
from backup_tool.system import durable

_IN_MEMORY = 4 << 20
_TEMP = Path("a temporary file")
# Fields of the database's header.
_JOURNAL_MODE = slice(18, 20)
_CHANGE_COUNTER = slice(24, 28)
_VACUUM_MODE = slice(64, 68)
_VERSIONS = slice(92, 100)


class Overlay(VirtualFile):
    """An image and the edits made to it. Use it as a context manager.

    SQLite overwrites what it deletes, but copies that it left when it moved rows remain in unused parts of
    pages. Pass `image` through `scrub.Scrubber` to be rid of those.
    """

    def __init__(self, source: Image) -> None:
        self._source, self._page_size = source, source.page_size
        self.size = source.page_count * source.page_size
        self._slots: dict[int, int] = {}
        """Where in the spool each changed page is."""
        self._spool = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - closed by `__exit__`
        self._header = source.page(1)[:100]
        self._has_checksums = Layout(source).has_checksum(source.page(1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    @contextmanager
    def editing(self) -> Iterator[apsw.Connection]:
        """Give a transaction with no triggers or cascades. It has no rollback: an error ruins the overlay."""
        with connect_to(self, "", apsw.SQLITE_OPEN_READWRITE) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
            connection.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 0)
            connection.execute(
                """PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
                PRAGMA ignore_check_constraints = ON; BEGIN"""
            ).fetchall()
            yield connection
            connection.execute("COMMIT")

    @property
    def image(self) -> Image:
        """The image with the edits that have been committed."""
        return Image(self._page_size, self.size // self._page_size, self._read)

    @property
    def changed_pages(self) -> list[int]:
        """The numbers of the pages that SQLite has written."""
        return sorted(self._slots)

    def _read(self, first: int, count: int) -> list[bytes]:
        if first + count <= self._source.page_count and self._slots.keys().isdisjoint(
            range(first, first + count)
        ):
            return self._source.read(first, count)
        in_source = max(0, min(count, self._source.page_count + 1 - first))
        pages = self._source.read(first, in_source) if in_source else []
        pages += [bytes(self._page_size)] * (count - len(pages))
        for number in filter(self._slots.__contains__, range(first, first + count)):
            self._spool.seek(self._slots[number])
            pages[number - first] = self._spool.read(self._page_size)
        return pages

    def xRead(self, amount: int, offset: int) -> bytes:  # noqa: N802
        index, start = divmod(offset, self._page_size)
        page = bytearray(self._read(index + 1, 1)[0])
        if index == 0:
            # SQLite must use no WAL here, and must not move pages to shrink the file.
            page[_JOURNAL_MODE] = b"\1\1"
            if number_at(self._header, 52):
                page[_VACUUM_MODE] = b"\0\0\0\1"
        return bytes(page[start : start + amount])

    def xWrite(self, data: bytes, offset: int) -> None:  # noqa: N802
        page = bytearray(data)
        if offset == 0:
            for field in (_JOURNAL_MODE, _CHANGE_COUNTER, _VACUUM_MODE, _VERSIONS):
                page[field] = self._header[field]
        number = offset // self._page_size + 1
        with durable.writing(_TEMP):
            self._spool.seek(self._slots.setdefault(number, len(self._slots) * self._page_size))
            self._spool.write(with_checksum(bytes(page)) if self._has_checksums else page)
        self.size = max(self.size, offset + len(page))
