"""What this machine remembers of a destination, and how far behind that is. Nothing here can decrypt."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from blake3 import blake3

from backup_tool.engine.context import Context
from backup_tool.errors import RepositoryBusy, RepositoryDamaged
from backup_tool.repo.documents import read_document, read_record, write_document, write_record
from backup_tool.repo.lock import Access, locked
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

_REMEMBERED = "remembered.json"


class Receipt(NamedTuple):
    """The size and digest of an object as it is stored, by which it is checked without the private key."""

    size: int
    digest: str

    @classmethod
    def of(cls, path: Path) -> Self:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, blake3)  # type: ignore[type-var]
            return cls(file.tell(), digest.hexdigest())


@dataclass
class Link:
    """This machine's record of one destination. Objects have the names of the repository's files."""

    address: str
    public_key: str | None
    """None if the destination is not encrypted."""
    locked_key: str | None = None
    """The destination's key file, in base64, to put it back should it go missing."""
    settings: dict[str, str] = field(default_factory=dict)
    part: str = field(default_factory=new_id)
    """The one folder at the destination in which this machine writes and deletes."""
    objects: dict[str, Receipt] = field(default_factory=dict)
    pending: dict[str, Receipt] = field(default_factory=dict)
    """The objects that were about to be sent or deleted, and may or may not be there."""
    read_back: set[str] = field(default_factory=set)
    damaged: set[str] = field(default_factory=set)
    index: Receipt | None = None
    """None while the part's index is out of date."""
    elsewhere: set[str] = field(default_factory=set)
    """The files that the last push left to other machines' parts."""
    pushed: int | None = None
    unsound_parts: set[str] = field(default_factory=set)
    """Other parts in which `verify --remote` found damage. Nothing is left to them."""
    erased: set[str] = field(default_factory=set)
    """The ids of the erasures whose text this part no longer holds."""
    other_parts: set[str] = field(default_factory=set)
    """The other parts that the last push saw."""
    unfetched: set[str] = field(default_factory=set)
    """The snapshots that it saw there, and that this machine had never had."""

    @classmethod
    def all(cls, context: Context) -> Iterator[Self]:
        """Yield every destination that this machine has pushed this repository to."""
        for path in sorted(folder_of_links(context).glob("*.json")):
            with suppress(RepositoryDamaged):
                if path.name != _REMEMBERED:
                    yield read_record(cls, path)

    @classmethod
    def load(cls, context: Context, address: str) -> Self | None:
        """Return the link, or None if it is absent or damaged. The next push then starts a new part."""
        with suppress(RepositoryDamaged):
            return read_record(cls, _path(context, address))
        return None

    def save(self, context: Context) -> None:
        write_record(_path(context, self.address), self)

    def note_sent(self, name: str) -> None:
        self.objects[name], self.index = self.pending.pop(name), None
        self.damaged.discard(name)
        self.read_back.discard(name)

    def note_read_back(self, name: str, *, is_intact: bool) -> None:
        """Record how an object read back. A damaged one is sent again by the next push."""
        if is_intact:
            self.read_back.add(name)
            self.damaged.discard(name)
        else:
            self.read_back.discard(name)
            self.damaged.add(name)

    def begin_deleting(self, names: list[str]) -> None:
        self.pending, self.index = {name: self.objects.pop(name) for name in names}, None
        self.read_back &= self.objects.keys()
        self.damaged &= self.objects.keys()


def remembered_address(context: Context) -> str | None:
    path = folder_of_links(context) / _REMEMBERED
    try:
        return str(read_document(path)["address"]) if os.path.exists(path) else None
    except RepositoryDamaged as error:
        error.hint = "Run `chatbak push DEST --remember`."
        raise


def remember(context: Context, address: str) -> None:
    write_document(folder_of_links(context) / _REMEMBERED, {"address": address})


def folder_of_links(context: Context) -> Path:
    return context.run_folder / "destinations"


@contextmanager
def scratch_for_transfers(context: Context) -> Iterator[Path]:
    """Lock the notes, and yield an empty folder for the objects that are on their way."""
    scratch = folder_of_links(context) / "tmp"
    durable.make_folders(scratch)
    with locked(folder_of_links(context) / "lock", Access.WRITE):
        for leftover in scratch.iterdir():
            durable.discard(leftover)
        yield scratch


def discard_leftovers(context: Context) -> None:
    """Delete the copies of packs that a killed transfer left. One that is running has done so itself."""
    if folder_of_links(context).is_dir():
        with suppress(RepositoryBusy), scratch_for_transfers(context):
            pass


def _path(context: Context, address: str) -> Path:
    return folder_of_links(context) / f"{hashlib.sha256(os.fsencode(address)).hexdigest()[:16]}.json"


@dataclass(frozen=True)
class Backlog:
    """What has yet to be pushed to the remembered destination."""

    destination: str
    last_push: int | None
    snapshots: int
    size: int
    since: int | None
    """When the oldest snapshot that is not there was taken."""
    damaged: int

    def to_json(self) -> Json:
        return {
            "destination": self.destination,
            "last_push": to_iso(self.last_push),
            "snapshots_behind": self.snapshots,
            "bytes_behind": self.size,
            "behind_since": to_iso(self.since),
            "damaged_files": self.damaged,
        }


def backlog(context: Context, repository: Repository) -> Backlog | None:
    """Work out what the remembered destination lacks, without contacting it."""
    if (address := remembered_address(context)) is None:
        return None
    link = Link.load(context, address) or Link(address, None)
    there = (link.objects.keys() - link.damaged) | link.elsewhere
    due = {name: path for name, path in repository.immutable_files().items() if name not in there}
    waiting = [manifest for manifest in repository.manifests if f"snapshots/{manifest.id}.json" in due]
    taken = (manifest for manifest in waiting if not (manifest.is_imported or manifest.is_partial))
    own = (manifest.created for manifest in taken if manifest.host.id == context.machine.host_id)
    size = sum(path.stat().st_size for path in due.values())
    return Backlog(address, link.pushed, len(waiting), size, min(own, default=None), len(link.damaged))
