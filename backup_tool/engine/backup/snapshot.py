"""Taking a snapshot: scan each app's folders, store each app, and commit the manifest last."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

from backup_tool.config import IfOpen
from backup_tool.engine.backup.app_snapshot import AppScan, store_app
from backup_tool.engine.backup.rereading import reread_old_snapshots
from backup_tool.engine.backup.watching import Watcher
from backup_tool.engine.context import Context, select_apps, with_companions
from backup_tool.engine.history.diff import ChatChange, changes_between
from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.open_apps import OpenApp, processes_using, wait_until_closed
from backup_tool.engine.views.excludes import describe_mistakes
from backup_tool.engine.views.inventory import Inventory, count_chats
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.engine.views.read_ahead import ReadAhead
from backup_tool.engine.views.stored import store_of, with_files_of
from backup_tool.errors import AppOpen, ChatbakError, NoSources
from backup_tool.model.app import App
from backup_tool.model.chat import Store
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import QUICK, Host, Manifest, ToolState
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system.jsontext import Json
from backup_tool.system.processes import Process
from backup_tool.system.times import to_iso

AskIfOpen = Callable[[OpenApp], Literal["live", "wait", "skip", "fail"]]

_EXPECTED_RATIO = 4  # chats compress about 6 to 1; the reserve is checked again at every write
_NIGHTLY_SHARE = 100  # about one page in this many of a database changes in a day


@dataclass(frozen=True)
class SnapshotOptions:
    """Which apps to take, what to do about one that is open, and how to label the snapshot."""

    apps: Sequence[App]
    label: str | None = None
    if_open: IfOpen = "ask"
    ask: AskIfOpen | None = None
    """Puts the question for `if_open="ask"`. Without it, an open app is copied live."""
    reason: str = "manual"
    quick: bool = False
    """Store only what hints show to have changed, live. The first snapshot of a host is always full."""
    overwritten: Sequence[tuple[str, str]] = ()
    """As in a `Manifest`."""


@dataclass(frozen=True)
class SnapshotResult:
    """What a snapshot stored, or would store, and what has happened to the chats since the last one."""

    manifest: Manifest | None = None
    """None for a dry run, if none was due, or if a quick one found nothing new."""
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
    watch: Path | None = None
    """While this watch holds, a quick snapshot has nothing to store."""

    def to_json(self) -> Json:
        manifest = self.manifest
        return {
            "id": manifest.id if manifest else None,
            "created": to_iso(manifest.created if manifest else None),
            "stored_bytes": manifest.stored_bytes if manifest else 0,
            "estimated_bytes": self.estimated_bytes,
            "dry_run": manifest is None and self.was_due,
            "due": self.was_due,
            "tools": self.tools,
            "changes": [change.to_json() for change in self.changes],
            "warnings": self.warnings,
        }


@dataclass(frozen=True)
class _Plan:
    """What a snapshot is about to store."""

    scans: list[AppScan]
    preview: SnapshotResult
    """The result of a dry run."""
    excluded: list[str]
    """The full paths that the scans left out."""
    trees: dict[str, list[LiveTree]]
    """By tool, also of the apps that have no files, but not of those that are skipped."""


def take_snapshot(
    context: Context, options: SnapshotOptions, *, dry_run: bool = False, may_create: bool = True
) -> SnapshotResult:
    """Take a snapshot under the lock. No repository is created until there is something to store."""
    with ExitStack() as stack:
        if dry_run or (may_create and not Repository.exists(context.repo_path)):
            repository = stack.enter_context(context.repository_if_any())
        else:
            repository = stack.enter_context(context.repository(Access.WRITE))
        history = History(context, repository)
        if not any(not manifest.is_imported for manifest in history.own):
            options = replace(options, quick=False)
        watcher = Watcher(history.context, trusts_the_last=options.quick)
        plan = _plan(history, replace(options, apps=watcher.changed_among(options.apps)), dry_run=dry_run)
        if repository is None and not dry_run:
            history = History(context, stack.enter_context(context.repository(Access.WRITE, create=True)))
        result = plan.preview if dry_run else _store(history, plan, options)
        full = None if options.quick else result.manifest
        news = list(reread_old_snapshots(history, full)) if full else []
        if not dry_run:
            watcher.save(plan.trees)
        mistakes = [] if options.quick else _mistakes_in_excludes(history, options, plan, result.manifest)
    return replace(result, warnings=[*result.warnings, *news, *mistakes], watch=context.watch_path)


def snapshot_under_lock(history: History, options: SnapshotOptions) -> Manifest:
    """Take a snapshot for a command that holds the repository's write lock already."""
    manifest = _store(history, _plan(history, options, dry_run=False), options).manifest
    assert manifest
    return manifest


