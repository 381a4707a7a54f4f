"""The commands that set up scheduled snapshots, and the one that the scheduler runs."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.idle import IdleNote
from backup_tool.cli.options import CHECK_FAILED, DONE_IN_PART, Group
from backup_tool.wording import when

if TYPE_CHECKING:
    from backup_tool.engine.schedule.install import Installation
    from backup_tool.engine.schedule.schedule import Schedule
    from backup_tool.engine.schedule.status import ScheduleStatus


@click.group("schedule", cls=Group)
def schedule(_console: Console) -> None:
    """Take snapshots automatically, and get an alert on a loss.

    \b
    Example:
      chatbak schedule install
    """


@schedule.command("install")
@click.option(
    "--every",
    type=click.Choice(["day", "hour"], case_sensitive=False),
    default="day",
    help="How often to take a full snapshot. Every day by default.",
)
@click.option("--at", metavar="HH:MM", help="When, in local time. By default some minute after 04:00.")
@click.option("--hooks", is_flag=True, help="Also save after each turn, in the apps that have hooks.")
@click.option(
    "--scheduler",
    type=click.Choice(["systemd", "cron", "launchd", "task-scheduler"], case_sensitive=False),
    help="Use this scheduler instead of the system's usual one.",
)
@click.option("--dry-run", is_flag=True, help="Print the scheduler's files, and install nothing.")
def install(console: Console, dry_run: bool, **options: Any) -> int:
    """Set up the schedule, or replace it.

    It remembers the repository and the apps' environment variables as they are now. Between the full
    snapshots, quick ones save the changed chats every five minutes.
    Runs also prune and verify the repository.

    \b
    Example:
      chatbak schedule install --at 22:30 --hooks
    """
    from backup_tool.engine.schedule.schedule import NO_SCHEDULER

    result = console.chatbak(warn=False).install_schedule(dry_run=dry_run, **options)
    job = result.schedule
    assert job
    if dry_run:
        for file in result.files:
            console.line((f"# {file.path or 'in the crontab'}", "bold"), "\n", file.text)
    verb = "Would install" if dry_run else "Installed"
    console.summary(f"{verb}: {_timing(job)}, to {job.repo}")
    for path in job.hooks:
        console.summary(f"  and after each turn, by a hook in {path}")
    if job.scheduler == NO_SCHEDULER:
        result.warnings.append("No scheduler is available, so only the apps' hooks, if any, start snapshots.")
    if not dry_run:
        now, later = console.command("snapshot"), console.command("status")
        console.summary(f"`{now}` takes one now, and `{later}` shows how it is going.")
    return _finish(console, result)


@schedule.command("status")
def status(console: Console) -> int:
    """Show the schedule, and check that its command still starts.

    \b
    Example:
      chatbak schedule status
    """
    result = console.chatbak(warn=False).schedule_status()
    console.json(result.to_json() | {"problems": [vars(problem) for problem in result.problems]})
    console.line("Schedule: ", describe(result))
    for problem in result.problems:
        console.line(("Problem: ", "red"), problem.message)
    return CHECK_FAILED if result.problems else 0


@schedule.command("remove")
def remove(console: Console) -> int:
    """Remove the schedule, and take back the edits to the apps' settings.

    The snapshots stay, and so does a setting that you have changed since. An app whose age limit
    is put back deletes its old chats, so they are saved first.

    \b
    Example:
      chatbak schedule remove
    """
    if result := console.chatbak(warn=False).remove_schedule():
        console.summary("The schedule is removed. The snapshots stay.")
        for note in result.notes:
            console.line(note)
        return _finish(console, result)
    console.json({"schedule": None, "applied": False})
    console.summary("There is no schedule.")
    return 0


@schedule.command("run")
@click.argument("settings", type=click.Path(path_type=Path), required=False)
@click.option("--hook", is_flag=True, help="Start an --after-chat run in the background, and return at once.")
@click.option("--after-chat", is_flag=True, help="Wait for any other run, and do not leave it to the next.")
@click.option("--check", is_flag=True, help="Only check that this command can start.")
def run(console: Console, settings: Path | None, hook: bool, after_chat: bool, check: bool) -> int:
    """Do whatever is due. This is what the scheduler starts.

    SETTINGS is the file that `install` wrote.

    \b
    Example:
      chatbak schedule run
    """
    if hook:
        _start_in_background(settings)
        return 0
    note = None if check else IdleNote.of_schedule(settings)
    if note and not after_chat and note.says_nothing_changed():
        return _print_idle_run(console)
    from backup_tool.api import run_schedule

    if note:  # should this run fail, the next one has work to do even if no file changes
        note.discard()
    result = run_schedule(settings, after_chat=after_chat, check=check)
    if result.failure:
        raise result.failure
    if note and result.watch:
        note.save(result.watch, result.idle_until)
    if not (result.snapshot or result.alert):
        return _print_idle_run(console)
    console.json(result.to_json())
    if result.alert:
        console.line(result.alert)
    elif console.can_ask:
        console.summary("Took a snapshot.")
    return DONE_IN_PART if result.snapshot and result.snapshot.partial else 0


def _print_idle_run(console: Console) -> int:
    console.json({"snapshot": None, "alert": None})
    if console.can_ask:  # a scheduler would mail or log this every time
        console.summary("No snapshot is due.")
    return 0


def _start_in_background(settings: Path | None) -> None:
    """Return at once and in silence: a hook has about a second, and its output lands in the user's chat."""
    from backup_tool.system.programs import start_detached

    words = ["schedule", "run", "--after-chat", *([os.path.abspath(settings)] if settings else [])]
    with suppress(OSError):
        start_detached([sys.executable, "-P", "-m", "backup_tool", *words])


def describe(status: "ScheduleStatus", repo: str | None = None) -> str:
    if (job := status.schedule) is None:
        return "none. `chatbak setup` installs one."
    text = _timing(job)
    if job.hooks:
        text += ", and after chats"
    if job.repo != repo:
        text += f", to {job.repo}"
    if status.next_run:
        text += f". Next full snapshot: {when(status.next_run)}"
    return text


def _timing(job: "Schedule") -> str:
    from backup_tool.engine.schedule.schedule import NO_SCHEDULER

    return "no scheduler" if job.scheduler == NO_SCHEDULER else f"{job.timing} by {job.scheduler}"


def _finish(console: Console, result: "Installation") -> int:
    console.json(result.to_json())
    console.warn(result.warnings)
    return DONE_IN_PART if result.warnings else 0
