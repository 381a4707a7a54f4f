"""Antigravity's three kinds of chat list: a protobuf file, a value in the editor's database, and a table.

All three hold the same protobuf summary of each chat, so an entry can move from one kind to another. An
edit keeps the bytes of all other entries, and of fields that chatbak does not know. Which list the app
believes when two disagree is not known.
"""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from backup_tool.apps.antigravity.formats.summary import Summary
from backup_tool.apps.antigravity.layout import EDITOR_KEY, ID, TABLE
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Table, Text, table_names
from backup_tool.toolkit.cells import bytes_in, text_in
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.protobuf import Record, encode, replaced
from backup_tool.toolkit.table_target import Template, open_target
from backup_tool.toolkit.vscode import ITEMS

MAX_LIST = 64 << 20
"""A list is read whole. An entry takes about a kilobyte."""

_ENTRY = 1  # the field of a protobuf list
_ENTRY_ID, _ENTRY_SUMMARY = 1, 2  # the fields of an entry


@dataclass(frozen=True)
class _Content:
    entries: Mapping[str, Any] = field(default_factory=dict)
    """By chat id: a `Record` in a protobuf list, and a `Row` in the table."""
    unknown_format: str | None = None
    message: Record = field(default_factory=Record)
    """All of a protobuf list."""


_TOO_LARGE = _Content(unknown_format=f"it is over {MAX_LIST >> 20} MiB")


class SummaryList(ABC):
    """One list of chats, which need not exist."""

    def __init__(self, tree: Tree, path: str) -> None:
        self.tree, self.path, self.store = tree, path, tree.store(path)

    @property
    def exists(self) -> bool:
        tree = self.tree
        return self.path in tree.files or self.path in tree.corrupt or not tree.knows(self.path)

    @property
    def unknown_format(self) -> str | None:
        """Why it is taken for a format that chatbak does not know, if it is."""
        return self._content.unknown_format

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        """The entries that can be read, by chat id, even if the app would reject the list as a whole."""
        return {chat_id: self._summary(chat_id) for chat_id in self._content.entries}

    def shows(self, chat_id: str) -> bool | None:
        """Say whether the app shows a chat by this list, or return None if that cannot be told."""
        if self.unknown_format or not self.tree.knows(self.path):
            return None
        return chat_id in self._content.entries and self._content.message.is_whole

    @abstractmethod
    def raw_summary(self, chat_id: str) -> bytes:
        """Return a chat's protobuf summary, which is empty if the list has none."""

    @abstractmethod
    def accepts(self, source: "SummaryList", chat_id: str) -> bool:
        """Say whether an entry for this list can be made from the chat's entry in a saved one."""

    @abstractmethod
    def plan_entries(
        self, sources: Mapping[str, "SummaryList"], made: Mapping[str, bytes], draft: Draft
    ) -> None:
        """Plan to add or replace each chat's entry, from the saved list or the summary given for it."""

    @abstractmethod
    def _read(self) -> _Content: ...

    def _summary(self, chat_id: str) -> Summary:
        return Summary.of_entry(self.raw_summary(chat_id))

    @cached_property
    def _content(self) -> _Content:
        if self.path in self.tree.files:
            with suppress(Unreadable):
                return self._read()
        return _Content()


