"""Reads sessions of version 2. Their rows are numbered by the events that made them."""

from collections.abc import Iterator

import apsw

from backup_tool.apps.opencode.records import SessionTranscript, V2Message
from backup_tool.apps.opencode.tables import COUNTER, INBOX, V2_MESSAGE, V2_PART, blobs_of, data_in, rows_of
from backup_tool.model.message import Message
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import instant_in, text_in
from backup_tool.toolkit.fields import value_at

_GAP_OF_A_REVERT = 7
"""The fewest events that a turn takes, with those that take it back and those that start the next."""


class V2Rows(SessionTranscript):
    """The messages of a session in the tables of version 2."""

    def __init__(self, connection: apsw.Connection, session_id: str) -> None:
        super().__init__()
        self._connection, self._id = connection, session_id
        self._parts = Table(connection, V2_PART)
        self._last_gap: int | None = None
        self._end_of_turn: int | None = None
        """The number of the last row read, if that ends a turn."""

    def records(self) -> Iterator[V2Message]:
        for row in rows_of(Table(self._connection, V2_MESSAGE), self._id, "ORDER BY seq, time_created, id"):
            if not (data := data_in(row)):
                self.broken.append(text_in(row, "id"))
                self._end_of_turn = None
                continue
            kind = text_in(row, "type")
            if kind == "assistant" and (content := self._content_apart(row)):
                data["content"] = content
            record = V2Message(text_in(row, "id"), kind, data, instant_in(row, "time_created"))
            self.is_understood &= record.is_understood
            self._note_gap(record, number_in(row))
            yield record

    def messages(self) -> Iterator[Message]:
        for record in self.records():
            yield from record.messages()
            yield from record.unknown()
        for row in rows_of(Table(self._connection, INBOX), self._id, "ORDER BY rowid"):  # typed, not yet sent
            data, time = data_in(row, "payload") or {}, instant_in(row, "time_created")
            if "text" in data:
                yield from V2Message(text_in(row, "id"), text_in(row, "type"), data, time).messages()

    def rewound_at(self, session: Row) -> int | None:
        """Return when the user last took turns back, once `records` has been read.

        All that a revert leaves is a gap in the numbers after a whole turn. A gap at the very start does
        not count, because a session that has lost all of its messages looks the same.
        """
        updated, idle = instant_in(session, "time_updated") or 0, instant_in(session, "time_idle") or 0
        if updated > idle and self._follows_a_gap(last_event(self._connection, self._id)):
            return updated
        return self._last_gap

    def needs(self) -> dict[str, bool]:
        """Return what the app needs in order to go on with the session, each with whether it is there."""
        query = f"SELECT CAST(max(seq) AS INTEGER) FROM {V2_MESSAGE} WHERE session_id = ?"
        last_row = self._connection.execute(query, [self._id]).get or 0
        blobs = blobs_of(self._connection, self._id)
        needs_counter = bool(Table(self._connection, COUNTER).columns)
        return {
            "event counter": not needs_counter or last_event(self._connection, self._id) >= last_row,
            "attachments and instructions": all(self._has(table, key) for table, key in blobs),
        }

    def _has(self, table: str, key: Row) -> bool:
        """Look a blob up without reading it."""
        query = f"SELECT 1 FROM {table} WHERE hash = CAST(? AS TEXT)"
        exists = "hash" in Table(self._connection, table).columns
        return exists and self._connection.execute(query, [key["hash"]]).get is not None

    def _content_apart(self, row: Row) -> list[Json]:
        """Return the pieces of a reply if they have rows of their own, which then count instead."""
        content = []
        for part in self._parts.select("message_id = CAST(? AS TEXT) ORDER BY ordinal", [row["id"]]):
            if data := data_in(part):
                content.append(data)
            else:
                self.broken.append(f"{text_in(row, 'id')}:{part['ordinal']!r}")
        return content

    def _note_gap(self, record: V2Message, number: int) -> None:
        if self._follows_a_gap(number):
            self._last_gap = record.created
        # An `idle` row ends each turn, except in what was converted from version 1.
        is_in_a_turn = record.type == "user" or value_at(record.data, "time", "streamed")
        self._end_of_turn = None if is_in_a_turn else number

    def _follows_a_gap(self, number: int) -> bool:
        return self._end_of_turn is not None and number - self._end_of_turn >= _GAP_OF_A_REVERT


def number_in(row: Row | None) -> int:
    """Return a row's `seq`, or -1 if it has none."""
    number = row.get("seq") if row else None
    return number if isinstance(number, int) else -1


def last_event(connection: apsw.Connection, session_id: str) -> int:
    """Return the number that the app counts on from. A row with a higher one would collide."""
    return number_in(Table(connection, COUNTER).get({"aggregate_id": Text.of(session_id)}))
