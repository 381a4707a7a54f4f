"""Fuzz targets for the parsers of what the apps write."""

import base64
import codecs
import io
import json
import zlib
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from backup_tool.apps.copilot.change_log import ChangeLog
from backup_tool.apps.cursor.formats import blobs as cursor_blobs
from backup_tool.apps.cursor.formats import bubbles
from backup_tool.apps.cursor.formats.agent_store import AgentStore
from backup_tool.apps.registry import APPS
from backup_tool.model.app import Reading
from backup_tool.model.stores import Root
from backup_tool.model.view import File, Tree
from backup_tool.system import json_stream, jsonl, jsontext
from backup_tool.toolkit import protobuf
from fuzz.target import target

_ID = "0199a213-81c0-7800-8aa1-bbab2a035a53"
_TIME = "2026-05-28T20:26:40.123Z"


def _lines(*records: Any) -> bytes:
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def _messages() -> list[bytes]:
    time = protobuf.encode_integer(1, 1_780_000_000) + protobuf.encode_integer(2, 5)
    inner = protobuf.encode(1, "café".encode()) + protobuf.encode(2, time) + b"\x1d1234\x2112345678"
    return [protobuf.encode(1, inner) * 2 + protobuf.encode(300, bytes(200))]


@target(_messages)
def protobuf_message(data: bytes) -> None:
    record = protobuf.Record(data)
    wire = b"".join(field.wire for field in record.fields)
    assert data.startswith(wire)
    assert record.is_whole == (wire == data)
    record.instant(1, 2)
    assert protobuf.replaced(data, (1, 1), lambda payload: payload) == data
    edited = protobuf.Record(protobuf.replaced(data, (1, 1), lambda payload: payload + bytes(130)))
    had_one = bool(record.child(1).payloads(1))
    assert edited.payload(1, 1) == record.payload(1, 1) + bytes(130 * had_one)
    assert [f.wire for f in edited.fields if f.number != 1] == [
        f.wire for f in record.fields if f.number != 1
    ]


