"""Reads bubbles, which is what Cursor's editor calls its messages."""

from typing import Any, TypedDict

from backup_tool.model.message import ContentIds, Message, Role, ToolCall, as_title
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_text, list_at, object_at, text_at, value_at
from backup_tool.toolkit.unread import unknown_message

_USER_TYPES = (1, "user")
_TOOL, _THINKING, _SUMMARY = 15, 30, 22  # values of capabilityType
_KNOWN_KINDS = (None, _TOOL, _THINKING, _SUMMARY)
_OTHER_TEXTS = ("rawText", "richText", "delegate", "initText")
_BLOCKS = {"paragraph", "heading", "quote", "code", "listitem", "codeBlock", "code_block", "blockquote"}
_BREAKS = {"linebreak", "hardBreak", "hard_break"}


class _CallFacts(TypedDict, total=False):
    name: Any
    tool: Any
    toolCallId: Any


class _Facts(TypedDict, total=False):
    """The members that `facts_of` reads. Most of a bubble is tool output and dozens of empty lists."""

    type: Any
    capabilityType: Any
    isSimulatedMsg: Any
    createdAt: Any
    timingInfo: Any
    text: Any
    rawText: Any
    richText: Any
    delegate: Any
    initText: Any
    thinking: Any
    toolFormerData: _CallFacts | None


parse_for_facts = jsontext.partial_parser(_Facts)


def by_id(bubbles: list[Json]) -> dict[str, Json]:
    """Return bubbles that sit inside another record, by id. One without an id is known by its text."""
    found, ids = {}, ContentIds()
    for bubble in bubbles:
        own_id = text_at(bubble, "bubbleId") or text_at(bubble, "id")
        found[own_id or ids.next(as_text(bubble.get("type")), _text(bubble))] = bubble
    return found


def facts_of(bubble: Json | None) -> tuple[Role, int | None, str, int] | None:
    """Return what `Tally.count` needs: the role, the time, the start of a prompt, and the size."""
    if bubble is None:
        return None
    role = _role(bubble)
    return role, _time(bubble), as_title(_text(bubble)) if role == "user" else "", size_of(bubble)


def size_of(bubble: Json) -> int:
    """Return the `Message.size` of a bubble, without the cost of spelling out its tool call."""
    size = len(_text(bubble).strip()) + len(text_at(bubble, "thinking", "text").strip())
    return size + 1 if _is_call(object_at(bubble, "toolFormerData")) else size


def read_bubble(bubble_id: str, bubble: Json) -> Message:
    has_thinking = bubble.get("capabilityType") == _THINKING or object_at(bubble, "thinking")
    return Message(
        bubble_id,
        _role(bubble),
        _text(bubble),
        thinking=text_at(bubble, "thinking", "text") if has_thinking else None,
        tools=_tool_calls(object_at(bubble, "toolFormerData")),
        time=_time(bubble),
        model=text_at(bubble, "modelInfo", "modelName") or None,
        is_summary=bubble.get("capabilityType") == _SUMMARY,
    )


def unknown_in(bubble: Json) -> Message | None:
    """Return the text of a bubble that says nothing in the known ways, and is of no known kind."""
    kind = bubble.get("capabilityType")
    if size_of(bubble) or (kind in _KNOWN_KINDS and "text" in bubble):
        return None
    return unknown_message(
        bubble, f"bubble {kind}" if isinstance(kind, int) else text_at(kind), time=_time(bubble)
    )


def _role(bubble: Json) -> Role:
    if bubble.get("isSimulatedMsg") is True or bubble.get("capabilityType") == _SUMMARY:
        return "system"
    return "user" if bubble.get("type") in _USER_TYPES else "assistant"


def _time(bubble: Json) -> int | None:
    return parse_instant(bubble.get("createdAt") or value_at(bubble, "timingInfo", "clientRpcSendTime"))


def _text(bubble: Json) -> str:
    if (text := text_at(bubble, "text")) or bubble.keys().isdisjoint(_OTHER_TEXTS):
        return text
    return (
        text_at(bubble, "rawText")
        or plain_text(text_at(bubble, "richText"))
        or text_at(bubble, "delegate", "a")
        or plain_text(text_at(bubble, "initText"))
    )


def _is_call(call: Json) -> bool:
    return "name" in call or "tool" in call or "toolCallId" in call  # plain bubbles may carry an empty shell


def _tool_calls(call: Json) -> tuple[ToolCall, ...]:
    if not _is_call(call):
        return ()
    name = text_at(call, "name") or f"tool {as_text(call.get('tool'))}".strip()
    # Cursor makes `params` from what the model gave, and leaves out a search's query or a patch.
    raw = text_at(call, "rawArgs")
    given = raw if jsontext.parse_object(raw) else call.get("params") or call.get("rawArgs")
    return (ToolCall(name, as_text(given), as_text(call.get("result") or call.get("error"))),)


def plain_text(rich_text: str) -> str:
    """Return the words of a Lexical or ProseMirror document. Anything else is plain text already."""
    document = jsontext.parse_object(rich_text)
    if document is None or not (isinstance(document.get("root"), dict) or document.get("type") == "doc"):
        return rich_text
    pieces: list[str] = []
    waiting: list[Any] = [document.get("root", document)]
    while waiting:
        node = waiting.pop()
        if isinstance(node, str):
            pieces.append(node)
            continue
        kind = text_at(node, "type")
        pieces.append("\n" if kind in _BREAKS else text_at(node, "text") or text_at(node, "attrs", "label"))
        if kind in _BLOCKS:
            waiting.append("\n")
        waiting += reversed(list_at(node, "children") or list_at(node, "content"))
    return "".join(pieces).strip("\n")
