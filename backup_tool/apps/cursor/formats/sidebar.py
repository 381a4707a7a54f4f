"""Cursor's lists of chats. A chat's entry in one is called its head.

Cursor has kept its list in four places over time, and one data folder can have all four:

1. tabs in each workspace's database, which also hold the messages;
2. a list in each workspace's database;
3. one list in the global database;
4. a table in the global database.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import apsw

from backup_tool.apps.cursor.formats.state_db import StateDb
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.json_list import ListShape
from backup_tool.model.view import Tree
from backup_tool.sqlite.errors import CORRUPTION, describe
from backup_tool.sqlite.rows import Row, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit import vscode
from backup_tool.toolkit.cells import bytes_in
from backup_tool.toolkit.fields import object_at, objects_at, text_at, texts_at
from backup_tool.toolkit.vscode import DEFINITION
from backup_tool.toolkit.workspaces import Workspace


class ItemList(NamedTuple):
    """A list that is the JSON value of one row of `ItemTable`."""

    key: str
    shape: ListShape

    def entries(self, document: Any) -> Iterator[tuple[str, Json]]:
        """Yield the id and the entry of each object, for a list that is an array."""
        array = objects_at(document, self.shape.member) if self.shape.member else objects_at(document)
        for entry in array:
            if entry_id := text_at(entry, self.shape.id_field or ""):
                yield entry_id, entry


TABS = ItemList("workbench.panel.aichat.view.aichat.chatdata", ListShape("tabs", "tabId"))
WORKSPACE_LIST = ItemList("composer.composerData", ListShape("allComposers", "composerId"))
GLOBAL_LIST = ItemList("composer.composerHeaders", WORKSPACE_LIST.shape)
# Some versions of the Agents Window show a chat only under one of these projects.
PROJECTS = ItemList("glass.localAgentProjects.v1", ListShape(id_field="id"))
MEMBERSHIP = ItemList("glass.localAgentProjectMembership.v1", ListShape())
PLANS = ItemList("composer.planRegistry", ListShape())

TABLE_FLAG = "composer.composerHeaders.migratedToTable"
OLD_TABLE_FLAG = "composer.composerHeaders.tableGateEnabled"
NO_FOLDER = "empty-window"
"""The id of the workspace of a window that has no folder open."""

_PANES, _PANE_VIEW = "workbench.panel.composerChatViewPane.", "workbench.panel.aichat.view."
_BY_INDEX = "typeof(composerId) = 'text' ORDER BY composerId"  # so as to find just what `row` would
_INLINE_CONTENT = ("conversation", "conversationMap")
_HEAD_DEFAULTS: Json = {
    "unifiedMode": "agent",
    "forceMode": "edit",
    "hasUnreadMessages": False,
    "totalLinesAdded": 0,
    "totalLinesRemoved": 0,
    "filesChangedCount": 0,
    "subtitle": "",
    "isArchived": False,
    "isWorktree": False,
    "isSpec": False,
    "isBestOfNSubcomposer": False,
    "numSubComposers": 0,
    "referencedPlans": [],
    "trackedGitRepos": [],
}
_OTHER_HEAD_FIELDS = ("createdAt", "lastUpdatedAt", "conversationCheckpointLastUpdatedAt", "subagentInfo")
_HEAD_FIELDS = (*_HEAD_DEFAULTS, *_OTHER_HEAD_FIELDS)


@dataclass(frozen=True)
class CursorWorkspace(Workspace):
    """A workspace, with what its database says about chats."""

    heads: dict[str, Json] = field(default_factory=dict)
    has_list: bool = False
    has_early_chats: bool = False
    opened_chats: set[str] = field(default_factory=set)


class SidebarEntry(NamedTuple):
    """What the lists say about one chat."""

    head: Json
    workspace_id: str | None
    listed: bool | None


class Sidebar:
    """All the lists of one data folder."""

    def __init__(self, database: StateDb, workspaces: dict[str, CursorWorkspace]) -> None:
        self.tree, self.database, self.workspaces = database.tree, database, workspaces
        self.has_table = {"composerId", "value"} <= set(database.headers.columns)
        self.uses_table = self.has_table and (
            database.content.get(TABLE_FLAG) in (b"1", b"true")
            or database.items.get(OLD_TABLE_FLAG) == b"true"
        )
        """Whether Cursor reads its list from the table, which it creates some versions earlier."""
        self.has_global_list = database.items.get(GLOBAL_LIST.key) is not None
        self.has_workspace_lists = any(workspace.has_list for workspace in workspaces.values())
        self.global_heads = dict(GLOBAL_LIST.entries(database.items.json_object(GLOBAL_LIST.key)))
        self.opened_in = {chat_id: w.id for w in workspaces.values() for chat_id in w.opened_chats}
        """The id of a workspace in which each chat has a tab."""
        self._listed_in = {chat_id: w for w in workspaces.values() for chat_id in w.heads}

    def row(self, chat_id: str) -> Row | None:
        """Return a chat's row in the table."""
        try:
            return self.database.headers.get({"composerId": Text.of(chat_id)}) if self.has_table else None
        except CORRUPTION as error:
            self.tree.corrupt.setdefault(vscode.GLOBAL_DATABASE, describe(error))
            return None

    def entries(self, chat_ids: Iterable[str]) -> Iterator[tuple[str, SidebarEntry]]:
        """Yield the `entry` of each of many chats. One pass over the table is quicker than a query each."""
        table = self.database.headers.narrowed("composerId", "workspaceId", "isArchived", "value")
        rows: dict[str, Row] = {}
        with suppress(*CORRUPTION):  # `row` reports it, and finds what is left
            for row in table.select(_BY_INDEX) if self.has_table else ():
                rows.setdefault(str(row["composerId"]), row)
        for chat_id in chat_ids:
            yield chat_id, self._entry(chat_id, rows.pop(chat_id, {}) or self.row(chat_id) or {})

    def entry(self, chat_id: str) -> SidebarEntry:
        return self._entry(chat_id, self.row(chat_id) or {})

    def _entry(self, chat_id: str, row: Row) -> SidebarEntry:
        workspace = self._listed_in.get(chat_id)
        in_table, in_list = head_of(row), self.global_heads.get(chat_id)
        if in_table and row.get("isArchived") == 1:
            in_table["isArchived"] = True
        shown = in_list
        if self.uses_table or not (self.has_global_list or self.has_workspace_lists):
            shown = in_table if isinstance(row.get("value"), Text) else None  # Cursor's queries drop a BLOB
        # A workspace keeps its own list until it is next opened, and Cursor then imports it.
        in_workspace = workspace.heads[chat_id] if workspace else None
        head = shown or in_workspace or in_table or in_list or {}
        workspace_id = text_at(head, "workspaceIdentifier", "id")
        if head is in_table and row.get("workspaceId"):
            workspace_id = str(row["workspaceId"])
        if workspace:
            return SidebarEntry(head, workspace_id or workspace.id, True)
        listed = bool(shown) if shown or self._has_read_every_list else None
        if shown and shown is in_table:
            listed = None if shown.get("isEphemeral") is True else not is_dropped(shown)
        return SidebarEntry(head, workspace_id or None, listed)

    def listed_ids(self) -> set[str]:
        """Return the id of every chat that any of the lists names."""
        in_table = (text_at(head_of(row), "composerId") for row in self.database.headers.select())
        return {*in_table, *self.global_heads, *self._listed_in}

    def workspace_id(self, chat_id: str, entry: SidebarEntry, root: Json) -> str | None:
        """Return the id of the workspace that a chat belongs to, from the best hint that there is."""
        return entry.workspace_id or text_at(root, "workspaceIdentifier", "id") or self.opened_in.get(chat_id)

    def identifier(self, workspace_id: str, *records: Json) -> Json:
        """Return a workspace's identifier, as Cursor wrote it in one of these heads or roots if it did."""
        for record in records:
            if text_at(record, "workspaceIdentifier", "id") == workspace_id:
                return object_at(record, "workspaceIdentifier")
        return self.workspaces.get(workspace_id, Workspace(workspace_id, {})).identifier

    @cached_property
    def projects(self) -> dict[str, Json]:
        """The projects of the Agents Window, by id."""
        with suppress(ValueError):
            return dict(PROJECTS.entries(jsontext.loads(self.database.items.get(PROJECTS.key) or b"")))
        return {}

    @cached_property
    def membership(self) -> Json:
        """The id of each chat's project in the Agents Window."""
        return self.database.items.json_object(MEMBERSHIP.key) or {}

    def project_of_workspace(self, workspace_id: str | None) -> str | None:
        """Return the id of the project that the Agents Window has for a workspace."""
        found = (key for key, p in self.projects.items() if text_at(p, "workspace", "id") == workspace_id)
        return next(found, None)

    @cached_property
    def _has_read_every_list(self) -> bool:
        return not any(
            path.startswith(vscode.WORKSPACES) and not path.endswith(".json") and "/images" not in path
            for path in (*self.tree.unread, *self.tree.left_out)
        )


