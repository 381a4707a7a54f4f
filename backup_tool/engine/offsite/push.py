"""`push`: send what the destination lacks, into this machine's own part of it.

A part holds every pack that its documents need, so no machine's prune can harm another's snapshots.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.destination import INDEX, Destination, is_intact, open_destination, seal
from backup_tool.engine.offsite.erasures import describe_stranded, only_at
from backup_tool.engine.offsite.keys import key_file_of, lost_key_file, new_link
from backup_tool.engine.offsite.link import Link, remember, remembered_address
from backup_tool.engine.offsite.needs import Needs, in_safe_order, is_snapshot
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.privacy.erasure_state import UNFINISHED, is_unfinished, retired_files
from backup_tool.engine.verify.verify import verify
from backup_tool.errors import (
    BadUsage,
    ChatbakError,
    DestinationDamaged,
    DestinationFailed,
    NoSpace,
    NotFound,
    RepositoryDamaged,
)
from backup_tool.progress import Advance
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.lock import Access
from backup_tool.repo.pack import PACK_BYTES
from backup_tool.repo.repository import Repository, is_pack_name, pack_name
from backup_tool.system.jsontext import Json

_BATCH_FILES = 200


@dataclass(frozen=True)
class PushOptions:
    """Where and how to push."""

    address: str | None = None
    """None means the remembered one."""
    passphrase: Passphrase = None
    encrypt: bool = True
    prune: bool = False
    remember: bool = False
    usual: str | None = None
    """The destination of the last sync, which takes the place of the remembered one."""


@dataclass
class Pushed:
    """What a push sent and deleted."""

    destination: str
    encrypted: bool = True
    is_remembered: bool = False
    """Scheduled runs push to it."""
    files: int = 0
    bytes: int = 0
    snapshots: int = 0
    deleted_files: int = 0
    deleted_bytes: int = 0
    recovery_key: str | None = None
    """Set only by the push that made the key."""

    def to_json(self) -> Json:
        return {name.removeprefix("is_"): value for name, value in vars(self).items()}


def push(context: Context, options: PushOptions, show_key: Callable[[str], None] = lambda _: None) -> Pushed:
    """Send the repository to a destination. `show_key` is called with the recovery key if one is made."""
    from backup_tool.engine.erase.sweep import erase_from_arrivals  # slow to import for every scheduled run

    try:
        erase_from_arrivals(context)  # a pull that stopped half way can have left erased text here
    except (RepositoryDamaged, NoSpace) as error:  # these last, and are when a second copy matters most
        context.progress.notice(
            "What was pulled or imported may hold erased text, and is sent as it is. "
            + error.message_and_hint
        )
    with (
        context.repository(Access.READ) as repository,
        open_destination(context, options.address, options.usual) as destination,
    ):
        files, new_key = repository.immutable_files(), None
        if not repository.manifests:
            raise NotFound(
                f"There is no snapshot in {repository.path}, so the destination is left as it is.",
                "Run `chatbak snapshot`, or `chatbak pull` to fetch what is there.",
            )

        def keep_and_show(recovery_key: str) -> None:
            nonlocal new_key
            new_key = recovery_key
            show_key(recovery_key)

        link = _connect(context, destination, options, keep_and_show)
        result = _Pusher(context, repository, destination, link, files).run(prune=options.prune)
        is_remembered = remembered_address(context) == link.address
        return replace(result, is_remembered=is_remembered, recovery_key=new_key)


def _connect(
    context: Context, destination: Destination, options: PushOptions, show_key: Callable[[str], None]
) -> Link:
    """Return this machine's link to a destination, and restore its marker and key file if they are lost."""
    if destination.is_encrypted and not options.encrypt:
        raise BadUsage(f"{destination.address} is encrypted.", "Leave out --no-encrypt, or choose another.")
    link = destination.link
    if link is None or not _is_the_same(destination, link):
        link = _start(context, destination, options, show_key)
    elif destination.parts[link.part].keys() - {INDEX, *link.objects, *link.pending}:
        context.progress.notice(
            f"Something else has written to this machine's part of {destination.address}, perhaps a clone "
            "of this machine. That part is left as it is, and a new one is started."
        )
        link = Link(link.address, link.public_key, link.locked_key)
    link = replace(link, settings=destination.settings)
    destination.adopt(link)
    link.save(context)
    if not destination.marker_is_intact:
        destination.write_marker()
    if lost := lost_key_file(destination, link):
        destination.write_small(*lost)
    if options.address is not None:
        _remember(context, destination, always=options.remember)
    return link


def _is_the_same(destination: Destination, link: Link) -> bool:
    if link.public_key:
        has_key = key_file_of(link.public_key) in destination.key_files
        return destination.is_encrypted and (has_key or link.part in destination.parts)
    return destination.exists and not destination.is_encrypted


