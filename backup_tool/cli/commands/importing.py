import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART, with_console
from backup_tool.wording import count, when


@click.command("import")
@click.argument("source", metavar="FILE|DIR")
@click.option("--label", metavar="TEXT", help="A note to find this snapshot by.")
@with_console
def command(console: Console, source: str, label: str | None) -> int:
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
    if console.as_json:
        console.json(result.to_json())
    else:
        console.summary(
            (f"Snapshot {manifest.short_id}", "bold"), f" holds the chats of {when(manifest.created)}:"
        )
        for tool in manifest.tools:
            console.summary(f"  {tool:12} {count(manifest.chats.get(tool, 0), 'chat')}")
        console.warn(manifest.warnings)
        console.summary(f"`{console.command('restore', manifest.short_id)}` brings back those that you lack.")
    return DONE_IN_PART if manifest.warnings else 0
