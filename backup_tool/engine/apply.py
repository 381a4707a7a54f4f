"""The one applier. Everything that changes an app's data goes through here."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from backup_tool.apps.changes import (
    Change,
    CopyDatabase,
    EditRows,
    Generated,
    PutDatabase,
    PutFile,
    RemoveFile,
    ReturnDatabase,
)
from backup_tool.engine import database_writes
from backup_tool.engine.history import History
from backup_tool.engine.journal import Journal, write_journal
from backup_tool.engine.live import LiveTree
from backup_tool.engine.open_apps import wait_until_closed
from backup_tool.engine.plan import Approval, Plan, apps_in_the_way, require_allowed, require_closed
from backup_tool.engine.set_aside import Tag, aside_path, swap_back
from backup_tool.engine.stored import entry_of
from backup_tool.engine.survey import Survey
from backup_tool.errors import ChatbakError
from backup_tool.progress import Advance
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import new_id
from backup_tool.system import durable

Planner = Callable[[], tuple[Plan, Survey]]


def approve(history: History, planner: Planner, approval: Approval) -> tuple[Plan, Survey, bool]:
    """Make a plan and clear it with the user and the OS. The flag says whether to go ahead."""
    context = history.context
    plan, survey = planner()
    require_allowed(context, plan.changes)
    if approval.dry_run or not plan.changes:
        for found in apps_in_the_way(context, plan.changes):
            plan.notes.append(f"{found}. {found.advice} before you run this for real.")
        return plan, survey, False
    if approval.wait and apps_in_the_way(context, plan.changes):
        wait_until_closed(context, lambda: apps_in_the_way(context, plan.changes))
        return approve(history, planner, approval)  # an app saves as it quits
    require_closed(context, plan.changes)
    _require_space(history, plan)
    return plan, survey, approval.confirm(plan)


def apply(
    history: History,
    survey: Survey,
    plan: Plan,
    safety_snapshot: str | None = None,
    after: Journal | None = None,
) -> Journal:
    """Journal what the plan replaces, then make its changes.

    `after` is the last step of the same command, which `undo` then takes back together with this one.
    """
    require_ready(history, survey, plan)
    with history.context.progress.stage("Saving what will be replaced"):
        journal = write_journal(history, survey, plan, safety_snapshot, after)
    made: list[Change] = []
    try:
        make_changes(history, survey, plan, journal.tag, made)
    except ChatbakError as error:
        if made or any(aside_path(change.target, journal.id).exists() for change in plan.changes[:1]):
            error.hint += (
                " Some changes were made: run this again to finish, or `chatbak undo` to take them back."
            )
        elif survey.tree_of(plan.changes[0].root).is_as_scanned(plan.changes[0].path):
            with suppress(ChatbakError):
                journal.mark(history.repository, "undone")
        raise
    for change in plan.changes:
        if journal.follows_making_of(change.root.key, change.path) and isinstance(change, EditRows):
            _keep_as_written(change, survey, journal.tag)
    journal.mark(history.repository, "done")
    for change in plan.changes:
        if isinstance(change, PutDatabase) and change.exists:
            plan.notes.append(f"The earlier database is kept as {aside_path(change.target, journal.id)}.")
    return journal


def _keep_as_written(change: EditRows, survey: Survey, tag: Tag) -> None:
    """A database that only this command has written to keeps the time that says so."""
    file = survey.tree_of(change.root).files.get(change.path)
    if file and file.modified_ns == tag.modified_ns:
        durable.set_metadata(change.target, file.mode, tag.modified_ns)


def require_ready(history: History, survey: Survey, plan: Plan) -> None:
    require_closed(history.context, plan.changes)
    for change in plan.changes:
        survey.tree_of(change.root).require_as_scanned(change.path)
        if change.exists and not isinstance(change, PutFile | RemoveFile):
            database_writes.require_unused(change.target)


def make_changes(history: History, survey: Survey, plan: Plan, tag: Tag, made: list[Change]) -> None:
    context, reader = history.context, history.repository.reader
    with context.progress.stage("Writing", sum(map(_size, plan.changes))) as advance:
        for change in plan.changes:
            if isinstance(change, EditRows):  # the longest wait since the last check is before these
                require_closed(context, [change])
            survey.tree_of(change.root).require_as_scanned(change.path)
            make_change(change, survey.tree_of(change.root), reader, tag, advance)
            made.append(change)
    plan.applied = True


def make_change(change: Change, live: LiveTree, reader: Reader, tag: Tag, advance: Advance) -> None:
    durable.make_folders(change.target.parent)
    match change:
        case PutFile():
            _put_file(change, live, reader, advance)
        case RemoveFile():
            durable.remove(change.target)
            durable.sync_folder(change.target.parent)
            for folder in (
                change.target.parents[: change.path.count("/") - 1]
                if change.moved and "/" in change.path
                else ()
            ):
                durable.remove_if_empty(folder)
        case EditRows():
            database_writes.edit_rows(change, live, reader, tag, advance)
        case PutDatabase():
            database_writes.put_database(change, live, reader, tag, advance)
        case ReturnDatabase():
            swap_back(change.target, change.aside, new_id() if change.keep_current else None)


def _put_file(change: PutFile, live: LiveTree, reader: Reader, advance: Advance) -> None:
    target = Path(os.path.realpath(change.target))
    with durable.NewFile(durable.staging_path(target)) as file:
        if isinstance(change.content, Generated):
            mode = live.files[change.path].mode if change.exists else 0o600
            for block in change.content.blocks():
                file.write(block)
                advance(len(block))
        else:
            mode = entry_of(change.content).mode
            reader.extract(entry_of(change.content).blob, file, advance)
        file.finish()
        durable.set_metadata(file.path, mode, change.modified_ns)
        live.require_as_scanned(change.path)
        durable.rename(file.path, target)
    durable.sync_folder(target.parent)


def _size(change: Change) -> int:
    match change:
        case PutFile():
            return change.content.size
        case CopyDatabase():
            return change.source.size
        case PutDatabase() if change.image:
            return change.image.size
        case EditRows():
            return change.edits.size
    return 0


def _require_space(history: History, plan: Plan) -> None:
    needed: Counter[Path] = Counter()
    for change in plan.changes:
        goes_through_wal = isinstance(change, EditRows) and change.schema is None
        needed[change.root.path] += _size(change) * (2 if goes_through_wal else 1)
    for folder, size in needed.items():
        if size:
            history.context.reserve.require(folder, size)
