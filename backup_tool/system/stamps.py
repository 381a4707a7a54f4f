"""A stamp is a summary of a file's `stat`. While it stays the same, the file has not changed."""

import os
import sys
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

SIDECARS = ("-wal", "-shm", "-journal")
"""Suffixes of the files that SQLite keeps beside a database."""

WAL_HEADER, FRAME_HEADER = 32, 24

RACY_NS = 3_000_000_000
"""A file this young can change again within one tick of its clock; FAT ticks every 2 s."""
_EXFAT_TICK_NS = 10_000_000


def file_stamp(status: os.stat_result) -> str:
    if sys.platform == "win32":  # there, ctime is the creation time, and folder listings give no inode
        return f"{status.st_size}:{status.st_mtime_ns}"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def last_change_ns(status: os.stat_result) -> int:
    return max(status.st_mtime_ns, status.st_ctime_ns)


def may_be_on_fat(status: os.stat_result) -> bool:
    """Say whether the times are as coarse as on FAT or exFAT, where a new file may not date its folder."""
    return not (status.st_mtime_ns % _EXFAT_TICK_NS or status.st_ctime_ns % _EXFAT_TICK_NS)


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


def database_stamp(path: Path, status: os.stat_result, pending: dict[str, os.stat_result]) -> str:
    # No ctime for sidecars: SQLite running as root chowns them whenever it opens them.
    stamp = file_stamp(status) + "".join(f"{s}:{p.st_size}:{p.st_mtime_ns}" for s, p in pending.items())
    # Windows may keep a file's old time until it is closed, and a WAL that is being reused keeps its size.
    if sys.platform == "win32" and "-wal" in pending:
        with suppress(OSError):
            stamp += f":{_newest_frame(sidecar(path, '-wal')).hex()}"
    return stamp


def _newest_frame(wal: Path) -> bytes:
    """Return the header of the frame that was last written to a WAL. Its checksum covers all before it."""
    with wal.open("rb", buffering=0) as file:
        header = file.read(WAL_HEADER)
        size = FRAME_HEADER + int.from_bytes(header[8:12])

        def frame(index: int) -> bytes:
            file.seek(WAL_HEADER + index * size)
            return file.read(FRAME_HEADER)

        frames = range((file.seek(0, os.SEEK_END) - WAL_HEADER) // size)
        # The frames with the header's salt come first. The rest are left from before the WAL was reused.
        current = bisect_left(frames, True, key=lambda index: frame(index)[8:16] != header[16:24])
        return frame(current - 1) if current else header


def current_stamp(path: Path, *, database: bool) -> str | None:
    """Return the stamp of the file at `path`, or None if there is none."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return database_stamp(path, status, pending_files(path)) if database else file_stamp(status)
