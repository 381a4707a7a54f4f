"""Turns a rollout's records into messages, the same ones in the legacy and the paginated layout."""

from backup_tool.model.message import ContentIds, Message, Role, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_identity, as_text, object_at, objects_at, text_at

_SPEAKERS: dict[str, Role] = {
    **dict.fromkeys(("UserMessage", "user_message"), "user"),
    **dict.fromkeys(("AgentMessage", "agent_message"), "assistant"),
}
_KINDS = {"session_meta", "turn_context", "world_state", "event_msg", "response_item", "reasoning"}


class MessageReader:
    """Reads one chat's records in order.

    Ids come from the content, so that they survive Codex's migration from one layout to the other.
    """

    def __init__(self) -> None:
        self._ids, self._slots, self._model = ContentIds(), ContentIds(), ""

    def read(self, record: Json) -> Message | None:
        kind, payload = record.get("type"), object_at(record, "payload")
        if kind == "turn_context":
            self._model = text_at(payload, "model")
        if kind == "event_msg":
            is_item = payload.get("type") == "item_completed"
            message = _spoken(object_at(payload, "item") if is_item else payload)
        elif kind == "compacted":
            message = Message("", "system", text_at(payload, "message") or "The chat was compacted.")
        elif kind == "message" and not payload:  # the first versions wrote the model's items bare
            message = _bare_message(record)
        else:
            message = _reasoning_or_tool(payload if kind == "response_item" else record)
        if message is None:
            return None
        message_id = self._ids.next(message.role, message.id or message.text or message.thinking or "")
        model = self._model if self._model and message.role == "assistant" else None
        time = parse_instant(record.get("timestamp"))
        slot = self._slots.next(message.role, str(time)) if time and not message.id else ""
        content = message.text, message.thinking, message.tools
        return Message(message_id, message.role, *content, time, model, slot)


def is_known(record: Json) -> bool:
    """Say whether a record that gives no message is of a kind that never does, or that repeats one."""
    return text_at(record, "type") in _KINDS or "record_type" in record or "instructions" in record


def _spoken(event: Json) -> Message | None:
    """Read a prompt or a reply from an event. In the model's items, injected context looks like a prompt."""
    if not (role := _SPEAKERS.get(text_at(event, "type"))):
        return None
    return Message("", role, text_at(event, "message") or _joined(event.get("content")))


def _reasoning_or_tool(item: Json) -> Message | None:
    kind, call_id = text_at(item, "type"), text_at(item, "call_id")
    if kind == "reasoning":
        thinking = _joined(item.get("summary")) or _joined(item.get("content"))
        return Message("", "assistant", thinking=thinking) if thinking else None
    if kind.endswith("_call"):
        arguments = item.get("arguments") or item.get("input") or item.get("action")
        call = ToolCall(text_at(item, "name") or kind.removesuffix("_call"), as_text(arguments))
        return Message(call_id or as_identity(arguments), "assistant", tools=(call,))
    if kind.endswith("_call_output"):
        output = _joined(item.get("output")) or as_text(item.get("output"))
        return Message(call_id, "tool", tools=(ToolCall("", output=output),))
    return None


def _bare_message(item: Json) -> Message:
    text = _joined(item.get("content"))
    if item.get("role") == "assistant":
        return Message("", "assistant", text)
    is_typed = item.get("role") == "user" and not text.startswith(("<environment_", "<user_instructions>"))
    return Message("", "user" if is_typed else "system", text)


def _joined(parts: object) -> str:
    return "\n".join(filter(None, (text_at(part, "text") for part in objects_at(parts))))
