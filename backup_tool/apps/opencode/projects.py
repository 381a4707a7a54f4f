"""Works out the project under which OpenCode lists the sessions of a folder on this computer."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from backup_tool.apps.opencode.tables import NO_PROJECT, project_id_of
from backup_tool.sqlite.rows import Text
from backup_tool.system.programs import output_of
from backup_tool.toolkit.settings import read_text

_REMOTE = re.compile(r"(?:\w[\w+.-]*://(?:[^@/]*@)?([^/:]+)(?::\d+)?/|(?:[^@/:]+@)?([^/:]+):(?!//))/*(.+)")


class Project(NamedTuple):
    """A project's id, and the folder at its top."""

    id: str
    root: Path


def project_of(folder: Path, *, is_version_2: bool) -> Project:
    """Return a folder's project. That of a git repository goes by its remote, or else its first commit."""

    def git(*arguments: str) -> list[str]:
        return output_of(["git", "-C", str(folder), *arguments]).splitlines()

    if len(places := git("rev-parse", "--show-toplevel", "--git-common-dir")) != 2:
        if is_version_2:
            return Project(str(project_id_of(str(folder))), folder)
        return Project(NO_PROJECT, Path(folder.anchor))
    work_tree, store = places
    project_id = (
        _id_of_remote("".join(git("remote", "get-url", "origin")))
        or read_text(folder / store / "opencode").strip()  # where the app keeps an id that it has given
        or min(git("rev-list", "--max-parents=0", "HEAD"), default=NO_PROJECT)
    )
    return Project(project_id, Path(work_tree))


def _id_of_remote(url: str) -> str:
    if not (match := _REMOTE.fullmatch(url)):
        return ""
    host, path = (match[1] or match[2]).lower(), re.sub(r"\.git/?$", "", match[3]).rstrip("/")
    return hashlib.sha1(Text.of(f"git-remote:{host}/{path}"), usedforsecurity=False).hexdigest()
