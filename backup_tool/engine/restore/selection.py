"""Chooses which chats a restore brings back, and from which snapshot each one comes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import with_companions
from backup_tool.engine.history.compare import restore_mode
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.relations import companions_of, reachable
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.outline import Mode
from backup_tool.repo.manifest import Manifest

Versions = dict[ChatKey, list[SavedChat]]
"""For each chat, its last version from before each loss, and then its latest good one."""


@dataclass(frozen=True)
class RestoreRequest:
    """What the user asked to restore, and from where."""

    snapshot: str | None
    """None takes each chat from whichever snapshot has its last good version."""
    only: ChatFilter
    overwrite: bool
    """Replace the chats that are named, or that are lost and have diverged, with their saved versions."""
    deep: bool
    """Read every chat on disk and check every database, even those that look unchanged."""
    host: str | None
    mapping: Mapping[str, str]
    """The new path of each project folder that has moved, by its old one."""


class Selection:
    """The saved chats that one restore may draw on.

    Chats that the user names are chosen whatever their state. If none is named, the lost chats that pass
    the filter are. Each comes with its companions. A chat whose loss the user has dismissed comes back only
    if it is named, or if another cannot do without it.
    """

    def __init__(
        self, history: History, views: SavedViews, request: RestoreRequest, unfinished: set[ChatKey]
    ) -> None:
        """`unfinished` chats may look whole and yet lack a file, as a restore of them was interrupted."""
        self._history, self._views, self._unfinished = history, views, unfinished
        self._only, self._is_of_one_snapshot = request.only, bool(request.snapshot)
        self.snapshots = _snapshots_to_use(history, request)
        self._versions = self._with_dismissed = self._read_versions(dismissed=True)
        self.all_chats = self.latest_chats()
        """The latest good version of every saved chat, dismissed or not."""
        self._companions = companions_of(self.all_chats)
        self.named = self._find_named(f"in {request.snapshot or 'any snapshot'}")
        self.apps = request.only.apps_to_read
        """The apps whose chats must be read from the disk."""
        if self.named:
            self.apps = with_companions({APPS[key.tool] for key in self.with_related(self.named)})
        elif history.dismissals.through(self.snapshots[-1].host.id):
            self._versions = self._read_versions(dismissed=False)

    def _find_named(self, where: str) -> set[ChatKey]:
        """Return the chats that the user has named. A forgotten chat's title is neither taken nor offered."""
        history, only = self._history, self._only
        if not only.chats:
            return set()
        latest = [versions[-1] for versions in self._versions.values() if only.accepts(versions[-1].chat)]
        snapshots = {version.snapshot.id: version.snapshot for version in latest}
        forgotten = {name: history.dismissals.forgotten_in(each) for name, each in snapshots.items()}
        chats = (
            replace(v.chat, title="") if v.chat.key in forgotten[v.snapshot.id] else v.chat for v in latest
        )
        on_disk = cache(lambda: Survey(history, only.apps_to_read).inventory.chats.values())
        return only.named_in(chats, where, on_disk=on_disk)

    def _read_versions(self, *, dismissed: bool) -> Versions:
        history, tools = self._history, self._only.tools_to_read
        if self._is_of_one_snapshot:
            versions = {
                key: [version]
                for key, version in history.known_at(self.snapshots[-1], tools).items()
                if dismissed or not history.is_dismissed(version.chat, version.snapshot)
            }
        else:
            versions = history.good_copies(self.snapshots, tools, dismissed=dismissed)
        return {key: list(map(self._views.adopt, each)) for key, each in versions.items()}

    def choose(self, now: Inventory, still_lost: set[ChatKey] | None) -> list[SavedChat]:
        """Return the versions to restore. After the first round, only those for `still_lost` chats."""
        lost = self.find_lost(now)
        if still_lost is not None:
            waiting = sorted(still_lost)
        elif self.named:
            waiting = sorted(self.named)
        else:
            unfinished = [self._versions[key][-1] for key in sorted(self._unfinished & self._versions.keys())]
            waiting = [v.chat.key for v in (*lost.values(), *unfinished) if self._only.accepts(v.chat)]
        keys = reachable(waiting, lambda key: self._companions[key] if key in self._versions else ())
        chosen = {key: lost.get(key) or self._versions[key][-1] for key in keys if key in self._versions}
        if not self.named:  # a dismissed chat may be needed
            needed = [ChatKey(v.chat.tool, other) for v in chosen.values() for other in v.chat.needs]
            for key in needed:
                if key in self._with_dismissed:
                    chosen.setdefault(key, self._with_dismissed[key][-1])
        return list(chosen.values())

    def find_lost(self, now: Inventory) -> dict[ChatKey, SavedChat]:
        """Return the last good version of each chat that is gone, shrunk, damaged or unlisted."""
        losses = find_lost(self._versions, now)
        return {loss.chat.key: SavedChat(loss.chat, loss.snapshot) for loss in losses if loss.snapshot}

    def to_overwrite(self, now: Inventory, chosen: Sequence[SavedChat]) -> set[ChatKey]:
        """Return the chats that `--overwrite` applies to: the named ones, and lost ones that diverged."""
        all_lost = self.find_lost(now)
        lost = (version.chat for version in chosen if version.chat.key in all_lost)
        return self.named | {c.key for c in lost if restore_mode(c, now.chats.get(c.key)) is Mode.DIVERGED}

    def latest_chats(self) -> list[Chat]:
        return [versions[-1].chat for versions in self._versions.values()]

    def asked_for(self) -> list[SavedChat]:
        """Return the latest version of each chat that the request covers, lost or not."""
        latest = (versions[-1] for versions in self._versions.values())
        if self.named:
            return [version for version in latest if version.chat.key in self.named]
        return [version for version in latest if self._only.accepts(version.chat)]

    def with_related(self, chats: set[ChatKey]) -> set[ChatKey]:
        """Return these chats with their parents, subagents and dependencies."""
        owners = [key for key, others in self._companions.items() if not chats.isdisjoint(others)]
        return set(reachable([*chats, *owners], lambda key: self._companions[key]))

    def replace_versions(self, replacement: Callable[[Versions], Versions]) -> None:
        self._versions, self._with_dismissed = replacement(self._versions), replacement(self._with_dismissed)

    def describe_left_out(self, now: Inventory, chosen: Sequence[SavedChat]) -> Iterator[str]:
        """Yield a note on each group of chats that the user may expect, and that is not chosen."""
        if self.named:
            return
        for root in sorted({v.chat.store.root for v in self.asked_for() if not now.can_judge(v.chat)}):
            yield f"Chats saved from {root} were passed over, as it cannot be read here."
        if self._is_of_one_snapshot:
            dismissed = self._with_dismissed.keys() - self._versions.keys()
            absent = dismissed - now.chats.keys() - {version.chat.key for version in chosen}
            if any(self._only.accepts(self._with_dismissed[key][-1].chat) for key in absent):
                yield "Chats that you dismissed or forgot stay out. Name one with --chat to get it."


def _snapshots_to_use(history: History, request: RestoreRequest) -> list[Manifest]:
    """Return the snapshots to restore from, oldest first."""
    if request.snapshot and request.host:
        return [history.find_to_restore(f"{request.host}:{request.snapshot}")]
    if request.snapshot:
        return [history.find_to_restore(request.snapshot)]
    if request.host:
        return history.of_host(request.host, prefer_other=True)
    history.require_snapshots()
    return history.manifests
