"""`dismiss` and `forget`: choosing the losses that they apply to."""

from collections.abc import Callable
from dataclasses import dataclass, field

from backup_tool.engine.backup.snapshot import SnapshotOptions, snapshot_under_lock
from backup_tool.engine.context import select_apps
from backup_tool.engine.history.diff import ChatChange, find_lost
from backup_tool.engine.history.dismissals import Decision
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.inventory import Inventory
from backup_tool.errors import BadUsage
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json


@dataclass
class Dismissal:
    decision: Decision
    chats: list[Chat]
    holders: dict[ChatKey, list[Manifest]] = field(default_factory=dict)
    """For `forget`: the snapshots that still hold each chat."""
    applied: bool = False

    @property
    def snapshots(self) -> list[Manifest]:
        unique = {manifest.id: manifest for manifests in self.holders.values() for manifest in manifests}
        return sorted(unique.values(), key=lambda manifest: manifest.sequence)

    def to_json(self) -> Json:
        def held(chat: Chat) -> Json:
            return {"snapshots": [m.id for m in self.holders[chat.key]]} if self.decision == "forget" else {}

        return {"chats": [chat.to_json() | held(chat) for chat in self.chats], "applied": self.applied}


def dismissed_losses(history: History, now: Inventory, only: ChatFilter) -> list[ChatChange]:
    every = find_lost(history.good_copies(history.manifests, only.tools_to_read, dismissed=True), now)
    return [
        loss for loss in every if loss.snapshot and history.dismissals.hides(loss.chat.key, loss.snapshot)
    ]


def decide(
    history: History, decision: Decision, only: ChatFilter, confirm: Callable[[Dismissal], bool]
) -> Dismissal:
    if not only:
        raise BadUsage("Nothing was chosen.", "Name chats, or give --tool, --project or --before.")
    history.require_snapshots()
    now, host = Survey(history, only.apps_to_read).inventory, history.manifests[-1].host.id
    open_losses = find_lost(history.good_copies(history.manifests, only.tools_to_read), now)
    losses = {
        "dismiss": open_losses,
        "recall": dismissed_losses(history, now, only),
        "forget": [*dismissed_losses(history, now, only), *open_losses],
    }[decision]
    chats = {loss.chat.key: loss.chat for loss in losses}
    result = Dismissal(decision, _select(list(chats.values()), only, decision))
    ids = {chat.id for chat in result.chats}  # by id, to take in other apps' lossy copies
    if decision != "recall":
        _cover_losses(history, now, only, ids)
    through = {key: last for key, last in history.dismissals.through(host).items() if key.id in ids}
    if decision == "forget":
        result.holders = {chat.key: [] for chat in result.chats}
        for manifest in history.manifests:
            for key in history.inventory(manifest, only.tools_to_read).chats.keys() & result.holders.keys():
                result.holders[key] += [manifest] if history.dismissals.hides(key, manifest) else []
    if result.chats and confirm(result):
        # What is left of a chat must be in a snapshot before the earlier ones stop counting.
        if survivors := {
            chat.tool for chat in result.chats if decision != "recall" and chat.key in now.chats
        }:
            snapshot_under_lock(
                history, SnapshotOptions(select_apps(survivors), if_open="live", reason=f"before-{decision}")
            )
        history.dismissals.record(
            history.repository, decision, host, through, history.context.machine.now_ms()
        )
        result.applied = True
    return result


def _select(chats: list[Chat], only: ChatFilter, decision: Decision) -> list[Chat]:
    chosen = list(filter(only.accepts, chats))
    if only.chats:
        kind, lister = ("dismissed", "lost --dismissed") if decision == "recall" else ("lost", "lost")
        named = only.named_in(chosen, f"among the {kind} ones", lister)
        chosen = [chat for chat in chosen if chat.key in named]
    taken = {chat.key for chat in chosen}
    for parent in chosen:  # grows as it goes: subagents go with their parent
        children = (c for c in chats if (c.tool, c.parent) == parent.key and c.relation != "fork")
        chosen += [child for child in children if child.key not in taken]
        taken.update(chat.key for chat in chosen[len(taken) :])
    return chosen


def _cover_losses(history: History, now: Inventory, only: ChatFilter, ids: set[str]) -> None:
    """Hiding a chat's best copy can bring out a lesser one that the disk also falls short of."""
    latest = history.manifests[-1]
    while True:
        losses = find_lost(history.good_copies(history.manifests, only.tools_to_read), now)
        through = {
            loss.chat.key: (latest if loss.chat.key not in now.chats else loss.snapshot).sequence
            for loss in losses
            if loss.snapshot and loss.chat.id in ids
        }
        if not through:
            return
        history.dismissals.assume("dismiss", latest.host.id, through)
