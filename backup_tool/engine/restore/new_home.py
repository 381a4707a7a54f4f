"""Restoring another host's chats: where each store belongs here, and which folders become which."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import get_args

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.history.history import History, Version
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import StoredTree
from backup_tool.engine.views.utf16 import readable_view
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.relocation import Relocation, below, is_uri, names_in
from backup_tool.repo.manifest import Host, Manifest
from backup_tool.system.machine import Machine, OsName

_USUAL_HOMES = ("/home/", "/Users/", "C:\\Users\\")


class Places:
    """Pairs the roots in a snapshot with those here. Within one host, each is its own counterpart."""

    def __init__(self, history: History) -> None:
        self._history, self._context = history, history.context
        self._origins: dict[tuple[str, ChatKey], str] = {}
        self._key_here = cache(self._find_key)

    def adopt(self, version: Version) -> Version:
        """The version, as if it had been saved from the root in which it belongs here."""
        chat, manifest = version.chat, version.manifest
        key = self._keys(manifest, chat.tool).get(chat.store.root, chat.store.root)
        if key == chat.store.root:
            return version
        self._origins[manifest.id, chat.key] = chat.store.root
        return replace(version, chat=replace(chat, store=Store(key, chat.store.path)))

    def origin(self, version: Version) -> str:
        return self._origins.get((version.manifest.id, version.chat.key), version.chat.store.root)

    def view(self, version: Version) -> list[StoredTree]:
        """Its snapshot, with the keys of the roots here. Of roots that share one, its own is taken."""
        tool, origin = version.chat.tool, self.origin(version)
        trees, keys = (
            readable_view(self._history.repository, version.manifest, tool),
            self._keys(version.manifest, tool),
        )
        chosen = {}
        for tree in sorted(trees, key=lambda tree: (tree.root.key == origin, len(tree.files))):
            chosen[keys.get(tree.root.key, tree.root.key)] = tree
        for key, tree in chosen.items():
            tree.root = replace(tree.root, key=key)
        return [tree for tree in trees if tree in chosen.values()]

    def _keys(self, manifest: Manifest, tool: str) -> dict[str, str]:
        if manifest.host.id == self._context.machine.host_id:
            return {}
        return {root.key: self._key_here(tool, root.role, root.key) for root in manifest.tools[tool].roots}

    def _find_key(self, tool: str, role: str, key: str) -> str:
        """The folder in use for that role, unless the saved one is in use here, or is a second install."""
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


def relocation_from(
    host: Host, chats: Iterable[Chat], mapping: Mapping[str, str], machine: Machine
) -> Relocation:
    pairs = dict(mapping)
    if host.id != machine.host_id:
        projects = {chat.project for chat in chats if chat.project}
        for home in _old_homes(host.home):
            is_mapped = any(below(home, old) is not None for old in mapping)
            if not is_mapped and (home == host.home or any(below(p, home) is not None for p in projects)):
                pairs[home] = str(machine.home)
    return Relocation(pairs.items(), machine, is_new_home=host.id != machine.host_id)


def _old_homes(home: str) -> list[str]:
    """A home that was read from an old disk is mounted elsewhere than its chats say."""
    usual = [folder + name for folder in _USUAL_HOMES for name in names_in(home)[-1:]]
    return [home] if any(below(home, other) == [] for other in usual) else [home, *usual]


def describe_move(relocation: Relocation, chats: Sequence[Chat]) -> Iterator[str]:
    projects = {chat.project for chat in chats if chat.project and not is_uri(chat.project)}
    for old, new in relocation.pairs:
        if old != new and any(below(project, old) is not None for project in projects):
            yield f"Once they are back, the chats of {old} are relinked to {new}."
    places = sorted({relocation.project(project) or project for project in projects})
    if missing := [place for place in places if not relocation.machine.exists(place)]:
        yield "These projects are not there yet. Clone each and run `chatbak doctor`, or use --map OLD=NEW:"
        yield from (f"  {place}" for place in missing)
