"""Checks the repository. It changes nothing there."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from backup_tool.apps.chat import ChatKey
from backup_tool.engine.catalogue import CatalogueReader, outline_blob
from backup_tool.engine.dismissals import Dismissals
from backup_tool.engine.journal import Journal, read_journals
from backup_tool.errors import RepositoryDamaged
from backup_tool.progress import Progress
from backup_tool.repo.blob import Blob
from backup_tool.repo.frames import unpack_copy
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import Frame, framing_is_intact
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
    read_through: str | None = None
    """The name of the last pack that was read in full. None if only the structure was checked."""

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> Json:
        counts = {"deep": self.deep, "snapshots": self.snapshots, "packs": self.packs, "bytes": self.size}
        return {"ok": self.ok, "problems": [problem.to_json() for problem in self.problems]} | counts


@dataclass(frozen=True)
class Share:
    """A part of the packs, for reading every byte over many runs."""

    after: str
    """The name of the pack at which the last run stopped."""
    fraction: float


def verify(
    repository: Repository, progress: Progress, *, deep: bool = False, share: Share | None = None
) -> Verification:
    checker, frames = _Checker(repository), repository.reader.frames
    journals, _ = read_journals(repository), Dismissals(repository)
    list(repository.documents("labels"))  # which notes the damaged ones
    for message in repository.damaged_documents.values():
        checker.problem(message)
    for path, reason in frames.broken_packs.items():
        checker.problem(f"{path} is damaged: {reason}.")
    packs = frames.packs if deep else _packs_in(share, frames.packs) if share else []
    checker.read_packs(packs, progress)
    newest = {manifest.host.id: manifest for manifest in repository.manifests}
    with progress.stage("Checking snapshots"):
        for manifest in repository.manifests:
            # Frames and tables are all hashed, so rebuilding files only guards against our own bugs.
            checker.check_snapshot(manifest, rebuild=deep and newest[manifest.host.id] is manifest)
        for journal in journals:
            checker.check_journal(journal)
    counts = len(repository.manifests), len(frames.packs), sum(f.stored_size for f in frames.by_id.values())
    read_through = (packs[-1].name if packs else "") if deep or share else None
    return Verification(deep, *counts, list(checker.problems.values()), read_through)


def _packs_in(share: Share, packs: list[Path]) -> list[Path]:
    """Names are random, so new packs fall evenly along the way round."""
    in_turn = sorted(packs, key=lambda pack: (pack.name <= share.after, pack.name))
    ends = list(accumulate(pack.stat().st_size for pack in in_turn))
    return in_turn[: bisect_left(ends, ends[-1] * share.fraction) + 1] if packs else []


class _Checker:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._reader = repository, repository.reader
        self._catalogues = CatalogueReader(repository.reader)
        self.problems: dict[str, Problem] = {}

    def problem(self, message: str) -> Problem:
        return self.problems.setdefault(message, Problem(message))

    def read_packs(self, packs: list[Path], progress: Progress) -> None:
        """Frames that were bad before are always read again, in case a good copy has been put back."""
        frames, chosen = self._reader.frames, set(packs)
        due = [
            frame
            for frame_id in frames.by_id
            for frame in frames.copies(frame_id)
            if frame.pack in chosen or frame.id in frames.known_bad
        ]
        frames.known_bad.clear()

        def fault_in(frame: Frame) -> str | None:
            try:
                unpack_copy(frame)
            except RepositoryDamaged as error:
                return error.message
            return None

        with progress.stage("Reading every byte", sum(frame.stored_size for frame in due)) as advance:
            for frame, fault in zip(due, map_ahead(fault_in, due), strict=True):
                if fault:
                    self.problem(fault)
                    try:
                        frames.unpack(frame.id)  # another copy may make up for it
                    except RepositoryDamaged:
                        frames.known_bad[frame.id] = fault
                advance(frame.stored_size)
        self._repository.remember_bad_frames()
        for pack in packs:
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
            faults = {fault for blob in journal.blobs(self._reader) for fault in self._faults(blob)}
        except RepositoryDamaged as error:
            faults = {error.message}
        for fault in faults:
            self.problem(fault).files.add(f"undo journal {journal.id}")

    def _faults(self, blob: Blob, *, rebuild: bool = False) -> Iterator[str]:
        frames = self._reader.frames
        faults = {frames.known_bad.get(f) if f in frames.by_id else _MISSING for f in blob.frames()}
        faults |= {_MISSING} if self._reader.is_zeroed(blob) else set()
        yield from filter(None, faults)
        if rebuild and not any(faults):
            try:
                self._reader.check(blob)
            except RepositoryDamaged as error:
                yield error.message
