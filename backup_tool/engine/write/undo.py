"""`undo`: take back the last command that changed the apps' data, finished or not."""

from pathlib import Path

from backup_tool.engine.context import select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.apply import approve, make_changes, require_ready
from backup_tool.engine.write.database_writes import remove_staged
from backup_tool.engine.write.journal import Journal, open_journals, require_readable_journals
from backup_tool.engine.write.plan import Approval, Plan, safe_path
from backup_tool.engine.write.undo_listed_chats import keep_listed_chats
from backup_tool.engine.write.undo_plan import Step, UndoPlanner
from backup_tool.errors import Unreadable
from backup_tool.system import durable
from backup_tool.system.jsontext import Json


def undo(history: History, approval: Approval) -> Plan:
    """A command that took several steps is taken back a step at a time, each shown and confirmed."""
    require_readable_journals(history.repository)
    journals = open_journals(history.repository, history.context.machine.host_id)
    total = Plan(f"undo {journals[-1].command}" if journals else "undo")
    while journals:
        journal = journals.pop()
        earlier = journals[-1] if journals and journals[-1].id == journal.after else None
        total.take_in(_undo_step(history, journal, earlier, approval))
        if earlier is None or "undone" not in journal.marks:
            break
    return total


def _undo_step(history: History, journal: Journal, earlier: Journal | None, approval: Approval) -> Plan:
    undoer = _Undoer(history, journal)
    plan, survey, go_ahead = approve(history, undoer.plan, approval)
    if go_ahead:
        require_ready(history, survey, plan)
        journal.mark(history.repository, "undoing")
        make_changes(history, survey, plan, journal.tag, [])
    if go_ahead or not (plan.changes or approval.dry_run):
        undoer.tidy()
        if earlier:  # first, so that there is no moment at which the undo looks finished
            earlier.mark(history.repository, "undoing")
        journal.mark(history.repository, "undone")
    return plan


class _Undoer:
    def __init__(self, history: History, journal: Journal) -> None:
        self._history, self._journal, self._reader = history, journal, history.repository.reader
        self._steps: list[Step] = []

    def plan(self) -> tuple[Plan, Survey]:
        records = list(self._journal.steps(self._reader))
        survey = Survey(self._history, select_apps({record["tool"] for record in records}))
        self._steps = [
            Step(number, record, _tree_for(record, survey)) for number, record in enumerate(records)
        ]
        plan = UndoPlanner(self._history, self._journal, survey, self._steps).build()
        keep_listed_chats(plan, self._steps, survey)
        if self._journal.after:
            plan.notes.append("That command took several steps. The earlier ones are taken back after this.")
        return plan, survey

    def tidy(self) -> None:
        """Remove what an interrupted run left, and the folders that were made only for what is gone again."""
        folders: set[Path] = set()
        for step in self._steps:
            target = step.tree.root.path / step.path
            remove_staged(target)
            folders.update(target.parents[: step.fields["new_folders"]])
        for folder in sorted(folders, reverse=True):
            durable.remove_if_empty(folder)


def _tree_for(record: Json, survey: Survey) -> LiveTree:
    tree = survey.tree(record["tool"], record["root"])
    if tree is None or not tree.knows(record["path"]):
        raise Unreadable(
            f"Cannot undo, because {record['root']}/{record['path']} cannot be reached.",
            "Use the same --home and configuration as for the change, and connect its drive.",
        )
    safe_path(tree.root.path, record["path"])
    return tree
