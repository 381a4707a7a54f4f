"""Keeps the logins, settings and other apps' rows as they are when a whole database is replaced."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import apsw

from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import (
    Rows,
    condition_for,
    has_same_rows,
    stored_part,
    with_other_members,
)
from backup_tool.sqlite.rows import (
    ROWID,
    Cell,
    Row,
    Table,
    digest_of_rows,
    is_same_row,
    quote,
    table_names,
    tables_of_kind,
)
from backup_tool.sqlite.salvage import UNREADABLE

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
            if any(_staying_rows(self.current, each))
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

        names = set(tables_of_kind(self.saved, "table", "virtual")).difference(self._unsaved_tables())
        return _have_same_parts(self.current, self.saved, names, stored_rows, counted)

    def is_stored_already(self) -> bool:
        """Say whether the two have the same rows, apart from credentials."""
        return self._are_alike(Credentials.removed_from)

    def would_change_what_stays(self) -> bool:
        """Say whether the two differ in a row that stays."""
        now, then = (_digest_of_staying_rows(each, self.logins) for each in (self.current, self.saved))
        return now != then

    def _unsaved_tables(self) -> list[str]:
        if not self.saved_may_be_excerpt:
            return []
        names = tables_of_kind(self.saved, "table", "shadow")
        return [name for name in names if Table(self.saved, name).is_empty()]

    def _carry_staying_rows(self, credentials: Credentials) -> None:
        rows = []
        try:
            for row in _staying_rows(self.current, credentials):
                rows.append(row)
        except UNREADABLE:
            pass  # the rows before the unreadable page are carried over, and the saved ones are not deleted
        else:
            table = Table(self.saved, credentials.table)
            for saved in list(filter(credentials.stays_in_restore, table.numbered(*credentials.condition))):
                table.delete(table.identity_of(saved))
        _copy_rows(rows, Table(self.saved, credentials.table), "REPLACE")

    def _carry_parents(self, children: list[str]) -> None:
        """Copy the rows that the rows of these tables refer to, such as a session's project."""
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
        if len(keys) != len(columns):
            return False
        before, source = self.saved.total_changes(), Table(self.current, parent.name)
        for row in child.select():
            match = dict(zip(keys, (row[name] for name in columns), strict=True))
            if parent.get(match) is None:
                _copy_rows(source.find(match), parent, "IGNORE")
        return self.saved.total_changes() > before

    def _are_alike(self, view: Callable[[Credentials, Row], Row | None]) -> bool:
        """Compare all rows. Of one that may be a credential or a setting, `view` gives what counts."""
        if _layout(self.current) != _layout(self.saved):
            return False
        special = {each.table: each for each in Credentials.in_database(self.saved, self.logins)}
        names = set(tables_of_kind(self.saved, "table", "shadow")).difference(self._unsaved_tables())
        pairs = {name: (Table(self.current, name), Table(self.saved, name)) for name in sorted(names)}
        others = dict.fromkeys(names, _ALL_ROWS)
        for name in names & special.keys():
            condition, values = special[name].condition
            now, then = (
                digest_of_rows(view(special[name], row) for row in table.select(condition, values))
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
                if self._others_differ(name):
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

    def is_stored_already(self) -> bool:
        return self.changes_nothing()

    def only_lacks(self, stored_rows: Callable[[Table], Iterable[Row]]) -> bool:
        """Like `changes_nothing`, where a snapshot would hold just the `stored_rows` of each table."""

        def counted(name: str, row: Row) -> Row | None:
            if any(r.table == name and str(row.get(r.column)).startswith(r.prefix) for r in self.only):
                return stored_part(name, row, self.only)
            return None

        names = {rows.table for rows in self.only}
        return _have_same_parts(self.current, self.saved, names, stored_rows, counted)

    def would_change_what_stays(self) -> bool:
        has_members = any(rows.members for rows in self.only)
        return has_members or any(map(self._others_differ, table_names(self.current)))

    def _others(self, connection: apsw.Connection, name: str) -> Iterator[Row]:
        stored, values = condition_for(name, self.only)
        return Table(connection, name).select(f"NOT ({stored})", values)

    def _others_differ(self, name: str) -> bool:
        now, then = self._others(self.current, name), self._others(self.saved, name)
        return digest_of_rows(now) != digest_of_rows(then)


def holds_rows_that_stay(connection: apsw.Connection, logins: Sequence[Rows]) -> bool:
    """Say whether removing the database would take a login, a setting or another app's row with it."""
    return _digest_of_staying_rows(connection, logins) != 0


def _staying_rows(connection: apsw.Connection, credentials: Credentials) -> Iterator[Row]:
    return filter(
        credentials.stays_in_restore, Table(connection, credentials.table).select(*credentials.condition)
    )


def _digest_of_staying_rows(connection: apsw.Connection, logins: Sequence[Rows]) -> int:
    tables = Credentials.in_database(connection, logins)
    return sum(digest_of_rows(_staying_rows(connection, credentials)) for credentials in tables)


def _unless_it_stays(credentials: Credentials, row: Row) -> Row | None:
    return None if credentials.stays_in_restore(row) else row


def _copy_rows(rows: Iterable[Row], target: Table, on_conflict: str) -> None:
    for row in rows:
        target.insert(target.fit(row), on_conflict)


def _layout(connection: apsw.Connection) -> tuple[int, dict[str, list[str]]]:
    return connection.pragma("user_version"), {
        name: Table(connection, name).columns for name in tables_of_kind(connection, "table", "shadow")
    }


def _have_same_parts(
    first: apsw.Connection,
    second: apsw.Connection,
    tables: Iterable[str],
    rows_of: Callable[[Table], Iterable[Row]],
    part_of: Callable[[str, Row], Row | None],
) -> bool:
    def digest(connection: apsw.Connection, name: str) -> int:
        return digest_of_rows(part_of(name, row) for row in rows_of(Table(connection, name)))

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
    return all(is_same_row(ours, theirs) for ours, theirs in pairs)
