"""The one applier. Everything that changes an app's data goes through here."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.open_apps import wait_until_closed
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import entry_of
from backup_tool.engine.write.database_writes import DatabaseWriter, require_unused
from backup_tool.engine.write.plan import Approval, Plan, apps_in_the_way, require_allowed, require_closed
from backup_tool.engine.write.set_aside import Tag
from backup_tool.model.changes import (
    Change,
    EditList,
    EditRows,
    Generated,
    PutDatabase,
    PutFile,
    RemoveFile,
    ReturnDatabase,
)
from backup_tool.progress import Advance
from backup_tool.repo.reader import Reader
from backup_tool.system import durable

if TYPE_CHECKING:
    from backup_tool.engine.privacy.spared import Spared

Planner = Callable[[], tuple[Plan, Survey]]

_LOOK_EVERY_SECONDS = 0.5


def approve(history: History, planner: Planner, approval: Approval) -> tuple[Plan, Survey, bool]:
    """Make a plan and clear it with the user and the OS. The flag says whether to go ahead."""
    context = history.context
    plan, survey = planner()
    if survey.withheld:
        from backup_tool.engine.write.protection import protect  # slow to import, and rarely needed

        protect(history, plan, survey)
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


def require_ready(history: History, survey: Survey, plan: Plan) -> None:
    require_closed(history.context, plan.changes)
    for change in plan.changes:
        survey.tree_of(change.root).require_as_scanned(change.path)
        if change.exists and not isinstance(change, PutFile | RemoveFile):
            require_unused(change.target)


def make_changes(history: History, survey: Survey, plan: Plan, tag: Tag, made: list[Change]) -> None:
    """Adds each change to `made` once it is made, and stops if its app has been started."""
    context, reader = history.context, history.repository.reader
    next_look = 0.0
    with context.progress.stage("Writing", sum(map(_size, plan.changes))) as advance:
        for number, change in enumerate(plan.changes):
            live, last_look = survey.tree_of(change.root), partial(require_closed, context, [change])
            if isinstance(change, EditRows | EditList | ReturnDatabase):
                last_look()
            elif time.monotonic() >= next_look:  # listing the processes takes longer than writing a file
                require_closed(context, plan.changes[number:])
                next_look = time.monotonic() + _LOOK_EVERY_SECONDS
            live.require_as_scanned(change.path)
            make_change(change, live, reader, tag, advance, last_look, survey.spared(change.root.tool))
            made.append(change)
    plan.applied = True
    for found in apps_in_the_way(context, plan.changes):
        plan.incomplete = True
        plan.notes.append(
            f"{found}. It started while chatbak was writing, and may save over the change. "
            f"{found.advice}, and run this again."
        )


def make_change(
    change: Change,
    live: LiveTree,
    reader: Reader,
    tag: Tag,
    advance: Advance,
    last_look: Callable[[], None] = lambda: None,
    spared: "Spared | None" = None,
) -> None:
    """`last_look` is called just before a database that had to be built takes its place."""
    durable.make_folders(change.target.parent)
    match change:
        case PutFile():
            _put_file(change, live, reader, advance, spared)
        case RemoveFile():
            _remove_file(change)
        case EditRows():
            DatabaseWriter(change, live, reader, tag, advance, last_look, spared).edit_rows(change)
        case PutDatabase():
            DatabaseWriter(change, live, reader, tag, advance, last_look, spared).put(change)
        case ReturnDatabase():
            DatabaseWriter(change, live, reader, tag, advance, last_look, spared).put_back(change)


def _remove_file(change: RemoveFile) -> None:
    durable.remove(change.target)
    durable.sync_folder(change.target.parent)
    below_the_top_folder = change.path.split("/")[1:-1]
    for folder in change.target.parents[: len(below_the_top_folder)] if change.moved else ():
        durable.remove_if_empty(folder)


def _put_file(
    change: PutFile, live: LiveTree, reader: Reader, advance: Advance, spared: "Spared | None"
) -> None:
    target = Path(os.path.realpath(change.target))
    originals = spared.originals.get(live.store(change.path)) if spared else None
    with durable.NewFile(durable.staging_path(target)) as file:
        if isinstance(change.content, Generated):
            mode = live.files[change.path].mode if change.exists else 0o600
            blocks = change.content.blocks()
            _write(originals.put_into_file(blocks) if originals else blocks, file, advance)
        elif originals:
            mode = entry_of(change.content).mode
            reader.check(entry_of(change.content).blob)
            with reader.open(entry_of(change.content).blob) as saved:
                _write(originals.put_into_file(iter(partial(saved.read, 1 << 20), b"")), file, advance)
        else:
            mode = entry_of(change.content).mode
            reader.extract(entry_of(change.content).blob, file, advance)
        file.finish()
        durable.set_metadata(file.path, mode, change.modified_ns)
        live.require_as_scanned(change.path)
        durable.rename(file.path, target)
    durable.sync_folder(target.parent)


def _write(blocks: Iterable[bytes], file: durable.NewFile, advance: Advance) -> None:
    for block in blocks:
        file.write(block)
        advance(len(block))


def _size(change: Change) -> int:
    match change:
        case PutFile() | PutDatabase() if change.content:
            return change.content.size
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
