"""Taking a snapshot."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

from backup_tool.apps.app import App, Reading
from backup_tool.apps.chat import Chat
from backup_tool.config import IfOpen
from backup_tool.engine.capture import Capture
from backup_tool.engine.catalogue import read_catalogue, store_catalogue, with_stored_outline
from backup_tool.engine.context import Context
from backup_tool.engine.diff import ChatChange, changes_between
from backup_tool.engine.history import Baseline, History
from backup_tool.engine.inventory import Echoes, Inventory
from backup_tool.engine.live import LiveTree, scan
from backup_tool.engine.open_apps import OpenApp, processes_using, wait_until_closed
from backup_tool.engine.stored import StoredTree, entry_of
from backup_tool.engine.survey import is_unchanged, not_understood, reader_failed, trouble_in
from backup_tool.errors import AppOpen, NoSources, NoSpace, WriteFailed
from backup_tool.repo.manifest import Host, Manifest, ToolRecord, ToolState
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository, new_id
from backup_tool.repo.writer import Writer
from backup_tool.system.jsontext import Json
from backup_tool.system.lock import Access
from backup_tool.system.processes import Process
from backup_tool.system.sqlite_live import Scratch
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


@dataclass
class _Job:
    app: App
    state: ToolState
    baseline: Baseline
    trees: list[LiveTree]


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
        jobs = _prepare(history, options, result, dry_run)
        if not dry_run:
            if repository is None:  # it is only made once there is something to put in it
                history = History(context, stack.enter_context(context.repository(Access.WRITE, create=True)))
            _store(history, jobs, options, result)
    return result


def snapshot_under_lock(history: History, options: SnapshotOptions) -> Manifest:
    result = SnapshotResult()
    return _store(history, _prepare(history, options, result, dry_run=False), options, result)


def _prepare(history: History, options: SnapshotOptions, result: SnapshotResult, dry_run: bool) -> list[_Job]:
    context, jobs = history.context, []
    running = cache(context.machine.processes)
    for app in options.apps:
        baseline = history.baseline(app)
        trees = scan(context, app, baseline.files)
        had_files = any(app.name in manifest.tools for manifest in history.own)
        if had_files or any(tree.files or tree.unread for tree in trees):
            state, waited = _decide(context, app, trees, running(), options, result, dry_run)
            if waited:
                running.cache_clear()
            jobs.append(_Job(app, state, baseline, scan(context, app, baseline.files) if waited else trees))
    if not jobs:
        raise NoSources(
            f"No chats were found under {context.machine.home}.",
            "`chatbak sources --all` shows where chatbak looked. Add other folders with "
            "`chatbak config set roots.TOOL FOLDER`.",
        )
    for job in jobs:
        files = [file for tree in job.trees for file in tree.files.values()]
        size = sum(file.size for file in files)
        result.tools[job.app.name] = {"state": job.state, "chats": None, "files": len(files), "bytes": size}
    result.estimated_bytes = sum(_estimate(job) for job in jobs if job.state != "skipped")
    context.reserve.require(context.repo_path, result.estimated_bytes)
    return jobs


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
        choice = options.if_open if app.holds_chats_in_memory else "live"
        was_asked = choice == "ask" and options.ask is not None and not dry_run
        if was_asked and options.ask:
            choice = options.ask(found)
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


def _estimate(job: _Job) -> int:
    raw = 0
    for tree in job.trees:
        for path, file in tree.files.items():
            if file.saved is None:
                before = job.baseline.files.get(tree.store(path))
                shared = min(before.blob.size, file.size) if before else file.size * tree.is_spare(path)
                raw += file.size - shared + shared // _NIGHTLY_SHARE
    return raw // _EXPECTED_RATIO


def _store(history: History, jobs: list[_Job], options: SnapshotOptions, result: SnapshotResult) -> Manifest:
    context, repository, machine = history.context, history.repository, history.context.machine
    created = machine.now_ms()
    previous = next((manifest for manifest in reversed(history.own) if not manifest.is_imported), None)
    with repository.writer(context.reserve) as writer:
        records = {job.app.name: _store_app(history, writer, job, result) for job in jobs}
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


def count_and_commit(history: History, manifest: Manifest) -> Inventory:
    inventory = history.inventory(manifest, manifest.tools)
    echoes = Echoes(inventory.chats.values())
    manifest.chats.update(Counter(chat.tool for chat in inventory.chats.values() if chat not in echoes))
    history.repository.commit(manifest)
    return inventory


def store_trees(
    history: History, writer: Writer, app: App, trees: list[LiveTree], result: SnapshotResult
) -> ToolRecord:
    """For folders that the app does not have in use."""
    return _store_app(history, writer, _Job(app, "closed", Baseline(), trees), result)


def _store_app(history: History, writer: Writer, job: _Job, result: SnapshotResult) -> ToolRecord:
    if job.state == "skipped":
        return ToolRecord("skipped")
    context, repository = history.context, history.repository
    if unchanged := _unchanged_record(job, repository.reader):
        _report_trouble(job, result)
        return unchanged
    with ExitStack() as open_databases:
        scratch = Scratch(repository.staging, context.reserve)
        capture = Capture(writer, repository.reader, scratch, job.baseline.files, open_databases)
        total = sum(f.size for tree in job.trees for f in tree.files.values() if not capture.reusable(f))
        with context.progress.stage(f"Copying {job.app.title}", total) as advance:
            for tree in job.trees:
                capture.add_tree(tree, advance)
            writer.flush()
        with context.progress.stage(f"Listing {job.app.title}'s chats"):
            chats, reading = _list_chats(history, writer, job, capture, result)
    current = {entry.blob.digest for entry in capture.entries.values()}
    writer.images.forget(
        e.blob for e in job.baseline.files.values() if e.health and e.blob.digest not in current
    )
    record = ToolRecord(
        job.state,
        roots=tuple(tree.record() for tree in job.trees),
        files=writer.store_records(entry.to_json() for entry in capture.entries.values()),
        file_count=len(capture.entries),
        size=sum(entry.blob.size for entry in capture.entries.values()),
        catalogue=None if chats is None else store_catalogue(chats, writer),
        chats=len(chats or ()),
        reader=job.app.reader_version,
        not_understood=tuple(reading.not_understood),
    )
    result.warnings += [*capture.warnings, *map(not_understood, reading.not_understood)]
    _report_trouble(job, result)
    return record


def _unchanged_record(job: _Job, reader: Reader) -> ToolRecord | None:
    """The last snapshot's record, if not one file has changed and all that it refers to is still there."""
    record, files = job.baseline.record, [file for tree in job.trees for file in tree.files.values()]
    if not (record and record.files and record.catalogue and is_unchanged(job.trees, job.baseline)):
        return None
    if not all(file.saved and reader.has(file.saved.blob) for file in files):
        return None
    roots = tuple(tree.record() for tree in job.trees)
    is_intact = reader.has(record.files) and reader.has(record.catalogue)
    return replace(record, state=job.state) if is_intact and roots == record.roots else None


