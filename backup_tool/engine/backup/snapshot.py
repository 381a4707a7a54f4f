"""Taking a snapshot."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from backup_tool.config import IfOpen
from backup_tool.engine.backup.app_snapshot import AppSnapshot
from backup_tool.engine.backup.lister import Lister
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.diff import ChatChange, changes_between
from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.open_apps import OpenApp, processes_using, wait_until_closed
from backup_tool.engine.views.excludes import describe_mistakes
from backup_tool.engine.views.inventory import Echoes, Inventory
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.errors import AppOpen, NoSources, RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.model.chat import Store
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Host, Manifest, ToolRecord, ToolState
from backup_tool.repo.repository import Repository, new_id
from backup_tool.repo.writer import Writer
from backup_tool.system.jsontext import Json
from backup_tool.system.processes import Process
from backup_tool.system.times import to_iso

AskIfOpen = Callable[[OpenApp], Literal["live", "wait", "skip", "fail"]]

_EXPECTED_RATIO = 4  # chats compress about 6 to 1; the reserve is checked again at every write
_NIGHTLY_SHARE = 100  # about one page in this many of a database changes in a day


@dataclass(frozen=True)
class SnapshotOptions:
    apps: Sequence[App]
    label: str | None = None
    if_open: IfOpen = "ask"
    ask: AskIfOpen | None = None
    reason: str = "manual"


@dataclass
class SnapshotResult:
    manifest: Manifest | None = None
    """None for a dry run, or if none was due."""
    tools: dict[str, Json] = field(default_factory=dict)
    changes: list[ChatChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    estimated_bytes: int = 0
    is_first: bool = True
    was_due: bool = True
    partial: bool = False
    """A store was skipped, or has become unreadable, corrupt or missing since the last snapshot."""
    unread_losses: list[str] = field(default_factory=list)
    """The warnings about stores that are gone, and whose content no reader understood."""

    def to_json(self) -> Json:
        manifest = self.manifest
        return {
            "id": manifest and manifest.id,
            "created": to_iso(manifest.created if manifest else None),
            "stored_bytes": manifest.stored_bytes if manifest else 0,
            "estimated_bytes": self.estimated_bytes,
            "dry_run": manifest is None and self.was_due,
            "due": self.was_due,
            "tools": self.tools,
            "changes": [change.to_json() for change in self.changes],
            "warnings": self.warnings,
        }


def take_snapshot(
    context: Context, options: SnapshotOptions, *, dry_run: bool = False, may_create: bool = True
) -> SnapshotResult:
    result = SnapshotResult()
    with ExitStack() as stack:
        if dry_run or (may_create and not Repository.exists(context.repo_path)):
            repository = stack.enter_context(context.repository_if_any())
        else:
            repository = stack.enter_context(context.repository(Access.WRITE))
        history = History(context, repository)
        left_out: list[str] = []
        jobs = _prepare(history, options, result, dry_run, left_out)
        if not dry_run:
            if repository is None:  # it is only made once there is something to put in it
                history = History(context, stack.enter_context(context.repository(Access.WRITE, create=True)))
            _store(history, jobs, options, result)
        if context.config.exclude and len(options.apps) >= len(select_apps(context.config.tools)):
            latest = result.manifest or next(reversed(history.own), None)
            chats = history.inventory(latest, latest.tools).chats.values() if latest else ()
            projects = {chat.project for chat in chats if chat.project}
            result.warnings = [
                *result.warnings,
                *describe_mistakes(context.config.exclude, left_out, projects),
            ]
    return result


def snapshot_under_lock(history: History, options: SnapshotOptions) -> Manifest:
    result = SnapshotResult()
    return _store(history, _prepare(history, options, result, False, []), options, result)


def _prepare(
    history: History, options: SnapshotOptions, result: SnapshotResult, dry_run: bool, left_out: list[str]
) -> list[AppSnapshot]:
    """Return a job for each app that is there, and add the paths that the scans left out to `left_out`."""
    context, jobs = history.context, []
    running = cache(context.machine.processes)
    for app in options.apps:
        baseline = history.baseline(app)
        trees = _scan(history, app, baseline)
        left_out += (str(tree.root.path / path) for tree in trees for path in tree.left_out)
        had_files = any(app.name in manifest.tools for manifest in history.own)
        if had_files or any(tree.files or tree.unread or tree.too_large for tree in trees):
            state, waited = _decide(context, app, trees, running(), options, result, dry_run)
            if waited:
                running.cache_clear()
                trees = _scan(history, app, baseline)
            jobs.append(AppSnapshot(app, trees, state, baseline))
    if not jobs:
        raise NoSources(
            f"No chats were found under {context.machine.home}.",
            "`chatbak sources --all` shows where chatbak looked. Add other folders with "
            "`chatbak config set roots.TOOL FOLDER`.",
        )
    for job in jobs:
        files = job.files
        size = sum(file.size for file in files)
        result.tools[job.app.name] = {"state": job.state, "chats": None, "files": len(files), "bytes": size}
    result.estimated_bytes = sum(_estimate(job) for job in jobs if job.state != "skipped")
    context.reserve.require(context.repo_path, result.estimated_bytes)
    return jobs


def _scan(history: History, app: App, baseline: Baseline) -> list[LiveTree]:
    """Scan an app's roots. A large store that the last snapshot missed, but an older one has, is not new."""
    trees = scan(history.context, app, baseline.files)
    reported = {Store(s.root, s.path) for s in baseline.record.unknown} if baseline.record else set()
    large = {tree.store(path) for tree in trees for path in tree.too_large} - reported
    older = {}
    for manifest in history.covering(app.name) if large else ():
        with suppress(RepositoryDamaged):
            for entry in history.repository.files(manifest.tools[app.name]):
                if (store := Store(entry.root, entry.path)) in large:
                    older[store] = replace(entry, stamp=None)
    return scan(history.context, app, baseline.files | older) if older else trees


