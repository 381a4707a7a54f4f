"""Plans the move of editor chats to another workspace, in each list that has them."""

from collections.abc import Iterable, Sequence

from backup_tool.apps.cursor import sdk
from backup_tool.apps.cursor.formats import sidebar
from backup_tool.apps.cursor.formats.sidebar import (
    CursorWorkspace,
    ItemList,
    Sidebar,
    filed_under,
    workspace_id_of,
)
from backup_tool.apps.cursor.formats.state_db import CONTENT, HEADERS, ROOT, StateDb
from backup_tool.apps.cursor.formats.transcripts import file_name, find_transcripts, slug_of
from backup_tool.apps.cursor.relist import editable_list, open_target
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.json_list import JsonList
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.places import as_editor_spells
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import object_at, text_at
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.workspaces import Workspace, workspace_after_relink


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for chat in chats:
        if sdk.is_store(chat.store.path) and mover.relocation.project(chat.project):
            mover.draft.decide(chat.id, "unavailable", "chatbak cannot relink a chat of Cursor's SDK")
    chats = [chat for chat in chats if not sdk.is_store(chat.store.path)]
    for tree in mover.draft.live:
        own = [chat for chat in chats if chat.store.root == tree.root.key and not chat.remnant]
        for workspace_id in sorted({workspace_id_of(chat) for chat in own if not chat.project}):
            mover.tell_if_broken(tree, Workspace(workspace_id, {}).definition_path)
        if moves := [(chat, target) for chat in own if (target := _new_workspace(tree, chat, mover))]:
            plan_moves(tree, moves, mover.draft)
    _move_transcripts(chats, mover)


def plan_moves(tree: Tree, moves: Iterable[tuple[Chat, Workspace]], draft: Draft) -> None:
    """Plan to file each chat under the workspace that is given with it."""
    with sidebar.open_sidebar(tree) as lists:
        refiler = _Refiler(lists, draft)
        for chat, target in moves:
            refiler.move(chat, target)


def was_in(chat: Chat, folder: str, machine: Machine) -> bool:
    """Say whether a folder is the chat's project, moved. The workspace's id tells, by the folder's inode."""
    return workspace_id_of(chat) == vscode.folder_id(chat.project or "", folder, machine)


def _new_workspace(tree: Tree, chat: Chat, mover: Mover) -> Workspace | None:
    old_id = workspace_id_of(chat)
    if not old_id:
        return None
    target = workspace_after_relink(tree, chat.project, mover, "Cursor", lambda _project: old_id)
    has_moved = mover.relocation.project(chat.project) not in (None, chat.project)
    return target if target and (has_moved or target.id != old_id) else None


def _move_transcripts(chats: Sequence[Chat], mover: Mover) -> None:
    """Move the transcripts that are where the old path puts them. Several paths can share a folder."""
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
                target = transcript.path_in(as_editor_spells(project))
                mover.move(transcript.tree, {transcript.path: target}, owner)


