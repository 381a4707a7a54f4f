"""The snapshots that stay whole under every policy, so that a lost chat can be put back in its app.

This relies on the readers. Text that they miss is kept by `reduction.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from itertools import product
from pathlib import Path

from backup_tool.engine.history.compare import holds_all_of
from backup_tool.engine.retention.host_snapshots import HostSnapshots
from backup_tool.engine.views.catalogue import outline_blob
from backup_tool.engine.views.stored import with_files_of
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.view import is_within
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord
from backup_tool.repo.reader import Reader
from backup_tool.sqlite.later_rows import SUFFIX


class _Why(Enum):
    """A reason to keep a snapshot whole. Its text takes a count and a tool's name."""

    CHATS = "the only copy of messages in {} of {}'s chats"
    VANISHED = "the last version of {} of {}'s files that are gone"
    SHRUNK = "{} of {}'s files from before they lost over half their size"
    HEALTHY = "the last healthy image of {} of {}'s databases"
    NOT_UNDERSTOOD = "{} of {}'s stores in a format that was not understood"
    FAILED = "{} of {}'s stores that the last snapshot failed to read"


_FilesToKeep = Iterator[tuple[FileEntry, _Why]]


class _Contents:
    """One tool's part of one snapshot, and which of its chats the user has forgotten."""

    def __init__(self, snapshots: HostSnapshots, manifest: Manifest, tool: str) -> None:
        self.manifest, self.record = manifest, manifest.tools[tool]
        self.files = snapshots.tables.files_by_store(manifest, tool)
        self.chats = snapshots.tables.chats(manifest, tool)
        self.own_chats = snapshots.own_chats(manifest, tool)
        self.forgotten = snapshots.dismissals.forgotten_in(manifest)


