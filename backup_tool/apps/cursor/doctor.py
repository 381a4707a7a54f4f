"""Finds chats that Cursor has but does not show, and chats that only its lists still name."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

from backup_tool.apps.cursor import sdk
from backup_tool.apps.cursor.formats.composer import Composer
from backup_tool.apps.cursor.formats.sidebar import (
    NO_FOLDER,
    Sidebar,
    last_used,
    open_sidebar,
    workspace_id_of,
)
from backup_tool.apps.cursor.formats.state_db import BUBBLE, ROOT
from backup_tool.apps.cursor.layout import HOST_SESSIONS
from backup_tool.apps.cursor.project_workspaces import ProjectWorkspaces, untitled_definition
from backup_tool.apps.cursor.relink import plan_moves
from backup_tool.apps.cursor.relist import Relister
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Finding, Kind, Trace
from backup_tool.model.outline import Mode
from backup_tool.model.places import below, project_to_uri
from backup_tool.model.view import Tree, View
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import object_at, text_at
from backup_tool.toolkit.workspaces import Workspace

_CLOUD_CHAT = "bc-"


def find_stranded(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    """Yield the chats that are listed under a workspace which the user no longer opens."""
    for tree in view:
        groups = defaultdict(list)
        for chat in chats:
            has_own_store = chat.store.path.startswith(HOST_SESSIONS) or sdk.is_store(chat.store.path)
            if chat.listed and chat.store.root == tree.root.key and not has_own_store:
                groups[workspace_id_of(chat), chat.project].append(chat)
        with suppress(Unreadable), open_sidebar(tree) as sidebar:
            workspaces = ProjectWorkspaces(tree, sidebar.workspaces, machine)
            for (workspace_id, project), group in groups.items():
                definition = untitled_definition(project)
                if definition and definition not in tree.files and tree.knows(definition):
                    yield _in_discarded_workspace(sidebar, workspaces, group, definition)
                elif project:
                    target = workspaces.current(workspace_id, project)
                    if target and target.id != workspace_id:
                        kind: Kind = "untitled-workspace" if definition else "other-workspace"
                        yield _fixed_by_moving(kind, tree, group, target, _why_stranded(project, target))
                # A window with no folder can also have the time as its id. A hash is longer.
                elif workspace_id == NO_FOLDER or (workspace_id.isdecimal() and len(workspace_id) < 32):
                    yield from _without_folder(sidebar, workspaces, group)


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    """Plan list entries for chats that are on disk. One whose project is unknown goes in no folder."""
    without_project = set()
    for tree in draft.live:
        own = [chat for chat in chats if chat.store == tree.store(vscode.GLOBAL_DATABASE)]
        if not own:
            continue
        with open_sidebar(tree) as sidebar:
            sidebar.database.require_known_schema()
            relister = Relister(sidebar, sidebar, draft)
            for chat in own:
                workspace_id = workspace_id_of(chat) or _likely_workspace(sidebar, chat)
                relister.plan(Wanted(chat, chat, Mode.FILL), workspace_id)
                if workspace_id == NO_FOLDER:
                    without_project.add(chat.id)
    for chat_id in without_project & draft.owners():
        draft.decide(chat_id, "relist", "its project is unknown, so look in the Agents Window")


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield the chats that a list names and whose root is gone, with the bubbles that are left."""
    for tree in view:
        with suppress(Unreadable), open_sidebar(tree) as sidebar:
            for chat_id in sorted(chat_id for chat_id in sidebar.listed_ids() if chat_id not in present):
                entry = sidebar.entry(chat_id)
                head, name = entry.head, text_at(entry.head, "name")
                if chat_id.startswith(_CLOUD_CHAT) or head.get("isDraft") or object_at(head, "subagentInfo"):
                    continue  # it is normal for these to have no rows
                if name and entry.listed and not sidebar.database.content.get(ROOT + chat_id):
                    project = vscode.identifier_to_project(sidebar.identifier(entry.workspace_id or "", head))
                    left = list(Composer(sidebar.database.content, chat_id).messages())
                    yield Trace(tree, vscode.GLOBAL_DATABASE, chat_id, name, project, last_used(head), left)


