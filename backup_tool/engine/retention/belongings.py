"""Asks the apps what goes with a forgotten chat without bearing its id, such as its plan or its blobs."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.retention.forgotten import Forgotten
from backup_tool.engine.views.catalogue import CatalogueReader
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.engine.views.stored import StoredTree, stored_view
from backup_tool.errors import ChatbakError
from backup_tool.model.changes import Generated, PutFile
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.stores import Database
from backup_tool.repo.manifest import Manifest, Origin
from backup_tool.repo.repository import Repository
from backup_tool.sqlite.rows import row_digest


class Belongings:
    """Tells what is the forgotten chats' alone, in each of one host's snapshots."""

    def __init__(self, repository: Repository, manifests: Sequence[Manifest], dismissals: Dismissals) -> None:
        self._repository, self._manifests, self._dismissals = repository, manifests, dismissals
        self._catalogues = CatalogueReader(repository.reader)
        self._ids: dict[str, set[str]] = {}
        self._chats_in = lru_cache(1)(lambda catalogue: list(self._catalogues.read(catalogue)))

    def forgotten_at(self, origin: Origin, tool: str) -> Forgotten:
        """Go by ids alone."""
        keys = self._dismissals.forgotten_at(self._manifests[0].host.id, origin)
        ids = {key.id for key in keys if key.tool == tool}
        return Forgotten(ids, self._every_id(tool) - ids) if ids else Forgotten()

    def forgotten_since(self, origin: Origin, tool: str, stores: set[Store]) -> Forgotten:
        """For a snapshot that was reduced, let the next whole one tell which of its `stores` are theirs."""
        by_id = self.forgotten_at(origin, tool)
        whole = (m for m in self._manifests if not m.is_partial and tool in m.tools and m.tools[tool].files)
        if by_id.ids and (later := next((m for m in whole if m.sequence > origin.sequence), None)):
            return replace(by_id, files=self.forgotten_in(later, tool, stores).files)
        return by_id

    def forgotten_in(self, manifest: Manifest, tool: str, changed: set[Store]) -> Forgotten:
        """Also find which of the `changed` files, and which rows, are theirs."""
        by_id, chats = self.forgotten_at(manifest.origin, tool), []
        if by_id.ids and changed and tool in APPS:
            chats = self._chats(manifest, tool)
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

    def _every_id(self, tool: str) -> set[str]:
        if tool not in self._ids:
            self._ids[tool] = {
                chat.id for manifest in self._manifests for chat in self._chats(manifest, tool)
            }
        return self._ids[tool]

    def _chats(self, manifest: Manifest, tool: str) -> list[Chat]:
        record = manifest.tools.get(tool)
        return self._chats_in(record.catalogue) if record and record.catalogue else []


def files_only_of(
    forgotten: Collection[ChatKey],
    candidates: set[Store],
    chats: Sequence[Chat],
    repository: Repository,
    manifest: Manifest,
) -> set[Store]:
    """The candidates that these chats need and no other of their projects does. In doubt, none."""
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
