"""Takes some chats out of a database that others share, and carries them over into another version of it."""

import json
import re
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import apsw

from backup_tool.engine.privacy import documents
from backup_tool.engine.privacy.owners import LONGEST_NAME, Owners, Whose, digest, link_of, lists_chats
from backup_tool.engine.privacy.stored_rows import RowPlace, place_of
from backup_tool.sqlite.rows import ROWID, Cell, Row, Table, Text, quote
from backup_tool.sqlite.salvage import UNREADABLE

_TABLES = """SELECT name, type FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual')
             AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"""
_TEXT_INDEXES = """SELECT name, sql FROM sqlite_schema WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING%fts%'
                   AND sql NOT LIKE '%fts5vocab%' AND sql NOT LIKE '%fts4aux%' """
_NO_CONTENT = re.compile(r"""content\s*=\s*(?:''|"")""", re.IGNORECASE)
_OTHER_CONTENT = re.compile(r"\bcontent\s*=", re.IGNORECASE)
_HASH_AT_END = re.compile(r"[0-9a-f]{64}$")


def is_content_hash(key: str) -> bool:
    return bool(_HASH_AT_END.search(key))


def row_mark(table: str, key: Row) -> int:
    """Return the number by which a row is known among those that chats use without being named in it."""
    return digest(table, *(_as_text(key[column]) for column in sorted(key)))


@dataclass(frozen=True)
class SharedRows:
    """Finds the rows of the chats that go, in any database, by their keys and their id columns."""

    owners: Owners
    used_by_going: Collection[int] = ()
    used_by_staying: Container[int] = ()

    @cached_property
    def criteria(self) -> object:
        """A value that changes whenever something new has become known of what goes."""
        owners = self.owners
        return (
            frozenset(owners.going),
            frozenset(owners.prompts),
            owners.projects.digests,
            len(self.used_by_going),
        )

    def take_out(self, connection: apsw.Connection, places: set[RowPlace] | None = None) -> list[RowPlace]:
        """Delete those rows and their entries in lists, among all or at `places`. Return what changed."""
        changed: list[RowPlace] = []
        rows = self._within(connection)
        for table in _tables(connection):
            rowids = None if places is None else [rowid for name, rowid in places if name == table.name]
            for identity, rest in list(rows._edits(table, rowids if table.has_rowid else None)):
                changed.append(place_of(table, identity))
                if rest is None:
                    table.delete(identity)
                else:
                    table.put(identity, rest)
        if changed:
            rebuild_indexes(connection)
        return changed

    def take_out_unclaimed(self, connection: apsw.Connection) -> None:
        """Delete the content under a hash that no chat which stays is known to use."""
        for table in _tables(connection):
            for identity, fields in list(_names_in_rows(table, None)):
                key = ":".join(fields[column] for column in table.unique_columns)
                is_claimed = Whose.STAYS in (self.owners.of_name(key), self.owners.of_fields(fields))
                if is_content_hash(key) and not (
                    is_claimed or _mark_of(table, fields) in self.used_by_staying
                ):
                    table.delete(identity)

    def rows_left_in(self, table: Table) -> Iterator[Row]:
        """Yield the rows as `take_out` would leave them, without writing."""
        names, rows = _naming_columns(table), self._within(table.connection)
        for row in table.select():
            whose = rows._whose(table, {name: _as_text(row[name]) for name in names})
            if whose is Whose.STAYS:
                yield row
            elif whose is Whose.UNKNOWN and (rest := rows.rest_of(row)):
                yield rest

    def are_in(self, connection: apsw.Connection) -> bool:
        """Say whether a database holds anything of those chats."""
        return any(next(self._edits(table), None) for table in _tables(connection))

    def have_room(self, current: apsw.Connection, target: apsw.Connection) -> bool:
        """Say whether `target` has every table and column in which `current` holds those chats."""
        rows = self._within(current)
        return all(
            set(table.columns) <= set(Table(target, table.name).columns)
            for table in _tables(current)
            if next(rows._edits(table), None)
        )

    def carry_over(self, current: apsw.Connection, target: apsw.Connection, *, is_corrupt: bool) -> None:
        """Make those chats in `target` what they are in `current`. From a corrupt one, only add to them."""
        # Blobs stay in `target`, as a chat that only it has may use them too.
        rows = self._within(current)
        is_changed = not is_corrupt and bool(SharedRows(rows.owners).take_out(target))
        tolerated = UNREADABLE if is_corrupt else ()
        for table in _tables(current):
            other = Table(target, table.name)
            if not other.columns:
                continue
            with suppress(*tolerated):
                for identity, rest in rows._edits(table):
                    row = other.fit(table.get(identity) or {})
                    if rest is not None and table.unique_columns:
                        row = rows.row_with_entries_of(row, other.get(table.key_of(row))) or row
                    other.insert(row, "REPLACE")
                    is_changed = True
                for row in self._used_by_both(table):
                    other.insert(other.fit(row), "IGNORE")
        if is_changed:
            rebuild_indexes(target)

    def is_of_a_staying_chat(self, row: Row) -> bool:
        """Say whether a row belongs to a chat that stays. It is kept whole, even if it names the others."""
        fields = {name: _as_text(cell) for name, cell in row.items() if name == "key" or link_of(name)}
        return Whose.STAYS in (self.owners.of_name(fields.get("key", "")), self.owners.of_fields(fields))

    def rest_of(self, row: Row) -> Row | None:
        """Return a row that names no chat itself, less the entries in its cells. None if it goes whole."""
        rest: dict[str, Cell] = dict(row)
        for name, cell in row.items():
            if isinstance(cell, bytes) and (isinstance(cell, Text) or documents.looks_like_json(cell)):
                kept = documents.without_entries(cell, self.owners)
                if kept is None:
                    return None
                rest[name] = type(cell)(kept)
        return rest

    def row_with_entries_of(self, current: Row, row: Row | None) -> Row | None:
        """Return `row` with the entries of the chats that go as they are in the cells of `current`."""
        rest = self.rest_of(current)
        if rest is None or rest == current:
            return row if rest else current
        joined: dict[str, Cell] = dict(row or current)
        for name, cell in current.items():
            if isinstance(cell, bytes) and rest[name] != cell:
                other = row.get(name) if row else None
                data = documents.with_entries_of(
                    cell, other if isinstance(other, bytes) else None, self.owners
                )
                joined[name] = type(cell)(data or b"")
        return joined

    def _within(self, connection: apsw.Connection) -> "SharedRows":
        """Add the projects' chats that only this database still has, as a search index outlives them."""
        if self.owners.projects:
            with suppress(*UNREADABLE):
                lists = (table for table in _tables(connection) if lists_chats(table.columns))
                records = (fields for table in lists for _, fields in _names_in_rows(table, None))
                return replace(self, owners=self.owners.with_ids_of(records))
        return self

    def _edits(
        self, table: Table, rowids: list[int | None] | None = None
    ) -> Iterator[tuple[Row, Row | None]]:
        """Yield the rowid or key of each row that has to change, and what is left of that row."""
        for identity, fields in _names_in_rows(table, rowids):
            whose = self._whose(table, fields)
            if whose is Whose.STAYS:
                continue
            if whose is Whose.GOES:
                yield identity, None
            elif (row := table.get(identity)) and (rest := self.rest_of(row)) != row:
                yield identity, rest

    def _used_by_both(self, table: Table) -> Iterator[Row]:
        """Yield the rows that are used both by chats that go and by chats that stay."""
        if not self.used_by_going:
            return
        for identity, fields in _names_in_rows(table, None):
            mark = _mark_of(table, fields)
            if mark in self.used_by_going and mark in self.used_by_staying:
                yield from table.find(identity)

    def _whose(self, table: Table, fields: dict[str, str]) -> Whose:
        mark = _mark_of(table, fields)
        if mark in self.used_by_staying:
            return Whose.STAYS
        key = ":".join(fields[column] for column in table.unique_columns)
        whose = self.owners.of_name(key)
        if whose is Whose.UNKNOWN:
            whose = self.owners.of_fields(fields)
        if whose is not Whose.UNKNOWN:
            return whose
        if mark in self.used_by_going or key in self.owners.projects:
            return Whose.GOES
        return Whose.STAYS if is_content_hash(key) else whose  # content under its hash is no list


