"""Keeps `undo` from removing a chat that a list still names, which some apps cannot cope with.

A list that is written as one value is left alone if the app has changed it since. The chats that
were added to it then stay as well, whole.
"""

from collections.abc import Sequence
from dataclasses import replace

from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.plan import Plan
from backup_tool.engine.write.undo.targets import Target
from backup_tool.model.changes import Change, EditRows
from backup_tool.model.chat import Store

_STAYS = "the app's list has changed since and still names it, so it is left as it is"


def keep_listed_chats(plan: Plan, targets: Sequence[Target], survey: Survey) -> None:
    """Drop from an undo's plan the changes to chats that a list which stays still names."""
    for tool, view in survey.trees.items():
        _keep_in_app(plan, view, [target for target in targets if target.record.tool == tool])


def _keep_in_app(plan: Plan, view: Sequence[LiveTree], targets: Sequence[Target]) -> None:
    app, undone = view[0].app, {Store(change.root.key, change.path) for change in plan.changes}
    records = {target.record.store: target.record for target in targets}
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
        return None if change.owner in owners or (change.root.key, change.path) in staying else change

    plan.revise_changes(rest_of)
    for number, outcome in enumerate(plan.chats):
        if outcome.chat.tool == app.name and outcome.chat.id in owners:
            plan.chats[number] = replace(outcome, action="conflict", detail=_STAYS)
    plan.leave_undone(f"{app.title}'s list has changed since, so the chats that were added to it stay.")
