"""What changed between two moments, what is still lost, and when each loss happened."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.compare import Kind, Verdict, fate_of, holds_all_of, vanished
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.history.snapshot_names import regular_snapshots
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import ChatVersion, SavedChat
from backup_tool.engine.views.inventory import NOW, CrossAppCopies, Inventory
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import stored_view, with_files_of
from backup_tool.errors import BadUsage
from backup_tool.model.chat import Chat, ChatKey, copy_id
from backup_tool.model.view import Tree, View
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


@dataclass(frozen=True)
class FileChange:
    """A file that differs between two moments."""

    tool: str
    path: str
    change: Literal["added", "removed", "changed"]
    size: int

    def to_json(self) -> Json:
        return {"tool": self.tool, "path": self.path, "change": self.change, "bytes": self.size}


@dataclass(frozen=True)
class Diff:
    """What changed between a snapshot and a later one, or the disk."""

    before: Manifest
    after: Inventory
    changes: list[ChatChange]
    earlier_losses: int
    """How many other chats were lost even before, and still are."""
    dismissed: int
    """How many of the losses the user has dismissed."""
    unknown_tools: list[str]
    """Tools with chats that the later moment could not see."""
    files: list[FileChange] | None
    """None unless they were asked for."""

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
    """Fill in the names that the user left out: by default, the last two snapshots are compared."""
    if first is None:
        history.require_snapshots()
        has_two = len(regular_snapshots(history.manifests)) > 1
        return ("latest~1", "latest") if has_two else ("latest", NOW)
    if first.lower() == NOW:
        raise BadUsage("`now` can only be the second of the two.", "Try `chatbak diff latest`.")
    return first, second or NOW


def diff(history: History, first: str | None, second: str | None, only: ChatFilter, *, files: bool) -> Diff:
    """Compare a snapshot with a later one or the disk. Only with `files` are the files compared too."""
    first, second = moments_to_compare(history, first, second)
    before, tools = history.find(first), only.tools_to_read
    survey = Survey(history, only.apps_to_read) if second.lower() == NOW else None
    after = survey.inventory if survey else history.inventory(history.find(second), tools)
    known = history.known_at(before, tools)
    changes = [change for change in changes_between(known, after) if only.accepts(change.chat)]
    losses = [change for change in changes if change.verdict.is_loss]

    copies = history.good_copies(history.up_to(before), tools)
    earlier = {loss.chat.key for loss in find_lost(copies, after) if only.accepts(loss.chat)}
    earlier -= {loss.chat.key for loss in losses}
    if earlier and before in history.manifests:  # some may have been restored since
        now = (survey or Survey(history, only.apps_to_read)).inventory
        earlier &= {loss.chat.key for loss in find_lost(copies, now)}
    changed_files = None
    if files:
        seen = [app.name for app in only.apps if app.name in after.roots]
        by_tool = (_file_changes(history, tool, before, after, survey) for tool in seen)
        changed_files = [change for found in by_tool for change in sorted(found, key=lambda c: c.path)]
    return Diff(
        before,
        after,
        changes,
        earlier_losses=len(earlier),
        dismissed=sum(history.is_dismissed(loss.chat, loss.snapshot) for loss in losses),
        unknown_tools=sorted({key.tool for key, saved in known.items() if not after.can_judge(saved.chat)}),
        files=changed_files,
    )


def _file_changes(
    history: History, tool: str, before: Manifest, after: Inventory, survey: Survey | None
) -> Iterator[FileChange]:
    """Compare a tool's files in a snapshot with those at `after`. If that is the disk, `survey` has them."""
    holding = with_files_of(tool, history.up_to(before))
    old = stored_view(history.repository, holding[-1], tool) if holding else []
    new: View = ()
    spared = None
    if survey:
        new, spared = survey.trees[tool], survey.spared(tool)
    elif after.manifest:
        new = stored_view(history.repository, after.manifest, tool)
    unmatched = {tree.store(path): tree for tree in old for path in tree.files}
    for tree in new:
        for path, file in tree.files.items():
            store = tree.store(path)
            old_tree = unmatched.pop(store, None)
            if spared and spared.drops(store):
                continue
            if old_tree is None:
                yield FileChange(tool, "/".join(store), "added", file.size)
            elif not _is_same(tree, old_tree, path):
                yield FileChange(tool, "/".join(store), "changed", file.size)
    for store, old_tree in unmatched.items():
        if after.covers(tool, *store):
            yield FileChange(tool, "/".join(store), "removed", old_tree.files[store.path].size)


