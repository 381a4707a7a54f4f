"""The rule above every policy: a snapshot goes only if those that stay hold all that matters of it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.apps.chat import Chat, ChatKey, Store
from backup_tool.apps.view import is_within
from backup_tool.engine.catalogue import CatalogueReader, outline_blob
from backup_tool.engine.dismissals import Dismissals
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord
from backup_tool.repo.repository import Repository

_CHATS = "the only copy of messages in {} of {}'s chats"
_VANISHED = "the last version of {} of {}'s files that are gone"
_HEALTHY = "the last healthy image of {} of {}'s databases"
_NOT_UNDERSTOOD = "{} of {}'s stores in a format that was not understood"
_FAILED = "{} of {}'s stores that the last snapshot failed to read"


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
        later_files: Collection[Store] = ()
        later_healthy: set[Store] = set()
        for manifest in reversed(holding):
            record = manifest.tools[tool]
            contents = self._read(record)
            if manifest.id not in kept:
                forgotten = self._dismissals.forgotten_in(manifest)
                needs = Counter(
                    _CHATS for c in contents.chats if c.key not in forgotten and not safe.has_chat(c)
                )
                unread = {
                    store
                    for store in contents.files
                    if self._spare_failed and _failed(with_tool[-1].tools[tool], store)
                }
                for entry, reason in _precious_files(
                    manifest, record, contents, later_files, later_healthy, unread
                ):
                    is_safe = not entry.blob.size or entry.blob.digest in safe.digests
                    if not is_safe and (reason is _NOT_UNDERSTOOD or not _is_of(entry, forgotten)):
                        needs[reason] += 1
                if needs:
                    self._add(safe, contents)
                    yield from ((manifest, reason.format(number, tool)) for reason, number in needs.items())
            later_files = contents.files.keys()
            intact = (s for s, e in contents.files.items() if e.health == "ok" and self._is_intact(e))
            later_healthy.update(intact)

    def _read(self, record: ToolRecord) -> _Contents:
        files = {Store(entry.root, entry.path): entry for entry in self._repository.files(record)}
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


def _precious_files(
    manifest: Manifest,
    record: ToolRecord,
    contents: _Contents,
    later_files: Collection[Store],
    later_healthy: Collection[Store],
    failed: Collection[Store],
) -> Iterator[tuple[FileEntry, str]]:
    """The files to keep whatever the readers say of them."""
    claimed = {chat.store for chat in contents.chats if not chat.damage}
    names = {
        store: str(Path(manifest.host.home, *store)) for store in contents.files if record.not_understood
    }
    # A reader that failed, or that named a store in a way that we cannot place, puts all in doubt.
    all_in_doubt = record.catalogue is None or not set(record.not_understood) <= set(names.values())
    for store, entry in contents.files.items():
        if all_in_doubt or names.get(store) in record.not_understood:
            yield entry, _NOT_UNDERSTOOD
        elif entry.health == "ok" and store not in later_healthy:
            yield entry, _HEALTHY
        elif store not in later_files and store not in claimed:
            yield entry, _VANISHED
        elif store in failed:
            yield entry, _FAILED


def _failed(last: ToolRecord, store: Store) -> bool:
    root = next((root for root in last.roots if root.key == store.root), None)
    if last.catalogue is None or (root and root.state == "unreachable"):
        return True
    return root is not None and any(is_within(store.path, path) for path in (*root.unread, *root.corrupt))


def _is_of(entry: FileEntry, chats: Collection[ChatKey]) -> bool:
    return any(key.id in entry.path for key in chats)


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
    return ours.messages <= theirs.messages and not theirs.missing & ours.parts