class _Refiler:
    """Moves chats between the workspaces of one data folder."""

    def __init__(self, lists: Sidebar, draft: Draft) -> None:
        self._sidebar, self._tree, self._draft = lists, lists.tree, draft
        self._edited: dict[tuple[str, ItemList], JsonList | None] = {}
        self._images_copied: set[tuple[str, str]] = set()

    def move(self, chat: Chat, target: Workspace) -> None:
        old = self._sidebar.workspaces.get(workspace_id_of(chat))
        if chat.store.path == vscode.GLOBAL_DATABASE:
            self._edit_global_database(chat.id, target.identifier)
            self._move_to_project(chat.id, target)
        if old is None:
            return
        if old.id == target.id:
            target.plan_definition(self._tree, self._draft, chat.id)
            return
        if chat.id in old.heads:
            self._move_entry(chat.id, sidebar.WORKSPACE_LIST, old, target)
        if old.has_early_chats:
            self._move_entry(chat.id, sidebar.TABS, old, target)
        self._copy_images(old, target)

    def _edit_global_database(self, chat_id: str, identifier: Json) -> None:
        lists = self._sidebar
        lists.database.require_known_schema()
        edits = self._draft.database(self._tree, vscode.GLOBAL_DATABASE).edits
        if head := sidebar.head_of(lists.row(chat_id)):
            # If only the column changed, Cursor's next save would change it back.
            value = Text(jsontext.dumps(filed_under(head, identifier)))
            row = lists.database.headers.fit({"workspaceId": Text.of(identifier["id"]), "value": value})
            edits.put(HEADERS, {"composerId": Text.of(chat_id)}, row, chat_id)
        if chat_id in lists.global_heads and (entries := self._global_list(sidebar.GLOBAL_LIST)):
            entries.set(chat_id, filed_under(entries.get(chat_id), identifier), chat_id)

        def refile(root: Json) -> bool:
            is_filed_by_root = bool(object_at(root, "workspaceIdentifier") or not lists.entry(chat_id).head)
            root.update(filed_under(root, identifier))
            return is_filed_by_root

        if root := jsontext.edited(lists.database.content.get(ROOT + chat_id) or b"", refile):
            edits.put(CONTENT, key_match(ROOT + chat_id), {"value": Text(root)}, chat_id)

    def _move_to_project(self, chat_id: str, target: Workspace) -> None:
        """In the Agents Window, file the chat under the target's project, or take its project along."""
        current = text_at(self._sidebar.membership, chat_id)
        if current not in self._sidebar.projects:
            return
        project_id = self._sidebar.project_of_workspace(target.id) or current
        if project_id != current and (members := self._global_list(sidebar.MEMBERSHIP)):
            members.set(chat_id, project_id, chat_id)
        elif projects := self._global_list(sidebar.PROJECTS):
            projects.set(current, projects.get(current) | {"workspace": target.identifier}, chat_id)

    def _move_entry(self, chat_id: str, which: ItemList, old: CursorWorkspace, target: Workspace) -> None:
        """Move an entry between two workspaces' own lists. It may be the whole chat."""
        source = self._workspace_list(old, which, like=old)
        if source is None or not (entry := source.get(chat_id)):
            return
        destination = self._workspace_list(target, which, like=old)
        if destination is None:
            return
        if "workspaceIdentifier" in entry:
            entry = filed_under(entry, target.identifier)
        if old.has_early_chats and destination.get(chat_id) not in (None, entry):
            self._draft.decide(chat_id, "conflict", "that workspace has another version of it")
            return
        destination.set(chat_id, entry, chat_id)
        source.set(chat_id, None, chat_id)
        self._draft.write_last(self._tree, old.database)
        target.plan_definition(self._tree, self._draft, chat_id)

    def _copy_images(self, old: Workspace, target: Workspace) -> None:
        """Copy all of a workspace's images, since no list says which chat each belongs to."""
        if (old.id, target.id) in self._images_copied:
            return
        self._images_copied.add((old.id, target.id))
        images = with_folder(self._tree.under(f"{old.folder}/images"), old.folder, target.folder)
        for path, copy in images.items():
            if copy not in self._tree.files:
                self._draft.put(self._tree, copy, Generated.of_file(self._tree, path), None)
                target.plan_definition(self._tree, self._draft, None)

    def _global_list(self, which: ItemList) -> JsonList | None:
        return editable_list(self._sidebar.database, which, self._draft)

    def _workspace_list(self, workspace: Workspace, which: ItemList, like: Workspace) -> JsonList | None:
        """Return a workspace's list for editing. If it has no database, one is made like that of `like`."""
        if (workspace.id, which) not in self._edited:
            with (
                StateDb.open(self._tree, like.database) as model,
                open_target(self._tree, workspace.database, model, self._draft) as database,
            ):
                self._edited[workspace.id, which] = editable_list(database, which, self._draft)
        return self._edited[workspace.id, which]
