"""Antigravity's lists of chats: a protobuf file, a protobuf value in the editor's database, and a table."""

import base64
import binascii
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from backup_tool.apps.antigravity.summary import Summary
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Table, Text, table_names
from backup_tool.toolkit.cells import bytes_in, text_in
from backup_tool.toolkit.editor_state import ITEMS
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.protobuf import Record, encode, replaced
from backup_tool.toolkit.table_target import open_target, unknown_layout

EDITOR_KEY = "antigravityUnifiedStateSync.trajectorySummaries"

MAX_LIST = 64 << 20
"""A list is read whole. An entry takes about a kilobyte."""

TABLE, ID = "conversation_summaries", "conversation_id"
_ENTRY = 1


class Index(ABC):
    """One list. It may not exist."""

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path, self.store = tree, path, tree.store(path)
        self.objection: str | None = None
        """Once it has been read: why it is taken for a format that chatbak does not know."""

    @property
    def exists(self) -> bool:
        return self.path in self.tree.files or self.path in self.tree.corrupt or self.is_out_of_sight

    @property
    def is_out_of_sight(self) -> bool:
        return not self.tree.knows(self.path)

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        """By chat id. Those that can be read, even if the app would reject the list as a whole."""
        with suppress(Unreadable):
            return self._read() if self.path in self.tree.files else {}
        return {}

    def shows(self, chat_id: str) -> bool | None:
        is_named = chat_id in self.summaries
        return None if self.objection or self.is_out_of_sight else is_named

    def require_known(self) -> None:
        if self.objection:
            raise unknown_layout(self.tree, self.path, self.objection)

    @abstractmethod
    def raw_summary(self, chat_id: str) -> bytes:
        """The protobuf message that all three kinds of list have in common."""

    @abstractmethod
    def plan_entries(self, sources: Mapping[str, "Index"], draft: Draft) -> None:
        """Add or replace each chat's entry, taking it from a saved list. All other entries stay."""

    @abstractmethod
    def accepts(self, source: "Index", chat_id: str) -> bool:
        """Whether an entry for this list can be made from the chat's entry in a saved one."""

    @abstractmethod
    def _read(self) -> dict[str, Summary]: ...


class PackedIndex(Index):
    """A list that is one protobuf message, with a field for each chat."""

    _message = Record()
    _entries: Mapping[str, Record] = {}

    def shows(self, chat_id: str) -> bool | None:
        return super().shows(chat_id) and self._message.is_whole

    def raw_summary(self, chat_id: str) -> bytes:
        return self._unwrap(self._entries[chat_id]) if chat_id in self.summaries else b""

    def accepts(self, source: Index, chat_id: str) -> bool:
        return bool(source.raw_summary(chat_id)) or (
            type(source) is type(self) and chat_id in source.summaries
        )

    def plan_entries(self, sources: Mapping[str, Index], draft: Draft) -> None:
        others = (
            field.wire
            for field in self._message.fields
            if not (
                field.number == _ENTRY and isinstance(field.value, bytes) and _id_of(field.value) in sources
            )
        )
        added = (encode(_ENTRY, self._entry(chat_id, source)) for chat_id, source in sources.items())
        self._plan_list(b"".join((*others, *added)), sources, draft)

    def plan_summaries(self, summaries: Mapping[str, bytes], draft: Draft) -> None:
        """Give these chats other summaries, or their first ones. All else stays, and in its order."""

        def edit(entry: bytes) -> bytes:
            chat_id = _id_of(entry)
            return (
                replaced(entry, [2], lambda _: self._wrap(summaries[chat_id]))
                if chat_id in summaries
                else entry
            )

        new = (chat_id for chat_id in summaries if chat_id not in self.summaries)
        added = [encode(_ENTRY, encode(1, i.encode()) + encode(2, self._wrap(summaries[i]))) for i in new]
        kept = replaced(b"".join(field.wire for field in self._message.fields), [_ENTRY], edit)
        if summaries:
            self._plan_list(b"".join((kept, *added)), dict.fromkeys(summaries, self), draft)

    def _plan_list(self, data: bytes, sources: Mapping[str, Index], draft: Draft) -> None:
        if not self._message.is_whole:
            draft.note(f"{self.tree.root.path / self.path} is damaged. The entries before the damage stay.")
        self._plan_write(data, sources, draft)

    def _entry(self, chat_id: str, source: Index) -> bytes:
        if isinstance(source, type(self)):
            return source._entries[chat_id].data
        return encode(1, chat_id.encode()) + encode(2, self._wrap(source.raw_summary(chat_id)))

    def _read(self) -> dict[str, Summary]:
        data = self._load()
        self._message = Record(data)
        self._entries = {_id_of(entry): Record(entry) for entry in self._message.payloads(_ENTRY)}
        # A list that was cut short still starts with an entry, and one lost in a crash with zeros.
        if not self._message.is_whole and data[0] not in b"\n\0":
            self.objection = "it is not a protobuf list"
        return {chat_id: Summary.of_entry(self._unwrap(entry)) for chat_id, entry in self._entries.items()}

    def _fits_in_memory(self, size: int) -> bool:
        if size > MAX_LIST:
            self.objection = f"it is over {MAX_LIST >> 20} MiB"
        return size <= MAX_LIST

    @abstractmethod
    def _load(self) -> bytes: ...

    @abstractmethod
    def _plan_write(self, data: bytes, sources: Mapping[str, Index], draft: Draft) -> None: ...

    @abstractmethod
    def _wrap(self, summary: bytes) -> bytes: ...

    @abstractmethod
    def _unwrap(self, entry: Record) -> bytes: ...


