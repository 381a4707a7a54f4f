"""The protobuf steps of the Cascade agent, which Windsurf and Antigravity are both built on."""

from backup_tool.model.message import Message, ToolCall
from backup_tool.toolkit.protobuf import Record

METADATA, PROMPT, REPLY = 5, 19, 20
"""The fields of a step."""


def time_of(step: Record) -> int | None:
    return step.instant(METADATA, 1)


def read_prompt(step: Record) -> Message:
    """Return what the user typed in a step. The caller gives the message its id."""
    return Message("", "user", step.text(PROMPT, 2), time=time_of(step))


def read_reply(step: Record) -> Message | None:
    """Return the model's reply in a step, or None if it is empty. The caller gives the message its id."""
    reply = step.child(REPLY)
    text, thinking = reply.text(1) or reply.text(8), reply.text(3) or None
    calls = tuple(ToolCall(call.text(2), call.text(3)) for call in map(Record, reply.payloads(7)))
    return (
        Message("", "assistant", text, thinking, calls, time_of(step)) if text or thinking or calls else None
    )