def _plan(history: History, options: SnapshotOptions, *, dry_run: bool) -> _Plan:
    """Scan the apps, deal with those that are open, and check that there is room."""
    context = history.context
    scans: list[AppScan] = []
    excluded: list[str] = []
    skipped: list[str] = []
    scanned: dict[str, list[LiveTree]] = {}
    running = cache(context.machine.processes)
    for app in options.apps:
        baseline = history.baseline(app, quick=options.quick)
        trees = scanned[app.name] = _scan(history, app, baseline)
        excluded += (str(tree.root.path / path) for tree in trees for path in tree.left_out)
        had_files = any(app.name in manifest.tools for manifest in history.own)
        if not (had_files or any(tree.files or tree.unread or tree.too_large for tree in trees)):
            continue
        state: ToolState = "closed"
        if options.quick:
            state = "live"
        elif open_app := _find_open(app, trees, running()):
            state, has_waited = _deal_with(open_app, context, trees, options, dry_run=dry_run)
            if state == "skipped":
                skipped.append(f"{open_app}, so it was skipped. {open_app.advice}, or use --if-open live.")
                del scanned[app.name]
            if has_waited:
                running.cache_clear()
                trees = scanned[app.name] = _scan(history, app, baseline)
        scans.append(AppScan(app, trees, state, baseline))
    if not (scans or options.quick):
        raise NoSources(
            f"No chats were found under {context.machine.home}.",
            "`chatbak sources --all` shows where chatbak looked. Add other folders with "
            "`chatbak config set roots.TOOL FOLDER`.",
        )
    estimate = sum(_estimate(each) for each in scans if each.state != "skipped")
    if not options.quick:  # the estimate is that of a whole day, and each write checks the reserve anyway
        context.reserve.require(context.repo_path, estimate)
    tools = {each.app.name: _summary(each) for each in scans}
    preview = SnapshotResult(tools=tools, warnings=skipped, estimated_bytes=estimate, partial=bool(skipped))
    return _Plan(scans, preview, excluded, scanned)


def _store(history: History, plan: _Plan, options: SnapshotOptions) -> SnapshotResult:
    """Store the apps, commit the manifest, and compare the chats with those of the last snapshot."""
    context, repository, machine = history.context, history.repository, history.context.machine
    created = machine.now_ms()
    taken = [manifest for manifest in history.own if not manifest.is_imported]
    records, troubles = {}, []
    new = {
        each.app.name: each.trees
        for each in plan.scans
        if not each.baseline.record and each.state != "skipped"
    }
    with (
        repository.writer(context.reserve) as writer,
        ReadAhead({} if options.quick or history.withheld else new) as ahead,
    ):
        for each in plan.scans:
            record, trouble = store_app(history, writer, each, ahead, quick=options.quick)
            troubles.append(trouble)
            if record:
                records[each.app.name] = record
        stored_bytes = writer.publish() if records else 0
    warnings = [*plan.preview.warnings, *(text for trouble in troubles for text in trouble.warnings)]
    if not records:
        return SnapshotResult(warnings=warnings, is_first=False, was_due=False)
    manifest = Manifest(
        id=new_id(),
        created=created,
        sequence=taken[-1].sequence + 1 if taken else 1,
        host=Host(machine.host_id, machine.name, machine.os, str(machine.home)),
        tools=records,
        label=options.label,
        reason=QUICK if options.quick else options.reason,
        excludes=list(context.config.exclude),
        warnings=warnings,
        stored_bytes=stored_bytes,
        overwritten=list(options.overwritten),
    )
    compare = _compare_quick if options.quick else _compare_full
    inventory, changes = compare(history, taken, manifest)
    counts = count_chats(inventory.chats.values())
    manifest = replace(manifest, chats={tool: count for tool, count in counts.items() if tool in records})
    repository.commit(manifest)
    with suppress(ChatbakError):  # the next snapshot tries again
        history.withheld.left_out.forget(inventory.chats.values())
    return SnapshotResult(
        manifest,
        tools=manifest.summary()["tools"],
        changes=[c for c in changes if not (c.verdict.is_loss and history.is_dismissed(c.chat, c.snapshot))],
        warnings=warnings,
        estimated_bytes=plan.preview.estimated_bytes,
        is_first=not taken,
        partial=plan.preview.partial or any(trouble.is_new for trouble in troubles),
        unread_losses=[trouble.unread_loss for trouble in troubles if trouble.unread_loss],
    )


