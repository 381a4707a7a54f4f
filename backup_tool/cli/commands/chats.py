from os.path import commonprefix
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import table
from backup_tool.cli.options import library_options, with_console
from backup_tool.wording import count, heading, project_name, when

if TYPE_CHECKING:
    from backup_tool import Entry

_SHORTEST_ID = 8


@click.command("chats")
@click.option(
    "--snapshot", metavar="SNAPSHOT", help="List this snapshot's chats. `now` lists only those on disk."
)
@library_options
@click.option("--all", "everywhere", is_flag=True, help="Also dismissed chats, and those of other computers.")
@click.option(
    "--sort",
    type=click.Choice(["newest", "oldest", "messages"], case_sensitive=False),
    default="newest",
    help="The order. Newest first by default.",
)
@click.option("--preview", "previews", is_flag=True, help="Add the start of each chat's first prompt.")
@click.option("--subagents", is_flag=True, help="List each chat's subagents below it, not just their number.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many.")
@with_console
def command(
    console: Console, snapshot: str | None, subagents: bool, limit: int | None, **options: Any
) -> None:
    """List your chats, including lost ones.

    A project with a `?` was worked out from the paths in the chat's tool calls.

    \b
    Example:
      chatbak chats --project . --limit 20
      chatbak chats --tagged --sort messages --preview
    """
    from backup_tool import fold_subagents

    chatbak = console.chatbak()
    found = chatbak.chats(snapshot, **options)
    if console.as_json:
        console.json({"chats": [entry.to_json() for entry in found[:limit]]})
        return
    # A short id must also tell the chat from those that the filters leave out.
    is_filtered = any(options[name] for name in ("projects", "tags", "tagged", "lost", "since", "until"))
    others = chatbak.chats(snapshot, tools=options["tools"], everywhere=True) if is_filtered else []
    ids, families = _short_ids([entry.chat.id for entry in (*found, *others)]), fold_subagents(found)
    rows: list[tuple[str, ...]] = []
    for parent, children in families[:limit]:
        rows += _rows(parent, ids, heading(parent) + ("" if subagents else _folded(children)))
        if subagents:
            for child in children:
                rows += _rows(child, ids, f"+- {heading(child)}")
    if rows:
        table(console, ("ID", "TOOL", "UPDATED", "PROMPTS", "PROJECT", "TITLE"), rows, right=(3,))
    total = count(len(families), "chat")
    if limit is not None and limit < len(families):
        total = f"{limit:,} of {total}"
    if len(found) > len(families):
        total += f", and {count(len(found) - len(families), 'subagent')}"
    console.summary(total)


def _short_ids(ids: list[str]) -> dict[str, str]:
    """Map each id to its shortest prefix that no other id has."""
    ordered, short = ["", *sorted(set(ids)), ""], {}
    for before, chat_id, after in zip(ordered, ordered[1:], ordered[2:], strict=False):
        shared = max(len(commonprefix([chat_id, other])) for other in (before, after))  # noqa: RUF071 - no paths
        short[chat_id] = chat_id[: max(_SHORTEST_ID, shared + 1)]
    return short


def _rows(entry: "Entry", ids: dict[str, str], name: str) -> list[tuple[str, ...]]:
    chat = entry.chat
    row = ids[chat.id], chat.tool, when(entry.time), f"{chat.prompts:,}", project_name(entry), name
    says_more = entry.preview and entry.preview != chat.title
    return [row, ("", "", "", "", "", f"> {entry.preview}")] if says_more else [row]


def _folded(children: list["Entry"]) -> str:
    if not children:
        return ""
    text = count(len(children), "subagent")
    if lost := sum(child.loss is not None for child in children):
        text += f", {lost:,} LOST"
    return f" [+{text}]"
