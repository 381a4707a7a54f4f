"""The readable logs under `brain/`. All are JSON Lines, and all but the full one cut long values short."""

import heapq
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from backup_tool.apps.antigravity.formats.steps import StepFacts, StepSource, step_id
from backup_tool.model.message import Message, ToolCall
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_text, count_at, object_at, objects_at, text_at
from backup_tool.toolkit.unread import prose_in

FULL_LOG = "transcript_full.jsonl"
SHORT_LOGS = ("transcript.jsonl", "overview.txt")

_NOT_RESULTS = {"CONVERSATION_HISTORY", "SYSTEM_MESSAGE", "EPHEMERAL_MESSAGE", "CHECKPOINT", "ERROR_MESSAGE"}
_OPENING, _CLOSING = "<USER_REQUEST>", "</USER_REQUEST>"
_CUT = re.compile(r"\r?\n<truncated \d+ bytes>\Z")
_LONGEST_CUT_ESCAPE = len(r"\ud83d\ude0")
_SORTED_WITHIN = 64
"""Steps are logged as they finish, so a line can be out of place, but not by far."""


class StepLog(StepSource):
    """One log of a chat. The app cannot resume a chat from it."""

    def _read(self, facts: StepFacts) -> Iterator[Message]:
        """Yield each tool result with its call, so that a log and a database have the same messages."""
        held: Message | None = None
        with self.tree.open(self.path) as stream:
            lines = jsonl.Records(stream)
            for step in _in_order(lines):
                kind = text_at(step, "type").upper()
                if not kind:
                    facts.unread_prose += prose_in(step)
                if kind in ("USER_INPUT", "PLANNER_RESPONSE"):
                    if message := self._message(step, is_prompt=kind == "USER_INPUT"):
                        if held:
                            yield held
                        held = message
                elif held and held.role == "assistant" and kind not in _NOT_RESULTS:
                    held = _with_result(held, kind, text_at(step, "content") or text_at(step, "error"))
        facts.damage = lines.damage
        if held:
            yield held

    def _message(self, step: Json, *, is_prompt: bool) -> Message | None:
        time, text = parse_instant(step.get("created_at")), text_at(step, "content")
        text = _request(text) if is_prompt else text
        calls = tuple(map(self._call, objects_at(step, "tool_calls")))
        thinking = text_at(step, "thinking") or None
        if not (is_prompt or text or thinking or calls):
            return None
        identity = step_id(count_at(step, "step_index"), time, text)
        return Message(identity, "user" if is_prompt else "assistant", text, thinking, calls, time)

    def _call(self, call: Json) -> ToolCall:
        arguments = object_at(call, "args")
        if not self.path.endswith(FULL_LOG):
            arguments = {name: _decoded(value) for name, value in arguments.items()}
        return ToolCall(text_at(call, "name"), as_text(arguments))


def _in_order(steps: Iterable[Json]) -> Iterator[Json]:
    """Yield steps by their index. Of one that was logged again as it went on, only the last line counts."""
    waiting: list[tuple[int, int, Json]] = []

    def release(down_to: int) -> Iterator[Json]:
        while len(waiting) > down_to:
            *_, step = heapq.heappop(waiting)
            if not (waiting and _is_same_step(step, waiting[0][-1])):
                yield step

    for number, step in enumerate(steps):
        heapq.heappush(waiting, (count_at(step, "step_index"), number, step))
        yield from release(_SORTED_WITHIN)
    yield from release(0)


def _is_same_step(first: Json, second: Json) -> bool:
    names = ("step_index", "type", "created_at")
    return "step_index" in first and all(first.get(name) == second.get(name) for name in names)


def _request(content: str) -> str:
    """Return what the user typed, without the metadata around it."""
    if _OPENING in content:
        content = content.partition(_OPENING)[2].rsplit(_CLOSING, 1)[0]
    return content.strip()


def _with_result(reply: Message, kind: str, output: str) -> Message:
    """Give a result to the first call that has none. Results carry no ids, but come in order."""
    calls = list(reply.tools)
    position = next((n for n, call in enumerate(calls) if not call.output), len(calls))
    call = calls[position] if position < len(calls) else ToolCall(kind.lower())
    calls[position : position + 1] = [replace(call, output=output or "(no output)")]
    return replace(reply, tools=tuple(calls))


def _decoded(value: Any) -> Any:
    """Decode an argument that is JSON within a string. If it was cut short, the note that says so stays."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return jsontext.loads(value)
    cut = _CUT.search(value)
    if cut and value.startswith('"'):
        kept = value[: cut.start()]
        for end in range(len(kept), max(0, len(kept) - _LONGEST_CUT_ESCAPE - 1), -1):
            with suppress(ValueError):  # the cut may have fallen within an escape, or between a pair
                text: str = jsontext.loads(kept[:end] + '"')
                if not "\ud800" <= text[-1:] <= "\udbff":
                    return text + cut[0]
    return value
