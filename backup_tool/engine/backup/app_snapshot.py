"""One app's part of a snapshot: copy its files, and then list the chats in what was stored."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from backup_tool.engine.backup.bookmarks import Bookmarks
from backup_tool.engine.backup.health import reopen_overdue
from backup_tool.engine.backup.trouble import AppTrouble, find_trouble
from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.views.catalogue import (
    describe_reader_failure,
    read_catalogue,
    store_catalogue,
    with_stored_outline,
)
from backup_tool.engine.views.live import LiveFile, LiveTree
from backup_tool.engine.views.not_understood import find_unknown
from backup_tool.engine.views.read_ahead import ReadAhead
from backup_tool.engine.views.stored import StoredTree
from backup_tool.errors import NoSpace, WriteFailed
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.stores import SCOPE
from backup_tool.model.view import View
from backup_tool.repo.manifest import FileEntry, RootRecord, ToolRecord, ToolState
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer

if TYPE_CHECKING:
    from backup_tool.engine.backup.capture import Capture
    from backup_tool.engine.backup.guard import Guard


@dataclass(frozen=True)
class AppScan:
    """An app's files as they were just found on the disk, and what its last snapshot knew."""

    app: App
    trees: list[LiveTree]
    state: ToolState = "closed"
    baseline: Baseline = field(default_factory=Baseline)

    @property
    def files(self) -> list[LiveFile]:
        return [file for tree in self.trees for file in tree.files.values()]


@dataclass(frozen=True)
class ChatListing:
    """What an app's reader made of its stored files."""

    chats: list[Chat] | None
    """None if the reader failed."""
    not_understood: Sequence[str] = ()
    warnings: Sequence[str] = ()


def store_app(
    history: History, writer: Writer, scan: AppScan, ahead: ReadAhead | None = None, *, quick: bool = False
) -> tuple[ToolRecord | None, AppTrouble]:
    """Store an app's changed files and the list of its chats. Return its record and what to tell the user.

    A quick snapshot has no record of an app in which nothing has changed.
    """
    if scan.state == "skipped":
        return ToolRecord("skipped"), AppTrouble()
    if not quick:
        reopen_overdue(scan.trees, history.context.machine.now_ms())
    guard = None
    if history.withheld:
        from backup_tool.engine.backup.guard import Guard  # slow to import, and rarely needed

        guard = Guard(history, scan.app, scan.trees, scan.baseline)
    record, warnings = _last_record_if_unchanged(scan, history.repository.reader), list[str]()
    if record and quick:
        record = None
    elif quick:
        from backup_tool.engine.backup.quick import store_changes

        record, warnings = store_changes(history, writer, scan.app, scan.trees, scan.baseline, guard)
    elif record is None:
        record, warnings = _copy_and_list(history, writer, scan, ahead, guard)
    reader_failed = record is not None and record.catalogue is None
    if guard:
        guard.finish()
        warnings += guard.warnings
        reader_failed |= guard.reader_failed
    if record is None:
        return None, AppTrouble(warnings, reader_failed)
    trouble = find_trouble(scan.app, scan.trees, scan.baseline, record, history.context.machine.home)
    warnings += trouble.warnings
    return record, replace(trouble, warnings=warnings, is_new=trouble.is_new or reader_failed)


def list_chats(
    app: App,
    view: View,
    known: Mapping[str, Chat],
    writer: Writer,
    reader: Reader,
    untouched: Container[str] = (),
) -> ChatListing:
    """Read the chats in stored files, and store their outlines. A reader that fails costs only a warning."""
    reading = Reading(known, thorough=True, vouched_for=untouched)
    try:
        chats = read_catalogue(app, view, reading, partial(with_stored_outline, writer=writer, reader=reader))
    except (NoSpace, WriteFailed):
        raise
    except Exception as error:
        warning = f"{describe_reader_failure(app, error)} Its files are stored all the same."
        return ChatListing(None, warnings=[warning])
    return ChatListing(chats, reading.not_understood)


