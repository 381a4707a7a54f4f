from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import with_console
from backup_tool.wording import count

if TYPE_CHECKING:
    from backup_tool.engine.privacy.ignoring import Ignoring


@click.command("ignore")
@click.argument("project", required=False)
@click.option("--undo", is_flag=True, help="Back up this project again.")
@click.option("--dry-run", is_flag=True, help="Show what would be ignored, and change nothing.")
@click.option(
    "--yes", "-y", is_flag=True, help="Accepted for scripts. It never asks, as --undo takes it back."
)
@with_console
def command(console: Console, project: str | None, undo: bool, dry_run: bool, yes: bool) -> None:
    """Never store a project's chats. With no PROJECT, list those that are ignored.

    PROJECT is a folder, with all below it, or that folder's name. Its chats stay in their apps, but
    out of new snapshots, lists, search, exports and MCP.

    `ignore` is about future snapshots, and `erase` removes chats from past ones for good. `dismiss`
    and `forget` are for chats that are already gone from their app.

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
        console.summary(f"{result.project} {'would be' if dry_run else 'is'} in the next snapshot again.")
        return
    else:
        verb = (
            "is ignored already"
            if not result.changes
            else "would be ignored"
            if dry_run
            else "is now ignored"
        )
        chats = sum(each.chats for each in result.projects if each.path == result.project)
        found = (
            f" It has {count(chats, 'chat')} on disk, which no snapshot will protect."
            if result.changes
            else ""
        )
        console.summary(f"{result.project} {verb}.{found}")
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
