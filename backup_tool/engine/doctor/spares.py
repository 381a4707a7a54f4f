"""Finds the chats that survive only in a spare: a copy of a database that the app itself set aside."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from itertools import zip_longest
from typing import BinaryIO

import apsw

from backup_tool.engine.history.compare import compare, has_more, restore_mode
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.catalogue import read_catalogue
from backup_tool.engine.views.live import LiveTree
from backup_tool.errors import NoSpace
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Finding
from backup_tool.model.outline import Mode
from backup_tool.model.stores import Database
from backup_tool.model.view import File, Tree, Unsaved, View
from backup_tool.sqlite.salvage import CorruptDatabase


class _WithSpares(Tree):
    """A live tree as it would be with some spares in the place of their databases."""

    def __init__(self, live: LiveTree, spares: Mapping[str, str]) -> None:
        files = {path: live.files[spare] for path, spare in spares.items()}
        stand_ins = {path: Unsaved(path, f.size, f.modified_ns, f.version) for path, f in files.items()}
        super().__init__(live.root, {**live.files, **stand_ins})
        self.live, self.spares = live, spares
        self.left_out = live.left_out
        self._salvaged: dict[str, apsw.Connection] = {}

    def salvage(self) -> bool:
        """Read from now on what is left of the spares that turned out corrupt, and say if there are any."""
        corrupt = [p for p, spare in self.spares.items() if p in self.corrupt or spare in self.live.corrupt]
        for path in corrupt:
            rule, spare = self.live.app.allow_list.rule_for(path), self.live.root.path / self.spares[path]
            assert isinstance(rule, Database)
            with suppress(OSError, NoSpace, apsw.Error), CorruptDatabase.open(spare, rule.hints) as damaged:
                self.live.require_scratch(self.files[path].size)
                damaged.copy_into(connection := apsw.Connection(""))  # a temporary file, which SQLite removes
                self._salvaged[path] = connection
                self.corrupt.pop(path, None)
                self.unread.pop(path, None)
        return bool(corrupt)

    def _open(self, file: File) -> BinaryIO:
        return self.live._open(file)

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        if file.path in self._salvaged:
            return nullcontext(self._salvaged[file.path])
        return self.live._database(self.live.files[self.spares.get(file.path, file.path)])


def set_aside_chats(history: History, survey: Survey, app: App) -> Iterator[Finding]:
    """Yield a finding for each spare. A chat comes from the newest of those that have the most of it."""
    live = {chat.id: chat for chat in survey.inventory.chats.values() if chat.tool == app.name}
    best: dict[str, tuple[Chat, Sequence[_WithSpares]]] = {}
    for view in _generations(survey.trees[app.name]):
        chats = read_catalogue(app, view, Reading(live))
        salvaged = [tree for tree in view if tree.salvage()]
        if salvaged:
            chats = read_catalogue(app, view, Reading(live))
        stores = {tree.store(path) for tree in view for path in tree.spares}
        hidden = history.withheld.hidden_in(app.name, chats, are_current=False)
        for chat in chats:
            if chat.id in hidden or chat.store not in stores or chat.remnant or not chat.messages:
                continue
            is_best = chat.id not in best or has_more(chat, than=best[chat.id][0])
            if is_best and _adds_to(live.get(chat.id), chat) and not history.was_dismissed(chat.key):
                best[chat.id] = chat, view
    groups = defaultdict(list)
    for chat, source in best.values():
        tree = next(tree for tree in source if tree.root.key == chat.store.root)
        groups[tree.root.path / tree.spares[chat.store.path], tuple(source)].append(chat)
    for (path, source), group in groups.items():
        ids = {chat.id for chat in group}
        problem = f"These chats, or some of their messages, are only in {path}, which {app.title} set aside."
        fix = "Merge them in, and keep all that is newer."
        shown = [chat for chat in group if chat.relation != "subagent" or chat.parent not in ids]
        yield Finding("set-aside", app.name, shown, problem, fix, partial(_merge, app, source, group, live))


def _adds_to(live: Chat | None, spare: Chat) -> bool:
    if live is None or live.remnant:
        return True
    change = compare(spare, live)
    is_lacking = change is not None and change.kind in ("shrunk", "damaged") and not live.store_corrupt
    return is_lacking and restore_mode(spare, live) is not Mode.DIVERGED


def _merge(
    app: App, view: View, found: Sequence[Chat], live: dict[str, Chat], chosen: Sequence[Chat], draft: Draft
) -> None:
    ids = {chat.id for chat in chosen}
    chats = [chat for chat in found if chat.id in ids or (chat.relation == "subagent" and chat.parent in ids)]
    wanted = [Wanted(chat, live.get(chat.id), restore_mode(chat, live.get(chat.id))) for chat in chats]
    app.plan_restore([(view, wanted)], draft)


def _generations(view: Sequence[LiveTree]) -> Iterator[list[_WithSpares]]:
    """Yield the view with the newest spare of every database, then with the one before, and so on."""
    spares = defaultdict(list)
    for tree in view:
        for path, _file in sorted(tree.files.items(), key=lambda item: -item[1].modified_ns):
            rule = tree.app.allow_list.rule_for(path)
            if isinstance(rule, Database) and rule.spare_of:
                spares[tree, rule.main_path(path)].append(path)
    for generation in zip_longest(*spares.values()):
        pairs = list(zip(spares, generation, strict=True))
        yield [
            _WithSpares(tree, {path: spare for (owner, path), spare in pairs if owner is tree and spare})
            for tree in view
        ]
