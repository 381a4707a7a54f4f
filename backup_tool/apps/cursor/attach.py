"""Files chats under another workspace, in each list that has them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from backup_tool.apps.cursor.relist import MEMBERSHIP, PROJECTS, editable_list, open_target, read_projects
from backup_tool.apps.cursor.sidebar import (
    GLOBAL_LIST,
    HEADS_SHAPE,
    TABS,
    TABS_SHAPE,
    WORKSPACE_LIST,
    Sidebar,
    Workspace,
    head_of,
    open_sidebar,
    workspace_of,
)
from backup_tool.apps.cursor.state_db import CONTENT, HEADERS, ROOT, StateDb
from backup_tool.apps.cursor.transcripts import file_name, find_transcripts, slug_of
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import object_at, text_at
from backup_tool.toolkit.json_list import JsonList, ListShape
from backup_tool.toolkit.key_values import key_match


def plan_attach(tree: Tree, moves: Iterable[tuple[Chat, Workspace]], draft: Draft) -> None:
    with open_sidebar(tree) as sidebar:
        attacher = _Attacher(sidebar, draft)
        for chat, target in moves:
            attacher.attach(chat, target)


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for tree in mover.draft.live:
        own = [chat for chat in chats if chat.store.root == tree.root.key and not chat.remnant]
        for workspace_id in sorted({workspace_of(chat) for chat in own if not chat.project}):
            mover.tell_if_broken(tree, f"{vscode.WORKSPACES}/{workspace_id}/workspace.json")
        if moves := [(chat, target) for chat in own if (target := _new_workspace(tree, chat, mover))]:
            plan_attach(tree, moves, mover.draft)
    _move_transcripts(chats, mover)


def _new_workspace(tree: Tree, chat: Chat, mover: Mover) -> Workspace | None:
    relocation, old_id = mover.relocation, workspace_of(chat)
    project = relocation.project(chat.project) or (chat.project if relocation.is_new_home else None)
    if not project or not old_id:
        return None
    machine = relocation.machine
    target = Workspace.at(project, machine) if machine.layout_of(tree.root.path) == machine.os else None
    if target is None and project != chat.project:
        mover.draft.note(
            f"Cursor's id for {project} can only be worked out once it is there. "
            "`chatbak doctor --fix` then attaches its chats."
        )
        return Workspace.named(old_id, project)
    return target if target and (target.id, project) != (old_id, chat.project) else None


def _move_transcripts(chats: Sequence[Chat], mover: Mover) -> None:
    """Only those that are where the old path puts them, since several paths can share a folder."""
    transcripts = find_transcripts(mover.draft.live)
    by_slug = {slug_of(old): new for old, new in mover.relocation.pairs}
    for chat in chats:
        for transcript in transcripts.get(file_name(chat.id), ()):
            slug, project = transcript.slug.lower(), None
            owner: str | None = chat.id
            if chat.project is None:
                project = by_slug.get(slug)
            elif slug == slug_of(chat.project):
                project = mover.relocation.project(chat.project)
            elif (earlier := mover.relocation.origin(chat.project)) and slug == slug_of(earlier):
                project, owner = chat.project, None  # an interrupted run has already moved the chat itself
            if project:
                new_slug = re.sub("[^A-Za-z0-9]+", "-", vscode.as_editor_spells(project)).strip("-")
                folders = f"projects/{transcript.slug}", f"projects/{new_slug}"
                mover.move(transcript.tree, with_folder([transcript.path], *folders), owner)


class _Attacher:
    def __init__(self, sidebar: Sidebar, draft: Draft) -> None:
        self._sidebar, self._tree, self._draft = sidebar, sidebar.tree, draft
        self._lists: dict[tuple[str, str], JsonList | None] = {}
        self._prepared: set[tuple[str, str]] = set()

    def attach(self, chat: Chat, target: Workspace) -> None:
        old = self._sidebar.workspaces.get(workspace_of(chat))
        if chat.store.path == vscode.GLOBAL_DATABASE:
            self._edit_global_database(chat.id, vscode.workspace_identifier(target.id, target.definition))
        if old and old.id == target.id:
            self._define(target, chat.id)
        elif old:
            self._move_entries(chat.id, old, target)
            self._copy_images(old, target)

    def _edit_global_database(self, chat_id: str, identifier: Json) -> None:
        sidebar, path = self._sidebar, vscode.GLOBAL_DATABASE
        sidebar.database.require_known_schema(self._tree.root.path / path, for_content=True)
        edits = self._draft.database(self._tree, path).edits
        if head := head_of(sidebar.row(chat_id)):
            # With the column alone, Cursor's next save would take it back.
            cells = {
                "workspaceId": identifier["id"].encode(),
                "value": jsontext.dumps(_under(head, identifier)),
            }
            row = sidebar.database.headers.fit({name: Text(cell) for name, cell in cells.items()})
            edits.put(HEADERS, {"composerId": Text.of(chat_id)}, row, chat_id)
        if chat_id in sidebar.global_heads and (entries := self._global_list(GLOBAL_LIST, HEADS_SHAPE)):
            entries.set(chat_id, _under(entries.get(chat_id), identifier), chat_id)

        def refile(root: Json) -> bool:
            is_filed_by_root = bool(object_at(root, "workspaceIdentifier") or not sidebar.entry(chat_id).head)
            root.update(_under(root, identifier))
            return is_filed_by_root

        if value := jsontext.edited(sidebar.database.content.get(ROOT + chat_id) or b"", refile):
            edits.put(CONTENT, key_match(ROOT + chat_id), {"value": Text(value)}, chat_id)
        self._follow_with_project(chat_id, identifier)

    def _follow_with_project(self, chat_id: str, identifier: Json) -> None:
        """Some versions of the Agents Window show a chat only under a project."""
        current = text_at(self._membership, chat_id)
        if current not in self._projects:
            return
        there = (
            key for key, p in self._projects.items() if text_at(p, "workspace", "id") == identifier["id"]
        )
        project_id = next(there, current)
        if project_id != current and (members := self._global_list(MEMBERSHIP, ListShape())):
            members.set(chat_id, project_id, chat_id)
        elif projects := self._global_list(PROJECTS, ListShape(id_field="id")):
            projects.set(current, projects.get(current) | {"workspace": identifier}, chat_id)

    def _move_entries(self, chat_id: str, old: Workspace, target: Workspace) -> None:
        """The early lists, in which an entry may be the whole chat."""
        places = [(WORKSPACE_LIST, HEADS_SHAPE)] * (chat_id in old.heads) + [
            (TABS, TABS_SHAPE)
        ] * old.has_content
        for key, shape in places:
            source = self._workspace_list(old, old, key, shape)
            entry = source and source.get(chat_id)
            if source and entry and (entries := self._workspace_list(target, old, key, shape)):
                if "workspaceIdentifier" in entry:
                    entry = _under(entry, vscode.workspace_identifier(target.id, target.definition))
                if entries.get(chat_id) is None or not old.has_content:
                    entries.set(chat_id, entry, chat_id)
                elif entries.get(chat_id) != entry:
                    self._draft.verdicts[chat_id] = ("conflict", "that workspace has another version of it")
                    continue
                source.set(chat_id, None, chat_id)
                self._draft.write_last(self._tree, old.database)
                self._define(target, chat_id)

    def _copy_images(self, old: Workspace, target: Workspace) -> None:
        """They are copied, since no list says which chat each is of."""
        if (old.id, target.id) not in self._prepared:
            self._prepared.add((old.id, target.id))
            images = with_folder(self._tree.under(f"{old.folder}/images"), old.folder, target.folder)
            for path, copy in images.items():
                if copy not in self._tree.files:
                    self._draft.put(self._tree, copy, Generated.of_file(self._tree, path), None)
                    self._define(target, None)

    def _define(self, target: Workspace, owner: str | None) -> None:
        """Cursor writes this file only if it makes the folder itself."""
        path = f"{target.folder}/workspace.json"
        present = replace(target, definition=self._tree.json_object(path))
        if present.project != target.project:
            self._draft.put(self._tree, path, Generated.of(jsontext.dumps(target.definition)), owner)

    def _global_list(self, key: str, shape: ListShape) -> JsonList | None:
        return editable_list(
            self._tree, vscode.GLOBAL_DATABASE, self._sidebar.database, key, shape, self._draft
        )

    def _workspace_list(
        self, own: Workspace, model: Workspace, key: str, shape: ListShape
    ) -> JsonList | None:
        if (own.id, key) not in self._lists:
            tree, draft = self._tree, self._draft
            with (
                StateDb.open(tree, model.database) as like,
                open_target(tree, own.database, like, draft) as found,
            ):
                self._lists[own.id, key] = editable_list(tree, own.database, found, key, shape, draft)
        return self._lists[own.id, key]

    @cached_property
    def _membership(self) -> Json:
        return self._sidebar.database.items.json_object(MEMBERSHIP) or {}

    @cached_property
    def _projects(self) -> dict[str, Json]:
        return read_projects(self._sidebar.database)


def _under(record: Json, identifier: Json) -> Json:
    moved = record | {"workspaceIdentifier": identifier}
    if object_at(record, "agentLocation", "environment"):
        moved["agentLocation"] = record["agentLocation"] | {"environment": identifier}
    return moved
