"""The commands that show chats, full screen or printed, and write them to files."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.commands.continuing import start
from backup_tool.cli.console import Console, Piece
from backup_tool.cli.listings import SPEAKERS, name_to_type, print_chosen
from backup_tool.cli.options import (
    DONE_IN_PART,
    Command,
    format_option,
    library_options,
    take_trim,
    trim_options,
)
from backup_tool.errors import BadUsage, MissingExtra
from backup_tool.library.markup import without_colours
from backup_tool.system.disks import human_size
from backup_tool.system.plaintext import command_line, count
from backup_tool.wording import facts, one_line, short_path, title, when

if TYPE_CHECKING:
    from backup_tool import Entry, Message, Transcript

_LOSSES = {
    "vanished": "The app no longer has it.",
    "shrunk": "The app no longer has all of its messages.",
    "damaged": "Part of the app's copy cannot be read.",
    "unlisted": "It is on disk, but the app does not list it.",
}
_Lines = Iterator[Sequence[Piece]]


@click.command("browse", cls=Command)
def browse(console: Console) -> int:
    """Read and restore chats in a full-screen app.

    It shows its keys at the bottom, and the mouse works. It changes an app's data only after you
    have confirmed a plan.

    \b
    Example:
      chatbak browse
    """
    if find_spec("textual") is None:
        raise MissingExtra("`chatbak browse`", "textual", "tui")
    if console.as_json or not (console.can_ask and sys.stdout.isatty()):
        raise BadUsage("`chatbak browse` needs a terminal.", "In a script, use `chatbak chats --json`.")
    from backup_tool.tui.app import Browser

    browser = Browser(console.connect)
    browser.browse()
    chosen = browser.controller.to_start
    return start(console, chosen) if chosen else 0


@click.command("show", cls=Command)
@click.argument("chat")
@click.option(
    "--snapshot", metavar="SNAPSHOT", help="Read it from this snapshot, or with `now` from the disk."
)
@format_option
@trim_options
@click.option("--no-pager", is_flag=True, help="Do not page, even on a terminal.")
def show(console: Console, chat: str, snapshot: str | None, form: Any, no_pager: bool, **trim: Any) -> None:
    """Print one chat, with its files, thinking and tool calls.

    CHAT is an id, the start of one, `tool:id`, a nickname, a title or a part of one. A lost chat is read
    from its last good copy.

    \b
    Example:
      chatbak show 3f2a91c4 --snapshot latest~1
      chatbak show login-bug --format markdown --no-tools --redact
    """
    from backup_tool import render
    from backup_tool.library.export.formats import as_json

    with (
        console.pages(wanted=not no_pager) as write,
        console.chatbak().show(
            chat, snapshot, trim=take_trim(trim), files=console.as_json or not form
        ) as transcript,
    ):
        if console.as_json or form == "json":
            _print_whole(as_json(transcript, console.noticed))
        elif form and not sys.stdout.isatty():
            sys.stdout.writelines(render(transcript, form))
        elif form:
            for piece in filter(None, render(transcript, form)):
                write([piece.removesuffix("\n")])
        else:
            for line in _lines(console, transcript):
                write(line)


def _lines(console: Console, transcript: "Transcript") -> _Lines:
    yield from _heading(console, transcript.entry)
    last_role = None
    for message in transcript:
        yield ()
        if message.role != last_role or message.role == "user":
            yield SPEAKERS[message.role], (f"  {when(message.time)}" if message.time else "", "dim")
        last_role = message.role
        yield from _content(message)
    if str(transcript.cuts):
        yield from ((), [(str(transcript.cuts), "yellow")])


def _heading(console: Console, entry: "Entry") -> _Lines:
    chat, saved = entry.chat, entry.snapshot
    yield [(title(chat), "bold")]
    yield [(f"{one_line(chat.id)}, {facts(chat)}", "dim")]
    if labels := [*filter(None, [entry.nickname]), *(f"#{tag}" for tag in entry.tags)]:
        yield [" ".join(labels)]
    is_elsewhere = entry.standing in ("elsewhere", "away")
    if entry.loss:
        yield (f"Lost: {entry.loss}. ", "red"), _LOSSES[entry.loss]
    if saved:
        origin = f" on {one_line(saved.host.name)}" if is_elsewhere else ""
        yield [f"This copy is from snapshot {saved.short_id}, taken {when(saved.created)}{origin}."]
    if chat.damage:
        yield ("Incomplete: ", "yellow"), f"{chat.damage}."
    is_gone_for_good = chat.remnant and not saved
    if (entry.loss or is_elsewhere) and not is_gone_for_good:
        source = [saved.short_id] if saved and is_elsewhere else []
        yield "Restore: ", (console.command("restore", *source, "--chat", name_to_type(entry)), "bold")
    if entry.resume_command:
        folder = f"  (in {one_line(chat.project)})" if chat.project else ""
        verb = "Then resume: " if entry.loss or is_elsewhere else "Resume: "
        yield verb, (command_line(entry.resume_command), "bold"), (folder, "dim")
    for action in ("edited", "read"):
        if paths := [short_path(entry, use.path) for use in entry.files or () if use.action == action]:
            yield (f"{action.capitalize()}: ", "dim"), ", ".join(paths)


def _content(message: "Message") -> _Lines:
    if message.thinking:
        yield [(f"[thinking] {message.thinking}", "dim")]
    if message.text:
        yield [message.text]
    for call in message.tools:
        if call.input or not call.output:
            yield (f"[{one_line(call.name)}] ", "yellow"), call.input
        if call.output:
            yield [(without_colours(call.output), "dim")]


def _print_whole(pieces: Iterable[str]) -> None:
    """Print all or nothing, so that an error leaves no half document. A large chat waits in a file."""
    import shutil
    import tempfile

    with tempfile.SpooledTemporaryFile(8 << 20, "w+", encoding="ascii") as spool:
        for piece in pieces:
            spool.write(piece)
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)


@click.command("export", cls=Command)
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
def export(console: Console, chats: tuple[str, ...], to: str, **options: Any) -> int:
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
    console.json(result.to_json())
    if result.files:
        first = result.files[0][1]
        place = first if len(result.files) == 1 else result.contents or first.parent
        console.summary(f"Wrote {count(len(result.files), 'chat')} ({human_size(result.size)}): {place}")
        if chats:
            print_chosen(console, [entry.chat for entry, _ in result.files])
        if str(result.cuts):
            console.summary(str(result.cuts))
        if result.cuts.secrets and trim.redact:
            console.summary("Secrets are masked as [REDACTED]. No scanner finds every secret.")
        elif result.cuts.secrets:
            console.summary(
                "Definite secrets are masked as [REDACTED]. --redact masks possible ones too, "
                "and --no-redact none."
            )
    elif not result.partial:
        console.summary("No chat matches, so nothing was written.")
    if not result.partial:
        return 0
    return DONE_IN_PART if result.files else 1
