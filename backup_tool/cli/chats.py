import re
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import filter_options, with_console
from backup_tool.cli.wording import count, table, title, when

if TYPE_CHECKING:
    from backup_tool.engine.listing import ListedChat

_SHORT_ID = 8


@click.command("chats")
@click.option(
    "--snapshot", metavar="SNAPSHOT", help="The chats in this snapshot, or `now` for the disk alone."
)
@filter_options
@click.option(
    "--sort",
    type=click.Choice(["newest", "oldest", "messages"], case_sensitive=False),
    default="newest",
    help="The order. Newest first by default.",
)
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many.")
@with_console
def command(
    console: Console,
    snapshot: str | None,
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    sort: Any,
    limit: int | None,
) -> None:
    """List chats: those on disk, and the lost ones.

    \b
    Example:
      chatbak chats --project . --limit 20
    """
    found = console.chatbak().chats(snapshot, tools=tools, projects=projects, sort=sort)
    if console.as_json:
        console.json({"chats": [listed.to_json() for listed in found[:limit]]})
        return
    ids = _short_ids([listed.chat.id for listed in found])
    if rows := [_row(listed, ids[listed.chat.id]) for listed in found[:limit]]:
        table(console, ("ID", "TOOL", "UPDATED", "PROMPTS", "PROJECT", "TITLE"), rows, right=(3,))
    console.summary(f"{len(rows):,} of " * (len(rows) < len(found)), count(len(found), "chat"))


def _row(listed: "ListedChat", short_id: str) -> tuple[str, ...]:
    chat = listed.chat
    state = f"LOST: {listed.loss}" if listed.loss else "transcript only" if chat.remnant else None
    marks = (
        state,
        chat.relation,
        chat.archived and "archived",
        not listed.loss and chat.damage and "incomplete",
    )
    project = re.split(r"[/\\]", (chat.project or "").rstrip("/\\"))[-1]
    name = "".join(f"[{mark}] " for mark in marks if mark) + title(chat)
    return short_id, chat.tool, when(chat.updated or chat.created), f"{chat.prompts:,}", project, name


def _short_ids(ids: list[str]) -> dict[str, str]:
    """The shortest start of each id that no other id shares."""
    ordered = ["", *sorted(set(ids)), ""]
    return {
        chat_id: chat_id[: max(_SHORT_ID, *(_shared(chat_id, other) + 1 for other in (before, after)))]
        for before, chat_id, after in zip(ordered, ordered[1:], ordered[2:], strict=False)
    }


def _shared(first: str, second: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(second))
