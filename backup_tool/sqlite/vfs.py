"""Uses SQLite's file layer, its VFS: to stream a backup, to read an image in place, and to lock files."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import apsw

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a length, and returns fewer bytes only at the end."""

_STEP_BYTES = 1 << 20
LOCK_BYTE, LOCK_BYTES = 1 << 30, 512
"""SQLite takes its locks on these bytes, and never writes the page that holds them."""


@contextmanager
def open_file(path: str | Path, mode: int, locks: Iterable[int] = ()) -> Iterator[apsw.VFSFile]:
    """Open a file as SQLite does, and hold these locks on it. Raise `apsw.BusyError` if one is taken.

    Closing it leaves this process's other locks on the file in place, which a plain `close` would drop.
    """
    file = apsw.VFSFile("", str(path), [apsw.SQLITE_OPEN_MAIN_DB | mode, 0])
    try:
        for level in locks:
            file.xLock(level)
        yield file
    finally:
        with suppress(apsw.Error):  # Windows may take its time over the locks of a file that is just closed
            file.xUnlock(apsw.SQLITE_LOCK_NONE)
        file.xClose()


def backup_pages(source: apsw.Connection) -> Iterator[tuple[int, list[bytes]]]:
    """Run SQLite's backup API and yield (index of the first page, consecutive pages).

    Every page comes exactly once, but not in order. The source must hold a read transaction, or
    each commit by another process would restart the backup.
    """
    page_size: int = source.pragma("page_size")
    sink = _Sink()
    with connect_to(sink, "", apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE) as target:
        target.execute(
            f"PRAGMA page_size={page_size}; PRAGMA journal_mode=OFF; PRAGMA cache_size=16"
        ).fetchall()
        with target.backup("main", source, "main") as backup:
            while not backup.done:
                backup.step(_STEP_BYTES // page_size)
                yield from _runs(sink.take(), page_size)
    if sink.size > LOCK_BYTE:
        yield LOCK_BYTE // page_size, [bytes(page_size)]


@contextmanager
def open_image(read_at: ReadAt, size: int) -> Iterator[apsw.Connection]:
    """Open bytes from anywhere as a read-only database."""
    with connect_to(_Image(read_at, size), "?immutable=1", apsw.SQLITE_OPEN_READONLY) as connection:
        connection.pragma("writable_schema", True)  # lets SQLite read a file that was cut short
        yield connection


def _runs(pages: dict[int, bytes], page_size: int) -> Iterator[tuple[int, list[bytes]]]:
    """Group pages, which are given by offset, into runs of consecutive ones."""
    for _, group in itertools.groupby(enumerate(sorted(pages)), lambda pair: pair[1] - pair[0] * page_size):
        offsets = [offset for _, offset in group]
        yield offsets[0] // page_size, [pages[offset] for offset in offsets]


class VirtualFile:
    """A file that only one connection ever sees, so locking and syncing mean nothing."""

    size = 0

    def xFileSize(self) -> int:
        return self.size

    def xFileControl(self, _operation: int, _pointer: int) -> bool:
        return False

    def xCheckReservedLock(self) -> bool:
        return False

    def xSectorSize(self) -> int:
        return 512

    def xDeviceCharacteristics(self) -> int:
        return 0

    def _do_nothing(self, *_: int) -> None:
        pass

    xLock = xUnlock = xSync = xTruncate = xClose = _do_nothing  # noqa: N815


class _Sink(VirtualFile):
    def __init__(self) -> None:
        self._pages: dict[int, bytes] = {}

    def take(self) -> dict[int, bytes]:
        pages, self._pages = self._pages, {}
        if pages:
            last = max(pages)
            self.size = max(self.size, last + len(pages[last]))
        return pages

    def xWrite(self, data: bytes, offset: int) -> None:
        self._pages[offset] = bytes(data)

    def xRead(self, _amount: int, _offset: int) -> bytes:
        return b""


class _Image(VirtualFile):
    def __init__(self, read_at: ReadAt, size: int) -> None:
        self._read_at, self.size = read_at, size

    def xRead(self, amount: int, offset: int) -> bytes:
        return self._read_at(offset, amount)


class _Vfs(apsw.VFS):
    NAME = "chatbak"

    def __init__(self) -> None:
        super().__init__(self.NAME, base="")
        self.waiting: dict[str, VirtualFile] = {}
        self.numbers = itertools.count()

    def xFullPathname(self, name: str) -> str:
        return name

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xOpen(self, name: Any, flags: Any) -> Any:
        if name is None:  # a temporary file for sorting
            return apsw.VFSFile("", name, flags)
        flags[1] = flags[0]
        return self.waiting.pop(name.filename())


_vfs = cache(_Vfs)


def connect_to(file: VirtualFile, query: str, flags: int) -> closing[apsw.Connection]:
    """Open a virtual file as a database. `query` is that of its URI."""
    vfs = _vfs()
    name = f"virtual-{next(vfs.numbers)}"
    vfs.waiting[name] = file
    return closing(apsw.Connection(f"file:{name}{query}", flags | apsw.SQLITE_OPEN_URI, vfs.NAME))