def _start(
    context: Context, destination: Destination, options: PushOptions, show_key: Callable[[str], None]
) -> Link:
    address = destination.address
    has_only_pulled = options.usual and destination.exists and destination.link is None
    # An unplugged drive leaves an empty folder, which must not be filled.
    if options.address is None and not has_only_pulled:
        raise DestinationFailed(
            f"{address} does not hold what was pushed there. Is its drive connected?",
            "To start again there, name it: `chatbak push DEST`.",
        )
    if destination.sizes and not destination.exists:
        raise DestinationFailed(
            f"{address} is not a chatbak destination, and it is not empty.",
            f"Choose a new folder, such as {address}/chatbak.",
        )
    if not options.encrypt:
        context.progress.notice(f"Whoever can read {address} can read your chats, and any logins among them.")
        return Link(address, None)
    if destination.exists and not destination.is_encrypted:
        raise BadUsage(f"{address} is not encrypted.", "Add --no-encrypt to use it so, or choose another.")
    return new_link(destination, options.passphrase, show_key)


def _remember(context: Context, destination: Destination, *, always: bool) -> None:
    known = None if always else remembered_address(context)
    if known is None:
        remember(context, destination.address)
        if not destination.storage.works_unattended:
            context.progress.notice(
                "Scheduled runs do not see this shell's AWS keys, and chatbak does not store them. "
                "Put them in a profile, in ~/.aws/credentials."
            )
    elif known != destination.address:
        context.progress.notice(f"Scheduled runs go on pushing to {known}. --remember changes that.")


