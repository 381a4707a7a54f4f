"""The workspaces of VS Code and its forks: the folders in which an editor keeps each project's state.

A workspace's id is a hash of the project's path and of its folder's inode or time of birth. So a move, a
fresh clone or a new machine gives a project a new workspace, and the editor no longer lists its old chats.
"""

from collections.abc import Callable
from dataclasses import dataclass

from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.mover import Mover
from backup_tool.model.places import project_to_uri
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.vscode import DEFINITION


@dataclass(frozen=True)
class Workspace:
    """One workspace, which need not exist yet."""

    id: str
    definition: Json
    """The content of its `workspace.json`, which names the project."""

    @staticmethod
    def named(workspace_id: str, project: str) -> "Workspace":
        kind = "workspace" if vscode.is_workspace_file(project) else "folder"
        return Workspace(workspace_id, {kind: project_to_uri(project)})

    @staticmethod
    def at(project: str, machine: Machine) -> "Workspace | None":
        """Return the workspace whose id the editor computes now, or None if the project is not there."""
        workspace_id = vscode.workspace_id(project, machine, is_folder=not vscode.is_workspace_file(project))
        return Workspace.named(workspace_id, project) if workspace_id else None

    @property
    def folder(self) -> str:
        return f"{vscode.WORKSPACES}/{self.id}"

    @property
    def database(self) -> str:
        return f"{self.folder}/state.vscdb"

    @property
    def definition_path(self) -> str:
        return f"{self.folder}/{DEFINITION}"

    @property
    def identifier(self) -> Json:
        """The `workspaceIdentifier` by which the editor's records refer to it."""
        return vscode.workspace_identifier(self.id, self.definition)

    @property
    def project(self) -> str | None:
        return vscode.identifier_to_project(self.identifier)

    def plan_definition(self, tree: Tree, draft: Draft, owner: str | None) -> None:
        """Plan to write its `workspace.json`, which the editor writes only if it makes the folder itself."""
        if Workspace(self.id, tree.json_object(self.definition_path)).project != self.project:
            draft.put(tree, self.definition_path, Generated.of(jsontext.dumps(self.definition)), owner)


def computed_workspace(tree: Tree, project: str, machine: Machine, former_id: str = "") -> Workspace | None:
    """Return the workspace that the editor of this data folder would open for a project.

    That is None if the project is not there, or if the data folder is of another operating system.
    """
    if machine.layout_of(tree.root.path) != machine.os:
        return None
    # Reports disagree on whether Windows rounds the time of birth, so an id that the editor has used wins.
    if machine.os == "windows" and not vscode.is_workspace_file(project):
        rounded = vscode.folder_id(project, project, machine, round_up=True)
        if rounded and (rounded == former_id or tree.under(f"{vscode.WORKSPACES}/{rounded}")):
            return Workspace.named(rounded, project)
    return Workspace.at(project, machine)


def workspace_after_relink(
    tree: Tree, old_project: str | None, mover: Mover, editor: str, interim_id: Callable[[str], str]
) -> Workspace | None:
    """Return the workspace that a project's chats belong in after a relink, or None if they stay.

    While the new folder does not exist, they wait in the workspace that `interim_id` gives for it.
    """
    relocation = mover.relocation
    project = relocation.project(old_project)
    if not project and relocation.is_new_home:
        project = old_project
    if not project:
        return None
    workspace = computed_workspace(tree, project, relocation.machine)
    if workspace is None and project != old_project:
        mover.draft.note(
            f"{editor}'s id for {project} can only be worked out once that folder exists. "
            "`chatbak doctor --fix` then attaches its chats."
        )
        return Workspace.named(interim_id(project), project)
    return workspace
