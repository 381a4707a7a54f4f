"""Reads `ui_messages.json`, which holds what the window of a classic task shows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from backup_tool.model.message import ContentIds, Message, ToolCall
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import text_at

_REPLY_FIELDS = {"followup": "question", "plan_mode_respond": "response", "act_mode_respond": "response"}
_TOOL_CALLS = ("tool", "command", "use_mcp_server", "browser_action_launch", "browser_action")
_REWINDS = ("deleted_api_reqs", "api_req_deleted")
_TOOL_RESULTS = ("command_output", "mcp_server_response")


def kind_of(record: Json) -> str:
    return (text_at(record, "say") or text_at(record, "ask")).lower()


def read_messages(records: Iterable[Json]) -> Iterator[Message]:
    """Yield the messages, without bookkeeping and half-streamed replies, which Cline later removes."""
    ids = ContentIds()
    for position, record in enumerate(records):
        time, kind, text = parse_instant(record.get("ts")), kind_of(record), text_at(record, "text")
        # The first one is the prompt, whatever it is called.
        message = _message("task" if kind and not position else kind, text)
        if message and record.get("partial") is not True:
            # The id comes from the time, since Cline edits some texts later.
            model = text_at(record, "modelInfo", "modelId") or None
            yield replace(message, id=ids.next(str(time or text)), time=time, model=model)


def rewound_at(record: Json) -> int | None:
    """Return the time of a return to a checkpoint. Of later messages, it leaves a record of the cost."""
    return parse_instant(record.get("ts")) if kind_of(record) in _REWINDS else None


def message_ids(records: Iterable[Json]) -> Iterator[str]:
    return (message.id for message in read_messages(records))


def _message(kind: str, text: str) -> Message | None:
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
