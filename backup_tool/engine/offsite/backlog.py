"""Works out how far behind the remembered destination is, without contacting it."""

from dataclasses import dataclass

from backup_tool.engine.context import Context
from backup_tool.engine.offsite.link import Link, remembered_address
from backup_tool.repo.repository import Repository
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso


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
