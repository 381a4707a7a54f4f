"""What stays as it is when a whole database is replaced: logins, settings and other apps' rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import apsw

from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import (
    Rows,
    chosen_members,
    condition_for,
    has_same_rows,
    with_only,
    with_other_members,
)
from backup_tool.sqlite.rows import ROWID, Cell, Row, Table, quote, row_digest, table_names
from backup_tool.sqlite.salvage import UNREADABLE

RowView = Callable[[Credentials, Row], Row | None]
"""Gives the part of a row that a comparison is about."""
_Condition = tuple[str, list[Cell]]
_ALL_ROWS: _Condition = ("1", [])


@dataclass(frozen=True)
class Replacement:
    """A database as it is now, and the saved one that is to take its place."""

    current: apsw.Connection
    saved: apsw.Connection
    logins: Sequence[Rows]
    saved_may_be_excerpt: bool = False
    """An excerpt has every table, but most are empty whatever the app had in them."""

    def carry_over(self) -> None:
        """Make the rows that stay, in `saved`, what they are in `current`, as far as those can be read."""
        unsaved = self._unsaved_tables()
        for credentials in Credentials.in_database(self.saved, self.logins):
            if credentials.table not in unsaved:
                self._carry_staying_rows(credentials)
        for name in unsaved:
            with suppress(*UNREADABLE):
                _copy_rows(Table(self.current, name).select(), Table(self.saved, name), "REPLACE")
        with suppress(*UNREADABLE, apsw.SQLError):
            self._carry_parents(unsaved)

    def has_room(self) -> bool:
        """Say whether the saved database has a place for every row that stays."""
        names = {
            each.table
            for each in Credentials.in_database(self.current, self.logins)
            if self._has_staying(each)
        }
        if self.saved_may_be_excerpt:
            names |= {name for name in table_names(self.current) if not Table(self.current, name).is_empty()}
        return all(
            set(Table(self.current, name).columns) <= set(Table(self.saved, name).columns) for name in names
        )

    def changes_nothing(self) -> bool:
        """Say whether the two have the same rows, apart from those that stay."""
        return self._are_alike(_unless_it_stays)

    def only_lacks(self, stored_rows: Callable[[Table], Iterable[Row]]) -> bool:
        """Like `changes_nothing`, where a snapshot would hold just the `stored_rows` of each table."""
        special = {each.table: each for each in Credentials.in_database(self.saved, self.logins)}

        def counted(name: str, row: Row) -> Row | None:
            return _unless_it_stays(special[name], row) if name in special else row

        names = set(_content_tables(self.saved)).difference(self._unsaved_tables())
        return _have_same_parts(self.current, self.saved, names, stored_rows, counted)

    def is_stored_already(self) -> bool:
        """Say whether the two have the same rows, apart from credentials."""
        return self._are_alike(Credentials.removed_from)

    def would_change_what_stays(self) -> bool:
        """Say whether the two differ in a row that stays."""
        return _digest_of_staying_rows(self.current, self.logins) != _digest_of_staying_rows(
            self.saved, self.logins
        )

    def _unsaved_tables(self) -> list[str]:
        if not self.saved_may_be_excerpt:
            return []
        return [name for name in _plain_tables(self.saved) if Table(self.saved, name).is_empty()]

    def _has_staying(self, credentials: Credentials) -> bool:
        return next(_staying_rows(self.current, credentials), None) is not None

    def _carry_staying_rows(self, credentials: Credentials) -> None:
        target, rows = Table(self.saved, credentials.table), []
        is_whole = False
        with suppress(*UNREADABLE):
            for row in _staying_rows(self.current, credentials):
                rows.append(row)  # those before an unreadable page count
            is_whole = True
        if is_whole:
            _delete_staying_rows(self.saved, credentials)
        _copy_rows(iter(rows), target, "REPLACE")

    def _carry_parents(self, children: list[str]) -> None:
        """A row that stays must not lose the rows that it refers to, such as a session's project."""
        waiting = list(children)
        while waiting:
            child = waiting.pop()
            references: dict[int, tuple[str, dict[str, str | None]]] = {}
            query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
            for number, parent, column, parents_column in self.saved.execute(query, [child]):
                references.setdefault(number, (parent, {}))[1][column] = parents_column
            for parent, columns in references.values():
                if self._add_missing_parents(Table(self.saved, child), Table(self.saved, parent), columns):
                    waiting.append(parent)

    def _add_missing_parents(self, child: Table, parent: Table, columns: dict[str, str | None]) -> bool:
        keys = [name for name in columns.values() if name] or parent.unique_columns
        before, source = self.saved.total_changes(), Table(self.current, parent.name)
        for row in child.select() if len(keys) == len(columns) else ():
            match = dict(zip(keys, (row[name] for name in columns), strict=True))
            if parent.get(match) is None:
                _copy_rows(source.find(match), parent, "IGNORE")
        return self.saved.total_changes() > before

    def _are_alike(self, view: RowView) -> bool:
        if _layout(self.current) != _layout(self.saved):
            return False
        special = {each.table: each for each in Credentials.in_database(self.saved, self.logins)}
        names = set(_plain_tables(self.saved)).difference(self._unsaved_tables())
        pairs = {name: (Table(self.current, name), Table(self.saved, name)) for name in sorted(names)}
        others = dict.fromkeys(names, _ALL_ROWS)
        for name in names & special.keys():
            condition, values = special[name].condition
            now, then = (
                _digest(view(special[name], row) for row in table.select(condition, values))
                for table in pairs[name]
            )
            if now != then:
                return False
            others[name] = f"({condition}) IS NOT TRUE", values
        # Newest first, and counts before content, since reading a large table to its end takes long.
        if any(
            _count(now, others[name]) != _count(then, others[name]) for name, (now, then) in pairs.items()
        ):
            return False
        return all(_have_same_rows(now, then, others[name]) for name, (now, then) in pairs.items())


