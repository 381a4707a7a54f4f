from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import print_chats
from backup_tool.cli.options import WAYS_TO_DROP_CHATS, selection_options, with_console, yes_option
from backup_tool.wording import count, when

if TYPE_CHECKING:
    from backup_tool.engine.retention.dismiss import Dismissal


@click.command("forget", epilog=WAYS_TO_DROP_CHATS)
@selection_options
@click.option("--dry-run", is_flag=True, help="Show the chats and change nothing.")
@yes_option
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
    """Stop reporting lost chats, and let `prune` delete them later.

    This deletes nothing by itself. It names the snapshots that still hold the chats, and
    `dismiss --undo` takes it back until the next prune.

    \b
    Example:
      chatbak forget --project ~/code/old-client
    """

    def confirm(result: "Dismissal") -> bool:
        if not console.as_json or (console.can_ask and not (yes or dry_run)):
            print_chats(console, result.chats)
        question = f"Let prune delete the only copies of {count(len(result.chats), 'chat')}?"
        return not dry_run and (yes or console.confirm(question))

    result = console.chatbak().forget(chats, tools=tools, projects=projects, before=before, confirm=confirm)
    if console.as_json:
        console.json(result.to_json())
    elif result.chats and (result.applied or dry_run):
        verb = "Forgot" if result.applied else "Would forget"
        console.line(
            f"{verb} {count(len(result.chats), 'chat')}. Copies stay until these snapshots are pruned:"
        )
        for manifest in result.snapshots:
            console.line(
                f"  {manifest.short_id}  {when(manifest.created)}",
                "  (labelled, so prune keeps it)" if manifest.label else "",
            )
    else:
        console.summary("Nothing was changed." if result.chats else "No lost chat matches.")
    return 1 if result.chats and not (result.applied or dry_run) else 0
