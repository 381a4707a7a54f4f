from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART, deep_option, filter_options, with_console, write_options
from backup_tool.cli.plans import PlanDialogue
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.wording import count, one_line

if TYPE_CHECKING:
    from backup_tool.engine.restore.unpack import Unpacked


@click.command("restore")
@click.argument("snapshot", required=False)
@click.option("--chat", "chats", multiple=True, metavar="CHAT", help="Only this chat, with its subagents.")
@filter_options
@click.option("--from", "host", metavar="HOST", help="Every chat in the history of this other host.")
@click.option("--map", "maps", multiple=True, metavar="OLD=NEW", help="A folder that has another path here.")
@click.option("--overwrite", is_flag=True, help="Also replace chats that have gone on differently since.")
@deep_option
@click.option("--exact", is_flag=True, help="Put the stores back whole, after a safety snapshot.")
@click.option(
    "--to", "folder", metavar="DIR", help="Write the raw files under DIR, and leave the apps alone."
)
@write_options
@with_console
def command(
    console: Console,
    snapshot: str | None,
    chats: tuple[str, ...],
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    host: str | None,
    maps: tuple[str, ...],
    overwrite: bool,
    deep: bool,
    exact: bool,
    folder: str | None,
    dry_run: bool,
    yes: bool,
    wait: bool,
) -> int:
    """Bring back what is lost, and keep all that is newer.

    With no SNAPSHOT, each chat comes from its last good copy. You see the plan first, and `chatbak
    undo` takes it back. Exits with 3 if a chat was left alone, and with 12 if the app is open.

    \b
    Example:
      chatbak restore --dry-run
      chatbak restore --chat 3f2a91c4
      chatbak restore --from old-laptop --map D:/src=~/code
      chatbak restore 2026-03-01 --to ~/old-chats
    """
    if exact or folder is not None:
        flag = "--exact" if exact else "--to"
        if not snapshot:
            raise BadUsage(
                f"{flag} needs a SNAPSHOT.", f"Try `chatbak restore latest {flag}{' DIR' * (not exact)}`."
            )
        if chats or projects or host or maps or overwrite or deep or (exact and folder is not None):
            raise BadUsage(
                f"{flag} works on whole stores, and takes no other filter or mode but --tool.",
                "Leave the others out.",
            )
    chatbak, dialogue = console.chatbak(), PlanDialogue(console, yes=yes, dry_run=dry_run)
    if snapshot and folder is not None:
        return _report_unpacked(console, chatbak.unpack(snapshot, folder, tools=tools, dry_run=dry_run))
    if snapshot and exact:
        plan = chatbak.restore_exactly(
            snapshot, tools=tools, dry_run=dry_run, wait=wait, confirm=dialogue.confirm
        )
    else:
        plan = chatbak.restore(
            snapshot,
            chats=chats,
            tools=tools,
            projects=projects,
            host=host,
            mapping=dict(map(_pair, maps)),
            overwrite=overwrite,
            deep=deep,
            dry_run=dry_run,
            wait=wait,
            confirm=dialogue.confirm,
        )
    back = sum(outcome.action in ("restore", "repair", "relist", "copy") for outcome in plan.chats)
    done = "The stores are as they were then." if exact else f"{count(back, 'chat')} put back."
    return dialogue.report(plan, "There is nothing to restore.", f"{done} {dialogue.way_back}")


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise BadUsage(f"--map {text} does not name two folders.", "Write it as --map OLD=NEW.")
    return old, new


def _report_unpacked(console: Console, result: "Unpacked") -> int:
    if console.as_json:
        console.json(result.to_json() | {"dry_run": not result.applied})
    else:
        for _, target, entry in () if result.applied else result.files:
            console.line(f"  add {one_line(str(target))} ({human_size(entry.blob.size)})")
        console.warn(result.notes)
        size = human_size(sum(entry.blob.size for _, _, entry in result.files))
        verb = "Wrote" if result.applied else "Would write"
        if result.files or result.notes:
            console.summary(f"{verb} {count(len(result.files), 'file')}, {size}, under {result.folder}")
        else:
            console.summary(f"Nothing to write: {result.folder} lacks none of these files.")
    return DONE_IN_PART if result.notes else 0
