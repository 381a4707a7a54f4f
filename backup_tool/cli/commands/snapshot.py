from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.listings import SHOWN, print_losses
from backup_tool.cli.options import DONE_IN_PART, tool_option, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import UNSAVED_WORK, count

if TYPE_CHECKING:
    from backup_tool.engine.backup.snapshot import SnapshotResult
    from backup_tool.engine.open_apps import OpenApp


@click.command("snapshot")
@tool_option
@click.option("--label", metavar="TEXT", help="A note to find this snapshot by.")
@click.option(
    "--if-open",
    type=click.Choice(["ask", "live", "wait", "skip", "fail"], case_sensitive=False),
    help="What to do about an open editor. The default is to ask, or with no terminal to copy it live.",
)
@click.option("--if-due", is_flag=True, help="Only if one is due: by the schedule, or else once a day.")
@click.option("--dry-run", is_flag=True, help="Show what would be copied, and write nothing.")
@with_console
def command(
    console: Console, tools: tuple[str, ...], label: str | None, if_open: Any, if_due: bool, dry_run: bool
) -> int:
    """Back up the chats of every app.

    The first one creates the repository. Later ones store only what changed. Exits with 3 if an
    app was skipped, or one of its files has become unreadable.

    \b
    Example:
      chatbak snapshot --if-open live --label "before the update"
    """
    chatbak = console.chatbak(warn=False)
    ask = partial(_ask, console) if console.can_ask else None
    result = chatbak.snapshot(
        tools=tools, label=label, if_open=if_open, ask=ask, if_due=if_due, dry_run=dry_run
    )
    if console.as_json:
        console.json(result.to_json())
    elif not result.was_due:
        console.summary("No snapshot is due.")
    else:
        _print(console, result, str(chatbak.repo))
    return DONE_IN_PART if result.partial else 0


def _ask(console: Console, found: "OpenApp") -> Any:
    console.line(f"{found}. {UNSAVED_WORK}", error=True)
    console.line(
        "  live  take a consistent copy now\n  wait  until you have closed it\n  skip  leave it out",
        error=True,
    )
    return click.prompt(
        "Which one", type=click.Choice(["live", "wait", "skip"], False), default="live", err=True
    )


def _print(console: Console, result: "SnapshotResult", repo: str) -> None:
    if manifest := result.manifest:
        console.summary(
            (f"Snapshot {manifest.short_id}", "bold"), f" added {human_size(manifest.stored_bytes)} to {repo}"
        )
    else:
        console.summary(f"A snapshot would add about {human_size(result.estimated_bytes)} to {repo}")
    for tool, facts in result.tools.items():
        content = count(facts["chats"], "chat") if manifest else count(facts["files"], "file")
        text = f"{content}, {human_size(facts['bytes'])}"
        if facts["state"] == "live":
            text += ", copied while open"
        console.summary(f"  {tool:12} ", ("skipped", "yellow") if facts["state"] == "skipped" else text)
    kinds = Counter(change.verdict.kind for change in result.changes)
    if manifest and not result.is_first:
        listed = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
        console.summary(f"Since the last snapshot: {listed or 'no chat changed'}.")
    console.warn(result.warnings)
    if losses := [change for change in result.changes if change.verdict.is_loss]:
        console.line(
            (f"LOST: {count(len(losses), 'chat')}.", "red"), " Earlier snapshots still hold what is gone."
        )
        print_losses(console, losses, SHOWN)
