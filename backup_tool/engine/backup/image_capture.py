"""Stores the image of one database: filtered, masked, raw or as an excerpt, but never with credentials."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import apsw

from backup_tool.engine.backup.health import HealthCheck
from backup_tool.engine.privacy.stored_rows import open_stored
from backup_tool.engine.views.stored import stored_image
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.stores import Database
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob, SpanMap
from backup_tool.repo.images import NewImage, Runs
from backup_tool.repo.manifest import FileEntry
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.changed_rows import OpenDatabase, changed_rows
from backup_tool.sqlite.errors import find_corruption
from backup_tool.sqlite.excerpts import Rows, excerpt
from backup_tool.sqlite.filtering import CannotFilter, ScrubbingUnproven, filtered_runs, remove_credentials
from backup_tool.sqlite.image import RUN_BYTES, Image, Run
from backup_tool.sqlite.live import NotConsistent, Source
from backup_tool.sqlite.masking import Masker
from backup_tool.sqlite.overlay import Overlay
from backup_tool.sqlite.raw import RawDatabase
from backup_tool.sqlite.rows import Row, Schema, Table, table_names
from backup_tool.sqlite.salvage import CorruptDatabase
from backup_tool.sqlite.vfs import backup_pages


def may_be_excerpt(reader: Reader, entry: FileEntry) -> bool:
    """Say whether an image could lack the rows of some tables. No excerpt is in WAL mode."""
    return entry.filter is None and reader.read_at(SpanMap(entry.blob), 18, 1) != b"\2"


class GoesWhole(Exception):
    """A database has turned out to be an ignored chat's own, so none of it is stored."""


class HoldsWithheld(apsw.SQLError):
    """A database cannot be edited, and its bytes may not be stored as they are."""

    def __init__(self) -> None:
        super().__init__("what is ignored or erased cannot be taken out of it")


@dataclass(frozen=True)
class DatabaseGuard:
    """The hook that keeps ignored and erased text out of a database's image."""

    edit: Callable[[apsw.Connection, apsw.Connection, Iterable[tuple[Table, Row]] | None], bool]
    """Takes the source, a writable copy and the rows that changed, if known. It says if it took any out."""
    trusts_last_image: bool
    objects_to: Callable[[bytes], bool] | None = None
    """Judges the bytes of a database that cannot be edited. Without it, none of them may be stored."""


@dataclass(frozen=True)
class CapturedImage:
    """The stored image of a database, and what was learnt in storing it."""

    blob: Blob
    fault: str | None = None
    """What SQLite's check found to be corrupt."""
    is_rebuilt: bool = False
    """It was copied row by row, since SQLite did not confirm that scrubbing its pages kept every row."""
    was_edited: bool = False
    """Ignored or erased text was taken out, so the source has rows that the image lacks."""
    is_checked_whole: bool = False
    went_by_changes: bool = False
    changed_names: set[str] | None = None
    """This and `went_by_changes` are what `HealthCheck` says."""


