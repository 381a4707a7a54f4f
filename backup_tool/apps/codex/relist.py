"""Plans the database rows that make Codex list a restored chat and display its turns."""

from contextlib import ExitStack, closing
from functools import cache, cached_property, partial

import apsw

from backup_tool.apps.codex import index, layout
from backup_tool.apps.codex.home import ARCHIVE, CodexHome, Rollout
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.places import as_verbatim
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, text_at
from backup_tool.toolkit.table_target import Template, open_database

_FILLED_BY_TRIGGERS = ("created_at_ms", "updated_at_ms", "recency_at", "recency_at_ms")


class _DatabasePair:
    """One database as it was saved and as it is now. If it is gone, one like the saved one is planned."""

    def __init__(self, name: str, saved: CodexHome, live: CodexHome, draft: Draft, stack: ExitStack) -> None:
        self._draft, self._tree = draft, live.databases
        saved_path = saved.database(name) or ""
        self._path = live.database(name) or saved_path
        then = now = stack.enter_context(closing(apsw.Connection(":memory:")))
        self._source = template = None
        if _is_usable(saved.databases, saved_path):
            then = stack.enter_context(saved.databases.database(saved_path))
            self._source, template = saved.databases.files[saved_path], Template.of(then, layout.MIGRATIONS)
        if _is_usable(self._tree, self._path):
            now = stack.enter_context(open_database(self._tree, self._path, draft, template))
        self.saved, self.live = cache(partial(Table, then)), cache(partial(Table, now))
        """These return a table by its name. It has no columns if its database cannot be used."""

    @property
    def edits(self) -> RowEdits:
        return self._draft.database(self._tree, self._path).edits

    def accepts(self, table: str) -> bool:
        """Say whether the saved table has every column that the live one needs."""
        target, columns = self.live(table), set(self.saved(table).columns)
        return bool(target.unique_columns) and {*target.required_columns, *target.unique_columns} <= columns

    def copy_rows(
        self, table: str, match: Row, owner: str, *, replace: bool = False, shared: bool = False
    ) -> None:
        """Copy the matching rows that are missing, and with `replace` those that differ."""
        if self._source is None or not self.accepts(table):
            return
        target = self.live(table)
        for row in map(target.fit, self.saved(table).find(match)):
            present = target.get(key := target.key_of(row))
            if present is None or (replace and not row.items() <= present.items()):
                self.edits.copy(table, key, row, self._source, owner, shared=shared)


