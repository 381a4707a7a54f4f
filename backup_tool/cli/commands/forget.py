from typing import TYPE_CHECKING

import click

from backup_tool.cli.commands.dismiss import print_chats
from backup_tool.cli.console import Console
from backup_tool.cli.options import selection_options, with_console
from backup_tool.wording import count, when

if TYPE_CHECKING:
    from backup_tool.engine.retention.dismiss import Dismissal


@click.command("forget")
@selection_options
@click.option("--dry-run", is_flag=True, help="Show the chats and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask. Required without a terminal.")
@with_console
def command(
    console: Console,
    chats: tuple[str, ...],
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    before: str | None,
    dry_run: bool,
    yes: bool,
) -> int:
    """Dismiss lost chats, and let `prune` drop their last copies.

    This deletes nothing by itself. It names the snapshots that still hold the chats, and
    `dismiss --undo` takes it back until the next prune. `dismiss` only silences a loss, `erase` removes
    a chat at once and for good, and `ignore` keeps a project out of later snapshots.

    \b
    Example:
      chatbak forget --project ~/code/old-client
    """

    def confirm(result: "Dismissal") -> bool:
        if not console.as_json or (console.can_ask and not (yes or dry_run)):
            print_chats(console, result, error=console.as_json)
        question = f"Let prune drop the only copies of {count(len(result.chats), 'chat')}?"
        return not dry_run and (yes or console.confirm(question))

    result = console.chatbak().forget(chats, tools=tools, projects=projects, before=before, confirm=confirm)
    if console.as_json:
        console.json(result.to_json())
    elif result.chats and (result.applied or dry_run):
        verb = "Forgot" if result.applied else "Would forget"
        console.line(
            f"{verb} {count(len(result.chats), 'chat')}. The bytes stay until these snapshots are pruned:"
        )
        for manifest in result.snapshots:
            console.line(
                f"  {manifest.short_id}  {when(manifest.created)}", "  labelled" * bool(manifest.label)
            )
    else:
        console.summary("Nothing was changed." if result.chats else "No lost chat matches.")
    return 1 if result.chats and not (result.applied or dry_run) else 0
