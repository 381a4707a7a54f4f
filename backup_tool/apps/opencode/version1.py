"""Reads sessions of version 1. A `message` row says who speaks, and each `part` row is one thing said."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

import apsw

from backup_tool.apps.opencode import upgrade
from backup_tool.apps.opencode.records import SessionTranscript, V2Message, attachment_note
from backup_tool.apps.opencode.tables import EVENT, V1_MESSAGE, V1_PART, data_in, rows_of
from backup_tool.apps.opencode.upgrade import V1Message
from backup_tool.model.message import Message, Role, Tally, ToolCall
from backup_tool.sqlite.rows import Row, Table
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import instant_in, text_in
from backup_tool.toolkit.fields import as_text, text_at, value_at
from backup_tool.toolkit.unread import unknown_message

_OTHER_PARTS = ("tool", "file", "agent", "compaction", "subtask")
_BOOKKEEPING = ("step-start", "step-finish", "snapshot", "patch", "retry")
_LAST_REMOVAL = f"SELECT max(id) FROM {EVENT} WHERE aggregate_id = ? AND type = 'message.removed.1'"
"""The removal of a part tells nothing: Kilo shows its progress in one, which it then takes away."""
ID_CLOCK = 1 << 36
"""An id starts with the time in milliseconds, modulo this."""


class V1Transcript(SessionTranscript):
    """The messages of a session of version 1, in its tables or in the files that came before those."""

    @abstractmethod
    def rows(self) -> Iterator[tuple[Row, Iterable[Row]]]:
        """Yield each message's row with those of its parts, in order."""

    def records(self) -> Iterator[V2Message]:
        return upgrade.records(self._turns())

    def messages(self) -> Iterator[Message]:
        for turn in self._turns():
            model = text_at(turn.head, "modelID") or None
            for part_id, part in turn.parts.items():
                message = message_in(part_id, part, turn.head)
                if not _is_understood(part) or part.get("type") == "subtask":  # whose prompt a command made
                    message = unknown_message(part, text_at(part, "type"), part_id)
                if message:
                    yield replace(message, time=turn.created, model=model)

    def add_every_part(self, tally: Tally) -> None:
        """Add the sizes for an outline of chatbak 0.1, which has an id for every part that is shown.

        A part that is now counted with others gets their slot, and one that is not counted gets any slot.
        """
        counted: dict[str, Message] = {}
        for record in self.records():
            for message, part_ids in zip(record.messages(), record.part_ids, strict=True):
                counted.update(dict.fromkeys(part_ids, message))
        if not counted:
            return
        for shown in self.messages():
            message = counted.get(shown.id) or next(iter(counted.values()))
            tally.sizes[shown.id], tally.slots[shown.id] = message.size, message.slot

    def _turns(self) -> Iterator[V1Message]:
        for row, part_rows in self.rows():
            head, parts = data_in(row), {}
            for part_row in part_rows:
                if head and (part := data_in(part_row)):
                    if text_at(part, "metadata", "kilocode.lifecycle") != "transient":
                        parts[text_in(part_row, "id")] = part
                    self.is_understood &= _is_understood(part)
                else:
                    self.broken.append(text_in(part_row, "id"))
            if head:
                times = instant_in(row, "time_created"), instant_in(row, "time_updated")
                yield V1Message(text_in(row, "id"), head, parts, *times)


class V1Rows(V1Transcript):
    """The messages of a session in the tables of version 1."""

    def __init__(self, connection: apsw.Connection, session_id: str) -> None:
        super().__init__()
        self._connection, self._id = connection, session_id

    def rows(self) -> Iterator[tuple[Row, Iterable[Row]]]:
        parts = Table(self._connection, V1_PART)
        for row in rows_of(Table(self._connection, V1_MESSAGE), self._id, "ORDER BY time_created, id"):
            yield row, parts.select("message_id = CAST(? AS TEXT) ORDER BY id", [row["id"]])

    def rewound_at(self, session: Row) -> int | None:
        """Return when the app last removed a message, as it does when a chat continues after `/undo`.

        That is known from the log of events, which early releases lack and the upgrade empties.
        """
        if not {"id", "aggregate_id", "type"}.issubset(Table(self._connection, EVENT).columns):
            return None
        event_id = self._connection.execute(_LAST_REMOVAL, [self._id]).get
        try:
            clock = int(str(event_id).removeprefix("evt_")[:9], 16)
        except ValueError:
            return None
        near = instant_in(session, "time_updated") or 0
        return clock + round((near - clock) / ID_CLOCK) * ID_CLOCK


def message_in(part_id: str, part: Json, head: Json) -> Message | None:
    """Return what a part says, or None for bookkeeping such as the start of a step."""
    match text_at(part, "type"):
        case "text":
            role: Role = "system" if part.get("synthetic") else "user"
            is_reply = text_at(head, "role") == "assistant"
            text, is_summary = text_at(part, "text"), head.get("summary") is True
            return Message(part_id, "assistant" if is_reply else role, text, is_summary=is_summary)
        case "reasoning":
            return Message(part_id, "assistant", thinking=text_at(part, "text"))
        case "tool":
            output = as_text(value_at(part, "state", "output") or value_at(part, "state", "error"))
            call = ToolCall(text_at(part, "tool"), as_text(value_at(part, "state", "input")), output)
            return Message(part_id, "assistant", tools=(call,))
        case "file":
            return Message(part_id, "system", attachment_note(text_at(part, "filename")))
    return None


def _is_understood(part: Json) -> bool:
    kind = text_at(part, "type")
    return "text" in part if kind in ("text", "reasoning") else kind in _OTHER_PARTS + _BOOKKEEPING
