"""Keeps `undo` from removing a chat that a list still names, which some apps cannot cope with.

A list that is written as one value is left alone if the app has changed it since. The chats that
were added to it then stay as well, whole.
"""

from collections.abc import Sequence
from dataclasses import replace

from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.plan import Plan
from backup_tool.engine.write.undo_plan import Step
from backup_tool.model.changes import Change, EditRows, ReturnDatabase
from backup_tool.model.chat import Store

_STAYS = "the app's list has changed since and still names it, so it is left as it is"


def keep_listed_chats(plan: Plan, steps: Sequence[Step], survey: Survey) -> None:
    for tool, view in survey.trees.items():
        _keep_lists_in_use(plan, view)
        _keep_what_lists_name(plan, view, [step for step in steps if step.tree.root.tool == tool])


def _keep_lists_in_use(plan: Plan, view: Sequence[LiveTree]) -> None:
    """Putting back the earlier database would hide every chat that was listed since."""
    app = view[0].app
    for change in [c for c in plan.changes if c.root.tool == app.name and isinstance(c, ReturnDatabase)]:
        if change.keep_current and any(app.files_named_by(view, {Store(change.root.key, change.path)})):
            plan.changes.remove(change)
            plan.notes = [note for note in plan.notes if not note.startswith(str(change.target))]
            plan.notes.append(f"{change.target} has been used since, so it is left as it is.")
            plan.incomplete = True


def _keep_what_lists_name(plan: Plan, view: Sequence[LiveTree], steps: Sequence[Step]) -> None:
    app, undone = view[0].app, {Store(change.root.key, change.path) for change in plan.changes}
    by_store = {step.tree.store(step.path): step for step in steps}
    named = undone.intersection(app.files_named_by(view, by_store.keys() - undone))
    staying = {
        store: step for store, step in by_store.items() if store in named and not step.fields["existed"]
    }
    if not staying:
        return
    owners = {step.fields["owner"] for step in staying.values()} - {None}

    def rest_of(change: Change) -> Change | None:
        if change.root.tool != app.name:
            return change
        if isinstance(change, EditRows):
            edits = change.edits.without(owners)
            return replace(change, edits=edits) if edits else None
        return None if change.owner in owners or (change.root.key, change.path) in staying else change

    plan.changes = list(filter(None, map(rest_of, plan.changes)))
    plan.chats = [
        replace(outcome, action="conflict", detail=_STAYS)
        if outcome.chat.tool == app.name and outcome.chat.id in owners
        else outcome
        for outcome in plan.chats
    ]
    plan.notes.append(f"{app.title}'s list has changed since, so the chats that were added to it stay.")
    plan.incomplete = True
