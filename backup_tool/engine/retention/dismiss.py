"""`dismiss` and `forget`: recording that lost chats were deleted on purpose."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from backup_tool.engine.backup.snapshot import SnapshotOptions, snapshot_under_lock
from backup_tool.engine.context import select_apps
from backup_tool.engine.history.diff import losses_at
from backup_tool.engine.history.dismissals import Decision
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.inventory import Inventory
from backup_tool.errors import BadUsage
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class Dismissal:
    """The lost chats that `dismiss`, `dismiss --undo` or `forget` applies to."""

    decision: Decision
    chats: list[Chat]
    holders: dict[ChatKey, list[Manifest]]
    """For `forget`: the snapshots that still hold each chat."""
    applied: bool = False
    host: str = ""
    """The id of the machine whose snapshots it covers. Those of another keep the chats."""

    @property
    def snapshots(self) -> list[Manifest]:
        unique = {manifest.id: manifest for manifests in self.holders.values() for manifest in manifests}
        return sorted(unique.values(), key=lambda manifest: manifest.sequence)

    def to_json(self) -> Json:
        def held(chat: Chat) -> Json:
            return {"snapshots": [m.id for m in self.holders[chat.key]]} if self.decision == "forget" else {}

        return {"chats": [chat.to_json() | held(chat) for chat in self.chats], "applied": self.applied}


def decide(
    history: History, decision: Decision, only: ChatFilter, confirm: Callable[[Dismissal], bool]
) -> Dismissal:
    """Record a decision about the chosen lost chats, if `confirm` agrees."""
    if not only:
        raise BadUsage("Nothing was chosen.", "Name chats, or give --tool, --project or --before.")
    history.require_snapshots()
    now, host_id = Survey(history, only.apps_to_read).inventory, history.manifests[-1].host.id
    losses = [] if decision == "dismiss" else losses_at(history, now, only.tools_to_read, dismissed=True)
    if decision != "recall":
        losses += losses_at(history, now, only.tools_to_read)
    chats = _choose(list({loss.chat.key: loss.chat for loss in losses}.values()), now, only, decision)
    ids = {chat.id for chat in chats}  # by id, to take in other apps' lossy copies
    if decision != "recall":
        _assume_dismissed(history, now, only, ids)
    holders = _holders(history, chats, only) if decision == "forget" else {}
    result = Dismissal(decision, chats, holders, host=host_id)
    if not (chats and confirm(result)):
        return result

    # What is left of a chat must be in a snapshot before the earlier ones stop counting.
    with_remains = {chat.tool for chat in chats if chat.key in now.chats}
    if with_remains and decision != "recall":
        options = SnapshotOptions(select_apps(with_remains), if_open="live", reason=f"before-{decision}")
        snapshot_under_lock(history, options)
    through = {key: last for key, last in history.dismissals.through(host_id).items() if key.id in ids}
    history.dismissals.record(
        history.repository, decision, host_id, through, history.context.machine.now_ms()
    )
    return replace(result, applied=True)


def _choose(chats: list[Chat], now: Inventory, only: ChatFilter, decision: Decision) -> list[Chat]:
    """Return the chats that the filter takes, with their subagents."""
    chosen = list(filter(only.accepts, chats))
    if only.chats:
        kind, command = ("dismissed", "lost --dismissed") if decision == "recall" else ("lost", "lost")
        where, by_title = f"among the {kind} ones", decision != "forget"
        named = only.named_in(chosen, where, command, by_title=by_title, on_disk=now.chats.values)
        chosen = [chat for chat in chosen if chat.key in named]
    taken = {chat.key for chat in chosen}
    for parent in chosen:  # grows as it goes
        for chat in chats:
            if (chat.tool, chat.parent) == parent.key and chat.relation != "fork" and chat.key not in taken:
                chosen.append(chat)
                taken.add(chat.key)
    return chosen


def _assume_dismissed(history: History, now: Inventory, only: ChatFilter, ids: set[str]) -> None:
    """Hide these chats' versions until none counts as lost. Hiding the best can bring out a lesser one."""
    latest = history.manifests[-1]
    while through := {
        loss.chat.key: (loss.snapshot if loss.chat.key in now.chats else latest).sequence
        for loss in losses_at(history, now, only.tools_to_read)
        if loss.snapshot and loss.chat.id in ids
    }:
        history.dismissals.assume("dismiss", latest.host.id, through)


def _holders(history: History, chats: list[Chat], only: ChatFilter) -> dict[ChatKey, list[Manifest]]:
    """Return the snapshots that hold a dismissed version of each chat, and other machines' that hold any."""
    holders: dict[ChatKey, list[Manifest]] = {chat.key: [] for chat in chats}
    host_id = history.manifests[-1].host.id
    others = [
        each for each in history.repository.manifests if each.host.id != host_id and not each.is_reduced
    ]
    for manifest in (*history.manifests, *others):
        held = history.inventory(manifest, only.tools_to_read, every_chat=True).chats
        for key in held.keys() & holders.keys():
            if manifest.host.id != host_id or history.dismissals.hides(key, manifest):
                holders[key].append(manifest)
    return holders
