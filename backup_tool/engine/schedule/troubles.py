"""Whether backups are stale, failing or damaged."""

from collections.abc import Iterator
from dataclasses import dataclass

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.schedule.record import Record
from backup_tool.engine.schedule.schedule import Schedule
from backup_tool.errors import ScheduleFailed
from backup_tool.system.times import DAY_MS, HOUR_MS

STALE_AFTER = {"hour": 26 * HOUR_MS, "day": 50 * HOUR_MS, None: 7 * DAY_MS}  # a night asleep is no fault


@dataclass(frozen=True)
class Trouble:
    kind: str
    """`stale`, `failing` or `damaged`."""
    message: str


def troubles(context: Context, record: Record) -> Iterator[Trouble]:
    """What can be told from the record alone, cheaply enough for every command."""
    try:
        schedule = Schedule.load(context.schedule_path)
    except ScheduleFailed as error:
        schedule = None
        yield Trouble("failing", f"{error.message} {error.hint}")
    unreadable = (f"{path} could not be read." for paths in record.unreadable.values() for path in paths)
    pushing = record.push_failure if context.config.pushes_on_schedule else None
    failures = (record.failure, record.upkeep_failure, pushing, *unreadable)
    yield from (Trouble("failing", message) for message in failures if message)
    yield from (Trouble("damaged", f"{message} See `chatbak verify`.") for message in record.damage)
    limit = STALE_AFTER[
        schedule.timing.every if schedule and uses_this_repository(schedule, context) else None
    ]
    for app in select_apps(context.config.tools):
        last = record.successes.get(app.name)
        age = 0 if last is None else context.machine.now_ms() - last
        if age < -limit:  # or it would pass for fresh until that day came
            yield Trouble("stale", f"{app.title}'s last snapshot is dated in the future. Check the clock.")
        elif age > limit:
            since = f"for {age // DAY_MS} days" if age >= 2 * DAY_MS else f"for {age // HOUR_MS} hours"
            yield Trouble("stale", f"{app.title} has had no snapshot {since if last else 'yet'}.")


def uses_this_repository(schedule: Schedule | None, context: Context) -> bool:
    return schedule is not None and schedule.repo == str(context.repo_path)
