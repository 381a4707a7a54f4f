"""Turns a chat, or the difference between two of its versions, into blocks for the reading pane."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from backup_tool.library.markup import without_colours
from backup_tool.tui.pane import TextBlock
from backup_tool.tui.text import BAD, GOOD, QUIET, WARNING
from backup_tool.wording import message_changes, when

if TYPE_CHECKING:
    from backup_tool import Message, Transcript
    from backup_tool.library.versions import ChatDiff

_SPEAKERS = {"user": ("You", "bold $text-primary"), "assistant": ("Assistant", GOOD)}


def of_chat(transcript: "Transcript") -> Iterator[TextBlock]:
    speaker = None
    for message in transcript:
        if message.role in _SPEAKERS and (message.role != speaker or speaker == "user"):
            speaker = message.role
            name, style = _SPEAKERS[speaker]
            yield TextBlock(
                "heading", name, transcript.number, when(message.time) if message.time else "", style
            )
        yield from _of_message(message, transcript.number)
    if not transcript.number:
        yield TextBlock("text", "This chat has no messages.", style=QUIET)


def of_difference(diff: "ChatDiff") -> Iterator[TextBlock]:
    yield TextBlock("text", message_changes(diff), style="bold")
    for change in diff.changes:
        role = change.message.role
        if change.before:
            yield TextBlock("heading", f"- Message {change.number:,}, as it was", label=role, style=BAD)
            yield from _of_message(change.before)
        sign, style = ("-", BAD) if change.change == "removed" else ("+", GOOD)
        yield TextBlock(
            "heading", f"{sign} Message {change.number:,}, {change.change}", label=role, style=style
        )
        yield from _of_message(change.message)


def _of_message(message: "Message", number: int = 0) -> Iterator[TextBlock]:
    if message.thinking:
        yield TextBlock("fold", message.thinking, number, "thinking", QUIET)
    if message.text and message.role in _SPEAKERS:
        yield TextBlock("markdown", message.text, number)
    elif message.text:
        yield TextBlock("fold", message.text, number, message.role, QUIET)
    for call in message.tools:
        label = call.name or "tool"
        if call.output and not call.input:
            label += " result"
        text = "\n\n".join(filter(None, (call.input, without_colours(call.output))))
        yield TextBlock("fold", text, number, label, WARNING)
