"""Schedules the job on macOS."""

import plistlib
from pathlib import Path

from backup_tool.errors import ScheduleFailed
from backup_tool.system import durable
from backup_tool.system.machine import user_id
from backup_tool.system.retry import retry
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler

_LABEL = "chatbak.snapshot"
_RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0)


class Launchd(Scheduler):
    """Installs the job as a launch agent."""

    name, program = "launchd", "launchctl"

    def files(self, job: Job) -> list[JobFile]:
        agent = {
            "Label": _LABEL,
            "ProgramArguments": list(job.command),
            "StartCalendarInterval": [{"Minute": minute} for minute in job.minutes],
            "RunAtLoad": True,  # catches up after power-off, and makes macOS ask for access at once
            "ProcessType": "Background",
            "LowPriorityIO": True,
        }
        return [JobFile(_plist(), plistlib.dumps(agent).decode())]

    def install(self, job: Job) -> None:
        self.run("bootout", f"{_domain()}/{_LABEL}")
        self.files(job)[0].write()
        # bootout returns before the old job is gone
        retry(lambda: self.run_checked("bootstrap", _domain(), str(_plist())), ScheduleFailed, _RETRY_DELAYS)

    def remove(self, job: Job) -> None:
        self.run("bootout", f"{_domain()}/{_LABEL}")
        durable.remove(_plist())

    def has_job(self) -> bool:
        return self.run("print", f"{_domain()}/{_LABEL}").returncode == 0


def _plist() -> Path:
    return Path.home() / f"Library/LaunchAgents/{_LABEL}.plist"


def _domain() -> str:
    return f"gui/{user_id()}"
