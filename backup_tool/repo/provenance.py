"""What this copy of a repository knows of its own past. It is never pushed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.documents import read_document, write_document
from backup_tool.system import records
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
        self.staying: set[str] = set()
        """The snapshots that the last prune left. They hold the text of those that it removed."""
        self.erasing = Erasing()
        self.damage: str | None = None
        try:
            fields = read_document(self._path)
            self.pruned, self.guests = set(fields["pruned"]), set(fields["guests"])
            self.gaps, self.staying = fields.get("gaps"), set(fields.get("staying", ()))
            self.erasing = records.decode(Erasing, fields.get("erasing", {}))
        except RepositoryDamaged as error:
            self.damage = error.message if os.path.lexists(self._path) else None

    @property
    def size(self) -> int:
        return size_of_tree(self._path)

    def note(self, *, pruned: Iterable[str] = (), guests: Iterable[str] = ()) -> None:
        self._save(pruned=self.pruned.union(pruned), guests=self.guests.union(guests))

    def note_staying(self, names: Iterable[str], gaps: dict[str, int]) -> None:
        """Record which snapshots a prune leaves."""
        self._save(staying=set(names), gaps=gaps)

    def note_wanted_back(self, names: Iterable[str]) -> None:
        """If these go again, an earlier prune does not explain it."""
        self._save(pruned=self.pruned.difference(names))

    def note_erasing(self, erasing: Erasing) -> None:
        """Record how far `erase` has got. The files that it retired count as pruned too."""
        retired = erasing.retired - self.erasing.retired
        self._save(pruned=self.pruned | retired, erasing=erasing)

    def mend(self) -> None:
        """What a damaged file said is lost, so start afresh."""
        self._save()

    def _save(self, **changes: Any) -> None:
        """Write the file with these attributes changed, and only then change them here."""
        new = vars(self) | changes
        if self.damage or new != vars(self):
            fields: Json = {name: sorted(new[name]) for name in ("pruned", "guests", "staying")}
            fields["gaps"] = new["gaps"]
            if new["erasing"] != Erasing():
                fields["erasing"] = {name: sorted(names) for name, names in vars(new["erasing"]).items()}
            write_document(self._path, fields, self._staging)
            vars(self).update(changes, damage=None)
