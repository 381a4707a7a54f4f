import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from backup_tool.cli.console import Console, Piece, command_line
from backup_tool.cli.listings import SPEAKERS, handle
from backup_tool.cli.options import format_option, take_trim, trim_options, with_console
from backup_tool.library.markup import without_colours
from backup_tool.wording import facts, one_line, title, when

if TYPE_CHECKING:
    from backup_tool import Entry, Message, Transcript

_LOSSES = {
    "vanished": "The app no longer has it.",
    "shrunk": "The app no longer has all of its messages.",
    "damaged": "Part of the app's copy cannot be read.",
    "unlisted": "It is on disk, but the app does not list it.",
}

_Lines = Iterator[Sequence[Piece]]


@click.command("show")
@click.argument("chat")
@click.option(
    "--snapshot", metavar="SNAPSHOT", help="Read it from this snapshot, or with `now` from the disk."
)
@format_option
@trim_options
@click.option("--no-pager", is_flag=True, help="Do not page, even on a terminal.")
@with_console
def command(
    console: Console, chat: str, snapshot: str | None, form: Any, no_pager: bool, **trim: Any
) -> None:
    """Print one chat, with its thinking and tool calls.

    CHAT is an id, the start of one, `tool:id` or a nickname. A lost chat is read from its last good copy.

    \b
    Example:
      chatbak show 3f2a91c4 --snapshot latest~1
      chatbak show login-bug --format markdown --no-tools --redact
    """
    from backup_tool import render
    from backup_tool.library.export.formats import as_json

    with (
        console.pages(wanted=not no_pager) as write,
        console.chatbak().show(chat, snapshot, trim=take_trim(trim)) as transcript,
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
        yield "Restore: ", (console.command("restore", *source, "--chat", handle(entry)), "bold")
    if entry.resume_command:
        folder = f"  (in {one_line(chat.project)})" if chat.project else ""
        verb = "Then resume: " if entry.loss or is_elsewhere else "Resume: "
        yield verb, (command_line(entry.resume_command), "bold"), (folder, "dim")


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