def _json_lines() -> list[bytes]:
    data = _lines({"a": [1, 2.5e3, None, "\ud83d"]}, [], {"b": {"c": "\u2028"}})
    return [data, codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n\n"), data.decode().encode("utf-16")]


@target(_json_lines)
def json_lines(data: bytes) -> None:
    """A line that the standard library reads as an object is never dropped."""
    found = list(jsonl.Records(io.BytesIO(data)))
    if not data.startswith(codecs.BOM_UTF8):
        # NULs and CRs between records become blanks and a line end.
        joined, blanks = b"".join(jsonl.lines(io.BytesIO(data))), bytes.maketrans(b"\0\r\n", b"   ")
        assert joined.translate(blanks) == data.translate(blanks)
        assert joined == data or b"\0" in data or b"\r" in data
        objects = (value for value in map(_standard, data.split(b"\n")) if isinstance(value, dict))
        remaining = iter(found)
        assert all(any(record.keys() == value.keys() for record in remaining) for value in objects)


def _standard(data: bytes) -> Any:
    try:
        return json.loads(data.decode())
    except (ValueError, RecursionError):
        return None


def _arrays() -> list[bytes]:
    items = [{"ts": 1.5e10, "text": 'a"\\]'}, 12345, {"n": [{}]}]
    return [json.dumps(items).encode(), json.dumps({"v": -1e-7, "items": items, "z": 10}, indent=1).encode()]


@target(_arrays)
def json_array(data: bytes) -> None:
    """Wherever a block ends, it agrees with the standard library on the whole."""
    padding = b" " * (json_stream.BLOCK - zlib.crc32(data) % (len(data) + 1))
    elements = json_stream.Elements(io.BytesIO(padding + data), "items")
    found = list(elements)
    whole = _standard(data)
    if isinstance(whole, list) and data.count(b"[") + data.count(b"{") < 500:
        assert elements.damage is None
        assert repr(found) == repr([item for item in whole if isinstance(item, dict)])
    elif whole is None and data.isascii() and data.count(b"[") + data.count(b"{") < 500:
        assert elements.damage


def _rich_texts() -> list[bytes]:
    words = [
        {"type": "text", "text": "a"},
        {"type": "linebreak"},
        {"type": "mention", "attrs": {"label": "b"}},
    ]
    lexical = {"root": {"type": "root", "children": [{"type": "paragraph", "children": words}]}}
    prose = {"type": "doc", "content": [{"type": "codeBlock", "content": words}]}
    bubble = {"type": 2, "createdAt": _TIME, "richText": json.dumps(prose), "thinking": {"text": "c"}}
    bubble |= {"toolFormerData": {"name": "read", "params": {"path": 1}, "result": "d"}}
    return [json.dumps(value).encode() for value in (lexical, prose, bubble)]


@target(_rich_texts)
def cursor_rich_text(data: bytes) -> None:
    text = data.decode(errors="replace")
    assert len(bubbles.plain_text(text)) <= len(text)
    jsontext.dumps(bubbles.read_bubble("id", jsontext.parse_object(data) or {}).to_json())


def _graphs() -> list[bytes]:
    def refer(number: int, blob: int) -> bytes:
        return protobuf.encode(number, bytes([blob]) * 32)

    state = refer(1, 1) + refer(13, 2) + protobuf.encode(5, refer(8, 0) * 2)
    message = json.dumps({"role": "user", "content": [{"type": "text", "text": "a"}]}).encode()
    return [b"|".join((state, message, refer(1, 3) + refer(13, 2), message)), b"~" + base64.b64encode(state)]


@target(_graphs)
def cursor_blob_graph(data: bytes) -> None:
    """Blobs are parted by `|`, and an id's first byte picks one, so that cycles are common."""
    state, *_ = blobs = data.split(b"|")

    def fetch(blob_id: str) -> bytes:
        return blobs[int(blob_id[:2], 16) % len(blobs)]

    assert set(cursor_blobs.required_ids(state)) <= set(cursor_blobs.possible_ids(state))
    assert all(len(blob_id) == 64 for blob_id in cursor_blobs.possible_ids_in_any_encoding(data))
    ids = [
        message.id
        for message in AgentStore("root", lambda i: state if i == "root" else fetch(i), (), {}).messages()
        if message.id  # a part of an unknown kind has none
    ]
    assert len(ids) == len(set(ids))


def _change_logs() -> list[bytes]:
    request = {"requestId": "r", "message": {"text": "a"}, "response": [{"value": "b"}]}
    changes = [
        {"kind": 0, "v": {"sessionId": _ID, "creationDate": 1_780_000_000_000, "requests": [request]}},
        {"kind": 2, "k": ["requests"], "v": [request | {"requestId": "s"}], "i": 1},
        {"kind": 1, "k": ["requests", 0, "response", 1], "v": {"value": "c"}},
        {"kind": 3, "k": ["requests", 1, "message"]},
        {"kind": 1, "k": [], "v": 1},
    ]
    return [_lines(*changes)]


@target(_change_logs)
def copilot_change_log(data: bytes) -> None:
    """The lines that it passes on give the same chat, with none that is bad."""
    log, again = ChangeLog(), ChangeLog()
    kept = b"".join(log.replay(io.BytesIO(data)))
    list(again.replay(io.BytesIO(kept)))
    assert again.bad_lines == 0
    assert _shallow(again.state) == _shallow(log.state)


def _shallow(value: Any, depth: int = 20) -> str:
    if depth and isinstance(value, dict | list):
        return str([_shallow(item, depth - 1) for item in (value.items() if type(value) is dict else value)])
    return _shallow(list(value), depth) if depth and isinstance(value, tuple) else str(depth and value)


class _OneFile(Tree):
    def __init__(self, tool: str, role: str, path: str, data: bytes) -> None:
        super().__init__(Root(tool, role, Path("nowhere"), "root"), {path: File(path, len(data), 0, "")})
        self._data = data

    def _open(self, file: File) -> BinaryIO:
        return io.BufferedReader(io.BytesIO(self._data))

    def _database(self, file: File) -> NoReturn:
        raise FileNotFoundError(file.path)


def _read_chats(tool: str, role: str, path: str, data: bytes) -> None:
    app, view = APPS[tool], [_OneFile(tool, role, path, data)]
    for chat in app.reader.chats(view, Reading()):
        jsontext.dumps([chat.to_json(), *(message.to_json() for message in app.reader.messages(view, chat))])
        assert 0 <= chat.prompts <= chat.messages
        app.reader.spending(view, chat)


def _transcripts() -> list[bytes]:
    def record(role: str, name: str, parent: str | None, content: Any) -> Any:
        message = {"role": role, "content": content, "id": name, "usage": {"input_tokens": 5}}
        common = {"timestamp": _TIME, "cwd": "/p", "sessionId": _ID}
        return {"type": role, "uuid": name, "parentUuid": parent, "message": message, **common}

    reply = [{"type": "text", "text": "b"}, {"type": "tool_use", "id": "t", "name": "Read", "input": {}}]
    result = [{"type": "tool_result", "tool_use_id": "t", "content": "c"}]
    turns = (
        record("user", "1", None, "a"),
        record("assistant", "2", "1", reply),
        record("user", "3", "2", result),
    )
    return [_lines(*turns, {"type": "custom-title", "customTitle": "d"})]


@target(_transcripts)
def claude_transcript(data: bytes) -> None:
    _read_chats("claude-code", "config", f"projects/-p/{_ID}.jsonl", data)


def _rollouts() -> list[bytes]:
    payloads = [
        ("session_meta", {"id": _ID, "cwd": "/p", "git": {"branch": "main"}}),
        ("event_msg", {"type": "user_message", "message": "a"}),
        ("response_item", {"type": "function_call", "name": "shell", "call_id": "c", "arguments": "{}"}),
        (
            "event_msg",
            {"type": "item_completed", "item": {"type": "AgentMessage", "content": [{"text": "b"}]}},
        ),
        ("event_msg", {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 5}}}),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 0}),
    ]
    return [_lines(*({"timestamp": _TIME, "type": kind, "payload": payload} for kind, payload in payloads))]


