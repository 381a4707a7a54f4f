"""One run by the scheduler or a hook: snapshot if it is due, look after the repository, tell the user."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from logging.handlers import RotatingFileHandler
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.snapshot import SnapshotOptions, SnapshotResult, take_snapshot
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.diff import ChatChange, find_lost
from backup_tool.engine.history.history import History
from backup_tool.engine.offsite.link import remembered_address
from backup_tool.engine.offsite.push import PushOptions, push
from backup_tool.engine.retention.prune import prune
from backup_tool.engine.run_record import (
    RunRecord,
    note_prune,
    note_push,
    note_snapshot,
    note_verification,
)
from backup_tool.engine.schedule.alerts import announce, deliver_again, hidden_chats
from backup_tool.engine.schedule.schedule import installed_timing
from backup_tool.engine.verify.verify import Share, verify
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.not_understood import describe_too_large, recorded_in
from backup_tool.errors import ChatbakError, NoRepository, NoSpace, RepositoryBusy, WriteFailed, explained
from backup_tool.repo.lock import Access, locked
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system import durable
from backup_tool.system.disks import human_size
from backup_tool.system.jsontext import Json
from backup_tool.system.times import DAY_MS, HOUR_MS

LOG = "chatbak.log"
_LOG_BYTES, _OLD_LOGS = 1_000_000, 3
_BETWEEN_HOOKS_MS = 10 * 60_000
_DAYS_TO_READ_EVERY_BYTE = 30


@dataclass(frozen=True)
class Run:
    """The result of one unattended run."""

    snapshot: SnapshotResult | None = None
    """None if none was due, or if it failed."""
    failure: ChatbakError | None = None
    alert: str | None = None

    def to_json(self) -> Json:
        return {"snapshot": self.snapshot.to_json() if self.snapshot else None, "alert": self.alert}


def run(context: Context, *, after_chat: bool = False) -> Run:
    """Do whatever is due. `after_chat` says that an app's hook has started this, and not the scheduler."""
    timing, record = installed_timing(context.schedule_path), RunRecord.load(context)
    deliver_again(context, record)
    last, now = record.last_success(context), context.machine.now_ms()
    is_due = _has_passed(_BETWEEN_HOOKS_MS, last, now) if after_chat else timing.is_due(last, now)
    # Snapshots by hand or by a hook can keep one from ever falling due, and the upkeep must still be done.
    needs_upkeep = not after_chat and _has_passed(DAY_MS + HOUR_MS, record.read_back, now)
    if is_due or (needs_upkeep and Repository.exists(context.repo_path)):
        # The next firing makes up for a run that meets another.
        with suppress(RepositoryBusy), _lock_and_log(context) as log:
            return _work(context, log, is_due=is_due, after_chat=after_chat)
    return Run()


def report_failure(context: Context, error: ChatbakError) -> None:
    """Log and announce the failure of a run that could not even begin."""
    with suppress(RepositoryBusy), _lock_and_log(context) as log:
        announce(context, log, _note_failure(context, log, error), [], None)


def _work(context: Context, log: logging.Logger, *, is_due: bool, after_chat: bool) -> Run:
    snapshot = None
    try:
        if not Repository.exists(context.repo_path):
            hint = "Connect its drive. If it is gone for good, run `chatbak schedule install` again."
            raise NoRepository(f"The repository {context.repo_path} is not there.", hint)
        if is_due:
            reason = "hook" if after_chat else "scheduled"
            options = SnapshotOptions(select_apps(context.config.tools), if_open="live", reason=reason)
            snapshot = take_snapshot(context, options, may_create=False)
        latest, inventory, losses = _find_losses(context)
    except RepositoryBusy:
        raise
    except Exception as error:  # nobody is watching, so even a bug has to reach the user
        failure = explained(error, may_quote=False)
        faults = _note_failure(context, log, failure) | _recorded_faults(context)
        return Run(snapshot, failure, announce(context, log, faults, [], None))
    if is_due:
        note_snapshot(context, latest)
        chats, size = sum(latest.chats.values()), human_size(latest.stored_bytes)
        log.info("Snapshot %s: %d chats, %s added, %d lost.", latest.short_id, chats, size, len(losses))
        for warning in latest.warnings:
            log.warning("%s", warning)
    if not after_chat:
        _upkeep(context, log)
    if context.config.pushes_on_schedule:
        _push(context, log)
    messages = (*_faults_in(latest), *(snapshot.unread_losses if snapshot else ()))
    faults = {text: text for text in messages} | _new_formats_in(latest) | _recorded_faults(context)
    findings = hidden_chats(context) if is_due else None
    return Run(snapshot, alert=announce(context, log, faults, losses, inventory, findings))


def _find_losses(context: Context) -> tuple[Manifest, Inventory, list[ChatChange]]:
    """Return the latest snapshot, its chats, and the chats that are lost in it."""
    with context.repository(Access.READ) as repository:
        history = History(context, repository)
        history.require_snapshots()
        latest = history.manifests[-1]
        inventory = history.inventory(latest, latest.tools)
        return latest, inventory, find_lost(history.good_copies(history.manifests, latest.tools), inventory)


def _recorded_faults(context: Context) -> dict[str, str]:
    """Return what the last push, check and prune left unresolved."""
    record = RunRecord.load(context)
    faults = {"push": record.push_failure} if record.push_failure else {}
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


def _note_failure(context: Context, log: logging.Logger, failure: ChatbakError) -> dict[str, str]:
    """Log and record that the snapshot failed, and return that as a fault to announce."""
    message = f"The snapshot failed. {failure.message} {failure.hint}".strip()
    log.error("%s", message)
    replace(RunRecord.load(context), failure=message).save(context)
    return {failure.code: message}


def _upkeep(context: Context, log: logging.Logger) -> None:
    """Read back a share of the repository every day, and prune it every week."""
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
        if context.config.prunes_on_schedule and _has_passed(7 * DAY_MS - 4 * HOUR_MS, record.pruned, now):
            with context.repository(Access.EXCLUSIVE) as repository:
                pruning = prune(context, repository, context.config.policy, unattended=True)
            log.info("Pruned %d snapshots and %s.", len(pruning.removed), human_size(pruning.freed_bytes))
            note_prune(context)
    except RepositoryBusy:
        log.info("The repository is in use, so its upkeep waits for the next run.")
    except Exception as error:
        message = f"The repository's upkeep failed. {explained(error, may_quote=False).message}"
        log.error("%s", message)
        replace(RunRecord.load(context), upkeep_failure=message).save(context)


def _push(context: Context, log: logging.Logger) -> None:
    try:
        if remembered_address(context):
            pushed = push(context, PushOptions())
            log.info("Pushed %d files, %s.", pushed.files, human_size(pushed.bytes))
            note_push(context)
    except RepositoryBusy:
        log.info("The repository is in use, so the push waits for the next run.")
    except Exception as error:
        failure = explained(error, may_quote=False)
        message = f"The push failed. {failure.message} {failure.hint}".strip()
        note_push(context, message)
        log.error("%s", message)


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
    """Keep other runs out, and open the log. It gets counts, ids and paths, but never a title or message."""
    log = logging.Logger("chatbak")
    handler = _QuietHandler(
        context.run_folder / LOG, "a", _LOG_BYTES, _OLD_LOGS, "utf-8", delay=True, errors="replace"
    )
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    with ExitStack() as stack:
        with suppress(NoSpace, WriteFailed):  # this lock only saves a second alert
            durable.make_folders(context.run_folder)
            stack.enter_context(locked(context.run_folder / "lock", Access.WRITE))
        with closing(handler):
            yield log
