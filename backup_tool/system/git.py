"""Reads which remote a folder was cloned from, without starting git, which may not be installed."""

import os
import re
from contextlib import suppress
from pathlib import Path

_REMOTE = re.compile(r'^\s*\[remote\s+"(.*)"\][^\[]*?^\s*url\s*=\s*"?([^"\n]*)', re.MULTILINE | re.IGNORECASE)
_SCHEME_USER_AND_PORT = re.compile(r"^(?:[\w+.-]+://(?:[^/]*@)?([^/:]*)(?::\d*)?|[^/]*@)")


def clone_around(folder: str) -> Path | None:
    """Return the top folder of the work tree that an existing folder is in."""
    if not (os.path.isabs(folder) and os.path.isdir(folder)):
        return None
    return next(
        (each for each in (Path(folder), *Path(folder).parents) if os.path.exists(each / ".git")), None
    )


def remote_of(clone: Path) -> str | None:
    """Return a work tree's `origin`, or else its first remote, spelled the same for SSH and HTTPS."""
    with suppress(OSError, ValueError):
        folder = clone / ".git"
        if folder.is_file():  # a linked work tree or a submodule
            folder = clone / _text_of(folder).removeprefix("gitdir:").strip()
        if (folder / "commondir").is_file():
            folder /= _text_of(folder / "commondir").strip()
        remotes = dict(_REMOTE.findall(_text_of(folder / "config")))
        if url := remotes.get("origin", next(iter(remotes.values()), "")).strip():
            place = _SCHEME_USER_AND_PORT.sub(r"\1", url).replace(":", "/").casefold()
            return "/".join(filter(None, place.split("/"))).removesuffix(".git")
    return None


def _text_of(path: Path) -> str:
    return path.read_text("utf-8-sig", "surrogateescape")
