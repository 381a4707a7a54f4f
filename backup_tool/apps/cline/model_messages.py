"""Reads messages as Cline sends them to the model: a role, and blocks in the style of Anthropic's API."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from backup_tool.model.message import ContentIds, Message, Role, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_text, objects_at, text_at

_WRAPPED = re.compile(r"\s*<user_input\b[^>]*>(.*)</user_input>\s*", re.DOTALL)
_TYPED = re.compile(r"<(task|feedback|answer|user_message)>(.*?)</\1>", re.DOTALL)


def read_messages(records: Iterable[Json]) -> Iterator[Message]:
    ids = ContentIds()
    for record in records:
        if (speaker := text_at(record, "role").lower()) not in ("user", "assistant"):
            continue
        blocks = objects_at(record, "content")
        texts = [text_at(record, "content"), *(text_at(block, "text") for block in blocks)]
        text = "\n\n".join(_unwrapped(text) for text in texts if text)
        tools = tuple(filter(None, map(_tool_call, blocks)))
        role: Role = "assistant"
        if speaker == "user":
            role = "tool" if tools and not text else "user"
        yield Message(
            text_at(record, "id") or ids.next(role, text, *(call.name for call in tools)),
            role,
            text,
            thinking="\n\n".join(filter(None, (text_at(block, "thinking") for block in blocks))) or None,
            tools=tools,
            time=parse_instant(record.get("ts")),
            model=text_at(record, "modelInfo", "id") or text_at(record, "modelInfo", "modelId") or None,
        )


def read_classic_messages(records: Iterable[Json]) -> Iterator[Message]:
    """Read a task's messages. There Cline also speaks as the user, and tags what the person typed."""
    for message in read_messages(records):
        if message.role != "user":
            yield message
        elif typed := _TYPED.search(message.text):
            yield replace(message, text=typed[2].strip())
        else:
            yield replace(message, role="system")


def _unwrapped(text: str) -> str:
    match = _WRAPPED.fullmatch(text)
    return match[1] if match else text


def _tool_call(block: Json) -> ToolCall | None:
    match text_at(block, "type"):
        case "tool_use":
            return ToolCall(text_at(block, "name"), input=as_text(block.get("input")))
        case "tool_result":
            return ToolCall(text_at(block, "name"), output=as_text(block.get("content")))
    return None
