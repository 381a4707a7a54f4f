"""Plans a chat's entry in Cursor's lists. It goes where the Cursor on disk keeps its list now."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from backup_tool.apps.cursor.formats import sidebar
from backup_tool.apps.cursor.formats.sidebar import ItemList, Sidebar, last_used
from backup_tool.apps.cursor.formats.state_db import HEADERS, ITEMS, ROOT, StateDb
from backup_tool.errors import Unreadable
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.json_list import JsonList
from backup_tool.model.outline import Mode
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, text_at
from backup_tool.toolkit.table_target import Template, open_database
from backup_tool.toolkit.vscode import GLOBAL_DATABASE
from backup_tool.toolkit.workspaces import Workspace


@contextmanager
def open_target(live: Tree, path: str, saved: StateDb, draft: Draft) -> Iterator[StateDb]:
    """Open the database to plan against. If there is none, plan to create one like `saved`."""
    if not live.knows(path):
        raise Unreadable(
            f"Cannot read {live.root.path / path}.", "Check its permissions and `exclude`, then retry."
        )
    # A new database needs the flags that say which list counts.
    flags = ((saved.content, sidebar.TABLE_FLAG), (saved.items, sidebar.OLD_TABLE_FLAG))
    rows = [(store.table.name, row) for store, key in flags if (row := store.row(key))]
    with open_database(live, path, draft, Template(Schema.of(saved.connection), rows)) as connection:
        database = StateDb(connection, live, path)
        database.require_known_schema()
        yield database


def editable_list(database: StateDb, which: ItemList, draft: Draft) -> JsonList | None:
    """Return a list for editing, or None, with a note, if it does not parse."""
    live, path, key = database.tree, database.path, which.key
    try:
        return draft.database(live, path).json_list(ITEMS, key, which.shape, lambda: database.items.row(key))
    except ValueError:
        draft.note(f"The list {key} in {live.root.path / path} does not parse, so it is left as it is.")
        return None


class Relister:
    """Adds chats to the lists on disk, with their entries from the saved lists."""

    def __init__(self, saved: Sidebar, live: Sidebar, draft: Draft) -> None:
        self._saved, self._live, self._draft = saved, live, draft
        self._plan = draft.database(live.tree, GLOBAL_DATABASE)
        self._workspace_lists: dict[str, JsonList | None] = {}
        # A data folder that shows no sign of which list it uses gets the kind that was saved.
        has_a_list = live.uses_table or live.has_global_list or live.has_workspace_lists
        is_blank = self._plan.schema or not has_a_list
        model = saved if is_blank and (live.has_table or not saved.uses_table) else live
        # A missing global list was wiped, unless the workspaces' lists have taken over since.
        had_global_list = saved.has_global_list and not saved.uses_table
        was_wiped = had_global_list and (saved.has_workspace_lists or not model.has_workspace_lists)
        self._to_table = live.has_table and (model.uses_table or not live.database.headers.is_empty())
        self._to_global_list = not model.uses_table and (model.has_global_list or was_wiped)
        has_global_kind = model.uses_table or self._to_global_list
        self._to_workspace = not has_global_kind and (model.has_workspace_lists or not self._to_table)

    def plan(self, want: Wanted, likely_workspace: str | None = None) -> None:
        """Plan a chat's entry, unless it has one that is as good."""
        chat, saved = want.saved, self._saved
        entry, current = saved.entry(chat.id), self._live.entry(chat.id)
        # Another machine's root names its own workspace. The entry must too, or no relink would follow.
        has_foreign_root = want.is_from_elsewhere and want.mode.replaces
        is_stale = want.mode is Mode.REPLACE and last_used(entry.head) > last_used(current.head)
        is_better = entry.listed and (is_stale or want.mode is Mode.OVERWRITE)
        if current.listed and not (is_better or has_foreign_root):
            return
        # Each root is in another frame of the snapshot, and only stands in for what the head lacks.
        says_it_all = entry.workspace_id == text_at(entry.head, "workspaceIdentifier", "id")
        root = {} if says_it_all else saved.database.content.json_object(ROOT + chat.id) or {}
        workspace_id = saved.workspace_id(chat.id, entry, root) or likely_workspace
        if not entry.head and (chat.relation in ("subagent", "best-of-n") or not workspace_id):
            if not (chat.relation or current.listed):
                self._draft.note("A chat that had no list entry and no known workspace stays unlisted.")
            return
        head = entry.head or sidebar.head_from_root(chat.id, root)
        identifier = saved.identifier(workspace_id, head, root) if workspace_id else {}
        head = sidebar.valid_head(head, chat.title, identifier)
        self._enter(chat.id, head, workspace_id, saved.row(chat.id))
        self._plan_membership(chat.id, chat.id, workspace_id)

    def plan_copy(self, want: Wanted, root: Json, as_copy: Callable[[Json], Json]) -> Json:
        """Plan the entry of a copy, in the workspace that has the chat now. Return its root, filed there."""
        chat, lists, copy_id = want.saved, self._saved, root["composerId"]
        entry = lists.entry(chat.id)
        head = as_copy(entry.head or sidebar.head_from_root(chat.id, root))
        # The relink that follows takes another machine's copy to its project, with its images.
        if not want.is_from_elsewhere and (current := self._live.entry(chat.id)).workspace_id:
            lists, entry = self._live, current
        workspace_id = lists.workspace_id(chat.id, entry, root) or sidebar.NO_FOLDER
        identifier = lists.identifier(workspace_id, entry.head, root)
        head = sidebar.valid_head(sidebar.filed_under(head, identifier), root["name"], identifier)
        self._enter(copy_id, head, workspace_id, None)
        self._plan_membership(chat.id, copy_id, workspace_id)
        return sidebar.filed_under(root, identifier) if "workspaceIdentifier" in root else root

    def plan_registry(self, chat_id: str) -> None:
        """Plan the entries of the chat's plans in Cursor's registry of plans."""
        for plan_id, entry, text in self._saved_plans:
            if chat_id in text:
                self._add_if_absent(sidebar.PLANS, plan_id, entry, chat_id)

    def _enter(self, chat_id: str, head: Json, workspace_id: str | None, row: Row | None) -> None:
        """Put a head in each list that counts. `row` is the chat's saved row in the table, if any."""
        if self._to_table or (row and self._live.has_table):
            if not (row and isinstance(row["value"], Text)) or sidebar.is_dropped(sidebar.head_of(row) or {}):
                row = sidebar.table_row(chat_id, head)
            self._put_row(chat_id, self._live.database.headers.fit(row))
        if self._to_global_list and (entries := self._global_list(sidebar.GLOBAL_LIST)):
            entries.set(chat_id, self._saved.global_heads.get(chat_id, head), chat_id)
        if self._to_workspace and workspace_id:
            self._put_in_workspace(workspace_id, chat_id, head)

    def _put_row(self, chat_id: str, row: Row) -> None:
        current = self._live.row(chat_id)
        if not current or not isinstance(current["value"], Text) or any(current[n] != row[n] for n in row):
            self._plan.edits.put(HEADERS, {"composerId": Text.of(chat_id)}, row, chat_id)

    def _put_in_workspace(self, workspace_id: str, chat_id: str, head: Json) -> None:
        if workspace_id not in self._workspace_lists:
            self._workspace_lists[workspace_id] = self._open_workspace_list(Workspace(workspace_id, {}))
        if saved := self._saved.workspaces.get(workspace_id):
            head = saved.heads.get(chat_id, head)
        if entries := self._workspace_lists[workspace_id]:
            entries.set(chat_id, head, chat_id)

    def _open_workspace_list(self, workspace: Workspace) -> JsonList | None:
        saved, live, path = self._saved.tree, self._live.tree, workspace.database
        if path not in saved.files and path not in live.files:
            self._draft.note(f"Workspace {workspace.id} has no database, so its chats cannot be listed.")
            return None
        try:
            with (
                StateDb.open(saved if path in saved.files else live, path) as model,
                open_target(live, path, model, self._draft) as database,
            ):
                entries = editable_list(database, sidebar.WORKSPACE_LIST, self._draft)
        except Unreadable as error:
            if path in live.corrupt:
                raise
            self._draft.note(f"{error.message} Its chats cannot be listed.")
            return None
        if entries and workspace.definition_path in saved.files:
            self._draft.bring_back(saved, workspace.definition_path, None)
        return entries

    def _plan_membership(self, saved_id: str, chat_id: str, workspace_id: str | None) -> None:
        """File the chat under its project in the Agents Window, or under the one that its workspace has."""
        project_id = self._saved.membership.get(saved_id)
        if not isinstance(project_id, str):
            return
        if project_id not in self._live.projects:
            project_id = self._live.project_of_workspace(workspace_id) or project_id
            if project := self._saved.projects.get(project_id):
                self._add_if_absent(sidebar.PROJECTS, project_id, project, chat_id)
        self._add_if_absent(sidebar.MEMBERSHIP, chat_id, project_id, chat_id)

    def _add_if_absent(self, which: ItemList, entry_id: str, entry: Any, owner: str) -> None:
        entries = self._global_list(which)
        if entries and entries.get(entry_id) is None:
            entries.set(entry_id, entry, owner)

    def _global_list(self, which: ItemList) -> JsonList | None:
        return editable_list(self._live.database, which, self._draft)

    @cached_property
    def _saved_plans(self) -> list[tuple[str, Any, str]]:
        plans = self._saved.database.items.json_object(sidebar.PLANS.key) or {}
        return [(plan_id, entry, as_text(entry)) for plan_id, entry in plans.items()]