class _Kept:
    """The intact files and chats of one tool in the snapshots that stay."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._digests: set[str] = set()
        self._chats: defaultdict[ChatKey, dict[object, Chat]] = defaultdict(dict)

    def add(self, contents: _Contents) -> None:
        broken = []
        for store, entry in contents.files.items():
            if self._reader.has(entry.blob):
                self._digests.add(entry.blob.digest)
            else:
                broken.append(store)
        for chat in contents.own_chats:
            # A chat can span files, so it does not count if any file that bears its id is broken.
            is_broken = any(
                store in (chat.store, (chat.store.root, chat.store.path + SUFFIX))
                or any(chat_id in store.path for chat_id in (chat.id, *chat.needs))
                for store in broken
            )
            if not is_broken and self._reader.has(outline_blob(chat)):
                self._chats[chat.key][_version(chat)] = chat

    def has_file(self, entry: FileEntry) -> bool:
        return not entry.blob.size or entry.blob.digest in self._digests

    def has_chat(self, chat: Chat) -> bool:
        versions = self._chats[chat.key]
        if _version(chat) in versions:
            return True
        return any(_is_as_good(kept, chat) for kept in reversed(versions.values()))


def only_copies(
    snapshots: HostSnapshots, kept_ids: Collection[str], *, spare_failed: bool
) -> Iterator[tuple[Manifest, str]]:
    """Yield each reason to keep a further snapshot: it holds the only copy of a chat or a file.

    Of two that would do, the newer is taken. With `spare_failed`, a store that the last snapshot could not
    read is such a reason too. Raises `RepositoryDamaged` if it cannot tell what a snapshot holds.
    """
    kept_ids = set(kept_ids)
    # The full snapshots are judged alone first, as none goes on the strength of a quick one.
    for quick, tool in product((False, True), snapshots.tools):
        manifests = with_files_of(tool, snapshots.whole if quick else snapshots.full)
        if all(manifest.id in kept_ids for manifest in manifests if manifest.is_quick == quick):
            continue
        kept = _Kept(snapshots.reader)
        latest = next(
            m.tools[tool] for m in reversed(snapshots.whole if quick else snapshots.full) if tool in m.tools
        )
        for manifest in manifests:
            if manifest.id in kept_ids:
                kept.add(_Contents(snapshots, manifest, tool))
        later, later_healthy = None, dict[Store, bool]()
        for manifest in reversed(manifests):
            contents = _Contents(snapshots, manifest, tool)
            if manifest.id not in kept_ids and manifest.is_quick == quick:
                files = [
                    *_not_understood(contents),
                    *_last_versions(snapshots, contents, later, later_healthy),
                ]
                if spare_failed:
                    files += _unread_in(latest, contents)
                chats = (chat for chat in contents.own_chats if chat.key not in contents.forgotten)
                counts = Counter(_Why.CHATS for chat in chats if not kept.has_chat(chat))
                counts.update(why for entry, why in files if not kept.has_file(entry))
                if counts:
                    kept.add(contents)
                    kept_ids.add(manifest.id)
                    yield from ((manifest, why.value.format(count, tool)) for why, count in counts.items())
            later = contents
            for store, entry in contents.files.items():
                if entry.health == "ok" and snapshots.reader.has(entry.blob):
                    later_healthy[store] = entry.is_proven_healthy or later_healthy.get(store, False)


def _not_understood(contents: _Contents) -> _FilesToKeep:
    """Yield the stores in which no chat could be read at all, from which a later version may restore some."""
    record = contents.record
    if record.catalogue and not record.not_understood:
        return
    with_chats = {chat.store for chat in contents.chats}
    for store, entry in contents.files.items():
        is_named = str(Path(contents.manifest.host.home, *store)) in record.not_understood
        if record.catalogue is None or (is_named and store not in with_chats):
            yield entry, _Why.NOT_UNDERSTOOD


def _last_versions(
    snapshots: HostSnapshots,
    contents: _Contents,
    later: _Contents | None,
    later_healthy: Mapping[Store, bool],
) -> _FilesToKeep:
    """Yield the files that `later` has lost or harmed. A file can hold more than its reader sees.

    `later_healthy` has the databases with a later healthy image, and whether one of those is proven so.
    """
    later, forgotten = later or contents, contents.forgotten
    places = {chat.key: chat.store for chat in later.chats if not chat.remnant}
    moved = {c.store for c in contents.chats if places.get(c.key, c.store) != c.store and not c.damage}
    with_forgotten = {chat.store for chat in contents.chats if chat.key in forgotten}
    found = {}
    for store, entry in contents.files.items():
        after = later.files.get(store)
        if store.path.endswith(
            SUFFIX
        ):  # these go with every full snapshot, and reduction compares their rows
            continue
        is_last_proven = entry.is_proven_healthy and not later_healthy.get(store)
        if is_last_proven or (entry.health == "ok" and store not in later_healthy):
            found[store] = _Why.HEALTHY
        elif after is None and store not in moved:
            found[store] = _Why.VANISHED
        elif after and after.blob.size < entry.blob.size // 2 and store not in with_forgotten:
            found[store] = _Why.SHRUNK
    found = {store: why for store, why in found.items() if not any(key.id in store.path for key in forgotten)}
    vanished = {store for store, why in found.items() if why is _Why.VANISHED}
    theirs = snapshots.files_only_of(forgotten, vanished, contents.chats, contents.manifest)
    yield from ((contents.files[store], why) for store, why in found.items() if store not in theirs)


def _unread_in(latest: ToolRecord, contents: _Contents) -> _FilesToKeep:
    """Yield the files that the latest snapshot could not read or list."""
    failed = {
        root.key: ("",) if root.state == "unreachable" else (*root.unread, *root.corrupt)
        for root in latest.roots
    }
    for store, entry in contents.files.items():
        if latest.catalogue is None or any(is_within(store.path, p) for p in failed.get(store.root, ())):
            yield entry, _Why.FAILED


def _version(chat: Chat) -> object:
    # Without sizes, the same ids prove nothing, but the same files do.
    source = None if chat.outline.has_sizes or not chat.messages else chat.fingerprint or object()
    return chat.outline.digest, source, chat.listed, chat.remnant, chat.store_corrupt


def _is_as_good(kept: Chat, chat: Chat) -> bool:
    """Say whether a kept version can stand in for another: with all its messages, and as well listed."""
    is_worse = (kept.remnant and not chat.remnant) or (kept.store_corrupt and not chat.store_corrupt)
    if is_worse or (chat.listed and not kept.listed):
        return False
    try:
        outline, kept_outline = chat.outline.load(), kept.outline.load()
    except RepositoryDamaged:
        return False
    return holds_all_of(kept, chat) and not kept_outline.missing & outline.parts
