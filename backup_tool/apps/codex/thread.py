"""One chat's history, which can start in other files: a fork or a revert holds only what is new."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from backup_tool.apps.codex.home import Home, Rollout
from backup_tool.apps.codex.records import MessageReader, is_known
from backup_tool.model.chat import Message, Spending, Tally
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit import jsonl
from backup_tool.toolkit.fields import count_at, object_at, text_at
from backup_tool.toolkit.unread import prose_in


@dataclass(frozen=True)
class Segment:
    rollout: Rollout
    end_ordinal: int | None = None
    """Where the next file takes over. None for the last."""
    end_offset: int | None = None


@dataclass
class Summary:
    tally: Tally = field(default_factory=Tally)
    rolled_back: set[str] = field(default_factory=set)
    """What the legacy layout's revert, which stays in the one file, took back."""
    bad_lines: int = 0
    unread_prose: int = 0
    """How much text is in records of a shape that the reader does not know."""
    missing: set[str] = field(default_factory=set)
    """The ids of the rollouts that are absent, cut short, or without their first line."""


class Thread:
    def __init__(self, home: Home, current: Rollout) -> None:
        self.home, self.current = home, current
        self._missing: set[str] = set()
        self._bad_lines = 0

    @cached_property
    def meta(self) -> Json:
        return read_meta(self.current)

    @cached_property
    def segments(self) -> list[Segment]:
        """Oldest first."""
        segments, meta = [Segment(self.current)], self.meta
        while base := object_at(meta, "history_base"):
            base_id = text_at(base, "thread_id").lower()  # despite its name, a rollout's id
            rollout = self.home.rollouts.get(base_id)
            if rollout is None or any(segment.rollout is rollout for segment in segments):
                self._missing.add(base_id)
                break
            ends = count_at(base, "end_ordinal_exclusive"), count_at(base, "end_byte_offset")
            segments.append(Segment(rollout, *ends))
            meta = read_meta(rollout)
        if not meta:
            self._missing.add(segments[-1].rollout.id)
        return segments[::-1]

    def records(self) -> Iterator[Json]:
        self._bad_lines = 0
        for segment in self.segments:
            end, reached = segment.end_ordinal, 0
            with segment.rollout.open() as stream:
                records = jsonl.Records(stream)
                for record in records:
                    reached = count_at(record, "ordinal") + 1
                    if end is None or reached <= end:
                        yield record
                    if end is not None and reached >= end:
                        break
            self._bad_lines += records.bad_lines
            if end and reached < end:
                self._missing.add(segment.rollout.id)

    def summarize(self) -> Summary:
        summary, reader, turns = Summary(), MessageReader(), list[int]()
        ids = summary.tally.ids
        for record in self.records():
            if message := reader.read(record):
                turns += [len(ids)] if message.role == "user" else []
                summary.tally.add(message)
            elif dropped := min(_turns_rolled_back(record), len(turns)):
                summary.rolled_back.update(ids[turns[-dropped] :])
                summary.tally.prompts -= dropped
                del turns[-dropped:]
            elif not is_known(record):
                summary.unread_prose += prose_in(record)
        summary.bad_lines, summary.missing = self._bad_lines, self._missing
        return summary

    def current_messages(self) -> Iterator[Message]:
        rolled_back = self.summarize().rolled_back
        messages = filter(None, map(MessageReader().read, self.records()))
        return (message for message in messages if message.id not in rolled_back)


def spending(rollout: Rollout) -> Spending:
    """Of this file alone, as the earlier turns of a fork are its parent's."""
    total, last = Spending(), None
    with rollout.open() as stream:
        for record in jsonl.Records(stream):
            info = object_at(record, "payload", "info")
            if (turn := object_at(info, "last_token_usage")) and info != last:  # events are repeated
                cached, last = count_at(turn, "cached_input_tokens"), info
                fresh = max(0, count_at(turn, "input_tokens") - cached)
                total += Spending(fresh, count_at(turn, "output_tokens"), cached)
    return total


def _turns_rolled_back(record: Json) -> int:
    event = object_at(record, "payload")
    return count_at(event, "num_turns") if event.get("type") == "thread_rolled_back" else 0


def read_meta(rollout: Rollout) -> Json:
    """What the first line says. Empty if it is unusable, which Codex takes for an empty chat."""
    with rollout.open() as stream:
        record = (
            jsontext.parse_object(next((line for line in jsonl.lines(stream) if line.strip()), None)) or {}
        )
    if record.get("type") == "session_meta":
        return object_at(record, "payload")
    return record if "id" in record and "type" not in record else {}


def parent_of(meta: Json) -> str:
    """The chat that started this one as a subagent."""
    spawn = object_at(meta, "source", "subagent", "thread_spawn")
    return text_at(meta, "parent_thread_id") or text_at(spawn, "parent_thread_id")
