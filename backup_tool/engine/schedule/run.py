"""One run by the scheduler or a hook: snapshot if it is due, look after the repository, tell the user."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from logging.handlers import RotatingFileHandler
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.config import load_config
from backup_tool.engine.backup.snapshot import SnapshotOptions, SnapshotResult, take_snapshot
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.diff import ChatChange, find_lost
from backup_tool.engine.history.history import History
from backup_tool.engine.retention.prune import prune
from backup_tool.engine.run_record import (
    RunRecord,
    note_prune,
    note_snapshot,
    note_verification,
)
from backup_tool.engine.schedule.alerts import announce, deliver_again, hidden_chats
from backup_tool.engine.schedule.schedule import installed_timing
from backup_tool.engine.schedule.transfers import Failures, transfer
from backup_tool.engine.verify.verify import Share, verify
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.not_understood import describe_too_large, recorded_in
from backup_tool.errors import (
    ChatbakError,
    NoRepository,
    NoSpace,
    RepositoryBusy,
    WriteFailed,
    explained,
)
from backup_tool.repo.lock import Access, locked
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system import durable
from backup_tool.system.disks import human_size
from backup_tool.system.jsontext import Json
from backup_tool.system.times import DAY_MS, HOUR_MS
from backup_tool.system.watch import stamp_of

LOG = "chatbak.log"
_LOG_BYTES, _OLD_LOGS = 1_000_000, 3
_BETWEEN_HOOKS_MS, _RETRY_MS = 20_000, 2000
_ROUND_MS = HOUR_MS - 30_000  # a scheduler is not punctual to the second
_DAYS_TO_READ_EVERY_BYTE = 30


@dataclass(frozen=True)
class Run:
    """The result of one unattended run."""

    snapshot: SnapshotResult | None = None
    """None if nothing had changed, or if it failed."""
    failure: ChatbakError | None = None
    alert: str | None = None
    watch: Path | None = None
    """While this watch holds, no run has anything to do before the time `idle_until`."""
    idle_until: int = 0
    was_round: bool = False
    """Whether it did the hourly work, which a push and a sync follow."""

    def to_json(self) -> Json:
        return {"snapshot": self.snapshot.to_json() if self.snapshot else None, "alert": self.alert}


def run(context: Context, *, after_chat: bool = False) -> Run:
    """Do whatever is due. `after_chat` says that an app's hook has started this, and not the scheduler."""
    result = _run_in_turn(context) if after_chat else _run_if_free(context)
    if not result.was_round:
        return result
    if after_chat:  # a project may have been ignored during the wait
        context = replace(context, config=load_config(context.config_path))
    manifest = result.snapshot.manifest if result.snapshot else None
    watched = stamp_of(context.watch_path)
    alert = _transfer_unlocked(context, after_full=bool(manifest and not manifest.is_quick))
    if stamp_of(context.watch_path) != watched:  # by a snapshot in which nobody has looked for losses
        result = replace(result, watch=None)
    return replace(result, alert=" ".join(filter(None, (result.alert, alert))) or None)


def _transfer_unlocked(context: Context, *, after_full: bool) -> str | None:
    """Push and sync beside any other run. Take the lock only to record and announce what has changed."""
    record = RunRecord.load(context)
    before = Failures(push=record.push_failure, sync=record.sync_failure)
    with _log(context) as log:
        failures = transfer(context, log, before, after_full=after_full)
    while failures != before:
        with suppress(RepositoryBusy), _lock_and_log(context) as log:
            record = RunRecord.load(context)  # another run may have news of the other transfer
            if failures.push != before.push:
                record = replace(record, push_failure=failures.push)
            if failures.sync != before.sync:
                record = replace(record, sync_failure=failures.sync)
            record.save(context)
            return announce(context, log, _recorded_faults(context), [], None)
        time.sleep(_RETRY_MS / 1000)
    return None


def _run_if_free(context: Context) -> Run:
    # The next firing makes up for a run that meets another.
    with suppress(RepositoryBusy), _lock_and_log(context) as log:
        return _work(context, log, "scheduled")
    return Run()


def _run_in_turn(context: Context) -> Run:
    """Wait out a recent snapshot and any other run, and then run. One process waits for all the hooks."""
    last, now = RunRecord.load(context).last_quick, context.machine.now_ms()
    pause = _BETWEEN_HOOKS_MS - (now - last) if last and not _has_passed(_BETWEEN_HOOKS_MS, last, now) else 0
    while True:
        with ExitStack() as waiting:
            try:
                waiting.enter_context(_locked(context, "waiting"))
            except RepositoryBusy:
                return Run()  # its holder has yet to look at the disk
            time.sleep(pause / 1000)
            with suppress(RepositoryBusy), _lock_and_log(context) as log:
                waiting.close()
                # A project may have been ignored during the wait.
                return _work(replace(context, config=load_config(context.config_path)), log, "hook")
        pause = _RETRY_MS


