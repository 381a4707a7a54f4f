"""Reads one chat, which Codex calls a thread. The file of a fork or a revert holds only what is new."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from backup_tool.apps.codex.home import CodexHome, HistoryBase, Rollout
from backup_tool.apps.codex.records import MessageReader, is_known
from backup_tool.model.message import Message, Spending, Tally
from backup_tool.system import jsonl
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import count_at, object_at, text_at
from backup_tool.toolkit.unread import prose_in


@dataclass
class ThreadSummary:
    """What one pass over a chat's history finds."""

    tally: Tally = field(default_factory=Tally)
    rolled_back: set[str] = field(default_factory=set)
    """The messages that a revert took back in the legacy layout, where they stay in the file."""
    bad_lines: int = 0
    unread_prose: int = 0
    """The length of the text in records that the reader does not know."""
    missing: set[str] = field(default_factory=set)
    """The ids of the rollouts that are absent, cut short, or without their first line."""


class Thread:
    """A chat's history: its current rollout, after the parts of earlier ones that it continues."""

    def __init__(self, home: CodexHome, current: Rollout) -> None:
        self.home, self.current = home, current
        self._missing: set[str] = set()
        self._bad_lines = 0

    @cached_property
    def meta(self) -> Json:
        return self.current.read_meta()

    @property
    def started_by(self) -> str:
        """The id of the chat that started this one as a subagent, if any."""
        spawn = object_at(self.meta, "source", "subagent", "thread_spawn")
        return text_at(self.meta, "parent_thread_id") or text_at(spawn, "parent_thread_id")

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
                records = jsonl.Records(stream)
                for record in records:
                    reached = count_at(record, "ordinal") + 1
                    if end is None or reached <= end.end_ordinal:
                        yield record
                    if end and reached >= end.end_ordinal:
                        break
            self._bad_lines += records.bad_lines
            if end and reached < end.end_ordinal:
                self._missing.add(rollout.id)

    def summarize(self) -> ThreadSummary:
        summary, reader = ThreadSummary(), MessageReader()
        ids = summary.tally.ids
        turn_starts: list[int] = []
        for record in self.records():
            if message := reader.read(record):
                if message.role == "user":
                    turn_starts.append(len(ids))
                summary.tally.add(message)
            elif dropped := min(_turns_rolled_back(record), len(turn_starts)):
                summary.rolled_back.update(ids[turn_starts[-dropped] :])
                summary.tally.prompts -= dropped
                del turn_starts[-dropped:]
            elif not is_known(record):
                summary.unread_prose += prose_in(record)
        summary.bad_lines, summary.missing = self._bad_lines, self._missing
        return summary

    def current_messages(self) -> Iterator[Message]:
        rolled_back = self.summarize().rolled_back
        messages = filter(None, map(MessageReader().read, self.records()))
        return (message for message in messages if message.id not in rolled_back)

    def spending(self) -> Spending:
        """Add up the tokens in the current rollout. The earlier turns of a fork count for its parent."""
        total, last = Spending(), None
        for record in self.current.records():
            info = object_at(record, "payload", "info")
            if (turn := object_at(info, "last_token_usage")) and info != last:  # events are repeated
                cached, last = count_at(turn, "cached_input_tokens"), info
                fresh = max(0, count_at(turn, "input_tokens") - cached)
                total += Spending(fresh, count_at(turn, "output_tokens"), cached)
        return total


def _turns_rolled_back(record: Json) -> int:
    event = object_at(record, "payload")
    return count_at(event, "num_turns") if event.get("type") == "thread_rolled_back" else 0
