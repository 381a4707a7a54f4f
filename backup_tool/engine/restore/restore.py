"""`restore`: brings back what is lost, and keeps all that is newer.

1. `Selection` lists the good saved versions of each chat.
2. `Survey` reads the chats on disk, and the selection chooses the versions that the disk lacks.
3. An `AppPlanner` for each app has the app turn those versions into the changes of a `Plan`.
4. `Steps` checks the plan, has it confirmed, journals it and writes it.
5. The chats are read from the disk again. Those that are still lost get another round, from 2.
6. Chats that came from another home, or that `--map` covers, are relinked to their projects here.

If the repository turns out to be damaged in 3, `DamageFallback` looks for older copies.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import select_apps, with_companions
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.restore.app_planner import AppPlanner
from backup_tool.engine.restore.damage_fallback import DamageFallback
from backup_tool.engine.restore.relink import describe_move, plan_relink, relocation_for, take_relink
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.restore.selection import RestoreRequest, Selection
from backup_tool.engine.verify.damage import require_intact
from backup_tool.engine.views.inventory import CrossAppCopies
from backup_tool.engine.views.stored import StoredFile
from backup_tool.engine.write.apply import why_blocked
from backup_tool.engine.write.plan import Approval, Plan
from backup_tool.engine.write.steps import Steps
from backup_tool.errors import RepositoryDamaged, Unreadable
from backup_tool.model.changes import GraftRows, PutFile
from backup_tool.model.chat import Chat, ChatKey, copy_id
from backup_tool.repo.manifest import BEFORE_OVERWRITE

_COMMAND = "restore"
_MAX_ROUNDS = 3


def restore(history: History, request: RestoreRequest, approval: Approval) -> Plan:
    """Restore in as many steps as it takes, and return all of them as one plan.

    A chat can need a second round: its database had to be rebuilt first, or its list entry is in an
    earlier snapshot than its last messages.
    """
    if name := request.snapshot:
        found = history.find(f"{request.host}:{name}" if request.host else name).id
        if (meant := approval.as_at_first(name, found)) != found:
            request = replace(request, snapshot=meant)
    with Steps(history, _COMMAND, approval) as steps:
        restorer = _Restorer(history, request, steps.unfinished)
        # Only the next run knows what an interrupted one left half done, so it must skip none of that.
        is_all_or_nothing = approval.dry_run or approval.wait or steps.unfinished
        for _ in range(_MAX_ROUNDS):
            planner = restorer.plan_round if is_all_or_nothing else restorer.plan_around_open_apps
            plan = steps.take(planner, partial(restorer.save_what_is_overwritten, steps))
            if not plan.applied or restorer.read_back(plan):
                break
        else:
            steps.total.leave_undone("Some of these chats have more versions to bring back. Run this again.")
        if passed_over := restorer.passed_over(steps.unfinished):
            steps.leave_interrupted(len(passed_over))
        if steps.total.applied:
            restorer.withdraw_dismissals(steps.total)
        if plan.applied or not plan.changes:
            restorer.relink(steps)
    return steps.total


class _Restorer:
    """The stages of a restore, in order, and what each round remembers for the next."""

    def __init__(self, history: History, request: RestoreRequest, unfinished: set[ChatKey]) -> None:
        self._history, self._request = history, request
        self._views = SavedViews(history)
        self._selection = selection = Selection(history, self._views, request, unfinished)
        self._fallback = DamageFallback(history, self._views, selection.snapshots)
        host, machine = selection.snapshots[-1].host, history.context.machine
        self._relocation = relocation_for(host, selection.all_chats, request.mapping, machine)
        self._chosen: dict[ChatKey, Chat] = {}
        """The saved version of each chat that a round has planned for."""
        self._on_disk: Sequence[Chat] = ()
        """The chats as the last round found them."""
        self._still_lost: set[ChatKey] | None = None
        """The chats that the last round did not finish. None in the first round."""
        self._overwritten: set[ChatKey] = set()
        """The chats on disk that the last plan would overwrite."""
        self._to_overwrite_later: set[ChatKey] = set()
        """The chats that `--overwrite` has not reached yet, as their database had to be rebuilt first."""
        self._open: set[str] = set()
        """The tools that are left alone, because their app is open."""

    def plan_around_open_apps(self) -> tuple[Plan, Survey]:
        """Make a plan, and leave the open apps out of it, unless that would leave nothing to do."""
        whole, survey = self.plan_round()
        reasons = why_blocked(self._history.context, whole.changes)
        blocked = {app.name for tool in reasons for app in with_companions([APPS[tool]])}
        if not blocked or all(change.root.tool in blocked for change in whole.changes):
            return whole, survey
        self._open |= blocked
        plan, survey = self.plan_round()
        for outcome in whole.chats:
            if outcome.chat.tool in blocked and outcome.action != "unchanged":
                plan.chats.append(replace(outcome, action="unavailable", detail="its app is open"))
        for reason in reasons.values():
            plan.leave_undone(f"{reason}, and run this again for the rest.")
        return plan, survey

    def plan_round(self) -> tuple[Plan, Survey]:
        """Read the disk and make a plan. Plan again whenever that brings damage to light."""
        selection = self._selection
        focus = selection.with_related(selection.named) or None
        survey = Survey(self._history, selection.apps, deep=self._request.deep, focus=focus)
        while True:
            try:
                chosen = selection.choose(survey.inventory, self._still_lost)
                plan = self._plan(survey, chosen)
                require_intact(self._history.repository, plan.changes)
            except RepositoryDamaged:
                chosen = selection.choose(survey.inventory, self._still_lost)
                if not self._fallback.find_older_copies(survey, chosen):
                    raise
                selection.replace_versions(self._fallback.usable)
            except Unreadable:
                if not survey.take_in_corruption():
                    raise
            else:
                if not survey.take_in_corruption():
                    break
        self._chosen |= {version.chat.key: version.chat for version in chosen}
        self._on_disk = list(survey.inventory.chats.values())
        return plan, survey

    def _plan(self, survey: Survey, chosen: Sequence[SavedChat]) -> Plan:
        plan, selection, only = Plan(_COMMAND), self._selection, self._request.only
        is_for_some_chats = bool(only.chats or only.projects)
        to_overwrite = set()
        if self._request.overwrite:
            to_overwrite = selection.to_overwrite(survey.inventory, chosen)
        if self._still_lost is not None:  # a second overwrite would bring the other version back
            to_overwrite &= self._to_overwrite_later
        self._overwritten = to_overwrite & survey.inventory.chats.keys()
        for app in (APPS[tool] for tool in survey.trees if tool not in self._open):
            planner = AppPlanner(self._history, survey, app, self._views)
            planner.add_chats(chosen, to_overwrite)
            if is_for_some_chats:
                planner.add_side_files(
                    selection.snapshots, [*selection.asked_for(), *chosen], selection.named
                )
            planner.finish(plan, is_for_whole_app=not is_for_some_chats and app in only.apps)
        # An image is unpacked while the changes before it are made, so the other apps go first.
        with_images = {change.root.tool for change in plan.changes if isinstance(change, GraftRows)}
        plan.changes.sort(key=lambda change: change.root.tool in with_images)
        self._explain(plan, survey, chosen)
        return plan

    def _explain(self, plan: Plan, survey: Survey, chosen: Sequence[SavedChat]) -> None:
        """Add the plan's notes, and leave out the outcomes that would tell the user nothing."""
        selection = self._selection
        plan.add_restore_notes()
        if self._relocation and plan.changes:
            plan.notes.extend(describe_move(self._relocation, [version.chat for version in chosen]))
        plan.drop_outcomes(lambda o: o.action == "unchanged" and o.chat.key not in selection.named)
        self._fallback.explain(plan)
        copies_in_other_apps = CrossAppCopies(selection.latest_chats())
        plan.drop_outcomes(lambda outcome: outcome.chat in copies_in_other_apps)
        plan.notes.extend(selection.describe_left_out(survey.inventory, chosen))

    def save_what_is_overwritten(self, steps: Steps, plan: Plan) -> None:
        """Take a snapshot before chats are overwritten, as the journal keeps them only for a while."""
        tools = {change.root.tool for change in plan.changes}
        chats = sorted(key for key in self._overwritten if key.tool in tools)
        if not chats or steps.safety_snapshot:
            return
        if safety := steps.take_safety_snapshot(
            select_apps(key.tool for key in chats), BEFORE_OVERWRITE, chats
        ):
            plan.notes.append(f"The overwritten chats are in snapshot {safety.short_id}.")

    def read_back(self, plan: Plan) -> bool:
        """Read the plan's chats from the disk again, and say whether all of them are back."""
        planned = {outcome.chat.key for outcome in plan.chats if not outcome.falls_short}
        apps = with_companions({APPS[key.tool] for key in planned}) if planned else []
        # A file or image that was checked against its digest holds the chats that were saved from it.
        files = (change for change in plan.changes if isinstance(change, PutFile))
        copies = {file.store: file.content for file in files if isinstance(file.content, StoredFile)}
        seen = [*self._on_disk, *(self._chosen[key] for key in planned & self._chosen.keys())]
        grafts = (change for change in plan.changes if isinstance(change, GraftRows))
        taken = {ChatKey(graft.root.tool, owner or "") for graft in grafts for owner in graft.taken.owners}
        focus = self._selection.with_related(planned) - taken
        survey = Survey(self._history, apps, seen=seen, copies=copies, focus=focus)
        self._still_lost = planned.intersection(self._selection.find_lost(survey.inventory))
        if self._request.overwrite:
            self._to_overwrite_later = {outcome.chat.key for outcome in plan.chats if outcome.awaits_rebuild}
            self._still_lost |= self._to_overwrite_later & self._selection.named
        return not self._still_lost

    def passed_over(self, chats: set[ChatKey]) -> set[ChatKey]:
        """Return those of these chats that the request's filters have kept out of every round."""
        saved, tools = {chat.key for chat in self._selection.all_chats}, self._request.only.tools_to_read
        return {key for key in chats - self._chosen.keys() if key in saved or key.tool not in tools}

    def withdraw_dismissals(self, plan: Plan) -> None:
        """Record that the restored chats are wanted again, even if the user once dismissed their loss."""
        history = self._history
        restored = [o.chat.key for o in plan.chats if not o.falls_short and o.chat.key in self._chosen]
        for host in {manifest.host.id for manifest in history.manifests}:
            dismissed = history.dismissals.through(host)
            if chats := {key: dismissed[key] for key in restored if key in dismissed}:
                now = history.context.machine.now_ms()
                history.dismissals.record(history.repository, "recall", host, chats, now)

    def relink(self, steps: Steps) -> None:
        """Relink the chats that still name the project they were saved with.

        That includes those which an interrupted run brought, but none that has moved here since.
        """
        if (relocation := self._relocation) is None:
            return
        saved = {version.chat.key: version.chat for version in self._selection.asked_for()} | self._chosen
        saved |= {ChatKey(chat.tool, copy_id(chat)): chat for chat in saved.values()}

        def is_as_saved(chat: Chat) -> bool:
            has_saved_project = chat.key in saved and chat.project == saved[chat.key].project
            return has_saved_project and chat.tool not in self._open and APPS[chat.tool].relinker is not None

        def planner() -> tuple[Plan, Survey]:
            survey = Survey(self._history, self._selection.apps)
            return plan_relink(survey, relocation, is_as_saved, _COMMAND), survey

        restored = {outcome.chat.key for outcome in steps.total.chats if not outcome.falls_short}
        if steps.total.applied:  # the plan that brought these chats has told where they go
            steps.count_as_agreed(lambda plan: all(outcome.chat.key in restored for outcome in plan.chats))
        take_relink(steps, planner, relocation)