@target(_rollouts)
def codex_rollout(data: bytes) -> None:
    _read_chats("codex", "home", f"sessions/2026/05/28/rollout-2026-05-28T20-26-40-{_ID}.jsonl", data)


def _chained(*records: Any, own: str = "id", parent: str = "parentId") -> list[bytes]:
    places = ({own: str(n), parent: str(n - 1) if n else None, "timestamp": _TIME} for n in count())
    return [_lines(*(place | record for record, place in zip(records, places, strict=False)))]


def _pi_sessions() -> list[bytes]:
    call = {"type": "toolCall", "id": "t", "name": "read", "arguments": {"path": "a"}}
    messages = (
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": [{"type": "text", "text": "b"}, call], "usage": {"input": 5}},
        {"role": "toolResult", "toolCallId": "t", "content": [{"type": "text", "text": "c"}]},
    )
    header = _lines({"type": "session", "version": 3, "id": _ID, "cwd": "/p", "timestamp": _TIME})
    turns = ({"type": "message", "message": message} for message in messages)
    return [header + data for data in _chained(*turns, {"type": "session_info", "name": "d"})]


@target(_pi_sessions)
def pi_session(data: bytes) -> None:
    _read_chats("pi", "data", f"sessions/--p--/2026-05-28T20-26-40-123Z_{_ID}.jsonl", data)


def _qwen_sessions() -> list[bytes]:
    call = {"functionCall": {"id": "t", "name": "read_file", "args": {"file_path": "a"}}}
    records = (
        {"type": "user", "message": {"role": "user", "parts": [{"text": "a"}]}},
        {"type": "assistant", "message": {"role": "model", "parts": [{"text": "b"}, call]}},
        {"type": "system", "subtype": "custom_title", "systemPayload": {"customTitle": "d"}},
    )
    common = {"sessionId": _ID, "cwd": "/p"}
    return _chained(*(common | record for record in records), own="uuid", parent="parentUuid")


@target(_qwen_sessions)
def qwen_session(data: bytes) -> None:
    _read_chats("qwen", "data", f"projects/-p/chats/{_ID}.jsonl", data)


def _copilot_events() -> list[bytes]:
    events = {
        "session.start": {"sessionId": _ID, "version": 1, "context": {"cwd": "/p"}},
        "user.message": {"content": "a"},
        "assistant.message": {"content": "b", "toolRequests": [{"name": "view", "arguments": {"path": "a"}}]},
        "tool.execution_complete": {"toolCallId": "t", "result": {"content": "c"}},
    }
    return _chained(*({"type": kind, "data": data} for kind, data in events.items()))


@target(_copilot_events)
def copilot_cli_events(data: bytes) -> None:
    _read_chats("copilot-cli", "data", f"session-state/{_ID}/events.jsonl", data)
