"""What this copy of a repository knows of its own past. It is never pushed."""

import os
from collections.abc import Iterable
from pathlib import Path

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.documents import read_document, write_document
from backup_tool.system.disks import size_of_tree

FILE = "provenance.json"


class Provenance:
    """If the file is lost, `push --prune` refuses to delete until a pull and a prune have been run."""

    def __init__(self, repository: Path, staging: Path) -> None:
        self._path, self._staging = repository / FILE, staging
        self.pruned: set[str] = set()
        """The files that prune removed, as opposed to those that went missing."""
        self.guests: set[str] = set()
        """The ids of the hosts whose snapshots were pulled or imported."""
        self.damage: str | None = None
        try:
            fields = read_document(self._path)
            self.pruned, self.guests = set(fields["pruned"]), set(fields["guests"])
        except RepositoryDamaged as error:
            self.damage = error.message if os.path.lexists(self._path) else None

    @property
    def size(self) -> int:
        return size_of_tree(self._path)

    def note(self, *, pruned: Iterable[str] = (), guests: Iterable[str] = ()) -> None:
        self._save(self.pruned.union(pruned), self.guests.union(guests))

    def note_wanted_back(self, names: Iterable[str]) -> None:
        """If these go again, an earlier prune does not explain it."""
        self._save(self.pruned.difference(names), self.guests)

    def mend(self) -> None:
        """What a damaged file said is lost, so start afresh."""
        self._save(self.pruned, self.guests)

    def _save(self, pruned: set[str], guests: set[str]) -> None:
        if self.damage or (pruned, guests) != (self.pruned, self.guests):
            write_document(self._path, {"pruned": sorted(pruned), "guests": sorted(guests)}, self._staging)
            self.pruned, self.guests, self.damage = pruned, guests, None
