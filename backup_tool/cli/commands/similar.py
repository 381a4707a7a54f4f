from typing import Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import handle, table
from backup_tool.cli.options import library_options, with_console
from backup_tool.wording import heading


@click.command("similar")
@click.argument("chat")
@library_options
@click.option(
    "--limit", type=click.IntRange(min=0), metavar="N", help="At most this many. Without --json, 10."
)
@with_console
def command(console: Console, chat: str, limit: int | None, **where: Any) -> None:
    """List the chats that are most like this one.

    Chats are alike if they share words that are rare in your other chats.

    \b
    Example:
      chatbak similar 3f2a91c4
    """
    limit = 10 if limit is None and not console.as_json else limit
    found = console.chatbak().similar(chat, limit=limit, **where)
    if console.as_json:
        console.json({"chats": [each.to_json() for each in found]})
    elif found:
        rows = [
            (
                handle(each.entry),
                each.entry.chat.tool,
                f"{each.score:.2f}",
                f"{heading(each.entry)} [{', '.join(each.words)}]",
            )
            for each in found
        ]
        table(console, ("CHAT", "TOOL", "SCORE", "TITLE [WORDS IN COMMON]"), rows)
    else:
        console.summary("No other chat shares its keywords.")
