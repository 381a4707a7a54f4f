"""The tables and lists of chats that several commands print."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from backup_tool.cli.console import Console
from backup_tool.system.plaintext import count
from backup_tool.wording import MANY, facts, one_line, project_lines, title

if TYPE_CHECKING:
    from backup_tool import Chat, Entry
    from backup_tool.engine.history.diff import ChatChange

SHOWN = 20
"""How many chats a summary names before it only counts."""
SPEAKERS = {
    "user": ("You", "cyan"),
    "assistant": ("Assistant", "green"),
    "tool": ("Tool", "dim"),
    "system": ("System", "dim"),
}
INDENT = " " * 12
"""Lines up with the title of a change."""


def name_to_type(entry: "Entry") -> str:
    """Return what a user types to name this chat."""
    return entry.nickname or one_line(entry.chat.id)


def table(
    console: Console, heading: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[int] = ()
) -> None:
    """Print a table with one line for each row, if there are any. `right` has the right-aligned columns.

    rich's tables wrap or cut their cells, which breaks ids and grep, and they are slow for thousands of rows.
    """
    if not rows:
        return
    lines = [[one_line(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = []
        for column, text in enumerate(line):
            padding = " " * (widths[column] - _width(text))
            cells.append(padding + text if column in right else text + padding)
        console.line(("  ".join(cells).rstrip(), "" if number else "bold"))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def print_chosen(console: Console, chats: Sequence["Chat"]) -> None:
    """Say which chats a command took for the names that it was given."""
    for chat in chats[:SHOWN]:
        console.summary(f"  {title(chat)} ({one_line(str(chat.key))})")
    if len(chats) > SHOWN:
        console.summary(f"  ... and {len(chats) - SHOWN:,} more")


def print_losses(
    console: Console, losses: Sequence["ChatChange"], *, verbose: bool = False, by_snapshot: bool = False
) -> None:
    """Print each loss with the command that restores it. Chats that an age limit removed form one group."""
    unexpected = [loss for loss in losses if verbose or not loss.verdict.expired]
    if len(unexpected) > MANY and not verbose:
        print_summary(console, unexpected)
        console.line((f"`{console.command('lost', '--verbose')}` lists every lost chat.", "dim"))
        unexpected = []
    for loss in unexpected:
        print_change(console, loss)
        source = [loss.snapshot.short_id] if by_snapshot and loss.snapshot else []
        command = console.command("restore", *source, "--chat", one_line(str(loss.chat.key)))
        console.line(INDENT, (command, "bold"))
    for tool in sorted({loss.chat.tool for loss in losses if loss.verdict.expired and not verbose}):
        expired = [loss for loss in losses if loss.verdict.expired and loss.chat.tool == tool]
        console.line(
            "  ", ("expired   ", "yellow"), f"{count(len(expired), 'chat')}, removed by {tool}'s age limit"
        )
        for loss in expired[:3]:
            console.line(INDENT, (title(loss.chat), "dim"))
        console.line(INDENT, (console.command("restore", "--tool", tool), "bold"))


def print_summary(console: Console, changes: Sequence["ChatChange"]) -> None:
    """Count many changes by app, kind and project."""
    from backup_tool.apps.registry import APPS

    groups = defaultdict(list)
    for change in changes:
        groups[change.chat.tool, change.verdict.kind].append(change.chat)
    for (tool, kind), chats in groups.items():
        console.line(
            (f"{APPS[tool].title if tool in APPS else tool}: {count(len(chats), 'chat')} {kind}", "bold")
        )
        for line in project_lines(chats, len(groups)):
            console.line(line)


def print_change(console: Console, change: "ChatChange") -> None:
    verdict = change.verdict
    console.line("  ", (verdict.kind.ljust(10), "red" if verdict.is_loss else ""), title(change.chat))
    console.line(INDENT, (facts(change.chat), "dim"))
    if verdict.detail:
        console.line(INDENT, (one_line(verdict.detail), "dim"))
