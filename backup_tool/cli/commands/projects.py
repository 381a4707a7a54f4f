from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.entries import bar
from backup_tool.cli.listings import table
from backup_tool.cli.options import library_options, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count

if TYPE_CHECKING:
    from backup_tool.library.statistics import Totals


@click.command("projects")
@library_options
@with_console
def command(console: Console, **where: Any) -> None:
    """List the projects, with their chats, prompts and bytes of text.

    \b
    Example:
      chatbak projects --since 2026-01-01
    """
    projects = console.chatbak().projects(**where)
    if console.as_json:
        console.json({"projects": [{"project": name} | each.to_json() for name, each in projects.items()]})
        return
    print_totals(console, "PROJECT", projects)
    console.summary(count(len(projects.keys() - {None}), "project"))


def print_totals(console: Console, kind: str, groups: Mapping[Any, "Totals"]) -> None:
    """The bars are of chats."""
    most = max((totals.chats for totals in groups.values()), default=0)
    rows = [
        (
            name or "(unknown)",
            *(f"{n:,}" for n in (t.chats, t.lost, t.prompts)),
            human_size(t.size),
            bar(t.chats, most),
        )
        for name, t in groups.items()
    ]
    if rows:
        table(console, (kind, "CHATS", "LOST", "PROMPTS", "TEXT", ""), rows, right=(1, 2, 3, 4))
