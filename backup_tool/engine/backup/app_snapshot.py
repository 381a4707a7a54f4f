"""One app's part of a snapshot: its files, and then the list of the chats in them."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.engine.backup.capture import Capture
from backup_tool.engine.backup.lister import Lister, Listing
from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.history.survey import is_unchanged, reader_failed, trouble_in
from backup_tool.engine.views.catalogue import read_catalogue, store_catalogue, with_stored_outline
from backup_tool.engine.views.live import LiveFile, LiveTree
from backup_tool.engine.views.not_understood import (
    describe,
    describe_too_large,
    find_unknown,
    list_some,
    of_new_kinds,
    recorded_in,
)
from backup_tool.engine.views.stored import StoredTree, entry_of
from backup_tool.errors import NoSpace, WriteFailed
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, Store
from backup_tool.model.stores import SCOPE
from backup_tool.repo.manifest import ToolRecord, ToolState
from backup_tool.repo.reader import Reader
from backup_tool.repo.threads import WORKERS
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.live import Scratch

if TYPE_CHECKING:
    from backup_tool.engine.privacy.guard import Guard

LIST_AHEAD_FROM = 64 << 20
"""Fewer changed bytes are read in about the time that a second process takes to start."""


@dataclass
class AppSnapshot:
    app: App
    trees: list[LiveTree]
    state: ToolState = "closed"
    baseline: Baseline = field(default_factory=Baseline)
    warnings: list[str] = field(default_factory=list)
    has_new_trouble: bool = False
    """A store has become unreadable, corrupt or missing, or its chats could not be listed."""
    unread_loss: str | None = None
    """Says which stores with content that no reader understood are gone, since no chat is missed for them."""

    @property
    def files(self) -> list[LiveFile]:
        return [file for tree in self.trees for file in tree.files.values()]

    def list_ahead(self, lister: Lister) -> None:
        changed = sum(file.size for file in self.files if not file.saved)
        # The lister is told only of files, so it would take a folder that is out of reach for an empty one.
        is_all_in_reach = not any(tree.unread or tree.links for tree in self.trees)
        if self.state != "skipped" and is_all_in_reach and changed >= LIST_AHEAD_FROM and WORKERS > 1:
            lister.ask(self.app, self.trees, self.baseline.chats)

    def store(self, history: History, writer: Writer, lister: Lister | None = None) -> ToolRecord:
        if self.state == "skipped":
            return ToolRecord("skipped")
        guard = self._guard(history)
        record = self._unchanged_record(history.repository.reader)
        record = record or self._store(history, writer, lister, guard)
        if guard:
            guard.finish()
            self.warnings += guard.warnings
            self.has_new_trouble |= guard.reader_failed
        self._report_trouble()
        self._report_not_understood(record, history.context.machine.home)
        return record

    def _guard(self, history: History) -> "Guard | None":
        if not history.withheld:
            return None
        from backup_tool.engine.privacy.guard import Guard

        return Guard(history, self.app, self.trees, self.baseline)

    def _unchanged_record(self, reader: Reader) -> ToolRecord | None:
        """The last snapshot's record, if no file has changed and all that it refers to is still there."""
        record = self.baseline.record
        if not (record and record.files and record.catalogue and is_unchanged(self.trees, self.baseline)):
            return None
        if record.scope != SCOPE or not all(
            file.saved and reader.has(file.saved.blob) for file in self.files
        ):
            return None
        roots = tuple(tree.record() for tree in self.trees)
        is_intact = reader.has(record.files) and reader.has(record.catalogue)
        if not is_intact or roots != record.roots:
            return None
        return replace(record, state=self.state, unknown=find_unknown(self.trees, self.trees, record))

    def _store(
        self, history: History, writer: Writer, lister: Lister | None, guard: "Guard | None"
    ) -> ToolRecord:
        context, repository = history.context, history.repository
        with ExitStack() as open_databases:
            # A copy of a database still has its logins, so it must not lie in the repository.
            scratch = Scratch(Path(tempfile.gettempdir()), context.reserve)
            capture = Capture(writer, repository.reader, scratch, self.baseline.files, open_databases, guard)
            total = sum(file.size for file in self.files if not capture.reusable(file))
            with context.progress.stage(f"Copying {self.app.title}", total) as advance:
                for tree in self.trees:
                    capture.add_tree(tree, advance)
                writer.flush()
            with context.progress.stage(f"Listing {self.app.title}'s chats"):
                listing = lister.listing(self.app) if lister else None
                chats, not_understood = self._list_chats(repository.reader, writer, capture, listing)
                view = self._stored_view(repository.reader, capture)
                unknown = find_unknown(self.trees, view, self.baseline.record)
        entries = capture.entries.values()
        current = {entry.blob.digest for entry in entries}
        writer.images.forget(
            e.blob for e in self.baseline.files.values() if e.health and e.blob.digest not in current
        )
        self.warnings += capture.warnings
        return ToolRecord(
            self.state,
            roots=tuple(tree.record() for tree in self.trees),
            files=writer.store_records(entry.to_json() for entry in entries),
            file_count=len(entries),
            size=sum(entry.blob.size for entry in entries),
            catalogue=None if chats is None else store_catalogue(chats, writer),
            chats=len(chats or ()),
            reader=self.app.reader.version,
            not_understood=tuple(dict.fromkeys(not_understood)),
            unknown=unknown,
            scope=SCOPE,
            withheld=history.withheld.name,
            ignored=tuple(sorted(history.withheld.projects.digests)),
        )

    def _list_chats(
        self, reader: Reader, writer: Writer, capture: Capture, listing: Listing | None
    ) -> tuple[list[Chat] | None, list[str]]:
        """The chats in the bytes that were stored, and the stores that were not understood.

        If a reader fails, there are no chats, and the files are stored all the same.
        """

        def keep(chat: Chat) -> Chat:
            return with_stored_outline(chat, writer, reader)

        if listing:
            self._unstamp_what_changed(capture, listing.opened)
        view = self._stored_view(reader, capture)
        if self.baseline.record and is_unchanged(view, self.baseline):
            return list(self.baseline.chats.values()), list(self.baseline.record.not_understood)
        if listing and self._is_as_scanned(view):
            return list(map(keep, listing.chats)), listing.not_understood
        known = self.baseline.chats | {chat.id: chat for chat in (listing.chats if listing else ())}
        try:
            _take_shortcuts(view, capture)
            chats = read_catalogue(self.app, view, reading := Reading(known, thorough=True), keep)
            at_rest = all(source.still_consistent() for source in capture.still_open.values())
            if not (at_rest and all(tree.read_what_was_stored() for tree in view)):
                view = self._stored_view(reader, capture)  # the app woke up, so only these bytes are sure
                chats = read_catalogue(self.app, view, reading := Reading(known, thorough=True), keep)
        except (NoSpace, WriteFailed):
            raise
        except Exception as error:
            self.warnings.append(f"{reader_failed(self.app, error)} Its files are stored all the same.")
            self.has_new_trouble = True
            return None, []
        for live, stored in zip(self.trees, view, strict=True):
            live.corrupt = stored.corrupt | live.corrupt
            live.unread = {p: why for p, why in stored.unread.items() if p not in live.links} | live.unread
        return chats, reading.not_understood

    def _stored_view(self, reader: Reader, capture: Capture) -> list[StoredTree]:
        entries = capture.entries.values()
        return [
            StoredTree(reader, tree.root, tree.record(), (e for e in entries if e.root == tree.root.key))
            for tree in self.trees
        ]

    def _unstamp_what_changed(self, capture: Capture, opened: Iterable[Store]) -> None:
        """The lister may have read other bytes than were stored. No fingerprint fits without the stamp."""
        trees = {tree.root.key: tree for tree in self.trees}
        for store in capture.entries.keys() & opened:
            with suppress(OSError):
                if trees[store.root].is_as_scanned(store.path):
                    continue
            capture.entries[store] = replace(capture.entries[store], stamp=None)

    def _is_as_scanned(self, view: list[StoredTree]) -> bool:
        return all(
            not (stored.unread or stored.corrupt)
            and {p: file.mark for p, file in stored.files.items()}
            == {p: f.mark for p, f in live.files.items()}
            for live, stored in zip(self.trees, view, strict=True)
        )

    def _report_not_understood(self, record: ToolRecord, home: Path) -> None:
        last = self.baseline.record
        now, before = recorded_in(home, record), recorded_in(home, last)
        if news := of_new_kinds(now, than=before):
            self.warnings.append(describe(self.app, news, is_saved=True))
        newly_unknown = [store for store in record.unknown if last is None or store not in last.unknown]
        for warning in describe_too_large(self.app.name, home, newly_unknown):
            self.warnings.append(warning)
            self.has_new_trouble = True
        if no_more := of_new_kinds(before, than=now):
            deleted = self._deleted_files(home)
            if gone := [each for each in no_more if each.path in deleted]:
                self.unread_loss = (
                    f"{self.app.title} no longer has {list_some(gone)}, which this version of chatbak cannot "
                    "read. Earlier snapshots hold it, and `chatbak restore SNAPSHOT --to DIR` writes it out."
                )
                self.warnings.append(self.unread_loss)

    def _deleted_files(self, home: Path) -> set[str]:
        trees = {tree.root.key: tree for tree in self.trees}
        return {
            str(home / root / path)
            for root, path in self.baseline.files
            if root in trees and path not in trees[root].files and trees[root].knows(path)
        }

    def _report_trouble(self) -> None:
        earlier = {root.key: root for root in self.baseline.record.roots} if self.baseline.record else {}
        for tree in self.trees:
            before = earlier.get(tree.root.key)
            old_trouble = {*before.unread, *before.corrupt} if before else set()
            self.warnings += trouble_in(tree)
            self.warnings += [
                f"{tree.root.path / path} is a link, and was not followed."
                for path in tree.links
                if path not in old_trouble
            ]
            if any(not tree.is_spare(path) for path in {*tree.unread, *tree.corrupt} - old_trouble):
                self.has_new_trouble = True
            if tree.state != "present" and any(store.root == tree.root.key for store in self.baseline.files):
                fate = "is gone." if tree.state == "absent" else "cannot be reached. Is its drive connected?"
                self.warnings.append(f"{tree.root.path} {fate}")
                self.has_new_trouble = True


def _take_shortcuts(view: list[StoredTree], capture: Capture) -> None:
    for tree in view:
        tree.still_open = {store: source.connection for store, source in capture.still_open.items()}
        copied = (entry_of(file) for file in tree.files.values())
        tree.on_disk = {entry.path: entry.stamp for entry in copied if entry.stamp and entry.method == "file"}
