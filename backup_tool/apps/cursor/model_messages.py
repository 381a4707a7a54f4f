"""Messages as they were sent to the model, which is how transcripts and blobs hold them."""

import re
from typing import Any

from backup_tool.model.chat import Message, Role, ToolCall
from backup_tool.toolkit.fields import as_text, objects_at, text_at

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool", "system": "system"}
_OPENING, _CLOSING = "<user_query>", "</user_query>"
_TIMESTAMP = re.compile(r"\s*<timestamp>[^<]*</timestamp>\s*")


def read_model_message(role_name: Any, content: Any, message_id: str) -> Message | None:
    role = _ROLES.get(role_name.lower()) if isinstance(role_name, str) else None
    if role is None:
        return None
    texts, thoughts, tools = [content] if isinstance(content, str) else [], [], []
    for part in objects_at(content):
        name = text_at(part, "name") or text_at(part, "toolName")
        match part.get("type"):
            case "text":
                texts.append(text_at(part, "text"))
            case "image":
                texts.append("[image]")
            case "reasoning" | "redacted-reasoning" | "thinking":
                thoughts.append(text_at(part, "text") or text_at(part, "thinking"))
            case "tool_use" | "tool-call":
                tools.append(ToolCall(name, as_text(part.get("input", part.get("args")))))
            case "tool_result" | "tool-result":
                tools.append(ToolCall(name, output=as_text(part.get("result", part.get("content")))))
    text = "\n".join(texts)
    if role == "user":
        role, text = _what_was_typed(text)
    return Message(message_id, role, text, "\n".join(thoughts) if thoughts else None, tuple(tools))


def _what_was_typed(text: str) -> tuple[Role, str]:
    if _OPENING in text:
        query = text.partition(_OPENING)[2]
        return "user", (query.rpartition(_CLOSING)[0] if _CLOSING in query else query).strip()
    if "<user_info>" in text:
        return "system", text
    stamp = _TIMESTAMP.match(text)
    return "user", text[stamp.end() :] if stamp else text
