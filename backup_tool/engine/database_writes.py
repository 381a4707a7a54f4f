"""Writes to an app's databases: rows in one transaction, or a whole new file built beside the old."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

import apsw

from backup_tool.apps.changes import CopyDatabase, EditRows, PutDatabase
from backup_tool.apps.row_edits import RowEdits
from backup_tool.apps.stores import Database
from backup_tool.apps.view import File
from backup_tool.engine.live import LiveTree
from backup_tool.engine.set_aside import Tag, swap_in
from backup_tool.engine.stored import entry_of
from backup_tool.errors import AppOpen, NoSpace, RepositoryDamaged, Unreadable, WriteFailed
from backup_tool.progress import Advance
from backup_tool.repo.blob import SpanMap
from backup_tool.repo.reader import Reader
from backup_tool.system import durable
from backup_tool.system.excerpts import Rows, condition_for, with_other_members
from backup_tool.system.rows import Cell, Table, pick, quote, row_digest, row_size, table_names
from backup_tool.system.salvage import UNREADABLE, Wreck, open_with_first_page, plain_header
from backup_tool.system.sqlite_errors import CORRUPTION, describe
from backup_tool.system.sqlite_live import is_in_use
from backup_tool.system.stamps import SIDECARS


def edit_rows(change: EditRows, live: LiveTree, reader: Reader, tag: Tag, advance: Advance) -> None:
    if change.schema is None:
        with _explained(change.target), _exclusive(change.target) as connection:
            _write_rows(connection, change.edits, reader, advance)
            connection.execute("COMMIT")
        return
    with _staged(change.target) as staged:
        durable.NewFile(staged).close()
        with _building(staged, change.target) as connection:
            change.schema.create(connection)
            with connection:
                _write_rows(connection, change.edits, reader, advance)
        _install(staged, change.path, live, tag)


def put_database(change: PutDatabase, live: LiveTree, reader: Reader, tag: Tag, advance: Advance) -> None:
    rule = live.app.allow_list.rule_for(change.path)
    assert isinstance(rule, Database)
    if isinstance(change, CopyDatabase):
        _copy_database(change, rule, live, tag)
        advance(change.source.size)
        return
    if change.image is None:
        swap_in(None, change.target, tag.aside)
        return
    blob = entry_of(change.image).blob
    with _staged(change.target) as staged:
        with durable.NewFile(staged) as file:
            reader.extract(blob, file, advance)
        if change.salvage:
            _salvage(staged, change.target, rule)
        elif change.exists and blob.size and (rule.logins or rule.only):
            first_page = reader.read_at(SpanMap(blob), 0, blob.page_size)
            with ExitStack() as stack:
                if current := _open_current(live, change.path, first_page, stack):
                    _carry_over(current, staged, rule, change)
        _install(staged, change.path, live, tag)


def _install(staged: Path, path: str, live: LiveTree, tag: Tag) -> None:
    durable.set_metadata(staged, 0o600, tag.modified_ns)
    durable.sync_file(staged)
    live.require_as_scanned(path)  # building can take minutes, in which the app may have started
    if path in live.files:
        require_unused(live.root.path / path)
    swap_in(staged, live.root.path / path, tag.aside)


def _carry_over(current: apsw.Connection, staged: Path, rule: Database, change: PutDatabase) -> None:
    with _building(staged, change.target) as connection, connection:
        for name in table_names(connection):
            if any(rows.table == name for rows in rule.logins):
                _keep_current(
                    Table(current, name), Table(connection, name), *condition_for(name, rule.logins)
                )
            if rule.only:
                stored, values = condition_for(name, rule.only)
                _keep_current(Table(current, name), Table(connection, name), f"NOT ({stored})", values)
        for rows in (rows for rows in rule.only if rows.members):
            _keep_other_members(Table(current, rows.table), Table(connection, rows.table), rows)


def _keep_other_members(current: Table, staged: Table, rows: Rows) -> None:
    with suppress(*UNREADABLE):
        for row in current.select(*condition_for(rows.table, [rows])):
            match = {rows.column: row[rows.column]}
            staged.put(match, with_other_members(staged.get(match), row, rows))


def _keep_current(current: Table, staged: Table, condition: str, values: list[Cell]) -> None:
    """Make some of the staged rows what they are today, if those can be read."""
    with suppress(*UNREADABLE):
        pairs = zip_longest(current.select(condition, values), staged.select(condition, values))
        if sum(ours != theirs for ours, theirs in pairs):  # reads them all before anything is deleted
            staged.connection.execute(f"DELETE FROM {quote(staged.name)} WHERE {condition}", values)
            for row in current.select(condition, values):
                staged.insert(staged.fit(row), "REPLACE")


def _salvage(staged: Path, target: Path, rule: Database) -> None:
    with (
        durable.writing(target),
        Wreck.open(target, rule.hints) as wreck,
        _building(staged, target) as connection,
    ):
        wreck.copy_into(connection)


def _copy_database(change: CopyDatabase, rule: Database, live: LiveTree, tag: Tag) -> None:
    with _staged(change.target) as staged:
        durable.NewFile(staged).close()
        if change.salvage:
            _salvage(staged, change.target, rule)
        else:
            with (
                live.database(change.source.path) as source,
                _building(staged, change.target) as connection,
                connection.backup("main", source, "main") as backup,
            ):
                backup.step()
        _install(staged, change.path, live, tag)


def _open_current(live: LiveTree, path: str, first_page: bytes, stack: ExitStack) -> apsw.Connection | None:
    """The database that is being replaced, if any of it can be read."""
    starts = (plain_header(len(first_page)), first_page)
    for way in (live.database(path), *(open_with_first_page(live.root.path / path, s) for s in starts)):
        with suppress(Unreadable, apsw.Error, OSError), ExitStack() as attempt:
            connection = attempt.enter_context(way)
            if table_names(connection):
                stack.push(attempt.pop_all())
                return connection
    return None


def _write_rows(connection: apsw.Connection, edits: RowEdits, reader: Reader, advance: Advance) -> None:
    tables: dict[str, Table] = {}
    with ExitStack() as stack:
        source: File | None = None
        source_tables: dict[str, Table] = {}
        for edit in edits:
            table = tables.get(edit.table) or tables.setdefault(edit.table, Table(connection, edit.table))
            if edit.digest is None:
                table.delete(edit.match)
                continue
            row = edit.row
            if edit.source is not None:
                if edit.source is not source:
                    stack.close()
                    source, saved = (
                        edit.source,
                        stack.enter_context(reader.database(entry_of(edit.source).blob)),
                    )
                    source_tables = {name: Table(saved, name) for name in table_names(saved)}
                row = pick(source_tables[edit.table].get(edit.match), edit.columns)
            if row is None or row_digest(row) != edit.digest:
                raise RepositoryDamaged(
                    f"A saved row of {edit.table} no longer reads as it did a moment ago."
                )
            table.put(edit.match, row)
            if row_digest(pick(table.get(edit.match), edit.columns) or {}) != edit.digest:
                raise WriteFailed(
                    f"{connection.filename} altered a row of {edit.table}, so nothing was saved.",
                    "Use `chatbak restore SNAPSHOT --exact`, or read the chat with `chatbak show`.",
                )
            advance(row_size(row))


def require_unused(path: Path) -> None:
    """Catches a program that is not one of the app's own, or one that escaped the process check."""
    if is_in_use(path):
        raise _in_use(path)


