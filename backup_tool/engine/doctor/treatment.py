"""`doctor --fix`: a snapshot, then the chosen fixes, until reading the disk again shows nothing more to do.

A database must be rebuilt before anything can be planned against its rows, and a chat that is listed
again may turn out to be in the wrong workspace. So there can be several steps. One `undo` takes back all.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from backup_tool.engine.backup.snapshot import SnapshotOptions, snapshot_under_lock
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.doctor.diagnosis import KINDS, Diagnosis, diagnose
from backup_tool.engine.history.diff import find_lost
from backup_tool.engine.history.filters import find_chat
from backup_tool.engine.history.history import History, Version
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.restore.merge import Merge
from backup_tool.engine.write.plan import Approval, ChatOutcome, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import BadUsage, NoSources
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.draft import Action
from backup_tool.model.findings import Finding, Kind, by_snapshots
from backup_tool.system.jsontext import Json

_COMMAND = "doctor --fix"
_MAX_STEPS = 5
_ACTIONS: dict[Kind, Action] = {"unlisted": "relist", "set-aside": "restore"}


@dataclass(frozen=True)
class Choice:
    tools: Sequence[str] = ()
    kinds: Sequence[str] = ()
    chats: Sequence[str] = ()

    def __post_init__(self) -> None:
        for kind in sorted(set(self.kinds).difference(KINDS)):
            raise BadUsage(f"There is no finding called `{kind}`.", f"The kinds are: {', '.join(KINDS)}.")

    @property
    def apps(self) -> list[App]:
        return select_apps(self.tools)

    def among(self, diagnosis: Diagnosis) -> list[Finding]:
        findings = [finding for finding in diagnosis.findings if finding.kind in (self.kinds or KINDS)]
        if not self.chats:
            return findings
        known = [
            *diagnosis.survey.inventory.chats.values(),
            *(c for f in diagnosis.findings for c in f.chats),
        ]
        named = {find_chat(name, known, "on disk") for name in self.chats}
        narrowed = (replace(f, chats=[chat for chat in f.chats if chat.key in named]) for f in findings)
        return [finding for finding in narrowed if finding.chats]


@dataclass
class Treatment:
    findings: list[Finding]
    """Those that were chosen, as they were before."""
    plan: Plan
    remaining: list[Finding]
    """Those that are left, or that it has no fix for."""
    snapshot: str | None = None

    def to_json(self) -> Json:
        lists = {"findings": self.findings, "remaining": self.remaining}
        findings = {name: [finding.to_json() for finding in each] for name, each in lists.items()}
        return findings | self.plan.to_json() | {"snapshot": self.snapshot}


def treat(context: Context, choice: Choice, approval: Approval) -> Treatment:
    with Steps.opening(context, _COMMAND, approval) as steps:
        return _Doctor(steps, choice).run(dry_run=approval.dry_run)


class _Doctor:
    def __init__(self, steps: Steps, choice: Choice) -> None:
        self._steps, self._choice = steps, choice
        self._result = Treatment([], steps.total, [])
        self._passed_over: set[object] = set()
        self._salvaged: set[ChatKey] = set()
        self._rebuilt: set[tuple[str, str, str]] = set()
        self._on_disk: Mapping[ChatKey, Chat] = {}

    @property
    def _history(self) -> History:
        return self._steps.history

    def run(self, *, dry_run: bool) -> Treatment:
        result = self._result
        for _ in range(_MAX_STEPS):
            if not (plan := self._steps.take(self._plan, self._take_snapshot)).applied:
                break
        if not plan.changes:
            if not dry_run and any(finding.kind == "expiring" for finding in result.remaining):
                self._steps.require_repository()
                self._take_snapshot(result.plan)
            self._list_what_is_still_damaged()
        return result

    def _take_snapshot(self, plan: Plan) -> None:
        steps, result = self._steps, self._result
        if result.snapshot:
            return
        tools = {finding.tool for finding in result.remaining if finding.repair}
        with suppress(NoSources):  # all of it is gone, and comes back from an earlier snapshot
            options = SnapshotOptions(select_apps(tools), if_open="live", reason="before-doctor")
            manifest = snapshot_under_lock(steps.history, options)
            result.snapshot = steps.safety_snapshot = manifest.id
            plan.notes.append(f"The chats as they were are in snapshot {manifest.short_id}.")
            result.remaining = [finding for finding in result.remaining if finding.kind != "expiring"]
        steps.history = History(steps.history.context, steps.history.repository)

    def _plan(self) -> tuple[Plan, Survey]:
        diagnosis, result = diagnose(self._history, self._choice.apps), self._result
        self._on_disk = diagnosis.survey.inventory.chats
        if result.plan.applied:
            result.remaining = list(self._still_to_do(diagnosis.findings))
        else:
            result.findings = result.remaining = self._choice.among(diagnosis)
            self._passed_over = _marks(diagnosis.findings) - _marks(result.findings)
        plan = Plan(_COMMAND)
        for app in self._choice.apps:
            own = [finding for finding in result.remaining if finding.tool == app.name and finding.repair]
            if own or self._rebuilt:
                self._plan_app(app, own, diagnosis, plan)
        return plan, diagnosis.survey

    def _still_to_do(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        """What was chosen, and what the earlier steps have brought to light."""
        for finding in findings:
            chats = [chat for chat in finding.chats if (finding.kind, chat.key) not in self._passed_over]
            if chats or not (finding.chats or finding.problem in self._passed_over):
                yield replace(finding, chats=chats)

    def _plan_app(self, app: App, findings: list[Finding], diagnosis: Diagnosis, plan: Plan) -> None:
        merge = Merge(self._history, diagnosis.survey, app)
        draft, corrupt = merge.draft, [finding for finding in findings if finding.kind == "corrupt"]
        if corrupt and len(corrupt) < len(findings):
            draft.note(f"{app.title}'s other fixes are planned once its files are sound.")
        gaps = self._from_snapshots(app, corrupt or findings, diagnosis)
        for version in gaps.values():
            merge.want(version, lambda _chat, _mode: False)
        treated: list[tuple[Finding, Chat]] = []
        for finding in corrupt or findings:
            if finding.repair and finding.repair is not by_snapshots:
                chats = [chat for chat in finding.chats if chat.key not in gaps]
                finding.repair(chats, draft)
                treated += ((finding, chat) for chat in chats)
        changed, first = draft.owners(), len(plan.changes)
        merge.add_to(plan, everything=False)
        for finding, chat in {chat.id: (finding, chat) for finding, chat in treated}.values():
            done = (_ACTIONS.get(finding.kind, "relink"), "")
            fallback = done if chat.id in changed else ("unavailable", "chatbak found no way to fix it")
            action, detail = draft.verdicts.get(chat.id) or fallback
            plan.chats.append(ChatOutcome(chat, action, None, detail))
        if corrupt:
            self._salvaged.update(chat.key for _, chat in treated)
            self._rebuilt.update((app.name, change.root.key, change.path) for change in plan.changes[first:])

    def _from_snapshots(
        self, app: App, findings: list[Finding], diagnosis: Diagnosis
    ) -> dict[ChatKey, Version]:
        """The chats that only a snapshot has, and those of which the salvage did not save all."""
        restorable = (f for f in findings if f.repair is by_snapshots and f.kind != "expiring")
        wanted = {chat.key for finding in restorable for chat in finding.chats}
        return {
            loss.chat.key: Version(loss.chat, loss.snapshot)
            for loss in find_lost(diagnosis.copies, diagnosis.survey.inventory)
            if loss.snapshot and loss.chat.tool == app.name
            if not self._history.is_dismissed(loss.chat, loss.snapshot)
            if {loss.chat.key, ChatKey(app.name, loss.chat.parent or "")} & wanted
            or self._was_salvaged(loss.chat)
        }

    def _was_salvaged(self, chat: Chat) -> bool:
        return self._result.plan.applied and (
            chat.key in self._salvaged or (chat.tool, *chat.store) in self._rebuilt
        )

    def _list_what_is_still_damaged(self) -> None:
        plan, now = self._result.plan, self._on_disk
        lost = [
            c
            for f in self._result.remaining
            if f.kind in ("already-lost", "transcript-only")
            for c in f.chats
        ]
        earlier = [outcome.chat for outcome in plan.chats if outcome.chat.key not in now]
        outcomes = [
            ChatOutcome(chat, "unavailable", None, "it could not be saved")
            for chat in (*lost, *earlier)
            if self._was_salvaged(chat)
        ]
        outcomes += (
            ChatOutcome(chat, "unavailable", None, f"not all of it could be saved: {chat.damage}")
            for chat in now.values()
            if chat.damage and self._was_salvaged(chat)
        )
        plan.merge(Plan(plan.command, chats=outcomes))


def _marks(findings: Sequence[Finding]) -> set[object]:
    by_chat = {(finding.kind, chat.key) for finding in findings for chat in finding.chats}
    return {*by_chat, *(finding.problem for finding in findings if not finding.chats)}
