"""`doctor --fix`: a snapshot, then the chosen fixes, until reading the disk again shows nothing more to do.

A database must be rebuilt before anything can be planned against its rows, and a chat that is listed
again may turn out to be in the wrong workspace. So there can be several steps. One `undo` takes back all.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.doctor.diagnosis import Diagnosis, FindingFilter
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.restore.app_planner import AppPlanner
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.draft import Action
from backup_tool.model.findings import Finding, Kind, by_snapshots
from backup_tool.system.jsontext import Json

_COMMAND = "doctor --fix"
_MAX_STEPS = 5
_ACTIONS: dict[Kind, Action] = {"unlisted": "relist", "set-aside": "restore"}


@dataclass(frozen=True)
class Treatment:
    """The result of `doctor --fix`."""

    findings: list[Finding]
    """The findings that were chosen, as they were before."""
    plan: Plan
    remaining: list[Finding]
    """The findings that are left, or that have no fix."""
    snapshot: str | None
    """The id of the snapshot that was taken first, if any."""

    def to_json(self) -> Json:
        return {
            "findings": [finding.to_json() for finding in self.findings],
            "remaining": [finding.to_json() for finding in self.remaining],
            **self.plan.to_json(),
            "snapshot": self.snapshot,
        }


def treat(context: Context, only: FindingFilter, approval: Approval) -> Treatment:
    with Steps.opening(context, _COMMAND, approval) as steps:
        return _Fixer(steps, only).run(dry_run=approval.dry_run)


class _Fixer:
    """Diagnoses and fixes by turns, and remembers what the earlier steps did."""

    def __init__(self, steps: Steps, only: FindingFilter) -> None:
        self._steps, self._only = steps, only
        self._chosen: list[Finding] = []
        self._remaining: list[Finding] = []
        self._not_chosen: set[tuple[Kind, ChatKey]] = set()
        self._salvaged: set[ChatKey] = set()
        self._rebuilt: set[tuple[str, Store]] = set()
        self._on_disk: Mapping[ChatKey, Chat] = {}

    def run(self, *, dry_run: bool) -> Treatment:
        steps = self._steps
        for _ in range(_MAX_STEPS):
            plan = steps.take(self._plan, self._take_snapshot)
            if not plan.applied:
                break
        if not plan.changes:
            if not dry_run and any(finding.kind == "expiring" for finding in self._remaining):
                self._take_snapshot(steps.total)
            steps.total.merge(Plan(_COMMAND, chats=list(self._still_damaged())))
        return Treatment(self._chosen, steps.total, self._remaining, steps.safety_snapshot)

    def _take_snapshot(self, plan: Plan) -> None:
        """Take the one safety snapshot, which is also the fix for the chats that are about to expire."""
        if self._steps.safety_snapshot:
            return
        apps = select_apps({finding.tool for finding in self._remaining if finding.repair})
        if snapshot := self._steps.take_safety_snapshot(apps, "before-doctor"):
            plan.notes.append(f"The chats as they were are in snapshot {snapshot.short_id}.")
            plan.notes.extend(_describe_saved(f) for f in self._remaining if f.kind == "expiring")
            self._remaining = [finding for finding in self._remaining if finding.kind != "expiring"]
        self._steps.reload_history()

    def _plan(self) -> tuple[Plan, Survey]:
        diagnosis = Diagnosis(self._steps.history, self._only.chats.apps)
        self._on_disk = diagnosis.survey.inventory.chats
        if self._steps.total.applied:
            self._remaining = list(self._still_to_do(diagnosis.findings))
        else:
            self._chosen = self._remaining = self._only.among(diagnosis)
            self._not_chosen = {(f.kind, chat.key) for f in diagnosis.findings for chat in f.chats}
            self._not_chosen -= {(f.kind, chat.key) for f in self._chosen for chat in f.chats}
        plan = Plan(_COMMAND)
        for app in self._only.chats.apps:
            fixable = [finding for finding in self._remaining if finding.tool == app.name and finding.repair]
            if fixable or self._rebuilt:
                self._plan_app(app, fixable, diagnosis, plan)
        return plan, diagnosis.survey

    def _still_to_do(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        """Yield the findings that were chosen, and those that the earlier steps have brought to light."""
        for finding in findings:
            if chats := [chat for chat in finding.chats if (finding.kind, chat.key) not in self._not_chosen]:
                yield replace(finding, chats=chats)
            elif not finding.chats and self._only.takes_whole(finding):
                yield finding

    def _plan_app(self, app: App, findings: list[Finding], diagnosis: Diagnosis, plan: Plan) -> None:
        history = self._steps.history
        planner = AppPlanner(history, diagnosis.survey, app, SavedViews(history))
        draft, corrupt = planner.draft, [finding for finding in findings if finding.kind == "corrupt"]
        if corrupt and len(corrupt) < len(findings):
            draft.note(f"{app.title}'s other fixes are planned once its files are repaired.")
            findings = corrupt
        to_restore = self._from_snapshots(app, findings, diagnosis)
        planner.add_chats(to_restore.values())
        treated: dict[str, tuple[Kind, Chat]] = {}
        for finding in findings:
            if finding.repair and finding.repair is not by_snapshots:
                chats = [chat for chat in finding.chats if chat.key not in to_restore]
                finding.repair(chats, draft)
                treated |= {chat.id: (finding.kind, chat) for chat in chats}
        changed, first_change = draft.owners(), len(plan.changes)
        planner.finish(plan)
        for kind, chat in treated.values():
            if verdict := draft.verdicts.get(chat.id):
                plan.chats.append(ChatOutcome(chat, None, *verdict))
            elif chat.id in changed:
                plan.chats.append(ChatOutcome(chat, None, _ACTIONS.get(kind, "relink")))
            else:
                plan.chats.append(ChatOutcome(chat, None, "unavailable", "chatbak found no way to fix it"))
        if corrupt:
            self._salvaged.update(chat.key for _, chat in treated.values())
            self._rebuilt.update((app.name, c.store) for c in plan.changes[first_change:])

    def _from_snapshots(
        self, app: App, findings: list[Finding], diagnosis: Diagnosis
    ) -> dict[ChatKey, SavedChat]:
        """Return the chats that only a snapshot has, and those that a salvage did not save whole."""
        restorable = (f for f in findings if f.repair is by_snapshots and f.kind != "expiring")
        wanted = {chat.id for finding in restorable for chat in finding.chats}
        versions = {}
        for loss in find_lost(diagnosis.copies, diagnosis.survey.inventory):
            chat, snapshot = loss.chat, loss.snapshot
            if snapshot is None or chat.tool != app.name or self._steps.history.is_dismissed(chat, snapshot):
                continue
            if chat.id in wanted or chat.parent in wanted or self._was_salvaged(chat):
                versions[chat.key] = SavedChat(chat, snapshot)
        return versions

    def _was_salvaged(self, chat: Chat) -> bool:
        was_planned = chat.key in self._salvaged or (chat.tool, chat.store) in self._rebuilt
        return was_planned and self._steps.total.applied

    def _still_damaged(self) -> Iterator[ChatOutcome]:
        """Yield an outcome for each chat that a salvage has lost, or left damaged."""
        gone = [c for f in self._remaining if f.kind in ("already-lost", "transcript-only") for c in f.chats]
        stores = {(chat.tool, chat.store) for chat in self._on_disk.values()}
        for chat in (outcome.chat for outcome in self._steps.total.chats):
            # A file that had lost its chat's id has that back from a snapshot, and so another key.
            is_renamed = not chat.store_corrupt and (chat.tool, chat.store) in stores
            if chat.key not in self._on_disk and not is_renamed:
                gone.append(chat)
        for chat in filter(self._was_salvaged, gone):
            yield ChatOutcome(chat, None, "unavailable", "it could not be saved")
        for chat in filter(self._was_salvaged, self._on_disk.values()):
            if chat.damage:
                yield ChatOutcome(chat, None, "unavailable", f"not all of it could be saved: {chat.damage}")


def _describe_saved(expiring: Finding) -> str:
    number, cleanup = len(expiring.chats), APPS[expiring.tool].cleanup
    chats = "chat" if number == 1 else "chats"
    return f"{number:,} expiring {chats} saved. {cleanup.advice if cleanup else ''}".strip()
