"""Turns a chat's messages into the passages of one layer of the index."""

from collections.abc import Iterable, Iterator

from backup_tool.library.markup import json_leaves
from backup_tool.library.search.index import Layer, Passage
from backup_tool.model.message import Message
from backup_tool.system import jsontext


def passages_in(messages: Iterable[Message], layer: Layer) -> Iterator[Passage]:
    for number, message in enumerate(messages, 1):
        if layer == "tools":
            yield Passage(number, "tool", _tool_text(message), message.time)
            continue
        if message.text and message.role != "tool":
            yield Passage(number, message.role, message.text, message.time)
        if message.thinking:
            yield Passage(number, "thinking", message.thinking, message.time)


def _tool_text(message: Message) -> str:
    texts: list[str] = []
    for call in message.tools:
        texts += [call.name, _unescaped(call.input), _unescaped(call.output)]
    if message.role == "tool":
        texts.append(message.text)
    return "\n".join(filter(None, texts))


def _unescaped(text: str) -> str:
    """Return the values in a JSON object. Left as JSON, a `\\n` would run into the word that follows."""
    fields = jsontext.parse_object(text) if text.startswith("{") else None
    return "\n".join(str(value) for _, value in json_leaves(fields or text) if value is not None)
