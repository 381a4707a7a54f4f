"""Codex's list of chats. A rollout is hidden until a row in `threads` gives its absolute path."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from backup_tool.apps.codex.home import Home, Rollout, rollout_id_in
from backup_tool.errors import Unreadable
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit import jsonl
from backup_tool.toolkit.fields import text_at

STATE, THREADS, MIGRATIONS = "state", "threads", "_sqlx_migrations"
NAMES = "session_index.jsonl"
OWNED = {
    "thread_spawn_edges": "child_thread_id",
    "thread_dynamic_tools": "thread_id",
    "thread_attachments": "thread_id",
    "thread_read_receipts": "thread_id",
}
"""The other tables with rows of a chat, and the column that names it."""
GROUPINGS = {
    "thread_section_id": {"thread_sections": "id"},
    "project_id": {"projects": "id", "project_roots": "project_id"},
}
"""For each foreign key of `threads`, the tables and columns that it leads to."""
STORED_TABLES = (THREADS, MIGRATIONS, "backfill_state", *OWNED, *(t for g in GROUPINGS.values() for t in g))

_PLACE = re.compile(r"(.*)[/\\]((?:archived_)?sessions[/\\].*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Entry:
    rollout_path: str
    archived: bool
    name: str

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls(str(row.get("rollout_path") or ""), bool(row.get("archived")), str(row.get("name") or ""))

    @property
    def place(self) -> tuple[str, str]:
        """The Codex home as the row spells it, and the path below that."""
        match = _PLACE.fullmatch(self.rollout_path)
        return (match[1], match[2].replace("\\", "/").removesuffix(".zst")) if match else ("", "")


class Index:
    def __init__(self, home: Home) -> None:
        self._home, self._is_home = home, dict[str, bool]()

    @cached_property
    def entries(self) -> dict[str, Entry] | None:
        """By chat id, in the order of writing. None if there is no database, or none that reads."""
        if path := self._home.database(STATE):
            with suppress(Unreadable), self._home.databases.database(path) as connection:
                table = Table(connection, THREADS)
                if {"id", "rollout_path"} <= set(table.columns):
                    return {str(row["id"]): Entry.of(row) for row in table.select()}
        return None

    @cached_property
    def name_records(self) -> dict[str, Json]:
        if NAMES in self._home.tree.files:
            with suppress(Unreadable), self._home.tree.open(NAMES) as stream:
                return {text_at(record, "id"): record for record in jsonl.Records(stream)}
        return {}

    def entry(self, thread_id: str) -> Entry | None:
        return (self.entries or {}).get(thread_id)

    def name(self, thread_id: str) -> str:
        entry = self.entry(thread_id)
        return (entry and entry.name) or text_at(self.name_records.get(thread_id), "thread_name")

    def current(self, thread_id: str) -> Rollout:
        """The rollout that a chat goes on in."""
        entry, rollouts = self.entry(thread_id), self._home.threads[thread_id]
        named = entry and rollout_id_in(entry.rollout_path)
        return next((rollout for rollout in rollouts if rollout.id == named), rollouts[-1])

    def lists(self, thread_id: str, path: str, archived: bool) -> bool | None:
        if self.entries is None:
            return None
        entry = self.entry(thread_id)
        if entry is None or (entry.place[1], entry.archived) != (path, archived):
            return False
        # How Codex sees a home that is only mounted here cannot be known.
        return self._home.tree.root.other_home is not None or self.is_this_home(entry.place[0])

    def is_this_home(self, spelling: str) -> bool:
        if spelling not in self._is_home:
            paths = (spelling.removeprefix("\\\\?\\").replace("\0", ""), self._home.tree.root.path)
            self._is_home[spelling] = len({os.path.normcase(os.path.realpath(path)) for path in paths}) == 1
        return self._is_home[spelling]


def groupings_in_use(home: Home, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    if path := home.database(STATE):
        with home.databases.database(path) as connection:
            for chat_id in chat_ids:
                row = Table(connection, THREADS).get({"id": Text.of(chat_id)}) or {}
                for key, tables in GROUPINGS.items():
                    for name, column in tables.items() if row.get(key) else ():
                        table = Table(connection, name)
                        yield from ((name, table.key_of(found)) for found in table.find({column: row[key]}))
