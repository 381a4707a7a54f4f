"""A chat together with the place that holds that version of it."""

from dataclasses import dataclass

from backup_tool.model.chat import Chat
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class ChatVersion:
    """A chat as a snapshot or the disk holds it. Every result that is about one chat extends this."""

    chat: Chat
    snapshot: Manifest | None
    """None stands for the live disk."""

    def to_json(self) -> Json:
        return self.chat.to_json() | {"snapshot": self.snapshot.id if self.snapshot else None}


@dataclass(frozen=True)
class SavedChat(ChatVersion):
    """A version that is in a snapshot, and so can be restored."""

    snapshot: Manifest
    expired: bool | None = None
    """Whether the app's age limit explains why a later snapshot lacks it. None if none does."""
