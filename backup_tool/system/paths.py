"""Knows how systems differ over paths: junctions, a limit on length, and the files that they scatter."""

import os
import stat
import sys

_NEAR_WINDOWS_LIMIT = 248  # for a folder; a file's path may have 259 characters
_CLUTTER = {"Icon\r", "Icon\uf00d", "desktop.ini", "Thumbs.db", "System Volume Information", "$RECYCLE.BIN"}
_CLUTTER |= {"lost+found", "@eaDir", "#recycle", "#snapshot", "@Recycle"}


def is_clutter(name: str) -> bool:
    """Say whether a name is hidden, or one that a file manager, a file system or a NAS makes unasked."""
    return name.startswith(".") or name in _CLUTTER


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
