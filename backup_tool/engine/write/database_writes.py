"""Writes to an app's databases: rows in one transaction, or a whole new file built beside the old."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import apsw

from backup_tool.engine.backup.image_capture import may_be_excerpt
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import entry_of, later_rows_of, open_database, sidecars_of, stored_image
from backup_tool.engine.write.set_aside import NUDGE_NS, Tag, aside_path, swap_back, swap_in
from backup_tool.errors import AppOpen, NoSpace, RepositoryDamaged, TargetChanged, Unreadable, WriteFailed
from backup_tool.model.changes import Change, CopyDatabase, EditRows, GraftRows, PutDatabase, ReturnDatabase
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.stores import Database
from backup_tool.model.view import File
from backup_tool.progress import Advance, ignore
from backup_tool.repo.manifest import FileEntry
from backup_tool.repo.reader import Reader
from backup_tool.repo.unpacker import Unpacker
from backup_tool.sqlite.credentials import NO_LOGINS
from backup_tool.sqlite.errors import CORRUPTION, describe, find_corruption, is_disk_full
from backup_tool.sqlite.files import DatabaseFiles
from backup_tool.sqlite.filtering import remove_credentials
from backup_tool.sqlite.grafting import drop_free_pages, graft
from backup_tool.sqlite.later_rows import put_rows
from backup_tool.sqlite.layout import Layout, with_checksum
from backup_tool.sqlite.live import is_in_use, open_gently
from backup_tool.sqlite.restoring import holds_rows_that_stay
from backup_tool.sqlite.rows import Table, pick, row_digest, row_size, table_names
from backup_tool.sqlite.salvage import CorruptDatabase, open_with_first_page, plain_header
from backup_tool.system import durable
from backup_tool.system.stamps import SIDECARS, pending_files, sidecar

if TYPE_CHECKING:  # slow to import, and rarely needed
    from backup_tool.engine.privacy.spared import Spared


class DatabaseWriter:
    """Makes one change to a database. The logins, settings and withheld chats that it has now stay."""

    def __init__(
        self,
        change: Change,
        live: LiveTree,
        unpacker: Unpacker,
        tag: Tag,
        last_look: Callable[[], None],
        spared: "Spared | None",
    ) -> None:
        self._path, self._target, self._live, self._spared = change.path, change.target, live, spared
        self._unpacker, self._reader, self._advance = unpacker, unpacker.reader, unpacker.advance
        self._tag, self._last_look = tag, last_look

    def edit_rows(self, change: EditRows) -> None:
        target = self._target
        if change.schema:
            with self._replacing() as staged, _building(staged, target) as connection:
                change.schema.create(connection)
                with connection:
                    _write_rows(connection, change.edits, self._reader, self._advance)
            return
        is_all_ours = self._tag.is_on(target)
        with _explained(target), _transaction(target, is_alone=not change.only_adds) as connection:
            if change.only_adds:
                _require_absent(connection, change.edits)
            _write_rows(connection, change.edits, self._reader, self._advance, self._spared)
            connection.execute("COMMIT")
        if is_all_ours:  # an earlier step of this command put it there, and it keeps the time that says so
            before = self._live.files[self._path]
            durable.set_metadata(target, before.mode, before.modified_ns + NUDGE_NS)
            if not change.only_adds:  # nobody else had it open, so a WAL that is left is ours too
                for suffix in pending_files(target):
                    durable.set_metadata(sidecar(target, suffix), before.mode, self._tag.modified_ns)

    def graft_rows(self, change: GraftRows) -> None:
        """Build a database from a saved image, less the rows not taken, plus the current rows and edits."""
        taken = change.taken
        with (
            self._replacing(change.content) as staged,
            self._current(change) as current,
            _building(staged, self._target) as image,
        ):
            mode = image.pragma("journal_mode")
            image.pragma("journal_mode", "OFF")  # a WAL would need as much room again as the rows that go
            with image:
                _without_side_effects(image)
                graft(current, image, taken.table, (key for some in taken for key in some.keys))
                _write_rows(image, change.edits, self._reader, ignore, self._spared)
                drop_free_pages(image)
            image.pragma("journal_mode", mode)

    @contextmanager
    def _current(self, change: EditRows) -> Iterator[apsw.Connection]:
        """Open the database on disk, or an empty one like that which is to be created."""
        if change.schema:
            with closing(apsw.Connection(":memory:")) as empty:
                change.schema.create(empty)
                yield empty
        else:
            with self._live.database(self._path) as connection:
                yield connection

    def put(self, change: PutDatabase) -> None:
        """Build a database from a saved image, a salvage or a copy, and swap it for the current one."""
        rule = self._live.app.allow_list.rule_for_database(self._path)
        if change.only_removes:
            swap_in(None, self._target, self._tag.aside, self._require_untouched)
            return
        if change.image and self._live.app.allow_list.takes_any_file and not _is_healthy(change.image):
            # It may be encrypted, and then only its own program can take in its WAL.
            with self._replacing(change.image, has_sidecars=True) as staged:
                for path in self._unpack_sidecars(change.image, staged):
                    durable.set_metadata(path, 0o600, self._tag.modified_ns)
            return
        with self._replacing(change.image) as staged:
            if change.image:
                self._take_in_sidecars(change.image, staged)
                if rows := later_rows_of(change.image):
                    with (
                        self._reader.database(rows) as later,
                        _editing_quietly(staged, self._target) as image,
                    ):
                        put_rows(later, image)
                # An image from 0.1.0 holds logins, and a masked one has filler in their place.
                if change.image.size and not rule.only and rule.logins != NO_LOGINS:
                    with _editing_quietly(staged, self._target) as connection:
                        remove_credentials(connection, rule.logins)
            if change.first_edits:
                with _building(staged, self._target) as connection, connection:
                    _write_rows(connection, change.first_edits, self._reader, ignore)
            if change.salvage:
                self._salvage(staged, rule)
            elif isinstance(change, CopyDatabase):
                self._copy(change.source, staged)
            if change.image and change.exists:
                self._keep_current_rows(change, entry_of(change.image), staged, rule)
            elif change.image and change.image.size and self._spared:
                with _editing_quietly(staged, self._target) as connection:
                    self._spared.carry_over(self._live.store(self._path), None, connection, is_corrupt=False)

    def _unpack_sidecars(self, image: File, staged: Path) -> list[Path]:
        sidecars = {Path(f"{staged}-{entry.path.rpartition('-')[2]}"): entry for entry in sidecars_of(image)}
        for path, entry in sidecars.items():
            with durable.NewFile(path) as file:
                self._reader.extract(entry.blob, file)
        return list(sidecars)

    def _take_in_sidecars(self, image: File, staged: Path) -> None:
        """Have SQLite recover a database that was copied byte by byte, as it would after a crash."""
        if sidecars := self._unpack_sidecars(image, staged):
            with (
                _explained(self._target),
                suppress(*CORRUPTION),
                closing(apsw.Connection(str(staged))) as copy,
            ):
                copy.pragma("wal_checkpoint", "TRUNCATE")
        for path in sidecars:
            durable.remove(path)

    def _salvage(self, staged: Path, rule: Database) -> None:
        with (
            durable.writing(self._target),
            CorruptDatabase.open(self._target, rule.hints) as corrupt,
            _building(staged, self._target) as connection,
        ):
            corrupt.copy_into(connection)

    def _copy(self, source: File, staged: Path) -> None:
        with (
            self._live.database(source.path) as original,
            _building(staged, self._target) as connection,
            connection.backup("main", original, "main") as backup,
        ):
            backup.step()
        self._advance(source.size)

    def _keep_current_rows(self, change: PutDatabase, image: FileEntry, staged: Path, rule: Database) -> None:
        if not image.blob.size or (rule.logins == NO_LOGINS and not self._spared):
            return
        first_page = stored_image(self._reader, image.blob).page(1)
        is_excerpt = may_be_excerpt(self._reader, image)
        starts = [plain_header(len(first_page))]
        if not (change.salvage and is_excerpt):  # an excerpt's tables can start on other pages
            starts.append(first_page)
        if change.salvage:  # it has taken the rows that an excerpt lacks already
            is_excerpt = False
        with ExitStack() as stack:
            if current := _open_current(self._live, self._path, starts, stack):
                with _editing_quietly(staged, self._target) as connection:
                    rule.replacement(current, connection, may_be_excerpt=is_excerpt).carry_over()
                    if spared := self._spared:
                        store = self._live.store(self._path)
                        is_corrupt = change.salvage or self._path in self._live.corrupt
                        spared.carry_over(store, current, connection, is_corrupt=is_corrupt)

    def put_back(self, change: ReturnDatabase) -> None:
        """Return to the database that was set aside, with the logins and settings that there are now."""
        rule, earlier = self._live.rule_for(self._path), aside_path(self._target, change.aside)
        if change.keep_current and isinstance(rule, Database) and earlier.exists():
            with suppress(Unreadable), self._live.database(self._path) as current:
                if is_out_of_date(earlier, current, rule):
                    with _explained(earlier), _transaction(earlier) as connection:
                        _without_side_effects(connection)
                        rule.replacement(current, connection).carry_over()
                        connection.execute("COMMIT")
        swap_back(self._target, change.aside, keep_current=change.keep_current)

    @contextmanager
    def _replacing(self, image: File | None = None, *, has_sidecars: bool = False) -> Iterator[Path]:
        """Yield the image, or else an empty file, to build the database in that takes the target's place."""
        target = Path(os.path.realpath(self._target))
        staged = durable.staging_path(target)
        with ExitStack() as stack:
            stack.callback(remove_staged, target)
            for suffix in SIDECARS:
                durable.remove(Path(f"{staged}{suffix}"))
            if image:
                stack.enter_context(self._unpacker.take(entry_of(image).blob, target))
            else:
                durable.NewFile(staged).close()
            yield staged
            # SQLite does not say when its last checkpoint fails.
            if pending_files(staged) and not has_sidecars:
                raise WriteFailed(
                    f"Cannot write {self._target}. It is unchanged.", "Check the disk's free space and retry."
                )
            durable.set_metadata(staged, self._mode_for(image), self._tag.modified_ns)
            durable.sync_file(staged)
            swap_in(staged, self._target, self._tag.aside, self._require_untouched)

    def _mode_for(self, image: File | None) -> int:
        """Return the mode that a user's own database had. An app's may hold logins, so it is private."""
        if not self._live.app.allow_list.takes_any_file:
            return 0o600
        if image:
            return entry_of(image).mode
        return self._live.files[self._path].mode if self._path in self._live.files else 0o600

    def _require_untouched(self) -> None:
        """Check the app and the target again, since building a database can take minutes."""
        self._last_look()
        self._live.require_as_scanned(self._path)
        if self._path in self._live.files:
            require_unused(self._target)


