"""The command that sets up all that protection needs."""

from functools import partial
from typing import TYPE_CHECKING

import click

from backup_tool.cli.commands.extension import offer
from backup_tool.cli.commands.offsite import show_recovery_key
from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART, Command, dry_run_option, yes_option
from backup_tool.wording import one_line

if TYPE_CHECKING:
    from backup_tool.engine.schedule.setup import Setup

_COLOURS = {"planned": "", "done": "green", "partial": "yellow", "skipped": "dim", "failed": "red"}


@click.command("setup", cls=Command)
@click.option(
    "--push", metavar="DEST", help="Also keep an encrypted copy in this folder or s3://bucket/prefix."
)
@dry_run_option
@yes_option
def setup(console: Console, push: str | None, dry_run: bool, yes: bool) -> int:
    """Protect every chat from now on, in one go.

    It takes a snapshot, installs the schedule and the apps' hooks, stops the apps from deleting old
    chats, and reads a chat back. You see the plan first. It is safe to run again, and `chatbak schedule
    remove` takes back its edits to the apps' settings. At the end it offers the editor extension.
    Exits with 3 if a step failed.

    \b
    Example:
      chatbak setup
      chatbak setup --push /Volumes/Spare/chatbak
    """

    def confirm(plan: "Setup") -> bool:
        if not yes and (console.can_ask or not console.as_json):
            _print_steps(console, plan)
            console.tell(f"`{console.command('schedule', 'remove')}` takes back the schedule and the edits.")
        return yes or console.confirm("Go ahead?")

    result = console.chatbak(warn=False).setup(
        push=push,
        passphrase=console.passphrase(),
        show_recovery_key=partial(show_recovery_key, console),
        dry_run=dry_run,
        confirm=confirm,
    )
    console.json(result.to_json() | {"dry_run": dry_run})
    if (result.applied or dry_run) and not console.as_json:
        _print_steps(console, result)
    console.summary((result.protected or "Nothing was changed.", "bold"))
    if not (result.applied or dry_run):
        return 1
    if not console.as_json:
        offer(console, may_ask=result.applied and not yes)
    return DONE_IN_PART if result.partial else 0


def _print_steps(console: Console, result: "Setup") -> None:
    for step in result.steps:
        if not (console.quiet and result.applied and step.state in ("done", "skipped")):
            state = (f"{step.state:9}", _COLOURS[step.state])
            console.tell((f"{step.step:10}", "bold"), state, one_line(step.detail))
    console.warn(result.warnings)