@dataclass(frozen=True)
class ExcerptReplacement:
    """Like `Replacement`, for a database of which only some rows are stored. All the others stay."""

    current: apsw.Connection
    saved: apsw.Connection
    only: Sequence[Rows]

    def carry_over(self) -> None:
        for name in table_names(self.saved):
            with suppress(*UNREADABLE):
                if self._digest_of_others(self.current, name) != self._digest_of_others(self.saved, name):
                    stored, values = condition_for(name, self.only)
                    self.saved.execute(f"DELETE FROM {quote(name)} WHERE NOT ({stored})", values)
                    _copy_rows(self._others(self.current, name), Table(self.saved, name), "REPLACE")
        for rows in (rows for rows in self.only if rows.members):
            target = Table(self.saved, rows.table)
            with suppress(*UNREADABLE):
                for row in Table(self.current, rows.table).select(*condition_for(rows.table, [rows])):
                    match = {rows.column: row[rows.column]}
                    target.put(match, with_other_members(target.get(match), row, rows.members))

    def has_room(self) -> bool:
        names = table_names(self.current)
        return all(Table(self.current, name).columns == Table(self.saved, name).columns for name in names)

    def changes_nothing(self) -> bool:
        return has_same_rows(self.current, self.saved, self.only)

    is_stored_already = changes_nothing

    def only_lacks(self, stored_rows: Callable[[Table], Iterable[Row]]) -> bool:
        """Like `changes_nothing`, where a snapshot would hold just the `stored_rows` of each table."""

        def counted(name: str, row: Row) -> Row | None:
            if any(r.table == name and str(row.get(r.column)).startswith(r.prefix) for r in self.only):
                return with_only(row, chosen_members(name, row, self.only))
            return None

        names = {rows.table for rows in self.only}
        return _have_same_parts(self.current, self.saved, names, stored_rows, counted)

    def would_change_what_stays(self) -> bool:
        return any(rows.members for rows in self.only) or any(
            self._digest_of_others(self.current, name) != self._digest_of_others(self.saved, name)
            for name in table_names(self.current)
        )

    def _others(self, connection: apsw.Connection, name: str) -> Iterator[Row]:
        stored, values = condition_for(name, self.only)
        return Table(connection, name).select(f"NOT ({stored})", values)

    def _digest_of_others(self, connection: apsw.Connection, name: str) -> int:
        return _digest(self._others(connection, name))


