"""The graph of blobs from which Cursor continues a chat, and the model's messages in them.

A blob's id is the SHA-256 of its content, so chats share blobs. A chat's root blob, its state, is a
protobuf message that refers to other blobs by their 32-byte ids.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from backup_tool.model.message import Message, Role, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, objects_at, text_at
from backup_tool.toolkit.protobuf import byte_fields
from backup_tool.toolkit.unread import unknown_message

Fetch = Callable[[str], bytes | None]
"""Returns the blob that has an id, given in hex."""

_MASK = b"*~*~"
_ID_SIZE = 32
_MAX_NESTING = 32
_MESSAGES, _TURNS, _ARCHIVES = 1, 8, (11, 13)  # fields of the state
_HEX_ID = re.compile(rb"\b[0-9a-f]{64}\b")
_ENCODED_STATE = re.compile(rb"~[A-Za-z0-9+/_=-]+|\b(?:[0-9a-f]{2}){34,}\b")

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool", "system": "system"}
_KNOWN_KINDS = (
    *("text", "image", "reasoning", "redacted-reasoning", "thinking", "tool_use", "tool-call"),
    *("tool_result", "tool-result", "turn_ended", "error"),
)
_QUERY_START, _QUERY_END = "<user_query>", "</user_query>"
_TIMESTAMP = re.compile(r"\s*<timestamp>[^<]*</timestamp>\s*")


def decode_state(text: str) -> bytes:
    """Decode a `conversationState`, which is hex, or a tilde and base64. One that is invalid is empty."""
    try:
        if text.startswith("~"):
            return base64.urlsafe_b64decode(text[1:].replace("+", "-").replace("/", "_") + "==")
        return bytes.fromhex(text)
    except ValueError:
        return b""


def is_intact(blob_id: str, data: bytes) -> bool:
    """Say whether a blob has the content that its id is the hash of, apart from masked secrets."""
    return hashlib.sha256(data).hexdigest() == blob_id or _MASK in data


def required_ids(state: bytes) -> list[str]:
    """Return the blobs whose absence is certainly damage. Healthy databases lack some of the others."""
    return _ids_in(state, _MESSAGES, _TURNS)


def possible_ids(data: bytes, nesting: int = 0) -> Iterator[str]:
    """Yield everything in a blob that could be a reference, since Cursor's schema keeps growing."""
    for _, payload in byte_fields(data):
        if len(payload) == _ID_SIZE:
            yield payload.hex()
        elif len(payload) > _ID_SIZE and nesting < _MAX_NESTING:
            yield from possible_ids(payload, nesting + 1)


def possible_ids_in_any_encoding(data: bytes) -> Iterator[str]:
    """Yield the possible references in a row that holds a state, or its id, in an undocumented encoding."""
    yield from possible_ids(data)
    yield from (match.decode() for match in _HEX_ID.findall(data))
    for encoded in _ENCODED_STATE.findall(data):
        yield from possible_ids(decode_state(encoded.decode()))


def message_ids(state: bytes, fetch: Fetch) -> list[str]:
    """Return the blobs that hold a chat's messages, in order. Those since summarized come first."""
    archives = (fetch(archive) or b"" for archive in _ids_in(state, *_ARCHIVES))
    summarized = dict.fromkeys(blob for archive in archives for blob in _ids_in(archive, _MESSAGES))
    current = _ids_in(state, _MESSAGES)
    still_current = set(current)
    return [blob for blob in summarized if blob not in still_current] + current


def read_model_message(role_name: Any, content: Any, message_id: str) -> Message | None:
    """Read a message as it was sent to the model, which is how blobs and transcripts hold it."""
    role = _ROLES.get(text_at(role_name).lower())
    if role is None:
        return None
    texts = [content] if isinstance(content, str) else []
    thoughts, tools = [], []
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


def unknown_in(record: Json, content: Any) -> Iterator[Message]:
    """Yield the text of a record without a known role, or else that of its parts of unknown kinds."""
    role = text_at(record, "role")
    for piece in objects_at(content) if role.lower() in _ROLES else [record]:
        if (kind := text_at(piece, "type")) not in _KNOWN_KINDS:
            yield from filter(None, [unknown_message(piece, kind or role)])


def _what_was_typed(text: str) -> tuple[Role, str]:
    """Strip what Cursor wraps a prompt in. Context that it injects as a prompt gets the role `system`."""
    if _QUERY_START in text:
        query = text.partition(_QUERY_START)[2]
        return "user", query.rsplit(_QUERY_END, 1)[0].strip()
    if "<user_info>" in text:
        return "system", text
    stamp = _TIMESTAMP.match(text)
    return "user", text[stamp.end() :] if stamp else text


def _ids_in(data: bytes, *numbers: int) -> list[str]:
    fields = byte_fields(data)
    return [payload.hex() for number, payload in fields if number in numbers and len(payload) == _ID_SIZE]
