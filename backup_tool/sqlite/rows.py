"""Reads and writes rows exactly: each value keeps its storage class, and text keeps its bytes."""

import base64
import codecs
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import apsw
from blake3 import blake3


class Text(bytes):
    """A TEXT value. It stays bytes because apps store text that is not valid UTF-8."""

    __slots__ = ()

    @classmethod
    def of(cls, text: str) -> "Text":
        try:
            return cls(text.encode("utf-8", "surrogateescape"))
        except UnicodeEncodeError:
            return cls(text.encode("utf-8", "surrogatepass"))

    def __str__(self) -> str:
        return self.decode("utf-8", "surrogateescape")


Cell = int | float | bytes | None
Row = Mapping[str, Cell]
ROWID = "_rowid_"
TableKind = Literal["table", "virtual", "shadow"]
"""A virtual table, such as a full-text index, keeps its data in shadow tables that it makes itself."""
_NOT_SQLITES = "name NOT LIKE 'sqlite!_%' ESCAPE '!'"


def row_digest(row: Row) -> str:
    """Return a digest of a row's names, types and values. Undo journals store it."""
    digest = blake3()
    for name in sorted(row):
        cell = row[name]
        data = cell if isinstance(cell, bytes) else repr(cell).encode()
        digest.update(f"{name}\0{type(cell).__name__}\0{len(data)}\0".encode())
        digest.update(data)
    return digest.hexdigest(16)


def digest_of_rows(rows: Iterable[Row | None]) -> int:
    """Return a digest that does not depend on the order of the rows. It is 0 if there are none."""
    return sum(int(row_digest(row), 16) for row in rows if row)


def is_same_row(first: Row, second: Row) -> bool:
    """Compare types too, as equal bytes can be a text in one row and a blob in the other."""
    return first == second and all(type(cell) is type(second[name]) for name, cell in first.items())


def pick(row: Row | None, columns: Iterable[str]) -> Row | None:
    """Return only these columns of a row, if there is a row."""
    return {name: row.get(name) for name in columns} if row else row


def row_size(row: Row) -> int:
    return sum(len(cell) if isinstance(cell, bytes) else 8 for cell in row.values())


def row_to_json(row: Row) -> dict[str, Any]:
    def encode(cell: Cell) -> Any:
        if isinstance(cell, Text):
            return str(cell)
        if isinstance(cell, bytes):
            return {"blob": base64.b64encode(cell).decode()}
        return {"real": cell.hex()} if isinstance(cell, float) else cell

    return {name: encode(cell) for name, cell in row.items()}


def row_from_json(encoded: Mapping[str, Any]) -> Row:
    def decode(value: Any) -> Cell:
        if isinstance(value, dict):
            return base64.b64decode(value["blob"]) if "blob" in value else float.fromhex(value["real"])
        return Text.of(value) if isinstance(value, str) else value

    return {name: decode(value) for name, value in encoded.items()}


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def from_schema(connection: apsw.Connection, query: str, *values: str) -> list[str]:
    """Return the names or statements that a query of the schema gives. Unlike rows, they must be text."""
    with suppress(UnicodeDecodeError):
        cells = [cell for (cell,) in connection.execute(query, values)]
        if all(isinstance(cell, str) for cell in cells):  # SQLite itself overlooks a blob in their place
            return cells
    raise apsw.CorruptError("its schema is garbled")


def table_names(connection: apsw.Connection) -> list[str]:
    """Return the names of all tables but SQLite's own, in the order in which they were created."""
    return from_schema(connection, f"SELECT name FROM sqlite_schema WHERE type = 'table' AND {_NOT_SQLITES}")


def tables_of_kind(connection: apsw.Connection, *kinds: TableKind) -> list[str]:
    """Return the names of the tables of these kinds, sorted, without SQLite's own."""
    query = f"SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = ? AND {_NOT_SQLITES}"
    return sorted(name for kind in kinds for name in from_schema(connection, query, kind))


@dataclass(frozen=True)
class Schema:
    """The statements and settings that make an empty database like another one."""

    statements: tuple[str, ...]
    user_version: int
    auto_vacuum: int

    @classmethod
    def of(cls, connection: apsw.Connection) -> "Schema":
        query = f"""SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL AND {_NOT_SQLITES}
                    AND tbl_name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')
                    ORDER BY type != 'table', rowid"""
        statements = tuple(from_schema(connection, query))
        return cls(statements, connection.pragma("user_version"), connection.pragma("auto_vacuum"))

    def create(self, connection: apsw.Connection) -> None:
        connection.pragma("auto_vacuum", self.auto_vacuum)
        connection.pragma("user_version", self.user_version)
        connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)  # saved SQL must not reach other files
        for statement in self.statements:
            connection.execute(statement)