@contextmanager
def open_sidebar(tree: Tree) -> Iterator[Sidebar]:
    """Open a data folder's lists, also if it has no global database. Raises `Unreadable`."""
    path = vscode.GLOBAL_DATABASE
    with tree.database(path) if path in tree.files else closing(apsw.Connection(":memory:")) as connection:
        yield Sidebar(StateDb(connection, tree, path), read_workspaces(tree))


def workspace_id_of(chat: Chat) -> str:
    """Return the id of the workspace that a chat is filed under. It is empty if there is none."""
    is_filed = chat.store.path == vscode.GLOBAL_DATABASE or chat.store.path.startswith(vscode.WORKSPACES)
    return chat.place.rpartition("/")[2] if is_filed else ""


def read_workspaces(tree: Tree) -> dict[str, CursorWorkspace]:
    workspaces = {}
    for path in tree.under(vscode.WORKSPACES):
        workspace_id, _, name = path.removeprefix(f"{vscode.WORKSPACES}/").partition("/")
        if workspace_id not in workspaces and name.lower().startswith(("state.vscdb", DEFINITION, "images")):
            workspaces[workspace_id] = _read_workspace(tree, workspace_id)
    return workspaces


def _read_workspace(tree: Tree, workspace_id: str) -> CursorWorkspace:
    bare = CursorWorkspace(workspace_id, tree.json_object(f"{vscode.WORKSPACES}/{workspace_id}/{DEFINITION}"))
    if bare.database not in tree.files:
        return bare
    with suppress(Unreadable), StateDb.open(tree, bare.database) as database:
        document = database.items.json_object(WORKSPACE_LIST.key) or {}
        has_early_chats = bool(objects_at(database.items.json_object(TABS.key), "tabs"))
        heads, opened = {}, set(texts_at(document, "selectedComposerIds"))
        for chat_id, head in WORKSPACE_LIST.entries(document):
            has_early_chats |= bool(objects_at(head, "conversation"))
            heads[chat_id] = {name: value for name, value in head.items() if name not in _INLINE_CONTENT}
        for key in database.items.keys(_PANES):
            opened.update(view.removeprefix(_PANE_VIEW) for view in database.items.json_object(key) or {})
        has_list = "allComposers" in document
        return CursorWorkspace(workspace_id, bare.definition, heads, has_list, has_early_chats, opened)
    return bare