def _is_healthy(image: File) -> bool:
    return entry_of(image).health == "ok"


def is_out_of_date(set_aside: Path, current: apsw.Connection, rule: Database) -> bool:
    """Say whether a database that was set aside may have other logins or settings than the current one."""
    with suppress(apsw.Error, OSError), open_gently(set_aside, None) as earlier:
        return rule.replacement(current, earlier.connection).would_change_what_stays()
    return bool(rule.only) or holds_rows_that_stay(current, rule.logins)


def can_take_current_rows(set_aside: Path, current: apsw.Connection, rule: Database) -> bool:
    """Say whether a database that was set aside is healthy, and has a place for every row that stays."""
    with suppress(apsw.Error, OSError), open_gently(set_aside, None) as earlier:
        has_room = rule.replacement(current, earlier.connection).has_room()
        return has_room and find_corruption(earlier.connection) is None
    return False


def _without_side_effects(connection: apsw.Connection) -> None:
    connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
    connection.pragma("secure_delete", "ON")


def _open_current(live: LiveTree, path: str, starts: list[bytes], stack: ExitStack) -> apsw.Connection | None:
    """Open the database that is being replaced. If its first page is ruined, try each of `starts` as that."""
    for way in (live.database(path), *(open_with_first_page(live.root.path / path, s) for s in starts)):
        with suppress(Unreadable, apsw.Error, OSError), ExitStack() as attempt:
            connection = attempt.enter_context(way)
            if table_names(connection):
                stack.push(attempt.pop_all())
                return connection
    return None


