"""Handles two ways in which Windows paths differ: junctions, and a limit on length."""

import os
import stat
import sys

_NEAR_WINDOWS_LIMIT = 248  # for a folder; a file's path may have 259 characters


def is_link(entry: os.DirEntry[str]) -> bool:
    """Say whether this is a symbolic link or a junction, which Python takes for a plain folder."""
    if sys.platform == "win32" and not entry.is_symlink():
        return entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return entry.is_symlink()


def why_not_found(path: str | os.PathLike[str]) -> str | None:
    """Return the cause of a `FileNotFoundError`, or None if there really is nothing at the path."""
    if os.path.lexists(path):
        return "it is a link to something that is not there"
    if sys.platform == "win32" and len(os.fspath(path)) >= _NEAR_WINDOWS_LIMIT:
        return "its path is too long for Windows until LongPathsEnabled is set in the registry"
    return None
