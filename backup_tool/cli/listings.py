"""Tables and lists of changes, which several commands print."""

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

from backup_tool.cli.console import Console
from backup_tool.wording import count, facts, one_line, title

if TYPE_CHECKING:
    from backup_tool.engine.history.diff import ChatChange

SHOWN = 20
"""How many chats a summary names before it only counts."""


def table(
    console: Console, heading: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[int] = ()
) -> None:
    """Columns padded to fit, the last one left free."""
    widths = [
        max(_width(one_line(row[column])) for row in (heading, *rows)) for column in range(len(heading))
    ]
    for row in (heading, *rows):
        padded = (
            (text, " " * (width - _width(text)))
            for text, width in zip(map(one_line, row), widths, strict=True)
        )
        cells = (pad + text if i in right else text + pad for i, (text, pad) in enumerate(padded))
        console.line(("  ".join(cells).rstrip(), "bold" if row is heading else ""))


def _width(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def print_losses(
    console: Console, losses: Sequence["ChatChange"], limit: int | None = None, *, by_snapshot: bool = False
) -> None:
    """Each loss with the command that mends it. Chats that simply aged out are one group."""
    unexpected = [loss for loss in losses if not loss.verdict.expired]
    for loss in unexpected[:limit]:
        print_change(console, loss)
        source = [loss.snapshot.short_id] if by_snapshot and loss.snapshot else []
        console.line(
            " " * 12, (console.command("restore", *source, "--chat", one_line(str(loss.chat.key))), "bold")
        )
    if limit and len(unexpected) > limit:
        console.line(
            f"  ... and {len(unexpected) - limit:,} more. `{console.command('lost')}` lists them all."
        )
    for tool in sorted({loss.chat.tool for loss in losses if loss.verdict.expired}):
        expired = [loss for loss in losses if loss.verdict.expired and loss.chat.tool == tool]
        console.line(
            "  ", ("expired   ", "yellow"), f"{count(len(expired), 'chat')}, removed by {tool}'s age limit"
        )
        for loss in expired[:3]:
            console.line(" " * 12, (title(loss.chat), "dim"))
        console.line(" " * 12, (console.command("restore", "--tool", tool), "bold"))


def print_change(console: Console, change: "ChatChange") -> None:
    verdict = change.verdict
    console.line("  ", (verdict.kind.ljust(10), "red" if verdict.is_loss else ""), title(change.chat))
    console.line(" " * 12, (facts(change.chat), "dim"))
    if verdict.detail:
        console.line(" " * 12, (one_line(verdict.detail), "dim"))
