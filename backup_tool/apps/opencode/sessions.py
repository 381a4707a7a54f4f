"""Reads sessions. A `message` row says who speaks, and each of its `part` rows is one thing said."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress

import apsw
from xxhash import xxh3_64_hexdigest

from backup_tool.apps.app import Reading
from backup_tool.apps.cells import bytes_in, instant_in, text_in
from backup_tool.apps.chat import Chat, Message, Outline, OutlineRef, Role, Tally, ToolCall, as_title
from backup_tool.apps.fields import as_text, text_at, value_at
from backup_tool.apps.opencode.tables import MAIN, MESSAGE, PART, PROJECT, SESSION, databases_in
from backup_tool.apps.view import Tree
from backup_tool.errors import Unreadable
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.rows import Row, Table, Text, row_digest
from backup_tool.system.salvage import UNREADABLE
from backup_tool.system.sqlite_errors import describe

_NEEDED = {
    SESSION: {"id"},
    MESSAGE: {"id", "session_id", "time_created", "time_updated", "data"},
    PART: {"id", "session_id", "message_id", "time_updated", "data"},
}
_TOTALS = "SELECT count(*), total(time_updated), total(octet_length(data)) FROM {} WHERE session_id = ?"


class Transcript:
    """Iterates over a session's messages, and notes the rows that cannot be read."""

    def __init__(self, connection: apsw.Connection, session_id: str) -> None:
        self._messages, self._parts = Table(connection, MESSAGE), Table(connection, PART)
        self._id = Text.of(session_id)
        self.broken: list[str] = []

    def __iter__(self) -> Iterator[Message]:
        for row in self._messages.select(
            "session_id = CAST(? AS TEXT) ORDER BY time_created, id", [self._id]
        ):
            head = data_in(row)
            for part in self._parts.select("message_id = CAST(? AS TEXT) ORDER BY id", [row["id"]]):
                if not (head and (data := data_in(part))):
                    self.broken.append(text_in(part, "id"))
                elif message := _message(text_in(part, "id"), head, data, instant_in(row, "time_created")):
                    yield message


def data_in(row: Row) -> Json | None:
    return jsontext.parse_object(bytes_in(row, "data"))


def read_chats(tree: Tree, reading: Reading) -> Iterable[Chat]:
    """A copy in another database must not hide a loss, so it counts only if the chat went on there."""
    chats: dict[str, Chat] = {}
    in_main: set[str] = set()
    for path in databases_in(tree):
        with suppress(Unreadable), tree.database(path) as connection:
            for chat in _Database(tree, path, connection, in_main).chats(reading):
                first = chats.setdefault(chat.id, chat)
                if first.listed and (chat.updated or 0) > (first.updated or 0):
                    chats[chat.id] = chat
        if path == MAIN:
            in_main.update(chats)
    return chats.values()


class _Database:
    def __init__(self, tree: Tree, path: str, connection: apsw.Connection, in_main: Container[str]) -> None:
        self._tree, self._path, self._connection, self._in_main = tree, path, connection, in_main
        self._projects = self._values(PROJECT, "id")

    def chats(self, reading: Reading) -> Iterator[Chat]:
        tree, path, connection = self._tree, self._path, self._connection
        if not all(columns <= {*Table(connection, name).columns} for name, columns in _NEEDED.items()):
            reading.not_understood += [str(tree.root.path / path)] if tree.files[path].size else []
            return
        sessions, has_text = Table(connection, SESSION), False
        for name in sorted(self._values(SESSION, "id") | self._values(MESSAGE, "session_id")):
            try:
                match: Row = {"id": Text(name)}
                chat = self._chat(sessions.get(match) or match, reading)  # messages may outlive their row
            except UNREADABLE as error:  # a bad page costs the chats that are on it
                tree.corrupt.setdefault(path, describe(error))
                continue
            if chat.messages or chat.damage:
                has_text = True
                yield chat
        if not has_text and not all(Table(connection, t).is_empty() for t in (PART, "session_message")):
            reading.not_understood.append(str(tree.root.path / path))

    def _values(self, table: str, column: str) -> set[bytes]:
        """Those that come before any bad page."""
        found, query = set(), f"SELECT CAST({column} AS BLOB) FROM {table} GROUP BY {column}"
        with suppress(*UNREADABLE, apsw.SQLError):
            for (value,) in self._connection.execute(query):
                if isinstance(value, bytes):
                    found.add(value)
        return found

    def _chat(self, session: Row, reading: Reading) -> Chat:
        chat_id, store = text_in(session, "id"), self._tree.store(self._path)
        listed = session.get("project_id") in self._projects
        is_in_main = self._path == MAIN or chat_id in self._in_main or not self._tree.knows(MAIN)
        sizes = [self._connection.execute(_TOTALS.format(table), [chat_id]).get for table in (MESSAGE, PART)]
        facts = store, row_digest(session), listed, is_in_main, sizes
        fingerprint = xxh3_64_hexdigest(ascii(facts).encode())
        if (known := reading.known.get(chat_id)) and known.fingerprint == fingerprint:
            return known
        transcript = Transcript(self._connection, chat_id)
        tally, parent = Tally.of(transcript), text_in(session, "parent_id") or None
        # To have been in the main database and to be there no longer is a loss.
        has, lacks = ([MAIN], []) if is_in_main else ([], [MAIN])
        return Chat(
            tool=self._tree.root.tool,
            id=chat_id,
            store=store,
            outline=OutlineRef.to(Outline.of(tally.ids, (), has, [*lacks, *transcript.broken])),
            title=as_title(text_in(session, "title")) or tally.first_prompt,
            project=text_in(session, "directory") or None,
            created=instant_in(session, "time_created") or tally.first_time,
            updated=instant_in(session, "time_updated") or tally.last_time,
            prompts=tally.prompts,
            messages=len(tally.ids),
            parent=parent,
            relation="subagent" if parent else None,
            listed=listed,
            archived=bool(session.get("time_archived")),
            place=text_in(session, "directory"),
            damage=f"{len(transcript.broken)} of its rows cannot be read" if transcript.broken else None,
            fingerprint=fingerprint,
        )


def _message(part_id: str, head: Json, part: Json, time: int | None) -> Message | None:
    """None for bookkeeping, such as the start of a step."""
    is_reply, model = text_at(head, "role") == "assistant", text_at(head, "modelID") or None
    role: Role = "assistant" if is_reply else "system" if part.get("synthetic") else "user"
    match text_at(part, "type"):
        case "text":
            return Message(part_id, role, text_at(part, "text"), time=time, model=model)
        case "reasoning":
            return Message(part_id, "assistant", thinking=text_at(part, "text"), time=time, model=model)
        case "tool":
            output = as_text(value_at(part, "state", "output") or value_at(part, "state", "error"))
            call = ToolCall(text_at(part, "tool"), as_text(value_at(part, "state", "input")), output)
            return Message(part_id, "assistant", tools=(call,), time=time, model=model)
        case "file":
            return Message(part_id, "system", f"Attached: {text_at(part, 'filename')}", time=time)
    return None