def _compare_full(
    history: History, taken: list[Manifest], new: Manifest
) -> tuple[Inventory, list[ChatChange]]:
    """Return a snapshot's chats, and what happened since the last full one or was lost since."""
    inventory, full = history.inventory(new, new.tools), [each for each in taken if not each.is_quick]
    changes = changes_between(history.known_at(full[-1], new.tools), inventory) if full else []
    if taken and taken[-1].is_quick:
        since = changes_between(history.known_at(taken[-1], new.tools), inventory)
        losses = {change.chat.key: change for change in since if change.verdict.is_loss}
        changes = [*losses.values(), *(change for change in changes if change.chat.key not in losses)]
    return inventory, changes


def _compare_quick(
    history: History, taken: list[Manifest], new: Manifest
) -> tuple[Inventory, list[ChatChange]]:
    """Return the chats that a quick snapshot found, and what happened since the snapshot before it."""
    tools = [app.name for app in with_companions(select_apps(new.tools))]
    last = {tool: manifest for tool in tools for manifest in with_files_of(tool, taken)}
    before, after = history.as_last_seen(taken, tools), history.as_last_seen([*taken, new], tools)
    return after, changes_between(
        {k: SavedChat(chat, last[k.tool]) for k, chat in before.chats.items()}, after
    )


def _scan(history: History, app: App, baseline: Baseline) -> list[LiveTree]:
    """Scan an app's roots. A large store that the last snapshot missed, but an older one has, is not new."""
    trees = scan(history.context, app, baseline.files)
    reported = {Store(s.root, s.path) for s in baseline.record.unknown} if baseline.record else set()
    large = {tree.store(path) for tree in trees for path in tree.too_large} - reported
    if not large:
        return trees
    stored = (entry for entry in history.every_file(app.name) if store_of(entry) in large)
    older = {store_of(entry): replace(entry, stamp=None) for entry in stored}
    return scan(history.context, app, baseline.files | older) if older else trees


def _find_open(app: App, trees: list[LiveTree], running: Sequence[Process]) -> OpenApp | None:
    roots = [tree.root for tree in trees if tree.state == "present"]
    processes = processes_using(app, roots, running)
    return OpenApp(app, processes) if processes else None


def _deal_with(
    open_app: OpenApp, context: Context, trees: list[LiveTree], options: SnapshotOptions, *, dry_run: bool
) -> tuple[ToolState, bool]:
    """Return the state in which to take an open app, and whether time has passed since it was scanned."""

    def still_open() -> list[OpenApp]:
        found = _find_open(open_app.app, trees, context.machine.processes())
        return [found] if found else []

    choice = options.if_open if open_app.app.program.holds_chats_in_memory else "live"
    was_asked = False
    if choice == "ask" and options.ask and not dry_run:
        choice, was_asked = options.ask(open_app), True
    if choice == "fail":
        raise AppOpen(
            f"{open_app}.", f"{open_app.advice}, or use --if-open live to take a consistent copy anyway."
        )
    if choice == "skip":
        return "skipped", False
    if choice == "wait":
        if not dry_run:
            wait_until_closed(context, still_open)
        return "closed", True
    context.progress.notice(f"{open_app}. Taking a consistent copy of what it has saved so far.")
    return "live", was_asked


def _estimate(app_scan: AppScan) -> int:
    """Return roughly how many bytes an app will add to the repository."""
    new_bytes = 0
    for tree in app_scan.trees:
        for path, file in tree.files.items():
            if file.saved:
                continue
            if before := app_scan.baseline.files.get(tree.store(path)):
                shared = min(before.blob.size, file.size)
            else:  # a spare copy has most of its pages in common with the main database
                shared = file.size if tree.is_spare(path) else 0
            new_bytes += file.size - shared + shared // _NIGHTLY_SHARE
    return new_bytes // _EXPECTED_RATIO


def _summary(app_scan: AppScan) -> Json:
    sizes = [file.size for file in app_scan.files]
    return {"state": app_scan.state, "chats": None, "files": len(sizes), "bytes": sum(sizes)}


def _mistakes_in_excludes(
    history: History, options: SnapshotOptions, plan: _Plan, taken: Manifest | None
) -> list[str]:
    """Return warnings about the `exclude` patterns. Only a snapshot of every app can tell an unused one."""
    config = history.context.config
    if not config.exclude or len(options.apps) < len(select_apps(config.tools)):
        return []
    latest = taken or next((each for each in reversed(history.own) if not each.is_quick), None)
    chats = history.inventory(latest, latest.tools).chats.values() if latest else ()
    projects = {chat.project for chat in chats if chat.project}
    return list(describe_mistakes(config.exclude, plan.excluded, projects))
