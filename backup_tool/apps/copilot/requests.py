"""Reads requests, each of which is one prompt and its reply. A reply counts as one message."""

from collections.abc import Iterable, Iterator

from backup_tool.model.message import ContentIds, Message, ToolCall
from backup_tool.model.refill import refill_by_id
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_text, list_at, object_at, objects_at, text_at, texts_at, value_at
from backup_tool.toolkit.unread import unknown_message

_EDITS = ("textEditGroup", "notebookEditGroup")
_KNOWN = (
    *("", "markdownContent", "markdownVuln", "inlineReference", *_EDITS),
    *("thinking", "toolInvocationSerialized", "prepareToolInvocation", "codeblockUri", "undoStop"),
    *("progressMessage", "progressTask", "progressTaskSerialized", "mcpServersStarting"),
)
"""The kinds of item that are read here, or that only show progress."""


def reply_id(request_id: str) -> str:
    return f"{request_id}:reply"


def read_messages(requests: Iterable[Json], *, with_unknown: bool = False) -> Iterator[Message]:
    """Yield the messages. Items of unknown kinds are for showing only, as VS Code may drop them again."""
    ids = ContentIds()
    for request in requests:
        prompt = text_at(request, "message", "text") or text_at(request, "message")
        name = text_at(request, "requestId") or ids.next(prompt)
        time = parse_instant(request.get("timestamp"))
        yield Message(name, "user", prompt, time=time)
        items = list_at(request, "response") or [text_at(request, "response")]
        text = "".join(map(_markdown, items))
        thoughts = [_thought(item) for item in items if text_at(item, "kind") == "thinking"]
        tools = tuple(filter(None, map(_tool_call, items)))
        if text or tools or any(thoughts):
            thinking, model = "\n\n".join(filter(None, thoughts)) or None, text_at(request, "modelId") or None
            edited = tuple(text_at(item, "uri", "path") for item in items if text_at(item, "kind") in _EDITS)
            yield Message(reply_id(name), "assistant", text, thinking, tools, time, model, edited=edited)
        if with_unknown:
            yield from _unknown_items(items, name, time)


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
        case "markdownContent" | "markdownVuln":
            return text_at(item, "content", "value")
        case "inlineReference":  # it stands in the middle of a sentence
            target = object_at(item, "inlineReference")
            path = text_at(target, "path") or text_at(target, "uri", "path")
            name = text_at(item, "name") or text_at(target, "name") or path.rpartition("/")[2]
            return f"`{name}`" if name else ""
    return ""


def _thought(item: Json) -> str:
    return text_at(item, "value") or "".join(texts_at(item, "value"))


def _unknown_items(items: list[Json], request_id: str, time: int | None) -> Iterator[Message]:
    for position, item in enumerate(items):
        if (kind := text_at(item, "kind")) not in _KNOWN:
            # VS Code wraps a text in an object with a `value`.
            plain = {name: text_at(member, "value") or member for name, member in item.items()}
            if message := unknown_message(plain, kind, f"{request_id}:{position}", time):
                yield message


def _tool_call(item: Json) -> ToolCall | None:
    kind = text_at(item, "kind")
    if kind in _EDITS:
        edits = (edit for group in list_at(item, "edits") if isinstance(group, list) for edit in group)
        written = (text_at(edit, "text") or text_at(edit, "textEdit", "text") for edit in edits)
        return ToolCall("edit", "\n".join(filter(None, (text_at(item, "uri", "path"), *written))))
    if kind != "toolInvocationSerialized":
        return None
    command = text_at(item, "toolSpecificData", "commandLine", "original")
    before = text_at(item, "invocationMessage") or text_at(item, "invocationMessage", "value")
    after = text_at(item, "pastTenseMessage") or text_at(item, "pastTenseMessage", "value")
    given = text_at(item, "resultDetails", "input") or as_text(value_at(item, "toolSpecificData", "rawInput"))
    return ToolCall(text_at(item, "toolId"), command or given or before, _result(item) or after)


def _result(item: Json) -> str:
    """Return what a tool gave back: the text of an MCP server or a terminal, or the files that it found."""
    parts = objects_at(item, "resultDetails", "output")
    texts = [
        text_at(item, "resultDetails", "output"),
        *(text_at(part, "value") for part in parts if part.get("isText") or part.get("type") == "text"),
        *(
            text_at(each, "path") or text_at(each, "uri", "path")
            for each in objects_at(item, "resultDetails")
        ),
        text_at(item, "toolSpecificData", "terminalCommandOutput", "text"),
    ]
    return "\n".join(filter(None, texts))
