"""The push and the sync of an unattended run.

Snapshots go on while either waits for its destination. They wait only while a sync writes on this machine.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.link import backlog, remembered_address
from backup_tool.engine.offsite.push import PushOptions, push
from backup_tool.engine.schedule.schedule import Schedule, installed_timing
from backup_tool.engine.sync.state import SyncState
from backup_tool.errors import AppOpen, RepositoryBusy, ScheduleFailed, TargetChanged, explained
from backup_tool.repo.lock import Access
from backup_tool.system.disks import human_size
from backup_tool.system.programs import start_detached


@dataclass(frozen=True)
class Failures:
    """Why the last push failed and why the last sync did, or None for each that worked."""

    push: str | None
    sync: str | None


def transfer(context: Context, log: logging.Logger, before: Failures, *, after_full: bool) -> Failures:
    """Push and sync as far as the user has asked for it. One that is not tried keeps its earlier failure."""
    push_failure = before.push
    with _standing_in_for_the_scheduler(context):
        if context.config.pushes_on_schedule:
            push_failure = _push(context, log, before.push, even_if_sent=after_full or bool(before.push))
        return Failures(push=push_failure, sync=_sync(context, log, before.sync))


@contextmanager
def _standing_in_for_the_scheduler(context: Context) -> Iterator[None]:
    """Keep starting runs during the block, since most schedulers start none while their last one goes on."""
    has_ended, timing = threading.Event(), installed_timing(context.schedule_path)

    def start_runs() -> None:
        while not has_ended.wait(timing.seconds_between_runs):
            with suppress(ScheduleFailed, OSError):
                if schedule := Schedule.load(context.schedule_path):
                    start_detached(schedule.job(context.schedule_path).command).wait()

    stand_in = threading.Thread(target=start_runs)
    stand_in.start()
    try:
        yield
    finally:
        has_ended.set()
        stand_in.join()


def _push(context: Context, log: logging.Logger, failure: str | None, *, even_if_sent: bool) -> str | None:
    try:
        if remembered_address(context) and (even_if_sent or _has_unsent_snapshots(context)):
            pushed = push(context, PushOptions())
            log.info("Pushed %d files, %s.", pushed.files, human_size(pushed.bytes))
            return None
    except RepositoryBusy:
        log.info("The repository is in use, so the push waits for the next run.")
    except Exception as error:
        failure = f"The push failed. {explained(error, may_quote=False).message_and_hint}"
        log.error("%s", failure)
    return failure


def _sync(context: Context, log: logging.Logger, failure: str | None) -> str | None:
    """Sync if the user has opted in. The chats of an open app wait for a later round."""
    try:
        if SyncState.load(context).is_scheduled:
            from backup_tool.engine.sync.sync import SyncOptions, sync  # slow to import, and rarely needed
            from backup_tool.engine.write.plan import Approval

            outcomes = sync(context, SyncOptions(), Approval()).plan.chats
            left = sum(outcome.falls_short for outcome in outcomes)
            log.info("Synced: %d chats merged, %d left.", len(outcomes) - left, left)
            return None
    except (RepositoryBusy, AppOpen, TargetChanged):
        log.info("The repository or an app is in use, so the sync waits for the next run.")
    except Exception as error:
        failure = f"The sync failed. {explained(error, may_quote=False).message_and_hint}"
        log.error("%s", failure)
    return failure


def _has_unsent_snapshots(context: Context) -> bool:
    with context.repository(Access.READ) as repository:
        unsent = backlog(context, repository)
    return bool(unsent and unsent.snapshots)
