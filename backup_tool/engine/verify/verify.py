"""`verify`: checks the repository, and changes nothing in it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from backup_tool.engine.journal import Journal, read_journals
from backup_tool.engine.verify.damage import MISSING, find_bad_frames
from backup_tool.engine.views.catalogue import outline_blob
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import ChatKey, Store
from backup_tool.progress import Progress
from backup_tool.repo import missing, provenance
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.pack import framing_is_intact
from backup_tool.repo.repository import Repository, is_document_name
from backup_tool.system.jsontext import Json
from backup_tool.system.sharing import describe_refusal

_T = TypeVar("_T")
_STORED_AGAIN = (
    "`chatbak pull` repairs it, if you have pushed. The next snapshot stores again whatever is still on disk."
)
_PRUNE_WAITS = "Nothing is pruned while a snapshot without its lists is in the folder `snapshots`."
_REWRITTEN = "No chat is affected. The next snapshot writes it anew."
_MOVE_IT_OUT = (
    "Put it back from a copy or with `chatbak pull`, or move it out and run "
    "`chatbak prune --accept-missing`. Until then nothing is pruned."
)
_MEANINGS = {
    "snapshots": "That snapshot cannot be restored.",
    "undo": "It is a part of the record for `chatbak undo`.",
    "dismissals": "It said which losses were on purpose.",
    "labels": "It held a change of nicknames or tags.",
    "matches": "It told `chatbak sync` which projects and chats belong together.",
}


@dataclass
class Problem:
    """One piece of damage, with what it affects and what to do about it."""

    message: str
    snapshots: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    chats: set[ChatKey] = field(default_factory=set)
    """The chats that are stored in those files, some of which may still read."""
    advice: str = _STORED_AGAIN

    def to_json(self) -> Json:
        return {
            "message": self.message,
            "advice": self.advice,
            "snapshots": sorted(self.snapshots),
            "files": sorted(self.files),
            "chats": sorted(map(str, self.chats)),
        }


@dataclass(frozen=True)
class Verification:
    """What `verify` checked, and the problems that it found."""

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
    """Check that all data is there. `deep` also reads every pack, and `share` some of them."""
    checker, frames = _Checker(repository), repository.reader.frames
    # The repository notes a damaged document when it is read, so every kind is read first.
    journals = read_journals(repository)
    for folder in ("dismissals", "labels", "matches"):
        list(repository.documents(folder))
    checker.check_documents()
    for path, reason in frames.broken_packs.items():
        checker.problem(f"{path} is damaged: {reason}.")
    packs: list[Path] = []
    if deep:
        packs = frames.packs
    elif share:
        packs = _packs_in(share, frames.packs)
    checker.read_packs(packs, progress)
    newest = {manifest.host.id: manifest for manifest in repository.manifests if not manifest.is_partial}
    with progress.stage("Checking snapshots"):
        for manifest in repository.manifests:
            # Frames and tables are all hashed, so rebuilding files only guards against our own bugs.
            checker.check_snapshot(manifest, rebuild=deep and newest.get(manifest.host.id) is manifest)
        for journal in journals:
            checker.check_journal(journal)
    last_read = packs[-1].name if packs else ""
    return Verification(
        deep,
        snapshots=len(repository.manifests),
        packs=len(frames.packs),
        size=sum(frame.stored_size for frame in frames.by_id.values()),
        problems=list(checker.problems.values()),
        read_through=last_read if deep or share else None,
    )


def _packs_in(share: Share, packs: list[Path]) -> list[Path]:
    """Return the next packs in the order of their names. Those are random, so new packs are spread evenly."""
    in_turn = sorted(packs, key=lambda pack: (pack.name <= share.after, pack.name))
    ends = list(accumulate(pack.stat().st_size for pack in in_turn))
    return in_turn[: bisect_left(ends, ends[-1] * share.fraction) + 1] if packs else []


class _Checker:
    """Collects problems, one for each distinct message."""

    def __init__(self, repository: Repository) -> None:
        self._repository, self._reader = repository, repository.reader
        self._tables = SnapshotTables(repository)
        self.problems: dict[str, Problem] = {}

    def problem(self, message: str, advice: str = _STORED_AGAIN) -> Problem:
        return self.problems.setdefault(message, Problem(message, advice=advice))

    def check_documents(self) -> None:
        repository = self._repository
        documents = repository.damaged_documents.items()
        damaged = {path.relative_to(repository.path).as_posix(): message for path, message in documents}
        if repository.provenance.damage:
            damaged[provenance.FILE] = repository.provenance.damage
        for name, message in damaged.items():
            self._lost_document(name, message, _MOVE_IT_OUT)
        for name in missing.missing_documents(repository):
            message = f"{repository.path / name} is gone, and prune did not remove it."
            self._lost_document(name, message, missing.ADVICE)
        present = set(filter(is_document_name, repository.immutable_files()))
        repository.ledger.add(present - repository.ledger.names())
        repository.ledger.drop(damaged)

    def _lost_document(self, name: str, message: str, advice: str) -> None:
        folder, _, file = name.rpartition("/")
        message = f"{message} {_MEANINGS.get(folder, '')}".rstrip()
        problem = self.problem(message, advice if folder else _REWRITTEN)
        if folder == "snapshots":
            problem.snapshots.add(file.removesuffix(".json"))

    def read_packs(self, packs: list[Path], progress: Progress) -> None:
        chosen = set(packs)
        for fault in find_bad_frames(self._repository, lambda frame: frame.pack in chosen, progress):
            self.problem(fault)
        for pack in packs:
            try:
                if pack not in self._reader.frames.broken_packs and not framing_is_intact(pack):
                    self.problem(f"{pack} is damaged outside its data.")
            except OSError as error:
                self.problem(f"Cannot read {pack}: {describe_refusal(error)}.")

    def check_snapshot(self, manifest: Manifest, *, rebuild: bool) -> None:
        def note(faults: Iterable[str], file: str | None = None) -> list[Problem]:
            problems = list(map(self.problem, faults))
            for problem in problems:
                problem.snapshots.add(manifest.id)
                if file:
                    problem.files.add(file)
            return problems

        for tool, record in manifest.tools.items():
            entries, faults = self._table(record.files, partial(self._tables.files, manifest, tool))
            of_every_chat = note(faults, f"the list of {tool}'s files")
            chats, faults = self._table(record.catalogue, partial(self._tables.chats, manifest, tool))
            for problem in (*of_every_chat, *note(faults, f"the list of {tool}'s chats")):
                problem.advice = f"{_STORED_AGAIN} {_PRUNE_WAITS}"
            damaged: defaultdict[Store | str, list[Problem]] = defaultdict(list)
            for entry in entries:
                if found := note(self._faults(entry.blob, rebuild=rebuild), f"{entry.root}/{entry.path}"):
                    # A chat's other files, such as its attachments, have its id in their paths.
                    for key in (Store(entry.root, entry.path), *re.split("[/.]", entry.path)):
                        damaged[key] += found
            for chat in chats:
                own = (*damaged.get(chat.store, ()), *damaged.get(chat.id, ()))
                for problem in (*of_every_chat, *own, *note(self._faults(outline_blob(chat)))):
                    problem.chats.add(chat.key)

    def _table(self, blob: Blob | None, read: Callable[[], list[_T]]) -> tuple[list[_T], list[str]]:
        """Return a table's lines and no faults, or no lines and its faults."""
        if blob and (faults := list(self._faults(blob))):
            return [], faults
        try:
            return read(), []
        except RepositoryDamaged as error:
            return [], [error.message]

    def check_journal(self, journal: Journal) -> None:
        try:
            faults = {fault for blob in journal.blobs(self._reader) for fault in self._faults(blob)}
        except RepositoryDamaged as error:
            faults = {error.message}
        for fault in faults:
            self.problem(fault).files.add(f"undo journal {journal.id}")

    def _faults(self, blob: Blob, *, rebuild: bool = False) -> Iterator[str]:
        frames = self._reader.frames
        faults = {frames.known_bad.get(f) if f in frames.by_id else MISSING for f in blob.frames()}
        if self._reader.is_zeroed(blob):
            faults.add(MISSING)
        yield from filter(None, faults)
        if rebuild and not any(faults):
            try:
                self._reader.check(blob)
            except RepositoryDamaged as error:
                yield error.message
