from typing import Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import print_totals
from backup_tool.cli.options import library_options, with_console
from backup_tool.wording import count


@click.command("projects")
@library_options
@with_console
def command(console: Console, **where: Any) -> None:
    """List the projects, with the number and size of their chats.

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
