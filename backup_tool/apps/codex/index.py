"""Reads Codex's list of chats. A rollout is hidden until a row in `threads` gives its absolute path."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Self

from backup_tool.apps.codex.home import ARCHIVE, CodexHome, Rollout, homes, rollout_id_in
from backup_tool.apps.codex.layout import GROUPINGS, NAMES, STATE, THREADS
from backup_tool.errors import Unreadable
from backup_tool.model.json_list import ListShape
from backup_tool.model.places import without_verbatim
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.toolkit.cells import text_in
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.list_file import ListEntries

NAMES_SHAPE = ListShape(id_field="id", is_log=True)


_ROLLOUT_PATH = re.compile(r"(.*)[/\\]((?:archived_)?sessions[/\\].*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class ThreadEntry:
    """What a row of `threads` says about where a chat is and what it is called."""

    rollout_id: str
    home: str
    """The Codex folder, as the row spells it."""
    path: str
    archived: bool
    name: str
    provider: str
    source: str
    has_preview: bool
    """Codex lists no row whose preview is empty. Early versions have none."""

    @classmethod
    def of(cls, row: Row) -> Self:
        location, home, path = str(row.get("rollout_path") or ""), "", ""
        if match := _ROLLOUT_PATH.fullmatch(location):
            home, path = match[1], match[2].replace("\\", "/").removesuffix(".zst")
        name, provider, source = (text_in(row, column) for column in ("name", "model_provider", "source"))
        archived, has_preview = bool(row.get("archived")), bool(row.get("preview", True))
        return cls(rollout_id_in(location), home, path, archived, name, provider, source, has_preview)


class ThreadIndex:
    """The table `threads` of one home, together with its log of chat names."""

    def __init__(self, home: CodexHome) -> None:
        self._home, self.names = home, ListEntries(home.tree, NAMES, NAMES_SHAPE)
        self._is_this_home = cache(partial(_is_same_folder, home.tree.root.path))

    @cached_property
    def entries(self) -> dict[str, ThreadEntry] | None:
        """The entries by chat id, oldest first. None if there is no readable database."""
        if path := self._home.database(STATE):
            with suppress(Unreadable), self._home.databases.database(path) as connection:
                table = Table(connection, THREADS)
                if {"id", "rollout_path"} <= set(table.columns):
                    return {str(row["id"]): ThreadEntry.of(row) for row in table.select()}
        return None

    def name(self, thread_id: str) -> str:
        if (entry := self._entry(thread_id)) and entry.name:
            return entry.name
        return text_at(self.names.get(thread_id), "thread_name")

    def current(self, thread_id: str) -> Rollout:
        """Return the rollout to which Codex adds a chat's next turn."""
        entry, rollouts = self._entry(thread_id), self._home.threads[thread_id]
        return next((each for each in rollouts if entry and each.id == entry.rollout_id), rollouts[-1])

    def lists(self, thread_id: str, path: str) -> bool | None:
        """Say whether a chat's row points to this file. The answer is None if the index cannot be read."""
        if self.entries is None:
            return None
        entry = self._entry(thread_id)
        if entry is None or entry.path != path or entry.archived != path.startswith(ARCHIVE):
            return False
        if not entry.has_preview and "subagent" not in entry.source:
            return False
        # There is no telling how Codex spells a home that is only mounted here.
        return self._home.tree.root.other_home is not None or self._is_this_home(entry.home)

    def newest_spelling_of_home(self) -> str | None:
        return next((entry.home for entry in reversed((self.entries or {}).values()) if entry.home), None)

    def _entry(self, thread_id: str) -> ThreadEntry | None:
        return (self.entries or {}).get(thread_id)


def _is_same_folder(folder: Path, spelling: str) -> bool:
    paths = (without_verbatim(spelling).replace("\0", ""), folder)
    named, actual = (os.path.normcase(os.path.realpath(path)) for path in paths)
    return named == actual


def groupings_of(thread: Row) -> list[tuple[str, Row]]:
    """Return the table and the match for the rows of the section and the project that a chat is in."""
    return [(table, {column: thread[key]}) for key, table, column in GROUPINGS if thread.get(key)]


def groupings_in_use(view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    """Yield the table and the key of each row that these chats share with others."""
    for home in homes(view):
        if path := home.database(STATE):
            with home.databases.database(path) as connection:
                for chat_id in chat_ids:
                    thread = Table(connection, THREADS).get({"id": Text.of(chat_id)}) or {}
                    for name, match in groupings_of(thread):
                        table = Table(connection, name)
                        yield from ((name, table.key_of(row)) for row in table.find(match))


def names_own_folder(tree: Tree) -> bool:
    return bool(CodexHome(tree, tree).database(STATE))
