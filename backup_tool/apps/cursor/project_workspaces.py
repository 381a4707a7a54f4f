"""Works out which workspace a user would open a project in now.

One folder can have many workspaces: after a fresh clone, under another spelling of its path or host, or in
a workspace file. A window lists only the chats of its own.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from backup_tool.model.places import is_uri
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.settings import read_settings, read_text
from backup_tool.toolkit.workspaces import Workspace, computed_workspace

_UNTITLED = re.compile(r"[/\\]Workspaces[/\\]([0-9]+)[/\\]workspace\.json$")
_REMOTE = re.compile(r"vscode-remote://([^/+]+)\+([^/]*)(.*)", re.DOTALL)
_WSL_SHARE = re.compile(r"\\\\wsl(?:\$|\.localhost)\\([^\\]+)(.*)", re.IGNORECASE | re.DOTALL)
_ABOUT_THE_SAME_TIME_NS = 60 * 10**9


def untitled_definition(project: str | None) -> str | None:
    """If a project is an untitled workspace, return the path of its definition below the data folder."""
    match = _UNTITLED.search(project or "")
    return f"Workspaces/{match[1]}/workspace.json" if match else None


class ProjectWorkspaces:
    """The workspaces of one data folder, grouped by the real folder that each one opens."""

    def __init__(self, tree: Tree, workspaces: Mapping[str, Workspace], machine: Machine) -> None:
        self._tree, self._workspaces, self._machine = tree, workspaces, machine
        self._is_native = machine.layout_of(tree.root.path) == machine.os

    def current(self, workspace_id: str, project: str) -> Workspace | None:
        """Return the workspace that is in use for a project that had this one, if that can be told."""
        latest = self._workspaces.get(workspace_id) or Workspace.named(workspace_id, project)
        if not self._can_be_opened(project):
            latest = Workspace.named("", project)
        for other in self._by_folder[self._folder_key(project)]:
            # An untitled workspace can be discarded at any moment, so nothing is moved into one.
            if not untitled_definition(other.project) and self._is_later(other, latest):
                latest = other
        place = latest.project or project
        if latest.id == workspace_id and (definition := untitled_definition(place)):
            if self._tree.root.other_home is not None or self._machine.exists(place):
                return latest
            # It comes from another computer, and has another id here.
            return computed_workspace(self._tree, str(self._tree.root.path / definition), self._machine)
        if is_uri(place) or (latest.id and not self._is_native):
            return latest if latest.id else None
        existing = place if latest.id else self._what_is_left_of(place)
        return computed_workspace(self._tree, existing, self._machine, workspace_id) if existing else None

    def _can_be_opened(self, project: str) -> bool:
        if definition := untitled_definition(project):
            return definition in self._tree.files
        cannot_be_checked = is_uri(project) or _WSL_SHARE.match(project) or not self._is_native
        return bool(cannot_be_checked) or self._machine.exists(project)

    def _is_later(self, first: Workspace, second: Workspace) -> bool:
        """Compare by last use or, if that was at about the same time, by first use."""

        def lead(name: str) -> int:
            files = (self._tree.files.get(f"{each.folder}/{name}") for each in (first, second))
            ours, theirs = (file.modified_ns if file else 0 for file in files)
            return ours - theirs

        by_use = lead("state.vscdb")
        return (by_use if abs(by_use) > _ABOUT_THE_SAME_TIME_NS else lead("workspace.json")) > 0

    def _what_is_left_of(self, project: str) -> str | None:
        """For a missing project, return its path in another letter case, or the folder of its file."""
        if found := _in_any_case(Path(project)):
            return str(found)
        folder = os.path.dirname(project)
        is_known = project.endswith(".code-workspace") and self._by_folder[self._folder_key(folder)]
        return folder if is_known else None

    @cached_property
    def _by_folder(self) -> defaultdict[str, list[Workspace]]:
        groups = defaultdict(list)
        for workspace in self._workspaces.values():
            if (project := workspace.project) and self._can_be_opened(project):
                groups[self._folder_key(project)].append(workspace)
        return groups

    def _folder_key(self, project: str) -> str:
        """Return a key that is the same for all spellings of one folder."""
        if share := _WSL_SHARE.match(project):
            return f"wsl+{share[1].lower()}" + share[2].replace("\\", "/").rstrip("/")
        if remote := _REMOTE.match(project):
            kind, host = remote[1].lower(), remote[2]
            host = self._ssh_host(host) if kind == "ssh-remote" else host.lower()
            return f"{kind}+{host}{remote[3].rstrip('/')}"
        folder = self._main_folder(project) or project
        with suppress(OSError, ValueError):
            status = self._machine.stat(folder)
            if status.st_ino and self._is_native:
                return f"{status.st_dev}:{status.st_ino}"
        return _fold(folder.rstrip("/\\"))

    def _main_folder(self, project: str) -> str | None:
        """Return the only folder of a workspace file, or the one that an untitled workspace grew from."""
        definition = untitled_definition(project)
        if definition:
            folders = objects_at(self._tree.json_object(definition), "folders")[:1]
        elif vscode.is_workspace_file(project):
            folders = objects_at(read_settings(Path(project)), "folders")
        else:
            return None
        path = text_at(folders[0], "path") if len(folders) == 1 else ""
        return os.path.normpath(os.path.join(os.path.dirname(project), path)) if path else None

    def _ssh_host(self, name: str) -> str:
        with suppress(ValueError):
            name = text_at(jsontext.parse_object(bytes.fromhex(name)), "hostName") or name
        alias = name.rpartition("@")[2].lower()
        return self._ssh_aliases.get(alias, alias)

    @cached_property
    def _ssh_aliases(self) -> dict[str, str]:
        """The host and port of each SSH alias. The file is read for these alone, and never stored."""
        settings: defaultdict[str, dict[str, str]] = defaultdict(dict)
        aliases: list[str] = []
        for line in read_text(self._machine.home / ".ssh/config").lower().splitlines():
            keyword, *values = line.replace("=", " ").split() or [""]
            if keyword in ("host", "match"):
                aliases = values if keyword == "host" else []
            elif values and keyword in ("hostname", "port"):
                for alias in aliases:
                    settings[alias].setdefault(keyword, values[0])
        return {
            alias: f"{own.get('hostname', alias)}:{own.get('port', '22')}".removesuffix(":22")
            for alias, own in settings.items()
        }


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _in_any_case(path: Path) -> Path | None:
    """Return the existing path that differs from this one at most in letter case."""
    with suppress(OSError, ValueError):
        if path.is_absolute() and path.exists():
            return path
        if path.is_absolute() and path.name and (parent := _in_any_case(path.parent)):
            return next((other for other in parent.iterdir() if _fold(other.name) == _fold(path.name)), None)
    return None
