"""A snapshot's files as a view, and its lists of files and chats."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import apsw

from backup_tool.engine.views.catalogue import load_chat, outline_blob
from backup_tool.model.chat import Chat, Store
from backup_tool.model.store_names import database_beside
from backup_tool.model.stores import Root
from backup_tool.model.view import File, Tree
from backup_tool.repo.blob import Blob, SpanMap
from backup_tool.repo.manifest import FileEntry, Host, Manifest, RootRecord
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository
from backup_tool.sqlite.image import Image
from backup_tool.sqlite.later_rows import SUFFIX, put_rows
from backup_tool.sqlite.overlay import Overlay
from backup_tool.sqlite.vfs import open_image
from backup_tool.system import jsontext, records
from backup_tool.system.stamps import SIDECARS

_T = TypeVar("_T")
_A_FEW_LINES = 4096


@dataclass(frozen=True, slots=True)
class StoredFile(File):
    """A file in a snapshot."""

    entry: FileEntry
    later_rows: Blob | None = None
    """For a database in a quick snapshot, the rows that bring its image up to date."""
    sidecars: tuple[FileEntry, ...] = ()
    """For a database that was copied byte by byte, the files that SQLite had beside it."""

    @classmethod
    def of(cls, entry: FileEntry, rows: FileEntry | None = None) -> "StoredFile":
        version = entry.blob.digest + (rows.blob.digest if rows else "")
        return cls(
            entry.path, entry.blob.size, entry.modified_ns, version, entry, rows.blob if rows else None
        )

    @property
    def mark(self) -> str:
        return self.version if self.later_rows else self.entry.stamp or self.version

    @property
    def is_database(self) -> bool:
        return bool(self.entry.health or self.sidecars)


def entry_of(file: File) -> FileEntry:
    assert isinstance(file, StoredFile), "content to restore comes from the repository"
    return file.entry


def later_rows_of(file: File) -> Blob | None:
    return file.later_rows if isinstance(file, StoredFile) else None


def sidecars_of(file: File) -> tuple[FileEntry, ...]:
    return file.sidecars if isinstance(file, StoredFile) else ()


def stored_image(reader: Reader, blob: Blob) -> Image:
    """Return the pages of a database in the repository, which are read in place."""
    return Image.of_bytes(partial(reader.read_at, SpanMap(blob)), blob.size, blob.page_size)


@contextmanager
def open_database(reader: Reader, file: File) -> Iterator[apsw.Connection]:
    """Open a stored database in place, with its later rows if it has any."""
    image, rows = entry_of(file).blob, later_rows_of(file)
    if rows is None:
        with reader.database(image) as connection:
            yield connection
        return
    with Overlay(stored_image(reader, image)) as overlay:
        with reader.database(rows) as later, overlay.editing() as connection:
            put_rows(later, connection)
        with open_image(overlay.image.read_at, overlay.size) as connection:
            yield connection


def store_of(entry: FileEntry) -> Store:
    return Store(entry.root, entry.path)


class StoredTree(Tree):
    """The files that a snapshot holds of one root. They are read in place, from the packs."""

    def __init__(self, reader: Reader, root: Root, record: RootRecord, entries: Iterable[FileEntry]) -> None:
        """Of the `entries`, it takes those that are in this root."""
        own = {entry.path: entry for entry in entries if entry.root == record.key}
        files = {p: StoredFile.of(e, own.get(p + SUFFIX)) for p, e in own.items() if not p.endswith(SUFFIX)}
        for path, entry in own.items():
            if path.endswith(SIDECARS) and (main := files.get(database_beside(path) or "")):
                files[main.path] = replace(main, sidecars=(*main.sidecars, entry))
        super().__init__(root, files)
        self._reader = reader
        self.unread = dict.fromkeys(record.unread, "it could not be read when the snapshot was taken")
        self.corrupt = dict.fromkeys(record.corrupt, "it was corrupt when the snapshot was taken")

    def _open(self, file: File) -> BinaryIO:
        return self._reader.open(entry_of(file).blob)

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        return open_database(self._reader, file)


class SnapshotTables:
    """Reads the lists of files and of chats in snapshots.

    Neighbouring snapshots share most lines, so those of the last list of each tool are not parsed again.
    """

    def __init__(self, repository: Repository) -> None:
        self._reader = repository.reader
        self._last_lines: dict[tuple[str, str, str], dict[bytes, Any]] = {}

    def files(self, manifest: Manifest, tool: str) -> list[FileEntry]:
        table = manifest.tools[tool].files if tool in manifest.tools else None
        series = (manifest.host.id, tool, "files")
        return list(self._read(table, series, partial(records.decode, FileEntry)).values())

    def files_by_store(self, manifest: Manifest, tool: str) -> dict[Store, FileEntry]:
        return {store_of(entry): entry for entry in self.files(manifest, tool)}

    def chats(self, manifest: Manifest, tool: str, adapt: Callable[[Chat], Chat] = lambda c: c) -> list[Chat]:
        """Return a tool's chats in a snapshot. `adapt` converts each one that has to be parsed."""
        return list(self.chats_by_line(manifest, tool, adapt).values())

    def chats_by_line(
        self, manifest: Manifest, tool: str, adapt: Callable[[Chat], Chat]
    ) -> dict[bytes, Chat]:
        """Work like `chats`, with each one under its line of the catalogue, less the line's end."""
        table = manifest.tools[tool].catalogue if tool in manifest.tools else None
        series = (manifest.host.id, tool, "chats")
        return self._read(table, series, lambda record: adapt(load_chat(record, self._reader)))

    def changed_chats(
        self, manifest: Manifest, tool: str, adapt: Callable[[Chat], Chat] = lambda c: c
    ) -> list[Chat]:
        """Work like `chats`, but of a quick snapshot return only those that changed since the one before."""
        record = manifest.tools.get(tool)
        if not (record and record.catalogue and record.unchanged_bytes):
            return self.chats(manifest, tool, adapt)
        lines = self._reader.lines_from(record.catalogue, record.unchanged_bytes)
        return [adapt(load_chat(jsontext.loads(line), self._reader)) for line in lines]

    def last_lines(self, manifest: Manifest, tool: str) -> dict[Store | str, bytes]:
        """Return the line of each file and chat in the lists that were just read, by its store or its id."""
        files, chats = (
            self._last_lines.get((manifest.host.id, tool, kind), {}) for kind in ("files", "chats")
        )
        lines: dict[Store | str, bytes] = {chat.id: line + b"\n" for line, chat in chats.items()}
        return lines | {store_of(entry): line + b"\n" for line, entry in files.items()}

    def starts_of_chats(self, manifest: Manifest, tool: str, adapt: Callable[[Chat], Chat]) -> dict[str, int]:
        """Return where each chat's line starts in the catalogue, by the chat's id."""
        known, table = self.chats_by_line(manifest, tool, adapt), manifest.tools[tool].catalogue
        assert table
        starts, position = {}, 0
        for line in self._reader.lines(table):
            starts[known[line.removesuffix(b"\n")].id] = position
            position += len(line)
        return starts

    def chats_at(
        self, manifest: Manifest, tool: str, starts: Iterable[int], adapt: Callable[[Chat], Chat]
    ) -> dict[int, Chat]:
        """Return the chats whose lines start at these places in the catalogue."""
        table, chats = manifest.tools[tool].catalogue, {}
        known = self._last_lines.setdefault((manifest.host.id, tool, "chats"), {})
        assert table
        with self._reader.open(table, buffer=_A_FEW_LINES) as stream:
            for start in sorted(starts):
                stream.seek(start)
                if (line := stream.readline().removesuffix(b"\n")) not in known:
                    known[line] = adapt(load_chat(jsontext.loads(line), self._reader))
                chats[start] = known[line]
        return chats

    def blobs(self, manifest: Manifest) -> Iterator[Blob]:
        """Yield all that a snapshot keeps in the packs."""
        for tool, record in manifest.tools.items():
            yield from filter(None, (record.files, record.catalogue))
            yield from (entry.blob for entry in self.files(manifest, tool))
            yield from map(outline_blob, self.chats(manifest, tool))

    def _read(
        self, table: Blob | None, series: tuple[str, str, str], parse: Callable[[Any], _T]
    ) -> dict[bytes, _T]:
        if table is None:
            return {}
        last = self._last_lines.get(series, {})
        texts = filter(None, self._reader.read(table).split(b"\n"))
        lines = {line: last.get(line) or parse(jsontext.loads(line)) for line in texts}
        self._last_lines[series] = lines
        return lines


def with_files_of(tool: str, manifests: Iterable[Manifest]) -> list[Manifest]:
    """Return those snapshots that hold a tool's files."""
    return [manifest for manifest in manifests if tool in manifest.tools and manifest.tools[tool].files]


def root_in(host: Host, tool: str, record: RootRecord) -> Root:
    """Return a saved root with the path that it had on its host."""
    return Root(tool, record.role, Path(host.home, record.key), record.key)


def stored_view(
    repository: Repository, manifest: Manifest, tool: str, kind: type[StoredTree] = StoredTree
) -> list[StoredTree]:
    """Return one tool's files in a snapshot, byte for byte."""
    record = manifest.tools[tool]
    entries = list(repository.files(record))
    return [kind(repository.reader, root_in(manifest.host, tool, r), r, entries) for r in record.roots]
