"""Reads another program's database without changing it or getting in its way.

On POSIX, closing any descriptor of a file drops all of this process's SQLite locks on it. So while
a database is open here, nothing else in chatbak may open its files.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import apsw

from backup_tool.errors import NoSpace
from backup_tool.sqlite.errors import CORRUPTION
from backup_tool.sqlite.layout import MAGIC
from backup_tool.sqlite.vfs import LOCK_BYTE, LOCK_BYTES, open_file
from backup_tool.system.disks import Reserve
from backup_tool.system.stamps import SIDECARS, current_stamp, pending_files, sidecar
from backup_tool.system.temporary import temporary_folder

Method = Literal["at-rest", "transaction", "file-copy"]

_BUSY_TIMEOUT_MS = 2000
_COPY_ATTEMPTS, _BEGIN_ATTEMPTS = 3, 1000
_BLOCK = 1 << 18
_SMALLEST_PAGE = 512
_FINE_TICK_NS, _COARSE_TICK_NS = 30_000_000, 2_000_000_000


class NotConsistent(apsw.BusyError):
    """This way of reading gives no consistent state of the database. The next one might."""


@dataclass(frozen=True)
class Source:
    """One consistent state of a database."""

    connection: apsw.Connection
    method: Method
    connect_again: Callable[[], apsw.Connection]
    """Opens a second connection, for another thread."""
    still_consistent: Callable[[], bool] = lambda: True
    """Call this after reading, in case an app has opened the database meanwhile. Once False, it stays so."""
    wal_frames: int | None = 0
    """How many frames of the WAL are a part of this state. None if SQLite would not tell."""


@dataclass(frozen=True)
class Scratch:
    """The folder in which a temporary copy of a database may be made."""

    folder: Path
    reserve: Reserve

    @contextmanager
    def file(self, size: int) -> Iterator[Path]:
        """Yield a path for a temporary copy, or raise `NotConsistent` if there is no room."""
        try:
            self.reserve.require(self.folder, size)
        except NoSpace as error:
            raise NotConsistent("there is no room for a temporary copy") from error
        with temporary_folder(self.folder) as folder:
            yield folder / "copy.db"


def ways_to_read(
    path: Path, scratch: Scratch | None, *, at_rest: bool = True
) -> list[AbstractContextManager[Source]]:
    """Return the ways to open `path`, least intrusive first. Those that copy it need `scratch`.

    Never pass an empty file: SQLite deletes the WAL beside one, even when it only reads.
    """
    ways: list[AbstractContextManager[Source]] = [_at_rest(path)] if at_rest else []
    ways.append(_in_transaction(path, scratch))
    if scratch:
        ways.append(_file_copy(path, scratch))
    return ways


@contextmanager
def open_gently(path: Path, scratch: Scratch | None, *, at_rest: bool = True) -> Iterator[Source]:
    """Open a database in the first of `ways_to_read` that works. An empty file reads as an empty database."""
    ways = ways_to_read(path, scratch, at_rest=at_rest) if path.stat().st_size else [_empty()]
    with ExitStack() as stack:
        for way in ways:
            try:
                source = stack.enter_context(way)
                break
            except apsw.Error as error:
                if isinstance(error, CORRUPTION) or way is ways[-1]:
                    raise
        yield source


def is_in_use(path: Path) -> bool:
    """Say whether another process holds any lock on a database, as even an idle one in WAL mode does.

    This asks the OS through SQLite's file layer. A connection would checkpoint the WAL as it closed.
    """
    locks = (apsw.SQLITE_LOCK_SHARED, apsw.SQLITE_LOCK_RESERVED, apsw.SQLITE_LOCK_EXCLUSIVE)
    try:
        with open_file(path, apsw.SQLITE_OPEN_READWRITE, locks):
            return False
    except apsw.Error as error:
        return isinstance(error, apsw.BusyError)


def is_database(path: str | Path, size: int) -> bool:
    """Say whether a file has SQLite's header. It is opened only if its size is a number of whole pages."""
    return size > 0 and size % _SMALLEST_PAGE == 0 and _start_of(path) == MAGIC


def may_be_database(path: Path) -> bool:
    """Say whether a file has SQLite's header, or cannot be read."""
    return _start_of(path) in (MAGIC, None)


def _start_of(path: str | Path) -> bytes | None:
    try:
        with open_file(path, apsw.SQLITE_OPEN_READONLY) as file:
            return file.xRead(len(MAGIC), 0)
    except (apsw.Error, UnicodeError):
        return None


@contextmanager
def _empty() -> Iterator[Source]:
    with closing(apsw.Connection(":memory:")) as connection:
        yield Source(connection, "at-rest", lambda: apsw.Connection(":memory:"))