def head_of(row: Row | None) -> Json | None:
    """Return the head in a row of the table."""
    return jsontext.parse_object(bytes_in(row, "value")) if row else None


def head_from_root(chat_id: str, root: Json) -> Json:
    """Make a head for a chat that has none."""
    copied = {name: root[name] for name in _HEAD_FIELDS if root.get(name) is not None}
    return {"type": "head", "composerId": chat_id, **_HEAD_DEFAULTS, "isDraft": False, **copied}


def is_dropped(head: Json) -> bool:
    """Say whether Cursor passes over this head of the table when it starts."""
    has_null = None in head.values() and any(head.get(name, "") is None for name in _HEAD_FIELDS)
    return has_null or not isinstance(head.get("name"), str) or head.get("isDraft") is True


def valid_head(head: Json, title: str, identifier: Json) -> Json:
    """Return a head that Cursor does not drop."""
    fields = {name: value for name, value in head.items() if value is not None}
    if fields.get("isDraft") is True:
        fields["isDraft"] = False
    fields["name"] = text_at(head, "name") or title
    if identifier:
        fields["workspaceIdentifier"] = identifier
    return fields


def filed_under(record: Json, identifier: Json) -> Json:
    """Return a head or a root with another workspace's identifier in each place that has one."""
    moved = record | {"workspaceIdentifier": identifier}
    if object_at(record, "agentLocation", "environment"):
        moved["agentLocation"] = record["agentLocation"] | {"environment": identifier}
    return moved


def last_used(head: Json) -> int:
    return parse_instant(head.get("lastUpdatedAt")) or parse_instant(head.get("createdAt")) or 0


def table_row(chat_id: str, head: Json) -> Row:
    """Return the row that Cursor would write for a head."""
    is_subagent = chat_id.startswith("task-") or bool(text_at(head, "subagentInfo", "parentComposerId"))
    workspace = text_at(head, "workspaceIdentifier", "id")
    return {
        "composerId": Text.of(chat_id),
        "workspaceId": Text.of(workspace) if workspace else None,
        "createdAt": parse_instant(head.get("createdAt")),
        "lastUpdatedAt": parse_instant(head.get("lastUpdatedAt")),
        "isArchived": int(head.get("isArchived") is True),
        "isSubagent": int(is_subagent and head.get("isBestOfNSubcomposer") is not True),
        "recency": last_used(head),
        "checkpointAt": parse_instant(head.get("conversationCheckpointLastUpdatedAt")),
        "subagentTypeName": Text.of(text_at(head, "subagentInfo", "subagentTypeName")),
        "value": Text(jsontext.dumps(head)),
    }
