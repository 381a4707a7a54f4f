"""What changed between two moments, and what is still lost."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import get_args

from backup_tool.engine.history.compare import Kind, Verdict, fate_of, holds_all_of, vanished
from backup_tool.engine.history.file_diff import FileChange, file_changes
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History, timeline
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import ChatVersion, SavedChat
from backup_tool.engine.views.inventory import NOW, Echoes, Inventory
from backup_tool.engine.views.stored import stored_view
from backup_tool.errors import BadUsage
from backup_tool.model.chat import Chat, ChatKey, copy_id
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso


@dataclass(frozen=True)
class ChatChange(ChatVersion):
    """What happened to a chat. `chat` is as it was for a loss, and as it is otherwise.

    `snapshot` always holds it as it was, and is None for a new chat.
    """

    verdict: Verdict

    def to_json(self) -> Json:
        return super().to_json() | {
            "change": self.verdict.kind,
            "loss": self.verdict.is_loss,
            "expired": self.verdict.expired,
            "detail": self.verdict.detail,
        }


@dataclass
class Diff:
    before: Manifest
    after: Inventory
    changes: list[ChatChange]
    earlier_losses: int = 0
    dismissed: int = 0
    """How many of the losses the user has dismissed."""
    unknown_tools: list[str] = field(default_factory=list)
    """Tools with chats that the later moment could not see."""
    files: list[FileChange] | None = None

    @property
    def losses(self) -> list[ChatChange]:
        return [change for change in self.changes if change.verdict.is_loss]

    def to_json(self) -> Json:
        files = {} if self.files is None else {"files": [file.to_json() for file in self.files]}
        return {
            "from": {"id": self.before.id, "created": to_iso(self.before.created)},
            "to": {"id": self.after.name, "created": to_iso(self.after.time)},
            "changes": [change.to_json() for change in self.changes],
            "earlier_losses": self.earlier_losses,
            "unknown_tools": self.unknown_tools,
        } | files


def moments_to_compare(history: History, first: str | None, second: str | None) -> tuple[str, str]:
    if first is None:
        history.require_snapshots()
        first, second = ("latest~1", "latest") if len(timeline(history.manifests)) > 1 else ("latest", NOW)
    if first.lower() == NOW:
        raise BadUsage("`now` can only be the second of the two.", "Try `chatbak diff latest`.")
    return first, second or NOW


def diff(history: History, first: str | None, second: str | None, only: ChatFilter, *, files: bool) -> Diff:
    first, second = moments_to_compare(history, first, second)
    before, tools = history.find(first), only.tools_to_read
    survey = Survey(history, only.apps_to_read) if second.lower() == NOW else None
    after = survey.inventory if survey else history.inventory(history.find(second), tools)
    known = history.known_at(before, tools)
    result = Diff(before, after, [c for c in changes_between(known, after) if only.accepts(c.chat)])
    result.dismissed = sum(history.is_dismissed(loss.chat, loss.snapshot) for loss in result.losses)
    result.unknown_tools = sorted(
        {key.tool for key, version in known.items() if not after.can_judge(version.chat)}
    )

    copies = history.good_copies(history.up_to(before), tools)
    earlier = {c.chat.key for c in find_lost(copies, after) if only.accepts(c.chat)}
    earlier -= {change.chat.key for change in result.losses}
    if earlier and before in history.manifests:  # some may have been restored since
        now = (survey or Survey(history, only.apps_to_read)).inventory
        earlier &= {change.chat.key for change in find_lost(copies, now)}
    result.earlier_losses = len(earlier)
    if files:
        result.files = []
        for tool in (app.name for app in only.apps if app.name in after.roots):
            view = (
                survey.trees[tool]
                if survey
                else stored_view(history.repository, history.find(after.name), tool)
            )
            spared = survey.spared(tool) if survey else None
            result.files += file_changes(history, tool, before, view, after, spared.drops if spared else None)
    return result


def changes_between(before: Mapping[ChatKey, SavedChat], after: Inventory) -> list[ChatChange]:
    echoes = Echoes([*(version.chat for version in before.values()), *after.chats.values()])
    changes = [
        ChatChange(chat, None, Verdict("new")) for key, chat in after.chats.items() if key not in before
    ]
    for key, version in before.items():
        if verdict := fate_of(version.chat, after):
            changes.append(
                ChatChange(version.chat if verdict.is_loss else after.chats[key], version.snapshot, verdict)
            )
    return _worst_first([change for change in changes if change.chat not in echoes])


def find_lost(copies: Mapping[ChatKey, list[SavedChat]], now: Inventory) -> list[ChatChange]:
    """Every chat that some snapshot holds better than `now` does, with its last good copy."""
    echoes = Echoes([*(versions[-1].chat for versions in copies.values()), *now.chats.values()])
    lost = []
    for versions in copies.values():
        for version in reversed(versions):
            verdict = loss_of(version.chat, now)
            if verdict and version.chat not in echoes:
                if (
                    version.expired is not None
                    and version.expired != verdict.expired
                    and version.chat.key not in now.chats
                ):
                    verdict = vanished(expired=version.expired)
                lost.append(ChatChange(version.chat, version.snapshot, verdict))
                break
    return _worst_first(lost)


def loss_of(saved: Chat, now: Inventory) -> Verdict | None:
    verdict = fate_of(saved, now)
    if verdict is None or not verdict.is_loss:
        return None
    if verdict.kind == "damaged" and saved.store_corrupt and now.has_corrupt_store(saved):
        return None  # this copy is no better
    copy = now.chats.get(ChatKey(saved.tool, copy_id(saved)))
    return None if copy and holds_all_of(copy, saved) else verdict


def _worst_first(changes: Collection[ChatChange]) -> list[ChatChange]:
    order = get_args(Kind)
    return sorted(changes, key=lambda c: (order.index(c.verdict.kind), -(c.chat.updated or 0), c.chat.key))
