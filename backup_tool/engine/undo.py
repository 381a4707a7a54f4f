"""`undo`, and what other commands do about a change that was interrupted."""

from collections.abc import Callable
from pathlib import Path

from backup_tool.engine.apply import approve, make_changes, require_ready
from backup_tool.engine.context import select_apps
from backup_tool.engine.database_writes import remove_staged
from backup_tool.engine.history import History
from backup_tool.engine.journal import Journal, last_journal
from backup_tool.engine.live import LiveTree
from backup_tool.engine.plan import Approval, Plan, safe_path
from backup_tool.engine.set_aside import aside_path
from backup_tool.engine.survey import Survey
from backup_tool.engine.undo_listed_chats import keep_listed_chats
from backup_tool.engine.undo_plan import Step, UndoPlanner
from backup_tool.errors import TargetChanged, Unreadable
from backup_tool.system import durable
from backup_tool.system.jsontext import Json


def undo(history: History, approval: Approval) -> Plan:
    """A command that took several steps is taken back a step at a time, each shown and confirmed."""
    host = history.context.machine.host_id
    journal = last_journal(history.repository, host)
    if journal is None:
        return Plan("undo")
    total = _undo_step(history, journal, approval)
    while journal.after and "undone" in journal.marks:
        earlier = last_journal(history.repository, host)
        if earlier is None or earlier.id != journal.after:
            break
        total.take_in(_undo_step(history, journal := earlier, approval))
    return total


def _undo_step(history: History, journal: Journal, approval: Approval) -> Plan:
    undoer = _Undoer(history, journal)
    plan, survey, go_ahead = approve(history, undoer.plan, approval)
    if go_ahead:
        require_ready(history, survey, plan)
        journal.mark(history.repository, "undoing")
        make_changes(history, survey, plan, journal.tag, [])
    if go_ahead or not (plan.changes or approval.dry_run):
        undoer.tidy()
        journal.mark(history.repository, "undone")
    return plan


def settle_interrupted(history: History, approval: Approval) -> Callable[[], None]:
    """Refuse to build on a half-swapped database. The result closes an interrupted change's journal."""
    journal = history.has_repository and last_journal(history.repository, history.context.machine.host_id)
    if not journal or not journal.was_interrupted:
        return lambda: None
    roots = {(root.tool, root.key): root for app in select_apps() for root in history.context.roots(app)}
    steps = history.repository.reader.records(journal.table("steps"))
    found = ((step, roots.get((step["tool"], step["root"]))) for step in steps)
    targets = [(step, safe_path(root.path, step["path"])) for step, root in found if root]
    for step, target in targets:
        if step["existed"] and aside_path(target, journal.id).exists() and not target.exists():
            raise TargetChanged(
                f"A change was interrupted while {target} was being replaced.", "Run `chatbak undo` first."
            )

    def finish_up() -> None:
        if not approval.dry_run:
            for _, target in targets:
                remove_staged(target)
            journal.mark(history.repository, "undone" if "undoing" in journal.marks else "done")

    return finish_up


class _Undoer:
    def __init__(self, history: History, journal: Journal) -> None:
        self._history, self._journal, self._reader = history, journal, history.repository.reader
        self._steps: list[Step] = []

    def plan(self) -> tuple[Plan, Survey]:
        records = list(self._reader.records(self._journal.table("steps")))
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
