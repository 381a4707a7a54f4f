"""Checks a plan and makes its changes. Everything that changes an app's data goes through here.

The order is `approve`, `require_ready`, the journal, and `make_changes`. `steps.py` and `undo` follow it.
"""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

from blake3 import blake3

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.open_apps import OpenApp, processes_using, wait_until_closed
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import StoredFile, entry_of
from backup_tool.engine.write.database_writes import DatabaseWriter, require_unused
from backup_tool.engine.write.plan import Approval, Plan, safe_path
from backup_tool.engine.write.set_aside import Tag
from backup_tool.engine.write.waiting import AppsInTheWay
from backup_tool.errors import AppOpen, TargetChanged, UnsafePath
from backup_tool.model.changes import (
    Change,
    EditList,
    EditRows,
    Generated,
    GraftRows,
    PutDatabase,
    PutFile,
    RemoveFile,
    ReturnDatabase,
)
from backup_tool.repo.blob import Blob
from backup_tool.repo.unpacker import Unpacker
from backup_tool.sqlite.live import is_in_use
from backup_tool.system import durable
from backup_tool.system.disks import is_remote

if TYPE_CHECKING:  # slow to import, and rarely needed
    from backup_tool.engine.privacy.spared import Spared

Planner = Callable[[], tuple[Plan, Survey]]
"""Reads the disk, and returns a plan with the survey that it rests on."""

_LOOK_EVERY_SECONDS, _LOOK_AT_LEAST_EVERY_SECONDS = 0.5, 3


def approve(history: History, planner: Planner, approval: Approval) -> tuple[Plan, Survey, bool]:
    """Make a plan, check it, and ask the user. Return it with its survey, and whether to go ahead."""
    context = history.context
    plan, survey = planner()
    if survey.withheld:
        from backup_tool.engine.write.protection import protect  # slow to import, and rarely needed

        protect(history, plan, survey)
    _require_allowed(context, plan.changes)
    if approval.dry_run or not plan.changes:
        plan.open_apps = _apps_in_the_way(context, plan.changes)
        then = ", and the writing begins" if approval.wait else " before you run this for real"
        plan.notes += (f"{found}. {found.advice}{then}." for found in plan.open_apps)
        return plan, survey, False
    if approval.wait and _apps_in_the_way(context, plan.changes):
        find = partial(_apps_in_the_way, context, plan.changes)
        if approval.may_start_over:
            raise AppsInTheWay(find)
        wait_until_closed(context, find)
        return approve(history, planner, approval)  # an app saves as it quits
    _require_closed(context, plan.changes)
    _require_space(history, plan)
    return plan, survey, approval.confirm(plan)


def require_ready(history: History, survey: Survey, plan: Plan) -> None:
    """Check that the apps are still closed and the targets unchanged, as the user may have taken a while."""
    _require_closed(history.context, plan.changes)
    for change in filterfalse(_only_adds_rows, plan.changes):
        survey.tree_of(change.root).require_as_scanned(change.path)
        if change.exists and not isinstance(change, PutFile | RemoveFile):
            require_unused(change.target)


def make_changes(history: History, survey: Survey, plan: Plan, tag: Tag, made: list[Change]) -> None:
    """Make the changes in order, adding each to `made`. Stop if an app starts or a target changes."""
    context, reader = history.context, history.repository.reader
    next_look = 0.0
    with (
        context.progress.stage("Writing", sum(map(_size, plan.changes))) as advance,
        Unpacker(reader, advance, _to_unpack(plan.changes, survey)) as unpacker,
    ):
        for number, change in enumerate(plan.changes):
            live, last_look = survey.tree_of(change.root), partial(_require_closed, context, [change])
            if isinstance(change, EditRows | EditList | ReturnDatabase):
                last_look()
            elif (start := time.monotonic()) >= next_look:  # listing processes takes longer than a file
                _require_closed(context, plan.changes[number:])
                pause = max(_LOOK_EVERY_SECONDS, 20 * (time.monotonic() - start))
                next_look = time.monotonic() + min(pause, _LOOK_AT_LEAST_EVERY_SECONDS)
            if not _only_adds_rows(change):
                live.require_as_scanned(change.path)
            make_change(change, live, unpacker, tag, last_look, survey.spared(change.root.tool))
            made.append(change)
    plan.mark_applied()
    for found in _apps_in_the_way(context, plan.changes):
        plan.leave_undone(
            f"{found}. It started while chatbak was writing, and may save over the change. "
            f"{found.advice}, and run this again."
        )


def make_change(
    change: Change,
    live: LiveTree,
    unpacker: Unpacker,
    tag: Tag,
    last_look: Callable[[], None] = lambda: None,
    spared: "Spared | None" = None,
) -> None:
    """Make one change. `last_look` is called just before a database that had to be built takes its place."""
    # New files harm nothing if a power cut loses them. Any other change may rely on those before it.
    is_new_file = type(change) is PutFile and not change.exists
    unpacker.make_folders(change.target.parent)
    if not is_new_file:
        unpacker.sync_folders()
    database = DatabaseWriter(change, live, unpacker, tag, last_look, spared)
    match change:
        case PutFile():
            _put_file(change, live, unpacker, spared)
        case RemoveFile():
            _remove_file(change)
        case GraftRows():
            database.graft_rows(change)
        case EditRows():
            database.edit_rows(change)
        case PutDatabase():
            database.put(change)
        case ReturnDatabase():
            database.put_back(change)


