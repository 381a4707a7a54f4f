"""The installed schedule: when snapshots are due, and the paths and variables that a run needs."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from backup_tool.config import Config, default_repo_path
from backup_tool.errors import BadUsage, RepositoryDamaged, ScheduleFailed
from backup_tool.repo.documents import read_record, write_record
from backup_tool.repo.repository import Repository
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_ms

if TYPE_CHECKING:  # every command imports this module, and few of them need the schedulers
    from backup_tool.system.schedulers.scheduler import Job

Every = Literal["day", "hour"]
NO_SCHEDULER = "none"
"""The scheduler of a schedule whose runs only the apps' hooks start."""


@dataclass(frozen=True)
class Timing:
    """When full snapshots fall due, and how often the OS starts a run. Its fields are stored data."""

    every: Every = "day"
    hour: int = 4
    """The hour in local time. Clocks change between 1 and 4, when a time can be skipped or come twice."""
    minute: int = 0
    wakes_every: int = 60
    """The minutes between two runs. Those that find no full snapshot due take a quick one."""

    @classmethod
    def parse(cls, every: Every, at: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,2})?(?:[:.h]([0-5][0-9]))?\s*([ap]m)?", at.strip().lower())
        if not match or not (match[1] or match[2]) or int(match[1] or 0) > (12 if match[3] else 23):
            raise BadUsage(f"{at} is not a time of day.", "Write it like 04:30.")
        hour = int(match[1] or 0)
        if match[3] == "am":
            hour %= 12
        elif match[3] == "pm":
            hour = hour % 12 + 12
        return cls(every, hour, int(match[2] or 0))

    def __str__(self) -> str:
        quick = f"changed chats every {self.wakes_every} minutes"
        if self.every == "hour":
            return f"{quick}, and everything every hour at :{self.minute:02}"
        return f"{quick}, and everything every day at {self.hour:02}:{self.minute:02}"

    @property
    def seconds_between_runs(self) -> int:
        return self.wakes_every * 60

    def last_due(self, now: int) -> int:
        """Return the most recent moment at which a snapshot fell due."""
        wall = time.localtime(now // 1000)
        if self.every == "hour":  # counted back, since an hour on the wall clock can come twice
            return (now // 1000 - wall.tm_sec - (wall.tm_min - self.minute) % 60 * 60) * 1000
        moment = datetime(*wall[:5])  # noqa: DTZ001 - days are counted on the wall clock
        due = moment.replace(hour=self.hour, minute=self.minute)
        return min(now, to_ms((due if due <= moment else due - timedelta(days=1)).astimezone()))

    def is_due(self, last_success: int | None, now: int) -> bool:
        """Say whether a snapshot is due. A last success in the future shows a wrong clock, so one is."""
        return last_success is None or not self.last_due(now) <= last_success <= now

    def next_run(self, last_success: int | None, now: int) -> int:
        """Return when the next full snapshot is taken."""
        firing = Timing("hour", minute=self.minute).last_due(now)
        while firing <= now or not self.is_due(last_success, firing):
            firing += self.wakes_every * 60_000
        return firing


@dataclass(frozen=True)
class Schedule:
    """All that a scheduled run needs to know, since it gets no shell profile. Its fields are stored data."""

    timing: Timing
    scheduler: str
    python: str
    repo: str
    config: str
    home: str | None = None
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """The environment variables as they were at the install, with None for one that was not set."""
    hooks: tuple[str, ...] = ()
    """The settings files that hooks were added to."""

    def job(self, path: Path) -> "Job":
        from backup_tool.system.schedulers.scheduler import Job

        # -P keeps the working folder, which for a hook is someone's project, off the import path.
        command = (self.python, "-P", "-m", "backup_tool", "schedule", "run", str(path))
        minutes = range(self.timing.minute % self.timing.wakes_every, 60, self.timing.wakes_every)
        return Job(command, minutes, f"Snapshots of AI chats: {self.timing}", path.parent)

    def to_json(self) -> Json:
        return asdict(self) | {"hooks": list(self.hooks)}

    def save(self, path: Path) -> None:
        write_record(path, self)

    @classmethod
    def load(cls, path: Path) -> Self | None:
        if not os.path.exists(path):
            return None
        try:
            return read_record(cls, path)
        except RepositoryDamaged as error:
            raise ScheduleFailed(error.message, "Run `chatbak setup` again.") from error


def installed_timing(schedule_path: Path) -> Timing:
    """Return the timing of the installed schedule, or else the default."""
    schedule = Schedule.load(schedule_path)
    return schedule.timing if schedule else Timing()


def implied_repo(config: Config, schedule_path: Path) -> Path:
    """Return the repository to use if none is named: the configured, default or else scheduled one."""
    if config.repo or Repository.exists(default_repo_path()):
        return config.repo or default_repo_path()
    with suppress(ScheduleFailed):
        if schedule := Schedule.load(schedule_path):
            return Path(schedule.repo)
    return default_repo_path()
