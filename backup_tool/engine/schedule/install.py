"""Installs and removes the schedule: its settings file, the OS's job, and the apps' hooks."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.engine.schedule import age_limits, hooks
from backup_tool.engine.schedule.schedule import NO_SCHEDULER, Every, Schedule, Timing
from backup_tool.engine.schedule.variables import folder_variables
from backup_tool.errors import ChatbakError, ScheduleFailed
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.schedulers import SCHEDULERS, scheduler_for
from backup_tool.system.schedulers.scheduler import JobFile

_MINUTES_BETWEEN_RUNS = 5
_THROW_AWAY = re.compile(
    r"/uv/(?:cache/)?(?:archive|environments)-v\d|/pipx/\.?cache/|/\.?caches?/pipx/", re.IGNORECASE
)


@dataclass(frozen=True)
class Installation:
    """The schedule that was installed or removed, or that a dry run would install."""

    schedule: Schedule | None
    """None if there were only edits to take back."""
    command: tuple[str, ...]
    files: list[JobFile]
    """The scheduler's files. The apps' settings are not among them, as they may hold keys."""
    applied: bool
    warnings: list[str]
    notes: list[str] = field(default_factory=list)
    """What follows from each age limit that was put back."""

    def to_json(self) -> Json:
        return {
            "schedule": self.schedule.to_json() if self.schedule else None,
            "command": list(self.command),
            "files": [
                {"path": str(file.path) if file.path else None, "text": file.text} for file in self.files
            ],
            "applied": self.applied,
            "notes": self.notes,
            "warnings": self.warnings,
        }


def install(
    context: Context,
    every: Every,
    at: str | None,
    scheduler_name: str | None,
    *,
    with_hooks: bool,
    dry_run: bool,
) -> Installation:
    """Install the schedule in place of any earlier one. `at` is a time of day as the user typed it."""
    machine, path, earlier = context.machine, context.schedule_path, None
    with suppress(ScheduleFailed):  # a damaged one is simply replaced
        earlier = Schedule.load(path)
    # A minute of its own, so that machines which share a disk do not all start at once.
    timing = Timing(every, minute=int(machine.host_id, 16) % 60)
    scheduler = (
        SCHEDULERS[scheduler_name] if scheduler_name else scheduler_for(machine.os, has_hooks=with_hooks)
    )
    schedule = Schedule(
        replace(Timing.parse(every, at) if at else timing, wakes_every=_MINUTES_BETWEEN_RUNS),
        scheduler.name,
        _interpreter(),
        str(context.repo_path),
        str(context.config_path),
        str(machine.home) if machine.any_layout else None,
        _variables(machine),
    )
    job = schedule.job(path)
    if bad := next((word for word in job.command if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", word)), None):
        raise ScheduleFailed(f"No scheduler can run a path such as {bad!r}.", "Move it to a plainer folder.")
    files = scheduler.files(job)  # before any write, as it refuses a path that the scheduler would garble
    warnings = scheduler.doubts(job)
    hook, may_have_hooks = (*job.command, "--hook"), set(earlier.hooks if earlier else ())
    if not dry_run:
        access = Access.READ if Repository.exists(context.repo_path) else Access.WRITE
        with context.repository(access, create=True):  # no scheduled run ever creates one
            pass
        if with_hooks:  # recorded before they are added, so that an interrupted run can be taken back
            may_have_hooks.update(hooks.add(context, hook, [], dry_run=True))
        _replace_schedule(path, replace(schedule, hooks=tuple(sorted(may_have_hooks))), earlier)
    if with_hooks:
        schedule = replace(schedule, hooks=hooks.add(context, hook, warnings, dry_run=dry_run))
    if not dry_run:
        hooks.remove(may_have_hooks - set(schedule.hooks), warnings)
        schedule.save(path)
    return Installation(schedule, job.command, files, not dry_run, list(dict.fromkeys(warnings)))


def install_or_keep(context: Context, *, dry_run: bool) -> tuple[Installation, ScheduleFailed | None]:
    """Install the schedule with hooks, at the time and with the scheduler of any earlier one.

    If the scheduler refuses a first job, install only the hooks, and return its refusal too.
    """
    earlier = None
    with suppress(ScheduleFailed):
        earlier = Schedule.load(context.schedule_path)
    every: Every = earlier.timing.every if earlier else "day"
    at = f"{earlier.timing.hour}:{earlier.timing.minute:02}" if earlier else None
    # A scheduler that is out of reach, as over SSH, still has its job.
    name = earlier.scheduler if earlier and earlier.scheduler != NO_SCHEDULER else None
    try:
        return install(context, every, at, name, with_hooks=True, dry_run=dry_run), None
    except ScheduleFailed as error:
        if name:  # its job must not make way for none
            raise
        return install(context, every, at, NO_SCHEDULER, with_hooks=True, dry_run=dry_run), error


def _replace_schedule(path: Path, schedule: Schedule, earlier: Schedule | None) -> None:
    """Save the schedule and install its job. If that fails, put the earlier one back."""
    job, scheduler = schedule.job(path), SCHEDULERS[schedule.scheduler]
    schedule.save(path)
    try:
        require_that_it_starts(job.command)
        try:
            scheduler.install(job)
        except ChatbakError:
            with suppress(ChatbakError):  # leave neither half a job nor none where there was one
                if earlier and earlier.scheduler == scheduler.name:
                    scheduler.install(earlier.job(path))
                else:
                    scheduler.remove(job)
            raise
    except ChatbakError:
        if earlier:
            earlier.save(path)
        else:
            durable.remove(path)
        raise
    if earlier and earlier.scheduler != scheduler.name:
        SCHEDULERS[earlier.scheduler].remove(earlier.job(path))


def remove(context: Context) -> Installation | None:
    """Remove the job, and take back the edits to the apps' settings. Return None if there were neither."""
    path, schedule = context.schedule_path, Schedule.load(context.schedule_path)
    warnings: list[str] = []
    if schedule:
        SCHEDULERS[schedule.scheduler].remove(schedule.job(path))
        hooks.remove(schedule.hooks, warnings)
        durable.remove(path)
    notes = age_limits.put_back(context, warnings)
    if not (schedule or notes or warnings):
        return None
    command = schedule.job(path).command if schedule else ()
    return Installation(schedule, command, [], True, list(dict.fromkeys(warnings)), notes)


