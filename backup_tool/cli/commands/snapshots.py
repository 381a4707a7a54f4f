import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import when


@click.command("snapshots")
@with_console
def command(console: Console) -> None:
    """List the snapshots, oldest first.

    \b
    Example:
      chatbak snapshots
    """
    chatbak = console.chatbak()
    manifests = chatbak.snapshots()
    if console.as_json:
        console.json({"snapshots": [manifest.summary() for manifest in manifests]})
        return
    if not manifests:
        console.summary("There is no snapshot yet. Run `chatbak snapshot`.")
        return
    rows = []
    for manifest in manifests:
        host = manifest.host
        notes = [
            f"{tool} {record.state}" for tool, record in manifest.tools.items() if record.state != "closed"
        ]
        notes += [note for note in (manifest.label, manifest.reason) if note and note != "manual"]
        if manifest.only_some_chats:
            notes.append("only some chats")
        if manifest.is_partial:
            notes = ["partial: text that prune kept"]
        name = host.name if host.id == chatbak.host_id else f"{host.name} ({host.id[:8]})"
        chats, size = f"{sum(manifest.chats.values()):,}", human_size(manifest.stored_bytes)
        rows.append((manifest.short_id, when(manifest.created), name, chats, size, ", ".join(notes)))
    table(console, ("ID", "TAKEN", "HOST", "CHATS", "ADDED", "NOTES"), rows, right=(3, 4))
