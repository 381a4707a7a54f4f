"""Checks the repository. It only reads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from backup_tool.apps.chat import ChatKey
from backup_tool.engine.catalogue import CatalogueReader, outline_blob
from backup_tool.engine.journal import Journal, read_journals
from backup_tool.errors import RepositoryDamaged
from backup_tool.progress import Progress
from backup_tool.repo.blob import Blob, FrameId
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import framing_is_intact
from backup_tool.repo.repository import Repository
from backup_tool.repo.threads import map_ahead
from backup_tool.system.jsontext import Json

_MISSING = "Stored data is missing. A pack has been deleted, cut short or not yet synced."


@dataclass
class Problem:
    message: str
    snapshots: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    chats: set[ChatKey] = field(default_factory=set)
    """The chats that are stored in those files, some of which may still read."""

    def to_json(self) -> Json:
        lists = {"snapshots": self.snapshots, "files": self.files, "chats": map(str, self.chats)}
        return {"message": self.message} | {name: sorted(items) for name, items in lists.items()}


@dataclass(frozen=True)
class Verification:
    deep: bool
    snapshots: int
    packs: int
    size: int
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> Json:
        counts = {"deep": self.deep, "snapshots": self.snapshots, "packs": self.packs, "bytes": self.size}
        return {"ok": self.ok, "problems": [problem.to_json() for problem in self.problems]} | counts


def verify(repository: Repository, progress: Progress, *, deep: bool) -> Verification:
    checker, frames = _Checker(repository), repository.reader.frames
    journals = read_journals(repository)
    for message in repository.damaged_documents.values():
        checker.problem(message)
    for path, reason in frames.broken_packs.items():
        checker.problem(f"{path} is damaged: {reason}.")
    size = sum(frame.stored_size for frame in frames.by_id.values())
    if deep:
        checker.read_every_frame(progress, size)
    newest = {manifest.host.id: manifest for manifest in repository.manifests}
    with progress.stage("Checking snapshots"):
        for manifest in repository.manifests:
            # Frames and tables are all hashed, so rebuilding files only guards against our own bugs.
            checker.check_snapshot(manifest, rebuild=deep and newest[manifest.host.id] is manifest)
        for journal in journals:
            checker.check_journal(journal)
    return Verification(
        deep, len(repository.manifests), len(frames.packs), size, list(checker.problems.values())
    )


class _Checker:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._reader = repository, repository.reader
        self._catalogues = CatalogueReader(repository.reader)
        self._bad_frames: dict[FrameId, str] = {}
        self.problems: dict[str, Problem] = {}

    def problem(self, message: str) -> Problem:
        return self.problems.setdefault(message, Problem(message))

    def read_every_frame(self, progress: Progress, size: int) -> None:
        frames = self._reader.frames

        def fault_in(frame_id: FrameId) -> str | None:
            try:
                frames.unpack(frame_id)
            except RepositoryDamaged as error:
                return error.message
            return None

        with progress.stage("Reading every byte", size) as advance:
            for frame, fault in zip(frames.by_id.values(), map_ahead(fault_in, frames.by_id), strict=True):
                if fault:
                    self._bad_frames[frame.id] = self.problem(fault).message
                advance(frame.stored_size)
        for pack in frames.packs:
            if pack not in frames.broken_packs and not framing_is_intact(pack):
                self.problem(f"{pack} is damaged outside its data.")

    def check_snapshot(self, manifest: Manifest, *, rebuild: bool) -> None:
        for tool, record in manifest.tools.items():
            damaged: defaultdict[tuple[str, str], list[Problem]] = defaultdict(list)
            try:
                for table in filter(None, (record.files, record.catalogue)):
                    for fault in self._faults(table):
                        raise RepositoryDamaged(fault)
                for entry in self._repository.files(record):
                    for problem in map(self.problem, self._faults(entry.blob, rebuild=rebuild)):
                        problem.snapshots.add(manifest.id)
                        problem.files.add(f"{entry.root}/{entry.path}")
                        damaged[entry.root, entry.path].append(problem)
                for chat in self._catalogues.read(record.catalogue) if record.catalogue else ():
                    for problem in (
                        *damaged.get(chat.store, ()),
                        *map(self.problem, self._faults(outline_blob(chat))),
                    ):
                        problem.snapshots.add(manifest.id)
                        problem.chats.add(chat.key)
            except RepositoryDamaged as error:
                self.problem(error.message).snapshots.add(manifest.id)
                self.problem(error.message).files.add(f"the list of {tool}'s files and chats")

    def check_journal(self, journal: Journal) -> None:
        try:
            steps = self._reader.records(journal.table("steps"))
            earlier_files = [Blob.from_json(step["before"]) for step in steps if "before" in step]
            blobs = (journal.table("rows"), journal.table("versions"), *earlier_files)
            faults = {fault for blob in blobs for fault in self._faults(blob)}
        except RepositoryDamaged as error:
            faults = {error.message}
        for fault in faults:
            self.problem(fault).files.add(f"undo journal {journal.id}")

    def _faults(self, blob: Blob, *, rebuild: bool = False) -> Iterator[str]:
        faults = {self._bad_frames.get(f) if f in self._reader.frames else _MISSING for f in blob.frames()}
        yield from filter(None, faults)
        if rebuild and not any(faults):
            try:
                self._reader.check(blob)
            except RepositoryDamaged as error:
                yield error.message
