"""One app's part of a quick snapshot.

Changed files and small databases are stored as usual. A large database keeps its last image, and the rows
that it has gained since go into a file beside it. The lists of files and of chats are complete, but share
their unchanged lines with the last ones.
"""

import re
from collections.abc import Collection
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, BinaryIO

import apsw

from backup_tool.engine.backup.capture import Capture, JustCopiedTree
from backup_tool.engine.backup.image_capture import GoesWhole
from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.views.catalogue import (
    describe_reader_failure,
    read_catalogue,
    to_line,
    with_stored_outline,
)
from backup_tool.engine.views.live import LiveFile, LiveTree
from backup_tool.engine.views.stored import StoredTree
from backup_tool.errors import NoSpace, RepositoryDamaged, WriteFailed
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, Store
from backup_tool.model.stores import SCOPE, Database
from backup_tool.model.view import View
from backup_tool.progress import Advance, ignore
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry, RootRecord, ToolRecord
from backup_tool.repo.writer import Writer, line_of
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.later_rows import SUFFIX, LaterRows, TooMuchChanged, copy_rows, open_copy
from backup_tool.sqlite.live import Source, open_gently
from backup_tool.system import durable
from backup_tool.system.times import HOUR_MS

if TYPE_CHECKING:
    from backup_tool.engine.backup.guard import Guard

BY_ROWS_FROM = 8 << 20
"""A smaller database is stored as an image."""
_MOST_BYTES, _LARGEST_SHARE = 32 << 20, 20
"""Later rows are read at every run, so past both these bytes and this share of it, a new image is cheaper."""


class _StartAgain(Exception):
    """The later rows of a database cannot be relied on, so it has to be stored as an image."""


def store_changes(
    history: History, writer: Writer, app: App, trees: list[LiveTree], last: Baseline, guard: "Guard | None"
) -> tuple[ToolRecord | None, list[str]]:
    """Return an app's new record, or None if it would hold nothing new, and the warnings that came up."""
    as_images: set[Store] = set()
    before = last.record or ToolRecord("live")
    while True:
        with closing(_QuickCapture(history, writer, last, guard, as_images)) as capture:
            for tree in trees:
                capture.add_tree(tree, ignore)
            writer.flush()
            view = [JustCopiedTree(history.repository.reader, tree, capture) for tree in trees]
            if not capture.changed_names and last.describes(view) and _roots_of(trees) == before.roots:
                return None, capture.warnings
            found, not_understood = _list_chats(history, writer, app, trees, view, capture)
            changed = _changed(found, last)
            try:
                capture.store_later_rows(changed)
                capture.read_back(app, trees, found or [], changed)
            except _StartAgain as failure:
                as_images.update(failure.args)
                continue
        break
    # A title can end inside a secret, which is known only now that its row has been masked.
    chats = _with_masked_titles(history, found) if found else found
    changed, roots = _changed(chats, last), _roots_of(trees)
    entries, reader = capture.entries, history.repository.reader
    read = {store: entry.blob for store, entry in entries.items() if entry is not last.files.get(store)}
    new = [
        blob for s, blob in read.items() if s not in last.files or last.files[s].blob.digest != blob.digest
    ]
    # Only a full snapshot clears up cached hashes, and it knows only of its own.
    writer.images.forget(new)
    is_as_listed = chats is None or (len(chats) == len(last.chats) and _are_only_read_again(changed, last))
    if not new and len(entries) == len(last.files) and roots == before.roots and is_as_listed:
        return None, capture.warnings

    def intact(table: Blob | None) -> Blob | None:
        return table if table and reader.has(table) else None

    known = last.lines | dict.fromkeys([*read, *(chat.id for chat in changed)])
    lines = (known.get(store) or line_of(entry.to_json()) for store, entry in entries.items())
    files, _ = writer.store_edited_lines(lines, intact(before.files))
    catalogue, unchanged = None, 0
    if chats is not None:
        lines = (known.get(chat.id) or line_of(to_line(chat)) for chat in chats)
        catalogue, unchanged = writer.store_edited_lines(lines, intact(before.catalogue))
    record = ToolRecord(
        "live",
        roots,
        files,
        file_count=len(entries),
        size=sum(entry.blob.size for entry in entries.values()),
        catalogue=catalogue,
        unchanged_bytes=unchanged,
        chats=len(chats or ()),
        reader=app.reader_version,
        not_understood=tuple(not_understood),
        unknown=before.unknown,
        scope=SCOPE,
        withheld=history.withheld.name,
        ignored=tuple(sorted(history.withheld.projects.digests)),
    )
    return record, capture.warnings


