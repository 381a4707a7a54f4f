"""The library's caches: SQLite files that are rebuilt whenever they are damaged or of another version."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import apsw
import zstandard
from xxhash import xxh3_128, xxh32_intdigest

from backup_tool import __version__
from backup_tool.engine.context import Context
from backup_tool.errors import NoSpace, RepositoryBusy, WriteFailed
from backup_tool.system import durable
from backup_tool.system.stamps import SIDECARS, sidecar

_T = TypeVar("_T")
# One flipped bit can make SQLite miss a table, break a constraint or take the file for read-only.
_DAMAGE = (apsw.Error, UnicodeDecodeError, zstandard.ZstdError)
_NOT_DAMAGE = (apsw.BusyError, apsw.CantOpenError, apsw.IOError, apsw.FullError)
_OUT_OF_REACH = (apsw.CantOpenError, apsw.ReadOnlyError, apsw.IOError, apsw.FullError, WriteFailed, NoSpace)
_VALUES = "CREATE TABLE cached (kind TEXT, name TEXT, checksum BLOB, value BLOB, PRIMARY KEY (kind, name))"
_LAYOUT = 2
"""Raise it when a cached value changes its form."""
_HANDOVERS = "hand-over"
_PAUSE, _PAUSES_BEFORE_SAYING, _PAUSES_AT_MOST = 0.02, 100, 30_000


class CacheFile:
    """One cache file, which is opened on first use."""

    def __init__(self, context: Context, name: str, schema: str, version: str) -> None:
        self.path = _folder(context) / f"{name}.sqlite"
        self._progress, self._schema = context.progress, schema
        self._version = xxh32_intdigest(f"{version}{schema}".encode()) >> 1
        self._connection: apsw.Connection | None = None

    def run(self, work: Callable[[apsw.Connection], _T]) -> _T:
        """Call `work` with the database, and return its result.

        If the file is damaged, `work` starts again on a new one. If it cannot be written, on a temporary one.
        """
        try:
            try:
                return work(self._connection or self._open())
            except _NOT_DAMAGE:
                raise
            except _DAMAGE:
                self._remove()
                return work(self._open())
        except _OUT_OF_REACH as error:
            self._progress.notice(
                f"The cache in {self.path.parent} cannot be saved, so this is slow: {error}"
            )
            return self._run_without_keeping(work)
        except apsw.BusyError as error:
            raise RepositoryBusy(
                f"Another chatbak is updating {self.path}.", "Try again when it has finished."
            ) from error

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _run_without_keeping(self, work: Callable[[apsw.Connection], _T]) -> _T:
        self.close()
        self._connection = apsw.Connection("")  # a temporary file that SQLite deletes
        try:
            self._connection.execute(self._schema)
            return work(self._connection)
        except (apsw.FullError, apsw.IOError, apsw.CantOpenError) as error:
            raise NoSpace(
                f"There is no room for the cache in {self.path.parent}, or in the temporary folder.",
                "Free some space and retry.",
            ) from error

    def _open(self) -> apsw.Connection:
        durable.make_folders(self.path.parent)
        connection = self._connection = apsw.Connection(str(self.path))
        connection.set_busy_handler(self._wait)
        # What is deleted is overwritten, as it may be a chat that the user wants gone.
        connection.execute("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL").fetchall()
        if connection.pragma("user_version") not in (0, self._version):
            self._remove()
            return self._open()
        if not connection.pragma("user_version"):
            with suppress(apsw.BusyError):  # another process is doing just this
                connection.pragma("journal_mode", "WAL")
            with transaction(connection):
                if not connection.pragma("user_version"):
                    connection.execute(self._schema)
                    connection.pragma("user_version", self._version)
        return connection

    def _wait(self, pauses: int) -> bool:
        if pauses == _PAUSES_BEFORE_SAYING:
            self._progress.notice("Waiting for another chatbak that is updating the index.")
        time.sleep(_PAUSE)
        return pauses < _PAUSES_AT_MOST

    def _remove(self) -> None:
        self.close()
        for path in (*(sidecar(self.path, suffix) for suffix in SIDECARS), self.path):
            durable.remove(path)


class ValueCache:
    """Caches values that are slow to work out, each under a kind, a name and a version."""

    def __init__(self, context: Context) -> None:
        self._file = CacheFile(context, "chats", _VALUES, f"{__version__} {_LAYOUT}")

    def get(self, kind: str, versions: Mapping[str, str]) -> dict[str, bytes]:
        """Return by name the values that have these versions. One that is stale or corrupt is left out."""
        query = "SELECT name, checksum, ifnull(CAST(value AS BLOB), x'') FROM cached WHERE kind = ?"
        rows = self._file.run(lambda database: list(database.execute(query, [kind])))
        return {
            name: value
            for name, checksum, value in rows
            if name in versions and checksum == _checksum(kind, name, versions[name], value)
        }

    def put(self, kind: str, values: Iterable[tuple[str, str, bytes]]) -> None:
        """Save each name, version and value."""
        rows = [(kind, name, _checksum(kind, name, version, value), value) for name, version, value in values]
        self._write("REPLACE INTO cached VALUES (?, ?, ?, ?)", rows)

    def drop(self, names: Iterable[str]) -> None:
        self._write("DELETE FROM cached WHERE name = ?", [(name,) for name in names])

    def close(self) -> None:
        self._file.close()

    def _write(self, statement: str, rows: Sequence[tuple[str | bytes, ...]]) -> None:
        def write(database: apsw.Connection) -> None:
            with transaction(database):
                database.executemany(statement, rows)

        if rows:
            self._file.run(write)


def _checksum(kind: str, name: str, version: str, value: bytes) -> bytes:
    checksum = xxh3_128(ascii((kind, name, version)).encode())
    checksum.update(value)
    return checksum.digest()


def remove_caches(context: Context) -> None:
    """Remove the lists, the search index and the hand-over files, which could still hold a chat's words.

    Those of other repositories go too: one that was moved, or used just once, has read the same chats.
    """
    for pattern in ("*/*.sqlite*", f"*/{_HANDOVERS}/*"):
        for path in sorted(_folder(context).parent.glob(pattern), reverse=True):  # each after its sidecars
            durable.remove(path)


def remove_handovers(context: Context) -> None:
    for path in handover_folder(context).glob("*"):
        durable.remove(path)


def handover_folder(context: Context) -> Path:
    return _folder(context) / _HANDOVERS


def _folder(context: Context) -> Path:
    return context.cache_path / "library" / context.run_folder.name


@contextmanager
def transaction(connection: apsw.Connection) -> Iterator[None]:
    """Run a transaction that takes the write lock at once, so that what it reads cannot change."""
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        connection.execute("COMMIT")
    finally:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
