"""Finds the stored data that a repository document refers to."""

from collections.abc import Iterator
from pathlib import Path

from backup_tool.engine.journal import Journal
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import Blob, FrameId
from backup_tool.repo.documents import read_document
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository


def is_snapshot(name: str) -> bool:
    return name.startswith("snapshots/")


def in_safe_order(names: list[str]) -> list[str]:
    """Sort documents for sending. A journal follows its marks, as without them it looks interrupted."""
    return sorted(names, key=lambda name: (is_snapshot(name), -name.count("."), name))


class Needs:
    """Checks snapshots and undo journals against the data that a repository has."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._tables = repository, SnapshotTables(repository)

    def are_met(self, name: str, path: Path) -> bool:
        """Say whether the repository has all the data that this document refers to."""
        try:
            return all(map(self._repository.reader.has, self._blobs(name, path)))
        except RepositoryDamaged:
            return False

    def frames(self, name: str, path: Path) -> set[FrameId]:
        """Return the frames that this document refers to, or raise `RepositoryDamaged`."""
        return {frame for blob in self._blobs(name, path) for frame in blob.frames()}

    def _blobs(self, name: str, path: Path) -> Iterator[Blob]:
        fields = read_document(path, name)
        if is_snapshot(name):
            yield from self._tables.blobs(Manifest.from_json(fields))
        elif name.startswith("undo/") and name.count(".") == 1:
            yield from Journal.from_json(Path(name).stem, fields).blobs(self._repository.reader)
