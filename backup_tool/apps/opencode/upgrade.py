"""Converts sessions of version 1 into those of version 2, with the ids that OpenCode's upgrade gives them.

OpenCode converts only once. To make it do so again would wipe all that was said since in the old sessions.

Like OpenCode's upgrade, this drops text marked as ignored, failed summaries, the call by which a command
starts a subagent, and links to attached files. They are stored and shown, but their absence is no loss.
"""

import hashlib
import string
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from backup_tool.apps.opencode.records import V2Message
from backup_tool.apps.opencode.tables import NO_PROJECT, project_id_of
from backup_tool.sqlite.rows import Row, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import text_in
from backup_tool.toolkit.fields import amount_at, count_at, object_at, text_at, value_at

_DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_FINISHES = ("stop", "length", "tool-calls", "content-filter", "error")


@dataclass(frozen=True)
class V1Message:
    """A message of version 1: who speaks, and each thing that is said."""

    id: str
    head: Json
    parts: Mapping[str, Json]
    """By id, in order."""
    created: int | None
    updated: int | None

    def parts_of(self, *types: str) -> dict[str, Json]:
        return {name: part for name, part in self.parts.items() if text_at(part, "type") in types}


def session_row(old: Row) -> Row:
    """Return the row for `session_v2`. Permissions, reverts and workspaces have other forms there."""
    row = {**old, "permission": None, "revert": None, "workspace_id": None, "time_compacting": None}
    if text_in(old, "project_id") == NO_PROJECT:
        row |= {"project_id": project_id_of(text_in(old, "directory")), "path": Text()}
    return row


def records(turns: Iterable[V1Message]) -> Iterator[V2Message]:
    """Convert a session's messages. A summary takes the place of the request for it."""
    compactions: dict[str, V1Message] = {}
    subtasks: set[str] = set()
    for turn in turns:
        parent = text_at(turn.head, "parentID")
        if text_at(turn.head, "role") != "assistant":
            if turn.parts_of("subtask"):
                subtasks.add(turn.id)
            if turn.parts_of("compaction"):
                compactions[turn.id] = turn
            else:
                yield from _prompt(turn)
        elif turn.head.get("summary") is True and parent in compactions:
            request = compactions.pop(parent)
            if value_at(turn.head, "time", "completed") and not turn.head.get("error"):
                yield _summary(request, turn)
        elif not (parent in subtasks and _starts_a_subagent(turn)):
            yield _reply(turn)


def _prompt(turn: V1Message) -> Iterator[V2Message]:
    texts = {name: part for name, part in turn.parts_of("text").items() if not part.get("ignored")}
    typed = [name for name, part in texts.items() if not part.get("synthetic")]
    added = [name for name, part in texts.items() if part.get("synthetic")]
    added_id = turn.id
    if typed or turn.parts_of("file", "agent"):
        inline = {n: p for n, p in turn.parts_of("file").items() if text_at(p, "url").startswith("data:")}
        data: Json = {"text": _joined(turn, typed)}
        if inline:
            data["files"] = [_file(part) for part in inline.values()]
        yield _record(turn.id, "user", data, turn, [typed, *([name] for name in inline)])
        added_id = _synthetic_id(turn.id)
    if added:
        yield _record(added_id, "synthetic", {"text": _joined(turn, added)}, turn, [added])


def _summary(request: V1Message, reply: V1Message) -> V2Message:
    compaction = next(iter(request.parts_of("compaction").values()))
    texts = [name for name, part in reply.parts_of("text").items() if text_at(part, "text")]
    reason = "auto" if compaction.get("auto") else "manual"
    data: Json = {"status": "completed", "reason": reason, "summary": _joined(reply, texts)}
    if first_kept := text_at(compaction, "tail_start_id"):
        data["metadata"] = {"keepID": first_kept}
    return _record(request.id, "compaction", data, request, [texts])


def _reply(turn: V1Message) -> V2Message:
    head, parts = turn.head, turn.parts_of("text", "reasoning", "tool")
    tokens: Json = {name: count_at(head, "tokens", name) for name in ("input", "output", "reasoning")}
    tokens["cache"] = {name: count_at(head, "tokens", "cache", name) for name in ("read", "write")}
    data = {
        "agent": text_at(head, "agent") or text_at(head, "mode") or "build",
        "model": {"providerID": text_at(head, "providerID"), "id": text_at(head, "modelID")},
        "content": [_piece(part, turn.created or 0) for part in parts.values()],
        "finish": head["finish"] if text_at(head, "finish") in _FINISHES else "unknown",
        "cost": amount_at(head, "cost"),
        "tokens": tokens,
        "time": {"created": turn.created or 0, "completed": turn.updated or 0},
    }
    return _record(turn.id, "assistant", data, turn, [[name] for name in parts])


def _piece(part: Json, time: int) -> Json:
    piece = {"type": part["type"]}
    if native := object_at(part, "metadata"):  # providers sign their reasoning there
        piece["native"] = native
    if part["type"] != "tool":
        return piece | {"text": text_at(part, "text")}
    call = {"id": text_at(part, "callID"), "name": text_at(part, "tool"), "time": {"created": time}}
    return piece | call | {"state": _outcome(object_at(part, "state"))}


def _outcome(state: Json) -> Json:
    outcome: Json = {"input": object_at(state, "input"), "metadata": object_at(state, "metadata")}
    if text_at(state, "status") != "completed":
        error = {"type": "tool.execution", "message": text_at(state, "error") or "The call did not finish."}
        return outcome | {"status": "error", "error": error}
    # Output that version 1 had stopped sending could overflow the model's context.
    text = "[pruned]" if value_at(state, "time", "compacted") else text_at(state, "output")
    return outcome | {"status": "completed", "content": [{"type": "text", "text": text}]}


def _file(part: Json) -> Json:
    header, _, data = text_at(part, "url").partition(",")
    if not header.endswith(";base64"):
        data = b64encode(unquote_to_bytes(Text.of(data))).decode()
    names = {"mime": text_at(part, "mime"), "name": text_at(part, "filename")}
    return names | {"data": data, "source": {"type": "inline"}}


def _record(record_id: str, kind: str, data: Json, turn: V1Message, part_ids: list[list[str]]) -> V2Message:
    data = {"time": {"created": turn.created or 0}} | data
    return V2Message(record_id, kind, data, turn.created, turn.updated, part_ids)


def _joined(turn: V1Message, part_ids: Iterable[str]) -> str:
    return "\n\n".join(text_at(turn.parts[name], "text") for name in part_ids)


def _starts_a_subagent(turn: V1Message) -> bool:
    return any(text_at(part, "tool") == "task" for part in turn.parts_of("tool").values())


def _synthetic_id(message_id: str) -> str:
    """Return the id of the message into which the upgrade moves what the app had added to a prompt."""
    number = int.from_bytes(hashlib.sha256(Text.of(f"v1-synthetic:{message_id}")).digest())
    base = len(_DIGITS)
    return message_id[:16] + "".join(_DIGITS[number // base**place % base] for place in reversed(range(14)))