def _connect(path: Path, query: str = "") -> apsw.Connection:
    uri = path.absolute().as_uri()
    if not uri.startswith("file:///"):  # SQLite wants a Windows share in the path, not as the authority
        uri = uri.replace("file://", "file:////", 1)
    connection = apsw.Connection(uri + query, apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(_BUSY_TIMEOUT_MS)
    return connection


def _begin_reading(connection: apsw.Connection) -> None:
    # writable_schema lets SQLite read a file that was cut short; the connection stays read-only.
    connection.execute("PRAGMA writable_schema = ON; BEGIN; PRAGMA schema_version").fetchall()


def _begin_at_known_frame(connection: apsw.Connection, path: Path) -> int | None:
    """Begin the read transaction again, between two commits, and return how much of the WAL it sees.

    SQLite keeps those frames, and the pages of the file that they do not replace, until it ends.
    """
    with closing(_connect(path)) as observer:
        for _ in range(_BEGIN_ATTEMPTS):
            connection.execute("COMMIT")
            version = observer.pragma("data_version")
            _begin_reading(connection)
            try:
                frames, copied = observer.wal_checkpoint("main", apsw.SQLITE_CHECKPOINT_NOOP)  # only counts
            except apsw.ReadOnlyError:
                return None
            if observer.pragma("data_version") == version and frames >= 0:
                # Once the file has them all, the app may start the WAL afresh under a reader.
                return frames if copied < frames else 0
    return None


@contextmanager
def _at_rest(path: Path) -> Iterator[Source]:
    """Read without locks, which leaves no trace. With no sidecar, the file is the whole database."""

    def state() -> tuple[str | None, bytes] | None:
        if any(os.path.lexists(sidecar(path, suffix)) for suffix in SIDECARS):
            return None
        with path.open("rb") as file:  # the header counts commits, in case the OS reports times late
            return current_stamp(path, database=True), file.read(100)

    before = state()
    if before is None:
        raise NotConsistent("the database is in use")
    was_opened = False

    def still_consistent() -> bool:
        nonlocal was_opened
        # A program that only reads takes its WAL away again, but a caller has acted on the first answer.
        was_opened = was_opened or state() != before
        return not was_opened

    _wait_for_next_tick(path)
    with closing(_connect(path, "?immutable=1")) as connection:
        try:
            _begin_reading(connection)
            yield Source(connection, "at-rest", lambda: _connect(path, "?immutable=1"), still_consistent)
        except CORRUPTION:
            if not still_consistent():
                raise NotConsistent("the database changed while it was read") from None
            raise


def _wait_for_next_tick(path: Path) -> None:
    """Wait until the file system's clock has moved on from the last write, so that another would show."""
    modified = path.stat().st_mtime_ns
    tick = _FINE_TICK_NS if modified % 1_000_000_000 else _COARSE_TICK_NS
    if 0 <= (age := time.time_ns() - modified) < tick:
        time.sleep((tick - age) / 1e9)


@contextmanager
def _in_transaction(path: Path, scratch: Scratch | None) -> Iterator[Source]:
    with closing(_connect(path)) as connection:
        _begin_reading(connection)
        if connection.pragma("journal_mode") == "wal":
            frames = _begin_at_known_frame(connection, path)
            yield Source(connection, "transaction", lambda: _connect(path), wal_frames=frames)
            return
    # In rollback mode a reader blocks the app's commits. So copy with no lock, and lock only to catch up.
    if scratch is None:
        raise NotConsistent("reading it in place would hold up its app")
    with scratch.file(path.stat().st_size) as spare:
        spare.touch()
        _mirror(path, spare)
        with closing(_connect(path)) as lock:
            _begin_reading(lock)
            if lock.pragma("journal_mode") == "wal":
                raise NotConsistent("its app changed the journal mode")
            _mirror(path, spare)
        with closing(_connect(spare)) as copy:
            _begin_reading(copy)
            yield Source(copy, "transaction", lambda: _connect(spare))


def _mirror(path: Path, spare: Path) -> None:
    """Write the blocks that differ. A read lock on the database lasts until this closes the file."""
    with path.open("rb", buffering=0) as source, spare.open("r+b") as target:
        size = os.fstat(source.fileno()).st_size
        while block := source.read(_BLOCK):
            if (held := target.read(len(block))) != block:
                target.seek(-len(held), os.SEEK_CUR)
                target.write(block)
            if source.tell() == LOCK_BYTE:  # Windows refuses to read the bytes that a waiting writer locks
                target.seek(source.seek(LOCK_BYTES, os.SEEK_CUR))
        target.truncate(size)


@contextmanager
def _file_copy(path: Path, scratch: Scratch) -> Iterator[Source]:
    """Let SQLite recover a copy. This is for an exclusive lock, a hot journal or a read-only folder."""
    for _ in range(_COPY_ATTEMPTS):
        before, pending = current_stamp(path, database=True), pending_files(path)
        _wait_for_next_tick(path)
        with scratch.file(path.stat().st_size + sum(s.st_size for s in pending.values())) as spare:
            try:
                shutil.copyfile(path, spare)
                for suffix in pending:
                    shutil.copyfile(sidecar(path, suffix), sidecar(spare, suffix))
            except FileNotFoundError:
                continue
            if current_stamp(path, database=True) == before:
                with closing(apsw.Connection(str(spare))) as copy:
                    _begin_reading(copy)
                    frames = _begin_at_known_frame(copy, spare) if copy.pragma("journal_mode") == "wal" else 0
                    yield Source(copy, "file-copy", lambda: _connect(spare), wal_frames=frames)
                return
    raise NotConsistent("the database is locked and keeps changing")
