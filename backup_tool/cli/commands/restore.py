from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import DONE_IN_PART, deep_option, filter_options, with_console, write_options
from backup_tool.cli.plans import PlanDialogue
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.wording import changed_chats, count, one_line

if TYPE_CHECKING:
    from backup_tool.engine.restore.unpack import Unpacked


@click.command("restore")
@click.argument("snapshot", required=False)
@click.option("--chat", "chats", multiple=True, metavar="CHAT", help="Only this chat, with its subagents.")
@filter_options
@click.option("--from", "host", metavar="HOST", help="Bring over the chats of another computer.")
@click.option(
    "--map", "maps", multiple=True, metavar="OLD=NEW", help="A project folder that has another path here."
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace a chat if it and its saved copy each have messages that the other lacks.",
)
@deep_option
@click.option(
    "--exact",
    is_flag=True,
    help="Return to exactly this snapshot. Newer chats are removed, after a safety snapshot.",
)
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
    verbose: bool,
    yes: bool,
    wait: bool,
) -> int:
    """Bring back lost chats, and keep everything newer.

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
            example = "--exact" if exact else "--to DIR"
            raise BadUsage(f"{flag} needs a SNAPSHOT.", f"Try `chatbak restore latest {example}`.")
        if chats or projects or host or maps or overwrite or deep or (exact and folder is not None):
            raise BadUsage(
                f"{flag} works on whole files, so --tool is the only filter or mode that goes with it.",
                "Leave the others out.",
            )
    chatbak, dialogue = console.chatbak(), PlanDialogue(console, yes=yes, dry_run=dry_run, verbose=verbose)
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
    done = "The chats are as they were in that snapshot." if exact else f"{changed_chats(plan)} put back."
    return dialogue.report(plan, "There is nothing to restore.", f"{done} {dialogue.undo_hint}")


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise BadUsage(f"--map {text} does not name two folders.", "Write it as --map OLD=NEW.")
    return old, new


def _report_unpacked(console: Console, result: "Unpacked") -> int:
    if console.as_json:
        console.json(result.to_json() | {"dry_run": not result.applied})
    else:
        if not result.applied:
            for _, target, entry in result.files:
                console.line(f"  add {one_line(str(target))} ({human_size(entry.blob.size)})")
        console.warn(result.notes)
        size = human_size(sum(entry.blob.size for _, _, entry in result.files))
        verb = "Wrote" if result.applied else "Would write"
        if result.files or result.notes:
            console.summary(f"{verb} {count(len(result.files), 'file')}, {size}, under {result.folder}")
        else:
            console.summary(f"Nothing to write: {result.folder} already has all of these files.")
    return DONE_IN_PART if result.notes else 0