class ImageCapture:
    """Stores one database. `last` is its last image, and it probably shares pages with `similar`.

    The first of those is its base, and only the pages that differ from that are looked at.
    """

    def __init__(
        self,
        writer: Writer,
        reader: Reader,
        rule: Database,
        last: FileEntry | None,
        similar: Sequence[FileEntry],
        advance: Advance,
        guard: DatabaseGuard | None = None,
    ) -> None:
        self._writer, self._reader, self._advance = writer, reader, advance
        self._rule, self._last, self._guard = rule, last, guard
        self._similar = [entry.blob for entry in similar if entry.blob.page_size]
        # Under new rules every page is scrubbed, as not every image was.
        self._base = similar[0].blob if similar and (guard is None or guard.trusts_last_image) else None
        self._shares_with_unfiltered = any(entry.filter is None for entry in similar)
        self._was_edited = False

    @property
    def is_guarded(self) -> bool:
        return self._guard is not None

    def share_pages_with(self, image: Blob) -> None:
        """Reuse the pages of an attempt that had to be given up."""
        self._similar.insert(0, image)

    def store(self, source: Source, *, is_large: bool, trusts_base: bool = False) -> CapturedImage:
        """Check a database, and store the rows that its rule names, or else all but its credentials.

        `trusts_base` says that it is enough to check the pages that differ from the base.
        """
        if self._rule.only:
            return CapturedImage(self._store_excerpt(source.connection))
        if source.wal_frames is None:
            raise NotConsistent("the end of its WAL is not known")
        image = Image.of_connection(source.connection, source.wal_frames)
        is_spare = self._rule.spare_of is not None
        with HealthCheck(source) as check:
            # A spare copy that has the pages of a database that was checked needs no check of its own.
            if is_large and not (is_spare or (trusts_base and self._base)):
                check.start_in_background()
            try:
                blob, is_rebuilt = self._store_filtered(source, image, check, trusts_base=trusts_base)
            except CannotFilter:
                check.suspect()
                if (self._rule.salvaged_if_corrupt or self._guard) and (fault := check.verdict().fault):
                    raise apsw.CorruptError(fault) from None
                self._require_storable()
                runs = self._judged(Masker(image, self._rule.logins, self._earlier_image()).runs())
                blob, is_rebuilt = self._store(_while_consistent(runs, source), image.page_size), False
            if is_spare:
                return CapturedImage(blob, None, is_rebuilt, self._was_edited)
            fault, could_run = check.verdict()
        is_whole = could_run and not check.went_by_changes
        return CapturedImage(
            blob, fault, is_rebuilt, self._was_edited, is_whole, check.went_by_changes, check.changed_names
        )

    def store_raw(self, path: Path) -> tuple[Blob, dict[str, Blob]]:
        """Return the image of a database that SQLite refuses, and its sidecars by suffix.

        Raises `HoldsWithheld` if the guard does not allow that.
        """
        if path.stat().st_size:
            self._require_storable()
        with RawDatabase.open(path, self._rule.logins, self._earlier_image()) as raw:
            blob = self._store(self._judged(raw.runs()), raw.page_size)
            sidecars = ((suffix, map(self._require_storable, blocks)) for suffix, blocks in raw.sidecars())
            return blob, {suffix: self._writer.store_blocks(blocks) for suffix, blocks in sidecars}

    def store_salvaged(self, path: Path) -> Blob | None:
        """Return an excerpt of the rows that still read in a corrupt database, if it has a schema."""
        hints = self._rule.hints
        if self._similar and not hints.schema:  # in case the page with its own is the one that is ruined
            with suppress(RepositoryDamaged, apsw.Error), self._reader.database(self._similar[0]) as earlier:
                hints = replace(hints, schema=Schema.of(earlier))
        with suppress(apsw.Error, OSError), CorruptDatabase.open(path, hints) as damaged:
            if damaged.has_schema:
                with _salvaged(damaged, self._rule) as copy:
                    return self._store_copy(copy)
        return None

    def _require_storable(self, data: bytes = b"") -> bytes:
        """Return unedited bytes of the database, or raise `HoldsWithheld` if the guard does not allow it."""
        guard = self._guard
        if guard and (self._was_edited or guard.objects_to is None or guard.objects_to(data)):
            raise HoldsWithheld
        return data

    def _judged(self, runs: Iterable[Run]) -> Iterator[Run]:
        for index, pages in runs:
            if self._guard:
                self._require_storable(b"".join(pages))
            yield index, pages

    def _store_filtered(
        self, source: Source, image: Image, check: HealthCheck, *, trusts_base: bool
    ) -> tuple[Blob, bool]:
        """Return the image without its credentials or unused bytes, and whether it had to be rebuilt."""

        def require_healthy() -> None:
            if check.verdict().fault or not check.verdict().could_run:
                raise CannotFilter

        def check_changes(edited: Image, changes: bytes) -> None:
            if trusts_base and self._base:
                check.try_changes(stored_image(self._reader, self._base), edited, changes, self._rule.shared)

        def edit(guard: DatabaseGuard, new: NewImage, copy: apsw.Connection) -> None:
            changed, last = None, self._last
            if new.has_base and last and last.blob == self._base:
                changed = self._rows_changed_since(last.blob, source.connection, image, new)
            self._was_edited |= guard.edit(source.connection, copy, changed)

        base = None if self._shares_with_unfiltered else self._base
        with (
            suppress(ScrubbingUnproven),
            self._writer.images.new_image(image.page_size, self._similar, base, self._advance) as new,
        ):
            filtered = filtered_runs(
                image,
                self._rule.logins,
                None if self._guard and self._shares_with_unfiltered else new,
                require_healthy,
                keep_free_pages=self._is_first_whole_image() and not self._guard,
                shares_with_unfiltered=self._shares_with_unfiltered,
                edit=partial(edit, self._guard, new) if self._guard else None,
                on_changes=check_changes,
            )
            return new.store(_while_consistent(filtered, source)), False
        if not source.still_consistent():
            raise NotConsistent("the database changed while it was read")
        check.suspect()
        require_healthy()
        return self._store_rebuilt(source, image), True

    def _store_rebuilt(self, source: Source, image: Image) -> Blob:
        """Store a new database with the image's rows less its credentials, and so none of its old bytes."""
        try:
            with Overlay(image) as overlay, overlay.editing() as rows:
                remove_credentials(rows, self._rule.logins)
                with excerpt(rows, [Rows(name) for name in table_names(rows)]) as copy:
                    if not source.still_consistent():
                        raise NotConsistent("the database changed while it was read")
                    self._was_edited = self.is_guarded
                    return self._store_copy(copy)
        except (apsw.IOError, NotConsistent):
            raise
        except apsw.Error as error:
            raise CannotFilter from error

    def _rows_changed_since(
        self, last: Blob, source: apsw.Connection, image: Image, new: NewImage
    ) -> Iterator[tuple[Table, Row]]:
        """Yield the rows in the pages that differ from the last image. All that it masked are among them."""
        size = image.page_size
        now = OpenDatabase(source, image.read_at, image.page_count * size)
        with open_stored(self._reader, last) as then:
            numbers = (index + at for index, pages in image.runs() for at in new.find_new(index, pages))
            yield from changed_rows(now, then, (range(n * size, (n + 1) * size) for n in numbers))

    def _store_copy(self, copy: apsw.Connection, earlier: apsw.Connection | None = None) -> Blob:
        """Store a private copy. What the guard leaves of it is copied again, as deleted rows linger."""
        if self._guard is None:
            return self._store(backup_pages(copy), copy.pragma("page_size"))
        self._guard.edit(copy, copy, None)
        with excerpt(copy, [Rows(name) for name in table_names(copy)], earlier) as rest:
            return self._store(backup_pages(rest), rest.pragma("page_size"))

    def _is_first_whole_image(self) -> bool:
        """Say whether free pages can be the last trace of a chat that was deleted before any backup."""
        with suppress(RepositoryDamaged):
            return self._last is None or may_be_excerpt(self._reader, self._last)
        return True

    def _store_excerpt(self, connection: apsw.Connection) -> Blob:
        def store(earlier: apsw.Connection | None = None) -> Blob:
            with excerpt(connection, self._rule.only, earlier) as copy:
                return self._store_copy(copy, earlier)

        if fault := find_corruption(connection):
            raise apsw.CorruptError(fault)
        is_trusted = self._guard is None or self._guard.trusts_last_image
        if is_trusted and self._similar and self._reader.has(self._similar[0]):
            # Should the earlier image be damaged, the excerpt is made afresh.
            with suppress(RepositoryDamaged, apsw.Error), self._reader.database(self._similar[0]) as earlier:
                return store(earlier)
        return store()

    def _earlier_image(self) -> Image | None:
        if self._last and self._last.blob.page_size and self._reader.has(self._last.blob):
            return stored_image(self._reader, self._last.blob)
        return None

    def _store(self, runs: Runs, page_size: int) -> Blob:
        with self._writer.images.new_image(page_size, self._similar, advance=self._advance) as new:
            return new.store(runs)


@contextmanager
def _salvaged(damaged: CorruptDatabase, rule: Database) -> Iterator[apsw.Connection]:
    """Yield a healthy database with the intact rows of a corrupt one that its rule stores."""
    with closing(apsw.Connection("")) as whole:
        damaged.copy_into(whole)
        whole.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        if not rule.only:
            remove_credentials(whole, rule.logins)
        chosen = rule.only or [Rows(name) for name in table_names(whole)]
        with excerpt(whole, chosen) as copy:  # which has no old bytes
            yield copy


def _while_consistent(runs: Runs, source: Source) -> Runs:
    """Yield the runs, but only zeros once the app has woken a database that is read without locks.

    A new login could be in any page then, and the image serves only the next attempt, to share pages.
    """

    def checked(batch: list[Run]) -> list[Run]:
        if source.still_consistent():
            return batch
        return [(first, [bytes(len(pages[0]))] * len(pages)) for first, pages in batch]

    batch: list[Run] = []
    size = 0
    for run in runs:
        if isinstance(run, range):
            yield run
            continue
        batch.append(run)
        size += len(run[1]) * len(run[1][0])
        if size >= 8 * RUN_BYTES:
            yield from checked(batch)
            batch, size = [], 0
    yield from checked(batch)
