"""Schedules the job on Linux."""

import os
from pathlib import Path

from backup_tool.system import durable
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler

_TIMER = "chatbak.timer"
_SERVICE_UNIT = """[Unit]
Description={description}

[Service]
Type=oneshot
ExecStart=:/usr/bin/env {command}
SuccessExitStatus=3
Nice=10
IOSchedulingClass=best-effort
IOSchedulingPriority=7
TimeoutStartSec=4h
"""
_TIMER_UNIT = """[Unit]
Description={description}

[Timer]
OnCalendar=*-*-* *:{minutes}:00
Persistent=true

[Install]
WantedBy=timers.target
"""


class Systemd(Scheduler):
    """Installs the job as a systemd user timer."""

    name, program = "systemd", "systemctl"

    def files(self, job: Job) -> list[JobFile]:
        # Through `env`, since systemd refuses a program whose path holds a quote. The colon turns off `$`.
        fields = {
            "description": job.description,
            "minutes": ",".join(f"{minute:02}" for minute in job.minutes),
            "command": " ".join(map(_quote, job.command)),
        }
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd/user"
        return [
            JobFile(folder / "chatbak.service", _SERVICE_UNIT.format_map(fields)),
            JobFile(folder / _TIMER, _TIMER_UNIT.format_map(fields)),
        ]

    def install(self, job: Job) -> None:
        for file in self.files(job):
            file.write()
        self.run_checked("--user", "daemon-reload")
        self.run_checked("--user", "enable", "--now", _TIMER)

    def remove(self, job: Job) -> None:
        self.run("--user", "disable", "--now", _TIMER)
        self.run("--user", "clean", "--what=state", _TIMER)
        for path in filter(None, (file.path for file in self.files(job))):
            durable.remove(path)
        self.run("--user", "daemon-reload")

    def has_job(self) -> bool:
        return self.run("--user", "is-enabled", _TIMER).returncode == 0

    def is_available(self) -> bool:
        return self.run("--user", "list-timers").returncode == 0


def _quote(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