def _roots_of(trees: list[LiveTree]) -> tuple[RootRecord, ...]:
    return tuple(tree.record() for tree in trees)


def _changed(chats: list[Chat] | None, last: Baseline) -> list[Chat]:
    return [chat for chat in chats or () if chat is not (known := last.chats.get(chat.id)) and chat != known]


def _are_only_read_again(chats: list[Chat], last: Baseline) -> bool:
    """Say whether these chats differ from their last versions only by their readers' notes."""
    known = last.chats
    return all(
        c.id in known and replace(c, fingerprint=known[c.id].fingerprint) == known[c.id] for c in chats
    )


def _list_chats(
    history: History, writer: Writer, app: App, trees: list[LiveTree], view: View, capture: "_QuickCapture"
) -> tuple[list[Chat] | None, list[str]]:
    """Return the chats that may be stored, or None if the reader fails, and the stores not understood.

    A database that is stored by rows is read live, since only there do its deleted rows show.
    """
    reader, withheld = history.repository.reader, history.withheld
    reading = Reading(capture.last.chats, vouched_for=set(capture.untouched_chats(trees, capture.last.chats)))
    try:
        chats = withheld.read_chats(app, view, reading)
    except (NoSpace, WriteFailed):
        raise
    except Exception as error:
        capture.warnings.append(f"{describe_reader_failure(app, error)} Its files are stored all the same.")
        return None, []
    for live, stored in zip(trees, view, strict=True):
        live.note_trouble_of(stored)
    hidden = withheld.hidden_in(app.name, chats)
    chats = [with_stored_outline(chat, writer, reader) for chat in chats if chat.id not in hidden]
    return chats, reading.not_understood


def _with_masked_titles(history: History, chats: list[Chat]) -> list[Chat]:
    secrets = history.withheld.secrets
    return [replace(chat, title=secrets.text(chat.title)) for chat in chats] if secrets else chats


@dataclass(frozen=True)
class _OpenDatabase:
    tree: LiveTree
    file: LiveFile
    rule: Database
    source: Source
    rows: LaterRows


