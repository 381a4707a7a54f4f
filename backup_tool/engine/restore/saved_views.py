"""Shows snapshots to the apps in the form that a restore on this machine needs.

A root is one of an app's folders, and its key is its path below the home. Another host may have kept the
same chats under another key, as macOS and Windows do. Within one host, every root stays as it is.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import BinaryIO, get_args

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.history.history import History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import entry_of
from backup_tool.engine.views.utf16 import readable_view
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.view import File, Tree
from backup_tool.repo.manifest import Manifest
from backup_tool.system.machine import Machine, OsName


class AlteredTree(Tree):
    """A saved tree under another key, or with other saved files. It reads through the original."""

    def __init__(
        self,
        original: Tree,
        key: str,
        files: Mapping[str, File],
        gone_since: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(replace(original.root, key=key), files)
        self._original = original
        hidden = dict.fromkeys(original.files.keys() - files.keys(), "its stored copy is damaged")
        self.unread, self.corrupt = original.unread | hidden, original.corrupt
        self.gone_since = dict(gone_since or {})

    def _open(self, file: File) -> BinaryIO:
        return self._original._open(file)

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        return self._original._database(file)


class SavedViews:
    """Opens snapshots with the root keys of this machine and, once asked to, without their damaged files."""

    def __init__(self, history: History) -> None:
        self._history, self._context = history, history.context
        self._origins: dict[tuple[str, ChatKey], str] = {}
        self._key_here = cache(self._find_key_here)
        self.hides_damaged_files = False
        self.damaged_files: defaultdict[str, set[str]] = defaultdict(set)
        """The files that were hidden, by the id of their snapshot."""

    def hide_damaged_files(self) -> None:
        """From now on hide the damaged files that hold no chat, so that a list does not hold up its chats."""
        self.hides_damaged_files = True

    def adopt(self, version: SavedChat) -> SavedChat:
        """Return the version as if it had been saved from the root in which it belongs here."""
        chat, snapshot = version.chat, version.snapshot
        key = self._keys_here(snapshot, chat.tool).get(chat.store.root, chat.store.root)
        if key == chat.store.root:
            return version
        self._origins[snapshot.id, chat.key] = chat.store.root
        return replace(version, chat=replace(chat, store=Store(key, chat.store.path)))

    def origin(self, version: SavedChat) -> str:
        """Return the key of the root that an adopted version was saved from."""
        return self._origins.get((version.snapshot.id, version.chat.key), version.chat.store.root)

    def chats_in(self, snapshot: Manifest, *tools: str) -> dict[ChatKey, Chat]:
        """Return a snapshot's chats, adopted."""
        chats = self._history.inventory(snapshot, tools, every_chat=True).chats
        return {key: self.adopt(SavedChat(chat, snapshot)).chat for key, chat in chats.items()}

    def view(self, version: SavedChat) -> list[Tree]:
        """Return the app's files in a version's snapshot. Of roots that get one key, its own is taken."""
        snapshot, tool, origin = version.snapshot, version.chat.tool, self.origin(version)
        trees, keys = readable_view(self._history.repository, snapshot, tool), self._keys_here(snapshot, tool)
        best_last = sorted(trees, key=lambda tree: (tree.root.key == origin, len(tree.files)))
        best = {keys.get(tree.root.key, tree.root.key): tree for tree in best_last}
        key_of = {tree: key for key, tree in best.items()}
        view: list[Tree] = [AlteredTree(tree, key_of[tree], tree.files) for tree in trees if tree in key_of]
        if self.hides_damaged_files:
            stores = {chat.store for chat in self.chats_in(snapshot, tool).values()}
            return [self._without_damaged_files(tree, snapshot, stores) for tree in view]
        return view

    def _without_damaged_files(self, tree: Tree, snapshot: Manifest, stores: set[Store]) -> Tree:
        files = {}
        for path, file in tree.files.items():
            if tree.store(path) in stores or self._history.repository.reader.has(entry_of(file).blob):
                files[path] = file
            else:
                self.damaged_files[snapshot.id].add(f"{tree.root.key}/{path}")
        return AlteredTree(tree, tree.root.key, files)

    def _keys_here(self, snapshot: Manifest, tool: str) -> dict[str, str]:
        if snapshot.host.id == self._context.machine.host_id:
            return {}
        return {root.key: self._key_here(tool, root.role, root.key) for root in snapshot.tools[tool].roots}

    def _find_key_here(self, tool: str, role: str, key: str) -> str:
        """Return the folder in use for a role, unless the saved one is in use here or is a second install."""
        context, app, machine = self._context, APPS[tool], self._context.machine
        in_use = _first_key(context, app, role, replace(machine, os=machine.home_layout, any_layout=False))
        plain = (replace(machine, os=system, env={}, any_layout=False) for system in get_args(OsName))
        usual = {_first_key(context, app, role, each) for each in plain}
        same = next((root for root in context.roots(app) if (root.key, root.role) == (key, role)), None)
        if in_use is None or in_use == key or (same and key not in usual):
            return key
        is_filled = same and in_use in usual and LiveTree(context, app, same, {}).files
        return key if is_filled else in_use


def _first_key(context: Context, app: App, role: str, machine: Machine) -> str | None:
    return next((context.key_of(path) for each, path in app.roots(machine) if each == role), None)
