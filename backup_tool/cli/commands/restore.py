"""The commands that put chats back or move them, and the one that takes this back."""

from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import (
    DONE_IN_PART,
    Command,
    deep_option,
    filter_options,
    tool_option,
    within_option,
    write_options,
)
from backup_tool.cli.plans import PlanDialogue
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import changed_chats, one_line

if TYPE_CHECKING:
    from backup_tool.engine.restore.unpack import Unpacked

_NOTHING = "There is nothing to restore."


@click.command("restore", cls=Command)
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
    help="Replace diverged chats, and any chat named with --chat, after a safety snapshot.",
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
@within_option
def restore(
    console: Console,
    snapshot: str | None,
    exact: bool,
    folder: str | None,
    tools: tuple[str, ...],
    **options: Any,
) -> int:
    """Bring back lost chats, and keep everything newer.

    With no SNAPSHOT, each chat comes from its last good copy. You see the plan first, and `chatbak
    undo` takes it back. An open app does not hold up the others. Exits with 3 if a chat was left
    out, and with 12 if nothing can be restored until an app is closed.

    \b
    Example:
      chatbak restore --dry-run
      chatbak restore --chat 3f2a91c4
      chatbak restore --from old-laptop --map D:/src=~/code
      chatbak restore 2026-03-01 --to ~/old-chats
    """
    dialogue = PlanDialogue(console, options)
    if not exact and folder is None:
        mapping = dict(map(_split_mapping, options.pop("maps")))
        plan = console.chatbak().restore(
            snapshot, tools=tools, mapping=mapping, **options, **dialogue.approval
        )
        return dialogue.report(plan, _NOTHING, f"{changed_chats(plan)} put back. {dialogue.undo_hint}")
    flag, example = ("--exact", "--exact") if exact else ("--to", "--to DIR")
    if not snapshot:
        raise BadUsage(f"{flag} needs a SNAPSHOT.", f"Try `chatbak restore latest {example}`.")
    if any(options.values()) or (exact and folder is not None):
        raise BadUsage(
            f"{flag} works on whole files, so --tool is the only filter or mode that goes with it.",
            "Leave the others out.",
        )
    if folder is not None:
        unpacked = console.chatbak().unpack(snapshot, folder, tools=tools, dry_run=dialogue.dry_run)
        return _report_unpacked(console, unpacked)
    plan = console.chatbak().restore_exactly(snapshot, tools=tools, **dialogue.approval)
    return dialogue.report(
        plan, _NOTHING, f"The chats are as they were in that snapshot. {dialogue.undo_hint}"
    )


def _split_mapping(text: str) -> tuple[str, str]:
    old, _, new = text.partition("=")
    if not old or not new:
        raise BadUsage(f"--map {text} does not name two folders.", "Write it as --map OLD=NEW.")
    return old, new


def _report_unpacked(console: Console, result: "Unpacked") -> int:
    console.json(result.to_json() | {"dry_run": not result.applied})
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


@click.command("relink", cls=Command)
@click.argument("old")
@click.argument("new")
@tool_option
@write_options
def relink(console: Console, old: str, new: str, **options: Any) -> int:
    """Make the apps find the chats of a moved or renamed project.

    Move the folder first. Projects below OLD move with it, and what was said in the chats stays as it is.
    You see the plan first, and `chatbak undo` takes it back.

    \b
    Example:
      chatbak relink ~/code/shop ~/work/shop-api
    """
    dialogue = PlanDialogue(console, options)
    plan = console.chatbak().relink(old, new, **options, **dialogue.approval)
    moved = sum(outcome.action == "relink" for outcome in plan.chats)
    nothing = f"No chat is filed under {old}. `{console.command('chats')}` shows each one's project."
    return dialogue.report(plan, nothing, f"{count(moved, 'chat')} relinked. {dialogue.undo_hint}")


@click.command("undo", cls=Command)
@write_options
@within_option
def undo(console: Console, **options: Any) -> int:
    """Take back the last restore, fix, relink or new chat.

    Run it again to take back the one before. A chat that you have used since is left as it is for
    good, and the command then exits with 3.

    \b
    Example:
      chatbak undo --dry-run
    """
    dialogue = PlanDialogue(console, options)
    plan = console.chatbak().undo(**dialogue.approval)
    return dialogue.report(plan, "There is nothing to undo.", "The change was undone.")
