"""Takes back the last command that changed the apps' data, whether or not it finished."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from backup_tool.engine.context import select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import Journal, open_journals, require_readable_journals
from backup_tool.engine.verify.damage import require_intact
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.apply import approve, make_changes, require_ready
from backup_tool.engine.write.database_writes import remove_staged
from backup_tool.engine.write.plan import Approval, Plan
from backup_tool.engine.write.set_aside import Tag
from backup_tool.engine.write.undo.planner import UndoPlanner
from backup_tool.engine.write.undo.targets import Target, find_targets
from backup_tool.errors import TargetChanged
from backup_tool.model.changes import Change, EditRows
from backup_tool.system import durable

_STAYS = "the app's list has changed since and still names it, so it is left as it is"


def undo(history: History, approval: Approval) -> Plan:
    """Take back the command's steps, the last one first. Each is shown and confirmed by itself."""
    require_readable_journals(history.repository)
    journals = open_journals(history.repository, history.context.machine.host_id)
    last = journals[-1].id if journals else ""
    if approval.as_at_first("the last command", last) != last:
        raise TargetChanged(
            "Another command changed the chats during the wait, so nothing was undone.",
            "`chatbak undo --dry-run` shows what would be taken back now.",
        )
    total = Plan(f"undo {journals[-1].command}" if journals else "undo")
    while journals:
        journal = journals.pop()
        earlier = journals[-1] if journals and journals[-1].id == journal.header.after else None
        total.merge(_undo_step(history, journal, earlier, approval))
        approval = replace(approval, may_start_over=False)
        if earlier is None or "undone" not in journal.marks:
            break
    return total


def _undo_step(history: History, journal: Journal, earlier: Journal | None, approval: Approval) -> Plan:
    records = journal.changes(history.repository.reader)

    def plan_undo() -> tuple[Plan, Survey]:
        tools = {record.tool for record in records}  # none, if `erase` has taken all its chats out
        survey = Survey(history, select_apps(tools) if tools else [])
        targets = find_targets(records, survey)
        plan = UndoPlanner(history, journal, survey, targets).build()
        for view in survey.trees.values():
            _keep_listed_chats(plan, view, targets)
        find_targets(records, survey)  # planning may have met a file that is there but cannot be read
        require_intact(history.repository, plan.changes)
        if journal.header.after:
            plan.notes.append("That command took several steps. The earlier ones are taken back after this.")
        return plan, survey

    plan, survey, go_ahead = approve(history, plan_undo, approval)
    if go_ahead:
        require_ready(history, survey, plan)
        journal.mark(history.repository, "undoing")
        make_changes(history, survey, plan, Tag.of(journal), [])
    if go_ahead or not (plan.changes or approval.dry_run):
        _tidy(find_targets(records, survey))
        if earlier:  # first, so that there is no moment at which the undo looks finished
            earlier.mark(history.repository, "undoing")
        journal.mark(history.repository, "undone")
    return plan


def _tidy(targets: list[Target]) -> None:
    """Remove what an interrupted run left, and the folders that were made only for what is gone again."""
    folders: set[Path] = set()
    for target in targets:
        remove_staged(target.location)
        folders.update(target.location.parents[: target.record.new_folders])
    for folder in sorted(folders, reverse=True):
        durable.remove_if_empty(folder)


def _keep_listed_chats(plan: Plan, view: Sequence[LiveTree], targets: Sequence[Target]) -> None:
    """Drop from a plan the changes to one app's chats that a list still names, as some apps need that.

    A list that is written as one value is left alone if the app has changed it since.
    """
    app, undone = view[0].app, {change.store for change in plan.changes}
    records = {target.record.store: target.record for target in targets if target.tree in view}
    named = undone.intersection(app.references.files_named_by(view, records.keys() - undone))
    staying = {store for store, record in records.items() if store in named and not record.existed}
    if not staying:
        return
    owners = {owner for store in staying if (owner := records[store].owner)}

    def rest_of(change: Change) -> Change | None:
        if change.root.tool != app.name:
            return change
        if isinstance(change, EditRows):
            edits = change.edits.without(owners)
            return replace(change, edits=edits) if edits else None
        return None if change.owner in owners or change.store in staying else change

    plan.revise_changes(rest_of)
    listed = (o for o in plan.chats if o.chat.tool == app.name and o.chat.id in owners)
    plan.merge(Plan(plan.command, chats=[replace(o, action="conflict", detail=_STAYS) for o in listed]))
    plan.leave_undone(f"{app.title}'s list has changed since, so the chats that were added to it stay.")