def _write_rows(
    connection: apsw.Connection,
    edits: RowEdits,
    reader: Reader,
    advance: Advance,
    spared: "Spared | None" = None,
) -> None:
    """Make the edits, checking each row against its digest before it is written and after."""
    table_named = cache(partial(Table, connection))
    with ExitStack() as stack:
        source: File | None = None
        source_tables: dict[str, Table] = {}
        for edit in edits:
            table = table_named(edit.table)
            if edit.digest is None:
                table.delete(edit.match)
                continue
            row = edit.row
            if edit.source is not None:
                if edit.source is not source:
                    stack.close()
                    source = edit.source
                    saved = stack.enter_context(open_database(reader, source))
                    source_tables = {name: Table(saved, name) for name in table_names(saved)}
                row = pick(source_tables[edit.table].get(edit.match), edit.columns)
            if row is None or row_digest(row) != edit.digest:
                raise RepositoryDamaged(f"A saved row of {edit.table} has changed since the plan was made.")
            if spared:
                row = spared.row_to_write(row, table.get(edit.match))
            table.put(edit.match, row)
            if row_digest(pick(table.get(edit.match), edit.columns) or {}) != row_digest(row):
                raise WriteFailed(
                    f"{connection.filename} altered a row of {edit.table}, so nothing was saved.",
                    "Use `chatbak restore SNAPSHOT --exact`, or read the chat with `chatbak show`.",
                )
            advance(row_size(row))


