from dataclasses import astuple
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN, handle, print_totals, table
from backup_tool.cli.options import library_options, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count, heading

if TYPE_CHECKING:
    from backup_tool.library.statistics import Statistics


@click.command("stats")
@library_options
@with_console
def command(console: Console, **where: Any) -> None:
    """Count chats, prompts and bytes by tool, project and month.

    It also shows the largest chats, and tokens and cost where the app recorded them.

    \b
    Example:
      chatbak stats --project .
    """
    result = console.chatbak().stats(**where)
    if console.as_json:
        console.json(result.to_json())
        return
    total = result.total
    counts = count(total.chats, "chat"), count(total.prompts, "prompt"), f"{human_size(total.size)} of text"
    console.line((", ".join(counts), "bold"))
    if total.chats:
        _print_tables(console, result)


def _print_tables(console: Console, result: "Statistics") -> None:
    console.line()
    print_totals(console, "TOOL", result.tools)
    console.line()
    print_totals(console, "PROJECT", dict(islice(result.projects.items(), SHOWN)))
    if len(result.projects) > SHOWN:
        console.line(
            f"... and {len(result.projects) - SHOWN:,} more. `{console.command('projects')}` lists all."
        )
    console.line()
    print_totals(console, "MONTH", result.months)
    console.line()
    largest = [(human_size(size), handle(entry), heading(entry)) for entry, size in result.largest]
    table(console, ("LARGEST", "CHAT", "TITLE"), largest, right=(0,))
    rows = []
    for tool, totals in result.tools.items():
        *tokens, cost = astuple(totals.spending)
        if any(tokens) or cost:
            rows.append((tool, *(f"{n:,}" if n else "-" for n in tokens), f"${cost:,.2f}" if cost else "-"))
    if rows:
        console.line()
        table(console, ("RECORDED BY", "TOKENS IN", "OUT", "CACHED", "COST"), rows, right=(1, 2, 3, 4))
