"""Works out which folder the user means by a path or a name. `ignore` and `erase` never guess."""

import os
import unicodedata
from collections.abc import Collection, Sequence

from backup_tool.config import is_full_place
from backup_tool.engine.privacy.projects import Projects, name_of, without_links
from backup_tool.errors import Ambiguous, BadUsage


def folder_meant(name: str, known: Collection[str], *, any_case: bool) -> str | None:
    """Return the folder at this path or of this name, if one of the `known` projects is in it."""
    if not name.strip():
        raise BadUsage("The project's name is empty.", "Give its folder, or that folder's name.")
    folder = as_folder(name)
    here = Projects([folder, without_links(folder)], any_case=any_case)
    # Two apps can spell one folder differently.
    named = {Projects([each], any_case=any_case).digests: each for each in called(name, sorted(known))}
    found = [each for each in named.values() if each not in here]
    if any(project in here for project in known):
        found.append(folder)
    return only_one(name, found)


def called(name: str, folders: Sequence[str]) -> list[str]:
    """Return the folders that have this name, in any case."""
    return [each for each in folders if _folded(name_of(each)) == _folded(name)]


def only_one(name: str, folders: Sequence[str]) -> str | None:
    """Return the one folder, if there is any. Raises `Ambiguous`."""
    if len(folders) > 1:
        raise Ambiguous(
            f"Several projects are called {name}: {', '.join(sorted(folders))}.", "Give the path."
        )
    return next(iter(folders), None)


def as_folder(name: str) -> str:
    return name if is_full_place(name) else os.path.abspath(os.path.expanduser(name))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
