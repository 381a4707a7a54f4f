import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from backup_tool.cli.console import Console, json_text
from backup_tool.cli.options import with_console
from backup_tool.cli.wording import facts, one_line, title, when

if TYPE_CHECKING:
    from backup_tool.apps.chat import Message
    from backup_tool.engine.listing import ListedChat

_SPEAKERS = {
    "user": ("You", "cyan"),
    "assistant": ("Assistant", "green"),
    "tool": ("Tool", "dim"),
    "system": ("System", "dim"),
}


@click.command("show")
@click.argument("chat")
@click.option(
    "--snapshot", metavar="SNAPSHOT", help="The chat as this snapshot has it, or `now` for the disk."
)
@with_console
def command(console: Console, chat: str, snapshot: str | None) -> None:
    """Print one chat, with its thinking and tool calls.

    CHAT is an id, its start, or `tool:id`. A lost chat is read from its last good copy.

    \b
    Example:
      chatbak show 3f2a91c4 --snapshot latest~1
    """
    with console.chatbak().show(chat, snapshot) as (listed, messages):
        (_print_json if console.as_json else _print)(console, listed, messages)


def _print(console: Console, listed: "ListedChat", messages: Iterator["Message"]) -> None:
    chat = listed.chat
    console.line((title(chat), "bold"))
    console.line((f"{one_line(chat.id)}, {facts(chat)}", "dim"))
    if listed.snapshot:
        reason = f"It is {listed.loss} on disk. " if listed.loss else ""
        console.line(
            f"{reason}This copy is from snapshot {listed.snapshot.short_id}, {when(listed.snapshot.created)}."
        )
    if chat.damage:
        console.line(("Incomplete: ", "yellow"), f"{chat.damage}.")
    last_role = None
    for message in messages:
        console.line()
        if message.role != last_role or message.role == "user":
            console.line(_SPEAKERS[message.role], (f"  {when(message.time)}" if message.time else "", "dim"))
        last_role = message.role
        if message.thinking:
            console.line((f"[thinking] {message.thinking}", "dim"))
        if message.text:
            console.line(message.text)
        for call in message.tools:
            if call.input or not call.output:
                console.line((f"[{one_line(call.name)}] ", "yellow"), call.input)
            if call.output:
                console.line((call.output, "dim"))


def _print_json(console: Console, listed: "ListedChat", messages: Iterator["Message"]) -> None:
    """Through a temporary file: a chat can outgrow memory, and an error must not leave half a document."""
    import shutil
    import tempfile

    with tempfile.SpooledTemporaryFile(8 << 20, "w+", encoding="ascii") as spool:
        spool.write(f'{{"chat": {json_text(listed.to_json())},\n"messages": [')
        for number, message in enumerate(messages):
            spool.write(("," if number else "") + json_text(message.to_json()))
        spool.write(f'],\n"warnings": {json_text(list(console.noticed))}}}\n')
        spool.seek(0)
        shutil.copyfileobj(spool, sys.stdout)
