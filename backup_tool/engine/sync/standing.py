"""Tells `status` which chats the other machines have and this one lacks, without contacting anything."""

from collections import Counter
from dataclasses import dataclass

from backup_tool.engine.context import select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.matches import Matches
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.offsite.link import Link, remembered_address
from backup_tool.engine.sync.arrivals import Arrivals, chats_elsewhere
from backup_tool.engine.sync.state import SyncState
from backup_tool.engine.views.inventory import Inventory
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso


@dataclass(frozen=True)
class Standing:
    """How this machine stands with the others, going by the snapshots that it has fetched."""

    destination: str | None
    last_sync: int | None
    scheduled: bool
    lacking: dict[str, int]
    """By the name of each other machine, how many of its chats have messages that a sync would bring."""
    waiting: int
    """How many of those the last sync left, as their app was open."""
    unfetched: int
    """How many more snapshots the last push saw at the destination."""

    def to_json(self) -> Json:
        hosts = [{"name": name, "chats": chats} for name, chats in self.lacking.items()]
        derived = {"last_sync": to_iso(self.last_sync), "lacking": sum(self.lacking.values()), "hosts": hosts}
        return vars(self) | derived


def standing(history: History, on_disk: Inventory | None) -> Standing | None:
    """Compare the other machines' chats with those on disk. Return None if no other machine is known."""
    context, repository = history.context, history.repository
    state, elsewhere = SyncState.load(context).without_undone(repository), chats_elsewhere(history)
    address = state.destination or remembered_address(context)
    link = Link.load(context, address) if address else None
    unfetched = len(link.unfetched - repository.immutable_files().keys()) if link and link.unfetched else 0
    if not (state.destination or elsewhere or unfetched):
        return None
    tools = {version.chat.tool for version in elsewhere}
    if tools and (on_disk is None or not tools <= on_disk.roots.keys()):
        seen = list(on_disk.chats.values()) if on_disk else []
        on_disk = Survey(history, select_apps(tools), seen=seen, mention_not_understood=False).inventory
    coming = []
    if on_disk:
        arrivals = Arrivals(history, state, Matches(repository), on_disk, searches_home=False).among(
            elsewhere
        )
        coming = [arrival for arrival in arrivals if arrival.kind != "deleted"]
    lacking = Counter(arrival.host.name for arrival in coming)
    waiting = sum(arrival.chat.tool in state.open_tools for arrival in coming)
    return Standing(state.destination, state.last_sync, state.is_scheduled, dict(lacking), waiting, unfetched)
