"""`verify --remote` reads every object at the destination, and changes nothing there."""

from dataclasses import dataclass, field

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.destination import INDEX, MARKER, Destination, reach
from backup_tool.engine.offsite.keys import lost_key_file, secret_keys
from backup_tool.engine.offsite.link import Link
from backup_tool.engine.offsite.needs import is_snapshot
from backup_tool.engine.offsite.offers import read_offers, require_exists
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.verify.verify import Problem
from backup_tool.errors import DestinationDamaged
from backup_tool.system.jsontext import Json


@dataclass
class RemoteVerification:
    """What `verify --remote` read, and what it found wrong."""

    destination: str
    files: int = 0
    bytes: int = 0
    snapshots: int = 0
    unchecked_parts: int = 0
    """How many other machines' parts were skipped because no passphrase was given."""
    problems: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> Json:
        problems = [Problem(text).to_json() for text in self.problems]
        return {"ok": self.ok} | vars(self) | {"problems": problems}

    def count(self, name: str, size: int) -> None:
        self.files += 1
        self.bytes += size
        if is_snapshot(name):
            self.snapshots += 1


def verify_remote(context: Context, address: str | None, passphrase: Passphrase) -> RemoteVerification:
    """Check a destination. A machine that has pushed needs no passphrase for its own part's receipts."""
    with reach(context, address) as destination:
        require_exists(destination)
        result, link = RemoteVerification(destination.address), destination.link
        if not destination.marker_is_intact:
            result.problems.append(f"{destination.address}/{MARKER} is missing or damaged.")
        if link and (lost := lost_key_file(destination, link)):
            result.problems.append(f"{destination.address}/{lost[0]} is missing or was changed.")
        if link and link.objects and link.public_key and not isinstance(passphrase, str):
            result.unchecked_parts = len(destination.parts.keys() - {link.part})
            good = _compare_with_receipts(context, destination, link, result)
        else:
            good = _decrypt_all(context, destination, secret_keys(destination, passphrase), result)
        if link:
            _note_findings(context, destination, link, good, result)
        return result


def _compare_with_receipts(
    context: Context, destination: Destination, link: Link, result: RemoteVerification
) -> set[tuple[str, str]]:
    receipts, good = link.objects, set()
    with context.progress.stage("Reading every byte", sum(r.size for r in receipts.values())) as advance:
        for name, receipt in receipts.items():
            if destination.holds(link.part, name, receipt):
                good.add((link.part, name))
                result.count(name, receipt.size)
            advance(receipt.size)
    return good


def _decrypt_all(
    context: Context, destination: Destination, keys: list[str], result: RemoteVerification
) -> set[tuple[str, str]]:
    offers, good = read_offers(destination, keys, context.progress, result.problems), set()
    with context.progress.stage("Reading every byte", sum(offer.size for offer in offers)) as advance:
        for offer in offers:
            try:
                with destination.temporary() as path:
                    destination.fetch(offer.part, offer.name, offer.receipt, keys, path)
                good.add((offer.part, offer.name))
                result.count(offer.name, offer.size)
            except DestinationDamaged as error:
                result.problems.append(error.message)
            advance(offer.size)
    if link := destination.link:
        link.unsound_parts = {o.part for o in offers if (o.part, o.name) not in good} - {link.part}
    return good


def _note_findings(
    context: Context,
    destination: Destination,
    link: Link,
    good: set[tuple[str, str]],
    result: RemoteVerification,
) -> None:
    """Record and report which of this machine's objects are bad, so that the next push sends them again."""
    link.read_back = {name for name in link.objects if (link.part, name) in good}
    link.damaged = link.objects.keys() - link.read_back
    bad = sorted(link.damaged)
    if link.index is not None and not destination.holds(link.part, INDEX, link.index):
        bad.append(INDEX)
        link.index = None
    for name in bad:
        where = destination.where(link.part, name)
        if not any(problem.startswith(where) for problem in result.problems):
            fault = "was changed or swapped" if name in destination.parts[link.part] else "is missing"
            result.problems.append(f"{where} {fault}.")
    link.save(context)
