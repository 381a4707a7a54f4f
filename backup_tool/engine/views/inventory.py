"""The chats in a snapshot or on the disk, and whether the absence of one means that it is gone."""

from collections import Counter
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field
from pathlib import PurePath

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.excludes import Excludes
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.view import is_within
from backup_tool.repo.manifest import Manifest, RootRecord
from backup_tool.system.times import DAY_MS

NOW = "now"
_WARNING_DAYS = 7


@dataclass
class Inventory:
    """The chats at one moment, and which stores could be seen at that moment."""

    time: int
    home: str
    excludes: Excludes
    manifest: Manifest | None = None
    """None for the live disk."""
    chats: dict[ChatKey, Chat] = field(default_factory=dict)
    roots: dict[str, dict[str, RootRecord]] = field(default_factory=dict)
    """By tool and key. A tool that was skipped, or whose reader failed, is absent."""
    may_lack_chats: bool = False
    """It was imported, so a chat that is not here may just have been left out."""
    hidden: set[ChatKey] = field(default_factory=set)
    """The ignored and erased chats, which are not among `chats` even where they are there."""
    ignored: dict[str, Container[str | None]] = field(default_factory=dict)
    """By tool, the projects that were ignored when the snapshot was taken."""

    @property
    def name(self) -> str:
        return self.manifest.id if self.manifest else NOW

    def add(
        self, tool: str, roots: Iterable[RootRecord], chats: Iterable[Chat], hidden: Collection[str] = ()
    ) -> None:
        self.chats.update((chat.key, chat) for chat in chats if chat.id not in hidden)
        self.hidden.update(ChatKey(tool, chat_id) for chat_id in hidden)
        self.roots[tool] = {root.key: root for root in roots}

    def covers(self, tool: str, root_key: str, path: str) -> bool:
        """Say whether a file that is not here is really gone, and not just out of sight."""
        root = self.roots.get(tool, {}).get(root_key)
        if root is None or root.state == "unreachable" or self.may_lack_chats:
            return False
        if self.excludes.match(PurePath(self.home, root_key), path):
            return False
        if self.manifest and tool in APPS:
            rule = APPS[tool].allow_list.rule_for(path)
            if rule and rule.since > self.manifest.tools[tool].scope:
                return False  # the version that took the snapshot did not collect such files
        return not any(is_within(path, hidden) for hidden in root.unread)

    def can_judge(self, earlier: Chat) -> bool:
        """Say whether this moment can tell what became of an earlier version of a chat."""
        here = self.chats.get(earlier.key)
        if here is None and (
            earlier.key in self.hidden or earlier.project in self.ignored.get(earlier.tool, ())
        ):
            return False
        is_seen = here is not None and (not here.remnant or here.store == earlier.store)
        return is_seen or self.covers(earlier.tool, *earlier.store)

    def is_past_age_limit(self, chat: Chat, in_days: int = 0) -> bool:
        """Say whether the app's own clean-up may delete a chat at this moment, or that many days later."""
        root = self.roots.get(chat.tool, {}).get(chat.store.root)
        if not (root and root.age_limit_days and chat.ages_from):
            return False
        return chat.ages_from + root.age_limit_days * DAY_MS <= self.time + in_days * DAY_MS

    def expires_soon(self, chat: Chat) -> bool:
        return self.is_past_age_limit(chat, in_days=_WARNING_DAYS)

    def has_corrupt_store(self, chat: Chat) -> bool:
        root = self.roots.get(chat.tool, {}).get(chat.store.root)
        return root is not None and chat.store.path in root.corrupt


class CrossAppCopies:
    """Tells which chats are only a lossy copy of another app's chat, and so do not count by themselves."""

    def __init__(self, chats: Iterable[Chat]) -> None:
        self._owners = {chat.id: chat.tool for chat in chats if not chat.remnant}

    def __contains__(self, chat: Chat) -> bool:
        return chat.remnant and self._owners.get(chat.id, chat.tool) != chat.tool


def without_cross_app_copies(chats: Collection[Chat]) -> list[Chat]:
    """Leave out the chats that are only a lossy copy of another among them."""
    copies = CrossAppCopies(chats)
    return [chat for chat in chats if chat not in copies]


def count_chats(chats: Collection[Chat]) -> dict[str, int]:
    """Return how many chats each tool has, not counting its copies of another app's."""
    return dict(Counter(chat.tool for chat in without_cross_app_copies(chats)))
