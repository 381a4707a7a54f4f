"""The losses that the user has said were on purpose.

A dismissal covers a chat's versions up to one snapshot. If the chat lives on and is harmed again,
that is a new loss.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal

from backup_tool.apps.chat import ChatKey
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system.times import to_iso

Decision = Literal["dismiss", "forget", "recall"]
FOLDER = "dismissals"


class Dismissals:
    def __init__(self, repository: Repository | None) -> None:
        self._dismissed: defaultdict[str, dict[ChatKey, int]] = defaultdict(dict)
        """By host and chat: the sequence number of the last snapshot that is covered."""
        self._forgotten: defaultdict[str, dict[ChatKey, int]] = defaultdict(dict)
        documents = [fields for _, fields in repository.documents(FOLDER)] if repository else []
        self._count = max((fields["sequence"] for fields in documents), default=0)
        for fields in sorted(documents, key=lambda fields: fields["sequence"]):
            chats = {ChatKey(chat["tool"], chat["id"]): chat["through"] for chat in fields["chats"]}
            self.assume(fields["decision"], fields["host"], chats)

    def hides(self, key: ChatKey, manifest: Manifest) -> bool:
        return manifest.sequence <= self._dismissed[manifest.host.id].get(key, -1)

    def through(self, host_id: str) -> dict[ChatKey, int]:
        return dict(self._dismissed[host_id])

    def forgotten_in(self, manifest: Manifest) -> set[ChatKey]:
        return {key for key, last in self._forgotten[manifest.host.id].items() if manifest.sequence <= last}

    def assume(self, decision: Decision, host_id: str, chats: Mapping[ChatKey, int]) -> None:
        """Take a decision into account without recording it."""
        if decision == "recall":
            for key in chats:
                self._dismissed[host_id].pop(key, None)
                self._forgotten[host_id].pop(key, None)
        else:
            self._dismissed[host_id].update(chats)
            self._forgotten[host_id].update(chats if decision == "forget" else {})

    def record(
        self, repository: Repository, decision: Decision, host_id: str, chats: Mapping[ChatKey, int], now: int
    ) -> None:
        self._count += 1
        listed = [{"tool": key.tool, "id": key.id, "through": last} for key, last in chats.items()]
        fields = {"decision": decision, "host": host_id, "created": to_iso(now), "sequence": self._count}
        repository.write_document(FOLDER, new_id(), fields | {"chats": listed})
        self.assume(decision, host_id, chats)
