"""What VS Code and its forks have in common: data folders, workspaces and their URIs."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from backup_tool.apps.fields import object_at, text_at
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine

GLOBAL_DATABASE = "User/globalStorage/state.vscdb"
WORKSPACES = "User/workspaceStorage"
_DRIVE = re.compile(r"/[A-Za-z]:")


def data_folders(machine: Machine, product: str) -> Iterator[Path]:
    if portable := machine.variable("VSCODE_PORTABLE"):
        yield portable / "user-data"
    if application_data := machine.variable("VSCODE_APPDATA"):
        yield application_data / product
    yield from (folder / product for folder in machine.settings_folders())


def uri_to_project(uri: str) -> str:
    """A local folder as its OS spells it, or a remote one as a readable URI."""
    scheme, authority, path = _split(uri)
    if scheme != "file":
        return unquote(uri)
    if _DRIVE.match(path):
        return path[1].lower() + path[2:].replace("/", "\\")
    return f"//{authority}{path}".replace("/", "\\") if authority else path


def identifier_to_project(identifier: Json) -> str | None:
    """The folder or `.code-workspace` file of a `workspaceIdentifier`."""
    uri = object_at(identifier, "uri") or object_at(identifier, "configPath")
    if external := text_at(uri, "external"):
        return uri_to_project(external)
    if authority := text_at(uri, "authority"):
        return f"{text_at(uri, 'scheme')}://{authority}{text_at(uri, 'path')}"
    return text_at(uri, "fsPath") or text_at(uri, "path") or None


def workspace_identifier(workspace_id: str, definition: Json) -> Json:
    """The `workspaceIdentifier` for a workspace, from its `workspace.json`."""
    folder, multi_root = text_at(definition, "folder"), text_at(definition, "workspace")
    if not (external := folder or multi_root):
        return {"id": workspace_id}
    scheme, authority, path = _split(external)
    uri: Json = {"$mid": 1, "external": external, "path": path, "scheme": scheme}
    if authority:
        uri["authority"] = authority  # unescaped: with %2B here, SSH stops connecting
    if scheme == "file":
        uri["fsPath"] = uri_to_project(external)
        if authority or _DRIVE.match(path):
            uri["_sep"] = 1
    return {"id": workspace_id, "uri" if folder else "configPath": uri}


def _split(uri: str) -> tuple[str, str, str]:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return "", "", uri
    return parts.scheme, unquote(parts.netloc), unquote(parts.path)
