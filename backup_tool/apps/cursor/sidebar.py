"""Cursor's lists of chats. It has kept them in four places, and one profile can have all four.

A, tabs in a workspace's database, is also the content. B is a list in each workspace's database.
C is one list in the global database. D is a table there.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from backup_tool.apps.cursor.state_db import SCHEMA, StateDb
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.view import Tree
from backup_tool.sqlite.errors import CORRUPTION, describe
from backup_tool.sqlite.rows import Row, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import object_at, objects_at, text_at, texts_at
from backup_tool.toolkit.json_list import ListShape

TABS = "workbench.panel.aichat.view.aichat.chatdata"
WORKSPACE_LIST = "composer.composerData"
GLOBAL_LIST = "composer.composerHeaders"
TABLE_FLAG = "composer.composerHeaders.migratedToTable"
OLD_TABLE_FLAG = "composer.composerHeaders.tableGateEnabled"
TABS_SHAPE, HEADS_SHAPE = ListShape("tabs", "tabId"), ListShape("allComposers", "composerId")
_PANES, _PANE_VIEW = "workbench.panel.composerChatViewPane.", "workbench.panel.aichat.view."
_INLINE_CONTENT = ("conversation", "conversationMap")


@dataclass
class Workspace:
    id: str
    definition: Json
    heads: dict[str, Json] = field(default_factory=dict)
    has_list: bool = False
    has_content: bool = False
    """Whole chats are stored in its database, as in the earliest versions."""
    opened_chats: set[str] = field(default_factory=set)

    @classmethod
    def named(cls, workspace_id: str, project: str) -> "Workspace":
        kind = "workspace" if vscode.is_workspace_file(project) else "folder"
        return cls(workspace_id, {kind: vscode.project_to_uri(project)})

    @classmethod
    def at(cls, project: str, machine: Machine) -> "Workspace | None":
        """With the id that Cursor computes now. None if the project is not there."""
        workspace_id = vscode.workspace_id(project, machine, is_folder=not vscode.is_workspace_file(project))
        return cls.named(workspace_id, project) if workspace_id else None

    @property
    def folder(self) -> str:
        return f"{vscode.WORKSPACES}/{self.id}"

    @property
    def database(self) -> str:
        return f"{self.folder}/state.vscdb"

    @property
    def project(self) -> str | None:
        return vscode.identifier_to_project(vscode.workspace_identifier(self.id, self.definition))


@dataclass(frozen=True)
class Entry:
    """What the lists say about one chat."""

    head: Json
    workspace: str | None
    listed: bool | None


def workspace_of(chat: Chat) -> str:
    """The id of the workspace that it is filed under, if any."""
    is_filed = chat.store.path == vscode.GLOBAL_DATABASE or chat.store.path.startswith(vscode.WORKSPACES)
    return chat.place.rpartition("/")[2] if is_filed else ""


def read_workspaces(tree: Tree) -> dict[str, Workspace]:
    workspaces = {}
    paths = (path.split("/")[2:] for path in tree.under(vscode.WORKSPACES))
    for workspace_id in dict.fromkeys(
        names[0] for names in paths if names[1:] and _is_of_workspace(names[1])
    ):
        workspace = workspaces[workspace_id] = Workspace(workspace_id, {})
        workspace.definition = tree.json_object(f"{workspace.folder}/workspace.json")
        if workspace.database in tree.files:
            with suppress(Unreadable), StateDb.open(tree, workspace.database) as database:
                _read_workspace(database, workspace)
    return workspaces


def _is_of_workspace(name: str) -> bool:
    return name.lower().startswith(("state.vscdb", "workspace.json", "images"))


def _read_workspace(database: StateDb, workspace: Workspace) -> None:
    document = database.items.json_object(WORKSPACE_LIST) or {}
    workspace.has_list = "allComposers" in document
    workspace.has_content = bool(objects_at(database.items.json_object(TABS), "tabs"))
    for chat_id, head in heads_in(document):
        workspace.has_content |= bool(objects_at(head, "conversation"))
        workspace.heads[chat_id] = {
            name: value for name, value in head.items() if name not in _INLINE_CONTENT
        }
    workspace.opened_chats.update(texts_at(document, "selectedComposerIds"))
    for key in database.items.keys(_PANES):
        views = database.items.json_object(key) or {}
        workspace.opened_chats.update(view.removeprefix(_PANE_VIEW) for view in views)


def heads_in(document: Json | None) -> Iterator[tuple[str, Json]]:
    for head in objects_at(document, "allComposers"):
        if chat_id := text_at(head, "composerId"):
            yield chat_id, head


class Sidebar:
    """All the lists of one data folder."""

    def __init__(self, tree: Tree, database: StateDb, workspaces: dict[str, Workspace]) -> None:
        self.tree, self.database, self.workspaces = tree, database, workspaces
        self.has_table = {"composerId", "value"} <= set(database.headers.columns)
        flagged = (
            database.content.get(TABLE_FLAG) in (b"1", b"true")
            or database.items.get(OLD_TABLE_FLAG) == b"true"
        )
        self.table_rules = self.has_table and flagged
        self.has_global_list = database.items.get(GLOBAL_LIST) is not None
        self.has_workspace_lists = any(workspace.has_list for workspace in workspaces.values())
        self.global_heads = dict(heads_in(database.items.json_object(GLOBAL_LIST)))
        self._listed_in = {chat_id: w for w in workspaces.values() for chat_id in w.heads}
        self._opened_in = {chat_id: w.id for w in workspaces.values() for chat_id in w.opened_chats}

    def row(self, chat_id: str) -> Row | None:
        try:
            return self.database.headers.get({"composerId": Text.of(chat_id)}) if self.has_table else None
        except CORRUPTION as error:
            self.tree.corrupt.setdefault(vscode.GLOBAL_DATABASE, describe(error))
            return None

    def entry(self, chat_id: str) -> Entry:
        row, workspace = self.row(chat_id), self._listed_in.get(chat_id)
        in_table, in_list = head_of(row), self.global_heads.get(chat_id)
        if self.table_rules or not (self.has_global_list or self.has_workspace_lists):
            ruling = in_table
            if row and not isinstance(row["value"], Text):  # Cursor's queries drop such a row
                ruling = None
        else:
            ruling = in_list
        if row and in_table and row.get("isArchived") == 1:
            in_table["isArchived"] = True
        # A workspace keeps its own list until it is next opened, and Cursor then imports it.
        head = ruling or (workspace and workspace.heads[chat_id]) or in_table or in_list or {}
        listed = True if ruling or workspace else False if self._all_lists_read else None
        column = row.get("workspaceId") if row and head is in_table else None
        owner = (str(column) if column else "") or text_at(head, "workspaceIdentifier", "id")
        return Entry(head, owner or (workspace.id if workspace else None), listed)

    def owner(self, chat_id: str, entry: Entry, root: Json) -> str | None:
        """The id of the workspace that a chat belongs to, from the best hint that there is."""
        return entry.workspace or text_at(root, "workspaceIdentifier", "id") or self.opened_in(chat_id)

    def opened_in(self, chat_id: str) -> str | None:
        return self._opened_in.get(chat_id)

    def identifier(self, workspace_id: str, *holders: Json) -> Json:
        """A workspace's `workspaceIdentifier`, as Cursor wrote it in a head or root if it did."""
        for holder in holders:
            if text_at(holder, "workspaceIdentifier", "id") == workspace_id:
                return object_at(holder, "workspaceIdentifier")
        workspace = self.workspaces.get(workspace_id)
        return vscode.workspace_identifier(workspace_id, workspace.definition if workspace else {})

    @cached_property
    def _all_lists_read(self) -> bool:
        hidden = (
            path
            for path in (*self.tree.unread, *self.tree.left_out)
            if not path.endswith(".json") and "/images" not in path
        )
        return not any(path.startswith(vscode.WORKSPACES) for path in hidden)


@contextmanager
def open_sidebar(tree: Tree) -> Iterator[Sidebar]:
    """Raises `Unreadable`."""
    path = vscode.GLOBAL_DATABASE
    with StateDb.open(tree, path) if path in tree.files else StateDb.blank(SCHEMA) as database:
        yield Sidebar(tree, database, read_workspaces(tree))


def head_of(row: Row | None) -> Json | None:
    value = row and row["value"]
    return jsontext.parse_object(bytes(value)) if isinstance(value, bytes) else None
