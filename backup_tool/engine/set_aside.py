"""Swapping one database for another without ever deleting the first.

SQLite replays a stale WAL onto whatever file has that name, so a database and its sidecars move
together. The order of the moves keeps one rule through any crash: while the main file is missing,
the sidecars in its place belong to the database that was set aside.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from backup_tool.system import durable
from backup_tool.system.stamps import SIDECARS

_FOLDER = f"{durable.OWN_PREFIX}set-aside"


@dataclass(frozen=True)
class Tag:
    """What ties the databases that a change swaps to its journal."""

    aside: str
    """The name of the folder that the old ones go into."""
    modified_ns: int
    """The time that the new ones are given. While they keep it, nobody else has written to them."""


def aside_path(target: Path, aside: str) -> Path:
    target = Path(os.path.realpath(target))
    return target.parent / _FOLDER / aside / target.name


def swap_in(staged: Path | None, target: Path, aside: str) -> None:
    """Set aside what is at `target`, and put `staged` there."""
    target = Path(os.path.realpath(target))
    try:
        _move(target, aside_path(target, aside), ("", *SIDECARS))
        if staged:
            durable.rename(staged, target)
    except BaseException:
        if not target.exists():
            _move(aside_path(target, aside), target, (*SIDECARS, ""))
        raise
    durable.sync_folder(target.parent, flush_drive=True)


def swap_back(target: Path, aside: str, keep_current_as: str | None) -> None:
    target = Path(os.path.realpath(target))
    if target.exists() and keep_current_as:
        _move(target, aside_path(target, keep_current_as), (*SIDECARS, ""))
    elif target.exists():
        for suffix in (*SIDECARS, ""):
            durable.remove(Path(f"{target}{suffix}"))
    earlier = aside_path(target, aside)
    _move(earlier, target, (*SIDECARS, ""))
    durable.remove_if_empty(earlier.parent)
    durable.remove_if_empty(earlier.parent.parent)
    durable.sync_folder(target.parent, flush_drive=True)


def _move(source: Path, target: Path, suffixes: tuple[str, ...]) -> None:
    present = [suffix for suffix in suffixes if os.path.lexists(f"{source}{suffix}")]
    if present:
        durable.make_folders(target.parent)
        for suffix in present:
            durable.rename(Path(f"{source}{suffix}"), Path(f"{target}{suffix}"))
        durable.sync_folder(target.parent)
