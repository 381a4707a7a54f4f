"""Reads Qwen Code's chats. Each is a tree of records in a JSON Lines file, in its project's folder."""

import re
import uuid
from dataclasses import replace

from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, Spending, ToolCall
from backup_tool.model.places import is_windows_path
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.chat_log import ChatLog
from backup_tool.toolkit.fields import as_text, count_at, object_at, objects_at, text_at

_TYPED = ("", "mid_turn_user_message")
"""The subtypes of the user's records that a person typed."""
_NEVER_PARENTS = ("session_artifact_", "session_sources_", "managed_session_")
"""How the subtypes start of the records that the client leaves out of the tree."""


class Session(ChatLog):
    """One chat's log."""

    pattern = re.compile(r"projects/(?P<project>[^/]+)/chats/(archive/)?(?P<id>[0-9a-fA-F-]{32,36})\.jsonl")
    known_by = ("uuid",)
    bookkeeping = (
        *("ui_telemetry", "at_command", "attribution_snapshot", "custom_title", "parent_session", "rewind"),
        *("agent_", "file_history_", "session_", "managed_session_", "branch_checkpoint", "turn_result"),
        *("chat_compression", "slash_command", "goal_"),
    )
    harmless = jsonl.BOM + jsonl.NUL + jsonl.CR
    record_id = "uuid"
    record_parent = "parentUuid"
    chat_id_fields = ("sessionId",)
    project_fields = ("cwd",)

    def message_in(self, record: Json) -> Message | None:
        parts = objects_at(record, "message", "parts")
        text = "".join(text_at(part, "text") for part in parts if not part.get("thought"))
        match record.get("type"):
            case "user":
                return Message("", "user" if text_at(record, "subtype") in _TYPED else "system", text)
            case "assistant":
                thinking = "".join(text_at(part, "text") for part in parts if part.get("thought"))
                calls = tuple(
                    ToolCall(text_at(call, "name"), as_text(call.get("args")))
                    for part in parts
                    if (call := object_at(part, "functionCall"))
                )
                model = text_at(record, "model")
                return Message("", "assistant", text, thinking or None, calls, model=model or None)
            case "tool_result":
                results = filter(None, (object_at(part, "functionResponse") for part in parts))
                return Message("", "tool", tools=tuple(map(_read_result, results)))
            case "system" if text_at(record, "systemPayload", "phase") == "invocation":
                return Message("", "system", text_at(record, "systemPayload", "rawCommand"))
        return None

    def kind_of(self, record: Json) -> str:
        return text_at(record, "subtype") or text_at(record, "type")

    def title_in(self, record: Json) -> str:
        return text_at(record, "systemPayload", "customTitle")

    def title_record(self, title: str, last: Json) -> Json:
        is_parent = not text_at(last, "subtype").startswith(_NEVER_PARENTS)
        return {
            "uuid": str(uuid.uuid5(uuid.NAMESPACE_OID, text_at(last, "uuid"))),
            "parentUuid": last.get("uuid" if is_parent else "parentUuid"),
            **{name: last.get(name) for name in ("sessionId", "timestamp", "cwd", "version")},
            "type": "system",
            "subtype": "custom_title",
            "systemPayload": {"customTitle": title, "titleSource": "manual"},
        }

    def spending_in(self, record: Json) -> Spending:
        usage = object_at(record, "usageMetadata")
        sent, cached = count_at(usage, "promptTokenCount"), count_at(usage, "cachedContentTokenCount")
        return Spending(max(sent - cached, 0), count_at(usage, "candidatesTokenCount"), cached)

    def folder_name(self, project: str) -> str:
        name = project.lower() if is_windows_path(project) else project
        # JavaScript counts a character such as an emoji twice.
        return re.sub("[^a-zA-Z0-9]", lambda match: "--" if ord(match[0]) > 0xFFFF else "-", name)

    def side_files(self) -> list[str]:
        subagents = self.tree.under(f"{self.path.rpartition('/chats/')[0]}/subagents/{self.id}")
        notes = (*self.tree.starting_with(f"plans/{self.id}"), *self.tree.starting_with(f"todos/{self.id}"))
        return [*super().side_files(), *subagents, *notes]

    def edited_side_file(self, path: str, chat: Chat) -> bytes | None:
        # After `/cd`, only this file makes the client list the chat in its new project.
        if path.endswith(".runtime.json") and (status := self.tree.json_object(path)):
            return jsontext.dumps(status | {"session_id": chat.id, "work_dir": chat.project})
        return None

    def examine(self) -> Chat:
        return replace(super().examine(), archived=self.folder.endswith("/chats/archive"))


def _read_result(result: Json) -> ToolCall:
    output = text_at(result, "response", "output") or as_text(result.get("response"))
    return ToolCall(text_at(result, "name"), output=output)
