"""Installing and removing the schedule."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.engine.schedule import hooks
from backup_tool.engine.schedule.schedule import Every, Schedule, Timing
from backup_tool.engine.schedule.variables import folder_variables
from backup_tool.errors import ChatbakError, ScheduleFailed
from backup_tool.repo.lock import Access
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.schedulers import SCHEDULERS, scheduler_for
from backup_tool.system.schedulers.scheduler import Job, JobFile, Scheduler

_THROW_AWAY = re.compile(
    r"/uv/(?:cache/)?(?:archive|environments)-v\d|/pipx/\.?cache/|/\.?caches?/pipx/", re.IGNORECASE
)


@dataclass
class Installation:
    schedule: Schedule
    command: tuple[str, ...]
    files: list[JobFile]
    applied: bool = False
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> Json:
        files = [{"path": file.path and str(file.path), "text": file.text} for file in self.files]
        outcome = {"files": files, "applied": self.applied, "warnings": self.warnings}
        return {"schedule": self.schedule.to_json(), "command": list(self.command)} | outcome


def install(
    context: Context,
    every: Every,
    at: str | None,
    scheduler_name: str | None,
    *,
    with_hooks: bool,
    dry_run: bool,
) -> Installation:
    machine, path, earlier = context.machine, context.schedule_path, _installed(context)
    # A minute of its own, so that machines which share a disk do not all start at once.
    timing = Timing(every, minute=int(machine.host_id, 16) % 60)
    scheduler = SCHEDULERS[scheduler_name] if scheduler_name else scheduler_for(machine.os)
    schedule = Schedule(
        Timing.parse(every, at) if at else timing,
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
    result = Installation(schedule, job.command, scheduler.files(job))
    edits = list(hooks.additions(context, (*job.command, "--hook"), result.warnings)) if with_hooks else []
    result.schedule = replace(schedule, hooks=tuple(str(edit.path) for edit in edits))
    result.files += edits
    if dry_run:
        return result

    with context.repository(Access.READ, create=True):  # no scheduled run ever creates one
        pass
    result.schedule.save(path)
    try:
        require_that_it_starts(job.command)
        _replace_job(
            scheduler, job, earlier.job(path) if earlier and earlier.scheduler == scheduler.name else None
        )
    except ChatbakError:
        earlier.save(path) if earlier else durable.remove(path)
        raise
    if earlier and earlier.scheduler != scheduler.name:
        SCHEDULERS[earlier.scheduler].remove(earlier.job(path))
    dropped = set(earlier.hooks if earlier else ()) - set(result.schedule.hooks)
    for edit in (*edits, *hooks.removals(map(Path, dropped), result.warnings)):
        hooks.write(edit)
    result.applied = True
    return result


def _replace_job(scheduler: Scheduler, job: Job, earlier: Job | None) -> None:
    try:
        scheduler.install(job)
    except ChatbakError:
        with suppress(ChatbakError):  # leave neither half a job nor none where there was one
            scheduler.install(earlier) if earlier else scheduler.remove(job)
        raise


def remove(context: Context) -> Installation | None:
    path, schedule = context.schedule_path, Schedule.load(context.schedule_path)
    if schedule is None:
        return None
    job = schedule.job(path)
    result = Installation(schedule, job.command, [], applied=True)
    SCHEDULERS[schedule.scheduler].remove(job)
    for edit in hooks.removals(map(Path, schedule.hooks), result.warnings):
        hooks.write(edit)
    durable.remove(path)
    return result


def require_that_it_starts(command: tuple[str, ...]) -> None:
    """With as little as a scheduler gives it. Python on Windows cannot do without SYSTEMROOT."""
    bare = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    try:
        done = subprocess.run([*command, "--check"], env=bare, capture_output=True, timeout=120, check=False)
        said = (
            " ".join(done.stderr.decode(errors="replace").splitlines()[-2:]) or f"exit code {done.returncode}"
        )
        fault = said if done.returncode else None
    except (OSError, subprocess.TimeoutExpired) as error:
        fault = str(error)
    if fault:
        raise ScheduleFailed(
            f"The scheduled command, which uses {command[0]}, does not start: {fault}",
            "Install chatbak for good, as with `pipx install`, and run `chatbak schedule install` again.",
        )


def _installed(context: Context) -> Schedule | None:
    with suppress(ScheduleFailed):  # a damaged one is simply replaced
        return Schedule.load(context.schedule_path)
    return None


def _interpreter() -> str:
    """Not resolved: the link is what ties it to its virtual environment."""
    python = Path(sys.executable)
    if _THROW_AWAY.search(python.as_posix()):
        raise ScheduleFailed(
            f"{python} is in a cache that can be emptied at any time.",
            "Install chatbak with `pipx install` or `uv tool install`, and run this again.",
        )
    windowless = python.with_name("pythonw.exe")
    return str(windowless if windowless.exists() else python)


def _variables(machine: Machine) -> dict[str, str | None]:
    """PATH is for the alert's command."""
    basics = {"HOME": str(Path.home())} | {name: os.environ.get(name) for name in ("USERPROFILE", "PATH")}
    return folder_variables(machine) | basics
