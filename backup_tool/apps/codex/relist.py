"""Plans the rows that make Codex list a chat, and those that its window displays the chat from."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cache, cached_property, partial

import apsw

from backup_tool.apps.codex.home import ARCHIVE, Home, Rollout
from backup_tool.apps.codex.index import GROUPINGS, MIGRATIONS, NAMES, OWNED, STATE, THREADS, Index
from backup_tool.apps.codex.thread import Thread
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Table, Text
from backup_tool.toolkit.fields import as_text, text_at
from backup_tool.toolkit.json_list import ListShape
from backup_tool.toolkit.table_target import open_database

HISTORY, PROGRESS = "thread_history", "thread_history_projection_state"
# Deleting a row of the last one fires a trigger that empties the first.
HISTORY_TABLES = ("thread_realtime_items", "thread_items", "thread_turns", PROGRESS)
_NAMES_SHAPE = ListShape(id_field="id", is_log=True)
_FILLED_BY_TRIGGERS = ("created_at_ms", "updated_at_ms", "recency_at", "recency_at_ms")


class _DatabasePair:
    """One database as it was saved and as it is. Where there is none now, one is planned like the saved."""

    def __init__(self, name: str, saved: Home, live: Home, draft: Draft, stack: ExitStack) -> None:
        self._draft, self._tree = draft, live.databases
        saved_path = saved.database(name) or ""
        self._path = live.database(name) or saved_path
        then = now = stack.enter_context(closing(apsw.Connection(":memory:")))
        self._source = schema = None
        if _is_usable(saved.databases, saved_path):
            then = stack.enter_context(saved.databases.database(saved_path))
            self._source, schema = saved.databases.files[saved_path], Schema.of(then)
        if _is_usable(self._tree, self._path):
            now = stack.enter_context(open_database(self._tree, self._path, draft, schema))
        self.saved, self.live = cache(partial(Table, then)), cache(partial(Table, now))
        """A table by its name. It has no columns if its database cannot be used."""
        if schema and draft.is_planned_with(schema):  # Codex would skip the migrations of any other
            self.fill(MIGRATIONS, {}, None)

    @property
    def edits(self) -> RowEdits:
        return self._draft.database(self._tree, self._path).edits

    def accepts(self, table: str) -> bool:
        target, columns = self.live(table), set(self.saved(table).columns)
        return bool(target.unique_columns) and {*target.required_columns, *target.unique_columns} <= columns

    def fill(
        self, table: str, match: Row, owner: str | None, *, replace: bool = False, shared: bool = False
    ) -> None:
        """Copy the matching rows that are missing, and with `replace` those that differ."""
        target = self.live(table)
        for found in self.saved(table).find(match) if self._source and self.accepts(table) else ():
            assert self._source
            row = target.fit(found)
            present = target.get(key := target.key_of(row))
            if present is None or (replace and any(present[column] != row[column] for column in row)):
                self.edits.copy(table, key, row, self._source, owner, shared=shared)


def _is_usable(tree: Tree, path: str) -> bool:
    return bool(path) and tree.knows(path) and path not in tree.corrupt


class Relister:
    def __init__(self, saved: Home, live: Home, draft: Draft, stack: ExitStack) -> None:
        self._saved_home, self._home, self._draft = saved, live, draft
        self._saved_index, self.index = Index(saved), Index(live)
        self._state = _DatabasePair(STATE, saved, live, draft, stack)
        self._history = _DatabasePair(HISTORY, saved, live, draft, stack)

    def plan_row(self, chat: Chat, thread: Thread, thread_id: str, path: str, name: str = "") -> None:
        """List the saved `chat` as `thread_id`, going on in `path`."""
        threads, match = self._state.live(THREADS), {"id": Text.of(thread_id)}
        name = name or self._saved_index.name(chat.id)
        self._plan_name_record(chat.id, thread_id, name)
        if not threads.columns:
            if self._home.database(STATE):
                self._draft.note("Codex's index cannot be written, so it may not list restored chats yet.")
            return
        present, saved = threads.get(match), self._state.saved(THREADS).get({"id": Text.of(chat.id)})
        # A legacy chat keeps its name in the log of names alone.
        wants_name = name and not (present and present.get("name"))
        is_legacy = saved and not saved.get("name") and str(saved.get("history_mode")) == "legacy"
        wanted: Row = (
            {"name": Text.of(name)} if wants_name and not (is_legacy and thread_id == chat.id) else {}
        )
        if not self.index.lists(thread_id, path, path.startswith(ARCHIVE)):
            wanted = {**wanted, **self._place(path, present or saved or {}, chat)}
        if present is None:
            wanted = {**_from_rollout(chat, thread), **_without_blanks(saved or {}), **match, **wanted}
            if threads.required_columns - wanted.keys():
                self._draft.note("Codex's index has a new layout. `codex resume ID` lists a chat again.")
                return
            self._plan_related_rows(wanted, chat.id, thread_id)
        if row := threads.fit(wanted):
            self._state.edits.put(THREADS, match, row, thread_id)

    def plan_history(self, rollout: Rollout, owner: str, *, is_written: bool, as_saved: bool = True) -> None:
        """The rows point into a rollout by byte, so they are the saved file's own or none at all."""
        history, match = self._history, {"thread_id": Text.of(rollout.id)}
        if not is_written and history.live(PROGRESS).get(match):
            return
        offset = (history.saved(PROGRESS).get(match) or {}).get("next_rollout_byte_offset")
        # A snapshot of a running Codex can hold rows that are ahead of its copy of the file.
        fits = as_saved and isinstance(offset, int) and (rollout.is_compressed or offset <= rollout.file.size)
        fits = fits and all(history.accepts(name) for name in HISTORY_TABLES if history.saved(name).columns)
        for name in HISTORY_TABLES if fits or is_written else ():
            table, saved = history.live(name), history.saved(name)
            for key in map(table.key_of, table.find(match)):
                if not (fits and saved.get(key)):
                    history.edits.delete(name, key, owner)
            if fits:
                history.fill(name, match, owner, replace=True)

    def _place(self, path: str, row: Row, chat: Chat) -> Row:
        home, is_archived = self._home_as_codex_sees_it, path.startswith(ARCHIVE)
        separator = "\\" if "\\" in home and not home.startswith("/") else "/"
        return {
            "rollout_path": Text.of(separator.join([home, *path.split("/")])),
            "archived": int(is_archived),
            "archived_at": (row.get("archived_at") or (chat.updated or 0) // 1000) if is_archived else None,
        }

    @cached_property
    def _home_as_codex_sees_it(self) -> str:
        """A home that is only mounted here keeps the spelling that its own Codex uses."""
        root = self._home.tree.root
        if root.other_home is not None:
            if spelling := next(_spellings(self.index), None):
                return spelling
            spelling = next(_spellings(self._saved_index), None)
            is_same_place = self._saved_home.tree.root.path == root.path
            if spelling and is_same_place:
                return spelling
        return str(root.path)

    def _plan_related_rows(self, row: Row, saved_id: str, thread_id: str) -> None:
        for key, tables in GROUPINGS.items():
            for table, column in tables.items() if row.get(key) else ():
                self._state.fill(table, {column: row[key]}, thread_id, shared=True)
        for table, column in OWNED.items() if saved_id == thread_id else ():
            self._state.fill(table, {column: Text.of(thread_id)}, thread_id)

    def _plan_name_record(self, saved_id: str, thread_id: str, name: str) -> None:
        record = self._saved_index.name_records.get(saved_id)
        is_needed = name and thread_id not in self.index.name_records
        if record and is_needed and (names := self._draft.file_list(self._home.tree, NAMES, _NAMES_SHAPE)):
            names.set(thread_id, record | {"id": thread_id, "thread_name": name}, thread_id)


def _spellings(index: Index) -> Iterator[str]:
    """The newest first."""
    return filter(None, (entry.place[0] for entry in reversed((index.entries or {}).values())))


def _without_blanks(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if cell or name not in _FILLED_BY_TRIGGERS}


def _from_rollout(chat: Chat, thread: Thread) -> Row:
    """What Codex needs of a row, for a chat that no snapshot has one for."""
    meta, preview = thread.meta, chat.title or chat.id  # its lists skip an empty preview
    texts = {
        "source": as_text(meta.get("source")) or "cli",
        "model_provider": text_at(meta, "model_provider") or "openai",
        "cwd": chat.project or "",
        "history_mode": text_at(meta, "history_mode") or "legacy",
        "sandbox_policy": '{"type":"read-only"}',
        "approval_mode": "on-request",
        **dict.fromkeys(("title", "preview", "first_user_message"), preview),
    }
    created = (chat.created or 0) // 1000
    times = {"created_at": created, "updated_at": (chat.updated or 0) // 1000 or created}
    return {**{name: Text(text.encode("utf-8", "replace")) for name, text in texts.items()}, **times}
