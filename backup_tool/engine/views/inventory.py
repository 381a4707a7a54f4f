"""The chats at one moment, and which stores that moment knows anything about."""

from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field, replace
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
        """Whether a file that is not here is really gone, and not just out of sight."""
        root = self.roots.get(tool, {}).get(root_key)
        if (
            root is None
            or self.may_lack_chats
            or root.state == "unreachable"
            or self.excludes.match(PurePath(self.home, root_key), path)
        ):
            return False
        rule = APPS[tool].allow_list.rule_for(path) if self.manifest and tool in APPS else None
        if self.manifest and rule and rule.since > self.manifest.tools[tool].scope:
            return False  # the version that took the snapshot did not collect such files
        return not any(is_within(path, hidden) for hidden in root.unread)

    def can_judge(self, earlier: Chat) -> bool:
        """Whether this moment can tell what became of a chat."""
        here = self.chats.get(earlier.key)
        if here is None and (
            earlier.key in self.hidden or earlier.project in self.ignored.get(earlier.tool, ())
        ):
            return False
        is_seen = here is not None and (not here.remnant or here.store == earlier.store)
        return is_seen or self.covers(earlier.tool, *earlier.store)

    def is_past_age_limit(self, chat: Chat) -> bool:
        root = self.roots.get(chat.tool, {}).get(chat.store.root)
        days = root and root.age_limit_days
        return bool(days and chat.ages_from and chat.ages_from + days * DAY_MS <= self.time)

    def expires_soon(self, chat: Chat) -> bool:
        return replace(self, time=self.time + _WARNING_DAYS * DAY_MS).is_past_age_limit(chat)

    def has_corrupt_store(self, chat: Chat) -> bool:
        root = self.roots.get(chat.tool, {}).get(chat.store.root)
        return root is not None and chat.store.path in root.corrupt


class Echoes:
    """One app may keep a lossy copy of another's chat. That copy is part of the chat, not a second one."""

    def __init__(self, chats: Iterable[Chat]) -> None:
        self._owners = {chat.id: chat.tool for chat in chats if not chat.remnant}

    def __contains__(self, chat: Chat) -> bool:
        return chat.remnant and self._owners.get(chat.id, chat.tool) != chat.tool
