"""The commands that send the snapshots to another place, and fetch them from there."""

from collections import Counter
from functools import partial
from typing import Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import Command
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import one_line


@click.command("push", cls=Command)
@click.argument("destination", metavar="[DEST]", required=False)
@click.option("--prune", is_flag=True, help="Also delete there what `chatbak prune` has removed here.")
@click.option("--remember", is_flag=True, help="Make this the destination of scheduled runs from now on.")
@click.option("--no-encrypt", is_flag=True, help="Set the destination up without encryption.")
def push(console: Console, no_encrypt: bool, **options: Any) -> None:
    """Send an encrypted copy to a folder or to s3://bucket/prefix.

    Only what DEST lacks is sent. The first push takes a passphrase, from a prompt or CHATBAK_PASSPHRASE,
    and remembers DEST. Later ones need neither, and scheduled runs push after each snapshot.

    \b
    Example:
      chatbak push /Volumes/Spare/chatbak
      chatbak push s3://my-bucket/chatbak
      chatbak push --prune
    """
    chatbak, show_key = console.chatbak(warn=False), partial(show_recovery_key, console)
    result = chatbak.push(
        passphrase=console.passphrase(), encrypt=not no_encrypt, show_recovery_key=show_key, **options
    )
    console.json(result.to_json())
    if result.files:
        sent = f"{count(result.snapshots, 'snapshot')} in {count(result.files, 'file')}"
        how = "encrypted" if result.encrypted else "not encrypted"
        console.summary(f"Sent {sent}, {human_size(result.bytes)}, {how}, to {result.destination}")
    else:
        console.summary(f"{result.destination} is up to date.")
    if result.deleted_files:
        console.summary(
            f"Deleted {count(result.deleted_files, 'file')} there, {human_size(result.deleted_bytes)}."
        )
    elif options["prune"]:
        console.summary("There is nothing to delete there.")


def show_recovery_key(console: Console, key: str) -> None:
    """Show the key at once, since the push that follows can take hours, or fail."""
    console.tell("This recovery key works in place of the passphrase. It is shown only this once:\n")
    console.tell("  ", (key, "bold"), "\n")
    console.tell("Keep it away from this computer. Without it or the passphrase, nobody can read the copy.")


@click.command("pull", cls=Command)
@click.argument("destination", metavar="[DEST]", required=False)
@click.option("--salvage", is_flag=True, help="Also fetch snapshots that have lost some of their data.")
def pull(console: Console, destination: str | None, salvage: bool) -> None:
    """Fetch the snapshots that any of your computers pushed.

    Creates the repository if need be, and repairs its damaged files. The passphrase, or the recovery
    key, comes from a prompt or CHATBAK_PASSPHRASE. No app's data is touched.

    \b
    Example:
      chatbak pull s3://my-bucket/chatbak
    """
    chatbak = console.chatbak(warn=False)
    result = chatbak.pull(destination, passphrase=console.passphrase(), salvage=salvage)
    console.json(result.to_json())
    if not result.files:
        console.summary(f"The repository already has everything in {result.destination}.")
        return
    console.summary(f"Fetched {count(result.files, 'file')}, {human_size(result.bytes)}, into {chatbak.repo}")
    if result.healed:
        console.summary(f"  repaired {count(result.healed, 'damaged file')}")
    for host, number in Counter(manifest.host for manifest in result.snapshots).items():
        short_id = one_line(host.id[:8])
        restore = console.command("restore", *(() if host.id == chatbak.host_id else ("--from", short_id)))
        console.summary(
            f"  {count(number, 'snapshot')} of {one_line(host.name)} ({short_id}).",
            f" `{restore}` brings back the chats that you lack.",
        )
