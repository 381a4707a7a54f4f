"""A snapshot as a view."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import apsw

from backup_tool.engine.views.catalogue import CatalogueReader, outline_blob
from backup_tool.model.chat import Store
from backup_tool.model.stores import Root
from backup_tool.model.view import File, Tree
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry, Manifest, RootRecord
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository
from backup_tool.system.stamps import current_stamp


@dataclass(frozen=True, slots=True)
class StoredFile(File):
    entry: FileEntry

    @classmethod
    def of(cls, entry: FileEntry) -> "StoredFile":
        return cls(entry.path, entry.blob.size, entry.modified_ns, entry.blob.digest, entry)

    @property
    def mark(self) -> str:
        return self.entry.stamp or self.version


def entry_of(file: File) -> FileEntry:
    assert isinstance(file, StoredFile), "content to restore comes from the repository"
    return file.entry


def store_of(entry: FileEntry) -> Store:
    return Store(entry.root, entry.path)


class StoredTree(Tree):
    def __init__(self, reader: Reader, root: Root, record: RootRecord, entries: Iterable[FileEntry]) -> None:
        super().__init__(root, {entry.path: StoredFile.of(entry) for entry in entries})
        self._reader = reader
        self.unread = dict.fromkeys(record.unread, "it could not be read when the snapshot was taken")
        self.corrupt = dict.fromkeys(record.corrupt, "it was corrupt when the snapshot was taken")
        self.still_open: Mapping[Store, apsw.Connection] = {}
        """Databases that were just copied. They hold the same bytes, and are much faster to read."""
        self.on_disk: dict[str, str] = {}
        """The same for files: the stamp that each had when it was copied."""
        self._read_from_disk: list[str] = []

    def read_what_was_stored(self) -> bool:
        """False if a file that was read from the disk has changed since it was copied."""
        return all(map(self._is_as_copied, self._read_from_disk))

    def _is_as_copied(self, path: str) -> bool:
        with suppress(OSError):
            return (
                path in self.on_disk
                and current_stamp(self.root.path / path, database=False) == self.on_disk[path]
            )
        return False

    def _open(self, file: File) -> BinaryIO:
        if self._is_as_copied(file.path):
            with suppress(OSError):
                self._read_from_disk.append(file.path)
                return (self.root.path / file.path).open("rb", buffering=1 << 18)
        return self._reader.open(entry_of(file).blob)

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        if connection := self.still_open.get(self.store(file.path)):
            return nullcontext(connection)
        return self._reader.database(entry_of(file).blob)


def blobs_of(repository: Repository, manifest: Manifest, catalogues: CatalogueReader) -> Iterator[Blob]:
    """All that a snapshot keeps in the packs."""
    for record in manifest.tools.values():
        yield from filter(None, (record.files, record.catalogue))
        yield from (entry.blob for entry in repository.files(record))
        yield from map(outline_blob, catalogues.read(record.catalogue) if record.catalogue else ())


def stored_view(
    repository: Repository, manifest: Manifest, tool: str, kind: type[StoredTree] = StoredTree
) -> list[StoredTree]:
    record = manifest.tools[tool]
    entries = defaultdict(list)
    for entry in repository.files(record):
        entries[entry.root].append(entry)
    return [
        kind(repository.reader, Root(tool, r.role, Path(manifest.host.home, r.key), r.key), r, entries[r.key])
        for r in record.roots
    ]
