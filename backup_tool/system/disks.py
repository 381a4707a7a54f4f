"""Measures sizes and free space, and finds whether a path is on a network or in a synced folder."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backup_tool.errors import NoSpace

_DEFAULT_RESERVE = 1_000_000_000
_REMOTE_TYPES = ("nfs", "cifs", "smb", "afpfs", "webdav", "davfs", "fuse.sshfs", "drvfs", "vboxsf")
_SYNC_FOLDERS = {
    "Dropbox": re.compile(r"dropbox(?: \(.+\)|-\w+)?|.+ dropbox", re.IGNORECASE),
    "iCloud": re.compile(r"mobile documents|icloud ?drive", re.IGNORECASE),
    "OneDrive": re.compile(r"onedrive(?: ?-.+)?", re.IGNORECASE),
}


def human_size(size: float) -> str:
    """Return a size in decimal units, with up to three digits."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 99.95 and unit != "B":
            return f"{size:.1f} {unit}"
        if size < 999.5:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def size_of_tree(folder: Path) -> int:
    """Return the size of a file, or of all files below a folder."""
    size = os.path.getsize(folder) if os.path.isfile(folder) else 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size


@dataclass(frozen=True)
class Reserve:
    """Space that chatbak leaves free, because a full disk is one way that apps lose chats."""

    size: int | None = None
    """None means 1 GB, or a twentieth of a disk under 20 GB."""

    def require(self, path: Path, needed: int) -> None:
        """Raise `NoSpace` if writing this many bytes at `path` would eat into the reserve."""
        usage = _usage_of(path)
        if usage is None:
            return
        reserve = min(_DEFAULT_RESERVE, usage.total // 20) if self.size is None else self.size
        if usage.free - needed < reserve:
            raise NoSpace(
                f"Not enough space at {path}: about {human_size(needed)} is needed, "
                f"{human_size(usage.free)} is free, and {human_size(reserve)} must stay free.",
                "Free some space, use another disk, or lower `reserve_mb` with `chatbak config set`.",
            )


def _usage_of(path: Path) -> "shutil._ntuple_diskusage | None":
    """Return None if the disk is absent or does not say, like some network mounts. A write then finds out."""
    for folder in (path, *path.parents):
        with suppress(OSError):
            return usage if (usage := shutil.disk_usage(folder)).total else None
    return None


def is_remote(path: Path) -> bool:
    """Say whether another computer, or Windows as seen from WSL, may have files open here."""
    import psutil

    real = Path(os.path.realpath(path))
    if real.drive.startswith("\\\\") and not real.drive.endswith(":"):  # \\?\C: is a local disk
        return True
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    if not mounts:
        return False
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint))
    options = mount.opts.split(",")
    return mount.fstype.lower().startswith(_REMOTE_TYPES) or "remote" in options or "drvfs" in mount.opts


def sync_service(path: Path) -> str | None:
    """Return the service that syncs this path, judging by the names that they give their folders."""
    names = (*path.parts, *Path(os.path.realpath(path)).parts)
    for service, pattern in _SYNC_FOLDERS.items():
        if any(map(pattern.fullmatch, names)):
            return service
    return None