class Table:
    """One table. A `match` picks the rows whose columns equal the given values."""

    def __init__(self, connection: apsw.Connection, name: str) -> None:
        self.connection, self.name = connection, name
        self._quoted = quote(name)

    @cached_property
    def columns(self) -> list[str]:
        """The names of the columns, or none if the table does not exist."""
        return from_schema(self.connection, "SELECT name FROM pragma_table_info(?)", self.name)

    @cached_property
    def required_columns(self) -> set[str]:
        query = 'SELECT name FROM pragma_table_info(?) WHERE "notnull" AND dflt_value IS NULL'
        return set(from_schema(self.connection, query, self.name))

    @cached_property
    def unique_columns(self) -> list[str]:
        """The columns that identify a row: the primary key, or else the first unique index."""
        primary = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        index = 'SELECT name FROM pragma_index_list(?) WHERE "unique" AND NOT partial'
        unique = f"SELECT name FROM pragma_index_info(({index})) WHERE name NOT NULL"
        found = from_schema(self.connection, primary, self.name)
        return found or from_schema(self.connection, unique, self.name)

    @cached_property
    def has_rowid(self) -> bool:
        query = "SELECT 1 FROM pragma_table_list(?) WHERE type = 'table' AND NOT wr"
        return self.connection.execute(query, [self.name]).get is not None

    @cached_property
    def encoding(self) -> str:
        """The codec of the database's text, which is that of the bytes in a `Text`."""
        return codecs.lookup(self.connection.pragma("encoding")).name

    @cached_property
    def _selection(self) -> str:
        pair = "typeof({0}) = 'text', iif(typeof({0}) = 'text', CAST({0} AS BLOB), {0})"
        pairs = (pair.format(quote(column)) for column in self.columns)
        return f"{', '.join(pairs)} FROM {self._quoted}"

    def narrowed(self, *columns: str) -> "Table":
        """Return this table with only those of these columns that it has, as reading fewer is quicker."""
        table = Table(self.connection, self.name)
        table.columns = [column for column in self.columns if column in columns]
        return table

    def select(self, condition: str = "1", values: Sequence[Cell] = ()) -> Iterator[Row]:
        return self._rows(f"SELECT {self._selection} WHERE {condition}", values, self.columns)

    def numbered(
        self, condition: str = "1", values: Sequence[Cell] = (), *, newest_first: bool = False
    ) -> Generator[Row, None, None]:
        """Yield what `select` does. If the table has rowids, they give the order, and the column `ROWID`."""
        if not self.has_rowid:
            return self._rows(f"SELECT {self._selection} WHERE {condition}", values, self.columns)
        order = f"{ROWID} DESC" if newest_first else ROWID
        query = f"SELECT 0, {ROWID}, {self._selection} WHERE {condition} ORDER BY {order}"
        return self._rows(query, values, [ROWID, *self.columns])

    def values(self) -> Iterator[object]:
        """Yield every row in a form that is quick to make, and only good for comparing."""
        return iter(self.connection.execute(f"SELECT {self._selection}") if self.columns else ())

    def values_between(self, ranges: Sequence[tuple[int, int]]) -> Iterator[object]:
        """Yield what `values` does, of the rows from the first to the last rowid of each range."""
        query = f"SELECT {ROWID}, {self._selection} WHERE {ROWID} BETWEEN ? AND ?"
        return self.connection.executemany(query, ranges)

    def _rows(self, query: str, values: Sequence[Cell], names: list[str]) -> Generator[Row, None, None]:
        if not self.columns:
            return
        for found in self.connection.execute(query, values):
            cells = zip(names, found[::2], found[1::2], strict=True)
            yield {name: Text(cell) if is_text else cell for name, is_text, cell in cells}

    def find(self, match: Row) -> Iterator[Row]:
        return self.select(_equalities(match, " AND ") or "1", list(match.values()))

    def get(self, match: Row) -> Row | None:
        return next(self.find(match), None)

    def key_of(self, row: Row) -> Row:
        return {column: row.get(column) for column in self.unique_columns}

    def identity_of(self, row: Row) -> Row:
        """Return the match that picks a row which came from `numbered`."""
        return {ROWID: row.get(ROWID)} if self.has_rowid else self.key_of(row)

    def fit(self, row: Row) -> Row:
        """Return the row without the columns that this table lacks."""
        return {name: cell for name, cell in row.items() if name in self.columns}

    def put(self, match: Row, row: Row) -> None:
        """Update the matching row, or insert one."""
        # Not REPLACE, which would cascade to other tables and reset the columns that `row` lacks.
        update = f"UPDATE {self._quoted} SET {_equalities(row, ', ')} WHERE {_equalities(match, ' AND ')}"
        self.connection.execute(update, [*row.values(), *match.values()])
        if not self.connection.changes():
            self.insert(row, "ABORT")

    def insert(self, row: Row, on_conflict: str) -> None:
        names, marks = ", ".join(map(quote, row)), ", ".join(_placeholders(row.values()))
        statement = f"INSERT OR {on_conflict} INTO {self._quoted} ({names}) VALUES ({marks})"
        self.connection.execute(statement, list(row.values()))

    def delete(self, match: Row) -> None:
        statement = f"DELETE FROM {self._quoted} WHERE {_equalities(match, ' AND ')}"
        self.connection.execute(statement, list(match.values()))

    def plain_definition(self) -> str:
        """Return a CREATE TABLE with no types, which could convert a value, and no collations of the app."""
        parts = list(map(quote, self.columns))
        if self.unique_columns and set(self.unique_columns) <= set(self.columns):
            parts.append(f"UNIQUE ({', '.join(map(quote, self.unique_columns))})")
        return f"CREATE TABLE {self._quoted} ({', '.join(parts)})"

    def is_empty(self) -> bool:
        return (
            not self.columns or self.connection.execute(f"SELECT 1 FROM {self._quoted} LIMIT 1").get is None
        )


def _placeholders(cells: Iterable[Cell]) -> Iterator[str]:
    return ("CAST(? AS TEXT)" if isinstance(cell, Text) else "?" for cell in cells)


def _equalities(row: Row, joint: str) -> str:
    return joint.join(
        f"{quote(n)} = {mark}" for n, mark in zip(row, _placeholders(row.values()), strict=True)
    )


RowTest = Callable[[str, Row], bool]
"""Takes a table's name and a row."""
