"""The command that lists the keys and tokens in the snapshots."""

from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import DONE_IN_PART, Command
from backup_tool.system.plaintext import count
from backup_tool.wording import title, when

if TYPE_CHECKING:
    from backup_tool.library.secrets.report import Secret


@click.command("secrets", cls=Command)
@click.option(
    "--possible",
    is_flag=True,
    help="Also list values that are secret only by their name, such as a password field.",
)
def secrets(console: Console, possible: bool) -> int:
    """List the keys and tokens in snapshots and undo journals.

    This includes logins in old snapshots. It reads every snapshot, and after the first run only what
    has changed. No key is printed whole or sent anywhere. Exits with 3 if a
    part of the repository could not be read.

    \b
    Example:
      chatbak secrets --possible
    """
    result = console.chatbak().secrets(possible=possible)
    console.json(result.to_json())
    if result.secrets:
        rows = [
            (s.id, s.kind if s.sure else f"{s.kind}?", s.preview, when(s.first_seen), _where(s))
            for s in result.secrets
        ]
        table(console, ("ID", "KIND", "PREVIEW", "FIRST SEEN", "CHATS"), rows)
        console.summary(
            (f"{count(len(rows), 'secret')} found.", "red"),
            " A key that was in a chat has reached the model's provider, and removing it from a backup does "
            "not make it safe. Rotate each one: revoke it where it was issued, and make a new one.",
        )
        console.summary(f"`{console.command('erase', '--secret', 'ID')}` takes one out of every snapshot.")
    else:
        console.summary("No definite secret was found." if result.not_listed else "No secret was found.")
    if result.not_listed:
        command = console.command("secrets", "--possible")
        console.summary(f"`{command}` lists {count(result.not_listed, 'possible secret')} as well.")
    console.warn(result.warnings)
    return DONE_IN_PART if result.warnings else 0


def _where(secret: "Secret") -> str:
    if not secret.chats:
        return f"none; in {secret.files[0]}"
    first, others = secret.chats[0], len(secret.chats) - 1
    more = f"and {others:,} more: " if others else ""
    return f"{first.tool}:{first.id[:8]} {more}{title(first)}"
