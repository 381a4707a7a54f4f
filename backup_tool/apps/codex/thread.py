"""Reads one chat, which Codex calls a thread. The file of a fork or a revert holds only what is new.

The legacy and the paginated layout of a rollout give the same messages.
"""

import io
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import BinaryIO, NamedTuple

from backup_tool.apps.codex.home import CodexHome, HistoryBase, Rollout
from backup_tool.model.message import ContentIds, Message, Role, Tally, ToolCall
from backup_tool.system import jsonl
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_identity, as_text, count_at, object_at, objects_at, text_at
from backup_tool.toolkit.unread import is_real_content, prose_in, unknown_message

_SPEAKERS: dict[str, Role] = {
    **dict.fromkeys(("UserMessage", "user_message"), "user"),
    **dict.fromkeys(("AgentMessage", "agent_message", "Plan"), "assistant"),
}
_KINDS = {"session_meta", "turn_context", "world_state", "event_msg", "response_item", "reasoning"}
_ITEMS = {
    *("Reasoning", "CommandExecution", "FileChange", "McpToolCall", "DynamicToolCall", "CollabAgentToolCall"),
    *("WebSearch", "ImageView", "ImageGeneration", "ContextCompaction", "SubAgentActivity"),
    *("FunctionCallOutput", "message", "reasoning", "compaction", "context_compaction", "ghost_snapshot"),
    *("additional_tools", "tool_search_output"),
}
"""The kinds of item that give no message, as another record has their words or they have none."""
_INJECTED = re.compile(r"\s*(<[a-z][\w -]*[ >]|# AGENTS\.md)")


class ThreadSummary(NamedTuple):
    """What one pass over a chat's history finds."""

    tally: Tally
    prompts: int
    rolled_back: set[str]
    """The messages that a revert took back in the legacy layout, where they stay in the file."""
    bad_lines: int
    flaws: dict[Rollout, str]
    """The rollouts in which Codex misses records that can be read, each with the reason."""
    has_unread_content: bool
    missing: set[str]
    """The ids of the rollouts that are absent, cut short, or without their first line."""


class Thread:
    """A chat's history: its current rollout, after the parts of earlier ones that it continues."""

    def __init__(self, home: CodexHome, current: Rollout) -> None:
        self.home, self.current = home, current
        self._missing: set[str] = set()
        self._bad_lines = 0
        self._flaws: dict[Rollout, str] = {}

    @cached_property
    def meta(self) -> Json:
        return self.current.read_meta()

    @cached_property
    def segments(self) -> dict[Rollout, HistoryBase | None]:
        """The rollouts of the history, oldest first, each with the point where the next one takes over."""
        segments: dict[Rollout, HistoryBase | None] = {self.current: None}
        oldest, meta = self.current, self.meta
        while base := HistoryBase.of(meta):
            parent = self.home.rollouts.get(base.rollout_id)
            if parent is None or parent in segments:
                self._missing.add(base.rollout_id)
                break
            segments[parent] = base
            oldest, meta = parent, parent.read_meta()
        if not meta:
            self._missing.add(oldest.id)
        return dict(reversed(segments.items()))

    def records(self) -> Iterator[Json]:
        self._bad_lines = 0
        for rollout, end in self.segments.items():
            reached = 0
            with rollout.open() as stream:
                records = jsonl.Records(stream, harmless=b"")
                for record in records:
                    reached = count_at(record, "ordinal") + 1
                    if end is None or reached <= end.end_ordinal:
                        yield record
                    if end and reached >= end.end_ordinal:
                        break
            self._bad_lines += records.bad_lines
            if records.flaw:
                self._flaws[rollout] = records.flaw
            if end and reached < end.end_ordinal:
                self._missing.add(rollout.id)

    def rolled_back(self) -> set[str]:
        """Return `ThreadSummary.rolled_back`, but skip the summary in the many chats without a revert."""
        return self.summarize().rolled_back if any(map(_is_rollback, self.records())) else set()

    def summarize(self) -> ThreadSummary:
        progress, current = _Progress(), self.current
        if len(self.segments) > 1 or current.is_compressed:
            progress.add(self.records())
        else:
            progress = current.tree.read_log(current.path, progress, _Progress.read_on)
            self._bad_lines = progress.lines.bad_lines
            if progress.lines.flaw:
                self._flaws[current] = progress.lines.flaw
        progress.finish()
        return ThreadSummary(
            progress.tally,
            len(progress.turn_starts),
            progress.rolled_back,
            self._bad_lines,
            self._flaws,
            is_real_content(progress.unread_prose),
            self._missing,
        )