def store_tables(
    app: App,
    state: ToolState,
    roots: Iterable[RootRecord],
    entries: Collection[FileEntry],
    listing: ChatListing,
    writer: Writer,
) -> ToolRecord:
    """Store an app's lists of files and of chats, and return the record that points to them."""
    return replace(
        writer.store_file_list(entries, ToolRecord(state, tuple(roots))),
        catalogue=None if listing.chats is None else store_catalogue(listing.chats, writer),
        chats=len(listing.chats or ()),
        reader=app.reader_version,
        not_understood=tuple(listing.not_understood),
    )


def _last_record_if_unchanged(scan: AppScan, reader: Reader) -> ToolRecord | None:
    """Return the last snapshot's record, if no file has changed and all that it refers to is still there."""
    last = scan.baseline.record
    if not (last and last.files and last.catalogue and last.scope == SCOPE):
        return None
    if not scan.baseline.describes(scan.trees) or last.roots != tuple(tree.record() for tree in scan.trees):
        return None
    has_files = all(file.saved and reader.has(file.saved.blob) for file in scan.files)
    if not (has_files and reader.has(last.files) and reader.has(last.catalogue)):
        return None
    return replace(last, state=scan.state, unknown=find_unknown(scan.trees, scan.trees, last))


def _copy_and_list(
    history: History, writer: Writer, scan: AppScan, ahead: ReadAhead | None, guard: "Guard | None"
) -> tuple[ToolRecord, list[str]]:
    """Return an app's new record, and the warnings that came up in making it."""
    from backup_tool.engine.backup.capture import Capture  # slow to import, and often nothing has changed

    context, reader, app = history.context, history.repository.reader, scan.app
    with closing(Capture(writer, reader, context, scan.baseline.files, guard)) as capture:
        total = sum(file.size for file in scan.files if not capture.reusable(file))
        with context.progress.stage(f"Copying {app.title}", total) as advance:
            for tree in scan.trees:
                capture.add_tree(tree, advance)
            writer.flush()
        with context.progress.stage(f"Listing {app.title}'s chats"):
            if listed := ahead and ahead.list_of(app.name, capture.entries):
                chats = [with_stored_outline(chat, writer, reader) for chat in listed.chats]
                listing = ChatListing(chats, listed.not_understood)
            else:
                listing = _list_copied_chats(scan, capture, writer, reader)
            unknown = find_unknown(scan.trees, _view_of(scan, capture, reader), scan.baseline.record)
    Bookmarks(context.cache_path, app).keep_only(capture.entries)
    capture.suspect_corrupt_databases(scan.trees)
    entries = capture.entries.values()
    current = {entry.blob.digest for entry in entries}
    old_images = (entry.blob for entry in scan.baseline.files.values() if entry.health)
    writer.images.forget(image for image in old_images if image.digest not in current)
    record = replace(
        store_tables(app, scan.state, (tree.record() for tree in scan.trees), entries, listing, writer),
        unknown=unknown,
        scope=SCOPE,
        withheld=history.withheld.name,
        ignored=tuple(sorted(history.withheld.projects.digests)),
    )
    return record, [*listing.warnings, *capture.warnings]


def _list_copied_chats(scan: AppScan, capture: "Capture", writer: Writer, reader: Reader) -> ChatListing:
    """List the chats in the bytes that were stored, and note in the live trees what could not be read."""
    from backup_tool.engine.backup.capture import JustCopiedTree

    baseline, sources = scan.baseline, capture.still_open
    view: View = [JustCopiedTree(reader, tree, capture) for tree in scan.trees]
    if baseline.record and baseline.describes(view):
        return ChatListing(list(baseline.chats.values()), baseline.record.not_understood)
    untouched = set(capture.untouched_chats(scan.trees, baseline.chats))
    listing = list_chats(scan.app, view, baseline.chats, writer, reader, untouched)
    if not all(source.still_consistent() for source in sources.values()):  # the app has written to one
        view = _view_of(scan, capture, reader)
        listing = list_chats(scan.app, view, baseline.chats, writer, reader, untouched)
    if listing.chats is not None:
        for live, stored in zip(scan.trees, view, strict=True):
            live.note_trouble_of(stored)
    return listing


def _view_of(scan: AppScan, capture: "Capture", reader: Reader) -> list[StoredTree]:
    return [StoredTree(reader, tree.root, tree.record(), capture.entries.values()) for tree in scan.trees]
