"""Finds the projects whose folder is gone, and guesses where each is now."""

import difflib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.model.findings import UNKNOWN_FOLDER, Finding
from backup_tool.model.places import below, is_uri, names_in
from backup_tool.system.machine import Machine
from backup_tool.system.plaintext import count

_DEPTH, _MOST_FOLDERS = 4, 20_000
_NEVER_PROJECTS = {"node_modules", "Library", "AppData", "__pycache__", "venv"}
_SHORT_LIVED = {"worktrees", ".worktrees", "wsl$", "wsl.localhost"}
"""A worktree is meant to be removed, and WSL's folders come and go with WSL."""
_ALIKE = 0.7
_MOST_ABSENT = 2


class MovedProjects:
    """Reports the chats that an app files under a folder which no longer exists."""

    def __init__(self, machine: Machine, chats: Sequence[Chat], *, searches_home: bool) -> None:
        self._machine, self._chats, self._searches_home = machine, chats, searches_home
        self._guesses: dict[str, str | None] = {}
        projects = {chat.project for chat in chats if chat.project and not is_uri(chat.project)}
        self._in_use = set(filter(machine.exists, projects))
        self._missing = {p for p in projects - self._in_use if _SHORT_LIVED.isdisjoint(names_in(p))}

    def findings(self, app: App, chats: Sequence[Chat]) -> Iterator[Finding]:
        if app.relinker is None:
            return
        groups = defaultdict(list)
        for chat in chats:
            if chat.project and chat.project in self._missing:
                holders = (other for other in self._missing if below(chat.project, other) is not None)
                groups[min(holders, key=lambda folder: (len(folder), folder))].append(chat)
        for old, group in sorted(groups.items()):
            problem = f"{old} is no longer there, and {app.title} files these chats under that folder."
            if old not in self._guesses:
                self._guesses[old] = self._likely_place(old)
            if new := self._guesses[old]:
                fix = f"It seems to be {new} now. If so, relink its chats."
            elif self._machine.other_home and not (self._has_parent(old) and len(names_in(old)) > 2):
                continue  # the projects of another computer's home cannot be seen from here
            else:
                fix = "If it was moved or renamed, relink its chats, with the new folder in place of NEW."
            command = ("relink", old, new or UNKNOWN_FOLDER)
            yield Finding("project-moved", app.name, group, problem, fix, command=command)

    def _has_parent(self, project: str) -> bool:
        return len(names_in(project)) > 1 and self._machine.exists(os.path.dirname(project))

    def _likely_place(self, old: str) -> str | None:
        """Return the folder that any app's records prove, else one of the same name, else a similar one."""
        names, parent = names_in(old), Path(os.path.dirname(old))
        neighbours = list(_folders_in(parent)) if self._has_parent(old) else []
        nearby = [*neighbours, *(inner for folder in neighbours for inner in _folders_in(folder))]
        known = [
            *map(str, (*nearby, *(self._folders_in_home if self._searches_home else ()))),
            *sorted(self._in_use),
        ]
        theirs = (chat for chat in self._chats if chat.project and below(chat.project, old) == [])
        for chat in {(chat.tool, chat.place): chat for chat in theirs}.values():
            relinker = APPS[chat.tool].relinker
            for folder in known:
                if relinker and relinker.was_in(chat, folder, self._machine):
                    return folder
        if namesakes := [folder for folder in known if names_in(folder)[-1:] == names[-1:]]:
            return max(namesakes, key=lambda folder: len(set(names_in(folder)).intersection(names)))
        in_use = set(map(os.path.normcase, self._in_use))
        unused = [folder.name for folder in neighbours if os.path.normcase(folder) not in in_use]
        alike = difflib.get_close_matches(names[-1], unused, n=1, cutoff=_ALIKE)
        alike = alike or [name for name in unused if name.casefold().startswith(names[-1].casefold())]
        return str(parent / alike[0]) if alike else None

    @cached_property
    def _folders_in_home(self) -> list[Path]:
        return folders_in_home(self._machine.home)


def folders_in_home(home: Path) -> list[Path]:
    """Return the folders that may be projects, nearest first, less those inside git repositories."""
    found = list(_folders_in(home))
    for folder in found:  # grows as it goes
        is_shallow = len(folder.relative_to(home).parts) < _DEPTH
        if is_shallow and len(found) < _MOST_FOLDERS and not os.path.lexists(folder / ".git"):
            found += _folders_in(folder)
    return found


def not_cloned(findings: Sequence[Finding], arrived: int) -> list[Finding]:
    """Return the findings about projects that seem never to have been here, as on a new computer.

    Those are nowhere to be seen, and either many, or unused since `arrived`, the time of the last
    snapshot from elsewhere.
    """
    absent = [finding for finding in findings if UNKNOWN_FOLDER in finding.command]
    if len({finding.command[1] for finding in absent}) > _MOST_ABSENT:
        return absent
    return [finding for finding in absent if _last_use(finding) < arrived]


def describe_not_cloned(findings: Sequence[Finding]) -> str:
    projects = count(len({finding.command[1] for finding in findings}), "project")
    return (
        f"Not on this computer: {projects} with chats, last used {max(findings, key=_last_use).command[1]}. "
        "Clone those that you need. If one has moved, see `chatbak doctor --kind project-moved`."
    )


def _last_use(finding: Finding) -> int:
    return max(chat.updated or 0 for chat in finding.chats)


def _folders_in(parent: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError), os.scandir(parent) as listing:
        names = sorted(entry.name for entry in listing if entry.is_dir(follow_symlinks=False))
        yield from (parent / name for name in names if name[0] != "." and name not in _NEVER_PROJECTS)
