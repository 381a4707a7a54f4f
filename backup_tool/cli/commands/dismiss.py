from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN
from backup_tool.cli.options import selection_options, with_console
from backup_tool.wording import count, facts, title

if TYPE_CHECKING:
    from backup_tool.engine.retention.dismiss import Dismissal


@click.command("dismiss")
@selection_options
@click.option("--undo", is_flag=True, help="Count them as lost again. This also takes back `forget`.")
@with_console
def command(
    console: Console,
    chats: tuple[str, ...],
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    before: str | None,
    undo: bool,
) -> None:
    """Stop reporting chats that you deleted on purpose.

    They leave `lost`, the alerts and a plain `restore`. The snapshots keep them, and `restore
    --chat` still brings one back. `forget` also lets `prune` drop them, `erase` removes a chat at once
    and for good, and `ignore` keeps a project out of later snapshots.

    \b
    Example:
      chatbak dismiss 3f2a91c4
      chatbak dismiss --tool claude-code --before 2026-01-01
    """
    result = console.chatbak().dismiss(chats, tools=tools, projects=projects, before=before, undo=undo)
    if console.as_json:
        console.json(result.to_json())
        return
    if not console.quiet:
        print_chats(console, result)
    chosen = count(len(result.chats), "chat")
    console.summary(
        f"{chosen} counted as lost again."
        if undo
        else f"{chosen} dismissed. `{console.command('lost', '--dismissed')}` lists all that are."
    )


def print_chats(console: Console, result: "Dismissal", *, error: bool = False) -> None:
    for chat in result.chats[:SHOWN]:
        console.line(f"  {title(chat)}  ", (facts(chat), "dim"), error=error)
    if len(result.chats) > SHOWN:
        console.line(f"  ... and {len(result.chats) - SHOWN:,} more.", error=error)
