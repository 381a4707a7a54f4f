"""Works out each chat's good versions, snapshot by snapshot.

A chat whose line in the catalogue is the same as in the snapshot before costs nothing here.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from backup_tool.engine.history.compare import compare, has_more
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.views.inventory import Inventory
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.repo.manifest import Manifest


class Listing(NamedTuple):
    """One tool's catalogue."""

    by_line: Mapping[bytes, Chat]
    withheld: Set[str]
    """The ids of the ignored and erased chats."""


@dataclass
class _LastListing:
    """A tool's chats in the last full snapshot that listed them."""

    snapshot: Manifest | None = None
    listing: Listing = field(default_factory=lambda: Listing({}, set()))
    chats: dict[ChatKey, Chat] = field(default_factory=dict)
    good: set[ChatKey] = field(default_factory=set)
    """The chats whose latest good version is the one here. `versions` may still name an earlier snapshot."""
    unsettled: set[ChatKey] = field(default_factory=set)
    """The chats that the next listing must be asked about, even if it has the same lines."""

    def follow(self, tool: str, listing: Listing) -> set[ChatKey]:
        """Go on to the next listing, and return the chats that may have fared otherwise in it."""
        keys, before, now = self.unsettled, self.listing.by_line, listing.by_line
        if listing is not self.listing:
            gone = {before[line].key for line in before.keys() - now.keys()}
            new = {now[line].key: now[line] for line in now.keys() - before.keys()}
            for key in gone:
                self.chats.pop(key, None)
            self.chats.update(new)
            keys.update(gone, new, (ChatKey(tool, name) for name in self.listing.withheld ^ listing.withheld))
        self.listing, self.unsettled = listing, set()
        return keys


class GoodCopies:
    """What the first `count` snapshots of a host say together."""

    def __init__(self) -> None:
        self.count = 0
        self._versions: dict[ChatKey, list[SavedChat]] = {}
        self.rewound: list[SavedChat] = []
        """The last version from before each edit or retry."""
        self.present: set[ChatKey] = set()
        """The chats that no snapshot has been seen to lack since one had them."""
        self._last: defaultdict[str, _LastListing] = defaultdict(_LastListing)
        self._dismissed: Set[ChatKey] = set()

    def versions(self) -> dict[ChatKey, list[SavedChat]]:
        """Return each chat's last version from before each loss, and its latest good one, oldest first."""
        for last in self._last.values():
            for key in last.good:
                self._name_snapshot(key, last)
        return self._versions

    def put(self, version: SavedChat, *, is_present: bool) -> None:
        """Take in a version that was worked out before. Those of one chat must come oldest first."""
        self._versions.setdefault(key := version.chat.key, []).append(version)
        if is_present:
            self.present.add(key)
            self._last[key.tool].unsettled.add(key)

    def add_quick(self, chats: Mapping[ChatKey, Chat], manifest: Manifest, dismissed: Set[ChatKey]) -> None:
        """Take in the next snapshot, which answers only for these chats."""
        self.count += 1
        for key, chat in chats.items():
            self._release(key)
            self._add_chat(chat, manifest, dismissed)
            self._last[key.tool].unsettled.add(key)

    def add_full(
        self,
        listings: Mapping[str, Listing],
        manifest: Manifest,
        dismissed: Set[ChatKey],
        without_chats: Callable[[str], Inventory],
    ) -> None:
        """Take in the next snapshot. `without_chats` returns what it could see of a tool."""
        self.count += 1
        for key in dismissed ^ self._dismissed:
            self._last[key.tool].unsettled.add(key)
        self._dismissed = dismissed
        for tool, listing in listings.items():
            last, absent = self._last[tool], []
            for key in sorted(last.follow(tool, listing)):
                self._release(key)
                chat = None if key.id in listing.withheld else last.chats.get(key)
                if chat and self._add_chat(chat, manifest, dismissed):
                    last.good.add(key)
                elif not chat and key in self.present:
                    absent.append(key)
            if absent:
                self._judge_absent(absent, without_chats(tool))
            last.snapshot = manifest

    def _judge_absent(self, keys: list[ChatKey], inventory: Inventory) -> None:
        for key in keys:
            if inventory.can_judge((last := self._versions[key][-1]).chat):
                self._versions[key][-1] = replace(last, expired=inventory.is_past_age_limit(last.chat))
                self.present.remove(key)
            else:
                self._last[key.tool].unsettled.add(key)

    def _release(self, key: ChatKey) -> None:
        """Stop taking a chat's latest good version to be the one in its tool's last listing."""
        if key in (last := self._last[key.tool]).good:
            self._name_snapshot(key, last)
            last.good.remove(key)

    def _name_snapshot(self, key: ChatKey, last: _LastListing) -> None:
        kept = self._versions[key]
        if last.snapshot and kept[-1].snapshot is not last.snapshot:
            kept[-1] = SavedChat(kept[-1].chat, last.snapshot)

    def _add_chat(self, chat: Chat, manifest: Manifest, dismissed: Container[ChatKey]) -> bool:
        """Take in a chat that a snapshot has, and say whether that is now its latest good version."""
        key, version = chat.key, SavedChat(chat, manifest)
        if key not in dismissed:
            self._add_version(self._versions.setdefault(key, []), version)
        if key not in self._versions:
            return False
        self.present.add(key)
        return self._versions[key][-1] is version

    def _add_version(self, kept: list[SavedChat], version: SavedChat) -> None:
        """Let a newer version replace the last one kept. After a loss it joins it, if it has anything new."""
        if not kept:
            kept.append(version)
            return
        last, chat = kept[-1].chat, version.chat
        change = None if chat is last else compare(last, chat)
        if change and change.kind == "rewound":
            self.rewound.append(kept[-1])
        if not (change and change.is_loss):
            kept[-1] = version
        elif chat.remnant == last.remnant and has_more(chat, than=last):
            kept.append(version)