def rebuild_indexes(connection: apsw.Connection) -> None:
    """Rid full-text indexes, and the samples that ANALYZE keeps, of the words of rows that have changed."""
    for name, sql in [*connection.execute(_TEXT_INDEXES)]:
        command = "delete-all" if _NO_CONTENT.search(sql) else "rebuild"
        connection.execute(f"INSERT INTO {quote(name)} ({quote(name)}) VALUES (?)", [command])
    if Table(connection, "sqlite_stat4").columns:
        connection.execute("DELETE FROM sqlite_stat4")


def text_indexes(connection: apsw.Connection) -> list[str]:
    return [name for name, _ in connection.execute(_TEXT_INDEXES)]


def merge_indexes(connection: apsw.Connection) -> None:
    """Rid full-text indexes of the words of rows that the app has deleted. A second call changes nothing."""
    for name in text_indexes(connection):
        with suppress(apsw.SQLError):  # it needs an extension that only its app has
            connection.execute(f"INSERT INTO {quote(name)} ({quote(name)}) VALUES ('optimize')")


def _tables(connection: apsw.Connection) -> Iterator[Table]:
    """Yield the tables that have content of their own, which a full-text index of another table has not."""
    own = {name for name, sql in connection.execute(_TEXT_INDEXES) if not _OTHER_CONTENT.search(sql)}
    for name, kind in [*connection.execute(_TABLES)]:
        if kind == "table" or name in own:
            yield Table(connection, name)


def _naming_columns(table: Table) -> list[str]:
    return list(dict.fromkeys([*table.unique_columns, *filter(link_of, table.columns)]))


def _mark_of(table: Table, fields: dict[str, str]) -> int:
    """Return the `row_mark` of a row whose cells are text already."""
    return digest(table.name, *(fields[column] for column in sorted(table.unique_columns)))


def _names_in_rows(table: Table, rowids: list[int | None] | None) -> Iterator[tuple[Row, dict[str, str]]]:
    """Yield each row's rowid or key, with its key and id columns as text. Large values are not read."""
    names = _naming_columns(table)
    if table.unique_columns and not table.has_rowid:
        for row in table.select():
            yield table.key_of(row), {name: _as_text(row[name]) for name in names}
        return
    cells = ", ".join([ROWID, *(f"CAST({quote(name)} AS BLOB)" for name in names)])
    query, bindings = f"SELECT {cells} FROM {quote(table.name)}", []
    if rowids is not None:
        query, bindings = f"{query} WHERE {ROWID} IN (SELECT value FROM json_each(?))", [json.dumps(rowids)]
    for number, *values in table.connection.execute(query, bindings):
        yield {ROWID: number}, dict(zip(names, map(_as_text, values), strict=True))


def _as_text(cell: Cell) -> str:
    if isinstance(cell, bytes):
        return cell[: LONGEST_NAME + 1].decode("utf-8", "replace")
    return "" if cell is None else str(cell)
