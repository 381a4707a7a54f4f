"""Finds the files that chats have lost beside their messages, such as tool results, plans and memory.

Such a file is not reported as lost, since the apps clear these away themselves. So the latest snapshot soon
lacks it too, and a restore that is asked for the chat by name or by project looks in the earlier ones.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress

from backup_tool.engine.history.history import History, Version
from backup_tool.engine.restore.new_home import Places
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.stored import StoredTree, entry_of
from backup_tool.errors import RepositoryDamaged, UnknownSchema
from backup_tool.model.app import App
from backup_tool.model.changes import Change, PutFile
from backup_tool.model.chat import ChatKey, Store
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.view import File, Tree
from backup_tool.repo.manifest import Manifest


class SideFiles:
    """Plans the return of one app's missing side files. It never changes a file that is there."""

    def __init__(
        self, history: History, places: Places, app: App, now: Inventory, new_draft: Callable[[], Draft]
    ) -> None:
        self._history, self._places, self._app = history, places, app
        self._now, self._new_draft = now, new_draft
        self._last_held: dict[Store, tuple[File, int]] = {}
        """Each file of the snapshots so far, with the number of the last snapshot that had it."""
        self._stores: set[Store] = set()
        """The files that chats were stored in. Whether one of those comes back is not decided here."""
        self._last_seen: dict[ChatKey, tuple[Store, int]] = {}
        self._moves: set[tuple[ChatKey, int]] = set()
        """Each chat with the last snapshot before a move. The files that went then have only moved too."""

    def plan(
        self, manifests: Sequence[Manifest], versions: Sequence[Version], named: Container[ChatKey]
    ) -> Iterator[Change]:
        """Yield the files to add for these versions, from their own snapshots or from earlier `manifests`."""
        batches = defaultdict(list)
        for version in versions:
            batches[version.manifest.id].append(version)
        for number, manifest in enumerate(manifests):
            if not batches:
                return
            batch = batches.pop(manifest.id, [])
            if not self._take_in(manifest, number, (batch or versions)[0]):
                continue
            for change, last in self._plan_batch(batch, number):
                key = ChatKey(self._app.name, change.owner or "")
                is_wanted = key in named or not self._history.dismissals.hides(key, manifests[last])
                if is_wanted and (key, last) not in self._moves:
                    yield change

    def _take_in(self, manifest: Manifest, number: int, like: Version) -> bool:
        """Note a snapshot's files, and say whether it has any that can be read."""
        record = manifest.tools.get(self._app.name)
        if record is None or record.files is None:
            return False
        try:
            for tree in self._places.view(Version(like.chat, manifest)):
                self._last_held.update(
                    (tree.store(path), (file, number)) for path, file in tree.files.items()
                )
        except RepositoryDamaged:
            return False
        for key, chat in self._history.inventory(manifest, [self._app.name]).chats.items():
            store = self._places.adopt(Version(chat, manifest)).chat.store
            earlier, last = self._last_seen.get(key, (store, number))
            if earlier != store:
                self._moves.add((key, last))
            self._stores.add(store)
            self._last_seen[key] = store, number
        return True

    def _plan_batch(self, batch: Sequence[Version], number: int) -> Iterator[tuple[Change, int]]:
        """Only an app knows which files are a chat's, so have it plan a restore and take the additions."""
        if not batch:
            return
        draft, saved = self._new_draft(), self._places.view(batch[0])
        candidates: dict[File, int] = {}
        for tree in saved:
            candidates |= self._lend_missing_files(tree, draft.counterpart(tree), number)
        wanted = [self._as_wanted(version) for version in batch]
        if candidates:
            with suppress(UnknownSchema):  # that stops the restore of a chat, but not of another's files
                self._app.plan_restore([(saved, wanted)], draft)
        for change in draft.finish():
            if type(change) is PutFile and not change.exists and change.content in candidates:
                assert isinstance(change.content, File)
                yield change, candidates[change.content]

    def _lend_missing_files(self, saved: StoredTree, live: Tree, number: int) -> dict[File, int]:
        """Add to a saved tree what it and the disk lack. Return all side files that the disk lacks."""
        reader, files, missing = self._history.repository.reader, dict(saved.files), {}
        for store, (file, last) in self._last_held.items():
            is_side_file = store.root == saved.root.key and store not in self._stores
            if is_side_file and store.path not in live.files and reader.has(entry_of(file).blob):
                missing[files.setdefault(store.path, file)] = last
                saved.gone_since[store.path] = number - last
        saved.files = files
        return missing

    def _as_wanted(self, version: Version) -> Wanted:
        live = self._now.chats.get(version.chat.key)
        return Wanted(version.chat, live, Mode.FILL if live else Mode.REPLACE)