class FileIndex(PackedIndex):
    def _load(self) -> bytes:
        with self.tree.open(self.path) as stream:
            return stream.read() if self._fits_in_memory(self.tree.files[self.path].size) else b""

    def _plan_write(self, data: bytes, sources: Mapping[str, Index], draft: Draft) -> None:
        owner = next(iter(sources))
        if not self._message.is_whole:  # it may have the only title of an encrypted chat
            draft.keep_beside(self.tree, self.path, owner)
        draft.put(self.tree, self.path, Generated.of(data), owner)

    def _wrap(self, summary: bytes) -> bytes:
        return summary

    def _unwrap(self, entry: Record) -> bytes:
        return entry.payload(2)


class EditorIndex(PackedIndex):
    """The list is in base64, and so is each summary within it."""

    _is_blob = False

    def _load(self) -> bytes:
        with self.tree.database(self.path) as connection:
            table = Table(connection, ITEMS)
            if not {"key", "value"} <= set(table.columns):
                self.objection = f"no table {ITEMS}" if table_names(connection) else None
                return b""
            size = connection.execute(
                f"SELECT octet_length(value) FROM {ITEMS} WHERE key = ?", [EDITOR_KEY]
            ).get
            row = table.get(key_match(EDITOR_KEY)) if self._fits_in_memory(size or 0) else None
        self._is_blob = row is not None and type(row["value"]) is bytes
        data = _from_base64(bytes_in(row, "value"))
        if data is None:
            self.objection = "its list of chats is not base64"
        return data or b""

    def _plan_write(self, data: bytes, sources: Mapping[str, Index], draft: Draft) -> None:
        saved = next((source for source in sources.values() if isinstance(source, EditorIndex)), None)
        schema = _schema_of(saved, ITEMS) if saved and saved.exists else None
        with open_target(self.tree, self.path, ITEMS, draft, schema) as target:
            target.require("key", "value")
            match, value = key_match(EDITOR_KEY), base64.b64encode(data)
            row = target.fit({**match, "value": value if self._is_blob else Text(value)})
        draft.database(self.tree, self.path).edits.put(ITEMS, match, row, next(iter(sources)))

    def _wrap(self, summary: bytes) -> bytes:
        return encode(1, base64.b64encode(summary))

    def _unwrap(self, entry: Record) -> bytes:
        return _from_base64(entry.payload(2, 1)) or b""


class TableIndex(Index):
    _rows: Mapping[str, Row] = {}

    def raw_summary(self, chat_id: str) -> bytes:
        return bytes_in(self._rows[chat_id], "raw_summary") if chat_id in self.summaries else b""

    def accepts(self, source: Index, chat_id: str) -> bool:
        """A restore never makes a row up: how the app writes its times is not known for certain."""
        return isinstance(source, TableIndex) and chat_id in source.summaries

    def plan_entries(self, sources: Mapping[str, Index], draft: Draft) -> None:
        edits, schema = (
            draft.database(self.tree, self.path).edits,
            _schema_of(next(iter(sources.values())), TABLE),
        )
        with open_target(self.tree, self.path, TABLE, draft, schema) as target:
            target.require(ID)
            for chat_id, source in sources.items():
                assert isinstance(source, TableIndex)
                row = source._rows[chat_id]
                edits.put(TABLE, {ID: row[ID]}, target.fit(row), chat_id)

    def plan_rows(self, rows: Mapping[str, Row], draft: Draft) -> None:
        """Add rows that were made up. Raises `UnknownSchema` if the table needs more than they have."""
        with open_target(self.tree, self.path, TABLE, draft) as target:
            for chat_id, row in rows.items():
                draft.database(self.tree, self.path).edits.put(TABLE, {ID: row[ID]}, target.fit(row), chat_id)

    def _read(self) -> dict[str, Summary]:
        with self.tree.database(self.path) as connection:
            table = Table(connection, TABLE)
            if ID not in table.columns and table_names(connection):
                self.objection = f"no column {TABLE}.{ID}"
            self._rows = {text_in(row, ID).lower(): row for row in table.select()}
        return {chat_id: Summary.of_row(row) for chat_id, row in self._rows.items()}


def _schema_of(saved: Index, table: str) -> Schema:
    """Of that table alone. Newer builds keep a search index beside it, which is theirs to make."""
    with saved.tree.database(saved.path) as connection:
        query = (
            "SELECT sql FROM sqlite_schema WHERE tbl_name = ? AND type IN ('table', 'index') AND sql NOT NULL"
        )
        statements = tuple(str(sql) for (sql,) in connection.execute(f"{query} ORDER BY type DESC", [table]))
        return replace(Schema.of(connection), statements=statements)


def _id_of(entry: bytes) -> str:
    return Record(entry).text(1).lower()


def _from_base64(text: bytes) -> bytes | None:
    """As much as there is, if it was cut short."""
    letters = b"".join(text.split()).rstrip(b"=")
    letters = letters[:-1] if len(letters) % 4 == 1 else letters
    try:
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except binascii.Error:
        return None
