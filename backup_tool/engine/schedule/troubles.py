"""Finds the problems that show without opening the repository, cheaply enough for every command."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.schedule.schedule import NO_SCHEDULER, Schedule
from backup_tool.errors import ChatbakError, ScheduleFailed
from backup_tool.system.plaintext import in_words
from backup_tool.system.times import DAY_MS, HOUR_MS

STALE_AFTER = {"hour": 26 * HOUR_MS, "day": 50 * HOUR_MS, None: 7 * DAY_MS}  # a night asleep is no fault


@dataclass(frozen=True)
class Trouble:
    """A reason why the backups need attention."""

    kind: Literal["stale", "failing", "damaged"]
    message: str

    @classmethod
    def of(cls, error: ChatbakError) -> "Trouble":
        return cls("failing", error.message_and_hint)


def troubles(context: Context, record: RunRecord) -> Iterator[Trouble]:
    try:
        schedule = Schedule.load(context.schedule_path)
    except ScheduleFailed as error:
        schedule = None
        yield Trouble.of(error)
    unreadable = (f"{path} could not be read." for paths in record.unreadable.values() for path in paths)
    pushing = record.push_failure if context.config.pushes_on_schedule else None
    failures = (record.failure, record.upkeep_failure, pushing, record.sync_failure, *unreadable)
    yield from (Trouble("failing", message) for message in failures if message)
    yield from (Trouble("damaged", f"{message} See `chatbak verify`.") for message in record.damage)
    is_timed = uses_this_repository(schedule, context) and schedule and schedule.scheduler != NO_SCHEDULER
    every = schedule.timing.every if schedule and is_timed else None
    limit, stale = STALE_AFTER[every], defaultdict(list)
    for app in select_apps(context.config.tools):
        last = record.successes.get(app.name)
        age = 0 if last is None else context.machine.now_ms() - last
        if age < -limit:  # or it would pass for fresh until that day came
            yield Trouble("stale", f"{app.title}'s last snapshot is dated in the future. Check the clock.")
        elif age > limit:
            since = f"for {age // DAY_MS} days" if age >= 2 * DAY_MS else f"for {age // HOUR_MS} hours"
            stale[since if last else "yet"].append(app.title)
    for since, titles in stale.items():
        subject = f"{in_words(titles)} {'has' if len(titles) == 1 else 'have'}"
        yield Trouble("stale", f"{subject} had no snapshot {since}. Run `chatbak snapshot`.")


def uses_this_repository(schedule: Schedule | None, context: Context) -> bool:
    return schedule is not None and schedule.repo == str(context.repo_path)
