"""Decides which of the other machines' chats come here, and as what. It writes nothing.

A chat and its copies are a family. One line of work can have different ids on two machines, as each keeps
its own version of a diverged chat under the first id. So a version is compared with its whole family.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from backup_tool.engine.context import select_apps
from backup_tool.engine.history.compare import holds_all_of, restore_mode
from backup_tool.engine.history.history import History
from backup_tool.engine.history.matches import Matches
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.sync.folders import Folders
from backup_tool.engine.sync.past import Past, sizes_in
from backup_tool.engine.sync.state import SyncState
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.stored import with_files_of
from backup_tool.model.chat import Alias, Chat, ChatKey
from backup_tool.model.outline import Mode
from backup_tool.model.relocation import Relocation
from backup_tool.repo.manifest import Host, Manifest

Kind = Literal["new", "grown", "diverged", "deleted"]


@dataclass(frozen=True)
class Arrival:
    """Another machine's version of a chat, with messages that this machine never held.

    One that is `deleted` stays away: it continues messages that were deleted or rewound here.
    """

    version: SavedChat
    kind: Kind
    alias: Alias | None = None
    """The copy that it becomes, or the chat with another id that it has grown from."""

    @property
    def chat(self) -> Chat:
        return self.version.chat

    @property
    def host(self) -> Host:
        return self.version.snapshot.host

    @property
    def target(self) -> ChatKey:
        """The chat that it is written to."""
        return ChatKey(self.chat.tool, self.alias.id) if self.alias else self.chat.key


def chats_elsewhere(history: History) -> list[SavedChat]:
    """Return the chats that each other machine had when it last took a snapshot."""
    context, hosts = history.context, defaultdict[str, list[Manifest]](list)
    found: list[SavedChat] = []
    for manifest in history.repository.manifests:
        if manifest.host.id != context.machine.host_id and not (manifest.is_imported or manifest.is_reduced):
            hosts[manifest.host.id].append(manifest)
    apps = [app for app in select_apps(context.config.tools) if not app.allow_list.takes_any_file]
    for manifests in hosts.values():
        for app in apps:
            for last in with_files_of(app.name, manifests)[-1:]:
                chats = history.inventory(last, [app.name], every_chat=True).chats.values()
                found += (SavedChat(chat, last) for chat in chats if not (chat.remnant or chat.store_corrupt))
    return found


class Arrivals:
    """Compares the other machines' chats with those that are here at one moment."""

    def __init__(
        self,
        history: History,
        state: SyncState,
        matches: Matches,
        here: Inventory,
        *,
        unfinished: Container[ChatKey] = (),
        searches_home: bool = True,
    ) -> None:
        """`unfinished` chats were being written when a sync stopped, so they may only look whole."""
        self._history, self._matches, self._here, self._unfinished = history, matches, here, unfinished
        self._past = Past(history, state.received, matches.family_of)
        self._folders = Folders(
            history.context, state.mapping, matches, here.chats, searches_home=searches_home
        )
        self._dismissed = history.dismissals.through(history.context.machine.host_id)
        self.relocations: dict[str, Relocation] = {}
        """By host, where the projects of the chosen chats are here."""

    def among(self, elsewhere: Sequence[SavedChat]) -> list[Arrival]:
        """Return the versions with something new, less those that another of them has all of."""
        family_of, chats = self._matches.family_of, self._here.chats.values()
        self._matches.find_copies([*chats, *(version.chat for version in elsewhere)])
        families = defaultdict(list)
        for chat in chats:
            if not chat.remnant:
                families[family_of(chat.key)].append(chat)
        judged = (self._judge(version, families[family_of(version.chat.key)]) for version in elsewhere)
        wanted = self._without_unwanted(list(filter(None, judged)), elsewhere)
        chosen = defaultdict[ChatKey, list[Arrival]](list)
        for arrival in sorted(wanted, key=self._best_first):
            others = chosen[family_of(arrival.chat.key)]
            if not any(holds_all_of(other.chat, arrival.chat) for other in others):
                others.append(arrival)
        return self._without_orphans([each for others in chosen.values() for each in others], elsewhere)

    def _judge(self, version: SavedChat, family: Sequence[Chat]) -> Arrival | None:
        """Return what becomes of a version, given its family on disk, or None if it has nothing new."""
        chat = version.chat
        for other in family:
            if other.key in self._unfinished and holds_all_of(other, chat) and holds_all_of(chat, other):
                return _grown(version, other)
        if any(holds_all_of(other, chat) for other in family) or self._past.had_just_this(chat):
            return None
        past = self._past.outlines(chat)
        if not (family or past):
            return Arrival(version, "new")
        outline, current = chat.outline.load(), [other.outline.load() for other in family]
        theirs, now = sizes_in([outline]), sizes_in(current)
        ever = sizes_in([*current, *(earlier for _, earlier in past)])
        once_here = {message: min(size, ever[message]) for message, size in theirs.items() if message in ever}
        if once_here == theirs:
            return None
        has_dropped = any(now.get(message, -1) < size for message, size in once_here.items())
        if behind := [other for other in family if _has_grown_from(chat, other)]:
            nearest = max(behind, key=lambda other: (other.messages, other.id == chat.id))
            return Arrival(version, "deleted") if has_dropped else _grown(version, nearest)
        present = {other.key for other in family}
        gone = [(key, earlier) for key, earlier in past if key not in present]
        if any(
            key == chat.key or (has_dropped and earlier.messages <= outline.messages) for key, earlier in gone
        ):
            return Arrival(version, "deleted")
        if chat.key not in present:
            return Arrival(version, "new" if family or not has_dropped else "deleted")
        copy = Arrival(version, "diverged", Alias.for_copy(chat))
        return None if copy.target in present else copy

    def _best_first(self, arrival: Arrival) -> tuple[object, ...]:
        """Order versions so that of equal ones, that which needs no alias and no other folder is taken."""
        chat, ours = arrival.chat, self._here.chats.get(arrival.target)
        is_in_place = ours is not None and ours.project == chat.project
        is_copy = self._matches.family_of(chat.key) != chat.key
        return (
            arrival.kind == "deleted",
            -chat.messages,
            not is_in_place,
            bool(arrival.alias),
            is_copy,
            chat.key,
        )

    def _without_unwanted(self, arrivals: Sequence[Arrival], elsewhere: Sequence[SavedChat]) -> list[Arrival]:
        """Leave out the dismissed and erased chats, and those that would land in an ignored project."""
        withheld, kept = self._history.withheld, []
        unwanted = {*self._dismissed, *self._here.hidden}
        unwanted.update(key for erasure in withheld.exclusions.erasures for key in erasure.chats)
        families = set(map(self._matches.family_of, unwanted))
        for host in {arrival.host.id: arrival.host for arrival in arrivals}.values():
            own = [arrival for arrival in arrivals if arrival.host.id == host.id]
            theirs = [version.chat for version in elsewhere if version.snapshot.host.id == host.id]
            coming = [arrival.chat for arrival in own if arrival.kind != "deleted"]
            self.relocations[host.id] = relocation = self._folders.relocation(host, theirs, coming)
            earlier = self._earlier_projects(own) if withheld.projects else {}
            for arrival in own:
                project = arrival.chat.project or earlier.get(arrival.chat.key)
                is_unwanted = arrival.target in unwanted
                if arrival.kind != "grown":
                    is_unwanted |= self._matches.family_of(arrival.chat.key) in families
                if not (is_unwanted or (relocation.project(project) or project) in withheld.projects):
                    kept.append(arrival)
        return kept

    def _earlier_projects(self, arrivals: Sequence[Arrival]) -> dict[ChatKey, str | None]:
        """Return the last projects of one host's chats, for the tools in which some arrive without one."""
        snapshots = {each.chat.tool: each.version.snapshot for each in arrivals if not each.chat.project}
        chats = (chat for tool, last in snapshots.items() for chat in self._history.last_versions(tool, last))
        return {chat.key: chat.project for chat in chats}

    def _without_orphans(self, arrivals: list[Arrival], elsewhere: Sequence[SavedChat]) -> list[Arrival]:
        """Leave out the subagents of chats that stay away, and keep away the forks that need such a chat."""
        there = {version.chat.key for version in elsewhere}
        while True:
            coming = {arrival.target for arrival in arrivals if arrival.kind != "deleted"}
            away = there - coming - {key for key, chat in self._here.chats.items() if not chat.remnant}
            rest = [each for arrival in arrivals for each in _unless_orphaned(arrival, away)]
            if rest == arrivals:
                return rest
            arrivals = rest


def _has_grown_from(theirs: Chat, ours: Chat) -> bool:
    """Say whether a version has all of ours. A reply that was still being written may have another id now."""
    if theirs.id == ours.id:
        return holds_all_of(theirs, ours) or restore_mode(theirs, ours) is Mode.FILL
    # Under another id it is written over ours unchecked, so the reader must have understood all of that.
    return holds_all_of(theirs, ours) and not (ours.damage or ours.has_unread_content)


def _grown(version: SavedChat, ours: Chat) -> Arrival:
    return Arrival(version, "grown", None if ours.id == version.chat.id else Alias(ours.id, ours.title))


def _unless_orphaned(arrival: Arrival, away: Collection[ChatKey]) -> Iterator[Arrival]:
    chat = arrival.chat
    if chat.parent and chat.relation != "fork" and (chat.tool, chat.parent) in away:
        return
    lacks_start = any((chat.tool, other) in away for other in chat.needs)
    yield Arrival(arrival.version, "deleted") if lacks_start else arrival
