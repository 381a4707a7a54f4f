"""The `status` command, and its short form, which `chatbak` prints when it is given no command."""

import sys
from typing import TYPE_CHECKING

import click

from backup_tool.cli.commands.schedule import describe
from backup_tool.cli.console import Console
from backup_tool.cli.options import CHECK_FAILED, Command
from backup_tool.system.disks import human_size
from backup_tool.wording import backups, count, when

if TYPE_CHECKING:
    from backup_tool.engine.schedule.status import Status

_BARS, _PLAIN_BARS, _COLUMNS = "▁▂▃▄▅▆▇█", "_.:-=+*#", 30


def greet(console: Console) -> None:
    glance = console.chatbak(warn=False).glance()
    console.json(glance.to_json())
    console.line(
        (glance.verdict, "green" if glance.ok and not glance.gaps else "yellow"),
        f" {backups(glance)}".rstrip(),
    )
    for problem in glance.problems:
        console.line(("Problem: ", "red"), problem)
    for gap in glance.gaps:
        console.line(("Note: ", "yellow"), gap)
    if glance.lost:
        console.line((f"{count(glance.lost, 'chat')} lost.", "red"))
    step = glance.next_step
    console.line("Next: ", (f"`{console.command(*step.command)}`", "bold"), f" {step.purpose}.")
    if step.command == ("snapshot",):
        console.summary(
            f"Chats gone already? `{console.command('doctor')}` looks for them, and needs no snapshot."
        )
    elif step.command != ("browse",):
        console.summary(f"`{console.command('browse')}` shows your chats and rescues lost ones.")
    console.summary("`chatbak --help` lists the commands.")


@click.command("status", cls=Command)
def status(console: Console) -> int:
    """Show whether the backups can be relied on.

    Exits with 4 if they are stale, failing or damaged.

    \b
    Example:
      chatbak status
    """
    result = console.chatbak(warn=False).status()
    console.json(result.to_json())
    colour = "yellow" if result.gaps else "green"
    console.summary((result.verdict, colour if result.ok else "red"))
    for problem in result.problems:
        console.line(("Problem: ", "red"), problem.message)
    for gap in result.gaps:
        console.line(("Note: ", "yellow"), gap.message)
    for name, text in _facts(console, result):
        console.summary((f"{name:15}", "bold"), text)
    return 0 if result.ok else CHECK_FAILED


def _facts(console: Console, status: "Status") -> list[tuple[str, str]]:
    from backup_tool.engine.schedule.status import GROWTH_DAYS

    record = status.record
    facts = [
        ("" if number else "Last snapshot", f"{when(time) if time else 'never':17} {tool}")
        for number, (tool, time) in enumerate(record.successes.items())
    ]
    facts += [("Schedule", describe(status.schedule, str(status.repo))), ("Repository", str(status.repo))]
    if status.size is not None:
        growth = f"{human_size(status.growth)} added in {GROWTH_DAYS} days"
        snapshots = count(len(status.snapshots), "snapshot")
        if status.elsewhere:
            snapshots += f" and {status.elsewhere:,} from elsewhere"
        facts.append(("", f"{human_size(status.size)}, {snapshots}, {growth}"))
        lost = f"{count(status.lost, 'chat')}, {status.recoverable:,} recoverable: {console.command('lost')}"
        facts.append(("Lost", lost if status.lost else "none"))
    if copy := status.off_site:
        behind = f"{count(copy.snapshots, 'snapshot')} and {human_size(copy.size)} behind"
        pushed = f"last pushed {when(copy.last_push)}" if copy.last_push else "no push has finished"
        facts += [
            ("Off-site copy", copy.destination),
            ("", f"{behind if copy.size else 'up to date'}, {pushed}"),
        ]
    elif status.size is not None:
        facts.append(("Off-site copy", f"none: {console.command('push', 'DEST')}"))
    facts.append(("Last verified", when(record.verified) if record.verified else "never"))
    if points := list(status.chats_over_time()):
        ends = (f"{chats:,} on {when(time)[:10]}" for time, chats in (points[0], points[-1]))
        facts.append(("Chats", f"{_chart(points)}  {', '.join(dict.fromkeys(ends))}"))
    if record.last_alert:
        facts.append(("Last alert", f"{when(record.alerted)}  {record.last_alert}"))
    return [*facts, ("Log", str(status.log))] if status.log.exists() else facts


def _chart(points: list[tuple[int, int]]) -> str:
    """Draw the number of chats at even steps of time. Snapshots are not even, as old ones are pruned."""
    first, last = min(points)[0], max(points)[0]
    columns, top = min(_COLUMNS, len(points)), max(chats for _, chats in points) or 1
    moments = (last - (last - first) * back // max(columns - 1, 1) for back in reversed(range(columns)))
    heights = (next(chats for time, chats in reversed(points) if time <= moment) for moment in moments)
    bars = _BARS if (sys.stdout.encoding or "utf").lower().startswith("utf") else _PLAIN_BARS
    return "".join(bars[chats * (len(bars) - 1) // top] for chats in heights)
