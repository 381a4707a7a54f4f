"""Reads requests, each of which is one prompt and its reply. A reply counts as one message."""

from collections.abc import Iterable, Iterator

from backup_tool.model.message import ContentIds, Message, ToolCall
from backup_tool.model.refill import refill_by_id
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import list_at, object_at, text_at, texts_at

_EDITS = ("textEditGroup", "notebookEditGroup")


def reply_id(request_id: str) -> str:
    return f"{request_id}:reply"


def read_messages(requests: Iterable[Json]) -> Iterator[Message]:
    ids = ContentIds()
    for request in requests:
        prompt = text_at(request, "message", "text") or text_at(request, "message")
        name = text_at(request, "requestId") or ids.next(prompt)
        time = parse_instant(request.get("timestamp"))
        yield Message(name, "user", prompt, time=time)
        items = list_at(request, "response") or [text_at(request, "response")]
        text = "".join(map(_markdown, items))
        thoughts = [_thought(item) for item in items if text_at(item, "kind") == "thinking"]
        calls = (item for item in items if text_at(item, "kind") == "toolInvocationSerialized")
        tools = tuple(map(_tool_call, calls))
        if text or tools or any(thoughts):
            thinking, model = "\n\n".join(filter(None, thoughts)) or None, text_at(request, "modelId") or None
            edited = tuple(text_at(item, "uri", "path") for item in items if text_at(item, "kind") in _EDITS)
            yield Message(reply_id(name), "assistant", text, thinking, tools, time, model, edited=edited)


def refill_requests(live: list[Json], saved: list[Json]) -> list[Json]:
    """Return the live requests, with each prompt and each reply refilled on its own.

    A reply can have grown since the snapshot while its prompt was cut.
    """
    by_prompt = refill_by_id(live, saved, "requestId", lambda request: _sizes(request)[0])
    return refill_by_id(by_prompt, saved, "requestId", lambda request: sum(_sizes(request)[1:]))


def _sizes(request: Json) -> list[int]:
    return [message.size for message in read_messages([request])]


def _markdown(item: object) -> str:
    match text_at(item, "kind"):
        case "":
            return text_at(item) or text_at(item, "value")
        case "markdownContent":
            return text_at(item, "content", "value")
        case "inlineReference":  # it stands in the middle of a sentence
            target = object_at(item, "inlineReference")
            path = text_at(target, "path") or text_at(target, "uri", "path")
            name = text_at(item, "name") or text_at(target, "name") or path.rpartition("/")[2]
            return f"`{name}`" if name else ""
    return ""


def _thought(item: Json) -> str:
    return text_at(item, "value") or "".join(texts_at(item, "value"))


def _tool_call(item: Json) -> ToolCall:
    command = text_at(item, "toolSpecificData", "commandLine", "original")
    before = text_at(item, "invocationMessage") or text_at(item, "invocationMessage", "value")
    after = text_at(item, "pastTenseMessage") or text_at(item, "pastTenseMessage", "value")
    return ToolCall(text_at(item, "toolId"), command or before, after)
