"""The `status` command, and its short form, which `chatbak` prints when it is given no command."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from backup_tool import __version__
from backup_tool.cli.commands.schedule import describe
from backup_tool.cli.console import Console
from backup_tool.cli.options import CHECK_FAILED, Command
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import backups, folded, one_line, some_of, title, when

if TYPE_CHECKING:
    from backup_tool.engine.schedule.status import Glance, Status
    from backup_tool.engine.sync.standing import Standing
    from backup_tool.model.findings import Finding

_MOST_FINDINGS = 4
_BARS, _PLAIN_BARS, _COLUMNS = "▁▂▃▄▅▆▇█", "_.:-=+*#", 30


def greet(console: Console) -> None:
    glance = console.chatbak(warn=False).glance()
    step = glance.next_step
    console.json(glance.to_json() | {"version": __version__})
    console.line((glance.verdict, _colour(glance)), f" {backups(glance)}".rstrip())
    _print_what_is_wrong(console, glance, glance.problems, glance.gaps, step.command)
    console.line("Next: ", (f"`{console.command(*step.command)}`", "bold"), f" {step.purpose}.")
    if step.command == ("setup",) and not glance.snapshots:
        console.summary(
            f"Chats gone already? `{console.command('doctor')}` looks for them, and needs no snapshot."
        )
    elif step.command != ("browse",):
        console.summary(f"`{console.command('browse')}` shows your chats and rescues lost ones.")
    console.summary("`chatbak --help` lists the commands.")


@click.command("status", cls=Command)
def status(console: Console) -> int:
    """Show whether anything is wrong, and how to mend it.

    It also names lost chats, and what the cheap checks of `doctor` find. Exits with 4 only if the
    backups are stale, failing or damaged.

    \b
    Example:
      chatbak status
    """
    result = console.chatbak(warn=False).status()
    if console.as_json:  # it has an entry for every snapshot
        console.json(result.to_json())
    console.summary((result.verdict, _colour(result)))
    problems = (problem.message for problem in result.problems)
    _print_what_is_wrong(console, result, problems, (gap.message for gap in result.gaps))
    for name, text in _facts(console, result):
        console.summary((f"{name:15}", "bold"), text)
    return 0 if result.ok else CHECK_FAILED


def _colour(state: "Status | Glance") -> str:
    if state.problems:
        return "red"
    return "green" if state.ok and not (state.gaps or state.lost or state.findings) else "yellow"


def _print_what_is_wrong(
    console: Console,
    state: "Status | Glance",
    problems: Iterable[str],
    gaps: Iterable[str],
    next_step: tuple[str, ...] = (),
) -> None:
    """Print each thing with the command that mends it, unless that follows as the next step."""

    def advice(*words: str) -> str:
        return "" if words == next_step else f" Run `{console.command(*words)}`.".replace("\n", "\ufffd")

    for problem in folded(problems):
        console.line(("Problem: ", "red"), problem)
    if state.lost:
        console.line((f"{count(state.lost, 'chat')} lost.", "red"), advice("restore"))
    by_command = defaultdict[tuple[str, ...], list["Finding"]](list)
    for finding in state.findings:
        by_command[tuple(finding.next_command)].append(finding)
    for words, findings in list(by_command.items())[:_MOST_FINDINGS]:
        console.line(("Found: ", "yellow"), one_line(findings[0].problem), advice(*words))
        if chats := {chat.key: chat for finding in findings for chat in finding.chats}:
            console.line((f"  {some_of([title(chat) for chat in chats.values()], 1)}", "dim"))
    if len(by_command) > _MOST_FINDINGS:
        console.line(f"... and {len(by_command) - _MOST_FINDINGS:,} more. See `{console.command('doctor')}`.")
    for gap in folded(dict.fromkeys(gaps)):
        console.line(("Note: ", "yellow"), gap)


def _facts(console: Console, status: "Status") -> list[tuple[str, str]]:
    from backup_tool.engine.schedule.status import GROWTH_DAYS

    record, by_time = status.record, defaultdict(list)
    for tool, time in record.successes.items():
        by_time[when(time) if time else "never"].append(tool)
    facts = [
        ("" if number else "Last snapshot", f"{moment:17} {', '.join(tools)}")
        for number, (moment, tools) in enumerate(by_time.items())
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
    if status.sync:
        lines = _sync_lines(console, status.sync)
        facts += (("" if number else "Sync", line) for number, line in enumerate(lines))
    facts.append(("Last verified", when(record.verified) if record.verified else "never"))
    if points := list(status.chats_over_time()):
        ends = (f"{chats:,} on {when(time)[:10]}" for time, chats in (points[0], points[-1]))
        facts.append(("Chats", f"{_chart(points)}  {', '.join(dict.fromkeys(ends))}"))
    if record.last_alert:
        facts.append(("Last alert", f"{when(record.alerted)}  {record.last_alert}"))
    return [*facts, ("Log", str(status.log))] if status.log.exists() else facts


def _sync_lines(console: Console, sync: "Standing") -> Iterator[str]:
    if sync.destination:
        yield sync.destination
        last = f"last at {when(sync.last_sync)}" if sync.last_sync else "none has finished"
        yield f"{'hourly' if sync.scheduled else 'by hand'}, {last}"
    command = console.command("sync")
    for name, chats in sync.lacking.items():
        yield f"{one_line(name)} has {count(chats, 'chat')} with messages that are not here: {command}"
    if sync.waiting:
        yield f"{count(sync.waiting, 'chat')} waiting for an app to be closed"
    if sync.unfetched:
        yield f"{count(sync.unfetched, 'snapshot')} of other computers not fetched yet: {command}"
    if not (sync.lacking or sync.unfetched):
        yield "nothing new in what was fetched from other computers"


def _chart(points: list[tuple[int, int]]) -> str:
    """Draw the number of chats at even steps of time. Snapshots are not even, as old ones are pruned."""
    first, last = min(points)[0], max(points)[0]
    columns, top = min(_COLUMNS, len(points)), max(chats for _, chats in points) or 1
    moments = (last - (last - first) * back // max(columns - 1, 1) for back in reversed(range(columns)))
    heights = (next(chats for time, chats in reversed(points) if time <= moment) for moment in moments)
    bars = _BARS if (sys.stdout.encoding or "utf").lower().startswith("utf") else _PLAIN_BARS
    return "".join(bars[chats * (len(bars) - 1) // top] for chats in heights)
