"""What VS Code and its forks have in common: data folders, workspaces and their URIs."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from backup_tool.model.places import URI_DRIVE, as_editor_spells, project_to_uri, split_uri, uri_to_project
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.toolkit.fields import object_at, text_at

GLOBAL_STORAGE = "User/globalStorage"
GLOBAL_DATABASE = f"{GLOBAL_STORAGE}/state.vscdb"
WORKSPACES = "User/workspaceStorage"
DATABASE, ITEMS = "state.vscdb", "ItemTable"
DEFINITION = "workspace.json"


def data_folders(machine: Machine, product: str) -> Iterator[Path]:
    if portable := machine.variable("VSCODE_PORTABLE"):
        yield portable / "user-data"
    if application_data := machine.variable("VSCODE_APPDATA"):
        yield application_data / product
    yield from (folder / product for folder in machine.settings_folders())


def is_workspace_file(project: str) -> bool:
    return project.lower().endswith((".code-workspace", "workspace.json"))


def workspace_id(place: str, machine: Machine, *, is_folder: bool = True) -> str | None:
    """Return the id that the editor computes now for a folder or workspace file.

    `place` is spelled as in `Chat.project`. A local one that is not there has no id.
    """
    if "://" in place:
        return hashed(project_to_uri(place))
    if not machine.exists(place):
        return None
    if is_folder:
        return folder_id(place, place, machine)
    return hashed(place if machine.os == "linux" else place.lower())


def folder_id(path: str, now_at: str, machine: Machine, *, round_up: bool = False) -> str | None:
    """Return the id that the folder which is now at `now_at` has, or had, under `path`."""
    try:
        status = machine.stat(now_at)
    except (OSError, ValueError):
        return None
    # Before Python 3.12, Windows gives the time of birth as that of change.
    born = getattr(status, "st_birthtime", status.st_ctime) * 1000
    if machine.os == "linux":
        number = status.st_ino
    elif machine.os == "macos" or round_up:
        number = int(born + 0.5)
    else:
        number = int(born)
    return hashed(f"{as_editor_spells(path)}{number or ''}")


def hashed(text: str) -> str:
    return hashlib.md5(text.encode("utf-8", "replace"), usedforsecurity=False).hexdigest()


def identifier_to_project(identifier: Json) -> str | None:
    """Return the folder or `.code-workspace` file of a `workspaceIdentifier`."""
    uri = object_at(identifier, "uri") or object_at(identifier, "configPath")
    if external := text_at(uri, "external"):
        return uri_to_project(external)
    if authority := text_at(uri, "authority"):
        return f"{text_at(uri, 'scheme')}://{authority}{text_at(uri, 'path')}"
    return text_at(uri, "fsPath") or text_at(uri, "path") or None


def workspace_identifier(workspace_id: str, definition: Json) -> Json:
    """Make the `workspaceIdentifier` of a workspace from its `workspace.json`."""
    folder, multi_root = text_at(definition, "folder"), text_at(definition, "workspace")
    if not (external := folder or multi_root):
        return {"id": workspace_id}
    scheme, authority, path = split_uri(external)
    uri: Json = {"$mid": 1, "external": external, "path": path, "scheme": scheme}
    if authority:
        uri["authority"] = authority  # unescaped: with %2B here, SSH stops connecting
    if scheme == "file":
        uri["fsPath"] = uri_to_project(external)
        if authority or URI_DRIVE.match(path):
            uri["_sep"] = 1
    return {"id": workspace_id, "uri" if folder else "configPath": uri}
