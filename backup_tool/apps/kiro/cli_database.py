"""Handles the format of the older CLI: a row for each chat in `data.sqlite3`, beside the login."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from backup_tool.apps.kiro.layout import CLI_DATABASE, CLI_KEYS, CLI_MIGRATIONS
from backup_tool.apps.kiro.turns import KiroCopy
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.message import ContentIds, Message, ToolCall
from backup_tool.model.mover import Mover
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.refill import refill_by_position
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, Text, row_digest
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.cells import bytes_in, instant_in, text_in
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import as_text, list_at, object_at, objects_at, text_at, value_at
from backup_tool.toolkit.table_target import Template, open_target
from backup_tool.toolkit.unread import unknown_message


def find(tree: Tree) -> Iterator["ConversationRow"]:
    if CLI_DATABASE not in tree.files:
        return
    with suppress(Unreadable), tree.database(CLI_DATABASE) as connection:
        for name, key in CLI_KEYS.items():
            table = Table(connection, name)
            if not {*key, "value"} <= {*table.columns}:
                continue
            for row in table.select():
                if chat_id := _id_of(row):
                    match = {column: row[column] for column in key}
                    yield ConversationRow(tree, CLI_DATABASE, chat_id, name, match, row_digest(row))


@dataclass(frozen=True)
class ConversationRow(KiroCopy):
    """A chat's row, whose key is its project and whose value is the whole chat as JSON."""

    table: str
    match: Row
    digest: str

    @property
    def place(self) -> str:
        return f"{super().place}/{self.table}/{self.project}"

    @property
    def project(self) -> str:
        return str(self.match["key"])

    @cached_property
    def row(self) -> Row:
        """The row, which is empty if there is none. Raises `Unreadable`."""
        if self.path not in self.tree.files:
            return {}
        with self.tree.database(self.path) as connection:
            return Table(connection, self.table).get(self.match) or {}

    def state(self, links: Sequence[str]) -> object:
        return self.digest

    def examine(self) -> Chat:
        value = _value_of(self.row)
        tally, ids = self._tally_turns(_messages(value))
        chat = self._describe(tally, ids, {"row": None if "history" in value else "its row cannot be read"})
        return replace(
            chat,
            project=self.project,
            created=instant_in(self.row, "created_at") or chat.created,
            updated=instant_in(self.row, "updated_at") or chat.updated,
        )

    def messages(self) -> Iterator[Message]:
        return _messages(_value_of(self.row))

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if into.row and _id_of(into.row) not in ("", self.id):
            job.give_up("this version of the CLI keeps one chat per folder, and a newer one has replaced it")
            return True
        mode = self._mode_for(into) if into.row and not job.overwrite else Mode.REPLACE
        if mode.replaces:
            self._put_row(into, job)
        return mode is not Mode.DIVERGED

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        if "conversation_id" not in beside.match or not beside.row or self.chat.damage:
            return False  # the first table keeps one chat for each folder
        match = {**beside.match, "conversation_id": Text.of(alias.id)}
        value = Text(jsontext.dumps(_value_of(self.row) | {"conversation_id": alias.id}))
        row = {name: self.row.get(name, cell) for name, cell in beside.row.items()} | match | {"value": value}
        job.draft.database(beside.tree, self.path).edits.put(beside.table, match, row, job.owner)
        return True

    def refill(self, into: Self, job: RestoreJob) -> bool:
        value = _value_of(into.row)
        history = refill_by_position(list_at(value, "history"), list_at(_value_of(self.row), "history"))
        if history == list_at(value, "history") or _id_of(into.row) != self.id:
            return False
        row = {**into.row, "value": Text(jsontext.dumps(value | {"history": history}))}
        job.draft.database(into.tree, self.path).edits.put(self.table, into.match, row, job.owner)
        return True

    def relink(self, mover: Mover, owner: str) -> None:
        if not (key := mover.cells(self.match, "key")):
            return
        match, edits = {**self.match, **key}, mover.draft.database(self.tree, self.path).edits
        planned = len(edits)
        if not replace(self, match=match).row:
            edits.put(self.table, match, {**self.row, **key}, owner)
        if len(edits) > planned:  # otherwise the row is taken, on disk or by another chat in this plan
            edits.delete(self.table, self.match, owner)
        else:
            mover.draft.decide(owner, "conflict", "the new folder already has a chat in its place")

    def _mode_for(self, live: Self) -> Mode:
        if live.chat.damage:  # only its bytes can tell
            is_cut_short = bytes_in(self.row, "value").startswith(bytes_in(live.row, "value"))
            return Mode.REPLACE if is_cut_short else Mode.DIVERGED
        if self.outline.messages <= live.outline.messages:
            return Mode.FILL
        # Unlike those in the outline, these ids also depend on what tools were given and returned.
        then, now = (Outline.of(message.id for message in copy.messages()) for copy in (self, live))
        return Mode.between(then, now)

    def _put_row(self, into: Self, job: RestoreJob) -> None:
        with self.tree.database(self.path) as connection:
            template = Template.of(connection, CLI_MIGRATIONS)
        with open_target(into.tree, self.path, self.table, job.draft, template) as target:
            row = target.table.fit(self.row)
            if not row or target.table.required_columns - row.keys():
                job.give_up("the CLI's database no longer has its table")
                return
        edits = job.draft.database(into.tree, self.path).edits
        if not row.items() <= into.row.items():
            edits.copy(self.table, into.match, row, self.tree.files[self.path], job.owner)


def _value_of(row: Row) -> Json:
    return jsontext.parse_object(bytes_in(row, "value")) or {}


def _id_of(row: Row) -> str:
    return text_in(row, "conversation_id") or text_at(_value_of(row), "conversation_id")


def _messages(conversation: Json) -> Iterator[Message]:
    ids = ContentIds()
    for position, turn in enumerate(list_at(conversation, "history")):
        is_pair = isinstance(turn, list) and len(turn) == 2
        user, assistant = turn if is_pair else (value_at(turn, "user"), value_at(turn, "assistant"))
        time = parse_instant(value_at(user, "timestamp"))
        for side, read in ((object_at(user, "content"), _request), (object_at(assistant), _reply)):
            if message := read(side):
                content = (message.text, *(call.input + call.output for call in message.tools))
                slot = f"{position} {time} {message.role}"
                yield replace(message, id=ids.next(message.role, *content), time=time, slot=slot)
            else:
                yield from filter(None, (unknown_message(v, kind, time=time) for kind, v in side.items()))


def _request(content: Json) -> Message | None:
    for kind in content.values():
        if prompt := text_at(kind, "prompt"):
            return Message("", "user", prompt)
        if results := objects_at(kind, "tool_use_results"):
            calls = (ToolCall("", output=as_text(result.get("content"))) for result in results)
            return Message("", "tool", tools=tuple(calls))
    return None


def _reply(assistant: Json) -> Message | None:
    reply = object_at(assistant, "Response") or object_at(assistant, "ToolUse")
    tools = (
        ToolCall(text_at(use, "name"), as_text(use.get("args"))) for use in objects_at(reply, "tool_uses")
    )
    return Message("", "assistant", text_at(reply, "content"), tools=tuple(tools)) if reply else None