class _QuickCapture(Capture):
    """Stores only the ends of the files that grew, and holds the large databases open for their rows."""

    def __init__(
        self, history: History, writer: Writer, last: Baseline, guard: "Guard | None", as_images: set[Store]
    ) -> None:
        super().__init__(writer, history.repository.reader, history.context, last.files, guard)
        self.last, self._as_images, self._withholds = last, as_images, history.withheld.has_chats_in
        self._by_rows: dict[Store, _OpenDatabase] = {}

    def store_later_rows(self, changed: Collection[Chat]) -> None:
        """Store each open database's later rows, with those that the `changed` chats have rewritten."""
        for store, database in self._by_rows.items():
            try:
                database.rows.add_rewritten([chat.id for chat in changed], database.rule.rewritten)
                self._store_rows(store, database)
            except (TooMuchChanged, GoesWhole, RepositoryDamaged, apsw.Error) as error:
                raise _StartAgain(store) from error
            if not database.source.still_consistent() or store.path in database.tree.corrupt:
                raise _StartAgain(store)

    def read_back(self, app: App, trees: list[LiveTree], chats: list[Chat], changed: list[Chat]) -> None:
        """Start again unless the `changed` chats read from what is stored as they did from the live rows.

        Deleted rows stay in the image, and would come back in the middle of their chat, unless it lists its
        own rows, as where a rule names those that are rewritten. And the image lacks the rows that only
        withheld chats used, which another chat may share by now.
        """
        unsure = {
            store
            for store, each in self._by_rows.items()
            if self._withholds(app.name) or not each.rule.rewritten
        }
        expected = {chat.id: chat for chat in changed if chat.store in unsure}
        if not expected:
            return
        self._writer.flush()
        view = [StoredTree(self._reader, tree.root, tree.record(), self.entries.values()) for tree in trees]
        others = {chat.id: chat for chat in chats if chat.id not in expected}
        reading, found = Reading(others, vouched_for=others), {}
        with suppress(Exception):  # whatever went wrong, an image is safe
            found = {chat.id: chat.outline.digest for chat in read_catalogue(app, view, reading)}
        if wrong := {chat.store for chat in expected.values() if found.get(chat.id) != chat.outline.digest}:
            raise _StartAgain(*wrong)

    def _add(self, tree: LiveTree, file: LiveFile, advance: Advance) -> None:
        store, rule = tree.store(file.path), file.rule
        # Without a reader, nothing would tell that a named folder's database has changed, or in which rows.
        is_read = not tree.app.allow_list.takes_any_file
        if isinstance(rule, Database) and file.size >= BY_ROWS_FROM and is_read and not rule.only:
            if rule.spare_of:  # Cursor writes one at every exit. The next full snapshot takes it.
                if self.last.has_same_rules and (saved := self._earlier.get(store)) and self._is_trusted:
                    self._keep(tree, saved)
                return
            if corrupt := self._lately_found_corrupt(tree, file):
                self._keep(tree, corrupt)
                tree.note_corrupt(file.path, "it failed SQLite's check")
                return
            with suppress(TooMuchChanged, RepositoryDamaged, apsw.Error):
                if (image := self._image_to_build_on(store, rule)) is not None:
                    self._open(tree, file, rule, image)
                    return
        if isinstance(rule, Database) and Store(store.root, store.path + SUFFIX) in self._earlier:
            file = replace(file, saved=None)  # its image is not all that was stored of it
        super()._add(tree, file, advance)

    def _store_stream(self, store: Store, stream: BinaryIO, size: int, advance: Advance) -> Blob:
        earlier = self._earlier.get(store)
        if earlier and not earlier.blob.page_size and self._reader.has(earlier.blob):
            return self._writer.store_grown(stream, size, earlier.blob)
        return super()._store_stream(store, stream, size, advance)

    @property
    def _is_trusted(self) -> bool:
        return self._guard is None or self._guard.follows_same_rules

    def _lately_found_corrupt(self, tree: LiveTree, file: LiveFile) -> FileEntry | None:
        """Return the image of a corrupt database, if this very file was read whole within the hour."""
        image = self._earlier.get(tree.store(file.path))
        if not (image and image.health == "corrupt" and image.check and self.last.has_same_rules):
            return None
        is_same_file = image.check.inode == str((tree.root.path / file.path).stat().st_ino)
        is_recent = 0 <= self._now - image.check.time < HOUR_MS
        return (
            image
            if is_same_file and is_recent and self._is_trusted and self._reader.has(image.blob)
            else None
        )

    def _image_to_build_on(self, store: Store, rule: Database) -> FileEntry | None:
        """Return a database's last image if it is sound. One chat's own database is always stored whole."""
        image = self._earlier.get(store)
        is_of_one_chat = any(name in self.last.chats for name in re.split("[/.]", store.path))
        if image is None or store in self._as_images or is_of_one_chat:
            return None
        is_sound = image.health == "ok" and image.filter == rule.filter and self._reader.has(image.blob)
        return image if is_sound and self.last.has_same_rules and self._is_trusted else None

    def _open(self, tree: LiveTree, file: LiveFile, rule: Database, image: FileEntry) -> None:
        store = tree.store(file.path)
        with ExitStack() as attempt:
            source = attempt.enter_context(open_gently(tree.root.path / file.path, self._scratch))
            saved = attempt.enter_context(self._reader.database(image.blob))
            rows = LaterRows(
                source.connection, saved, rule.logins, max(_MOST_BYTES, file.size // _LARGEST_SHARE)
            )
            rows.add_newest()
            self._open_sources.push(attempt.pop_all())
        self.entries[store], self.still_open[store], self.changed_names[store] = image, source, rows.names
        self._by_rows[store] = _OpenDatabase(tree, file, rule, source, rows)

    def _store_rows(self, store: Store, database: _OpenDatabase) -> None:
        """Store a database's later rows by editing the last ones, so that most of their pages are shared."""
        beside = Store(store.root, store.path + SUFFIX)
        earlier = [self._earlier[beside].blob] if beside in self._earlier else []
        with self._scratch.file(sum(blob.size for blob in earlier)) as path:
            with durable.NewFile(path) as file:
                for blob in earlier:
                    self._reader.write_unchecked(blob, file, ignore)
            with closing(open_copy(path, database.source.connection)) as copy:
                with copy:
                    database.rows.add_those_of(copy)
                    self._write_rows(store, database, copy)
                if copy.total_changes():
                    pages = Image.of_connection(copy, wal_frames=0)
                    blob = self._writer.images.store(pages.runs(), pages.page_size, earlier)
                    self.entries[beside] = replace(
                        self.entries[store], path=beside.path, blob=blob, stamp=None
                    )
                elif earlier:
                    self.entries[beside] = self._earlier[beside]

    def _write_rows(self, store: Store, database: _OpenDatabase, copy: apsw.Connection) -> None:
        live = database.source.connection
        if not (self._guard and self._guard.watches(store)):
            return database.rows.write_to(copy)
        with closing(open_copy("", live)) as draft:  # what the guard deletes can linger there
            with draft:
                database.rows.write_to(draft)
                self._guard.edit_later_rows(store, database.rule, live, draft)
            return copy_rows(draft, copy)