def _in_use(path: Path) -> AppOpen:
    return AppOpen(f"Another program has {path} open.", "Close it and run this again.")


@contextmanager
def _exclusive(path: Path) -> Iterator[apsw.Connection]:
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as connection:
        connection.set_busy_timeout(2000)
        # In WAL mode, only the exclusive locking mode notices a connection that is idle.
        connection.pragma("locking_mode", "EXCLUSIVE")
        connection.execute("PRAGMA fullfsync = ON; PRAGMA synchronous = FULL")
        connection.execute("BEGIN EXCLUSIVE")
        yield connection


@contextmanager
def _building(staged: Path, target: Path) -> Iterator[apsw.Connection]:
    """Nobody else can see a staged file, so it needs no journal until it is finished."""
    with _explained(target), closing(apsw.Connection(str(staged), apsw.SQLITE_OPEN_READWRITE)) as connection:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF").fetchall()
        if connection.pragma("journal_mode") != "wal":
            connection.pragma("journal_mode", "OFF")
        yield connection


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    staged = durable.staging_path(Path(os.path.realpath(target)))
    try:
        remove_staged(target)
        yield staged
    finally:
        remove_staged(target)


def remove_staged(target: Path) -> None:
    staged = durable.staging_path(Path(os.path.realpath(target)))
    for suffix in (*SIDECARS, ""):
        if os.path.lexists(f"{staged}{suffix}"):
            durable.discard(Path(f"{staged}{suffix}"))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except apsw.BusyError as error:
        raise _in_use(path) from error
    except apsw.FullError as error:
        raise NoSpace(f"The disk is full: cannot write {path}.", "Free some space and retry.") from error
    except apsw.Error as error:
        hint = "Check its permissions and retry."
        if isinstance(error, CORRUPTION):
            hint = "Run `chatbak doctor --fix`, which checks it and rebuilds it."
        raise WriteFailed(f"Cannot write {path}: {describe(error)}. It is unchanged.", hint) from error
