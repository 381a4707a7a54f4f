"""When each loss happened."""

from dataclasses import dataclass

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.diff import ChatChange, changes_between
from backup_tool.engine.history.history import History
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class Moment:
    """A snapshot, with the losses that it was the first to see."""

    snapshot: Manifest
    losses: list[ChatChange]
    """They may have been restored or dismissed since."""

    def to_json(self) -> Json:
        return self.snapshot.summary() | {"losses": [loss.to_json() for loss in self.losses]}


def timeline(history: History) -> list[Moment]:
    moments: list[Moment] = []
    for manifest in history.manifests:
        known = history.known_at(moments[-1].snapshot, APPS) if moments else {}
        changes = changes_between(known, history.inventory(manifest, APPS))
        moments.append(Moment(manifest, [change for change in changes if change.verdict.is_loss]))
    return moments
