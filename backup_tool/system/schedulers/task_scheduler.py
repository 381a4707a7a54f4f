"""Schedules the job on Windows."""

import subprocess
from html import escape
from pathlib import Path

from backup_tool.errors import ScheduleFailed
from backup_tool.system import durable
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler

_FILE = "task.xml"
# The defaults would skip a run on battery, and never make up for a missed one.
_TASK = """<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{description}</Description></RegistrationInfo>
  <Triggers>
    <CalendarTrigger>
      <Repetition><Interval>PT{step}M</Interval><Duration>P1D</Duration></Repetition>
      <StartBoundary>2026-01-01T00:{minute:02}:00</StartBoundary>
      <ScheduleByDay><DaysInterval>1</DaysInterval></ScheduleByDay>
    </CalendarTrigger>
  </Triggers>
  <Principals>
    <Principal id="Author">
      <LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <StartWhenAvailable>true</StartWhenAvailable>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT4H</ExecutionTimeLimit>
    <Priority>7</Priority>
  </Settings>
  <Actions Context="Author">
    <Exec><Command>"{program}"</Command><Arguments>{arguments}</Arguments></Exec>
  </Actions>
</Task>
"""


class TaskScheduler(Scheduler):
    """Installs the job as a task in Task Scheduler."""

    name, program = "task-scheduler", "schtasks"

    def files(self, job: Job) -> list[JobFile]:
        program, arguments = job.command[0], subprocess.list2cmdline(job.command[1:])
        for text in (program, arguments):
            if text.count("%") > 1:
                raise ScheduleFailed(
                    f"Task Scheduler would take a part of {text} for a %variable%.",
                    "Move chatbak and its settings to a folder with at most one % in its path.",
                )
        texts = {"description": job.description, "program": program, "arguments": arguments}
        task = _TASK.format(
            minute=job.minutes.start,
            step=job.minutes.step,
            **{name: escape(text, quote=False) for name, text in texts.items()},
        )
        return [JobFile(job.folder / _FILE, task, "utf-16")]

    def install(self, job: Job) -> None:
        self.files(job)[0].write()
        self.run_checked("/Create", "/TN", _name(), "/XML", str(job.folder / _FILE), "/F")

    def remove(self, job: Job) -> None:
        if self.has_job():
            self.run_checked("/Delete", "/TN", _name(), "/F")
        durable.remove(job.folder / _FILE)

    def has_job(self) -> bool:
        return self.run("/Query", "/TN", _name()).returncode == 0


def _name() -> str:
    """Return a name with the user's in it, because all users' tasks share one list."""
    return f"chatbak for {Path.home().name}"