def holds_rows_that_stay(connection: apsw.Connection, logins: Sequence[Rows]) -> bool:
    """Say whether removing the database would take a login, a setting or another app's row with it."""
    return _digest_of_staying_rows(connection, logins) != 0


def _delete_staying_rows(connection: apsw.Connection, credentials: Credentials) -> None:
    table = Table(connection, credentials.table)
    rows = table.numbered(*credentials.condition)
    for identity in [table.identity_of(row) for row in rows if credentials.stays_in_restore(row)]:
        table.delete(identity)


def _staying_rows(connection: apsw.Connection, credentials: Credentials) -> Iterator[Row]:
    return filter(
        credentials.stays_in_restore, Table(connection, credentials.table).select(*credentials.condition)
    )


def _digest_of_staying_rows(connection: apsw.Connection, logins: Sequence[Rows]) -> int:
    tables = Credentials.in_database(connection, logins)
    return sum(_digest(_staying_rows(connection, credentials)) for credentials in tables)


def _unless_it_stays(credentials: Credentials, row: Row) -> Row | None:
    return None if credentials.stays_in_restore(row) else row


def _copy_rows(rows: Iterator[Row], target: Table, on_conflict: str) -> None:
    for row in rows:
        target.insert(target.fit(row), on_conflict)


def _digest(rows: Iterator[Row | None]) -> int:
    """Return a sum, since the order of the rows does not matter."""
    return sum(int(row_digest(row), 16) for row in rows if row)


def _layout(connection: apsw.Connection) -> tuple[int, dict[str, list[str]]]:
    return connection.pragma("user_version"), {
        name: Table(connection, name).columns for name in _plain_tables(connection)
    }


def _plain_tables(connection: apsw.Connection) -> list[str]:
    query = "SELECT rootpage FROM sqlite_schema WHERE type = 'table' AND name = ?"
    return [name for name in table_names(connection) if connection.execute(query, [name]).get]


def _content_tables(connection: apsw.Connection) -> list[str]:
    """Return the tables and the full-text indexes, but not the tables that those keep their words in."""
    query = "SELECT type != 'shadow' FROM pragma_table_list(?)"
    return [name for name in table_names(connection) if connection.execute(query, [name]).get]


def _have_same_parts(
    first: apsw.Connection,
    second: apsw.Connection,
    tables: Iterable[str],
    rows_of: Callable[[Table], Iterable[Row]],
    part_of: Callable[[str, Row], Row | None],
) -> bool:
    def digest(connection: apsw.Connection, name: str) -> int:
        return _digest(part_of(name, row) for row in rows_of(Table(connection, name)))

    return _layout(first) == _layout(second) and all(digest(first, n) == digest(second, n) for n in tables)


def _count(table: Table, chosen: _Condition) -> int:
    condition, values = chosen
    query = f"SELECT count(*) FROM {quote(table.name)} WHERE {condition}"
    return int(table.connection.execute(query, values).get)


def _have_same_rows(first: Table, second: Table, chosen: _Condition) -> bool:
    condition, values = chosen
    if first.has_rowid and second.has_rowid:
        condition += f" ORDER BY {ROWID} DESC"
    pairs = zip_longest(
        first.select(condition, values), second.select(condition, values), fillvalue=dict[str, Cell]()
    )
    return all(ours == theirs and row_digest(ours) == row_digest(theirs) for ours, theirs in pairs)