def _require_absent(connection: apsw.Connection, edits: RowEdits) -> None:
    if any(Table(connection, edit.table).get(edit.match) for edit in edits):
        raise TargetChanged(f"{connection.filename} changed after the plan was made.", "Run this again.")


def require_unused(path: Path) -> None:
    """Refuse a database that any program has open, including one that the process check does not know."""
    if is_in_use(path):
        raise _in_use(path)


def _in_use(path: Path) -> AppOpen:
    return AppOpen(f"Another program has {path} open.", "Close it and run this again.")


@contextmanager
def _transaction(path: Path, *, is_alone: bool = True) -> Iterator[apsw.Connection]:
    with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as connection:
        connection.set_busy_timeout(2000)
        if is_alone:  # in WAL mode, only the exclusive locking mode notices a connection that is idle
            connection.pragma("locking_mode", "EXCLUSIVE")
        connection.execute("PRAGMA fullfsync = ON; PRAGMA synchronous = FULL")
        connection.execute("BEGIN EXCLUSIVE")
        yield connection


@contextmanager
def _building(staged: Path, target: Path) -> Iterator[apsw.Connection]:
    """Open a staged file without a journal, as nobody else can see it until it is finished."""
    with _explained(target), closing(apsw.Connection(str(staged), apsw.SQLITE_OPEN_READWRITE)) as connection:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF").fetchall()
        if connection.pragma("journal_mode") != "wal":
            connection.pragma("journal_mode", "OFF")
        yield connection


@contextmanager
def _editing_quietly(staged: Path, target: Path) -> Iterator[apsw.Connection]:
    with durable.writing(target), DatabaseFiles.open(staged) as files:
        has_checksums = Layout(files.image(1)).has_checksum(files.page(1))
    with _building(staged, target) as connection, connection:
        _without_side_effects(connection)
        yield connection
    if has_checksums:
        _renew_checksums(staged, target, files.page_size)


def _renew_checksums(staged: Path, target: Path, page_size: int) -> None:
    """Give every page the checksum that its program checks, which our SQLite does not keep up."""
    with durable.writing(target), staged.open("r+b") as file:
        while page := file.read(page_size):
            if (renewed := with_checksum(page)) != page:
                file.seek(-page_size, os.SEEK_CUR)
                file.write(renewed)


def remove_staged(target: Path) -> None:
    """Remove whatever was being built to take a file's place."""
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
    except apsw.Error as error:
        if is_disk_full(error):
            raise NoSpace(f"The disk is full: cannot write {path}.", "Free some space and retry.") from error
        hint = "Check its permissions and retry."
        if isinstance(error, CORRUPTION):
            hint = "Run `chatbak doctor --fix`, which checks it and rebuilds it."
        raise WriteFailed(f"Cannot write {path}: {describe(error)}. It is unchanged.", hint) from error
