"""The losses that the user has said were on purpose.

A dismissal covers a chat's versions up to one snapshot. If the chat lives on and is harmed again,
that is a new loss.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from backup_tool.model.chat import ChatKey
from backup_tool.repo.manifest import Manifest, Origin
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system.times import to_iso

Decision = Literal["dismiss", "forget", "recall"]
FOLDER = "dismissals"


class _Reach(NamedTuple):
    """The snapshots that a decision covers."""

    sequence: int
    created: float
    """A repository that was made anew counts from 1 again, so a low number can be a later snapshot."""

    def covers(self, snapshot: Origin) -> bool:
        is_imported = snapshot.sequence == 0
        return is_imported or (snapshot.sequence <= self.sequence and snapshot.created <= self.created)


class Dismissals:
    """The versions of chats that the user has dismissed or forgotten, from the repository's documents."""

    def __init__(self, repository: Repository | None) -> None:
        self._dismissed: defaultdict[str, dict[ChatKey, _Reach]] = defaultdict(dict)
        """By host and chat."""
        self._forgotten: defaultdict[str, dict[ChatKey, _Reach]] = defaultdict(dict)
        documents = [fields for _, fields in repository.documents(FOLDER)] if repository else []
        self._count = max((fields["sequence"] for fields in documents), default=0)
        for fields in sorted(documents, key=lambda fields: fields["sequence"]):
            chats = {ChatKey(chat["tool"], chat["id"]): chat["through"] for chat in fields["chats"]}
            self.assume(fields["decision"], fields["host"], chats, fields.get("newest", math.inf))

    @property
    def chats(self) -> set[ChatKey]:
        """The chats that are dismissed or forgotten on any host."""
        return {key for reaches in self._dismissed.values() for key in reaches}

    def hides(self, key: ChatKey, manifest: Manifest) -> bool:
        """Say whether the loss of this snapshot's version of a chat is dismissed."""
        reach = self._dismissed[manifest.host.id].get(key)
        return reach is not None and reach.covers(manifest.origin)

    def hidden_in(self, manifest: Manifest) -> set[ChatKey]:
        """Return the chats that `hides` holds true for."""
        origin = manifest.origin
        return {key for key, reach in self._dismissed[manifest.host.id].items() if reach.covers(origin)}

    def state_on(self, host_id: str) -> list[tuple[ChatKey, object]]:
        """Return each dismissed chat with a value that changes whenever `hides` may answer otherwise."""
        return list(self._dismissed[host_id].items())

    def through(self, host_id: str) -> dict[ChatKey, int]:
        """Return the sequence number of the last snapshot that each chat's dismissal covers."""
        return {key: reach.sequence for key, reach in self._dismissed[host_id].items()}

    def forgotten_on(self, host_id: str) -> set[ChatKey]:
        """Return the chats of which any version is forgotten."""
        return set(self._forgotten[host_id])

    def forgotten_in(self, manifest: Manifest) -> set[ChatKey]:
        return self.forgotten_at(manifest.host.id, manifest.origin)

    def forgotten_at(self, host_id: str, snapshot: Origin) -> set[ChatKey]:
        return {key for key, reach in self._forgotten[host_id].items() if reach.covers(snapshot)}

    def assume(
        self, decision: Decision, host_id: str, chats: Mapping[ChatKey, int], newest: float = math.inf
    ) -> None:
        """Take a decision into account without recording it."""
        if decision == "recall":
            for key in chats:
                self._dismissed[host_id].pop(key, None)
                self._forgotten[host_id].pop(key, None)
        else:
            reaches = {key: _Reach(last, newest) for key, last in chats.items()}
            self._dismissed[host_id].update(reaches)
            if decision == "forget":
                self._forgotten[host_id].update(reaches)

    def record(
        self, repository: Repository, decision: Decision, host_id: str, chats: Mapping[ChatKey, int], now: int
    ) -> None:
        """Store a decision. `chats` has the sequence number of the last snapshot that it covers for each."""
        self._count += 1
        listed = [{"tool": key.tool, "id": key.id, "through": last} for key, last in chats.items()]
        fields = {"decision": decision, "host": host_id, "created": to_iso(now), "sequence": self._count}
        newest = max((m.created for m in repository.manifests if m.host.id == host_id), default=now)
        repository.write_document(FOLDER, new_id(), fields | {"newest": newest, "chats": listed})
        self.assume(decision, host_id, chats, newest)