def _decide(
    context: Context,
    app: App,
    trees: list[LiveTree],
    running: Sequence[Process],
    options: SnapshotOptions,
    result: SnapshotResult,
    dry_run: bool,
) -> tuple[ToolState, bool]:
    """The state in which to take an app, and whether time passed in deciding."""

    def find(running: Sequence[Process]) -> list[OpenApp]:
        roots = [tree.root for tree in trees if tree.state == "present"]
        processes = processes_using(app, roots, running)
        return [OpenApp(app, processes)] if processes else []

    for found in find(running):
        choice = options.if_open if app.program.holds_chats_in_memory else "live"
        was_asked = choice == "ask" and options.ask is not None and not dry_run
        if choice == "ask":
            choice = options.ask(found) if was_asked and options.ask else "live"
        if choice == "fail":
            raise AppOpen(
                f"{found}.", f"{found.advice}, or use --if-open live to take a consistent copy anyway."
            )
        if choice == "wait":
            if not dry_run:
                wait_until_closed(context, lambda: find(context.machine.processes()))
            return "closed", True
        if choice == "live":
            context.progress.notice(f"{found}. Taking a consistent copy of what it has saved so far.")
            return "live", was_asked
        result.warnings.append(f"{found}, so it was skipped. {found.advice}, or use --if-open live.")
        result.partial = True
        return "skipped", False
    return "closed", False


def _estimate(job: AppSnapshot) -> int:
    raw = 0
    for tree in job.trees:
        for path, file in tree.files.items():
            if file.saved is None:
                before = job.baseline.files.get(tree.store(path))
                shared = min(before.blob.size, file.size) if before else file.size * tree.is_spare(path)
                raw += file.size - shared + shared // _NIGHTLY_SHARE
    return raw // _EXPECTED_RATIO


def _store(
    history: History, jobs: list[AppSnapshot], options: SnapshotOptions, result: SnapshotResult
) -> Manifest:
    context, repository, machine = history.context, history.repository, history.context.machine
    created = machine.now_ms()
    previous = next((manifest for manifest in reversed(history.own) if not manifest.is_imported), None)
    with repository.writer(context.reserve) as writer:
        with closing(Lister()) as lister:
            if not history.withheld:  # the second process would list what is on disk, and not what is stored
                for job in jobs:
                    job.list_ahead(lister)
            records = {job.app.name: job.store(history, writer, lister) for job in jobs}
        result.warnings += [warning for job in jobs for warning in job.warnings]
        result.unread_losses = [job.unread_loss for job in jobs if job.unread_loss]
        result.partial |= any(job.has_new_trouble for job in jobs)
        manifest = Manifest(
            id=new_id(),
            created=created,
            sequence=previous.sequence + 1 if previous else 1,
            host=Host(machine.host_id, machine.name, machine.os, str(machine.home)),
            tools=records,
            label=options.label,
            reason=options.reason,
            excludes=list(context.config.exclude),
            warnings=result.warnings,
            stored_bytes=writer.publish(),
        )
    inventory = count_and_commit(history, manifest)
    result.manifest, result.is_first, result.tools = manifest, previous is None, manifest.summary()["tools"]
    if previous:
        changes = changes_between(history.known_at(previous, records), inventory)
        result.changes = [
            c for c in changes if not (c.verdict.is_loss and history.is_dismissed(c.chat, c.snapshot))
        ]
    return manifest


def store_trees(
    history: History, writer: Writer, app: App, trees: list[LiveTree], result: SnapshotResult
) -> ToolRecord:
    """For folders that the app does not have in use."""
    job = AppSnapshot(app, trees)
    record = job.store(history, writer)
    result.warnings += job.warnings
    result.partial |= job.has_new_trouble
    return record


def count_and_commit(history: History, manifest: Manifest) -> Inventory:
    inventory = history.inventory(manifest, manifest.tools)
    echoes = Echoes(inventory.chats.values())
    manifest.chats.update(Counter(chat.tool for chat in inventory.chats.values() if chat not in echoes))
    history.repository.commit(manifest)
    return inventory
