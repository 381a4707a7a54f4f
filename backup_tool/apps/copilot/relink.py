"""Plans the move of chats to the workspace that VS Code opens for their folder now.

The undo history in `chatEditingSessions/` stays behind. The rule for ids is unchecked on Windows.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from backup_tool.apps.copilot.sessions import READER, CopilotSession, project_of
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.places import project_to_uri
from backup_tool.model.relocation import Relocation
from backup_tool.model.view import View
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.workspaces import Workspace, computed_workspace, workspace_after_relink


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for session in READER.sessions_of(mover.draft.live, chats):
        with suppress(Unreadable):
            project = project_of(session.tree, session.storage)
            target = workspace_after_relink(session.tree, project, mover, "VS Code", _interim_id)
            if target and target.folder != session.storage:
                _move(session, target, mover)


def find_stranded(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    """Report the chats that are in a workspace which VS Code no longer opens for their folder."""

    def repair(chosen: Sequence[Chat], draft: Draft) -> None:
        ids, mover = {chat.id for chat in chosen}, Mover(Relocation((), machine), draft)
        for session, target in _stranded(draft.live, machine):
            if session.id in ids:
                _move(session, target, mover)

    stranded = {session.id for session, _ in _stranded(view, machine)}
    if found := [chat for chat in chats if chat.id in stranded]:
        problem = "VS Code now knows their folder by another id, so it does not list these chats there."
        fix = "Move them to the workspace that it opens now."
        yield Finding("other-workspace", found[0].tool, found, problem, fix, repair)


def _stranded(view: View, machine: Machine) -> Iterator[tuple[CopilotSession, Workspace]]:
    """Yield each such chat with the workspace where it belongs. An id counts once VS Code has used it."""
    project_in, computed = cache(project_of), cache(partial(computed_workspace, machine=machine))
    for tree in view:
        found = list(READER.copies(tree))
        present = {(session.storage, session.id) for session in found}
        for session in found:
            project = project_in(tree, session.storage)
            if not project or not (target := computed(tree, project)):
                continue
            can_move = project_in(tree, target.folder) or session.storage.endswith(f"/{_interim_id(project)}")
            if can_move and (target.folder, session.id) not in present:
                present.add((target.folder, session.id))
                yield session, target


def _move(session: CopilotSession, target: Workspace, mover: Mover) -> None:
    tree, draft, entry = session.tree, mover.draft, session.entry()
    moved = session.filed_in(tree, target.folder)
    if session.would_hide_messages(moved):
        draft.decide(session.id, "conflict", "the new workspace has another version of it")
        return
    paths = [path for path in (session.document_path, session.log_path) if path in tree.files]
    if mover.move(tree, with_folder(paths, session.folder, moved.folder), session.id):
        if target.definition_path not in tree.files:
            target.plan_definition(tree, draft, session.id)
        moved.index.add(entry, draft, session.id)
        session.index.remove(session.id, draft)


def _interim_id(project: str) -> str:
    """Return the id of the workspace in which a folder's chats wait until that folder exists."""
    return vscode.hashed(project_to_uri(project))
