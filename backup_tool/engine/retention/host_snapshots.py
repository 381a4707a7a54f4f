"""One host's snapshots as prune sees them, with what in them belongs to the chats that the user forgot."""

from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.retention.forgotten import Forgotten
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.engine.views.old_outlines import OutlineMeasurer
from backup_tool.engine.views.stored import SnapshotTables, StoredTree, stored_view, with_files_of
from backup_tool.errors import ChatbakError
from backup_tool.model.changes import Generated, PutFile
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.places import Spellings
from backup_tool.model.stores import Database
from backup_tool.repo.blob import FrameId
from backup_tool.repo.manifest import Manifest, Origin
from backup_tool.repo.repository import Repository
from backup_tool.sqlite.rows import row_digest


class HostSnapshots:
    """One host's snapshots, oldest first, with their lists of files and chats.

    It asks the apps what goes with a forgotten chat without bearing its id, such as its plan or its blobs.
    """

    def __init__(
        self, repository: Repository, manifests: Sequence[Manifest], dismissals: Dismissals, caches: Path
    ) -> None:
        self._repository, self._ids = repository, dict[str, set[str]]()
        self._measurer = OutlineMeasurer(repository, caches)
        self.manifests, self.host, self.dismissals = manifests, manifests[-1].host, dismissals
        self.reader, self.tables = repository.reader, SnapshotTables(repository)
        self.whole = [manifest for manifest in manifests if not manifest.is_reduced]
        """The full and the quick snapshots, which list every file."""
        self.full = [manifest for manifest in manifests if not manifest.is_partial]
        self.partial = [manifest for manifest in manifests if manifest.is_reduced]
        self.tools = sorted({tool for manifest in self.whole for tool in manifest.tools})

    def own_chats(self, manifest: Manifest, tool: str) -> list[Chat]:
        """Return the chats that are restored from a snapshot, with the sizes that tell a cut message.

        A quick snapshot answers only for those that changed.
        """
        chats = self.tables.changed_chats(manifest, tool)
        return [self._measurer.with_sizes(manifest, chat) for chat in chats]

    def frames_relied_on(self, kept: Container[str]) -> set[FrameId]:
        """Return the frames by which the `kept` snapshots stand in for earlier ones that go.

        One that all of those share does not count: if it is damaged, they have no better copy.
        """
        found: set[FrameId] = set()
        for tool in self.tools:
            shared: set[FrameId] | None = None
            for manifest in dropwhile(lambda each: each.id in kept, with_files_of(tool, self.whole)):
                blobs = self.tables.blobs(replace(manifest, tools={tool: manifest.tools[tool]}))
                frames = {frame for blob in blobs for frame in blob.frames()}
                if shared is None:
                    shared = frames
                elif manifest.id in kept:
                    found |= frames - shared
                else:
                    shared &= frames
        return found

    def forgotten_since(self, origin: Origin, tool: str, stores: set[Store]) -> Forgotten:
        """Return what is forgotten of a snapshot that was reduced.

        Its own list of chats is gone, so the next whole snapshot tells which of its `stores` are theirs.
        """
        by_id = self._by_id(origin, tool)
        if by_id.ids:
            for later in with_files_of(tool, self.whole):
                if later.sequence > origin.sequence:
                    return replace(by_id, files=self.forgotten_in(later, tool, stores).files)
        return by_id

    def forgotten_in(self, manifest: Manifest, tool: str, changed: set[Store]) -> Forgotten:
        """Return what is forgotten of a whole snapshot, with which of its `changed` files are theirs."""
        # A quick snapshot can build on an image from before a chat was deleted and forgotten.
        by_id = self._by_id(manifest.origin, tool, self._gone_for_good if manifest.is_quick else ())
        if not (by_id.ids and changed and tool in APPS):
            return by_id
        chats = self.tables.chats(manifest, tool)
        theirs = [chat for chat in chats if chat.id in by_id.ids]
        may_have_rows = manifest.is_quick and any(chat.store in changed for chat in chats)
        if not (theirs or may_have_rows):
            return by_id
        app, keys = APPS[tool], {chat.key for chat in theirs}
        plain = {store for store in changed if not isinstance(app.allow_list.rule_for(store.path), Database)}
        plain -= {chat.store for chat in chats if chat.key not in keys}
        files = plain & {chat.store for chat in theirs}
        files |= self.files_only_of(keys, plain - files, chats, manifest)
        rows = set()
        with suppress(ChatbakError):
            saved = stored_view(self._repository, manifest, tool)
            used = app.references.shared_rows(saved, by_id.ids)
            rows = {(table, row_digest(match)) for table, match in used}
        return Forgotten(by_id.ids, by_id.other_ids, files, rows)

    def files_only_of(
        self,
        forgotten: Collection[ChatKey],
        candidates: set[Store],
        chats: Sequence[Chat],
        manifest: Manifest,
    ) -> set[Store]:
        """Return the candidates that only the forgotten chats in their projects need. In doubt, none."""
        theirs = [chat for chat in chats if chat.key in forgotten]
        if not (theirs and candidates and theirs[0].tool in APPS):
            return set()
        spelled = Spellings().of
        projects = {spelled(chat.project) for chat in theirs}
        others = [chat for chat in chats if chat.key not in forgotten and spelled(chat.project) in projects]
        try:
            saved = stored_view(self._repository, manifest, theirs[0].tool)
            found = candidates & _restored_with(theirs, saved, manifest.created)
            return found - _restored_with(others, saved, manifest.created) if found and others else found
        except ChatbakError:
            return set()

    @cached_property
    def _gone_for_good(self) -> set[ChatKey]:
        """The forgotten chats that no snapshot has listed since."""
        gone = self.dismissals.forgotten_on(self.host.id)
        for manifest in self.whole:
            later = gone - self.dismissals.forgotten_in(manifest)
            for tool in {key.tool for key in later}:
                gone -= later & {chat.key for chat in self.tables.changed_chats(manifest, tool)}
        return gone

    def _by_id(self, origin: Origin, tool: str, others: Collection[ChatKey] = ()) -> Forgotten:
        keys = self.dismissals.forgotten_at(self.host.id, origin).union(others)
        ids = {key.id for key in keys if key.tool == tool}
        if not ids:
            return Forgotten()
        if tool not in self._ids:
            self._ids[tool] = {chat.id for each in self.manifests for chat in self.tables.chats(each, tool)}
        return Forgotten(ids, self._ids[tool] - ids)


def _restored_with(chats: Sequence[Chat], saved: Sequence[StoredTree], now: int) -> set[Store]:
    draft = restore_into_empty_home(APPS[chats[0].tool], saved, chats, now, with_shared=True)
    # A file that has to be generated may be a list of all chats, to which these are only added.
    copied = (c for c in draft.finish() if not (isinstance(c, PutFile) and isinstance(c.content, Generated)))
    return {change.store for change in copied if change.owner}
