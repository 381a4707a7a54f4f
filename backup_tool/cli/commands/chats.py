"""The commands that list and count chats."""

from collections.abc import Mapping
from dataclasses import astuple
from itertools import islice
from os.path import commonprefix
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN, name_to_type, table
from backup_tool.cli.options import Command, library_options
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import heading, project_name, short_path, when

if TYPE_CHECKING:
    from backup_tool import Entry
    from backup_tool.library.statistics import Totals

_SHORTEST_ID, _LONGEST_BAR = 8, 20


@click.command("chats", cls=Command)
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
@click.option(
    "--file", metavar="PATH", help="Only chats that edited or read this file or folder, edits first."
)
@click.option("--preview", "previews", is_flag=True, help="Add the start of each chat's first prompt.")
@click.option("--subagents", is_flag=True, help="List each chat's subagents below it, not just their number.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="At most this many.")
def chats(console: Console, snapshot: str | None, subagents: bool, limit: int | None, **options: Any) -> None:
    """List your chats, including lost ones.

    A project with a `?` was worked out from the paths in the chat's tool calls.

    \b
    Example:
      chatbak chats --project . --limit 20
      chatbak chats --tagged --sort messages --preview
      chatbak chats --file src/auth.py
    """
    from backup_tool import fold_subagents

    chatbak = console.chatbak()
    found = chatbak.chats(snapshot, **options)
    if console.as_json:
        console.json({"chats": [entry.to_json() for entry in found[:limit]]})
        return
    # A short id must also tell the chat from those that the filters leave out.
    is_filtered = options["file"] or any(
        options[name] for name in ("projects", "tags", "tagged", "lost", "since", "until")
    )
    others = chatbak.chats(snapshot, tools=options["tools"], everywhere=True) if is_filtered else []
    ids, families = _short_ids([entry.chat.id for entry in (*found, *others)]), fold_subagents(found)
    if options["file"]:  # a subagent's edit must not hide below its parent
        families = [(entry, []) for entry in found]
    rows: list[tuple[str, ...]] = []
    for parent, children in families[:limit]:
        rows += _rows(parent, ids, heading(parent) + ("" if subagents else _folded(children)))
        if subagents:
            for child in children:
                rows += _rows(child, ids, f"+- {heading(child)}")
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
    rows: list[tuple[str, ...]] = [
        (ids[chat.id], chat.tool, when(entry.time), f"{chat.prompts:,}", project_name(entry), name)
    ]
    if entry.files:
        first, *others = entry.files
        more = f", and {count(len(others), 'more file')}" if others else ""
        rows.append(("", "", "", "", "", f"  {first.action} {short_path(entry, first.path)}{more}"))
    if entry.preview and entry.preview != chat.title:
        rows.append(("", "", "", "", "", f"> {entry.preview}"))
    return rows


def _folded(children: list["Entry"]) -> str:
    if not children:
        return ""
    text = count(len(children), "subagent")
    if lost := sum(child.loss is not None for child in children):
        text += f", {lost:,} LOST"
    return f" [+{text}]"


@click.command("projects", cls=Command)
@library_options
def projects(console: Console, **where: Any) -> None:
    """List the projects, with the number and size of their chats.

    \b
    Example:
      chatbak projects --since 2026-01-01
    """
    found = console.chatbak().projects(**where)
    console.json({"projects": [{"project": name} | totals.to_json() for name, totals in found.items()]})
    _print_totals(console, "PROJECT", found)
    console.summary(count(len(found.keys() - {None}), "project"))


@click.command("stats", cls=Command)
@library_options
def stats(console: Console, **where: Any) -> None:
    """Count chats, prompts and bytes by tool, project and month.

    It also shows the largest chats, and tokens and cost where the app recorded them.

    \b
    Example:
      chatbak stats --project .
    """
    result = console.chatbak().stats(**where)
    console.json(result.to_json())
    total = result.total
    counts = count(total.chats, "chat"), count(total.prompts, "prompt"), f"{human_size(total.size)} of text"
    console.line((", ".join(counts), "bold"))
    if not total.chats:
        return
    console.line()
    _print_totals(console, "TOOL", result.tools)
    console.line()
    _print_totals(console, "PROJECT", dict(islice(result.projects.items(), SHOWN)))
    if len(result.projects) > SHOWN:
        console.line(
            f"... and {len(result.projects) - SHOWN:,} more. `{console.command('projects')}` lists all."
        )
    console.line()
    _print_totals(console, "MONTH", result.months)
    console.line()
    largest = [(human_size(size), name_to_type(entry), heading(entry)) for entry, size in result.largest]
    table(console, ("LARGEST", "CHAT", "TITLE"), largest, right=(0,))
    rows = []
    for tool, totals in result.tools.items():
        *tokens, cost = astuple(totals.spending)
        if any(tokens) or cost:
            rows.append((tool, *(f"{n:,}" if n else "-" for n in tokens), f"${cost:,.2f}" if cost else "-"))
    if rows:
        console.line()
        table(console, ("RECORDED BY", "TOKENS IN", "OUT", "CACHED", "COST"), rows, right=(1, 2, 3, 4))


def _print_totals(console: Console, kind: str, groups: Mapping[Any, "Totals"]) -> None:
    """Print a table of totals, each with a bar for its number of chats."""
    most = max((totals.chats for totals in groups.values()), default=0)
    rows = []
    for name, totals in groups.items():
        counts = (f"{number:,}" for number in (totals.chats, totals.lost, totals.prompts))
        bar = "#" * max(1, round(_LONGEST_BAR * totals.chats / most))
        rows.append((name or "(unknown)", *counts, human_size(totals.size), bar))
    table(console, (kind, "CHATS", "LOST", "PROMPTS", "TEXT", ""), rows, right=(1, 2, 3, 4))
