"""Works out which folder the user means, and which other projects work on it. It never guesses."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from backup_tool.config import is_full_place
from backup_tool.engine.privacy.projects import Projects, folder_names_for, name_of, without_links
from backup_tool.errors import Ambiguous, BadUsage
from backup_tool.model.places import uri_to_project
from backup_tool.system import jsontext

# A workspace file may have comments and trailing commas, so it is not parsed as JSON.
_WINDOW_FOLDER = re.compile(rb'"(path|uri)"\s*:\s*("(?:[^"\\]|\\.)*")')


def folder_meant(name: str, known: Collection[str], *, any_case: bool) -> str | None:
    """Return the folder at this path or of this name, if one of the `known` projects is in it."""
    if not name.strip():
        raise BadUsage("The project's name is empty.", "Give its folder, or that folder's name.")
    folder = as_folder(name)
    here = Projects([folder, without_links(folder)], any_case=any_case)
    alike = sorted(each for each in known if _folded(name_of(each)) == _folded(name))
    # Two apps can spell one folder differently.
    named = {Projects([each], any_case=any_case).digests: each for each in alike}
    found = [each for each in named.values() if each not in here]
    if any(project in here for project in known):
        found.append(folder)
    if len(found) > 1:
        raise Ambiguous(f"Several projects are called {name}: {', '.join(sorted(found))}.", "Give the path.")
    return next(iter(found), None)


def related_projects(projects: Projects, known: Collection[str]) -> dict[str, str]:
    """Return the projects outside some folders that still work on their files, each with how it does."""
    related: dict[str, str] = {}
    if not projects:
        return related
    for folder in projects.folders:
        for link in Path(folder).glob(".git/worktrees/*/gitdir"):
            related[os.path.dirname(_linked_path(link))] = f"a git worktree of {folder}"
    inside = (place for place in (*known, *projects.folders) if place in projects)
    owners = {name: place for place in inside for name in folder_names_for(place)}
    for place in known:
        for name in folder_names_for(place) & owners.keys():
            related[place] = (
                f"filed under the same name as {owners[name]} by some apps, so the notes, logs and unlisted "
                "chats there count as its own"
            )
    for place in filter(os.path.isabs, known):
        if place.endswith((".code-workspace", "workspace.json")):
            if folder := next((each for each in _window_folders(Path(place)) if each in projects), ""):
                related[place] = f"a window with several folders, among them {folder}"
        elif (main := _linked_path(Path(place, ".git")).partition(f"{os.sep}.git{os.sep}")[0]) in projects:
            related[place] = f"a git worktree of {main}"
    return {place: how for place, how in sorted(related.items()) if place and place not in projects}


def _linked_path(file: Path) -> str:
    """Return the path in one of the files by which git ties a worktree to its repository, or nothing."""
    with suppress(OSError):
        return os.path.normpath(file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir:").strip())
    return ""


def _window_folders(file: Path) -> Iterator[str]:
    with suppress(OSError, ValueError):
        for kind, quoted in _WINDOW_FOLDER.findall(file.read_bytes()):
            place = jsontext.loads(quoted)
            yield uri_to_project(place) if kind == b"uri" else os.path.normpath(file.parent / place)


def as_folder(name: str) -> str:
    """Return a path made absolute. A URI, or another system's path, stays as it is."""
    return name if is_full_place(name) else os.path.abspath(os.path.expanduser(name))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
