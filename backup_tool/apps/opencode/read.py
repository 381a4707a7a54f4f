"""Lists the sessions in a data folder, each once, from the place where the app would read it.

A session is read again when its rows change. A fork is a full copy with no link to its origin, so it is a
chat of its own.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import apsw
from xxhash import xxh3_64, xxh3_64_hexdigest

from backup_tool.apps.opencode import json_files, layout
from backup_tool.apps.opencode.database import SessionDatabase, databases_in, main_database
from backup_tool.apps.opencode.json_files import SessionFiles
from backup_tool.apps.opencode.layout import is_in_files
from backup_tool.apps.opencode.records import SessionTranscript
from backup_tool.apps.opencode.session_copy import as_in_the_original
from backup_tool.apps.opencode.tables import PROJECT, V1_MESSAGE, V1_PART, V1_SESSION, V2_MESSAGE, V2_PART
from backup_tool.apps.opencode.version1 import V1Rows
from backup_tool.apps.opencode.version2 import V2Rows
from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.message import Message, Tally, as_title
from backup_tool.model.outline import Outline
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.sqlite.errors import describe
from backup_tool.sqlite.rows import Row, Text, row_digest
from backup_tool.sqlite.salvage import UNREADABLE
from backup_tool.toolkit.cells import instant_in, text_in

_TOTALS = "SELECT count(*), total(time_updated), total(octet_length(data)) FROM {} WHERE session_id = ?"
_DATA = "SELECT CAST(data AS BLOB) FROM {} WHERE session_id = ? AND data NOT NULL"
HASHED_BELOW = 64 << 20
"""In a larger database, only a full snapshot or `lost --deep` notices an edit that keeps size and time."""


class SessionReader(ChatReader):
    """Reads the sessions of OpenCode 1 and 2, and of apps that are built on it."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for tree in view:
            yield from _Folder(tree, reading).chats()

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        with _transcript(view, chat) as transcript:
            yield from transcript.messages()

    def tally(self, view: View, chat: Chat) -> Tally:
        with _transcript(view, chat) as transcript:
            tally = as_in_the_original(transcript.tally(), chat.id)
        if not (chat.outline.has_sizes or is_in_files(chat)):
            with tree_of(view, chat.store).database(chat.store.path) as connection:
                if SessionDatabase(connection).has_v1_tables:
                    V1Rows(connection, chat.id).add_every_part(tally)
        return tally


@contextmanager
def _transcript(view: View, chat: Chat) -> Iterator[SessionTranscript]:
    tree = tree_of(view, chat.store)
    if is_in_files(chat):
        yield SessionFiles(tree, chat.store.path)
    else:
        with tree.database(chat.store.path) as connection:
            yield SessionDatabase(connection).transcript(chat.id)


class _Folder:
    """Lists the sessions of one data folder, and reports the stores that have content beyond those."""

    def __init__(self, tree: Tree, reading: Reading) -> None:
        self.tree, self.reading = tree, reading
        self.main = main_database(tree)
        self._in_main: set[str] = set()

    def chats(self) -> list[Chat]:
        """Return each chat once. A second database must not hide a loss, so it wins only with later work."""
        tree, chats = self.tree, dict[str, Chat]()
        for path in databases_in(tree):
            with suppress(Unreadable), tree.database(path) as connection:
                for chat in _DatabaseReader(self, path, SessionDatabase(connection)).chats():
                    first = chats.setdefault(chat.id, chat)
                    if first.listed and not first.remnant and (chat.updated or 0) > (first.updated or 0):
                        chats[chat.id] = chat
            if path == self.main:
                self._in_main.update(chats)
        return [*chats.values(), *self._chats_in_files(already_found=chats)]

    def report(self, path: str) -> None:
        self.reading.not_understood.append(str(self.tree.root.path / path))

    def is_in_main(self, path: str, chat_id: str) -> bool:
        return path == self.main or chat_id in self._in_main or not self.tree.knows(self.main)

    def describe(
        self, path: str, session: Row, transcript: SessionTranscript, needs: Mapping[str, bool]
    ) -> Chat:
        """Read a session. `needs` says whether each needed piece is there. Outlines store the names."""
        chat_id = text_in(session, "id")
        tally = as_in_the_original(transcript.tally(), chat_id)
        parent = text_in(session, "parent_id") or None
        lacking = [name for name, is_there in needs.items() if not is_there]
        damage = f"it lacks its {lacking[0]}" if lacking else None
        if transcript.broken:
            damage = f"{len(transcript.broken)} of its rows cannot be read"
        # To have been in the main database and to be there no longer is a loss.
        if not self.is_in_main(path, chat_id):
            lacking.append(self.main)
        parts = {*needs, self.main}.difference(lacking)
        outline = Outline.of(tally.ids, (), parts, [*lacking, *transcript.broken], tally=tally)
        return replace(
            self.tree.chat(path, chat_id, tally, outline),
            title=as_title(text_in(session, "title")) or tally.first_prompt,
            project=text_in(session, "directory") or None,
            created=instant_in(session, "time_created") or tally.first_time,
            updated=instant_in(session, "time_updated") or tally.last_time,
            parent=parent,
            relation="subagent" if parent else None,
            archived=bool(session.get("time_archived")),
            place=text_in(session, "directory"),
            damage=damage,
            has_unread_content=not transcript.is_understood,
        )

    def _chats_in_files(self, already_found: Container[str]) -> Iterator[Chat]:
        """Yield the other sessions in `storage/`. Once there is a database, the app no longer reads them."""
        tree = self.tree
        is_remnant = bool(databases_in(tree)) or not tree.knows(self.main)
        if json_files.has_stray_files(tree):
            self.report(layout.STORAGE)
        for files in SessionFiles.find(tree):
            if files.id in already_found or not all(map(tree.knows, (files.path, *files.folders))):
                continue
            marks = [(path, tree.files[path].mark) for path in files.paths]
            fingerprint = _fingerprint(tree.root.key, is_remnant, marks)
            if (chat := self.reading.unchanged(files.id, fingerprint)) is None:
                session = files.session or {"id": Text.of(files.id)}
                needs = {"entry in storage/session": files.session is not None}
                chat = self.describe(files.path, session, files, needs)
                listed = bool(files.session) and not is_remnant
                chat = replace(chat, listed=listed, remnant=is_remnant, fingerprint=fingerprint)
            if chat.messages or chat.damage:
                yield chat
            elif chat.has_unread_content:
                self.report(layout.STORAGE)