def _only_adds_rows(change: Change) -> bool:
    """Say whether the app may write to the database meanwhile. Then each row is checked as it is added."""
    return isinstance(change, EditRows) and change.only_adds and change.exists


def _remove_file(change: RemoveFile) -> None:
    durable.remove(change.target)
    durable.sync_folder(change.target.parent)
    if change.moved:
        below_the_top_folder = change.path.split("/")[1:-1]
        for folder in change.target.parents[: len(below_the_top_folder)]:
            durable.remove_if_empty(folder)


def _put_file(change: PutFile, live: LiveTree, unpacker: Unpacker, spared: "Spared | None") -> None:
    """Write the file under another name, and rename it into place once it is whole and synced."""
    target, content, reader = Path(os.path.realpath(change.target)), change.content, unpacker.reader
    originals = spared.originals.get(change.store) if spared else None
    with ExitStack() as stack:
        if isinstance(content, Generated) or originals:
            if isinstance(content, Generated):
                blocks = _as_planned(content, target)
            else:
                reader.check(entry_of(content).blob)
                blocks = blocks_of(stack.enter_context(reader.open(entry_of(content).blob)))
            file = stack.enter_context(durable.NewFile(staged := durable.staging_path(target)))
            file.write_all(originals.put_into_file(blocks) if originals else blocks, unpacker.advance)
            file.finish()
        else:
            staged = stack.enter_context(unpacker.take(entry_of(content).blob, target))
        if isinstance(content, Generated):
            mode = live.files[change.path].mode if change.exists else 0o600
        else:
            mode = entry_of(content).mode
        durable.set_metadata(staged, mode, change.modified_ns)
        live.require_as_scanned(change.path)
        durable.rename(staged, target)
    unpacker.sync_later(target.parent)


def _as_planned(content: Generated, target: Path) -> Iterator[bytes]:
    """Yield the blocks, and then fail if they differ from the journal's, as they can come from live files."""
    planned, digest = content.version, blake3()
    for block in content.blocks():
        digest.update(block)
        yield block
    if digest.hexdigest() != planned:
        raise TargetChanged(
            f"{target} was not written, as a file that it is made from changed after the plan was made.",
            "Close the app and run this again.",
        )


def _to_unpack(changes: list[Change], survey: Survey) -> Iterator[tuple[Blob, Path]]:
    """Yield each stored file that the changes will write as it is, with its target."""
    for change in changes:
        if isinstance(change, PutFile | PutDatabase | GraftRows) and isinstance(change.content, StoredFile):
            spared = survey.spared(change.root.tool)
            if not (spared and change.store in spared.originals):
                yield change.content.entry.blob, Path(os.path.realpath(change.target))


def _size(change: Change) -> int:
    match change:
        case PutFile() | PutDatabase() | GraftRows() if change.content:
            return change.content.size
        case EditRows():
            return change.edits.size
    return 0


def _require_space(history: History, plan: Plan) -> None:
    needed: Counter[Path] = Counter()
    for change in plan.changes:
        goes_through_wal = type(change) is EditRows and change.schema is None
        needed[change.root.path] += _size(change) * (2 if goes_through_wal else 1)
    for folder, size in needed.items():
        if size:
            history.context.reserve.require(folder, size)


def _require_allowed(context: Context, changes: list[Change]) -> None:
    """Refuse any path that is not on its app's allow-list, below one of its folders."""
    roots = {tool: context.roots(APPS[tool]) for tool in {change.root.tool for change in changes}}
    for change in changes:
        safe_path(change.root.path, change.path)
        rule = APPS[change.root.tool].allow_list.rule_for(change.path)
        if rule is None or change.root not in roots[change.root.tool]:
            raise UnsafePath(
                f"Refused to write {change.target}, which is not one of {change.root.tool}'s chat files.",
                "The repository may have been tampered with. Nothing was changed.",
            )


def _apps_in_the_way(context: Context, changes: list[Change]) -> list[OpenApp]:
    if not (changes := [change for change in changes if not change.only_adds]):
        return []
    running, found = context.machine.processes(), []
    for tool in dict.fromkeys(change.root.tool for change in changes):
        app, own = APPS[tool], [change for change in changes if change.root.tool == tool]
        processes = processes_using(app, {change.root for change in own}, running)
        if processes := list(app.program.in_the_way(own, processes, running)):
            found.append(OpenApp(app, processes))
    return found


def why_blocked(context: Context, changes: list[Change]) -> dict[str, str]:
    """Return, for each tool whose changes cannot be made now, what is open and how to close it."""
    in_use = (
        c for c in changes if c.exists and not isinstance(c, PutFile | RemoveFile) and is_in_use(c.target)
    )
    reasons = {change.root.tool: f"Another program has {change.target} open. Close it" for change in in_use}
    return reasons | {
        found.app.name: f"{found}. {found.advice}" for found in _apps_in_the_way(context, changes)
    }


def _require_closed(context: Context, changes: list[Change]) -> None:
    for root in {change.root for change in changes if change.root.other_home or change.root.role == "extra"}:
        if is_remote(root.path):
            raise AppOpen(
                f"{root.path} belongs to another system, so chatbak cannot see whether the app has it open.",
                "Run chatbak on that system, or unpack the files with `restore SNAPSHOT --to DIR`.",
            )
    if found := _apps_in_the_way(context, changes):
        raise AppOpen(
            f"{found[0]}, and would overwrite what chatbak writes.",
            f"{found[0].advice} and run this again, or add --wait.",
        )
