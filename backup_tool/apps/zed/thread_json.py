"""Reads the messages in a thread's JSON, in every version that Zed has written.

Zed converts an old thread when it next saves it, and gives its messages new ids. So they are known
by their words, which the conversion keeps.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from backup_tool.model.message import ContentIds, Message, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, list_at, object_at, objects_at, text_at, value_at

_RESUMED = "Resume"


def messages(thread: Json) -> Iterator[Message]:
    ids, model = ContentIds(), text_at(thread, "model", "model") or None
    items = list_at(thread, "messages")
    turn, slots = "", ContentIds()
    for item, following in zip(items, [*items[1:], None], strict=False):
        turn = as_text(value_at(item, "User", "id") or value_at(item, "id")) or turn
        slot = slots.next(turn)
        message = _legacy(item, following) if text_at(item, "role") else _current(item)
        if message and (message.text or message.thinking or message.tools):
            is_reply = message.role == "assistant"
            words = ("reply" if is_reply else "", message.text, *(call.name for call in message.tools))
            yield replace(message, id=ids.next(*words), model=model if is_reply else None, slot=slot)


def _current(item: Any) -> Message | None:
    """Read a message of version 0.3.0."""
    if user := object_at(item, "User"):
        return Message("", "user", "".join(map(_part_text, list_at(user, "content"))))
    if agent := object_at(item, "Agent"):
        parts, results = list_at(agent, "content"), object_at(agent, "tool_results")
        return _reply(
            [text_at(part, "Text") for part in parts],
            [text_at(part, "Thinking", "text") for part in parts],
            [use for part in parts if (use := object_at(part, "ToolUse"))],
            results,
        )
    if item == _RESUMED:
        return None
    summary = text_at(item, "Compaction", "Summary")
    return Message("", "system", summary or as_text(item), is_summary=bool(summary))


def _legacy(item: Json, following: Any) -> Message | None:
    """Read a message of version 0.2.0 or 0.1.0, or of the one before them, which has no segments."""
    segments = objects_at(item, "segments") or [{"type": "text", "text": item.get("text")}]

    def texts(kind: str) -> list[str]:
        return [text_at(segment, "text") for segment in segments if text_at(segment, "type").lower() == kind]

    role = item["role"].lower()
    if role == "user":
        text = "".join(texts("text")) or text_at(item, "context")
        return Message("", "system" if item.get("is_hidden") is True else "user", text)
    if role != "assistant":
        return None  # the conversion drops these, which is no loss
    # Version 0.1.0 has the results on the next message.
    results = objects_at(item, "tool_results") or objects_at(following, "tool_results")
    by_id = {text_at(result, "tool_use_id"): result for result in results}
    return _reply(texts("text"), texts("thinking"), objects_at(item, "tool_uses"), by_id)


def _reply(texts: list[str], thoughts: list[str], uses: list[Json], results: Json) -> Message:
    calls = tuple(
        ToolCall(text_at(use, "name"), _input(use), _output(value_at(results, text_at(use, "id"), "content")))
        for use in uses
    )
    text, thinking = ("\n\n".join(filter(None, pieces)) for pieces in (texts, thoughts))
    return Message("", "assistant", text, thinking or None, calls)


def _part_text(part: Any) -> str:
    if mention := object_at(part, "Mention"):
        uri = mention.get("uri")
        target = next(iter(uri.values()), None) if isinstance(uri, dict) else uri
        names = (text_at(target, name) for name in ("abs_path", "url", "name"))
        return f"[@{next(filter(None, names), as_text(uri))}]"
    return "[image]" if object_at(part, "Image") else text_at(part, "Text")


def _input(use: Json) -> str:
    value = use.get("input")
    is_tagged = isinstance(value, dict) and value.keys() == {"type", "value"}
    return text_at(use, "raw_input") or as_text(value_at(value, "value") if is_tagged else value)


def _output(content: Any) -> str:
    parts = content if isinstance(content, list) else [content]
    return "\n".join(_part_text(part) or as_text(part) for part in parts)
