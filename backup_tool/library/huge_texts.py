"""Cuts a text that is too long to show, export or index, since each of those makes many copies of it."""

import re
from dataclasses import replace

from backup_tool.model.message import Message, ToolCall

LONGEST = 24_000_000
"""In characters. That is half as much again as the longest messages that people report."""
_SHOWN = 100_000
_LAST_WORD = re.compile(r"\S*")
TOO_LONG = (
    "too long to read here, so only its start is used. Snapshots hold all of it, and "
    "`chatbak restore SNAPSHOT --to DIR` writes out its file."
)


def without_huge_texts(message: Message) -> tuple[Message, bool]:
    """Return a message with only the start of each huge text, and whether it had any."""
    if max(map(len, message.texts)) <= LONGEST:
        return message, False
    tools = tuple(ToolCall(call.name, _cut(call.input), _cut(call.output)) for call in message.tools)
    thinking = message.thinking and _cut(message.thinking)
    return replace(message, text=_cut(message.text), thinking=thinking, tools=tools), True


def _cut(text: str) -> str:
    if len(text) <= LONGEST:
        return text
    # The last word goes whole, as half a key would no longer be recognised and masked.
    last_word = _LAST_WORD.match(text[:_SHOWN][::-1])
    kept = _SHOWN - (last_word.end() if last_word else 0)
    return f"{text[:kept]}[… {len(text) - kept:,} more characters. This text is {TOO_LONG}]"
