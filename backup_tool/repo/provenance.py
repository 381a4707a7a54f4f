"""Records why files have left a repository, and which came from elsewhere."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.documents import read_record, write_document
from backup_tool.system import records
from backup_tool.system.disks import size_of_tree
from backup_tool.system.watch import stamp_of

FILE = "provenance.json"


@dataclass(frozen=True)
class Erasing:
    """How far the erasures have been carried out in this copy."""

    done: frozenset[str] = frozenset()
    """The ids of the erasures that have been applied to every file but those in `unchecked`."""
    unchecked: frozenset[str] = frozenset()
    """The files that have come from elsewhere since."""
    retired: frozenset[str] = frozenset()
    """The files that were replaced. `push` deletes them at a destination, and `pull` leaves them there."""
    tainted: frozenset[str] = frozenset()
    """The digests of the stored files that still had erased text, and the ids of erasures that left some."""


@dataclass(frozen=True)
class _Notes:
    pruned: frozenset[str] = frozenset()
    guests: frozenset[str] = frozenset()
    staying: frozenset[str] = frozenset()
    gaps: dict[str, int] | None = None
    erasing: Erasing = Erasing()


class Provenance:
    """What prune, pull, import and erase have done to this copy of a repository.

    If its file is lost, `push --prune` refuses to delete until a pull and a prune have been run.
    """

    def __init__(self, repository: Path, staging: Path) -> None:
        self._path, self._staging, self._notes = repository / FILE, staging, _Notes()
        self.damage: str | None = None
        self._stamp = stamp_of(self._path)
        try:
            self._notes = read_record(_Notes, self._path)
        except RepositoryDamaged as error:
            self.damage = error.message if os.path.lexists(self._path) else None

    @property
    def is_stale(self) -> bool:
        """Whether the file has been written since it was read."""
        return stamp_of(self._path) != self._stamp

    @property
    def pruned(self) -> frozenset[str]:
        """The files that prune removed, as opposed to those that went missing."""
        return self._notes.pruned

    @property
    def guests(self) -> frozenset[str]:
        """The ids of the hosts whose snapshots were pulled or imported."""
        return self._notes.guests

    @property
    def staying(self) -> frozenset[str]:
        """The snapshots that the last prune left. They hold the text of those that it removed."""
        return self._notes.staying

    @property
    def gaps(self) -> dict[str, int] | None:
        """By host, how many numbers the last prune left out of its sequence. Release 0.1.0 did not say."""
        return self._notes.gaps

    @property
    def erasing(self) -> Erasing:
        return self._notes.erasing

    @property
    def size(self) -> int:
        return size_of_tree(self._path)

    def note(self, *, pruned: Iterable[str] = (), guests: Iterable[str] = ()) -> None:
        self._save(replace(self._notes, pruned=self.pruned.union(pruned), guests=self.guests.union(guests)))

    def note_staying(self, names: Iterable[str], gaps: dict[str, int]) -> None:
        """Record which snapshots a prune leaves."""
        self._save(replace(self._notes, staying=frozenset(names), gaps=gaps))

    def note_wanted_back(self, names: Iterable[str]) -> None:
        """Forget that these files were pruned, so that it does not explain their going again."""
        self._save(replace(self._notes, pruned=self.pruned.difference(names)))

    def note_erasing(self, erasing: Erasing) -> None:
        """Record how far `erase` has got. The files that it retired count as pruned too."""
        retired = erasing.retired - self.erasing.retired
        self._save(replace(self._notes, pruned=self.pruned | retired, erasing=erasing))

    def repair(self) -> None:
        """Replace a damaged file with an empty one. What it said is lost."""
        self._save(self._notes)

    def _save(self, notes: _Notes) -> None:
        if self.damage or notes != self._notes:
            fields = records.encode(notes, sort=True)
            if notes.erasing == Erasing():
                del fields["erasing"]
            write_document(self._path, fields, self._staging)
            self._notes, self.damage = notes, None
