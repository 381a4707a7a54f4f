from typing import TYPE_CHECKING

import click

from backup_tool.cli.chat_diff import print_chat_diff
from backup_tool.cli.console import Console
from backup_tool.cli.listings import print_change, print_losses
from backup_tool.cli.options import CHECK_FAILED, filter_options, with_console
from backup_tool.system.disks import human_size
from backup_tool.wording import count, one_line, when

if TYPE_CHECKING:
    from backup_tool.engine.history.diff import Diff


@click.command("diff")
@click.argument("first", metavar="[A]", required=False)
@click.argument("second", metavar="[B]", required=False)
@filter_options
@click.option("--chat", metavar="CHAT", help="Show which of this chat's messages differ.")
@click.option("--files", is_flag=True, help="Also list the files that changed.")
@click.option("--check", is_flag=True, help="Exit with 4 if a chat was lost between the two.")
@with_console
def command(
    console: Console,
    first: str | None,
    second: str | None,
    tools: tuple[str, ...],
    projects: tuple[str, ...],
    chat: str | None,
    files: bool,
    check: bool,
) -> int:
    """Show what happened to each chat, losses first.

    Compares the last two snapshots, or A with the disk as it is now, or A with B. Each is an id or
    its start, `latest`, `latest~2`, a date, or `now`. With only one snapshot, the default is to
    compare it with now.

    \b
    Example:
      chatbak diff latest
      chatbak diff 2026-03-01 latest --files
      chatbak diff latest~1 latest --chat 3f2a91c4
    """
    chatbak = console.chatbak()
    if chat is not None:
        if tools or projects or files:
            raise click.UsageError("--chat does not go with --tool, --project or --files.")
        changes = chatbak.diff_chat(chat, first, second)
        console.json(changes.to_json()) if console.as_json else print_chat_diff(console, changes)
        return CHECK_FAILED if check and changes.has_removals else 0
    result = chatbak.diff(first, second, tools=tools, projects=projects, files=files)
    if console.as_json:
        console.json(result.to_json())
    else:
        _print(console, result, is_own=result.before.host.id == chatbak.host_id, by_default=first is None)
    return CHECK_FAILED if check and result.losses else 0


def _print(console: Console, result: "Diff", *, is_own: bool, by_default: bool) -> None:
    before, after = result.before, result.after.manifest
    later = f"{after.short_id} ({when(after.created)})" if after else "now"
    console.summary((f"From {before.short_id} ({when(before.created)}) to {later}", "bold"))
    print_losses(console, result.losses, by_snapshot=not is_own)
    for change in result.changes[len(result.losses) :]:
        print_change(console, change)
        if change.verdict.kind == "rewound" and change.snapshot:
            words = ("show", one_line(str(change.chat.key)), "--snapshot", change.snapshot.short_id)
            console.line(" " * 12, console.command(*words))
    for file in result.files or ():
        console.line(f"  {file.change:10}{one_line(file.path)} ({human_size(file.size)})")
    for tool in result.unknown_tools:
        console.line(
            f"Some of {tool}'s stores were skipped or out of reach, so their chats are not compared."
        )
    if result.losses:
        console.summary(
            (f"{count(len(result.losses), 'chat')} lost.", "red"),
            f" You have dismissed {result.dismissed:,}." * bool(result.dismissed),
            f" `{console.command('restore')}` brings back {'any others' if result.dismissed else 'all'}.",
        )
    else:
        console.summary("No chat was lost." if result.changes else "No chat changed.")
        if after and by_default:
            console.summary(f"To compare with the disk as it is now: {console.command('diff', 'latest')}")
    console.summary(
        f"Earlier losses still open: {result.earlier_losses:,}. ",
        f"`{console.command('lost')}` lists every lost chat.",
    )
