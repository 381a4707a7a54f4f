"""Schedules the job on a Linux without systemd."""

import os
import re
import shlex

from backup_tool.errors import ScheduleFailed
from backup_tool.system.machine import Machine
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler, failure

_BEGIN, _END = "# BEGIN chatbak", "# END chatbak"
# Only whole blocks of ours: if someone has edited one apart, the lines around it are not ours to drop.
_BLOCK = re.compile(rf"^{_BEGIN}.*\n(?:.*backup_tool.*\n)?(?:{_END}.*\n)?".encode(), re.MULTILINE)
_NONE_YET = re.compile(rb"no crontab|no such file", re.IGNORECASE)


class Cron(Scheduler):
    """Installs the job as a marked block in the user's crontab."""

    name, program = "cron", "crontab"

    def files(self, job: Job) -> list[JobFile]:
        if any("\\" in word for word in job.command):
            raise ScheduleFailed(
                f"cron cannot run a command with a backslash in it: {shlex.join(job.command)}",
                "Move chatbak and its settings to a folder without one.",
            )
        command = shlex.join(job.command).replace("%", "\\%")  # cron ends the command at a bare one
        line = f"{','.join(map(str, job.minutes))} * * * * nice -n 10 {command} >/dev/null 2>&1"
        return [JobFile(None, f"{_BEGIN}: {job.description}\n{line}\n{_END}\n")]

    def install(self, job: Job) -> None:
        (block,) = self.files(job)
        self.run_checked("-", stdin=_BLOCK.sub(b"", self._table()) + os.fsencode(block.text))

    def remove(self, job: Job) -> None:
        if self.is_available() and _BLOCK.search(table := self._table()):
            self.run_checked("-", stdin=_BLOCK.sub(b"", table))

    def has_job(self) -> bool:
        return bool(re.search(rb"(?m)^[^#\n].*backup_tool schedule run", self.run("-l").stdout))

    def is_running(self, machine: Machine) -> bool:
        """Look for the daemon, since a container or WSL often has `crontab` without it."""
        return any("cron" in process.name.lower() for process in machine.processes())

    def _table(self) -> bytes:
        answer = self.run("-l")
        # Taking any other failure for an empty table would wipe the user's jobs.
        if answer.returncode and (answer.returncode != 1 or not _NONE_YET.search(answer.stderr)):
            raise failure(answer)
        return answer.stdout if answer.stdout.endswith(b"\n") or not answer.stdout else answer.stdout + b"\n"
