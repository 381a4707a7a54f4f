"""Caches where each stored chunk is. The cache is rebuilt from the packs whenever it is absent or wrong."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import apsw
from xxhash import xxh3_64_digest

from backup_tool.errors import WriteFailed
from backup_tool.repo.blob import SPAN, Span
from backup_tool.repo.pack import read_chunks
from backup_tool.system import durable

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS packs (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS chunks (hash BLOB PRIMARY KEY, span BLOB, checksum BLOB) WITHOUT ROWID;
"""


class ChunkIndex:
    """Finds a chunk by its hash. Any failure reads as "not stored yet", which costs only space."""

    def __init__(self, path: Path, packs: Sequence[Path]) -> None:
        self._path, self._garbled = path, False
        database = _open(str(path), packs)
        if database is None:
            durable.discard(path)
            database = _open(str(path), packs) or _open("", packs)
        if database is None:
            raise WriteFailed(f"Cannot write {path} or a temporary file.", "Free some space and retry.")
        self._database = database

    def find(self, chunk_hash: bytes) -> Span | None:
        try:
            row = self._database.execute("SELECT span, checksum FROM chunks WHERE hash = ?", [chunk_hash]).get
            if row is None:
                return None
            if row[1] == xxh3_64_digest(chunk_hash + row[0]):
                return SPAN.unpack(row[0])
        except (apsw.Error, TypeError, UnicodeDecodeError):
            pass
        self._garbled = True
        return None

    def note(self, chunk_hash: bytes, span: Span) -> None:
        """Remember a chunk for this run. Later runs learn of it from its pack, if that is published."""
        with suppress(apsw.Error):
            _insert(self._database, chunk_hash, SPAN.pack(*span))

    def close(self) -> None:
        self._database.close(force=True)
        if self._garbled:
            durable.discard(self._path)


def _insert(database: apsw.Connection, chunk_hash: bytes, span: bytes) -> None:
    row = (chunk_hash, span, xxh3_64_digest(chunk_hash + span))
    database.execute("INSERT OR REPLACE INTO chunks VALUES (?, ?, ?)", row)


def _open(name: str, packs: Sequence[Path]) -> apsw.Connection | None:
    database = None
    try:
        database = apsw.Connection(name)
        database.execute(_SCHEMA).fetchall()
        with database:
            _catch_up(database, {path.name: path for path in packs})
        database.execute("BEGIN")  # never committed: see `note`
    except (apsw.Error, UnicodeDecodeError):
        if database:
            database.close(force=True)
        return None
    return database


def _catch_up(database: apsw.Connection, packs: dict[str, Path]) -> None:
    known = {name for (name,) in database.execute("SELECT name FROM packs")}
    if known - packs.keys():
        database.execute("DELETE FROM packs; DELETE FROM chunks")
        known.clear()
    for name in packs.keys() - known:
        with suppress(OSError):
            for chunk_hash, span in read_chunks(packs[name]):
                _insert(database, chunk_hash, span)
            database.execute("INSERT INTO packs VALUES (?)", [name])
