"""Schedules the job on macOS."""

import os
import plistlib
import re
from collections import deque
from contextlib import suppress
from pathlib import Path

from backup_tool.errors import ScheduleFailed
from backup_tool.system import durable
from backup_tool.system.machine import user_id
from backup_tool.system.retry import retry
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler

_LABEL = "chatbak.snapshot"
_RETRY_DELAYS = (0.5, 1.0, 2.0, 4.0)
_GUARDED = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents", "Library/CloudStorage")
_DENIAL = re.compile("Operation not permitted|No module named")
_MOVE_IT = (
    "Allow Python that folder in System Settings, under Privacy & Security, or install chatbak with "
    "`pipx install` and run `chatbak setup` again."
)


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
            "MaterializeDatalessFiles": True,  # without it, a file that iCloud has evicted cannot be read
            "StandardErrorPath": str(_error_log(job)),
        }
        return [JobFile(_plist(), plistlib.dumps(agent).decode())]

    def install(self, job: Job) -> None:
        self.run("bootout", f"{_domain()}/{_LABEL}")
        durable.remove(_error_log(job))
        self.files(job)[0].write()
        # bootout returns before the old job is gone
        retry(lambda: self.run_checked("bootstrap", _domain(), str(_plist())), ScheduleFailed, _RETRY_DELAYS)

    def remove(self, job: Job) -> None:
        self.run("bootout", f"{_domain()}/{_LABEL}")
        durable.remove(_plist())
        durable.remove(_error_log(job))

    def has_job(self) -> bool:
        return self.run("print", f"{_domain()}/{_LABEL}").returncode == 0

    def doubts(self, job: Job) -> list[str]:
        """Name a folder of the program's that macOS guards. A trial from a terminal does not show that."""
        program = (Path(job.command[0]), Path(job.command[0]).resolve(), Path(__file__).resolve())
        return [
            f"chatbak runs from {folder}, which macOS may deny to the scheduled job. {_MOVE_IT}"
            for folder in (Path("/Volumes"), *(Path.home() / name for name in _GUARDED))
            if any(path.is_relative_to(folder) for path in program)
        ]

    def require_not_denied(self, job: Job, last_start: int) -> None:
        with suppress(OSError), _error_log(job).open(encoding="utf-8", errors="replace") as log:
            denials = [line.strip() for line in deque(log, maxlen=30) if _DENIAL.search(line)]
            if denials and os.fstat(log.fileno()).st_mtime * 1000 > last_start:
                raise ScheduleFailed(f"macOS does not let the scheduled job work: {denials[-1]}", _MOVE_IT)


def _error_log(job: Job) -> Path:
    return job.folder / "launchd.log"


def _plist() -> Path:
    return Path.home() / f"Library/LaunchAgents/{_LABEL}.plist"


def _domain() -> str:
    return f"gui/{user_id()}"