def report_failure(context: Context, error: ChatbakError) -> None:
    """Log and announce the failure of a run that could not even begin."""
    with suppress(RepositoryBusy), _lock_and_log(context) as log:
        _announce_failure(context, log, error)


def _work(context: Context, log: logging.Logger, reason: str) -> Run:
    """Take a full snapshot if one is due, and else a quick one. What can wait is done in an hourly round."""
    timing, record = installed_timing(context.schedule_path), RunRecord.load(context)
    now = context.machine.now_ms()
    is_due = timing.is_due(record.last_success(context), now)
    # A full snapshot that has failed waits for the next round, and quick ones go on meanwhile.
    is_round = _has_passed(_ROUND_MS, record.last_round, now) or (is_due and not record.failure)
    is_full, last_round = is_due and is_round, now if is_round else record.last_round or now
    if is_round:
        deliver_again(context, record)
    snapshot, seen = None, None
    try:
        snapshot = _take(context, log, reason, is_full=is_full)
        if is_round or _needs_a_look(snapshot, record):
            seen = _find_losses(context)
    except RepositoryBusy:
        raise
    except Exception as error:  # nobody is watching, so even a bug has to reach the user
        replace(RunRecord.load(context), last_round=last_round).save(context)
        failure = explained(error, may_quote=False)
        return Run(snapshot, failure, _announce_failure(context, log, failure))
    if record.failure and not is_due:
        replace(RunRecord.load(context), failure=None).save(context)
    # Snapshots by hand can keep one from ever falling due, and the upkeep must still be done.
    if is_full or (is_round and _has_passed(DAY_MS + HOUR_MS, record.read_back, now)):
        _upkeep(context, log)
    alert = None
    if seen:
        latest, inventory, losses = seen
        messages = (*_faults_in(latest), *(snapshot.unread_losses if snapshot else ()))
        faults = {text: text for text in messages} | _new_formats_in(latest) | _recorded_faults(context)
        findings = hidden_chats(context) if is_full else None
        alert = announce(context, log, faults, losses, inventory, findings, forgets_faults=is_round)
    record = replace(RunRecord.load(context), has_news=False, last_round=last_round)
    record.save(context)
    idle_until = min(last_round + _ROUND_MS, timing.next_run(record.last_success(context), now))
    return Run(snapshot, alert=alert, watch=context.watch_path, idle_until=idle_until, was_round=is_round)


def _take(context: Context, log: logging.Logger, reason: str, *, is_full: bool) -> SnapshotResult | None:
    """Take a snapshot and log it. Return None if a quick one finds nothing new."""
    if not Repository.exists(context.repo_path):
        hint = "Connect its drive. If it is gone for good, run `chatbak setup` again."
        raise NoRepository(f"The repository {context.repo_path} is not there.", hint)
    options = SnapshotOptions(
        select_apps(context.config.tools), if_open="live", reason=reason, quick=not is_full
    )
    snapshot = take_snapshot(context, options, may_create=False)
    if (manifest := snapshot.manifest) is None:
        return None
    note_snapshot(context, manifest, looked_for=options.apps)
    kind, chats = "Quick snapshot" if manifest.is_quick else "Snapshot", sum(manifest.chats.values())
    log.info("%s %s: %d chats, %s added.", kind, manifest.short_id, chats, human_size(manifest.stored_bytes))
    for warning in manifest.warnings:
        log.warning("%s", warning)
    return snapshot


def _needs_a_look(snapshot: SnapshotResult | None, record: RunRecord) -> bool:
    """Say whether an alert may be due, or a loss or fault that was announced may have been mended."""
    if record.has_news or record.failure:
        return True
    if snapshot is None:
        return False
    announced = {name.partition(" ")[0] for name in record.announced}
    changes = snapshot.changes
    return bool(snapshot.warnings) or any(c.verdict.is_loss or str(c.chat.key) in announced for c in changes)


def _find_losses(context: Context) -> tuple[Manifest, Inventory, list[ChatChange]]:
    """Return a snapshot with each tool's latest record, its chats, and those that are lost."""
    with context.repository(Access.READ) as repository:
        history = History(context, repository)
        history.require_snapshots()
        wanted = {app.name for app in select_apps(context.config.tools)}
        taken = (manifest.tools.items() for manifest in history.manifests if not manifest.is_imported)
        tools = {
            tool: record for records in taken for tool, record in records if tool in wanted and record.files
        }
        now = history.as_last_seen(history.manifests, tools)
        losses = find_lost(history.good_copies(history.manifests, tools), now)
        return replace(history.manifests[-1], tools=tools), now, losses


