"""A launch agent on macOS."""

import plistlib
import time
from pathlib import Path

from backup_tool.system import durable
from backup_tool.system.machine import user_id
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler

_LABEL = "chatbak.snapshot"
_RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0)


class Launchd(Scheduler):
    name, program = "launchd", "launchctl"

    def files(self, job: Job) -> list[JobFile]:
        agent = {
            "Label": _LABEL,
            "ProgramArguments": list(job.command),
            "StartCalendarInterval": {"Minute": job.minute},
            "RunAtLoad": True,  # catches up after power-off, and makes macOS ask for access at once
            "ProcessType": "Background",
            "LowPriorityIO": True,
        }
        return [JobFile(_plist(), plistlib.dumps(agent).decode())]

    def install(self, job: Job) -> None:
        self.ask("bootout", f"{_domain()}/{_LABEL}")
        self.files(job)[0].write()
        bootstrap = ("bootstrap", _domain(), str(_plist()))
        for delay in _RETRY_DELAYS:  # bootout returns before the old job is gone
            if self.ask(*bootstrap).returncode == 0:
                return
            time.sleep(delay)
        self.tell(*bootstrap)

    def remove(self, job: Job) -> None:
        self.ask("bootout", f"{_domain()}/{_LABEL}")
        durable.remove(_plist())

    def has_job(self) -> bool:
        return self.ask("print", f"{_domain()}/{_LABEL}").returncode == 0


def _plist() -> Path:
    return Path.home() / f"Library/LaunchAgents/{_LABEL}.plist"


def _domain() -> str:
    return f"gui/{user_id()}"
