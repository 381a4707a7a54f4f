"""Reduces the snapshots that prune removes to the records whose text would otherwise go with them.

Each snapshot is compared with the next one. Whatever that one holds is safe, because it either stays or is
reduced in the same way. So the cost follows what changed from night to night, and no reader has a say.
"""

import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, groupby
from typing import TypeVar

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.retention.forgotten import Forgotten
from backup_tool.engine.retention.host_snapshots import HostSnapshots
from backup_tool.engine.retention.unique_records import has_unique_text, only_grew, unique_lines, unique_rows
from backup_tool.engine.views.stored import store_of, with_files_of
from backup_tool.errors import NoSpace, RepositoryDamaged
from backup_tool.model.chat import Store
from backup_tool.model.stores import Database
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import REDUCED, FileEntry, Host, Manifest, ToolRecord
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import new_id
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.later_rows import SUFFIX
from backup_tool.sqlite.rows import Row, Table
from backup_tool.sqlite.vfs import backup_pages

_Record = TypeVar("_Record")
_JSON_LINES = re.compile(r"\.(jsonl|ndjson)(\.damaged-[^/]*)?$", re.IGNORECASE)
_DATABASE_ERRORS = (apsw.Error, struct.error, IndexError, UnicodeDecodeError)
_NOT_WRITTEN = Blob(0, "", b"")
_PAGE_SIZE = 1 << 14
"""Large, so that few texts are split over pages and `grep` finds them."""


@dataclass
class Reduction:
    """What has to be kept of one host's snapshots that go."""

    files: dict[str, list[FileEntry]] = field(default_factory=dict)
    """The files to keep, by tool. Each names the snapshot that it comes from."""
    reduced: set[str] = field(default_factory=set)
    """The ids of the snapshots that have text which no other holds."""
    unreadable: set[str] = field(default_factory=set)
    """The ids of those that damage keeps from being compared. They have to stay whole."""
    superseded: list[Manifest] = field(default_factory=list)
    """Earlier partial snapshots that hold a forgotten chat. The rest of them is among `files`."""

    @property
    def blobs(self) -> Iterator[Blob]:
        return (entry.blob for entries in self.files.values() for entry in entries)

    def as_snapshot(self, host: Host, writer: Writer) -> Manifest | None:
        """Publish the files, and return a partial snapshot of them to commit, unless there are none."""
        origins = [entry.origin for entries in self.files.values() for entry in entries if entry.origin]
        if not origins:
            return None
        tools = {
            tool: writer.store_file_list(entries, ToolRecord("closed"))
            for tool, entries in self.files.items()
            if entries
        }
        newest = max(origins, key=lambda origin: origin.sequence)
        size = writer.publish()
        return Manifest(
            new_id(), newest.created, newest.sequence, host, tools, reason=REDUCED, stored_bytes=size
        )


