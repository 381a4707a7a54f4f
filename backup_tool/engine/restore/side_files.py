"""Finds the files that chats have lost beside their messages, such as tool results, plans and memory.

Such a file is not reported as lost, since the apps clear these away themselves. So the latest snapshot soon
lacks it too, and a restore that is asked for the chat by name or by project looks in the earlier ones.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress

from backup_tool.engine.history.history import History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.restore.saved_views import AlteredTree, SavedViews
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.stored import entry_of
from backup_tool.errors import RepositoryDamaged, UnknownSchema
from backup_tool.model.app import App
from backup_tool.model.changes import Change, PutFile
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.view import File, Tree
from backup_tool.repo.manifest import Manifest


class SideFileFinder:
    """Plans the return of one app's missing side files. It never changes a file that is there.

    It goes through the snapshots from the oldest on, and knows each by its number in that order.
    """

    def __init__(
        self, history: History, views: SavedViews, app: App, now: Inventory, new_draft: Callable[[], Draft]
    ) -> None:
        self._history, self._views, self._app = history, views, app
        self._now, self._new_draft = now, new_draft
        self._last_held: dict[Store, tuple[File, int]] = {}
        """Each file of the snapshots so far, with the number of the last snapshot that had it."""
        self._stores: set[Store] = set()
        """The files that chats were stored in. Whether one of those comes back is not decided here."""
        self._last_seen: dict[ChatKey, tuple[Store, int]] = {}
        self._moves: set[tuple[ChatKey, int]] = set()
        """Each chat with the last snapshot before a move. The files that went then have only moved too."""

    def plan(
        self, snapshots: Sequence[Manifest], versions: Sequence[SavedChat], named: Container[ChatKey]
    ) -> Iterator[Change]:
        """Yield the files to add for these versions, from their own snapshots or from earlier ones."""
        batches = defaultdict(list)
        for version in versions:
            batches[version.snapshot.id].append(version)
        for number, snapshot in enumerate(snapshots):
            if not batches:
                return
            batch = batches.pop(snapshot.id, [])
            if self._note_files(snapshot, number, (batch or versions)[0].chat) and batch:
                for change, last in self._plan_batch(batch, number):
                    key = ChatKey(self._app.name, change.owner or "")
                    is_wanted = key in named or not self._history.dismissals.hides(key, snapshots[last])
                    if is_wanted and (key, last) not in self._moves:
                        yield change

    def _note_files(self, snapshot: Manifest, number: int, example: Chat) -> bool:
        """Note a snapshot's files as one of the chats sees them, and say whether they could be listed."""
        record = snapshot.tools.get(self._app.name)
        if record is None or record.files is None:
            return False
        try:
            for tree in self._views.view(SavedChat(example, snapshot)):
                self._last_held |= {tree.store(path): (file, number) for path, file in tree.files.items()}
        except RepositoryDamaged:
            return False
        for key, chat in self._views.chats_in(snapshot, self._app.name).items():
            earlier, last = self._last_seen.get(key, (chat.store, number))
            if earlier != chat.store:
                self._moves.add((key, last))
            self._stores.add(chat.store)
            self._last_seen[key] = chat.store, number
        return True

    def _plan_batch(self, batch: Sequence[SavedChat], number: int) -> Iterator[tuple[Change, int]]:
        """Yield each file to add, with the number of the last snapshot that had it.

        Only an app knows which files are a chat's. So it plans a restore from the chat's snapshot with the
        missing files added to it, and the changes that write those are taken.
        """
        draft, view = self._new_draft(), []
        candidates: dict[File, int] = {}
        for tree in self._views.view(batch[0]):
            missing = self._missing_files(tree.root.key, draft.counterpart(tree))
            files = {path: file for path, (file, _) in missing.items()} | dict(tree.files)
            candidates |= {files[path]: last for path, (_, last) in missing.items()}
            gone_since = {path: number - last for path, (_, last) in missing.items()}
            view.append(AlteredTree(tree, tree.root.key, files, gone_since))
        if candidates:
            with suppress(UnknownSchema):  # that stops the restore of a chat, but not of another's files
                self._app.plan_restore([(view, [self._as_wanted(v.chat) for v in batch])], draft)
        for change in draft.finish():
            if type(change) is PutFile and not change.exists and change.content in candidates:
                assert isinstance(change.content, File)
                yield change, candidates[change.content]

    def _missing_files(self, root_key: str, live: Tree) -> dict[str, tuple[File, int]]:
        """Return the intact side files that a root has had so far, and that the disk lacks."""
        return {
            store.path: (file, last)
            for store, (file, last) in self._last_held.items()
            if store.root == root_key and store not in self._stores and store.path not in live.files
            if self._history.repository.reader.has(entry_of(file).blob)
        }

    def _as_wanted(self, saved: Chat) -> Wanted:
        live = self._now.chats.get(saved.key)
        return Wanted(saved, live, Mode.FILL if live else Mode.REPLACE)