class _Pusher:
    """Sends the files that a destination lacks, and deletes those that prune or erase has removed."""

    def __init__(
        self,
        context: Context,
        repository: Repository,
        destination: Destination,
        link: Link,
        files: dict[str, Path],
    ) -> None:
        self._context, self._repository, self._destination = context, repository, destination
        self._link, self._files = link, files
        self._result = Pushed(destination.address, destination.is_encrypted)
        self._there, self._needs = destination.parts[link.part], Needs(repository)
        self._faults: list[str] = []

    def run(self, *, prune: bool) -> Pushed:
        self._send_all()
        if prune:
            self._prune()
        self._delete_erased()
        self._link.other_parts = self._destination.parts.keys() - {self._link.part}
        self._link.unfetched = set(filter(is_snapshot, self._destination.unknown_to(self._repository)))
        self._link.pushed = self._context.machine.now_ms()
        self._link.save(self._context)
        return self._result

    def _send_all(self) -> None:
        self._settle_pending()
        self._link.elsewhere = self._left_to_others()
        due = [name for name in self._files if name not in self._link.elsewhere and not self._is_there(name)]
        with self._context.progress.stage("Sending", sum(map(self._size, due))) as advance:
            self._send([name for name in due if is_pack_name(name)], advance)
            documents = in_safe_order([name for name in due if not is_pack_name(name)])
            ready = [name for name in documents if self._needs.are_met(name, self._files[name])]
            self._send(ready, advance)
        self._write_index()
        if held := set(documents) - set(ready):
            self._faults.append(f"{self._files[min(held)]} is damaged, or needs data that is.")
        if self._faults:
            error = RepositoryDamaged(f"{self._faults[0]} What is damaged was not sent; all else was.")
            error.hint += " `chatbak pull` repairs what the destination has a copy of."
            raise error

    def _prune(self) -> None:
        """Delete what `chatbak prune` removed here, and refuse if anything else is missing here."""
        link = self._link
        gone = sorted(link.objects.keys() - self._files.keys(), key=is_pack_name)  # documents first
        if unexplained := set(gone) - self._repository.provenance.pruned - retired_files(self._repository):
            raise ChatbakError(
                f"Nothing was deleted: {link.address} holds {len(unexplained):,} of this machine's files "
                f"that are not in {self._repository.path}, and that `chatbak prune` did not remove.",
                "Run `chatbak pull` to get them back, then `chatbak prune` and `chatbak push --prune`.",
            )
        self._delete(gone)

    def _delete_erased(self) -> None:
        """Delete what `erase` has replaced. Old packs stay while any snapshot is only there."""
        link, repository = self._link, self._repository
        if not (done := repository.provenance.erasing.done):
            return
        if is_unfinished(repository):
            self._context.progress.notice(f"Nothing was erased at {link.address}. {UNFINISHED}")
            return
        gone = link.objects.keys() - self._files.keys()
        retired = gone & retired_files(repository)
        if done <= link.erased and not retired:
            return
        documents = sorted(name for name in retired if not is_pack_name(name))
        if stranded := only_at(link, repository):
            self._delete(documents)
            self._context.progress.notice(describe_stranded(link, stranded))
        else:
            self._delete([*documents, *sorted(filter(is_pack_name, gone))])
            link.erased = set(done)

    def _delete(self, gone: list[str]) -> None:
        """Delete objects in this order, once all that stays has been read back."""
        link = self._link
        if not gone:
            return
        if problems := verify(self._repository, self._context.progress).problems:
            raise RepositoryDamaged(f"Nothing was deleted at {link.address}. {problems[0].message}")
        self._read_back(sorted(link.objects.keys() - link.read_back - set(gone)))
        link.begin_deleting(gone)
        link.save(self._context)
        self._write_index()
        for name in gone:
            if name in self._there:
                self._destination.storage.delete(self._destination.object_name(link.part, name))
                self._result.deleted_files += 1
                self._result.deleted_bytes += self._there[name]
        link.pending = {}

    def _is_there(self, name: str) -> bool:
        receipt = self._link.objects.get(name)
        return (
            receipt is not None and receipt.size == self._there.get(name) and name not in self._link.damaged
        )

    def _size(self, name: str) -> int:
        return self._files[name].stat().st_size

    def _settle_pending(self) -> None:
        """Find out how far an interrupted run got."""
        link = self._link
        for name, receipt in list(link.pending.items()):
            self._destination.storage.abandon(self._destination.object_name(link.part, name))
            if name in self._there:
                link.note_sent(name)
                link.note_read_back(name, is_intact=self._destination.holds(link.part, name, receipt))
        link.pending = {}

    def _left_to_others(self) -> set[str]:
        """Return the documents that another undamaged part has, and the packs that only those need."""
        link, frames = self._link, self._repository.reader.frames
        sound = self._destination.parts.keys() - {link.part} - link.unsound_parts
        others = {name for part in sound for name in self._destination.parts[part]}
        documents = {name for name in self._files if not is_pack_name(name)}
        left = (documents & others) - link.objects.keys()
        try:
            if link.objects.keys() & retired_files(self._repository):
                # What this part is about to delete must be replaced in it, where it is read back.
                left = {name for name in left if not read_document(self._files[name], name).get("replaces")}
            if not left:
                return set()
            used = {
                frame for name in documents - left for frame in self._needs.frames(name, self._files[name])
            }
        except RepositoryDamaged:  # what that document needs cannot be known, so every pack goes
            return left
        needed = {pack_name(copy.pack) for frame in used for copy in frames.copies(frame)}
        return left | (self._files.keys() - documents - needed - link.objects.keys())

    def _send(self, names: list[str], advance: Advance) -> None:
        """Send files. Receipts are saved first, so that a kill leaves no object unaccounted for."""
        link, destination = self._link, self._destination
        for batch in self._batches(names):
            with ExitStack() as stack:
                sealed = {name: stack.enter_context(destination.temporary()) for name in batch}
                link.pending = {n: seal(self._files[n], path, link.public_key) for n, path in sealed.items()}
                link.save(self._context)
                for name, path in sealed.items():  # on this thread, since no other hears Ctrl-C
                    self._put(name, path)
                    link.note_sent(name)
                    self._result.files += 1
                    self._result.bytes += link.objects[name].size
                    if is_snapshot(name):
                        self._result.snapshots += 1
                    advance(self._size(name))
        link.save(self._context)

    def _put(self, name: str, sealed: Path) -> None:
        self._destination.storage.put(self._destination.object_name(self._link.part, name), sealed)

    def _batches(self, names: list[str]) -> Iterator[list[str]]:
        """Yield at most a pack's worth at a time, since each is first encrypted into a temporary file."""
        batch: list[str] = []
        size = 0
        for name in filter(self._passes_its_check, names):
            if batch and (size + self._size(name) > PACK_BYTES or len(batch) >= _BATCH_FILES):
                yield batch
                batch, size = [], 0
            batch.append(name)
            size += self._size(name)
        if batch:
            yield batch

    def _passes_its_check(self, name: str) -> bool:
        path, frames = self._files[name], self._repository.reader.frames
        if is_intact(name, path, str(path)):
            return True
        self._faults.append(fault := f"{path} is damaged.")
        # None of it gets there, so the next snapshot must store again all that it held.
        held = (frame for frame in frames.by_id if any(copy.pack == path for copy in frames.copies(frame)))
        frames.mark_bad(held, fault)
        self._repository.remember_bad_frames()
        return False

    def _write_index(self) -> None:
        link, destination = self._link, self._destination
        if link.index and link.index.size == self._there.get(INDEX):
            return
        with destination.temporary() as plain, destination.temporary() as sealed:
            write_document(plain, {"part": link.part, "objects": link.objects})
            receipt = seal(plain, sealed, link.public_key)
            self._put(INDEX, sealed)
        link.index = receipt
        link.save(self._context)

    def _read_back(self, names: list[str]) -> None:
        link = self._link
        total = sum(link.objects[name].size for name in names)
        with self._context.progress.stage("Reading back", total) as advance:
            for name in names:
                is_good = self._destination.holds(link.part, name, link.objects[name])
                link.note_read_back(name, is_intact=is_good)
                if not is_good:
                    link.save(self._context)
                    raise DestinationDamaged(
                        f"Nothing was deleted: {self._destination.where(link.part, name)} is damaged.",
                        "Run this again, which sends a new copy.",
                    )
                advance(link.objects[name].size)
