"""Chats that Cursor has but does not show, and chats that only its lists still name."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import partial

from backup_tool.apps.cursor import heads, host_store
from backup_tool.apps.cursor.attach import plan_attach
from backup_tool.apps.cursor.identities import Identities, untitled_definition
from backup_tool.apps.cursor.relist import Relister
from backup_tool.apps.cursor.sidebar import (
    Sidebar,
    Workspace,
    head_of,
    open_sidebar,
    workspace_of,
)
from backup_tool.apps.cursor.state_db import BUBBLE, ROOT
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.findings import Finding, Kind, Trace
from backup_tool.model.relocation import below
from backup_tool.model.view import Tree, View
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import object_at, text_at

_NO_FOLDER = "empty-window"
_CLOUD = "bc-"


def find_stranded(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    for tree in view:
        groups = defaultdict(list)
        for chat in chats:
            is_filed = chat.listed and not chat.store.path.startswith(host_store.SESSIONS)
            if is_filed and chat.store.root == tree.root.key:
                groups[workspace_of(chat), chat.project].append(chat)
        with suppress(Unreadable), open_sidebar(tree) as sidebar:
            identities = Identities(tree, sidebar.workspaces, machine)
            for (workspace_id, project), group in groups.items():
                definition = untitled_definition(project)
                if definition and definition not in tree.files and tree.knows(definition):
                    yield from _discarded(sidebar, identities, group, definition)
                elif project:
                    target = identities.current(workspace_id, project)
                    if target and target.id != workspace_id:
                        kind: Kind = "untitled-workspace" if definition else "other-workspace"
                        yield _attachable(kind, tree, group, target, _why(project, target))
                elif workspace_id == _NO_FOLDER or (workspace_id.isdecimal() and len(workspace_id) < 32):
                    yield from _without_folder(sidebar, identities, group)


def _why(project: str, target: Workspace) -> str:
    if untitled_definition(project):
        return "These chats belong to an untitled workspace, as after “Add Folder to Workspace”."
    if target.project == project:
        return f"{project} was cloned again, recreated or restored, so Cursor takes it for another folder."
    return f"These chats belong to {project}, and Cursor takes {target.project} for another folder."


def _attachable(kind: Kind, tree: Tree, chats: Sequence[Chat], target: Workspace, problem: str) -> Finding:
    def repair(chosen: Sequence[Chat], draft: Draft) -> None:
        plan_attach(tree, ((chat, target) for chat in chosen), draft)

    return Finding(kind, tree.root.tool, chats, problem, f"Attach them to {target.project}.", repair)


def _without_folder(sidebar: Sidebar, identities: Identities, chats: Sequence[Chat]) -> Iterator[Finding]:
    """Such a chat is normal, unless it is about one project."""
    by_folder = defaultdict(list)
    for chat in chats:
        if len(folders := _folders_named_by(sidebar, [chat])) == 1:
            by_folder[folders[0]].append(chat)
    for folder, group in by_folder.items():
        if target := identities.current("", folder):
            problem = f"These chats are about {folder}, but began in a window with no folder."
            yield _attachable("other-workspace", sidebar.tree, group, target, problem)


def _discarded(
    sidebar: Sidebar, identities: Identities, chats: Sequence[Chat], path: str
) -> Iterator[Finding]:
    tree, folders = sidebar.tree, _folders_named_by(sidebar, chats)
    problem = "These chats belong to an untitled workspace that was closed with “Don't Save”."
    if len(folders) == 1 and (target := identities.current("", folders[0])):
        yield _attachable("untitled-workspace", tree, chats, target, problem)
        return
    document = {"folders": [{"uri": vscode.project_to_uri(folder)} for folder in folders]}
    fix = f'Recreate the workspace. Then open it with: cursor "{tree.root.path / path}"'
    repair = partial(_recreate, tree, path, Generated.of(jsontext.dumps(document)))
    yield Finding("untitled-workspace", tree.root.tool, chats, problem, fix, repair)


def _recreate(tree: Tree, path: str, content: Generated, chats: Sequence[Chat], draft: Draft) -> None:
    draft.put(tree, path, content, None)
    draft.verdicts.update({chat.id: ("repair", "its workspace is recreated") for chat in chats})


def _folders_named_by(sidebar: Sidebar, chats: Sequence[Chat]) -> list[str]:
    """The known projects in which these chats mention a file."""
    projects = {
        w.project
        for w in sidebar.workspaces.values()
        if w.project and not vscode.is_workspace_file(w.project)
    }
    marks = {project: _marks(project) for project in projects}
    content, found = sidebar.database.content, set[str]()
    for chat in chats:
        for key in (ROOT + chat.id, *content.keys(f"{BUBBLE}{chat.id}:")):
            value = content.get(key) or b""
            found |= {project for project in projects - found if any(m in value for m in marks[project])}
    return sorted(folder for folder in found if not any(below(other, folder) for other in found))


def _marks(project: str) -> tuple[bytes, ...]:
    separator = "/" if "/" in project else "\\"
    return jsontext.dumps(project + separator)[1:-1], f"{vscode.project_to_uri(project)}/".encode()


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    homeless = set()
    for tree in draft.live:
        own = [chat for chat in chats if chat.store == tree.store(vscode.GLOBAL_DATABASE)]
        if not own:
            continue
        with open_sidebar(tree) as sidebar:
            sidebar.database.require_known_schema(tree.root.path / vscode.GLOBAL_DATABASE, for_content=True)
            relister = Relister(sidebar, sidebar, draft)
            for chat in own:
                workspace_id = workspace_of(chat) or _likely_workspace(sidebar, chat)
                relister.plan(Wanted(chat, chat, Mode.FILL), workspace_id)
                if workspace_id == _NO_FOLDER:
                    homeless.add(chat.id)
    for chat_id in homeless & draft.owners():
        draft.verdicts[chat_id] = ("relist", "its project is unknown, so look in the Agents Window")


def _likely_workspace(sidebar: Sidebar, chat: Chat) -> str:
    """The last one used for its project. Should that be out of date, `other-workspace` follows."""
    projects = [chat.project] if chat.project else _folders_named_by(sidebar, [chat])
    files = sidebar.tree.files
    known = (w for w in sidebar.workspaces.values() if [w.project] == projects and w.database in files)
    latest = max(known, key=lambda workspace: files[workspace.database].modified_ns, default=None)
    return latest.id if latest else _NO_FOLDER


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    for tree in view:
        with suppress(Unreadable), open_sidebar(tree) as sidebar:
            for chat_id in sorted(chat_id for chat_id in _listed_ids(sidebar) if chat_id not in present):
                entry = sidebar.entry(chat_id)
                head, name = entry.head, text_at(entry.head, "name")
                is_normal = (
                    chat_id.startswith(_CLOUD) or head.get("isDraft") or object_at(head, "subagentInfo")
                )
                if (
                    name
                    and entry.listed
                    and not is_normal
                    and not sidebar.database.content.get(ROOT + chat_id)
                ):
                    project = vscode.identifier_to_project(sidebar.identifier(entry.workspace or "", head))
                    yield Trace(tree, vscode.GLOBAL_DATABASE, chat_id, name, project, heads.recency(head))


def _listed_ids(sidebar: Sidebar) -> set[str]:
    in_table = (text_at(head_of(row), "composerId") for row in sidebar.database.headers.select())
    in_workspaces = (chat_id for workspace in sidebar.workspaces.values() for chat_id in workspace.heads)
    return {*in_table, *sidebar.global_heads, *in_workspaces}
