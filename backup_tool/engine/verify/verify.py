"""Checks the repository. It changes nothing there."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.journal import Journal, read_journals
from backup_tool.engine.verify.damage import MISSING, find_bad_frames
from backup_tool.engine.views.catalogue import CatalogueReader, outline_blob
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.progress import Progress
from backup_tool.repo import missing, provenance
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import Manifest, ToolRecord
from backup_tool.repo.pack import framing_is_intact
from backup_tool.repo.repository import Repository, is_document_name
from backup_tool.system.jsontext import Json

_T = TypeVar("_T")
_STORED_AGAIN = (
    "`chatbak pull` mends it, if you have pushed. The next snapshot stores again whatever is still on disk."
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
}


@dataclass
class Problem:
    message: str
    snapshots: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    chats: set[ChatKey] = field(default_factory=set)
    """The chats that are stored in those files, some of which may still read."""
    advice: str = _STORED_AGAIN

    def to_json(self) -> Json:
        lists = {"snapshots": self.snapshots, "files": self.files, "chats": map(str, self.chats)}
        return {"message": self.message, "advice": self.advice} | {
            n: sorted(items) for n, items in lists.items()
        }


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
    checker.check_documents()
    for path, reason in frames.broken_packs.items():
        checker.problem(f"{path} is damaged: {reason}.")
    packs = frames.packs if deep else _packs_in(share, frames.packs) if share else []
    checker.read_packs(packs, progress)
    newest = {manifest.host.id: manifest for manifest in repository.manifests if not manifest.is_partial}
    with progress.stage("Checking snapshots"):
        for manifest in repository.manifests:
            # Frames and tables are all hashed, so rebuilding files only guards against our own bugs.
            checker.check_snapshot(manifest, rebuild=deep and newest.get(manifest.host.id) is manifest)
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

    def check_documents(self) -> None:
        repository = self._repository
        damaged = {
            p.relative_to(repository.path).as_posix(): m for p, m in repository.damaged_documents.items()
        }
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
        problem = self.problem(f"{message} {_MEANINGS.get(folder, '')}".rstrip())
        problem.advice = advice if folder else _REWRITTEN
        if folder == "snapshots":
            problem.snapshots.add(file.removesuffix(".json"))

    def read_packs(self, packs: list[Path], progress: Progress) -> None:
        for fault in find_bad_frames(self._repository, packs, progress):
            self.problem(fault)
        for pack in packs:
            try:
                if pack not in self._reader.frames.broken_packs and not framing_is_intact(pack):
                    self.problem(f"{pack} is damaged outside its data.")
            except OSError as error:
                self.problem(f"Cannot read {pack}: {error.strerror}.")

    def check_snapshot(self, manifest: Manifest, *, rebuild: bool) -> None:
        def note(faults: Iterable[str], file: str | None = None) -> list[Problem]:
            problems = list(map(self.problem, faults))
            for problem in problems:
                problem.snapshots.add(manifest.id)
                problem.files.update([file] if file else ())
            return problems

        for tool, record in manifest.tools.items():
            entries, faults = self._table(record.files, partial(self._repository.files, record))
            of_all = note(faults, f"the list of {tool}'s files")
            chats, faults = self._table(record.catalogue, partial(self._chats, record))
            for problem in (*of_all, *note(faults, f"the list of {tool}'s chats")):
                problem.advice = f"{_STORED_AGAIN} {_PRUNE_WAITS}"
            damaged: defaultdict[Store | str, list[Problem]] = defaultdict(list)
            for entry in entries:
                if found := note(self._faults(entry.blob, rebuild=rebuild), f"{entry.root}/{entry.path}"):
                    # A chat's other files, such as its attachments, have its id in their paths.
                    for key in (Store(entry.root, entry.path), *re.split("[/.]", entry.path)):
                        damaged[key] += found
            for chat in chats:
                own = (*damaged.get(chat.store, ()), *damaged.get(chat.id, ()))
                for problem in (*of_all, *own, *note(self._faults(outline_blob(chat)))):
                    problem.chats.add(chat.key)

    def _chats(self, record: ToolRecord) -> Iterable[Chat]:
        return self._catalogues.read(record.catalogue) if record.catalogue else ()

    def _table(self, blob: Blob | None, read: Callable[[], Iterable[_T]]) -> tuple[list[_T], list[str]]:
        """Its lines, or else what is wrong with it."""
        if faults := list(self._faults(blob)) if blob else []:
            return [], faults
        try:
            return list(read()), []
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
        faults |= {MISSING} if self._reader.is_zeroed(blob) else set()
        yield from filter(None, faults)
        if rebuild and not any(faults):
            try:
                self._reader.check(blob)
            except RepositoryDamaged as error:
                yield error.message
