"""Swaps one database for another without ever deleting the first.

SQLite replays a stale WAL onto whatever file has that name, so a database and its sidecars move
together. The order of the moves keeps one rule through any crash: while the main file is missing,
the sidecars in its place belong to the database that was set aside.
"""

import itertools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backup_tool.engine.journal import Journal
from backup_tool.system import durable
from backup_tool.system.stamps import SIDECARS, pending_files
from backup_tool.system.times import parse_instant

_FOLDER = f"{durable.OWN_PREFIX}set-aside"
NUDGE_NS = 1000
"""Each later edit adds this to a tag's time, as on Windows only size and time show that a file changed."""


@dataclass(frozen=True)
class Tag:
    """Ties the databases that a command swaps to its journal, so that `undo` can find and judge them."""

    aside: str
    """The name of the folder that the old ones go into."""
    modified_ns: int
    """The time that the new ones are given. While they keep it, nobody else has written to them."""

    @classmethod
    def of(cls, journal: Journal) -> "Tag":
        # An even second that is already past, which every file system can record and none will repeat.
        began = parse_instant(journal.header.began) or journal.created
        return cls(journal.id, (began // 2000 - 1) * 2_000_000_000)

    def is_on(self, database: Path) -> bool:
        """Say whether a database still has this tag's time, and so holds only what the command wrote."""
        with suppress(FileNotFoundError):
            moved_on = database.stat().st_mtime_ns - self.modified_ns
            is_pending = any(
                each.st_mtime_ns != self.modified_ns for each in pending_files(database).values()
            )
            return 0 <= moved_on < 100 * NUDGE_NS and not is_pending
        return False


def aside_path(target: Path, aside: str) -> Path:
    """Return where a database is kept once the journal with the id `aside` has replaced it."""
    target = Path(os.path.realpath(target))
    return target.parent / _FOLDER / aside / target.name


def set_aside_from(target: Path) -> list[Path]:
    """Return the databases that have been set aside from a place."""
    target = Path(os.path.realpath(target))
    copies = (folder / target.name for folder in (target.parent / _FOLDER).glob("*"))
    return sorted(filter(os.path.exists, copies))


def is_half_swapped(target: Path, aside: str, *, stays_empty: bool) -> bool:
    """Say whether a swap was cut short. `stays_empty` means that no new database was to be put there."""
    target = Path(os.path.realpath(target))
    is_out = aside_path(target, aside).exists() and not target.exists()
    return is_out and (not stays_empty or bool(_present(target)))


def swap_in(staged: Path | None, target: Path, aside: str, last_look: Callable[[], None]) -> None:
    """Set aside what is at `target`, and put `staged` there. Only renames follow `last_look`."""
    target = Path(os.path.realpath(target))
    kept = aside_path(target, aside)
    try:
        if _present(target):
            durable.make_folders(kept.parent)
        last_look()
        _move(target, kept, reversed(_present(target)))
        if staged:
            _move(staged, target, reversed(_present(staged)))
    except BaseException:
        if not target.exists():
            _move(kept, target, _present(kept))
        _tidy(kept)
        raise
    if kept.parent.exists():
        durable.sync_folder(kept.parent)
    durable.sync_folder(target.parent, flush_drive=True)


def swap_back(target: Path, aside: str, *, keep_current: bool) -> None:
    """Put back what was set aside. The present database is removed, or with `keep_current` set aside."""
    target = Path(os.path.realpath(target))
    # The first free place. If an interrupted run left sidecars there, their database must follow them.
    places = (aside_path(target, f"{aside}-undone-{number}") for number in itertools.count(1))
    kept = next(place for place in places if not place.exists())
    if target.exists() and (keep_current or _present(kept)):
        durable.make_folders(kept.parent)
        if "-wal" in _present(kept) and not pending_files(target):  # reading it has made an empty one since
            durable.remove(Path(f"{target}-wal"))
        _move(target, kept, _present(target))
        durable.sync_folder(kept.parent)
    elif target.exists():
        for suffix in _present(target):
            durable.remove(Path(f"{target}{suffix}"))
    earlier = aside_path(target, aside)
    _move(earlier, target, _present(earlier))
    _tidy(earlier)
    durable.sync_folder(target.parent, flush_drive=True)


def _present(database: Path) -> list[str]:
    """Return the suffixes of a database's files that exist, with the main file's last."""
    return [suffix for suffix in (*SIDECARS, "") if os.path.lexists(f"{database}{suffix}")]


def _move(source: Path, target: Path, suffixes: Iterable[str]) -> None:
    for suffix in suffixes:
        durable.rename(Path(f"{source}{suffix}"), Path(f"{target}{suffix}"))


def _tidy(kept: Path) -> None:
    durable.remove_if_empty(kept.parent)
    durable.remove_if_empty(kept.parent.parent)
