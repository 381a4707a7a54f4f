"""Reads Cline's two kinds of record: those that a task's window shows, and those that the model is sent."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from backup_tool.model.message import ContentIds, Message, Role, ToolCall
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_text, objects_at, text_at
from backup_tool.toolkit.record_file import Identify
from backup_tool.toolkit.unread import unknown_message

_REPLY_FIELDS = {"followup": "question", "plan_mode_respond": "response", "act_mode_respond": "response"}
_TOOL_CALLS = ("tool", "command", "use_mcp_server", "browser_action_launch", "browser_action")
_REWINDS = ("deleted_api_reqs", "api_req_deleted")
_TOOL_RESULTS = ("command_output", "mcp_server_response")
_BOOKKEEPING = ("api_req", "deleted_api_reqs", "subagent_usage", "checkpoint_", "resume_", "task_progress")
_WRAPPED = re.compile(r"\A\s*<user_input\b[^>]*>(.*)</user_input>\s*\Z", re.DOTALL)
_TYPED = re.compile(r"<(task|feedback|answer|user_message)>(.*?)</\1>", re.DOTALL)


def kind_of(record: Json) -> str:
    return (text_at(record, "say") or text_at(record, "ask")).lower()


def read_shown(records: Iterable[Json], *, with_unknown: bool = False) -> Iterator[Message]:
    """Yield the messages, without bookkeeping and half-streamed replies, which Cline later removes.

    Records of unknown kinds are for showing only, as Cline may remove those too.
    """
    ids = ContentIds()
    for position, record in enumerate(records):
        time, kind, text = parse_instant(record.get("ts")), kind_of(record), text_at(record, "text")
        # The first one is the prompt, whatever it is called.
        message = _shown_message("task" if kind and not position else kind, text)
        if message and record.get("partial") is not True:
            # The id comes from the time, since Cline edits some texts later.
            model = text_at(record, "modelInfo", "modelId") or None
            yield replace(message, id=ids.next(str(time or text)), time=time, model=model)
        elif with_unknown and not message and not kind.startswith(_BOOKKEEPING):
            yield from filter(None, [unknown_message({"text": text}, kind, f"record {position}", time)])


def rewound_at(record: Json) -> int | None:
    """Return the time of a return to a checkpoint. Of later messages, it leaves a record of the cost."""
    return parse_instant(record.get("ts")) if kind_of(record) in _REWINDS else None


def ids_from(read: Callable[[Iterable[Json]], Iterator[Message]]) -> Identify:
    """Return a function that identifies a file's records by their messages, and ignores the others."""
    return lambda records: (message.id for message in read(records))


def _shown_message(kind: str, text: str) -> Message | None:
    if kind in ("task", "user_feedback"):
        return Message("", "user", text)
    if not text:
        return None
    if kind in ("text", "completion_result"):
        return Message("", "assistant", text)
    if kind in _REPLY_FIELDS:
        return Message("", "assistant", text_at(jsontext.parse_object(text), _REPLY_FIELDS[kind]) or text)
    if kind == "reasoning":
        return Message("", "assistant", thinking=text)
    if kind in _TOOL_CALLS:
        name = text_at(jsontext.parse_object(text), "tool") or kind
        return Message("", "assistant", tools=(ToolCall(name, input=text),))
    if kind in _TOOL_RESULTS:
        return Message("", "tool", tools=(ToolCall(kind, output=text),))
    return Message("", "system", text) if kind == "error" else None


def read_sent(records: Iterable[Json]) -> Iterator[Message]:
    """Yield the messages for the model, each a role with blocks in the style of Anthropic's API."""
    ids = ContentIds()
    for record in records:
        if (speaker := text_at(record, "role").lower()) not in ("user", "assistant"):
            continue
        blocks = objects_at(record, "content")
        texts = [text_at(record, "content"), *(text_at(block, "text") for block in blocks)]
        text = "\n\n".join(_WRAPPED.sub(r"\1", text) for text in texts if text)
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


def read_sent_in_task(records: Iterable[Json]) -> Iterator[Message]:
    """Read a task's messages. There Cline also speaks as the user, and tags what the person typed."""
    for message in read_sent(records):
        if message.role != "user":
            yield message
        elif typed := _TYPED.search(message.text):
            yield replace(message, text=typed[2].strip())
        else:
            yield replace(message, role="system")


def _tool_call(block: Json) -> ToolCall | None:
    match text_at(block, "type"):
        case "tool_use":
            return ToolCall(text_at(block, "name"), input=as_text(block.get("input")))
        case "tool_result":
            return ToolCall(text_at(block, "name"), output=as_text(block.get("content")))
    return None
