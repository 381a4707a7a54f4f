"""Creates and locks the repository's folder, and lists what it holds."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from backup_tool.errors import ChatbakError, NoRepository, NoSpace, RepositoryDamaged
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.ledger import ExpectedDocuments
from backup_tool.repo.lock import Access, locked
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord, ToolRecords
from backup_tool.repo.manifest_cache import ManifestCache
from backup_tool.repo.pack import PACK_NAME, packs_in
from backup_tool.repo.provenance import Provenance
from backup_tool.system import durable, records
from backup_tool.system.disks import Reserve
from backup_tool.system.jsontext import Json
from backup_tool.system.paths import is_clutter

if TYPE_CHECKING:
    from backup_tool.repo.reader import Reader
    from backup_tool.repo.writer import Writer

_T = TypeVar("_T")
_IDENTITY = "chatbak.json"
_BAD_FRAMES, _MANIFESTS = "bad-frames.json", "manifests"
DOCUMENT_FOLDERS = ("snapshots", "undo", "dismissals", "labels", "erasures", "matches")
_OWN_NAMES = {_IDENTITY, "lock", "tmp", "packs", *DOCUMENT_FOLDERS}
DOCUMENT_NAME = re.compile(r"[0-9a-f]{16}(\.[a-z]+)?\.json")


def new_id() -> str:
    return os.urandom(8).hex()


def is_pack_name(name: str) -> bool:
    """Say whether a path in a repository, with forward slashes, names a pack."""
    folder, _, file = name.rpartition("/")
    return bool(PACK_NAME.fullmatch(file)) and folder == f"packs/{file[:2]}"


def is_document_name(name: str) -> bool:
    folder, _, file = name.rpartition("/")
    return folder in DOCUMENT_FOLDERS and bool(DOCUMENT_NAME.fullmatch(file))


def pack_name(pack: Path) -> str:
    return f"packs/{pack.name[:2]}/{pack.name}"


class Repository:
    """An open repository: its documents, and a reader and a writer for the data in its packs.

    It is valid only while its lock is held, so get one from `open`.
    """

    def __init__(self, path: Path, caches: Path, access: Access) -> None:
        self.path = path
        self.staging = path / "tmp"
        self.damaged_documents: dict[Path, str] = {}
        identity = "unidentified"
        try:
            identity = str(read_document(path / _IDENTITY)["id"])
        except RepositoryDamaged as error:  # the snapshots can be read without it
            self.damaged_documents[path / _IDENTITY] = error.message
        self.id = identity
        self._replaced: set[str] = set()
        self.cache = caches / re.sub(r"\W", "", identity)
        # Whatever deletes data goes by the manifests alone, and may be erasing words that their cache has.
        cached = None if access is Access.EXCLUSIVE else self.cache / _MANIFESTS
        if cached is None:
            for stale in caches.glob(f"*/{_MANIFESTS}"):  # this repository may have had another id
                durable.discard(stale)
        # Manifests are listed before packs, so that one committed in between is never half seen.
        self.manifests = self._read_manifests(ManifestCache(cached))

    @staticmethod
    def exists(path: Path) -> bool:
        return os.path.exists(path / _IDENTITY) or any(_documents_in(path / "snapshots"))

    @classmethod
    @contextmanager
    def open(cls, path: Path, caches: Path, access: Access, *, create: bool = False) -> Iterator[Self]:
        """Lock a repository and read its manifests. A writer also cleans up after a run that was killed."""
        if not cls.exists(path):
            if not create:
                raise NoRepository(
                    f"There is no chatbak repository at {path}.",
                    "Run `chatbak setup` to make one, or point --repo at yours. "
                    "If chats are gone already, `chatbak doctor` looks for them without a snapshot.",
                )
            _claim_folder(path)
        with locked(path / "lock", access):
            if not cls.exists(path):
                durable.make_folders(path / "tmp")
                write_document(path / _IDENTITY, {"id": new_id()}, path / "tmp")
            repository = cls(path, caches, access)
            if access is not Access.READ:
                repository._clear_staging()
                repository._repair()
            replaced = repository.replaced_documents() if access is Access.EXCLUSIVE else ()
            if any(path / name in repository.damaged_documents for name in replaced):
                repository.remove_replaced()  # or it would stop erase, which reads those that are intact
            yield repository

    def lock_for_writing(self) -> ExitStack:
        """Add the writer's lock to a reader's, for a `with` block. Others may have written in between."""
        with ExitStack() as held:
            held.enter_context(locked(self.path / "lock", Access.WRITE))
            if self.provenance.is_stale:
                del self.provenance
            return held.pop_all()

    @cached_property
    def reader(self) -> "Reader":
        from backup_tool.repo.frames import Frames  # slow to import, and a search needs no pack
        from backup_tool.repo.reader import Reader

        known_bad = {}
        with suppress(RepositoryDamaged):
            known_bad = read_document(self.cache / _BAD_FRAMES)["frames"]
        return Reader(
            Frames(self.path / "packs", {bytes.fromhex(i): fault for i, fault in known_bad.items()})
        )

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.path, self.staging)

    @property
    def ledger(self) -> ExpectedDocuments:
        return ExpectedDocuments(self.path / _IDENTITY, self.cache)

    def immutable_files(self) -> dict[str, Path]:
        """Return every document and then every pack, by name.

        Call this before `reader`, so that a document that is committed in between is not seen without its
        packs.
        """
        documents = {
            f"{folder}/{path.name}": path
            for folder in DOCUMENT_FOLDERS
            for path in _documents_in(self.path / folder)
        }
        for name in self.replaced_documents():
            documents.pop(name, None)
        return documents | {pack_name(path): path for path in packs_in(self.path / "packs")}

    def replaced_documents(self) -> set[str]:
        """Return the names of the documents that `erase` has rewritten, whether or not they are here."""
        if self.document_names("erasures"):
            for folder in ("undo", "labels", "matches"):
                self.documents(folder)
        return self._replaced

    def with_replaced(self, manifests: Iterable[Manifest]) -> Iterator[Manifest]:
        """Yield these snapshots, each after those that it has replaced and that are not deleted yet."""
        for manifest in manifests:
            for name in filter(is_document_name, (f"snapshots/{each}.json" for each in manifest.replaces)):
                with suppress(RepositoryDamaged, ValueError):
                    earlier = Manifest.from_json(read_document(self.path / name, name))
                    if all(self._has_data_of(record) for record in earlier.tools.values()):
                        yield earlier
            yield manifest

    def _has_data_of(self, tool: ToolRecord) -> bool:
        blobs = (tool.catalogue, *(entry.blob for entry in self.files(tool)))
        return all(map(self.reader.has, filter(None, blobs)))

    def remove_replaced(self) -> None:
        """Delete the documents whose replacements are here. This needs the exclusive lock."""
        names = self.replaced_documents()
        if not (here := sorted(name for name in names if (self.path / name).exists())):
            return
        with suppress(NoSpace):  # prune must be able to start, and the replacements name them too
            erasing = self.provenance.erasing
            self.provenance.note_erasing(replace(erasing, retired=erasing.retired | names))
        for folder in DOCUMENT_FOLDERS:
            self.remove_documents(folder, [Path(n).stem for n in here if n.startswith(f"{folder}/")])
        for name in here:
            self.damaged_documents.pop(self.path / name, None)

    def read_again(self) -> None:
        """Pick up the documents and packs that were added or removed since this was opened."""
        self.damaged_documents = {p: why for p, why in self.damaged_documents.items() if p.name == _IDENTITY}
        self.manifests = self._read_manifests(ManifestCache(None))
        with suppress(AttributeError):  # it was never used
            del self.reader

    def remember_bad_frames(self) -> None:
        """Save the list of unreadable frames in the cache, as `verify` must not write to the repository."""
        frames = {frame.hex(): fault for frame, fault in self.reader.frames.known_bad.items()}
        if frames or os.path.exists(self.cache / _BAD_FRAMES):
            with suppress(ChatbakError):
                write_document(self.cache / _BAD_FRAMES, {"frames": frames})

    def require_all_documents_readable(self) -> None:
        """Raise `RepositoryDamaged` unless every document was read. Call this before deleting any data."""
        if self.damaged_documents:
            raise RepositoryDamaged(next(iter(self.damaged_documents.values())))
        folder = self.path / "snapshots"
        for path in set(folder.glob("*")) - set(_documents_in(folder)):
            if not is_clutter(path.name):
                raise RepositoryDamaged(f"{path} may be a snapshot, but it is not named like one.")

    def remove_snapshots(self, manifests: Sequence[Manifest]) -> int:
        """Remove manifests durably, which must precede removing their data. Return their total size."""
        ids = {manifest.id for manifest in manifests}
        paths = [path for path in _documents_in(self.path / "snapshots") if path.stem in ids]
        size = sum(path.stat().st_size for path in paths)
        self.remove_documents("snapshots", [path.stem for path in paths])
        self.manifests = [manifest for manifest in self.manifests if manifest.id not in ids]
        return size

    def remove_documents(self, folder: str, names: Sequence[str]) -> None:
        self.ledger.drop(f"{folder}/{name}.json" for name in names)
        for name in names:
            durable.remove(self.path / folder / f"{name}.json")
        if names:
            durable.sync_folder(self.path / folder, flush_drive=True)

    def writer(self, reserve: Reserve) -> "closing[Writer]":
        from backup_tool.repo.writer import Writer  # most commands only read

        with suppress(ChatbakError):  # everything works without a cache
            durable.make_folders(self.cache)
        return closing(Writer(self.reader, self.path / "packs", self.staging, self.cache, reserve))

    def files(self, tool: ToolRecord) -> Iterator[FileEntry]:
        if tool.files:
            for fields in self.reader.records(tool.files):
                yield records.decode(FileEntry, fields)

    def commit(self, manifest: Manifest) -> int:
        """Make a snapshot exist, and return the size of its manifest. Its packs must have been published."""
        if (manifest.is_reduced or manifest.replaces) and (erasing := self.provenance.erasing).unchecked:
            # Prune makes these from other snapshots, which an interrupted pull has left with erased text.
            unchecked = erasing.unchecked | {f"snapshots/{manifest.id}.json"}
            self.provenance.note_erasing(replace(erasing, unchecked=unchecked))
        self.write_document("snapshots", manifest.id, manifest.to_json())
        self.manifests.append(manifest)
        return (self.path / "snapshots" / f"{manifest.id}.json").stat().st_size

    def write_document(self, folder: str, name: str, fields: Json) -> None:
        write_document(self.path / folder / f"{name}.json", fields, self.staging)
        self.ledger.add([f"{folder}/{name}.json"])

    def documents(self, folder: str) -> Iterator[tuple[Path, Json]]:
        """Return the intact documents in a folder, and note the others in `damaged_documents`.

        Of those that `erase` made from one document, only the one that was rewritten most often counts.
        """
        current = self._documents(folder, lambda name: self._read_document(folder, name))
        return iter([(self.path / folder / f"{name}.json", fields) for name, fields in current])

    def _read_document(self, folder: str, name: str) -> tuple[list[str], Json]:
        """Return the names that a document had before, and its fields."""
        fields = read_document(self.path / folder / f"{name}.json", f"{folder}/{name}.json")
        earlier = fields.get("replaces")
        return list(map(str, earlier)) if isinstance(earlier, list) else [], fields

    def _documents(
        self, folder: str, read: Callable[[str], tuple[list[str], _T]]
    ) -> Iterator[tuple[str, _T]]:
        """Yield the name and content of each document that counts. `read` works like `_read_document`."""
        versions: defaultdict[str, list[tuple[list[str], _T]]] = defaultdict(list)
        for name in self.document_names(folder):
            try:
                earlier, content = read(name)
            except RepositoryDamaged as error:
                self.damaged_documents[self.path / folder / f"{name}.json"] = error.message
                continue
            ids = [*earlier, name]
            versions[ids[0]].append((ids, content))
        for _, found in sorted(versions.items()):
            ids, content = max(found, key=lambda version: (len(version[0]), version[0]))
            if len(ids) > 1:
                names = (f"{folder}/{name}.json" for own, _ in found for name in own if name != ids[-1])
                self._replaced.update(filter(is_document_name, names))
            yield ids[-1], content

    def document_names(self, folder: str) -> list[str]:
        return _names_in(self.path / folder)

    def _clear_staging(self) -> None:
        """Remove what a killed run left. The folder stays, as a full disk may have no room for a new one."""
        durable.make_folders(self.staging)
        for path in self.staging.iterdir():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                durable.discard(path)

    def _repair(self) -> None:
        """Rewrite a damaged identity or provenance. The identity only names the cache, so any will do."""
        with suppress(NoSpace):  # prune must be able to start
            if self.path / _IDENTITY in self.damaged_documents:
                write_document(self.path / _IDENTITY, {"id": (identity := new_id())}, self.staging)
                del self.damaged_documents[self.path / _IDENTITY]
                self.id, self.cache = identity, self.cache.with_name(identity)
            self.provenance.repair()

    def _read_manifests(self, cache: ManifestCache) -> list[Manifest]:
        manifests, seen, folder = [], ToolRecords(), self.path / "snapshots"

        def read(name: str) -> tuple[list[str], Manifest | None]:
            digest, manifest = cache.look_up(f"{folder}{os.sep}{name}.json")
            if manifest:
                return manifest.replaces, manifest
            earlier, fields = self._read_document("snapshots", name)
            with suppress(ValueError):
                cache.put(digest, manifest := Manifest.from_json(fields, seen))
            return earlier, manifest

        for name, manifest in self._documents("snapshots", read):
            if manifest and manifest.id == name:  # not a copy under another name
                manifests.append(manifest)
            else:
                path = folder / f"{name}.json"
                self.damaged_documents[path] = f"{path} is damaged: it is not a manifest."
        cache.save()
        return sorted(manifests, key=lambda manifest: (manifest.sequence, manifest.created))


def _documents_in(folder: Path) -> list[Path]:
    return [folder / f"{name}.json" for name in _names_in(folder)]


def _names_in(folder: Path) -> list[str]:
    """Name a folder's documents. Sync programs' conflict copies and the like do not match the name."""
    try:
        return [n.removesuffix(".json") for n in sorted(os.listdir(folder)) if DOCUMENT_NAME.fullmatch(n)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _claim_folder(path: Path) -> None:
    durable.make_folders(path)
    with durable.writing(path):
        names = {entry.name for entry in path.iterdir() if not is_clutter(entry.name)}
    # Only a first run that was cut short leaves our names here, and it makes the lock first.
    if names - (_OWN_NAMES if "lock" in names else set()):
        raise NoRepository(
            f"{path} is not a chatbak repository, and it is not empty.",
            f"Choose a new folder, such as --repo {path / 'chatbak'}.",
        )
    with suppress(OSError):  # exFAT has no permissions
        path.chmod(0o700)
