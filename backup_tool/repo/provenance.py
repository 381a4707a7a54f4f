"""What this copy of a repository knows of its own past. It is never pushed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.documents import read_document, write_document
from backup_tool.system.disks import size_of_tree
from backup_tool.system.jsontext import Json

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

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        return cls(**{name: frozenset(fields.get(name, ())) for name in cls.__dataclass_fields__})


class Provenance:
    """If the file is lost, `push --prune` refuses to delete until a pull and a prune have been run."""

    def __init__(self, repository: Path, staging: Path) -> None:
        self._path, self._staging = repository / FILE, staging
        self.pruned: set[str] = set()
        """The files that prune removed, as opposed to those that went missing."""
        self.guests: set[str] = set()
        """The ids of the hosts whose snapshots were pulled or imported."""
        self.gaps: dict[str, int] | None = None
        """By host: how many numbers the last prune left out of its sequence. Release 0.1.0 did not say."""
        self.erasing = Erasing()
        self.damage: str | None = None
        try:
            fields = read_document(self._path)
            self.pruned, self.guests = set(fields["pruned"]), set(fields["guests"])
            self.gaps = fields.get("gaps")
            self.erasing = Erasing.from_json(fields.get("erasing", {}))
        except RepositoryDamaged as error:
            self.damage = error.message if os.path.lexists(self._path) else None

    @property
    def size(self) -> int:
        return size_of_tree(self._path)

    def note(self, *, pruned: Iterable[str] = (), guests: Iterable[str] = ()) -> None:
        self._save(self.pruned.union(pruned), self.guests.union(guests), self.gaps)

    def note_gaps(self, gaps: dict[str, int]) -> None:
        self._save(self.pruned, self.guests, gaps)

    def note_wanted_back(self, names: Iterable[str]) -> None:
        """If these go again, an earlier prune does not explain it."""
        self._save(self.pruned.difference(names), self.guests, self.gaps)

    def note_erasing(self, erasing: Erasing) -> None:
        """Record how far `erase` has got. The files that it retired count as pruned too."""
        retired = erasing.retired - self.erasing.retired
        self._save(self.pruned | retired, self.guests, self.gaps, erasing)

    def mend(self) -> None:
        """What a damaged file said is lost, so start afresh."""
        self._save(self.pruned, self.guests, self.gaps)

    def _save(
        self, pruned: set[str], guests: set[str], gaps: dict[str, int] | None, erasing: Erasing | None = None
    ) -> None:
        new = (pruned, guests, gaps, erasing := erasing or self.erasing)
        if self.damage or new != (self.pruned, self.guests, self.gaps, self.erasing):
            fields: Json = {"pruned": sorted(pruned), "guests": sorted(guests), "gaps": gaps}
            if erasing != Erasing():
                fields["erasing"] = {name: sorted(names) for name, names in vars(erasing).items()}
            write_document(self._path, fields, self._staging)
            self.pruned, self.guests, self.gaps, self.erasing = new
            self.damage = None
