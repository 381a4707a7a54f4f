from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import WAYS_TO_DROP_CHATS, with_console
from backup_tool.wording import count

if TYPE_CHECKING:
    from backup_tool.engine.withhold.ignore import Ignoring


@click.command("ignore", epilog=WAYS_TO_DROP_CHATS)
@click.argument("project", required=False)
@click.option("--undo", is_flag=True, help="Back up this project again.")
@click.option("--dry-run", is_flag=True, help="Show what would be ignored, and change nothing.")
@click.option(
    "--yes", "-y", is_flag=True, help="Accepted for scripts. It never asks, as --undo takes it back."
)
@with_console
def command(console: Console, project: str | None, undo: bool, dry_run: bool, yes: bool) -> None:
    """Keep a project's chats out of future snapshots.

    PROJECT is a folder, with all below it, or that folder's name. Its chats stay in their apps, but
    are also left out of lists, search, exports and MCP. With no PROJECT, this lists the ignored ones.

    \b
    Example:
      chatbak ignore ~/work/client
      chatbak ignore client --undo
    """
    result = console.chatbak().ignore(project, undo=undo, dry_run=dry_run)
    if console.as_json:
        console.json(result.to_json())
        return
    if result.project is None:
        _print_list(console, result)
    elif undo:
        console.summary(f"{result.project} {'would' if dry_run else 'will'} be in the next snapshot again.")
        return
    elif result.changes:
        chats = sum(each.chats for each in result.projects if each.path == result.project)
        console.summary(
            f"{result.project} {'would be' if dry_run else 'is now'} ignored. "
            f"It has {count(chats, 'chat')} on disk, which no snapshot will protect."
        )
    else:
        console.summary(f"{result.project} is ignored already.")
    for each in result.projects:
        if each.snapshots and result.project in (None, each.path):
            console.line(
                f"Chats of {each.path} are still in {count(each.snapshots, 'older snapshot')}. "
                f"`{console.command('erase', '--project', each.path)}` removes them."
            )
    console.warn(result.limits)


def _print_list(console: Console, result: "Ignoring") -> None:
    if result.projects:
        rows = [(f"{each.chats:,}", f"{each.snapshots:,}", each.path) for each in result.projects]
        table(console, ("CHATS", "IN SNAPSHOTS", "PROJECT"), rows, right=(0, 1))
    else:
        console.summary("No project is ignored.")