class Reducer:
    """Reduces one host's snapshots. With no writer, it only finds out which of them would be reduced."""

    def __init__(self, snapshots: HostSnapshots, writer: Writer | None) -> None:
        self._snapshots, self._writer = snapshots, writer
        self._reader, self._tables = snapshots.reader, snapshots.tables

    def reduce(self, kept: Collection[str]) -> Reduction:
        """Reduce the whole snapshots that are not `kept`, and rid the partial ones of forgotten chats."""
        snapshots, result = self._snapshots, Reduction()
        if snapshots.dismissals.forgotten_on(snapshots.host.id):
            for partial in snapshots.partial:
                self._drop_forgotten(partial, result)
        for tool in snapshots.tools:
            holding = with_files_of(tool, snapshots.whole)
            if any(manifest.id not in kept for manifest in holding):
                self._reduce_tool(tool, holding, kept, result)
        staying = [partial for partial in snapshots.partial if partial not in result.superseded]
        for tool, entries in result.files.items():
            entries[:] = self._not_yet_kept(tool, entries, staying)
        result.reduced -= result.unreadable
        return result

    def _not_yet_kept(self, tool: str, entries: list[FileEntry], partials: list[Manifest]) -> list[FileEntry]:
        """Leave out the entries that an interrupted prune, or one before a pull, has kept already."""
        new = {_identity(entry): entry for entry in entries}
        oldest = min((entry.origin.sequence for entry in entries if entry.origin), default=0)
        for partial in partials:
            if partial.sequence >= oldest:  # its sequence is that of the newest snapshot that it draws on
                for entry in self._tables.files(partial, tool):
                    if self._reader.has(entry.blob):
                        new.pop(_identity(entry), None)
        return list(new.values())

    def _reduce_tool(
        self, tool: str, manifests: list[Manifest], kept: Collection[str], result: Reduction
    ) -> None:
        safe = _SafeFiles(tool, self._reader)
        for manifest in manifests:
            if manifest.id in kept:
                safe.add_content(self._tables.files(manifest, tool))

        @lru_cache(1)
        def files_at(position: int | None) -> dict[Store, FileEntry]:
            return {} if position is None else self._tables.files_by_store(manifests[position], tool)

        for position, manifest in reversed(list(enumerate(manifests))):
            files = self._tables.files_by_store(manifest, tool)
            if manifest.id not in kept:
                changed = {store for store, entry in files.items() if not safe.has(entry)}
                forgotten = self._snapshots.forgotten_in(manifest, tool, changed)
                files = {store: entry for store, entry in files.items() if not forgotten.owns_file(store)}
                earlier = files_at(max((i for i in range(position) if manifests[i].id in kept), default=None))
                try:
                    for store in sorted(changed & files.keys()):
                        entry = files[store]
                        others = safe.versions_of(entry, files, earlier)
                        if remainder := self._remainder(entry, others, forgotten, _logins(tool, entry)):
                            result.reduced.add(manifest.id)
                            remainder = replace(remainder, stamp=None, origin=manifest.origin)
                            result.files.setdefault(tool, []).append(remainder)
                except RepositoryDamaged:
                    result.unreadable.add(manifest.id)
            safe.add_snapshot(files.values())

    def _drop_forgotten(self, partial: Manifest, result: Reduction) -> None:
        """Supersede a partial snapshot that holds a forgotten chat, and carry over the rest of it."""
        files: dict[str, list[FileEntry]] = {}
        has_changed = False
        with suppress(RepositoryDamaged):  # it then stays as it is
            for tool in partial.tools:
                for entry, forgotten in self._with_forgotten(partial, tool):
                    remainder: FileEntry | None = entry
                    if forgotten.owns_file(store_of(entry)):
                        remainder, has_changed = None, True
                    elif self._has_forgotten_records(entry, forgotten):
                        remainder, has_changed = self._remainder(entry, [], forgotten), True
                    if remainder:
                        files.setdefault(tool, []).append(remainder)
            if has_changed:
                result.superseded.append(partial)
                for tool, entries in files.items():
                    result.files.setdefault(tool, []).extend(entries)

    def _with_forgotten(self, partial: Manifest, tool: str) -> Iterator[tuple[FileEntry, Forgotten]]:
        """Yield each file of a partial snapshot, with what is forgotten of the snapshot that it came from."""
        by_origin = groupby(self._tables.files(partial, tool), lambda entry: entry.origin or partial.origin)
        for origin, group in by_origin:
            entries = list(group)
            forgotten = self._snapshots.forgotten_since(origin, tool, set(map(store_of, entries)))
            yield from ((entry, forgotten) for entry in entries)

    def _has_forgotten_records(self, entry: FileEntry, forgotten: Forgotten) -> bool:
        def count(without: Forgotten) -> int:
            if _is_sound_database(entry):
                return sum(1 for _ in unique_rows(self._reader, entry.blob, [], without))
            if _JSON_LINES.search(entry.path):
                return sum(1 for _ in unique_lines(self._reader, entry.blob, [], without))
            return int(has_unique_text(self._reader, entry.blob, [], without))

        with suppress(*_DATABASE_ERRORS):
            return forgotten.may_be_in(entry.path) and count(forgotten) < count(Forgotten())
        return False

    def _remainder(
        self, entry: FileEntry, others: list[FileEntry], forgotten: Forgotten, logins: Sequence[Rows] = ()
    ) -> FileEntry | None:
        """Return the part of a file that has text which its other versions lack. In doubt, all of it."""
        reader, is_database = self._reader, _is_sound_database(entry)
        # A damaged file cannot be restored, and of a database only the rows are safe, not every byte.
        blobs = [o.blob for o in others if reader.has(o.blob) and _is_sound_database(o) == is_database]
        if not forgotten.may_be_in(entry.path):
            forgotten = Forgotten()
        if is_database:
            with suppress(*_DATABASE_ERRORS):
                rows = unique_rows(reader, entry.blob, blobs, forgotten, logins)
                return self._reduced_to(rows, entry, _store_rows)
            return entry
        if any(only_grew(reader, entry.blob, blob) for blob in blobs):
            return None
        if _JSON_LINES.search(entry.path):
            lines = unique_lines(reader, entry.blob, blobs, forgotten)
            return self._reduced_to(lines, entry, Writer.store_blocks)
        return entry if has_unique_text(reader, entry.blob, blobs, forgotten) else None

    def _reduced_to(
        self, records: Iterator[_Record], entry: FileEntry, store: Callable[[Writer, Iterable[_Record]], Blob]
    ) -> FileEntry | None:
        """Return a file with just these lines or rows, or None if there are none."""
        if (first := next(records, None)) is None:
            return None
        blob = store(self._writer, chain([first], records)) if self._writer else _NOT_WRITTEN
        return replace(entry, blob=blob)


