"""Lists the files that a destination has, part by part."""

from dataclasses import dataclass

from backup_tool.engine.offsite.destination import INDEX, Destination
from backup_tool.engine.offsite.link import Receipt
from backup_tool.errors import DestinationDamaged, NotFound
from backup_tool.progress import Progress
from backup_tool.repo.repository import is_document_name


@dataclass(frozen=True)
class Offer:
    """One file that can be fetched from one part of a destination."""

    part: str
    name: str
    receipt: Receipt | None
    """None if the part's index does not have it yet."""
    size: int


def require_exists(destination: Destination) -> None:
    if not destination.exists:
        raise NotFound(
            f"Nothing has been pushed to {destination.address}.", "Check the name, and connect its drive."
        )


def read_offers(
    destination: Destination, keys: list[str], progress: Progress, faults: list[str]
) -> list[Offer]:
    """Return every file that is there, and every file that the indexes say should be."""
    offers = []
    for part, sizes in sorted(destination.parts.items()):
        if INDEX not in sizes and not any(map(is_document_name, sizes)):
            progress.notice(f"The first push to {destination.address}/parts/{part} has not finished.")
            continue
        try:
            index = destination.read_index(part, keys)
        except DestinationDamaged as error:
            faults.append(error.message)
            index = {}
        for name in sorted((index.keys() | sizes.keys()) - {INDEX}):
            offers.append(Offer(part, name, index.get(name), sizes.get(name, 0)))
    return offers
