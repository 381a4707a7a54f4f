"""The snapshots that stay whole under every policy, so that a lost chat can be put back in its app.

This relies on the readers. Text that they miss is kept by `reduction.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from backup_tool.engine.history.compare import holds_all_of
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.retention.belongings import files_only_of
from backup_tool.engine.views.catalogue import outline_blob
from backup_tool.engine.views.stored import SnapshotTables, store_of, with_files_of
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.view import is_within
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository


class _Why(Enum):
    """A reason to keep a snapshot whole. Its text takes a count and a tool's name."""

    CHATS = "the only copy of messages in {} of {}'s chats"
    VANISHED = "the last version of {} of {}'s files that are gone"
    SHRUNK = "{} of {}'s files from before they lost over half their size"
    HEALTHY = "the last healthy image of {} of {}'s databases"
    NOT_UNDERSTOOD = "{} of {}'s stores in a format that was not understood"
    FAILED = "{} of {}'s stores that the last snapshot failed to read"


_FilesToKeep = Iterator[tuple[FileEntry, _Why]]


@dataclass
class _Contents:
    """One tool's part of one snapshot."""

    files: dict[Store, FileEntry]
    chats: list[Chat]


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
        for chat in contents.chats:
            # A chat can span files, so it does not count if any file that bears its id is broken.
            is_broken = any(
                store == chat.store or any(chat_id in store.path for chat_id in (chat.id, *chat.needs))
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


class OnlyCopies:
    """Finds which of one host's snapshots hold the only copy of a chat or a file.

    With `spare_failed`, so do those that hold a store which the last snapshot could not read.
    """

    def __init__(
        self,
        repository: Repository,
        tables: SnapshotTables,
        manifests: Sequence[Manifest],
        dismissals: Dismissals,
        *,
        spare_failed: bool,
    ) -> None:
        self._repository, self._tables, self._manifests = repository, tables, manifests
        self._dismissals, self._spare_failed = dismissals, spare_failed

    def reasons(self, kept_ids: Collection[str]) -> Iterator[tuple[Manifest, str]]:
        """Yield each reason to keep a further snapshot. Of two that would do, the newer is taken.

        Raises `RepositoryDamaged` if it cannot tell what a snapshot holds.
        """
        kept_ids = set(kept_ids)
        for tool in sorted({tool for manifest in self._manifests for tool in manifest.tools}):
            for manifest, reason in self._reasons_for(tool, kept_ids):
                kept_ids.add(manifest.id)
                yield manifest, reason

    def _reasons_for(self, tool: str, kept_ids: Collection[str]) -> Iterator[tuple[Manifest, str]]:
        reader, manifests = self._repository.reader, with_files_of(tool, self._manifests)
        kept = _Kept(reader)
        for manifest in manifests:
            if manifest.id in kept_ids:
                kept.add(self._read(manifest, tool))
        later, later_healthy = None, set[Store]()
        for manifest in reversed(manifests):
            contents = self._read(manifest, tool)
            if manifest.id not in kept_ids:
                forgotten = self._dismissals.forgotten_in(manifest)
                chats = (chat for chat in contents.chats if chat.key not in forgotten)
                counts = Counter(_Why.CHATS for chat in chats if not kept.has_chat(chat))
                files = self._files_to_keep(manifest, tool, contents, later or contents, later_healthy)
                counts.update(why for entry, why in files if not kept.has_file(entry))
                if counts:
                    kept.add(contents)
                    yield from ((manifest, why.value.format(count, tool)) for why, count in counts.items())
            later = contents
            for store, entry in contents.files.items():
                if entry.health == "ok" and reader.has(entry.blob):
                    later_healthy.add(store)

    def _files_to_keep(
        self, manifest: Manifest, tool: str, contents: _Contents, later: _Contents, later_healthy: set[Store]
    ) -> _FilesToKeep:
        yield from _not_understood(manifest, tool, contents)
        forgotten = self._dismissals.forgotten_in(manifest)
        last_versions = list(_last_versions(contents, later, later_healthy, forgotten))
        gone = {store_of(entry) for entry, why in last_versions if why is _Why.VANISHED}
        released = files_only_of(forgotten, gone, contents.chats, self._repository, manifest)
        yield from ((entry, why) for entry, why in last_versions if store_of(entry) not in released)
        if self._spare_failed:
            latest = next(m.tools[tool] for m in reversed(self._manifests) if tool in m.tools)
            yield from _unread_in(latest, contents)

    def _read(self, manifest: Manifest, tool: str) -> _Contents:
        return _Contents(self._tables.files_by_store(manifest, tool), self._tables.chats(manifest, tool))


def _not_understood(manifest: Manifest, tool: str, contents: _Contents) -> _FilesToKeep:
    """Yield the stores in which no chat could be read at all, from which a later version may restore some."""
    record = manifest.tools[tool]
    if record.catalogue and not record.not_understood:
        return
    with_chats = {chat.store for chat in contents.chats}
    for store, entry in contents.files.items():
        is_named = str(Path(manifest.host.home, *store)) in record.not_understood
        if record.catalogue is None or (is_named and store not in with_chats):
            yield entry, _Why.NOT_UNDERSTOOD


def _last_versions(
    contents: _Contents,
    later: _Contents,
    later_healthy: Collection[Store],
    forgotten: Collection[ChatKey],
) -> _FilesToKeep:
    """Yield the files that `later` has lost or harmed. A file can hold more than its reader sees."""
    places = {chat.key: chat.store for chat in later.chats if not chat.remnant}
    moved = {c.store for c in contents.chats if places.get(c.key, c.store) != c.store and not c.damage}
    released = {chat.store for chat in contents.chats if chat.key in forgotten}
    for store, entry in contents.files.items():
        after = later.files.get(store)
        if entry.health == "ok" and store not in later_healthy:
            reason = _Why.HEALTHY
        elif after is None and store not in moved:
            reason = _Why.VANISHED
        elif after and after.blob.size < entry.blob.size // 2 and store not in released:
            reason = _Why.SHRUNK
        else:
            continue
        if not any(key.id in entry.path for key in forgotten):
            yield entry, reason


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
    return chat.outline.digest, chat.listed, chat.remnant, chat.store_corrupt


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
