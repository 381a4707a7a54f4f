from collections import Counter

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count, one_line


@click.command("pull")
@click.argument("destination", metavar="[DEST]", required=False)
@click.option("--salvage", is_flag=True, help="Also fetch snapshots that have lost some of their data.")
@with_console
def command(console: Console, destination: str | None, salvage: bool) -> None:
    """Fetch the snapshots that any of your computers pushed.

    Creates the repository if need be, and repairs its damaged files. The passphrase, or the recovery
    key, comes from a prompt or CHATBAK_PASSPHRASE. No app's data is touched.

    \b
    Example:
      chatbak pull s3://my-bucket/chatbak
    """
    chatbak = console.chatbak(warn=False)
    result = chatbak.pull(destination, passphrase=console.passphrase(), salvage=salvage)
    if console.as_json:
        console.json(result.to_json())
        return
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
