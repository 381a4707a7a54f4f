"""A stamp is a summary of a file's `stat`. While it stays the same, the file has not changed."""

import os
import sys
from pathlib import Path

SIDECARS = ("-wal", "-shm", "-journal")
"""Suffixes of the files that SQLite keeps beside a database."""

RACY_NS = 3_000_000_000
"""A file this young can change again within one tick of its clock; FAT ticks every 2 s."""


def file_stamp(status: os.stat_result) -> str:
    if sys.platform == "win32":  # there, ctime is the creation time, and folder listings give no inode
        return f"{status.st_size}:{status.st_mtime_ns}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def last_change_ns(status: os.stat_result) -> int:
    return max(status.st_mtime_ns, status.st_ctime_ns)


def sidecar(database: Path, suffix: str) -> Path:
    # SQLite follows a link to a database, and puts these beside the real file.
    return Path((os.path.realpath(database) if os.path.islink(database) else str(database)) + suffix)


def pending_files(database: Path) -> dict[str, os.stat_result]:
    """Return the sidecars that hold data, by suffix. `-shm` is left out, as merely reading changes it."""
    found = {}
    for suffix in ("-wal", "-journal"):
        try:
            status = sidecar(database, suffix).stat()
        except FileNotFoundError:
            continue
        if status.st_size:
            found[suffix] = status
    return found


def database_stamp(status: os.stat_result, pending: dict[str, os.stat_result]) -> str:
    # No ctime for sidecars: SQLite running as root chowns them whenever it opens them.
    return file_stamp(status) + "".join(f"{s}:{p.st_size}:{p.st_mtime_ns}" for s, p in pending.items())


def current_stamp(path: Path, *, database: bool) -> str | None:
    """Return the stamp of the file at `path`, or None if there is none."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return database_stamp(status, pending_files(path)) if database else file_stamp(status)
