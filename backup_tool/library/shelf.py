"""A cache of values that are slow to work out. One that is out of date or garbled is simply not there."""

from collections.abc import Iterable, Mapping, Sequence

import apsw
from xxhash import xxh3_128

from backup_tool import __version__
from backup_tool.engine.context import Context
from backup_tool.library.cache import CacheFile, transaction

_SCHEMA = "CREATE TABLE shelf (kind TEXT, name TEXT, seal BLOB, value BLOB, PRIMARY KEY (kind, name))"


class Shelf:
    def __init__(self, context: Context) -> None:
        self._file = CacheFile(context, "chats", _SCHEMA, __version__)

    def get(self, kind: str, versions: Mapping[str, str]) -> dict[str, bytes]:
        """By name, the values that were put here under these versions."""
        query = "SELECT name, seal, ifnull(CAST(value AS BLOB), x'') FROM shelf WHERE kind = ?"
        rows = self._file.run(lambda database: list(database.execute(query, [kind])))
        return {
            name: value
            for name, seal, value in rows
            if name in versions and seal == _seal(kind, name, versions[name], value)
        }

    def put(self, kind: str, values: Iterable[tuple[str, str, bytes]]) -> None:
        """Each is a name, a version and a value."""
        rows = [(kind, name, _seal(kind, name, version, value), value) for name, version, value in values]
        self._write("REPLACE INTO shelf VALUES (?, ?, ?, ?)", rows)

    def drop(self, names: Iterable[str]) -> None:
        self._write("DELETE FROM shelf WHERE name = ?", [(name,) for name in names])

    def close(self) -> None:
        self._file.close()

    def _write(self, statement: str, rows: Sequence[tuple[str | bytes, ...]]) -> None:
        def write(database: apsw.Connection) -> None:
            with transaction(database):
                database.executemany(statement, rows)

        if rows:
            self._file.run(write)


def _seal(kind: str, name: str, version: str, value: bytes) -> bytes:
    seal = xxh3_128(ascii((kind, name, version)).encode())
    seal.update(value)
    return seal.digest()
