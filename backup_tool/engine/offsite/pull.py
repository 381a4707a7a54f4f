"""`pull`: fetch what the repository lacks or has only damaged. A file that is intact is never replaced.

Each file is downloaded first and then installed under the writer's lock, so a stuck network holds up no
snapshot. A reader's lock keeps prune and erase out from start to end.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.engine.erase.sweep import erase_from_arrivals
from backup_tool.engine.offsite.destination import Destination, Offer, is_intact, open_destination
from backup_tool.engine.offsite.keys import secret_keys
from backup_tool.engine.offsite.needs import Needs, in_safe_order, is_snapshot
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.privacy.erasure_state import expect_arrivals, note_arrival, retired_files
from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.run_record import RunRecord, note_verification
from backup_tool.engine.verify.verify import verify
from backup_tool.engine.write.plan import Approval
from backup_tool.engine.write.waiting import run_when_free
from backup_tool.errors import DestinationDamaged
from backup_tool.progress import Advance, ignore
from backup_tool.repo.documents import read_document
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository, is_pack_name
from backup_tool.system import durable
from backup_tool.system.jsontext import Json

_FAULTS_SHOWN = 3


@dataclass
class Pulled:
    """What a pull fetched."""

    destination: str
    files: int = 0
    bytes: int = 0
    healed: int = 0
    """How many of the files took the place of damaged ones."""
    snapshots: list[Manifest] = field(default_factory=list)

    def to_json(self) -> Json:
        return vars(self) | {"snapshots": [manifest.summary() for manifest in self.snapshots]}


def pull(context: Context, address: str | None, passphrase: Passphrase, *, salvage: bool = False) -> Pulled:
    """Fetch from a destination. `salvage` also takes snapshots of which some data could not be fetched."""
    with open_destination(context, address) as destination:
        destination.require_exists()
        if not destination.is_encrypted:
            context.progress.notice(f"{destination.address} is not encrypted, so tampering would not show.")
        keys = secret_keys(destination, passphrase)
        with _open_repository(context) as repository:
            puller = _Puller(context, repository, destination, keys, salvage=salvage)
            puller.fetch_all()
    return _finish(context, puller)


def pull_news(context: Context, destination: Destination, get_keys: Callable[[], list[str]]) -> Pulled:
    """Fetch only what this machine has never had. `get_keys` is not called if there is nothing of that."""
    with context.repository_if_any() as repository:
        if not (destination.unknown_to(repository) if repository else destination.parts):
            return Pulled(destination.address)
    keys = get_keys()
    with _open_repository(context) as repository:
        puller = _Puller(context, repository, destination, keys)
        puller.fetch_all(only_news=True)
    return _finish(context, puller)


def _open_repository(context: Context) -> AbstractContextManager[Repository]:
    """Create or repair the repository as a writer does, and then open it for reading."""
    with context.repository(Access.WRITE, create=True):
        return context.repository(Access.READ)


def _finish(context: Context, puller: "_Puller") -> Pulled:
    """Apply the erasures to what was fetched, check what was repaired, and raise if any stayed behind."""
    result = puller.result
    erase_from_arrivals(context)
    with context.repository(Access.READ) as repository:
        pulled = {manifest.ids[0] for manifest in result.snapshots}
        if Exclusions(repository):  # some may have been rewritten since
            result.snapshots = [manifest for manifest in repository.manifests if manifest.ids[0] in pulled]
        _mention_two_histories(context, repository, result)
        if result.healed or repository.reader.frames.known_bad or RunRecord.load(context).damage:
            note_verification(context, found := verify(repository, context.progress))
            for problem in found.problems:
                context.progress.notice(f"The destination could not repair this: {problem.message}")
    if faults := puller.faults:
        more = f" And {len(faults) - _FAULTS_SHOWN:,} more." if len(faults) > _FAULTS_SHOWN else ""
        raise DestinationDamaged(
            " ".join(faults[:_FAULTS_SHOWN]) + more,
            f"All else was pulled, with {len(result.snapshots):,} of the snapshots. If the folder is still "
            "syncing, try again later. `chatbak verify --remote` and `chatbak push` on the machine that "
            "pushed repair it. `chatbak pull --salvage` takes incomplete snapshots too.",
        )
    return result


class _Puller:
    """Fetches the packs, and then each document whose data is there."""

    def __init__(
        self,
        context: Context,
        repository: Repository,
        destination: Destination,
        keys: list[str],
        *,
        salvage: bool = False,
    ) -> None:
        self._context, self._repository, self._destination = context, repository, destination
        self._keys, self._staged = keys, repository.staging / "pulled"
        self._salvage = salvage
        self.result = Pulled(destination.address)
        self.faults: list[str] = []

    def fetch_all(self, *, only_news: bool = False) -> None:
        """With `only_news`, what is here is not checked, and what was pruned here stays away."""
        due, unwanted = self._lacking(checks_files=not only_news), retired_files(self._repository)
        if only_news:
            unwanted |= self._repository.provenance.pruned
        retired = {
            name: due.pop(name)
            for name in unwanted.intersection(due)
            if not Path(self._repository.path, name).exists()
        }
        old_packs = {name: offers for name, offers in retired.items() if is_pack_name(name)}
        self._expect(due)
        total = sum(offers[0].size for offers in due.values())
        self._context.reserve.require(self._repository.path, total)
        with self._context.progress.stage("Fetching", total) as advance:
            needs = self._fetch_packs(due, advance)
            for name in in_safe_order([name for name in due if not is_pack_name(name)]):
                if not self._fetch_document(due[name], needs, advance, has_all_packs=not old_packs):
                    # It needs ranges that were zeroed here. The next erase or prune zeroes them again.
                    self._expect(old_packs)
                    needs, old_packs = self._fetch_packs(old_packs, ignore), {}
                    self._fetch_document(due[name], needs, ignore, has_all_packs=True)

    def _expect(self, names: Collection[str]) -> None:
        with self._writing():
            expect_arrivals(self._repository, names)

    def _fetch_document(
        self, offers: list[Offer], needs: Needs, advance: Advance, *, has_all_packs: bool
    ) -> bool:
        """Install a document or note its fault. Return False if it is to be tried again with more packs."""
        name = offers[0].name
        with self._staging(offers, advance) as is_staged:
            if not is_staged:
                return True
            if not needs.are_met(name, self._staged):
                if not has_all_packs:
                    return False
                self.faults.append(f"Some data of {name.removesuffix('.json')} is not there.")
                # An incomplete replacement must not take the place of a whole snapshot.
                if not self._salvage or self._replaces_one_here(name):
                    return True
            if is_snapshot(name):
                manifest = Manifest.from_json(read_document(self._staged, name))
                self.result.snapshots.append(manifest)
                self._repository.provenance.note(guests=[manifest.host.id])
            self._install(offers[0])
        return True

    def _fetch_packs(self, due: dict[str, list[Offer]], advance: Advance) -> Needs:
        for name in filter(is_pack_name, due):
            with self._staging(due[name], advance) as is_staged:
                if is_staged:
                    self._install(due[name][0])
        self._repository.read_again()
        self._repository.reader.frames.forget_bad()  # they may just have been repaired
        return Needs(self._repository)

    def _replaces_one_here(self, name: str) -> bool:
        earlier = read_document(self._staged, name).get("replaces", ())
        here = self._repository.document_names(name.partition("/")[0])
        return any(each in here for each in earlier)

    def _lacking(self, *, checks_files: bool) -> dict[str, list[Offer]]:
        """Return the offers of each file that the repository lacks, or has only damaged."""
        offers, bad_indexes = self._destination.offers(self._keys, self._context.progress)
        self.faults += bad_indexes.values()
        offered = defaultdict(list)
        for offer in offers:
            offered[offer.name].append(offer)
        here = {name: path for name, path in self._repository.immutable_files().items() if name in offered}
        if not checks_files:
            return {name: offers for name, offers in offered.items() if name not in here}
        sizes = {name: path.stat().st_size for name, path in here.items()}
        with self._context.progress.stage("Checking what is here", sum(sizes.values())) as advance:
            for name, path in here.items():
                if is_intact(name, path, str(path)):
                    del offered[name]
                advance(sizes[name])
        return offered

    @contextmanager
    def _staging(self, offers: list[Offer], advance: Advance) -> Iterator[bool]:
        """Stage a file from the first part that has it intact, and yield whether one did.

        If so, the block has the writer's lock.
        """
        faults = []
        for offer in offers:
            with ExitStack() as stack:
                try:
                    stored = stack.enter_context(self._destination.downloaded(offer))
                    stack.enter_context(self._writing())
                    stack.callback(durable.discard, self._staged)
                    self._destination.unseal(offer, stored, self._keys, self._staged)
                except DestinationDamaged as error:
                    faults.append(error.message)
                    continue
                for fault in faults:
                    self._context.progress.notice(f"{fault} Another part had a good copy.")
                advance(offer.size)
                yield True
                return
        self.faults += faults
        yield False

    def _writing(self) -> ExitStack:
        """Take the writer's lock, after any snapshot that has started in the meantime."""
        return run_when_free(
            self._context, Approval(wait=True), lambda _: self._repository.lock_for_writing()
        )

    def _install(self, offer: Offer) -> None:
        target = Path(self._repository.path, offer.name)
        self.result.files += 1
        self.result.bytes += offer.size
        if target.exists():
            self.result.healed += 1
        self._repository.provenance.note_wanted_back([offer.name])
        durable.install(self._staged, target)
        if not is_pack_name(offer.name):
            self._repository.ledger.add([offer.name])
            note_arrival(self._repository, offer.name)


def _mention_two_histories(context: Context, repository: Repository, result: Pulled) -> None:
    """Warn if the snapshots are out of order, as a repository that was made anew counts from 1 again."""
    own = [m for m in repository.manifests if m.host.id == context.machine.host_id and not m.is_imported]
    if result.snapshots and any(manifest.created > own[-1].created for manifest in own):
        context.progress.notice(
            "This machine took snapshots both before and after its repository was made anew. "
            "Until the next `chatbak snapshot`, `latest` may not be the newest of them."
        )
