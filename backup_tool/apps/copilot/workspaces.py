"""Moves chats to the workspace that VS Code opens for their folder. A folder's id changes with the folder."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from backup_tool.apps.copilot import sessions
from backup_tool.apps.copilot.sessions import DEFINITION, Session
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.relocation import Relocation
from backup_tool.model.view import Tree, View
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for session in sessions.of_chats(mover.draft.live, chats):
        with suppress(Unreadable):
            _relink(session, mover)


def _relink(session: Session, mover: Mover) -> None:
    relocation, old = mover.relocation, sessions.project_of(session.tree, session.storage)
    project = relocation.project(old) or (old if relocation.is_new_home else None)
    if not project:
        return
    storage = _computed(session.tree, project, relocation.machine)
    if storage is None and project != old:
        storage = _waiting_room(project)
        mover.draft.note(
            f"VS Code's id for {project} can only be worked out once it is there. "
            "`chatbak doctor --fix` then attaches its chats."
        )
    if storage and storage != session.storage:
        _move(session, storage, project, mover)


def findings(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    strays = {session.id for session, _, _ in _strays(view, machine)}
    if found := [chat for chat in chats if chat.id in strays]:
        problem = "VS Code now knows their folder by another id, so it does not list these chats there."
        fix = "Move them to the workspace that it opens now."
        yield Finding("other-workspace", found[0].tool, found, problem, fix, partial(_attach, machine))


def _attach(machine: Machine, chats: Sequence[Chat], draft: Draft) -> None:
    ids, mover = {chat.id for chat in chats}, Mover(Relocation((), machine), draft)
    for session, storage, project in _strays(draft.live, machine):
        if session.id in ids:
            _move(session, storage, project, mover)


def _strays(view: View, machine: Machine) -> Iterator[tuple[Session, str, str]]:
    """Each with where it belongs and its project. An id counts only once VS Code has used it."""
    project_of, computed = cache(sessions.project_of), cache(partial(_computed, machine=machine))
    for tree in view:
        found = list(sessions.find(tree))
        present = {(session.storage, session.id) for session in found}
        for session in found:
            project = project_of(tree, session.storage)
            storage = project and computed(tree, project)
            if not project or not storage or (storage, session.id) in present:
                continue
            if project_of(tree, storage) or session.storage == _waiting_room(project):
                present.add((storage, session.id))
                yield session, storage, project


def _move(session: Session, storage: str, project: str, mover: Mover) -> None:
    tree, draft, entry = session.tree, mover.draft, session.entry()
    moved = session.filed_in(tree, storage)
    if session.would_hide_messages(moved):
        draft.verdicts[session.id] = ("conflict", "the new workspace has another version of it")
        return
    paths = (f"{session.folder}/{session.id}{suffix}" for suffix in (".json", ".jsonl"))
    targets = with_folder(filter(tree.files.__contains__, paths), session.folder, moved.folder)
    if not mover.move(tree, targets, session.id):
        return
    if f"{storage}/{DEFINITION}" not in tree.files:
        kind = "workspace" if vscode.is_workspace_file(project) else "folder"
        definition = jsontext.dumps({kind: vscode.project_to_uri(project)})
        draft.put(tree, f"{storage}/{DEFINITION}", Generated.of(definition), session.id)
    moved.index.add(entry, draft, session.id)
    session.index.remove(session.id, draft)


def _computed(tree: Tree, project: str, machine: Machine) -> str | None:
    """None if the project is not there, or if the editor's folder is of another system."""
    if machine.layout_of(tree.root.path) != machine.os:
        return None
    is_folder = not vscode.is_workspace_file(project)
    if machine.os == "windows" and is_folder:  # whether it rounds the time of birth is not known
        rounded = f"{vscode.WORKSPACES}/{vscode.folder_id(project, project, machine, round_up=True)}"
        if f"{rounded}/{DEFINITION}" in tree.files:
            return rounded
    name = vscode.workspace_id(project, machine, is_folder=is_folder)
    return name and f"{vscode.WORKSPACES}/{name}"


def _waiting_room(project: str) -> str:
    """Where the chats of a folder are kept until it is there."""
    return f"{vscode.WORKSPACES}/{vscode.hashed(vscode.project_to_uri(project))}"
