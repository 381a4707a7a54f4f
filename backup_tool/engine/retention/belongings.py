"""Asks the apps what goes with a forgotten chat without bearing its id, such as its plan or its blobs."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.retention.forgotten import Forgotten
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.engine.views.stored import SnapshotTables, StoredTree, stored_view, with_files_of
from backup_tool.errors import ChatbakError
from backup_tool.model.changes import Generated, PutFile
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.stores import Database
from backup_tool.repo.manifest import Manifest, Origin
from backup_tool.repo.repository import Repository
from backup_tool.sqlite.rows import row_digest


class Belongings:
    """Finds the files and rows that belong to forgotten chats alone, in each of one host's snapshots."""

    def __init__(
        self,
        repository: Repository,
        tables: SnapshotTables,
        manifests: Sequence[Manifest],
        dismissals: Dismissals,
    ) -> None:
        self._repository, self._tables, self._manifests = repository, tables, manifests
        self._dismissals, self._host_id = dismissals, manifests[0].host.id
        self._ids: dict[str, set[str]] = {}
        self.has_forgotten_chats = bool(dismissals.forgotten_on(self._host_id))

    def forgotten_since(self, origin: Origin, tool: str, stores: set[Store]) -> Forgotten:
        """Return what is forgotten of a snapshot that was reduced.

        Its own list of chats is gone, so the next whole snapshot tells which of its `stores` are theirs.
        """
        by_id = self._by_id(origin, tool)
        if by_id.ids:
            for later in with_files_of(tool, self._manifests):
                if not later.is_partial and later.sequence > origin.sequence:
                    return replace(by_id, files=self.forgotten_in(later, tool, stores).files)
        return by_id

    def forgotten_in(self, manifest: Manifest, tool: str, changed: set[Store]) -> Forgotten:
        """Return what is forgotten of a whole snapshot, with which of its `changed` files are theirs."""
        by_id = self._by_id(manifest.origin, tool)
        if not (by_id.ids and changed and tool in APPS):
            return by_id
        chats = self._tables.chats(manifest, tool)
        if not (theirs := [chat for chat in chats if chat.id in by_id.ids]):
            return by_id
        app, keys = APPS[tool], {chat.key for chat in theirs}
        plain = {store for store in changed if not isinstance(app.allow_list.rule_for(store.path), Database)}
        plain -= {chat.store for chat in chats if chat.key not in keys}
        files = plain & {chat.store for chat in theirs}
        files |= files_only_of(keys, plain - files, chats, self._repository, manifest)
        rows = set()
        with suppress(ChatbakError):
            used = app.references.shared_rows(
                stored_view(self._repository, manifest, tool), [c.id for c in theirs]
            )
            rows = {(table, row_digest(match)) for table, match in used}
        return Forgotten(by_id.ids, by_id.other_ids, files, rows)

    def _by_id(self, origin: Origin, tool: str) -> Forgotten:
        ids = {key.id for key in self._dismissals.forgotten_at(self._host_id, origin) if key.tool == tool}
        if not ids:
            return Forgotten()
        if tool not in self._ids:
            self._ids[tool] = {chat.id for each in self._manifests for chat in self._tables.chats(each, tool)}
        return Forgotten(ids, self._ids[tool] - ids)


def files_only_of(
    forgotten: Collection[ChatKey],
    candidates: set[Store],
    chats: Sequence[Chat],
    repository: Repository,
    manifest: Manifest,
) -> set[Store]:
    """Return the candidates that the forgotten chats need and no other in their projects. In doubt, none."""
    theirs = [chat for chat in chats if chat.key in forgotten]
    if not (theirs and candidates and theirs[0].tool in APPS):
        return set()
    projects = {chat.project for chat in theirs}
    others = [chat for chat in chats if chat.key not in forgotten and chat.project in projects]
    try:
        saved = stored_view(repository, manifest, theirs[0].tool)
        found = candidates & _restored_with(theirs, saved, manifest.created)
        return found - _restored_with(others, saved, manifest.created) if found and others else found
    except ChatbakError:
        return set()


def _restored_with(chats: Sequence[Chat], saved: Sequence[StoredTree], now: int) -> set[Store]:
    draft = restore_into_empty_home(APPS[chats[0].tool], saved, chats, now, with_shared=True)
    # A file that has to be generated may be a list of all chats, to which these are only added.
    copied = (c for c in draft.finish() if not (isinstance(c, PutFile) and isinstance(c.content, Generated)))
    return {Store(change.root.key, change.path) for change in copied if change.owner}