def _why_stranded(project: str, target: Workspace) -> str:
    if untitled_definition(project):
        return "These chats belong to an untitled workspace, as after “Add Folder to Workspace”."
    if target.project == project:
        return f"{project} was cloned again, recreated or restored, so Cursor takes it for another folder."
    return f"These chats belong to {project}, and Cursor takes {target.project} for another folder."


def _fixed_by_moving(
    kind: Kind, tree: Tree, chats: Sequence[Chat], target: Workspace, problem: str
) -> Finding:
    def repair(chosen: Sequence[Chat], draft: Draft) -> None:
        plan_moves(tree, ((chat, target) for chat in chosen), draft)

    return Finding(kind, tree.root.tool, chats, problem, f"Attach them to {target.project}.", repair)


def _without_folder(
    sidebar: Sidebar, workspaces: ProjectWorkspaces, chats: Sequence[Chat]
) -> Iterator[Finding]:
    """Of the chats from a window with no folder, which are normal, yield those about just one project."""
    by_folder = defaultdict(list)
    for chat in chats:
        if len(folders := _projects_mentioned(sidebar, [chat])) == 1:
            by_folder[folders[0]].append(chat)
    for folder, group in by_folder.items():
        if target := workspaces.current("", folder):
            problem = f"These chats are about {folder}, but began in a window with no folder."
            yield _fixed_by_moving("other-workspace", sidebar.tree, group, target, problem)


def _in_discarded_workspace(
    sidebar: Sidebar, workspaces: ProjectWorkspaces, chats: Sequence[Chat], path: str
) -> Finding:
    tree, folders = sidebar.tree, _projects_mentioned(sidebar, chats)
    problem = "These chats belong to an untitled workspace that was closed with “Don't Save”."
    if len(folders) == 1 and (target := workspaces.current("", folders[0])):
        return _fixed_by_moving("untitled-workspace", tree, chats, target, problem)

    def recreate(chosen: Sequence[Chat], draft: Draft) -> None:
        definition = {"folders": [{"uri": project_to_uri(folder)} for folder in folders]}
        draft.put(tree, path, Generated.of(jsontext.dumps(definition)), None)
        for chat in chosen:
            draft.decide(chat.id, "repair", "its workspace is recreated")

    fix = f'Recreate the workspace. Then open it with: cursor "{tree.root.path / path}"'
    return Finding("untitled-workspace", tree.root.tool, chats, problem, fix, recreate)


def _projects_mentioned(sidebar: Sidebar, chats: Sequence[Chat]) -> list[str]:
    """Return the known project folders in which these chats mention a file."""
    known = (workspace.project for workspace in sidebar.workspaces.values())
    spellings = {each: _spellings(each) for each in known if each and not vscode.is_workspace_file(each)}
    content, found = sidebar.database.content, set[str]()
    for chat in chats:
        for key in (ROOT + chat.id, *content.keys(f"{BUBBLE}{chat.id}:")):
            value = content.get(key) or b""
            found |= {each for each in spellings.keys() - found if any(s in value for s in spellings[each])}
    return sorted(folder for folder in found if not any(below(other, folder) for other in found))


def _spellings(project: str) -> tuple[bytes, bytes]:
    """Return how the path of a file in a project starts in JSON, as a path and as a URI."""
    separator = "/" if "/" in project else "\\"
    return jsontext.dumps(project + separator)[1:-1], f"{project_to_uri(project)}/".encode()


def _likely_workspace(sidebar: Sidebar, chat: Chat) -> str:
    """Return the workspace last used for a chat's project. If that is stale, `find_stranded` reports it."""
    projects = [chat.project] if chat.project else _projects_mentioned(sidebar, [chat])
    if len(projects) != 1:
        return NO_FOLDER
    files = sidebar.tree.files
    known = (w for w in sidebar.workspaces.values() if w.project == projects[0] and w.database in files)
    latest = max(known, key=lambda workspace: files[workspace.database].modified_ns, default=None)
    return latest.id if latest else NO_FOLDER