class ProtobufSummaryList(SummaryList):
    """A list that is one protobuf message. It can be written only once in a plan, and undone only whole."""

    def raw_summary(self, chat_id: str) -> bytes:
        return self._unwrap(self._content.entries.get(chat_id, Record()))

    def accepts(self, source: SummaryList, chat_id: str) -> bool:
        is_of_this_kind = type(source) is type(self)
        return chat_id in source.summaries if is_of_this_kind else bool(source.raw_summary(chat_id))

    def plan_entries(
        self, sources: Mapping[str, SummaryList], made: Mapping[str, bytes], draft: Draft
    ) -> None:
        entries = {chat_id: self._new_entry(chat_id, summary) for chat_id, summary in made.items()}
        for chat_id, source in sources.items():
            if type(source) is type(self):
                entries[chat_id] = source._content.entries[chat_id].data
            else:
                entries[chat_id] = self._new_entry(chat_id, source.raw_summary(chat_id))
        self._plan_list(entries, [*sources.values(), self], draft)

    def plan_summaries(self, summaries: Mapping[str, bytes], draft: Draft) -> None:
        """Plan to give these chats other summaries, or their first ones."""
        entries = {chat_id: self._with_summary(chat_id, summary) for chat_id, summary in summaries.items()}
        if entries:
            self._plan_list(entries, [self], draft)

    def _with_summary(self, chat_id: str, summary: bytes) -> bytes:
        if entry := self._content.entries.get(chat_id):
            return replaced(entry.data, [_ENTRY_SUMMARY], lambda _: self._wrap(summary))
        return self._new_entry(chat_id, summary)

    def _new_entry(self, chat_id: str, summary: bytes) -> bytes:
        return encode(_ENTRY_ID, chat_id.encode()) + encode(_ENTRY_SUMMARY, self._wrap(summary))

    def _plan_list(self, entries: Mapping[str, bytes], sources: Iterable[SummaryList], draft: Draft) -> None:
        """Plan to replace or add these entries. The order of those that are there stays."""
        if not self._content.message.is_whole:
            draft.note(f"{self.tree.root.path / self.path} is damaged. The entries before the damage stay.")
        readable = b"".join(each.wire for each in self._content.message.fields)
        kept = replaced(readable, [_ENTRY], lambda entry: entries.get(_id_of(entry), entry))
        added = (encode(_ENTRY, entry) for key, entry in entries.items() if key not in self._content.entries)
        self._plan_write(b"".join((kept, *added)), next(iter(entries)), sources, draft)

    @abstractmethod
    def _plan_write(self, data: bytes, owner: str, sources: Iterable[SummaryList], draft: Draft) -> None: ...

    def _wrap(self, summary: bytes) -> bytes:
        return summary

    def _unwrap(self, entry: Record) -> bytes:
        return entry.payload(_ENTRY_SUMMARY)


class SummaryFile(ProtobufSummaryList):
    """The list in a `*_summaries_proto.pb` file."""

    def _read(self) -> _Content:
        if self.tree.files[self.path].size > MAX_LIST:
            return _TOO_LARGE
        with self.tree.open(self.path) as stream:
            return _parse(stream.read())

    def _plan_write(self, data: bytes, owner: str, sources: Iterable[SummaryList], draft: Draft) -> None:
        if not self._content.message.is_whole:  # it may have the only title of an encrypted chat
            draft.keep_beside(self.tree, self.path, owner)
        draft.put(self.tree, self.path, Generated.of(data), owner)


class EditorSummaryList(ProtobufSummaryList):
    """The list in the editor's `state.vscdb`. It is in base64, and so is each summary within it."""

    def _read(self) -> _Content:
        with self.tree.database(self.path) as connection:
            table = Table(connection, ITEMS)
            if not {"key", "value"} <= set(table.columns):
                return _Content(unknown_format=f"no table {ITEMS}" if table_names(connection) else None)
            query = f"SELECT octet_length(value) FROM {ITEMS} WHERE key = ?"
            if (connection.execute(query, [EDITOR_KEY]).get or 0) > MAX_LIST:
                return _TOO_LARGE
            data = _from_base64(bytes_in(table.get(key_match(EDITOR_KEY)), "value"))
        return _Content(unknown_format="its list of chats is not base64") if data is None else _parse(data)

    def _plan_write(self, data: bytes, owner: str, sources: Iterable[SummaryList], draft: Draft) -> None:
        saved = next((source for source in sources if isinstance(source, EditorSummaryList)), None)
        template = _template_of(saved, ITEMS) if saved and saved.exists else None
        with open_target(self.tree, self.path, ITEMS, draft, template) as target:
            target.require("key", "value")
            match, value = key_match(EDITOR_KEY), base64.b64encode(data)
            current = target.table.get(match)
            is_blob = current is not None and type(current["value"]) is bytes
            row = target.fit({**match, "value": value if is_blob else Text(value)})
        draft.database(self.tree, self.path).edits.put(ITEMS, match, row, owner)

    def _wrap(self, summary: bytes) -> bytes:
        return encode(1, base64.b64encode(summary))

    def _unwrap(self, entry: Record) -> bytes:
        return _from_base64(entry.payload(_ENTRY_SUMMARY, 1)) or b""