def _list_chats(
    history: History,
    writer: Writer,
    job: _Job,
    capture: Capture,
    result: SnapshotResult,
    *,
    shortcuts: bool = True,
) -> tuple[list[Chat] | None, Reading]:
    """Read the catalogue from the bytes that were stored. If that fails, they are stored all the same."""
    reader, reading = history.repository.reader, Reading(job.baseline.chats, thorough=True)
    view = [
        StoredTree(reader, t.root, t.record(), (e for e in capture.entries.values() if e.root == t.root.key))
        for t in job.trees
    ]
    if is_unchanged(view, job.baseline):
        return list(job.baseline.chats.values()), reading
    for tree in view if shortcuts else ():
        tree.still_open = {store: source.connection for store, source in capture.still_open.items()}
        copied = (entry_of(file) for file in tree.files.values())
        tree.on_disk = {entry.path: entry.stamp for entry in copied if entry.stamp and entry.method == "file"}
    try:
        chats = read_catalogue(job.app, view, reading, lambda chat: with_stored_outline(chat, writer, reader))
    except (NoSpace, WriteFailed):
        raise
    except Exception as error:
        result.warnings.append(f"{reader_failed(job.app, error)} Its files are stored all the same.")
        result.partial = True
        return None, replace(reading, not_understood=[])
    at_rest = all(source.still_consistent() for source in capture.still_open.values())
    if shortcuts and not (at_rest and all(tree.read_what_was_stored() for tree in view)):
        # The app woke up, so only the stored bytes are sure to match.
        return _list_chats(history, writer, job, capture, result, shortcuts=False)
    for live, stored in zip(job.trees, view, strict=True):
        live.corrupt = stored.corrupt | live.corrupt
        live.unread = {p: why for p, why in stored.unread.items() if p not in live.links} | live.unread
    return chats, reading


def _report_trouble(job: _Job, result: SnapshotResult) -> None:
    earlier = {root.key: root for root in job.baseline.record.roots} if job.baseline.record else {}
    for tree in job.trees:
        before = earlier.get(tree.root.key)
        old_trouble = {*before.unread, *before.corrupt} if before else set()
        result.warnings += trouble_in(tree)
        result.warnings += [
            f"{tree.root.path / path} is a link, and was not followed."
            for path in tree.links
            if path not in old_trouble
        ]
        result.partial |= any(not tree.is_spare(path) for path in {*tree.unread, *tree.corrupt} - old_trouble)
        had_files = any(store.root == tree.root.key for store in job.baseline.files)
        if had_files and tree.state != "present":
            meaning = "is gone" if tree.state == "absent" else "cannot be reached. Is its drive connected?"
            result.warnings.append(f"{tree.root.path} {meaning}{'.' if tree.state == 'absent' else ''}")
            result.partial = True