def require_that_it_starts(command: tuple[str, ...]) -> None:
    """Try the scheduled command with as bare an environment as a scheduler gives it."""
    # Python on Windows cannot do without SYSTEMROOT.
    bare = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    fault = None
    try:
        done = subprocess.run([*command, "--check"], env=bare, capture_output=True, timeout=120, check=False)
        if done.returncode:
            last_lines = done.stderr.decode(errors="replace").splitlines()[-2:]
            fault = " ".join(last_lines) or f"exit code {done.returncode}"
    except (OSError, subprocess.TimeoutExpired) as error:
        fault = str(error)
    if fault:
        raise ScheduleFailed(
            f"The scheduled command, which uses {command[0]}, does not start: {fault}",
            "Install chatbak with `pipx install`, and run `chatbak setup` again.",
        )


def _interpreter() -> str:
    """Return Python's path unresolved, as the link is what ties it to its virtual environment."""
    python = Path(sys.executable)
    if _THROW_AWAY.search(python.as_posix()):
        raise ScheduleFailed(
            f"{python} is in a cache that can be emptied at any time.",
            "Install chatbak with `pipx install` or `uv tool install`, and run this again.",
        )
    windowless = python.with_name("pythonw.exe")
    return str(windowless if windowless.exists() else python)


def _variables(machine: Machine) -> dict[str, str | None]:
    """Return the environment that a run needs. PATH is for the alert's command."""
    basics = {"HOME": str(Path.home())} | {name: os.environ.get(name) for name in ("USERPROFILE", "PATH")}
    return folder_variables(machine) | basics
