"""A conversation's steps, and the database that holds them, one protobuf message to a row."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.antigravity.formats.summary import Summary
from backup_tool.errors import Unreadable
from backup_tool.model.message import Message, Tally
from backup_tool.model.refill import is_remainder
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, table_names
from backup_tool.toolkit import cascade_steps
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.protobuf import Record

MAX_STEP = 256 << 20
"""A step has to be loaded whole, so a larger one counts as unreadable."""

_PROMPT, _REPLY, _CHECKPOINT = 14, 15, 23  # values of step_type
_PAYLOAD = f"iif(octet_length(step_payload) <= {MAX_STEP}, CAST(step_payload AS BLOB), NULL)"
_STEPS = f"""SELECT idx, step_type, {_PAYLOAD} FROM steps
             WHERE +step_type IN ({_PROMPT}, {_REPLY}, {_CHECKPOINT}) ORDER BY idx"""


def step_id(index: int, time: int | None, text: str) -> str:
    """Return an id that is the same in a log and in the database.

    It goes by the time where there is one, since a reply's text grows and a revert frees the index.
    """
    return f"{index}:{time // 1000 if time else xxh3_64_hexdigest(text.encode('utf-8', 'replace'))}"


@dataclass
class StepFacts:
    """What reading a source of steps shows, besides its messages."""

    tally: Tally = field(default_factory=Tally)
    summary: Summary = field(default_factory=Summary)
    damage: str | None = None
    unread_prose: int = 0
    """How much text is in steps of a shape that the reader does not know."""
    is_unknown_format: bool = False


class StepSource(ABC):
    """A file from which a chat's messages can be read."""

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path = tree, path

    def messages(self) -> Iterator[Message]:
        return self._read(StepFacts())

    @cached_property
    def facts(self) -> StepFacts:
        """The facts from as much of it as can be read."""
        facts = StepFacts()
        with suppress(Unreadable):
            for message in self._read(facts):
                facts.tally.add(message)
        return facts

    @property
    def ids(self) -> set[str]:
        return set(self.facts.tally.ids)

    @abstractmethod
    def _read(self, facts: StepFacts) -> Iterator[Message]: ...


class StepsDatabase(StepSource):
    """The database that the app resumes a chat from. Tool results are read only from the logs."""

    def _read(self, facts: StepFacts) -> Iterator[Message]:
        unreadable, title = 0, ""
        with self.tree.database(self.path) as connection:
            if not {"idx", "step_type", "step_payload"} <= set(Table(connection, "steps").columns):
                facts.is_unknown_format = bool(table_names(connection))
                problem = "has an unknown layout" if facts.is_unknown_format else "is blank"
                facts.damage = f"its database {problem}"
                return
            for index, kind, payload in connection.execute(_STEPS):
                step = Record(payload or b"")
                if not payload or not step.is_whole:
                    unreadable += 1
                elif kind == _CHECKPOINT:
                    title = title or step.text(30, 4)
                else:
                    facts.unread_prose += _unread_size(step, kind)
                    if message := _message(index, kind, step):
                        yield message
            metadata = next(Table(connection, "trajectory_metadata_blob").select(), None)
            identity = Table(connection, "trajectory_meta")
            if facts.tally.ids and identity.columns and identity.get({}) is None:
                facts.damage = "its database has lost the row with its id"
        facts.summary = replace(Summary.of_metadata(bytes_in(metadata, "data")), title=title)
        facts.damage = f"{unreadable} of its steps cannot be read" if unreadable else facts.damage


def cut_steps(saved: StepsDatabase, live: StepsDatabase) -> Iterator[Row]:
    """Yield the saved row of each message that the live database has with less text, or with none."""
    with saved.tree.database(saved.path) as then, live.tree.database(live.path) as now:
        for index, kind, payload in then.execute(_STEPS):
            current = Table(now, "steps").get({"idx": index})
            if kind == _CHECKPOINT or current is None or current.get("step_type") != kind:
                continue
            saved_step, live_step = Record(payload or b""), Record(bytes_in(current, "step_payload"))
            if cascade_steps.time_of(live_step) not in (None, cascade_steps.time_of(saved_step)):
                continue  # a revert has given its index to another step
            old, new = _message(index, kind, saved_step), _message(index, kind, live_step)
            size, text = (new.size, new.text.strip()) if new else (0, "")
            if old and old.size > size and is_remainder(text, old.text.strip()):
                yield Table(then, "steps").get({"idx": index}) or current


def _unread_size(step: Record, kind: int) -> int:
    """Return how much a prompt or a reply holds if it lacks the field for its text, and otherwise 0."""
    if step.payloads(cascade_steps.PROMPT if kind == _PROMPT else cascade_steps.REPLY):
        return 0
    return sum(len(each.wire) for each in step.fields if each.number != cascade_steps.METADATA)


def _message(index: int, kind: int, step: Record) -> Message | None:
    message = cascade_steps.read_prompt(step) if kind == _PROMPT else cascade_steps.read_reply(step)
    return replace(message, id=step_id(index, message.time, message.text)) if message else None