class _Progress:
    """What a chat's records have told so far."""

    def __init__(self) -> None:
        self._reader, self.lines = _MessageReader(), jsonl.Records(io.BytesIO(), harmless=b"")
        self.tally, self.unread_prose = Tally(), 0
        self.rolled_back: set[str] = set()
        self.turn_starts: list[int] = []

    def read_on(self, stream: BinaryIO) -> None:
        self.add(self.lines.followed_by(stream))

    def add(self, records: Iterable[Json]) -> None:
        self._count(self._reader.with_messages(records))

    def finish(self) -> None:
        self._count(self._reader.waiting_messages())

    def _count(self, records: Iterable[tuple[Json, Message | None]]) -> None:
        for record, message in records:
            if message:
                if message.role == "user":
                    self.turn_starts.append(len(self.tally.ids))
                self.tally.add(message)
            elif _is_rollback(record):
                if dropped := min(count_at(record, "payload", "num_turns"), len(self.turn_starts)):
                    self.rolled_back.update(self.tally.ids[self.turn_starts[-dropped] :])
                    del self.turn_starts[-dropped:]
            elif not _is_known(record):
                self.unread_prose += prose_in(record)


def with_messages(records: Iterable[Json]) -> Iterator[tuple[Json, Message | None]]:
    """Yield each of a chat's records with its message, if it has one."""
    reader = _MessageReader()
    yield from reader.with_messages(records)
    yield from reader.waiting_messages()


def unknown_message_in(record: Json) -> Message | None:
    """Return the text of a record without a message, if it or its item is of an unknown kind."""
    payload, time = object_at(record, "payload"), parse_instant(record.get("timestamp"))
    if not _is_known(record):
        return unknown_message(record, text_at(record, "type"), time=time)
    if payload.get("type") == "item_completed" or record.get("type") == "response_item":
        item = object_at(payload, "item") or payload
        if (kind := text_at(item, "type")) not in _ITEMS:
            return unknown_message(item, kind, time=time)
    return None


class _MessageReader:
    """Reads one chat's records in order.

    Ids come from the content, so that they survive Codex's migration from one layout to the other.
    """

    def __init__(self) -> None:
        self._ids, self._slots, self._model = ContentIds(), ContentIds(), ""
        self._has_events = False
        self._waiting: list[tuple[Json, Message]] = []
        """The items that an event may be about to repeat."""

    def with_messages(self, records: Iterable[Json]) -> Iterator[tuple[Json, Message | None]]:
        """Yield each record with its message, if it has one. The last may be left for `waiting_messages`.

        Prompts and replies are read from events, as injected context looks like a prompt in the model's
        items. Those count only before the first such event: some writers of rollouts leave events out.
        """
        for record in records:
            if not self._has_events and (item := _spoken_item(record)):
                if item.role != "user" or (self._waiting and self._waiting[-1][1].role != "user"):
                    yield from self.waiting_messages()
                self._waiting.append((record, item))
                continue
            message = self.read(record)
            if message and record.get("type") == "event_msg":
                self._has_events = True
                self._waiting = [pair for pair in self._waiting if pair[1].role != message.role]
            if self._waiting and (message or _is_rollback(record)):
                yield from self.waiting_messages()
            yield record, self.numbered(record, message) if message else None

    def waiting_messages(self) -> list[tuple[Json, Message]]:
        waiting, self._waiting = self._waiting, []
        return [(record, self.numbered(record, message)) for record, message in waiting]

    def read(self, record: Json) -> Message | None:
        kind, payload = record.get("type"), object_at(record, "payload")
        if kind == "turn_context":
            self._model = text_at(payload, "model")
        if kind == "event_msg":
            is_item = payload.get("type") == "item_completed"
            message = _spoken(object_at(payload, "item") if is_item else payload)
        elif kind == "compacted":
            summary = text_at(payload, "message")
            message = Message("", "system", summary or "The chat was compacted.", is_summary=bool(summary))
        elif kind == "message" and not payload:  # the first versions wrote the model's items bare
            message = _bare_message(record)
        else:
            message = _reasoning_or_tool(payload if kind == "response_item" else record)
        return message

    def numbered(self, record: Json, message: Message) -> Message:
        """Return a message with its id, time and model."""
        message_id = self._ids.next(message.role, message.id or message.text or message.thinking or "")
        model = self._model if self._model and message.role == "assistant" else None
        time = parse_instant(record.get("timestamp"))
        slot = self._slots.next(message.role, str(time)) if time and not message.id else ""
        content = message.text, message.thinking, message.tools
        return Message(message_id, message.role, *content, time, model, slot, is_summary=message.is_summary)


def _is_rollback(record: Json) -> bool:
    return text_at(record, "payload", "type") == "thread_rolled_back"


def _is_known(record: Json) -> bool:
    """Say whether a record that gives no message is of a kind that never does, or that repeats one."""
    return text_at(record, "type") in _KINDS or "record_type" in record or "instructions" in record


def _spoken(event: Json) -> Message | None:
    """Read a prompt, a reply or a plan from an event."""
    if not (role := _SPEAKERS.get(text_at(event, "type"))):
        return None
    return Message(
        "", role, text_at(event, "message") or text_at(event, "text") or _joined(event.get("content"))
    )


def _spoken_item(record: Json) -> Message | None:
    item = object_at(record, "payload")
    if record.get("type") != "response_item" or item.get("type") != "message":
        return None
    text, role = _joined(item.get("content")), item.get("role")
    if role == "assistant" and text:
        return Message("", "assistant", text)
    return Message("", "user", text) if role == "user" and text and not _INJECTED.match(text) else None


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
