"""A chat, or the difference between two versions of it, as blocks for the reading pane."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from backup_tool.library.markup import without_colours
from backup_tool.tui.pane import Block
from backup_tool.tui.text import BAD, GOOD, QUIET, WARNING
from backup_tool.wording import message_changes, when

if TYPE_CHECKING:
    from backup_tool import Message, Transcript
    from backup_tool.library.versions import ChatDiff

_SPEAKERS = {"user": ("You", "bold $text-primary"), "assistant": ("Assistant", GOOD)}


def of_chat(transcript: "Transcript") -> Iterator[Block]:
    speaker = None
    for message in transcript:
        if message.role in _SPEAKERS and (message.role != speaker or speaker == "user"):
            (name, style), speaker = _SPEAKERS[message.role], message.role
            yield Block("heading", name, transcript.number, when(message.time) if message.time else "", style)
        yield from _of_message(message, transcript.number)
    if not transcript.number:
        yield Block("text", "This chat has no messages.", style=QUIET)


def of_difference(diff: "ChatDiff") -> Iterator[Block]:
    yield Block("text", message_changes(diff), style="bold")
    for change in diff.changes:
        role = change.message.role
        if change.before:
            yield Block("heading", f"- Message {change.number:,}, as it was", label=role, style=BAD)
            yield from _of_message(change.before)
        sign, style = ("-", BAD) if change.change == "removed" else ("+", GOOD)
        yield Block("heading", f"{sign} Message {change.number:,}, {change.change}", label=role, style=style)
        yield from _of_message(change.message)


def _of_message(message: "Message", number: int = 0) -> Iterator[Block]:
    if message.thinking:
        yield Block("fold", message.thinking, number, "thinking", QUIET)
    if message.text and message.role in _SPEAKERS:
        yield Block("markdown", message.text, number)
    elif message.text:
        yield Block("fold", message.text, number, message.role, QUIET)
    for call in message.tools:
        label = (call.name or "tool") + " result" * bool(call.output and not call.input)
        text = "\n\n".join(filter(None, (call.input, without_colours(call.output))))
        yield Block("fold", text, number, label, WARNING)
