"""`verify --remote` reads every object at the destination, and changes nothing there."""

from dataclasses import dataclass

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.destination import INDEX, MARKER, Destination, Offer, open_destination
from backup_tool.engine.offsite.keys import lost_key_file, secret_keys
from backup_tool.engine.offsite.link import Link
from backup_tool.engine.offsite.needs import is_snapshot
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.verify.verify import Problem
from backup_tool.errors import DestinationDamaged
from backup_tool.system.jsontext import Json

_Faults = dict[tuple[str, str], str]
"""What is wrong with each bad object, by its part and name."""


@dataclass(frozen=True)
class RemoteVerification:
    """What `verify --remote` read, and what it found wrong."""

    destination: str
    files: int
    bytes: int
    snapshots: int
    unchecked_parts: int
    """How many other machines' parts were skipped because no passphrase was given."""
    problems: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> Json:
        problems = [Problem(text).to_json() for text in self.problems]
        return {"ok": self.ok} | vars(self) | {"problems": problems}


def verify_remote(context: Context, address: str | None, passphrase: Passphrase) -> RemoteVerification:
    """Check a destination. A machine that has pushed needs no passphrase for its own part's receipts."""
    with open_destination(context, address) as destination:
        destination.require_exists()
        link, problems, unchecked_parts = destination.link, [], 0
        if not destination.marker_is_intact:
            problems.append(f"{destination.address}/{MARKER} is missing or damaged.")
        if link and (lost := lost_key_file(destination, link)):
            problems.append(f"{destination.address}/{lost[0]} is missing or was changed.")
        faults: _Faults = {}
        if link and link.objects and link.public_key and not isinstance(passphrase, str):
            unchecked_parts = len(destination.parts.keys() - {link.part})
            good = _compare_with_receipts(context, destination, link)
        else:
            good, faults = _decrypt_all(context, destination, secret_keys(destination, passphrase))
        if link:
            for name in _note_findings(context, destination, link, good):
                fault = "was changed or swapped" if name in destination.parts[link.part] else "is missing"
                faults.setdefault((link.part, name), f"{destination.where(link.part, name)} {fault}.")
    problems += faults.values()
    size, snapshots = sum(offer.size for offer in good), sum(is_snapshot(offer.name) for offer in good)
    return RemoteVerification(destination.address, len(good), size, snapshots, unchecked_parts, problems)


def _compare_with_receipts(context: Context, destination: Destination, link: Link) -> list[Offer]:
    receipts, good = link.objects, []
    with context.progress.stage("Reading every byte", sum(r.size for r in receipts.values())) as advance:
        for name, receipt in receipts.items():
            if destination.holds(link.part, name, receipt):
                good.append(Offer(link.part, name, receipt, receipt.size))
            advance(receipt.size)
    return good


def _decrypt_all(context: Context, destination: Destination, keys: list[str]) -> tuple[list[Offer], _Faults]:
    offers, bad_indexes = destination.offers(keys, context.progress)
    good, faults = [], {(part, INDEX): fault for part, fault in bad_indexes.items()}
    with context.progress.stage("Reading every byte", sum(offer.size for offer in offers)) as advance:
        for offer in offers:
            try:
                with destination.temporary() as path:
                    destination.fetch(offer, keys, path)
                good.append(offer)
            except DestinationDamaged as error:
                faults[offer.part, offer.name] = error.message
            advance(offer.size)
    if link := destination.link:
        link.unsound_parts = {part for part, name in faults if name != INDEX} - {link.part}
    return good, faults


def _note_findings(context: Context, destination: Destination, link: Link, good: list[Offer]) -> list[str]:
    """Record and return which of this machine's objects are bad, so that the next push sends them again."""
    intact = {offer.name for offer in good if offer.part == link.part}
    for name in link.objects:
        link.note_read_back(name, is_intact=name in intact)
    bad = sorted(link.objects.keys() - intact)
    if link.index is not None and not destination.holds(link.part, INDEX, link.index):
        bad.append(INDEX)
        link.index = None
    link.save(context)
    return bad