class IndexPlanner:
    """Plans the edits to one home's index and history databases, from those in a snapshot."""

    def __init__(self, saved: CodexHome, live: CodexHome, draft: Draft, stack: ExitStack) -> None:
        self._saved_home, self._home, self._draft = saved, live, draft
        self._saved_index, self.live_index = index.ThreadIndex(saved), index.ThreadIndex(live)
        self._state = _DatabasePair(layout.STATE, saved, live, draft, stack)
        self._history = _DatabasePair(layout.HISTORY, saved, live, draft, stack)

    def plan_row(self, chat: Chat, meta: Json, thread_id: str, path: str, name: str = "") -> None:
        """List the saved `chat` under the id `thread_id`, with `path` as its current rollout."""
        threads, match = self._state.live(layout.THREADS), {"id": Text.of(thread_id)}
        name = name or self._saved_index.name(chat.id)
        self._plan_name_record(chat.id, thread_id, name)
        if not threads.columns:
            if self._home.database(layout.STATE):
                self._draft.note("Codex's index cannot be written, so it may not list restored chats yet.")
            return
        present = threads.get(match) or {}
        saved = self._state.saved(layout.THREADS).get({"id": Text.of(chat.id)}) or {}
        wanted: Row = {}
        # A legacy chat keeps its name only in the log of names.
        is_legacy = thread_id == chat.id and not saved.get("name") and saved.get("history_mode") == b"legacy"
        if name and not present.get("name") and not is_legacy:
            wanted = {"name": Text.of(name)}
        if not self.live_index.lists(thread_id, path):
            wanted = {**wanted, **self._location(path, present or saved, chat)}
        if not (present or saved).get("preview", True):
            wanted = {**wanted, "preview": _row_from_rollout(chat, meta)["preview"]}
        if not present:
            kept = {key: cell for key, cell in saved.items() if cell or key not in _FILLED_BY_TRIGGERS}
            wanted = {**_row_from_rollout(chat, meta), **kept, **match, **wanted}
            if threads.required_columns - wanted.keys():
                self._draft.note("Codex's index has a new layout. `codex resume ID` lists a chat again.")
                return
            self._plan_related_rows(wanted, chat.id, thread_id)
        if row := threads.fit(wanted):
            self._state.edits.put(layout.THREADS, match, row, thread_id)

    def plan_history(self, rollout: Rollout, *, is_written: bool, as_saved: bool = True) -> None:
        """Restore the rows that Codex displays a rollout from, or delete them for Codex to rebuild.

        They hold byte offsets, so the saved rows fit only a file that starts with the saved bytes.
        """
        history, match = self._history, {"thread_id": Text.of(rollout.id)}
        if not is_written and history.live(layout.PROGRESS).get(match):
            return
        fits = as_saved and self._has_usable_history(rollout, match)
        if not fits and not is_written:
            return
        for name in layout.HISTORY_TABLES:
            table, saved = history.live(name), history.saved(name)
            for key in map(table.key_of, table.find(match)):
                if not (fits and saved.get(key)):
                    history.edits.delete(name, key, rollout.thread_id)
            if fits:
                history.copy_rows(name, match, rollout.thread_id, replace=True)

    def _has_usable_history(self, rollout: Rollout, match: Row) -> bool:
        history = self._history
        offset = (history.saved(layout.PROGRESS).get(match) or {}).get("next_rollout_byte_offset")
        # A snapshot of a running Codex can hold rows that are ahead of its copy of the file.
        if not isinstance(offset, int) or (offset > rollout.file.size and not rollout.is_compressed):
            return False
        return all(history.accepts(name) for name in layout.HISTORY_TABLES if history.saved(name).columns)

    def _location(self, path: str, row: Row, chat: Chat) -> Row:
        """Return the cells that say where a chat is. Codex refuses to resume it if they disagree."""
        home, is_archived = self._home_as_codex_spells_it, path.startswith(ARCHIVE)
        separator = "\\" if "\\" in home and not home.startswith("/") else "/"
        archived_at = row.get("archived_at") or (chat.updated or 0) // 1000
        return {
            "rollout_path": Text.of(separator.join([home, *path.split("/")])),
            "archived": int(is_archived),
            "archived_at": archived_at if is_archived else None,
        }

    @cached_property
    def _home_as_codex_spells_it(self) -> str:
        """A home that is only mounted here keeps the spelling that its own system's Codex uses."""
        root, spelling = self._home.tree.root, None
        if root.other_home is not None:
            spelling = self.live_index.newest_spelling_of_home()
            if not spelling and self._saved_home.tree.root.path == root.path:
                spelling = self._saved_index.newest_spelling_of_home()
        return spelling or str(root.path)

    def _plan_related_rows(self, row: Row, saved_id: str, thread_id: str) -> None:
        for table, match in index.groupings_of(row):
            self._state.copy_rows(table, match, thread_id, shared=True)
        if saved_id == thread_id:
            for table, column in layout.OWNED.items():
                self._state.copy_rows(table, {column: Text.of(thread_id)}, thread_id)

    def _plan_name_record(self, saved_id: str, thread_id: str, name: str) -> None:
        record = self._saved_index.names.get(saved_id)
        if not name or not record or self.live_index.names.get(thread_id):
            return
        if names := self._draft.file_list(self._home.tree, layout.NAMES, index.NAMES_SHAPE):
            names.set(thread_id, record | {"id": thread_id, "thread_name": name}, thread_id)


def _is_usable(tree: Tree, path: str) -> bool:
    return bool(path) and tree.knows(path) and path not in tree.corrupt


def _row_from_rollout(chat: Chat, meta: Json) -> Row:
    """Return the cells that Codex needs in `threads`, for a chat whose row was not saved."""
    preview = chat.title or chat.id  # Codex's lists skip an empty preview
    texts = {
        "source": as_text(meta.get("source")) or "cli",
        "model_provider": text_at(meta, "model_provider") or "openai",
        "cwd": as_verbatim(chat.project or ""),  # on Windows, Codex's picker looks for this spelling
        "history_mode": text_at(meta, "history_mode") or "legacy",
        "sandbox_policy": '{"type":"read-only"}',
        "approval_mode": "on-request",
        **dict.fromkeys(("title", "preview", "first_user_message"), preview),
    }
    created = (chat.created or 0) // 1000
    times = {"created_at": created, "updated_at": (chat.updated or 0) // 1000 or created}
    return {**{name: Text(text.encode("utf-8", "replace")) for name, text in texts.items()}, **times}
