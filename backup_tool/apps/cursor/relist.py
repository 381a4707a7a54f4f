"""Plans a chat's list entry, in the era that the target uses."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from backup_tool.apps.cursor import heads
from backup_tool.apps.cursor.sidebar import (
    GLOBAL_LIST,
    HEADS_SHAPE,
    OLD_TABLE_FLAG,
    TABLE_FLAG,
    WORKSPACE_LIST,
    Sidebar,
    head_of,
)
from backup_tool.apps.cursor.state_db import HEADERS, ITEMS, ROOT, StateDb
from backup_tool.errors import Unreadable
from backup_tool.model.draft import DatabaseDraft, Draft, Mode, Wanted
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import as_text, objects_at, text_at
from backup_tool.toolkit.json_list import JsonList, ListShape
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.table_target import open_database

PROJECTS, MEMBERSHIP = "glass.localAgentProjects.v1", "glass.localAgentProjectMembership.v1"
_PLANS = "composer.planRegistry"


@contextmanager
def open_target(live: Tree, path: str, saved: StateDb, draft: Draft) -> Iterator[StateDb]:
    """Open the database to plan against. If there is none, plan to create one like `saved`."""
    if not live.knows(path):
        raise Unreadable(
            f"Cannot read {live.root.path / path}.", "Check its permissions and `exclude`, then retry."
        )
    schema = Schema.of(saved.connection)
    with open_database(live, path, draft, schema) as connection:
        database = StateDb(connection, partial(live.corrupt.setdefault, path))
        database.require_known_schema(live.root.path / path, for_content=path == vscode.GLOBAL_DATABASE)
        if draft.is_planned_with(schema):  # the flags say which of its tables rule
            for store, key in ((saved.content, TABLE_FLAG), (saved.items, OLD_TABLE_FLAG)):
                if flag := store.row(key):
                    draft.database(live, path).edits.put(store.table.name, key_match(key), flag, None)
        yield database


def editable_list(
    live: Tree, path: str, database: StateDb, key: str, shape: ListShape, draft: Draft
) -> JsonList | None:
    try:
        return draft.database(live, path).json_list(ITEMS, key, shape, lambda: database.items.row(key))
    except ValueError:
        draft.note(f"The list {key} in {live.root.path / path} does not parse, so it is left as it is.")
        return None


class Relister:
    def __init__(self, saved: Sidebar, live: Sidebar, draft: Draft) -> None:
        self._saved, self._live, self._draft = saved, live, draft
        self._plan: DatabaseDraft = draft.database(live.tree, vscode.GLOBAL_DATABASE)
        self._workspace_lists: dict[str, JsonList | None] = {}
        has_rows = live.has_table and not live.database.headers.is_empty()
        # A target that shows no sign of any era gets the saved one.
        is_blank = self._plan.schema or not (
            live.table_rules or live.has_global_list or live.has_workspace_lists
        )
        era = saved if is_blank and (live.has_table or not saved.table_rules) else live
        self._to_table = live.has_table and (era.table_rules or has_rows)
        # A missing global list was wiped, unless the workspaces have taken over since.
        was_wiped = saved.has_global_list and not saved.table_rules
        was_wiped &= saved.has_workspace_lists or not era.has_workspace_lists
        self._to_global_list = not era.table_rules and (era.has_global_list or was_wiped)
        self._to_workspace = not (era.table_rules or self._to_global_list) and (
            era.has_workspace_lists or not self._to_table
        )

    def plan(self, want: Wanted, likely_workspace: str | None = None) -> None:
        chat, saved = want.saved, self._saved
        entry, present = saved.entry(chat.id), self._live.entry(chat.id)
        is_stale = want.mode is Mode.REPLACE and heads.recency(entry.head) > heads.recency(present.head)
        if present.listed and not (entry.listed and (is_stale or want.mode is Mode.OVERWRITE)):
            return
        root = saved.database.content.json_object(ROOT + chat.id) or {}
        workspace = saved.owner(chat.id, entry, root) or likely_workspace
        if not entry.head and (chat.relation in ("subagent", "best-of-n") or not workspace):
            if not chat.relation:
                self._draft.note(
                    "A chat that had no list entry and no known workspace comes back without either."
                )
            return
        own = entry.head or heads.head_from_root(chat.id, root)
        head = heads.made_acceptable(
            own, chat.title, saved.identifier(workspace, own, root) if workspace else {}
        )
        row = saved.row(chat.id)
        if self._to_table or (row and self._live.has_table):
            if not (row and isinstance(row["value"], Text) and head_of(row)):
                row = heads.table_row(chat.id, head)
            self._put_row(chat.id, self._live.database.headers.fit(row))
        if self._to_global_list:
            self._set(GLOBAL_LIST, HEADS_SHAPE, chat.id, saved.global_heads.get(chat.id, head), chat.id)
        if self._to_workspace and workspace:
            listed_there = saved.workspaces[workspace].heads if workspace in saved.workspaces else {}
            self._put_in_workspace(workspace, chat.id, listed_there.get(chat.id, head))
        self._plan_membership(chat.id, workspace)

    def plan_registry(self, chat_id: str) -> None:
        """Bring back the entries of the chat's plans."""
        for plan_id, entry, text in self._saved_plans:
            if chat_id in text:
                self._set(_PLANS, ListShape(), plan_id, entry, chat_id, replace=False)

    def _put_row(self, chat_id: str, row: Row) -> None:
        current = self._live.row(chat_id)
        if not current or not isinstance(current["value"], Text) or any(current[n] != row[n] for n in row):
            self._plan.edits.put(HEADERS, {"composerId": Text.of(chat_id)}, row, chat_id)

    def _put_in_workspace(self, workspace_id: str, chat_id: str, head: Json) -> None:
        if workspace_id not in self._workspace_lists:
            self._workspace_lists[workspace_id] = self._open_workspace_list(workspace_id)
        if entries := self._workspace_lists[workspace_id]:
            entries.set(chat_id, head, chat_id)

    def _open_workspace_list(self, workspace_id: str) -> JsonList | None:
        saved, live, folder = self._saved.tree, self._live.tree, f"{vscode.WORKSPACES}/{workspace_id}"
        path = f"{folder}/state.vscdb"
        if path not in saved.files and path not in live.files:
            self._draft.note(f"Workspace {workspace_id} has no database, so its chats cannot be listed.")
            return None
        try:
            with (
                StateDb.open(saved if path in saved.files else live, path) as model,
                open_target(live, path, model, self._draft) as database,
            ):
                entries = editable_list(live, path, database, WORKSPACE_LIST, HEADS_SHAPE, self._draft)
        except Unreadable as error:
            if path in live.corrupt:
                raise
            self._draft.note(f"{error.message} Its chats cannot be listed.")
            return None
        if entries and f"{folder}/workspace.json" in saved.files:
            self._draft.bring_back(saved, f"{folder}/workspace.json", None)
        return entries

    def _plan_membership(self, chat_id: str, workspace_id: str | None) -> None:
        """Some versions of the Agents Window show a chat only under a project."""
        project_id = self._saved_membership.get(chat_id)
        if not isinstance(project_id, str):
            return
        projects = self._live_projects
        if project_id not in projects:
            same_workspace = (i for i, p in projects.items() if text_at(p, "workspace", "id") == workspace_id)
            project_id = next(same_workspace, project_id)
            if project := self._saved_projects.get(project_id):
                self._set(PROJECTS, ListShape(id_field="id"), project_id, project, chat_id, replace=False)
        self._set(MEMBERSHIP, ListShape(), chat_id, project_id, chat_id, replace=False)

    def _set(
        self, key: str, shape: ListShape, entry_id: str, entry: Any, owner: str, *, replace: bool = True
    ) -> None:
        live = self._live
        entries = editable_list(live.tree, vscode.GLOBAL_DATABASE, live.database, key, shape, self._draft)
        if entries and (replace or entries.get(entry_id) is None):
            entries.set(entry_id, entry, owner)

    @cached_property
    def _saved_membership(self) -> Json:
        return self._saved.database.items.json_object(MEMBERSHIP) or {}

    @cached_property
    def _saved_plans(self) -> list[tuple[str, Any, str]]:
        plans = self._saved.database.items.json_object(_PLANS) or {}
        return [(plan_id, entry, as_text(entry)) for plan_id, entry in plans.items()]

    @cached_property
    def _saved_projects(self) -> dict[str, Json]:
        return read_projects(self._saved.database)

    @cached_property
    def _live_projects(self) -> dict[str, Json]:
        return read_projects(self._live.database)


def read_projects(database: StateDb) -> dict[str, Json]:
    with suppress(ValueError):
        return {text_at(p, "id"): p for p in objects_at(jsontext.loads(database.items.get(PROJECTS) or b""))}
    return {}
