"""Reads Copilot CLI's chats. Each is a folder, with a log of events and a YAML file."""

import re
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, Spending, ToolCall, as_title
from backup_tool.model.places import below
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.chat_log import ChatLog
from backup_tool.toolkit.fields import as_text, count_at, object_at, objects_at, text_at

_WORKSPACE = "workspace.yaml"


class Session(ChatLog):
    """One chat's log."""

    pattern = re.compile(r"session-state/(?P<id>[^/]+)/events\.jsonl")
    known_by = ("type",)
    bookkeeping = (
        *("session.start", "session.resume", "session.shutdown", "session.usage_", "session.binary_asset"),
        *("session.info", "session.warning", "session.mode", "session.fusion_", "session.permission"),
        *("system.message", "tool.execution_start", "hook.", "permission.", "skill.", "subagent.", "model."),
    )
    header = "session.start"
    chat_id_fields = ("data.sessionId",)
    project_fields = ("data.context.cwd", "data.context.gitRoot")

    def message_in(self, record: Json) -> Message | None:
        data = object_at(record, "data")
        text = text_at(data, "content")
        match record.get("type"):
            case "user.message":
                source = text_at(data, "source")  # a skill or another agent, if it was not typed
                is_typed = source in ("", "user") and not data.get("isAutopilotContinuation")
                return Message("", "user" if is_typed else "system", text)
            case "assistant.message":
                calls = tuple(
                    ToolCall(text_at(call, "name"), as_text(call.get("arguments")))
                    for call in objects_at(data, "toolRequests")
                )
                thinking, model = text_at(data, "reasoningText"), text_at(data, "model")
                return Message("", "assistant", text, thinking or None, calls, model=model or None)
            case "tool.execution_complete":
                output = text_at(data, "result", "content") or text_at(data, "error", "message")
                return Message("", "tool", tools=(ToolCall("", output=output),))
            case "session.task_complete":
                return Message("", "assistant", text_at(data, "summary"))
            case "tool.user_requested":
                call = ToolCall(text_at(data, "toolName"), as_text(data.get("arguments")))
                return Message("", "tool", tools=(call,))
            case "session.compaction_complete":
                return Message("", "system", text_at(data, "summaryContent"), is_summary=True)
        return None

    def is_rewind(self, record: Json) -> bool:
        return text_at(record, "data", "infoType") == "rewind"

    def spending_in(self, record: Json) -> Spending:
        if record.get("type") != "session.usage_record":
            return Spending()
        usage = object_at(record, "data", "usage")
        cached = count_at(usage, "cacheReadTokens") + count_at(usage, "cacheWriteTokens")
        sent = max(count_at(usage, "inputTokens") - cached, 0)
        return Spending(sent, count_at(usage, "outputTokens"), cached)

    def examine(self) -> Chat:
        chat, workspace = super().examine(), self._workspace
        title, project = (
            as_title(workspace.get("name") or workspace.get("summary")),
            text_at(workspace, "cwd"),
        )
        return replace(chat, title=title or chat.title, project=project or chat.project)

    def edited_side_file(self, path: str, chat: Chat) -> bytes | None:
        import yaml

        if path != f"{self.folder}/{_WORKSPACE}" or not self._workspace:
            return None
        workspace = self._workspace | {"id": chat.id}
        if chat.id != self.id:
            workspace |= {"name": chat.title, "user_named": True}
        top, old, new = text_at(workspace, "git_root"), text_at(workspace, "cwd"), chat.project or ""
        if new != old:
            workspace["cwd"] = new
            if top and below(new, top) is None:  # the whole repository has moved
                inside = "".join(rf"[/\\]{re.escape(name)}" for name in below(old, top) or ())
                workspace["git_root"] = re.sub(f"{inside}$", "", new)
        for key, value in workspace.items():
            if isinstance(value, datetime):  # PyYAML would not write it in ISO 8601
                workspace[key] = value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return yaml.safe_dump(workspace, allow_unicode=True, sort_keys=False).encode()

    @cached_property
    def _workspace(self) -> Json:
        """The chat's name and project. A file that does not parse reads as empty."""
        import yaml

        try:
            return object_at(yaml.safe_load(self.tree.small_file(f"{self.folder}/{_WORKSPACE}")))
        except (yaml.YAMLError, ValueError, RecursionError):
            return {}
