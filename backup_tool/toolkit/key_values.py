"""The key-value tables of VS Code and its forks, read by key range and never by scanning values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apsw

from backup_tool.sqlite.errors import describe, is_corruption
from backup_tool.sqlite.rows import Row, Table, Text, quote
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

_RANGE = "key >= CAST(? AS TEXT) AND key < CAST(? AS TEXT)"
_AFTER_EVERY_KEY = b"\xff\xff"


def key_match(key: str) -> Row:
    return {"key": Text.of(key)}


class KeyValues:
    """Reads one key-value table. A table that is absent reads as empty, and a corrupt row as missing."""

    def __init__(self, connection: apsw.Connection, name: str, on_corrupt: Callable[[str], object]) -> None:
        self.table = Table(connection, name)
        self.exists = {"key", "value"} <= set(self.table.columns)
        self._name, self._on_corrupt = quote(name), on_corrupt

    def get(self, key: str) -> bytes | None:
        """Return a value's bytes, whatever its storage class, or None for a NULL, as old builds left."""
        query = f"SELECT CAST(value AS BLOB) FROM {self._name} WHERE key = CAST(? AS TEXT)"
        return next((value for (value,) in self._select(query, Text.of(key))), None)

    def json_object(self, key: str) -> Json | None:
        return jsontext.parse_object(self.get(key))

    def row(self, key: str) -> Row | None:
        """Return the key and its value, with the value's storage class."""
        value = "iif(typeof(value) = 'text', CAST(value AS BLOB), value)"
        query = f"SELECT typeof(value), {value} FROM {self._name} WHERE key = CAST(? AS TEXT)"
        for kind, cell in self._select(query, Text.of(key)):
            return {"key": Text.of(key), "value": Text(cell) if kind == "text" else cell}
        return None

    def keys(self, prefix: str) -> list[str]:
        """Return keys in the order of the file, which is the fastest to read and roughly that of writing."""
        query = f"SELECT CAST(key AS BLOB) FROM {self._name} WHERE {_RANGE} ORDER BY +rowid"
        return [_text(key) for (key,) in self._select(query, *_bounds(prefix))]

    def each_key(self, prefix: str) -> Iterator[str]:
        """Yield keys in their own order, without holding them all."""
        query = f"SELECT CAST(key AS BLOB) FROM {self._name} WHERE {_RANGE}"
        return (_text(key) for (key,) in self._select(query, *_bounds(prefix)))

    def count(self, prefix: str) -> int:
        query = f"SELECT count(*) FROM {self._name} WHERE {_RANGE}"
        return next((count for (count,) in self._select(query, *_bounds(prefix))), 0)

    def sizes(self, prefix: str) -> dict[str, int]:
        """Return the length of each value that is not NULL, without reading the values."""
        query = (
            f"SELECT CAST(key AS BLOB), octet_length(value) FROM {self._name} WHERE {_RANGE} ORDER BY +rowid"
        )
        return {_text(key): size for key, size in self._select(query, *_bounds(prefix)) if size is not None}

    def items(self, prefix: str) -> Iterator[tuple[str, bytes]]:
        """Yield the values that are not NULL. A corrupt row ends this early, but `get` may find the rest."""
        query = f"SELECT CAST(key AS BLOB), CAST(value AS BLOB) FROM {self._name} WHERE {_RANGE}"
        return (
            (_text(key), value) for key, value in self._select(query, *_bounds(prefix)) if value is not None
        )

    def roll(self, prefix: str) -> bytes | None:
        """Join the keys and the sizes of their values in one string, to tell whether they have changed."""
        entry = "key || ':' || ifnull(octet_length(value), '')"
        query = f"SELECT CAST(group_concat({entry}) AS BLOB) FROM {self._name} WHERE {_RANGE}"
        return next((roll for (roll,) in self._select(query, *_bounds(prefix))), None)

    def keys_except(self, prefixes: Iterable[str]) -> Iterator[str]:
        query = f"SELECT CAST(key AS BLOB) FROM {self._name} WHERE {_RANGE}"
        start = b""
        for end, following in (*sorted(map(_bounds, prefixes)), (_AFTER_EVERY_KEY, b"")):
            yield from (_text(key) for (key,) in self._select(query, start, end))
            start = following

    def present(self, keys: Iterable[str]) -> list[str]:
        """Return those of these plain ASCII keys that have a value, in the order of the file."""
        query = f"""SELECT key FROM {self._name} WHERE key IN (SELECT value FROM json_each(?))
                    AND typeof(value) != 'null' ORDER BY +rowid"""
        return [key for (key,) in self._select(query, jsontext.dumps(list(keys)).decode())]

    def absent(self, keys: Sequence[str]) -> set[str]:
        """Return those of these keys that have no value. This is quicker than `present` if few are."""
        query = f"""SELECT json_group_array(wanted.value) FROM json_each(?) AS wanted WHERE NOT EXISTS (
            SELECT 1 FROM {self._name} AS t WHERE t.key = wanted.value AND typeof(t.value) != 'null')"""
        for (found,) in self._select(query, jsontext.dumps(keys).decode()):
            return set(jsontext.loads(found))
        return set(keys).difference(self.present(keys))

    def _select(self, query: str, *values: bytes | str) -> Iterator[tuple[Any, ...]]:
        if not self.exists:
            return
        try:
            yield from self.table.connection.execute(query, values)
        except apsw.Error as error:
            if not is_corruption(error):
                raise
            self._on_corrupt(describe(error))


def _bounds(prefix: str) -> tuple[bytes, bytes]:
    start = Text.of(prefix)
    return start, start[:-1] + bytes([start[-1] + 1])


def _text(key: bytes) -> str:
    return key.decode("utf-8", "surrogateescape")
