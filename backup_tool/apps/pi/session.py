"""Reads Pi's chats. Each is a tree of records in one JSON Lines file."""

import re
import uuid

from backup_tool.model.message import Message, Spending, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.chat_log import ChatLog
from backup_tool.toolkit.fields import amount_at, as_text, count_at, object_at, objects_at, text_at


class Session(ChatLog):
    """One chat's log."""

    # A folder that the user chose for sessions has no folders for projects.
    pattern = re.compile(r"(sessions/(?P<project>[^/]+)/)?[0-9T-]+Z_(?P<id>[^/]+)\.jsonl")
    known_by = ("type",)
    bookkeeping = ("session", "model_change", "thinking_level_change", "label", "custom")
    header = "session"
    record_parent = "parentId"
    chat_id_fields = ("id",)
    project_fields = ("cwd",)

    def message_in(self, record: Json) -> Message | None:
        match record.get("type"):
            case "message":
                return _read_message(object_at(record, "message"))
            case "compaction" | "branch_summary":
                return Message("", "system", text_at(record, "summary"), is_summary=True)
            case "custom_message":
                return Message("", "system", _text_of(record))
        return None

    def title_in(self, record: Json) -> str:
        return text_at(record, "name") if record.get("type") == "session_info" else ""

    def title_record(self, title: str, last: Json) -> Json:
        # A copy can be copied again, and an id that came twice would make a loop of the tree.
        own_id = uuid.uuid5(uuid.NAMESPACE_OID, text_at(last, "id")).hex[:8]
        place = {"id": own_id, "parentId": last.get("id"), "timestamp": last.get("timestamp")}
        return {"type": "session_info", **place, "name": title}

    def spending_in(self, record: Json) -> Spending:
        usage = object_at(record, "message", "usage")
        cached = count_at(usage, "cacheRead") + count_at(usage, "cacheWrite")
        cost = amount_at(usage, "cost", "total")
        return Spending(count_at(usage, "input"), count_at(usage, "output"), cached, cost)

    def folder_name(self, project: str) -> str:
        return "--" + re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", project)) + "--"


def _read_message(message: Json) -> Message:
    text, parts = _text_of(message), objects_at(message, "content")
    match message.get("role"):
        case "user":
            return Message("", "user", text)
        case "assistant":
            thinking = "\n".join(filter(None, (text_at(part, "thinking") for part in parts)))
            calls = tuple(
                ToolCall(text_at(part, "name"), as_text(part.get("arguments")))
                for part in parts
                if part.get("type") == "toolCall"
            )
            model = text_at(message, "model")
            return Message("", "assistant", text, thinking or None, calls, model=model or None)
        case "toolResult":
            return Message("", "tool", tools=(ToolCall(text_at(message, "toolName"), output=text),))
        case "bashExecution":
            call = ToolCall("bash", text_at(message, "command"), text_at(message, "output"))
            return Message("", "tool", tools=(call,))
    return Message("", "system", text)


def _text_of(message: Json) -> str:
    """Return the text of a message, whose content is a string or a list of parts."""
    texts = (text_at(part, "text") for part in objects_at(message, "content"))
    return text_at(message, "content") or "\n".join(filter(None, texts))
