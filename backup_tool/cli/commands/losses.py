"""The commands that show which chats were lost or changed."""

from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console, repeated
from backup_tool.cli.listings import INDENT, print_change, print_losses, print_summary
from backup_tool.cli.options import CHECK_FAILED, Command, deep_option, filter_options, verbose_option
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import count
from backup_tool.wording import MANY, message_changes, one_line, span, title

if TYPE_CHECKING:
    from backup_tool.engine.history.diff import Diff
    from backup_tool.library.versions import ChatDiff


@click.command("lost", cls=Command)
@filter_options
@deep_option
@click.option("--dismissed", is_flag=True, help="List the ones that you dismissed instead.")
@verbose_option
def lost(
    console: Console,
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    deep: bool,
    dismissed: bool,
    verbose: bool,
) -> None:
    """List the lost chats.

    A chat is lost if it is gone, cut short, damaged or no longer listed by its app, and a snapshot
    holds a better copy.

    \b
    Example:
      chatbak lost --project .
    """
    losses = console.chatbak().lost(tools=tools, projects=projects, deep=deep, dismissed=dismissed)
    console.json({"chats": [loss.to_json() for loss in losses]})
    if dismissed:
        print_losses(console, losses, verbose=True)
        console.summary(f"{count(len(losses), 'chat')} dismissed.")
    elif losses:
        print_losses(console, losses, verbose=verbose)
        words = ["restore", "--deep"] if deep else ["restore"]
        words += repeated("--tool", tools) + repeated("--project", projects)
        console.summary(
            (f"{count(len(losses), 'chat')} lost.", "red"),
            f" `{console.command(*words)}` brings back all of them.",
        )
    else:
        console.summary("No chat is lost.")


@click.command("diff", cls=Command)
@click.argument("first", metavar="[A]", required=False)
@click.argument("second", metavar="[B]", required=False)
@filter_options
@click.option("--chat", metavar="CHAT", help="Show which of this chat's messages differ.")
@click.option("--files", is_flag=True, help="Also list the files that changed.")
@click.option("--check", is_flag=True, help="Exit with 4 if a chat was lost between the two.")
@verbose_option
def diff(
    console: Console,
    first: str | None,
    second: str | None,
    chat: str | None,
    check: bool,
    verbose: bool,
    **options: Any,
) -> int:
    """Show what happened to each chat, losses first.

    Compares the last two snapshots, or A with the disk as it is now, or A with B. Each is an id or
    the start of one, `latest`, `latest~2`, a date, or `now`. With only one snapshot, the default is to
    compare it with now.

    \b
    Example:
      chatbak diff latest
      chatbak diff 2026-03-01 latest --files
      chatbak diff latest~1 latest --chat 3f2a91c4
    """
    chatbak = console.chatbak()
    if chat is not None:
        if any(options.values()):
            raise click.UsageError("--chat does not go with --tool, --project or --files.")
        changes = chatbak.diff_chat(chat, first, second)
        console.json(changes.to_json())
        _print_messages(console, changes)
        return CHECK_FAILED if check and changes.has_removals else 0
    result = chatbak.diff(first, second, **options)
    console.json(result.to_json())
    _print_changes(
        console,
        result,
        is_own=result.before.host.id == chatbak.host_id,
        by_default=first is None,
        verbose=verbose,
    )
    return CHECK_FAILED if check and result.losses else 0


def _print_changes(
    console: Console, result: "Diff", *, is_own: bool, by_default: bool, verbose: bool
) -> None:
    after = result.after.manifest
    console.summary((span(result.before, after), "bold"))
    print_losses(console, result.losses, verbose=verbose, by_snapshot=not is_own)
    others = result.changes[len(result.losses) :]
    if len(others) > MANY and not verbose:
        print_summary(console, others)
        console.line(("--verbose lists every chat.", "dim"))
        others = []
    for change in others:
        print_change(console, change)
        if change.verdict.kind == "rewound" and change.snapshot:
            words = ("show", one_line(str(change.chat.key)), "--snapshot", change.snapshot.short_id)
            console.line(INDENT, console.command(*words))
    for file in result.files or ():
        console.line(f"  {file.change:10}{one_line(file.path)} ({human_size(file.size)})")
    for tool in result.unknown_tools:
        console.line(f"Some of {tool}'s files were skipped or out of reach, so their chats are not compared.")
    if result.losses:
        restore = console.command("restore")
        advice = f" `{restore}` brings back all of them."
        if result.dismissed:
            advice = f" You have dismissed {result.dismissed:,}. `{restore}` brings back any others."
        console.summary((f"{count(len(result.losses), 'chat')} lost.", "red"), advice)
    else:
        console.summary("No chat was lost." if result.changes else "No chat changed.")
        if after and by_default:
            console.summary(f"To compare with the disk as it is now: {console.command('diff', 'latest')}")
    console.summary(
        f"Lost earlier and still missing: {result.earlier_losses:,}. ",
        f"`{console.command('lost')}` lists every lost chat.",
    )


def _print_messages(console: Console, result: "ChatDiff") -> None:
    from backup_tool.library.export.formats import compact

    console.summary((title(result.entry.chat), "bold"))
    console.summary(span(result.before, result.after))
    for change in result.changes:
        console.line((f"Message {change.number:,}, {change.change}", "bold"))
        if change.before:
            for line in compact(change.before).splitlines():
                console.line(("-", "red"), " ", line)
        for line in compact(change.message).splitlines():
            console.line(("-", "red") if change.change == "removed" else ("+", "green"), " ", line)
    console.summary(message_changes(result))
