"""The command that keeps the chats of several computers the same."""

from functools import partial
from typing import Any

import click

from backup_tool.cli.commands.offsite import show_recovery_key
from backup_tool.cli.console import Console
from backup_tool.cli.options import Command, write_options
from backup_tool.cli.plans import PlanDialogue
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.wording import changed_chats


@click.command("sync", cls=Command)
@click.argument("destination", metavar="[DEST]", required=False)
@click.option(
    "--map",
    "maps",
    multiple=True,
    metavar="THERE=HERE",
    help="A project folder that has another path here. It is remembered, until you give THERE= alone.",
)
@click.option(
    "--schedule/--no-schedule",
    default=None,
    help="Have scheduled runs sync every hour, with the key in this computer's keychain, or stop that.",
)
@click.option("--no-encrypt", is_flag=True, help="Set the destination up without encryption.")
@write_options
def sync(
    console: Console,
    destination: str | None,
    maps: tuple[str, ...],
    schedule: bool | None,
    no_encrypt: bool,
    **options: Any,
) -> int:
    """Send this computer's chats, and bring in those of your others.

    DEST is a folder or s3://bucket/prefix that all of them reach, and is remembered. Only messages that
    this computer never had come in, and nothing is deleted. You see the plan first, and `chatbak undo`
    takes it back. A dry run only fetches. Exits with 3 if a chat has to wait or is left out, or if
    some of this computer's cannot be saved.

    \b
    Example:
      chatbak sync s3://my-bucket/chatbak
      chatbak sync --map D:/src=~/code
      chatbak sync --schedule
    """
    dialogue, chatbak = PlanDialogue(console, options), console.chatbak(warn=False)
    result = chatbak.sync(
        destination,
        passphrase=console.passphrase(),
        encrypt=not no_encrypt,
        mapping=dict(map(_split_mapping, maps)),
        schedule=schedule,
        show_recovery_key=partial(show_recovery_key, console),
        **dialogue.approval,
    )
    if console.as_json:
        console.json(result.to_json() | dialogue.json_fields(result.plan))
        return dialogue.exit_code(result.plan)
    if result.sent_bytes:
        console.summary(f"Sent {human_size(result.sent_bytes)} to {result.destination}")
    if result.fetched_bytes:
        console.summary(f"Fetched {human_size(result.fetched_bytes)} from {result.destination}")
    done = f"{changed_chats(result.plan)} brought in. {dialogue.undo_hint}"
    code = dialogue.report(result.plan, "There is nothing new to bring in.", done)
    if schedule is not None and not dialogue.dry_run:
        console.summary(
            _ON if schedule else "Scheduled runs do not sync, and the keychain has no key of theirs."
        )
    return code


_ON = (
    "Scheduled runs now sync every hour, without asking. Any program that can read your keychain can "
    "read every computer's chats at the destination."
)


def _split_mapping(text: str) -> tuple[str, str]:
    there, has_sign, here = text.partition("=")
    if not (there and has_sign):
        raise BadUsage(f"--map {text} does not name two folders.", "Write it as --map THERE=HERE.")
    return there, here