def _recorded_faults(context: Context) -> dict[str, str]:
    """Return what the last snapshot, push, sync, check and prune left unresolved."""
    record = RunRecord.load(context)
    failures = {record.failure_code: record.failure, "push": record.push_failure, "sync": record.sync_failure}
    faults = {name: text for name, text in failures.items() if text}
    return faults | {text: text for text in (*record.damage, record.upkeep_failure) if text}


def _faults_in(manifest: Manifest) -> Iterator[str]:
    for tool, record in manifest.tools.items():
        if record.files and not record.catalogue:
            yield f"The chats of {tool} are stored, but could not be listed."
        yield from describe_too_large(tool, Path(manifest.host.home), record.unknown)
        for root in record.roots:
            folder = Path(manifest.host.home, root.key)
            yield from (f"{folder / path} is corrupt." for path in root.corrupt)
            yield from (f"{folder / path} is not backed up." for path in root.unread)
            if root.state == "unreachable":
                yield f"{folder} cannot be reached."


def _new_formats_in(manifest: Manifest) -> dict[str, str]:
    """Return a message for each kind of store that was not understood. Those of one tool are the same."""
    return {
        store.kind: (
            f"{APPS[tool].title} has content in a format that this version of chatbak cannot read. "
            "It is saved, and an upgrade may help."
        )
        for tool, record in manifest.tools.items()
        if tool in APPS
        for store in recorded_in(Path(manifest.host.home), record)
    }


def _announce_failure(context: Context, log: logging.Logger, failure: ChatbakError) -> str | None:
    message = f"The snapshot failed. {failure.message_and_hint}"
    log.error("%s", message)
    replace(RunRecord.load(context), failure=message, failure_code=failure.code).save(context)
    # A full disk can keep the failure out of the record.
    return announce(context, log, _recorded_faults(context) | {failure.code: message}, [], None)


def _upkeep(context: Context, log: logging.Logger) -> None:
    """Read back a share of the repository every day. Prune it every week, or daily for quick snapshots."""
    record, now = RunRecord.load(context), context.machine.now_ms()
    try:
        # Checking comes first, so that no damaged copy is taken to stand in for a good one.
        if _has_passed(DAY_MS - 4 * HOUR_MS, record.read_back, now):
            days = min(max(now - (record.read_back or now), DAY_MS) / DAY_MS, _DAYS_TO_READ_EVERY_BYTE)
            share = Share(record.read_back_through, days / _DAYS_TO_READ_EVERY_BYTE)
            with context.repository(Access.READ) as repository:
                found = verify(repository, context.progress, share=share)
                note_verification(context, found)
            log.info("Checked the repository: %d problems.", len(found.problems))
        interval = DAY_MS if (record.last_quick or 0) > (record.pruned or 0) else 7 * DAY_MS
        if context.config.prunes_on_schedule and _has_passed(interval - 4 * HOUR_MS, record.pruned, now):
            with context.repository(Access.EXCLUSIVE) as repository:
                pruning = prune(context, repository, context.config.policy, unattended=True)
            log.info("Pruned %d snapshots and %s.", len(pruning.removed), human_size(pruning.freed_bytes))
            note_prune(context)
            if pruning.removed:
                _find_losses(context)  # this fills the caches again, so that no user waits for that
    except RepositoryBusy:
        log.info("The repository is in use, so its upkeep waits for the next run.")
    except Exception as error:
        message = f"The repository's upkeep failed. {explained(error, may_quote=False).message}"
        log.error("%s", message)
        replace(RunRecord.load(context), upkeep_failure=message).save(context)


def _has_passed(interval: int, since: int | None, now: int) -> bool:
    return since is None or not 0 <= now - since < interval


class _QuietHandler(RotatingFileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802 - logging chooses the name
        """Do nothing, as a log that cannot be written must not stop the alert."""

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def _lock_and_log(context: Context) -> Iterator[logging.Logger]:
    """Keep other runs out, and open the log."""
    with _locked(context, "lock"), _log(context) as log:
        yield log


@contextmanager
def _log(context: Context) -> Iterator[logging.Logger]:
    """Open the log. It gets counts, ids and paths, but never a title or message."""
    log = logging.Logger("chatbak")
    handler = _QuietHandler(
        context.run_folder / LOG, "a", _LOG_BYTES, _OLD_LOGS, "utf-8", delay=True, errors="replace"
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    with closing(handler):
        yield log


def _locked(context: Context, name: str) -> ExitStack:
    with suppress(NoSpace, WriteFailed):  # these locks only save a second alert or run
        durable.make_folders(context.run_folder)
        return locked(context.run_folder / name, Access.WRITE)
    return ExitStack()