class _DatabaseReader:
    """Lists the sessions of one database."""

    def __init__(self, folder: _Folder, path: str, database: SessionDatabase) -> None:
        self._folder, self._path, self._database = folder, path, database
        self._projects = self._values(PROJECT, "id")

    def chats(self) -> Iterator[Chat]:
        tree, database = self._folder.tree, self._database
        if tree.files[self._path].size and not self._has_known_layout():
            self._folder.report(self._path)
        ids = self._values(V1_MESSAGE, "session_id") if database.has_v1_tables else set()
        if database.has_v2_tables:
            ids |= self._values(V2_MESSAGE, "session_id")
        if not (self._values(V1_PART, "session_id") | self._values(V2_PART, "session_id")) <= ids:
            self._folder.report(self._path)  # parts without a message
        if database.has_v1_tables or database.has_v2_tables:
            ids |= self._values(database.sessions.name, "id")  # in case the index of its messages is broken
        for name in sorted(ids):
            try:
                chat = self._chat(name.decode("utf-8", "replace"))
            except UNREADABLE as error:  # a bad page costs the chats that are on it
                tree.corrupt.setdefault(self._path, describe(error))
                continue
            if chat and (chat.messages or chat.damage):
                yield chat
            elif chat and chat.has_unread_content:
                self._folder.report(self._path)

    def _has_known_layout(self) -> bool:
        database = self._database
        v2_is_readable = database.has_v2_tables or database.table(V2_MESSAGE).is_empty()
        if database.is_version_2:
            return database.has_v2_tables and (database.has_v1_tables or database.table(V1_PART).is_empty())
        return (database.has_v1_tables or database.has_v2_tables) and v2_is_readable

    def _values(self, table: str, column: str) -> set[bytes]:
        """Return a column's distinct values, as far as the first bad page."""
        found, query = set(), f"SELECT CAST({column} AS BLOB) FROM {table} GROUP BY {column}"
        with suppress(*UNREADABLE, apsw.SQLError):
            for (value,) in self._database.connection.execute(query):
                if isinstance(value, bytes):
                    found.add(value)
        return found

    def _chat(self, chat_id: str) -> Chat | None:
        folder, database = self._folder, self._database
        transcript = database.transcript(chat_id)
        if isinstance(transcript, V2Rows):
            if not database.has_rows(V2_MESSAGE, chat_id):
                return None
            row, is_remnant, needs = database.row(database.sessions.name, chat_id), False, transcript.needs()
            content = (V2_MESSAGE, V2_PART) if database.table(V2_PART).columns else (V2_MESSAGE,)
            if database.continued_in_version_1(chat_id):
                folder.report(self._path)
        else:
            if database.is_version_2 and not database.has_v2_tables:
                return None  # its frozen rows would pass for all that is left of it
            row, is_remnant, needs = database.row(V1_SESSION, chat_id), database.is_frozen(chat_id), {}
            content = (V1_MESSAGE, V1_PART)
        # Messages may outlive their session's row.
        session = row or database.row(V1_SESSION, chat_id) or {"id": Text.of(chat_id)}
        listed = row is not None and row.get("project_id") in self._projects and not is_remnant
        sizes = [database.connection.execute(_TOTALS.format(table), [chat_id]).get for table in content]
        store = folder.tree.store(self._path)
        is_in_main, reading = folder.is_in_main(self._path, chat_id), folder.reading
        shape = _fingerprint(store, row_digest(session), listed, is_in_main, sizes, is_remnant, needs)
        known = reading.known.get(chat_id)
        if known and known.fingerprint.startswith(shape) and not self._is_worth_hashing(chat_id):
            return known
        fingerprint = shape + self._hash_of_rows(content, chat_id)
        if known := reading.unchanged(chat_id, fingerprint):
            return known
        chat = replace(folder.describe(self._path, session, transcript, needs), fingerprint=fingerprint)
        return replace(chat, listed=listed, remnant=is_remnant, rewound_at=transcript.rewound_at(session))

    def _is_worth_hashing(self, chat_id: str) -> bool:
        reading, is_small = self._folder.reading, self._folder.tree.files[self._path].size < HASHED_BELOW
        return is_small or (reading.thorough and chat_id not in reading.vouched_for)

    def _hash_of_rows(self, tables: Iterable[str], chat_id: str) -> str:
        digest = xxh3_64()
        for table in tables:
            for (data,) in self._database.connection.execute(_DATA.format(table), [chat_id]):
                digest.update(data)
        return digest.hexdigest()


def _fingerprint(*facts: object) -> str:
    return xxh3_64_hexdigest(ascii(facts).encode())
