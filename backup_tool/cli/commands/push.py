from functools import partial

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count


@click.command("push")
@click.argument("destination", metavar="[DEST]", required=False)
@click.option("--prune", is_flag=True, help="Also delete there what `chatbak prune` has removed here.")
@click.option("--remember", is_flag=True, help="Make this the destination of scheduled runs from now on.")
@click.option("--no-encrypt", is_flag=True, help="Set the destination up without encryption.")
@with_console
def command(console: Console, destination: str | None, prune: bool, remember: bool, no_encrypt: bool) -> None:
    """Send an encrypted copy to a folder or to s3://bucket/prefix.

    Only what DEST lacks is sent. The first push takes a passphrase, from a prompt or CHATBAK_PASSPHRASE,
    and remembers DEST. Later ones need neither, and scheduled runs push after each snapshot.

    \b
    Example:
      chatbak push /Volumes/Spare/chatbak
      chatbak push s3://my-bucket/chatbak
      chatbak push --prune
    """
    result = console.chatbak(warn=False).push(
        destination,
        passphrase=console.passphrase(),
        encrypt=not no_encrypt,
        prune=prune,
        remember=remember,
        show_recovery_key=partial(_show_recovery_key, console),
    )
    if console.as_json:
        console.json(result.to_json())
        return
    if result.files:
        sent = f"{count(result.snapshots, 'snapshot')} in {count(result.files, 'file')}"
        how = "encrypted" if result.encrypted else "not encrypted"
        console.summary(f"Sent {sent}, {human_size(result.bytes)}, {how}, to {result.destination}")
    else:
        console.summary(f"{result.destination} is up to date.")
    if prune and not result.deleted_files:
        console.summary("There is nothing to delete there.")
    elif result.deleted_files:
        console.summary(
            f"Deleted {count(result.deleted_files, 'file')} there, {human_size(result.deleted_bytes)}."
        )


def _show_recovery_key(console: Console, key: str) -> None:
    """Show the key at once, since the push that follows can take hours, or fail."""
    say = partial(console.line, error=console.as_json)
    say("This recovery key works in place of the passphrase. It is shown only this once:\n")
    say("  ", (key, "bold"), "\n")
    say("Keep it away from this computer. With neither it nor the passphrase, nobody can read the copy.")
