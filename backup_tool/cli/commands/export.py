from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console
from backup_tool.cli.options import (
    DONE_IN_PART,
    format_option,
    library_options,
    take_trim,
    trim_options,
    with_console,
)
from backup_tool.errors import BadUsage
from backup_tool.system.disks import human_size
from backup_tool.wording import count

if TYPE_CHECKING:
    from backup_tool.library.export.export import Export


@click.command("export")
@click.argument("chats", metavar="[CHAT]...", nargs=-1)
@click.option(
    "--to",
    "--output",
    "-o",
    metavar="PATH",
    default="chatbak-export",
    help="A folder, by default ./chatbak-export. For one chat, also a .md, .json, .txt or .html file.",
)
@click.option("--overwrite", is_flag=True, help="Replace existing files that have other content.")
@format_option
@click.option("--snapshot", metavar="SNAPSHOT", help="Take the chats from this snapshot.")
@library_options
@trim_options
@with_console
def command(console: Console, chats: tuple[str, ...], to: str, **options: Any) -> int:
    """Write chats to Markdown, HTML, JSON or text files.

    With no CHAT and no filter, it writes every chat, lost ones included. Markdown is the default.
    Keys and tokens that are definite matches are masked, except in JSON. Exits with 3 if a chat
    could not be read, or a file was in the way.

    \b
    Example:
      chatbak export login-bug --to bug.html --redact
      chatbak export --project . --to chats --no-tools
    """
    if to == "-":
        raise BadUsage("`export` writes only files.", "To print a chat, use `chatbak show CHAT --format`.")
    trim = take_trim(options)
    result = console.chatbak().export(to, chats, trim=trim, **options)
    if kept := result.kept:
        which = kept[0] if len(kept) == 1 else f"{len(kept):,} files in {kept[0].parent}"
        console.notice(f"NOT replaced, as the content differs: {which}. Add --overwrite to replace.")
    if console.as_json:
        console.json(result.to_json())
    else:
        _print(console, result)
    if not result.partial:
        return 0
    return DONE_IN_PART if result.files else 1


def _print(console: Console, result: "Export") -> None:
    if result.files:
        first = result.files[0][1]
        place = first if len(result.files) == 1 else result.contents or first.parent
        console.summary(f"Wrote {count(len(result.files), 'chat')} ({human_size(result.size)}): {place}")
        if str(result.cuts):
            console.summary(str(result.cuts))
        if result.cuts.secrets:
            console.summary("Each secret is masked as [REDACTED]. --no-redact keeps them.")
    elif not result.partial:
        console.summary("No chat matches, so nothing was written.")