class _SafeFiles:
    """One tool's files whose text is known to be kept, while its snapshots are taken from the newest back."""

    def __init__(self, tool: str, reader: Reader) -> None:
        self._tool, self._reader = tool, reader
        self._digests: set[str] = set()
        self._later: dict[Store, FileEntry] = {}
        self._by_stem: dict[str, FileEntry] = {}

    def add_content(self, entries: Iterable[FileEntry]) -> None:
        self._digests.update(entry.blob.digest for entry in entries if self._reader.has(entry.blob))

    def add_snapshot(self, entries: Collection[FileEntry]) -> None:
        """Add a snapshot's files, which the snapshot before it is then compared with."""
        self.add_content(entries)
        for entry in entries:
            if _is_sound_database(entry) or not entry.health:
                self._later[store_of(entry)] = self._by_stem[_stem(entry)] = entry

    def has(self, entry: FileEntry) -> bool:
        later = self._later.get(store_of(entry))
        is_shared = later is not None and later.blob == entry.blob
        return is_shared or not entry.blob.size or entry.blob.digest in self._digests

    def versions_of(
        self, entry: FileEntry, beside: dict[Store, FileEntry], earlier: dict[Store, FileEntry]
    ) -> list[FileEntry]:
        """Return the safe files that may hold this one's text, the likeliest first."""
        store = store_of(entry)
        found = [self._later.get(store), earlier.get(store)]
        if store not in self._later and not entry.health:  # it may have been moved or compressed
            found.append(self._by_stem.get(_stem(entry)))
        if (main := _main_database(self._tool, entry)) != store:
            if entry.path.endswith(SUFFIX):  # the next full image has most of these rows
                found.append(self._later.get(main))
            found += [beside.get(main), earlier.get(main)]
        return [other for other in found if other]


def _store_rows(writer: Writer, rows: Iterable[tuple[Table, Row]]) -> Blob:
    """Store rows as a database with their tables' names, columns and keys."""
    with closing(apsw.Connection("")) as copy:  # a temporary file, which SQLite removes
        copy.pragma("page_size", _PAGE_SIZE)
        copy.pragma("journal_mode", "OFF")
        tables: dict[str, Table] = {}
        try:
            for table, row in rows:
                if not tables:
                    copy.pragma("encoding", table.connection.pragma("encoding"))
                if table.name not in tables:
                    copy.execute(table.plain_definition())
                    tables[table.name] = Table(copy, table.name)
                tables[table.name].insert(row, "ABORT")
        except apsw.FullError as error:
            raise NoSpace("The disk with the temporary folder is full.", "Free some space.") from error
        return writer.images.store(backup_pages(copy), _PAGE_SIZE, ())


def _rule_for(tool: str, path: str) -> Database | None:
    rule = APPS[tool].allow_list.rule_for(path) if tool in APPS else None
    return rule if isinstance(rule, Database) else None


def _main_database(tool: str, entry: FileEntry) -> Store:
    """Return the database that this file is a spare copy or the later rows of, or else the file itself."""
    if entry.path.endswith(SUFFIX):
        return Store(entry.root, entry.path.removesuffix(SUFFIX))
    if rule := _rule_for(tool, entry.path):
        return Store(entry.root, rule.main_path(entry.path))
    return store_of(entry)


def _logins(tool: str, entry: FileEntry) -> Sequence[Rows]:
    if not (entry.health and tool in APPS):
        return ()
    return APPS[tool].allow_list.rule_for_database(_main_database(tool, entry).path).logins


def _is_sound_database(entry: FileEntry) -> bool:
    return entry.health in ("ok", "unchecked") and entry.method != "raw"


def _stem(entry: FileEntry) -> str:
    return entry.path.rpartition("/")[2].partition(".")[0]


def _identity(entry: FileEntry) -> object:
    return entry.origin, entry.root, entry.path, entry.blob.digest