def _is_same(new: Tree, old: Tree, path: str) -> bool:
    if isinstance(new, LiveTree):
        return new.holds(old, path)
    return new.files[path].version == old.files[path].version


def list_lost(history: History, only: ChatFilter, *, deep: bool, dismissed: bool) -> list[ChatChange]:
    """Return the chats that some snapshot holds better than the disk does, or else the dismissed ones."""
    history.require_snapshots()
    if history.is_guest:
        history.context.progress.notice(
            "The snapshots are of another machine, so nothing counts as lost here. "
            "`chatbak chats` lists their chats, and `chatbak restore` brings them here."
        )
        return []
    now = Survey(history, only.apps_to_read, deep=deep).inventory
    losses = losses_at(history, now, only.tools_to_read, dismissed=dismissed)
    return [loss for loss in losses if only.accepts(loss.chat)]


def losses_at(
    history: History, now: Inventory, tools: Collection[str], *, dismissed: bool = False
) -> list[ChatChange]:
    """Return the losses that the user has not dismissed, or with `dismissed` those that the user has."""
    losses = find_lost(history.good_copies(history.manifests, tools, dismissed=dismissed), now)
    return [loss for loss in losses if history.is_dismissed(loss.chat, loss.snapshot) == dismissed]


def changes_between(before: Mapping[ChatKey, SavedChat], after: Inventory) -> list[ChatChange]:
    """Return what happened to each chat, with the losses first."""
    cross_app = CrossAppCopies([*(version.chat for version in before.values()), *after.chats.values()])
    changes = [
        ChatChange(chat, None, Verdict("new")) for key, chat in after.chats.items() if key not in before
    ]
    for key, version in before.items():
        if version.chat is not after.chats.get(key) and (verdict := fate_of(version.chat, after)):
            chat = version.chat if verdict.is_loss else after.chats[key]
            changes.append(ChatChange(chat, version.snapshot, verdict))
    return _worst_first([change for change in changes if change.chat not in cross_app])


def find_lost(copies: Mapping[ChatKey, list[SavedChat]], now: Inventory) -> list[ChatChange]:
    """Return the last good copy of every chat that `now` lacks, or has in a worse state."""
    cross_app = CrossAppCopies([*(versions[-1].chat for versions in copies.values()), *now.chats.values()])
    lost = []
    for versions in copies.values():
        for version in reversed(versions):
            verdict = loss_of(version.chat, now)
            if verdict and version.chat not in cross_app:
                # The age limit at the time that it went counts, and not today's.
                expired = version.expired
                if expired is not None and expired != verdict.expired and version.chat.key not in now.chats:
                    verdict = vanished(expired=expired)
                lost.append(ChatChange(version.chat, version.snapshot, verdict))
                break
    return _worst_first(lost)


def loss_of(saved: Chat, now: Inventory) -> Verdict | None:
    """Return how a saved chat is lost, or None if it is not, or has been restored as a copy."""
    verdict = fate_of(saved, now)
    if verdict is None or not verdict.is_loss:
        return None
    if verdict.kind == "damaged" and saved.store_corrupt and now.has_corrupt_store(saved):
        return None  # this copy is no better
    copy = now.chats.get(ChatKey(saved.tool, copy_id(saved)))
    if not copy and saved.damage and saved.key not in now.chats and saved.id in saved.store.path:
        # A file that has lost its chat's id goes by its name, until a restore gives the id back.
        copy = next((c for c in now.chats.values() if (c.tool, c.store) == (saved.tool, saved.store)), None)
    return None if copy and holds_all_of(copy, saved) else verdict


def _worst_first(changes: Collection[ChatChange]) -> list[ChatChange]:
    order = get_args(Kind)
    return sorted(changes, key=lambda c: (order.index(c.verdict.kind), -(c.chat.updated or 0), c.chat.key))


@dataclass(frozen=True)
class Moment:
    """A snapshot, with the losses that it was the first to see."""

    snapshot: Manifest
    losses: list[ChatChange]
    """They may have been restored or dismissed since."""

    def to_json(self) -> Json:
        return self.snapshot.summary() | {"losses": [loss.to_json() for loss in self.losses]}


def timeline(history: History) -> list[Moment]:
    """Return the full snapshots, oldest first, each with the losses since the one before it."""
    moments: list[Moment] = []
    for manifest in (manifest for manifest in history.manifests if not manifest.is_quick):
        known = history.known_at(moments[-1].snapshot, APPS) if moments else {}
        changes = changes_between(known, history.inventory(manifest, APPS))
        moments.append(Moment(manifest, [change for change in changes if change.verdict.is_loss]))
    return moments
