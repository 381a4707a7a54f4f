"""The live disk's files and chats, read once for one operation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.catalogue import describe_reader_failure
from backup_tool.engine.views.excludes import Excludes
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.live import LiveTree, ReadOptions, scan
from backup_tool.engine.views.not_understood import (
    NotUnderstood,
    describe,
    find_unknown,
    not_understood_in,
    of_new_kinds,
    recorded_in,
)
from backup_tool.errors import ChatbakError
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.stores import Root
from backup_tool.model.view import File
from backup_tool.repo.manifest import ToolRecord, UnknownStore

if TYPE_CHECKING:
    from backup_tool.engine.privacy.spared import Spared

_SMALL_DATABASE = 64 << 20
_Found = tuple[list[LiveTree], list[Chat] | None]
"""An app's trees, and its chats unless its reader failed."""


class Survey:
    """The apps' files and chats as they are on the disk now. Making one reads them."""

    def __init__(
        self,
        history: History,
        apps: Sequence[App],
        *,
        deep: bool = False,
        seen: Sequence[Chat] = (),
        copies: Mapping[Store, File] | None = None,
        focus: Collection[ChatKey] | None = None,
        mention_corruption: bool = True,
        mention_not_understood: bool = True,
        withheld: Withheld | None = None,
        read_ahead: bool = False,
    ) -> None:
        """`deep` reads every chat and checks every database, even those that look unchanged.

        `seen` are chats that were read since the last snapshot, and need not be read again if unchanged.
        `copies` are the saved files that were just written, by their place here.
        With `focus`, only those chats and new ones need be read, and no large database is checked.
        With `read_ahead`, a second process may read the largest app that has no snapshot, while this one
        reads the others and checks that app's databases.
        """
        context = history.context
        self._history, self._context = history, context
        self._deep, self._seen, self._focus = deep, seen, focus
        self._mention_corruption, self._mention_not_understood = mention_corruption, mention_not_understood
        self._spared: dict[str, Spared] = {}
        self._unknown: dict[str, tuple[UnknownStore, ...]] = {}
        self.withheld = history.withheld if withheld is None else withheld
        self._options = ReadOptions(check_all=deep, mask=self.withheld.mask, copies=copies or {})
        if focus is not None:
            self._options = replace(self._options, check_below=_SMALL_DATABASE)
        self.trees: dict[str, list[LiveTree]] = {}
        self.all_chats: dict[str, list[Chat]] = {}
        """By tool, with the ignored and erased ones. A tool whose reader failed is absent."""
        self.not_understood: dict[str, Sequence[str]] = {}
        """By tool, the stores in which its reader met content that no chat accounts for."""
        self.inventory = Inventory(
            context.machine.now_ms(), str(context.machine.home), Excludes(context.config.exclude)
        )
        with context.progress.stage("Reading the chats on disk"):
            if read_ahead and not self.withheld:
                found = self._read_in_two_processes(apps)
            else:
                found = {app.name: self._read(app, history.baseline(app)) for app in apps}
            for app in apps:
                self._add(app, *found[app.name])

    def tree(self, tool: str, root_key: str) -> LiveTree | None:
        return next((tree for tree in self.trees.get(tool, ()) if tree.root.key == root_key), None)

    def tree_of(self, root: Root) -> LiveTree:
        return next(tree for tree in self.trees[root.tool] if tree.root == root)

    def describe_unseen(self, tool: str) -> str | None:
        """Say which of a tool's stores are denied, locked or unplugged, if any are."""
        unread = (tree.root.path / path for tree in self.trees[tool] for path in tree.unread)
        if not (paths := [*self._unplugged(tool), *unread]):
            return None
        others = f" and {len(paths) - 1:,} more" if paths[1:] else ""
        return f"{min(paths)}{others} cannot be read, so the chats there were not checked."

    def unknown_stores(self, tool: str) -> tuple[UnknownStore, ...]:
        """Return a tool's unknown files and tables that have content."""
        if tool not in self._unknown:
            trees = self.trees[tool]
            self._unknown[tool] = find_unknown(trees, trees, self._last_record(tool))
        return self._unknown[tool]

    def find_not_understood(self, app: App) -> tuple[list[NotUnderstood], str] | None:
        """Return the stores with content from which no chat can be read, if any, and a warning of them."""
        home, named = self._context.machine.home, self.not_understood.get(app.name, ())
        if not (found := not_understood_in(home, named, self.unknown_stores(app.name))):
            return None
        is_saved = not of_new_kinds(found, than=recorded_in(home, self._last_record(app.name)))
        return found, describe(app, found, is_saved=is_saved)

    def spared(self, tool: str) -> "Spared | None":
        """Return what writes must leave alone in a tool's files, or None if nothing is withheld."""
        if not (self.withheld and self.trees.get(tool)):
            return None
        if tool not in self._spared:
            from backup_tool.engine.privacy.spared import Spared  # slow to import, and rarely needed

            view, stored = self.trees[tool], partial(self._history.last_versions, tool)
            app = view[0].app
            companions = [chat for name in app.companions for chat in self.all_chats.get(name, ())]
            self._spared[tool] = Spared(
                self.withheld, app, view, self.all_chats.get(tool), stored, companions
            )
        return self._spared[tool]

    def take_in_corruption(self) -> bool:
        """Note corruption that was met after the chats were read, and say if there was any."""
        before = {tool: dict(roots) for tool, roots in self.inventory.roots.items()}
        for tool in before:
            self.inventory.add(tool, (tree.record() for tree in self.trees[tool]), ())
        return self.inventory.roots != before

    def _last_record(self, tool: str) -> ToolRecord | None:
        return next((m.tools[tool] for m in self._history.covering(tool) if not m.is_imported), None)

    def _unplugged(self, tool: str) -> list[Path]:
        """Return the roots that a snapshot has seen, and that cannot be reached now."""
        seen = self._context.machine.saved_roots.get(tool, ())
        return [t.root.path for t in self.trees[tool] if t.state == "unreachable" and t.root.key in seen]

    def _read_in_two_processes(self, apps: Sequence[App]) -> dict[str, _Found]:
        """Have the largest app with no snapshot read ahead, if there is enough to do here meanwhile."""
        from backup_tool.engine.views.read_ahead import WORTH_IT_FROM, ReadAhead, size_of  # slow to import

        baselines = {app.name: self._history.baseline(app) for app in apps}
        new = [app for app in apps if not baselines[app.name].record]
        scanned = {app.name: scan(self._context, app, {}, self._options) for app in new}

        def read(app: App) -> _Found:
            return self._read(app, baselines[app.name], scanned.get(app.name))

        largest = max(new, key=lambda app: size_of(scanned[app.name]), default=None)
        trees = scanned[largest.name] if largest else []
        databases = [(tree, path) for tree in trees for path in tree.unchecked_databases()]
        rest = sum(map(size_of, scanned.values())) - size_of(trees)
        if not largest or rest + sum(tree.files[path].size for tree, path in databases) < WORTH_IT_FROM:
            return {app.name: read(app) for app in apps}
        with ReadAhead({largest.name: trees}) as ahead:
            found = {app.name: read(app) for app in apps if app is not largest}
            for tree, path in databases:
                tree.check(path)
            listed = ahead.list_on_disk(largest.name)
        if not listed or any(tree.was_disturbed for tree in trees):
            return found | {largest.name: read(largest)}
        self._note_not_understood(largest, listed.not_understood, None)
        return found | {largest.name: (trees, listed.chats)}

    def _read(self, app: App, baseline: Baseline, scanned: list[LiveTree] | None = None) -> _Found:
        options = self._options
        trees = scanned or scan(self._context, app, baseline.files, options)
        chats = self._chats(app, trees, baseline)
        if any(tree.was_disturbed for tree in trees):  # the app has just started
            trees = scan(self._context, app, baseline.files, replace(options, use_locks=True))
            chats = self._chats(app, trees, baseline)
        return trees, chats

    def _chats(self, app: App, trees: list[LiveTree], baseline: Baseline) -> list[Chat] | None:
        """Return an app's chats, or None if its reader fails."""
        last = baseline.record
        if last and not (self._deep or self.withheld.has_chats_in(app.name)) and baseline.describes(trees):
            self.not_understood[app.name] = last.not_understood
            return list(baseline.chats.values())
        reading = self._reading_for(app, baseline)
        try:
            chats = self.withheld.read_chats(app, trees, reading)
        except ChatbakError:
            raise
        except Exception as error:  # a bug in one reader must not hide the other apps' chats
            self._context.progress.notice(describe_reader_failure(app, error))
            return None
        self._note_not_understood(app, reading.not_understood, last)
        return chats

    def _note_not_understood(self, app: App, stores: Sequence[str], last: ToolRecord | None) -> None:
        self.not_understood[app.name] = stores
        if self._mention_not_understood:
            home = self._context.machine.home
            found = not_understood_in(home, stores, last.unknown if last else ())
            if news := of_new_kinds(found, than=recorded_in(home, last)):
                self._context.progress.notice(describe(app, news, is_saved=False))

    def _reading_for(self, app: App, baseline: Baseline) -> Reading:
        if self._deep:
            return Reading()
        known = baseline.chats | {chat.id: chat for chat in self._seen if chat.tool == app.name}
        if self._focus is None:
            return Reading(known)
        return Reading(known, vouched_for=known.keys() - {key.id for key in self._focus})

    def _add(self, app: App, trees: list[LiveTree], chats: list[Chat] | None) -> None:
        withheld, self.trees[app.name] = self.withheld, trees
        for tree in trees:
            corrupt = tree.describe_corrupt() if self._mention_corruption else []
            for warning in (*tree.describe_unread(), *corrupt):
                self._context.progress.notice(warning)
        for root in self._unplugged(app.name):
            self._context.progress.notice(
                f"{root} cannot be reached. Is its drive connected? Its chats count as unknown, not as lost."
            )
        if chats is None:
            return
        self.all_chats[app.name] = chats
        hidden = withheld.hidden_in(app.name, chats)
        withheld.left_out.note(app.name, (chat for chat in chats if chat.id in hidden))
        if withheld.secrets:
            chats = [replace(chat, title=withheld.masked_text(chat.title)) for chat in chats]
        self.inventory.add(app.name, (tree.record() for tree in trees), chats, hidden)
