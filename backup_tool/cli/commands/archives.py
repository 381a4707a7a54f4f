"""The commands that write a snapshot to one file, and make a snapshot from such a file."""

from typing import Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import print_chosen
from backup_tool.cli.options import DONE_IN_PART, Command, filter_options
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import when


@click.command("archive", cls=Command)
@click.argument("snapshot")
@click.argument("file")
@click.option("--chat", "chats", multiple=True, metavar="CHAT", help="Only this chat, with its subagents.")
@filter_options
@click.option("--encrypt", is_flag=True, help="Encrypt it with a passphrase, in the age format.")
@click.option("--redact", is_flag=True, help="Mask keys, tokens and passwords in the chats.")
def archive(console: Console, **options: Any) -> int:
    """Write a snapshot's chats to one .tar.zst file.

    It holds no logins or settings. Ordinary tar and zstd unpack it, and `chatbak import` makes it a
    snapshot again. Exits with 3 if something had to be left out.

    \b
    Example:
      chatbak archive latest chats.tar.zst
      chatbak archive latest api.tar.zst.age --project ~/api --encrypt
      chatbak archive latest bug.tar.zst --chat login-bug --redact
    """
    result = console.chatbak().archive(passphrase=console.passphrase(), **options)
    console.json(result.to_json())
    held = f"{count(result.chats, 'chat')} in {count(result.files, 'file')}"
    console.summary(f"Wrote {held} to {result.path}, {human_size(result.bytes)}")
    if options["chats"]:
        print_chosen(console, result.chosen)
    if options["redact"]:
        console.summary(f"Masked {count(result.secrets, 'secret')}. No scanner finds every one.")
    if result.left_out:
        console.summary(
            f"Left out {count(len(result.left_out), 'file')} that may hold more than chats, such as "
            f"{result.left_out[0]}. The snapshot keeps them, and --json lists them."
        )
    if result.key_file:
        console.line(
            (f"Keep {result.key_file} with it.", "bold"), " The archive cannot be decrypted without it."
        )
    console.warn(result.warnings)
    return DONE_IN_PART if result.warnings else 0


@click.command("import", cls=Command)
@click.argument("source", metavar="FILE|DIR")
@click.option("--label", metavar="TEXT", help="A note to find this snapshot by.")
def import_(console: Console, source: str, label: str | None) -> int:
    """Make a snapshot from an archive or a copied folder.

    DIR is a copy of an app's folders. No app's data is touched: restore from the new snapshot
    afterwards. Exits with 3 if something could not be read.

    \b
    Example:
      chatbak import chats.tar.zst
      chatbak import ~/Desktop/cursor-backup
    """
    result = console.chatbak(warn=False).import_snapshot(source, passphrase=console.passphrase(), label=label)
    manifest = result.manifest
    console.json(result.to_json())
    console.summary(
        (f"Snapshot {manifest.short_id}", "bold"), f" holds the chats of {when(manifest.created)}:"
    )
    for tool in manifest.tools:
        console.summary(f"  {tool:12} {count(manifest.chats.get(tool, 0), 'chat')}")
    console.warn(manifest.warnings)
    console.summary(f"`{console.command('restore', manifest.short_id)}` brings back those that you lack.")
    return DONE_IN_PART if manifest.warnings else 0
