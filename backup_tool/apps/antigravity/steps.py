"""A conversation's steps, and the database that holds them, one protobuf message to a row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.antigravity.summary import Summary
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Message, Tally, ToolCall
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, table_names
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.protobuf import Record
from backup_tool.toolkit.refill import is_remainder

MAX_STEP = 256 << 20
"""A step has to be loaded whole, so a larger one counts as unreadable."""

_PROMPT, _REPLY, _CHECKPOINT = 14, 15, 23
_METADATA, _BODIES = 5, {_PROMPT: 19, _REPLY: 20}
_PAYLOAD = f"iif(octet_length(step_payload) <= {MAX_STEP}, CAST(step_payload AS BLOB), NULL)"
_STEPS = f"""SELECT idx, step_type, {_PAYLOAD} FROM steps
             WHERE +step_type IN ({_PROMPT}, {_REPLY}, {_CHECKPOINT}) ORDER BY idx"""


def step_id(index: int, time: int | None, text: str) -> str:
    """The same in a log and in the database. A reply's text grows, and a revert frees the index."""
    return f"{index}:{time // 1000 if time else xxh3_64_hexdigest(text.encode('utf-8', 'replace'))}"


@dataclass
class Findings:
    """What reading a transcript shows, besides its messages."""

    tally: Tally = field(default_factory=Tally)
    summary: Summary = field(default_factory=Summary)
    damage: str | None = None
    unread_prose: int = 0
    """How much text is in steps of a shape that the reader does not know."""
    is_foreign: bool = False
    """It is in a format that chatbak does not know."""


class Transcript(ABC):
    """A file from which a chat's messages can be read."""

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path = tree, path

    def messages(self) -> Iterator[Message]:
        return self._read(Findings())

    @cached_property
    def findings(self) -> Findings:
        """From as much as can be read."""
        findings = Findings()
        with suppress(Unreadable):
            for message in self._read(findings):
                findings.tally.add(message)
        return findings

    @property
    def ids(self) -> set[str]:
        return set(self.findings.tally.ids)

    @abstractmethod
    def _read(self, findings: Findings) -> Iterator[Message]: ...


class StepsDatabase(Transcript):
    def _read(self, findings: Findings) -> Iterator[Message]:
        unreadable, title = 0, ""
        with self.tree.database(self.path) as connection:
            if not {"idx", "step_type", "step_payload"} <= set(Table(connection, "steps").columns):
                findings.is_foreign = bool(table_names(connection))
                findings.damage = "its database " + (
                    "has an unknown layout" if findings.is_foreign else "is blank"
                )
                return
            for index, kind, payload in connection.execute(_STEPS):
                step = Record(payload or b"")
                if not payload or not step.is_whole:
                    unreadable += 1
                elif kind == _CHECKPOINT:
                    title = title or step.text(30, 4)
                else:
                    findings.unread_prose += _size_if_foreign(step, kind)
                    if message := _message(index, step, is_prompt=kind == _PROMPT):
                        yield message
            metadata = next(Table(connection, "trajectory_metadata_blob").select(), None)
        findings.summary = replace(Summary.of_metadata(bytes_in(metadata, "data")), title=title)
        findings.damage = f"{unreadable} of its steps cannot be read" if unreadable else None


def cut_steps(saved: StepsDatabase, live: StepsDatabase) -> Iterator[Row]:
    """Yield the saved row of each message that the live database has with less text, or with none."""
    with saved.tree.database(saved.path) as then, live.tree.database(live.path) as now:
        for index, kind, payload in then.execute(_STEPS):
            current = Table(now, "steps").get({"idx": index})
            if kind == _CHECKPOINT or current is None or current.get("step_type") != kind:
                continue
            was, step = Record(payload or b""), Record(bytes_in(current, "step_payload"))
            if step.instant(5, 1) not in (None, was.instant(5, 1)):
                continue  # a revert has given its index to another step
            old, new = (_message(index, each, is_prompt=kind == _PROMPT) for each in (was, step))
            size, text = (new.size, new.text.strip()) if new else (0, "")
            if old and old.size > size and is_remainder(text, old.text.strip()):
                yield Table(then, "steps").get({"idx": index}) or current


def _size_if_foreign(step: Record, kind: int) -> int:
    """Return how much a prompt or a reply holds if it lacks the field for its text, and otherwise 0."""
    if step.payloads(_BODIES[kind]):
        return 0
    return sum(len(each.wire) for each in step.fields if each.number != _METADATA)


def _message(index: int, step: Record, *, is_prompt: bool) -> Message | None:
    time = step.instant(5, 1)
    if is_prompt:
        text = step.text(19, 2)
        return Message(step_id(index, time, text), "user", text, time=time)
    reply = step.child(20)
    text, thinking = reply.text(1) or reply.text(8), reply.text(3) or None
    calls = tuple(ToolCall(call.text(2), call.text(3)) for call in map(Record, reply.payloads(7)))
    if not (text or thinking or calls):
        return None
    return Message(step_id(index, time, text), "assistant", text, thinking, calls, time)