class SummaryTable(SummaryList):
    """The list in `conversation_summaries.db`."""

    def raw_summary(self, chat_id: str) -> bytes:
        return bytes_in(self._content.entries.get(chat_id), "raw_summary")

    def accepts(self, source: SummaryList, chat_id: str) -> bool:
        # A restore never makes a row up, since how the app writes its times is not known for certain.
        # A chat that was saved before the table existed stays `unlisted` until `doctor --fix` adds its row.
        return isinstance(source, SummaryTable) and chat_id in source.summaries

    def plan_entries(
        self, sources: Mapping[str, SummaryList], made: Mapping[str, bytes], draft: Draft
    ) -> None:
        rows = {chat_id: source._content.entries[chat_id] for chat_id, source in sources.items()}
        rows |= {chat_id: Summary.of_entry(entry).as_row(chat_id, entry) for chat_id, entry in made.items()}
        self.plan_rows(rows, draft, _template_of(next(iter(sources.values()), self), TABLE))

    def plan_rows(self, rows: Mapping[str, Row], draft: Draft, if_missing: Template | None = None) -> None:
        """Plan to write each chat's row. Raises `UnknownSchema` if the table needs more than they have."""
        with open_target(self.tree, self.path, TABLE, draft, if_missing) as target:
            target.require(ID)
            for chat_id, row in rows.items():
                draft.database(self.tree, self.path).edits.put(TABLE, {ID: row[ID]}, target.fit(row), chat_id)

    def _summary(self, chat_id: str) -> Summary:
        return Summary.of_row(self._content.entries[chat_id])

    def _read(self) -> _Content:
        with self.tree.database(self.path) as connection:
            table = Table(connection, TABLE)
            if ID not in table.columns and table_names(connection):
                return _Content(unknown_format=f"no column {TABLE}.{ID}")
            return _Content({text_in(row, ID).lower(): row for row in table.select()})


def _parse(data: bytes) -> _Content:
    message = Record(data)
    entries = {_id_of(entry): Record(entry) for entry in message.payloads(_ENTRY)}
    # A list that was cut short still starts with an entry, and one lost in a crash with zeros.
    is_unknown = not message.is_whole and data[0] not in b"\n\0"
    return _Content(entries, "it is not a protobuf list" if is_unknown else None, message)


def _template_of(saved: SummaryList, table: str) -> Template:
    """Return a template with one table. Newer builds keep a search index beside it, which they make."""
    query = """SELECT sql FROM sqlite_schema WHERE tbl_name = ? AND type IN ('table', 'index')
               AND sql NOT NULL ORDER BY type DESC"""
    with saved.tree.database(saved.path) as connection:
        statements = tuple(str(sql) for (sql,) in connection.execute(query, [table]))
        return Template(replace(Schema.of(connection), statements=statements))


def _id_of(entry: bytes) -> str:
    return Record(entry).text(_ENTRY_ID).lower()


def _from_base64(text: bytes) -> bytes | None:
    """Decode as much as there is, if it was cut short. Return None if it is not base64."""
    letters = b"".join(text.split()).rstrip(b"=")
    if len(letters) % 4 == 1:
        letters = letters[:-1]
    try:
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except ValueError:
        return None
