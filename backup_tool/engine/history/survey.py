"""The live disk's files and chats, read once for one operation."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.excludes import Excludes
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.engine.views.not_understood import describe, not_understood_in, of_new_kinds, recorded_in
from backup_tool.errors import ChatbakError, describe_bug
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.stores import Root
from backup_tool.model.view import Tree

if TYPE_CHECKING:
    from backup_tool.engine.privacy.spared import Spared

_SMALL_DATABASE = 64 << 20


class Survey:
    def __init__(
        self,
        history: History,
        apps: Sequence[App],
        *,
        deep: bool = False,
        seen: Sequence[Chat] = (),
        focus: Collection[ChatKey] | None = None,
        mention_corruption: bool = True,
        mention_not_understood: bool = True,
        withheld: Withheld | None = None,
    ) -> None:
        """`deep` reads every chat and checks every database, even those that look unchanged.

        `seen` are chats that were read since the last snapshot, and need not be read again if unchanged.
        With `focus`, only those chats and new ones need be read, and no large database is checked.
        """
        self._history, self._seen, self._focus = history, seen, focus
        self._spared: dict[str, Spared] = {}
        self._context = context = history.context
        self._deep, self._mention_corruption = deep, mention_corruption
        self._mention_not_understood = mention_not_understood
        self.not_understood: dict[str, Sequence[str]] = {}
        """By tool, the stores in which its reader met content that no chat accounts for."""
        self.withheld = history.withheld if withheld is None else withheld
        self.all_chats: dict[str, list[Chat]] = {}
        """By tool, with the ignored and erased ones. A tool whose reader failed is absent."""
        self.trees: dict[str, list[LiveTree]] = {}
        self.inventory = Inventory(
            context.machine.now_ms(), str(context.machine.home), Excludes(context.config.exclude)
        )
        with context.progress.stage("Reading the chats on disk"):
            for app in apps:
                self._read(app, history.baseline(app))

    def tree(self, tool: str, root_key: str) -> LiveTree | None:
        return next((tree for tree in self.trees.get(tool, ()) if tree.root.key == root_key), None)

    def tree_of(self, root: Root) -> LiveTree:
        return next(tree for tree in self.trees[root.tool] if tree.root == root)

    def spared(self, tool: str) -> "Spared | None":
        """Return what writes must leave alone in a tool's files, or None if nothing is withheld."""
        if not (self.withheld and self.trees.get(tool)):
            return None
        if tool not in self._spared:
            from backup_tool.engine.privacy.spared import Spared  # slow to import, and rarely needed

            view, stored = self.trees[tool], self._history.every_version(tool)
            self._spared[tool] = Spared(self.withheld, view[0].app, view, self.all_chats.get(tool), stored)
        return self._spared[tool]

    def take_in_corruption(self) -> bool:
        """Note corruption that was met after the chats were read, and say if there was any."""
        before = {tool: dict(roots) for tool, roots in self.inventory.roots.items()}
        for tool in before:
            self.inventory.add(tool, (tree.record() for tree in self.trees[tool]), ())
        return self.inventory.roots != before

    def _read(self, app: App, baseline: Baseline) -> None:
        trees = self.trees[app.name] = scan(self._context, app, baseline.files)
        chats = self._chats(app, trees, baseline)
        if any(tree.was_disturbed for tree in trees):  # the app has just started: read again, with locks
            trees = self.trees[app.name] = scan(self._context, app, baseline.files)
            for tree in trees:
                tree.was_disturbed = True
            chats = self._chats(app, trees, baseline)
        for warning in (text for tree in trees for text in trouble_in(tree, self._mention_corruption)):
            self._context.progress.notice(warning)
        if chats is not None:
            self._add(app, trees, list(chats))

    def _add(self, app: App, trees: list[LiveTree], chats: list[Chat]) -> None:
        withheld = self.withheld
        self.all_chats[app.name], hidden = chats, withheld.hidden_in(app.name, chats)
        withheld.ledger.note(app.name, (chat for chat in chats if chat.id in hidden))
        if withheld.secrets:
            chats = [replace(chat, title=withheld.masked_text(chat.title)) for chat in chats]
        self.inventory.add(app.name, (tree.record() for tree in trees), chats, hidden)

    def _chats(self, app: App, trees: list[LiveTree], baseline: Baseline) -> Iterable[Chat] | None:
        for tree in trees:
            tree.mask = self.withheld.mask
        if not (self._deep or self.withheld.has_chats_in(app.name)) and is_unchanged(trees, baseline):
            self.not_understood[app.name] = baseline.record.not_understood if baseline.record else ()
            return baseline.chats.values()
        for tree in trees:
            tree.check_all = self._deep
        seen = {chat.id: chat for chat in self._seen if chat.tool == app.name}
        reading = Reading() if self._deep else Reading(baseline.chats | seen)
        if self._focus is not None and not self._deep:
            reading.vouched_for = reading.known.keys() - {key.id for key in self._focus}
            for tree in trees:
                tree.check_below = _SMALL_DATABASE
        try:
            chats = self.withheld.read_chats(app, trees, reading)
        except ChatbakError:
            raise
        except Exception as error:  # one app's surprise must not hide the others' chats
            self._context.progress.notice(reader_failed(app, error))
            return None
        self.not_understood[app.name] = reading.not_understood
        home = self._context.machine.home
        found = not_understood_in(
            home, reading.not_understood, baseline.record.unknown if baseline.record else ()
        )
        news = of_new_kinds(found, than=recorded_in(home, baseline.record))
        if news and self._mention_not_understood:
            self._context.progress.notice(describe(app, news, is_saved=False))
        return chats


def is_unchanged(trees: Sequence[Tree], baseline: Baseline) -> bool:
    """Whether these are the very files that the baseline's catalogue was made from."""
    versions = {
        tree.store(path): (f.version, f.modified_ns) for tree in trees for path, f in tree.files.items()
    }
    saved = {store: (entry.blob.digest, entry.modified_ns) for store, entry in baseline.files.items()}
    return baseline.is_whole and versions == saved and not any(tree.unread for tree in trees)


def trouble_in(tree: LiveTree, with_corruption: bool = True) -> list[str]:
    def each(reasons: Mapping[str, str], template: str) -> list[str]:
        return [template.format(tree.root.path / path, reason) for path, reason in sorted(reasons.items())]

    corrupt = {
        path: reason for path, reason in tree.corrupt.items() if with_corruption and not tree.is_spare(path)
    }
    return [
        *each(tree.unread, "{} cannot be read: {}. Its chats count as unknown, not as lost."),
        *each(corrupt, "{} is corrupt: {}. `chatbak doctor --fix` rebuilds it."),
    ]


def reader_failed(app: App, error: Exception) -> str:
    return f"{app.title}'s chats could not be listed ({describe_bug(error)}). Please report this bug."
