"""The snapshots that stay whole under every policy, so that a lost chat can be put back in its app.

This relies on the readers. Text that they miss is kept by `reduction.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.engine.history.compare import holds_all_of
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.retention.belongings import files_only_of
from backup_tool.engine.views.catalogue import CatalogueReader, outline_blob
from backup_tool.engine.views.stored import store_of
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.view import is_within
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord
from backup_tool.repo.repository import Repository

_CHATS = "the only copy of messages in {} of {}'s chats"
_VANISHED = "the last version of {} of {}'s files that are gone"
_SHRUNK = "{} of {}'s files from before they lost over half their size"
_HEALTHY = "the last healthy image of {} of {}'s databases"
_NOT_UNDERSTOOD = "{} of {}'s stores in a format that was not understood"
_FAILED = "{} of {}'s stores that the last snapshot failed to read"


_Precious = Iterator[tuple[FileEntry, str]]
"""Files that must stay, each with the reason."""


@dataclass
class _Contents:
    """One tool's part of one snapshot."""

    files: dict[Store, FileEntry]
    chats: list[Chat]


@dataclass
class _Safe:
    """What the snapshots that stay hold, intact."""

    digests: set[str] = field(default_factory=set)
    chats: defaultdict[ChatKey, dict[object, Chat]] = field(default_factory=lambda: defaultdict(dict))

    def has_chat(self, chat: Chat) -> bool:
        versions = self.chats[chat.key]
        return _version(chat) in versions or any(_stands_in(v, chat) for v in reversed(versions.values()))


class OnlyCopies:
    """For one host. Raises `RepositoryDamaged` if it cannot tell what a snapshot holds."""

    def __init__(
        self,
        repository: Repository,
        manifests: Sequence[Manifest],
        dismissals: Dismissals,
        *,
        spare_failed: bool,
    ) -> None:
        self._repository, self._manifests, self._dismissals = repository, manifests, dismissals
        self._spare_failed = spare_failed
        self._catalogues = CatalogueReader(repository.reader)

    def reasons(self, kept: Collection[str]) -> Iterator[tuple[Manifest, str]]:
        """For snapshots beyond `kept`. What those hold counts first, and then the newest of the others."""
        kept = set(kept)
        for tool in sorted({tool for manifest in self._manifests for tool in manifest.tools}):
            for manifest, reason in self._reasons_for(tool, kept):
                kept.add(manifest.id)
                yield manifest, reason

    def _reasons_for(self, tool: str, kept: Collection[str]) -> Iterator[tuple[Manifest, str]]:
        with_tool = [manifest for manifest in self._manifests if tool in manifest.tools]
        holding, safe = [manifest for manifest in with_tool if manifest.tools[tool].files], _Safe()
        for manifest in (manifest for manifest in holding if manifest.id in kept):
            self._add(safe, self._read(manifest.tools[tool]))
        later, later_healthy = None, set[Store]()
        for manifest in reversed(holding):
            contents = self._read(manifest.tools[tool])
            if manifest.id not in kept:
                forgotten = self._dismissals.forgotten_in(manifest)
                chats = (chat for chat in contents.chats if chat.key not in forgotten)
                needs = Counter(_CHATS for chat in chats if not safe.has_chat(chat))
                last = list(_last_versions(contents, later or contents, later_healthy, forgotten))
                gone = {store_of(entry) for entry, why in last if why == _VANISHED}
                released = files_only_of(forgotten, gone, contents.chats, self._repository, manifest)
                files = (
                    *_not_understood(manifest, tool, contents),
                    *((e, why) for e, why in last if why != _VANISHED or store_of(e) not in released),
                    *(_unread_since(with_tool[-1].tools[tool], contents) if self._spare_failed else ()),
                )
                needs.update(why for e, why in files if e.blob.size and e.blob.digest not in safe.digests)
                if needs:
                    self._add(safe, contents)
                    yield from ((manifest, reason.format(number, tool)) for reason, number in needs.items())
            later = contents
            later_healthy.update(
                s for s, e in contents.files.items() if e.health == "ok" and self._is_intact(e)
            )

    def _read(self, record: ToolRecord) -> _Contents:
        files = {store_of(entry): entry for entry in self._repository.files(record)}
        return _Contents(files, list(self._catalogues.read(record.catalogue)) if record.catalogue else [])

    def _is_intact(self, entry: FileEntry) -> bool:
        return self._repository.reader.has(entry.blob)

    def _add(self, safe: _Safe, contents: _Contents) -> None:
        intact = {store: entry for store, entry in contents.files.items() if self._is_intact(entry)}
        safe.digests.update(entry.blob.digest for entry in intact.values())
        # A chat can span files, so after any damage only whole files vouch for themselves.
        broken = contents.files.keys() - intact.keys()
        for chat in contents.chats:
            is_broken = any(
                s == chat.store or any(i in s.path for i in (chat.id, *chat.needs)) for s in broken
            )
            if not is_broken and self._repository.reader.has(outline_blob(chat)):
                safe.chats[chat.key][_version(chat)] = chat


def _not_understood(manifest: Manifest, tool: str, contents: _Contents) -> _Precious:
    """Yield the stores in which no chat could be read at all, from which a later version may restore some."""
    record = manifest.tools[tool]
    if record.catalogue and not record.not_understood:
        return
    with_chats = {chat.store for chat in contents.chats}
    for store, entry in contents.files.items():
        is_named = str(Path(manifest.host.home, *store)) in record.not_understood
        if record.catalogue is None or (is_named and store not in with_chats):
            yield entry, _NOT_UNDERSTOOD


def _last_versions(
    contents: _Contents,
    later: _Contents,
    later_healthy: Collection[Store],
    forgotten: Collection[ChatKey],
) -> _Precious:
    """The files to keep whatever the readers say, since a file can hold more than they see."""
    places = {chat.key: chat.store for chat in later.chats if not chat.remnant}
    moved = {c.store for c in contents.chats if places.get(c.key, c.store) != c.store and not c.damage}
    released = {chat.store for chat in contents.chats if chat.key in forgotten}
    for store, entry in contents.files.items():
        after = later.files.get(store)
        if entry.health == "ok" and store not in later_healthy:
            reason = _HEALTHY
        elif after is None and store not in moved:
            reason = _VANISHED
        elif after and after.blob.size < entry.blob.size // 2 and store not in released:
            reason = _SHRUNK
        else:
            continue
        if not any(key.id in entry.path for key in forgotten):
            yield entry, reason


def _unread_since(last: ToolRecord, contents: _Contents) -> _Precious:
    roots = {root.key: root for root in last.roots}
    for store, entry in contents.files.items():
        root = roots.get(store.root)
        failed = (
            ("",) if root and root.state == "unreachable" else (*root.unread, *root.corrupt) if root else ()
        )
        if last.catalogue is None or any(is_within(store.path, path) for path in failed):
            yield entry, _FAILED


def _version(chat: Chat) -> object:
    return chat.outline.digest, chat.listed, chat.remnant, chat.store_corrupt


def _stands_in(kept: Chat, chat: Chat) -> bool:
    """Whether one version is as good as another: all its messages, whole, and with a list entry."""
    is_worse = kept.remnant > chat.remnant or kept.store_corrupt > chat.store_corrupt
    if is_worse or (chat.listed and not kept.listed):
        return False
    try:
        ours, theirs = chat.outline.load(), kept.outline.load()
    except RepositoryDamaged:
        return False
    return holds_all_of(kept, chat) and not theirs.missing & ours.parts
