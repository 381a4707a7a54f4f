"""Setting nicknames and tags."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry
from backup_tool.library.filters import EntryFilter
from backup_tool.library.labels import as_nickname, as_tag
from backup_tool.library.library import Library
from backup_tool.system.jsontext import Json


@dataclass(frozen=True)
class Tagging:
    """The result of adding or removing tags."""

    chats: list[Entry]
    """All the chosen chats, with the tags that they have now."""
    changed: int

    def to_json(self) -> Json:
        return {"chats": [entry.to_json() for entry in self.chats], "changed": self.changed}


def set_nickname(library: Library, chat: str, nickname: str | None) -> Entry:
    entry, now = library.find(chat), library.context.machine.now_ms()
    others = []
    if nickname is not None:
        others = [other for other in library.entries() if other.chat.key != entry.chat.key]
        nickname = as_nickname(nickname)
        tool, colon, _ = nickname.lower().partition(":")
        if (colon and tool in APPS) or any(other.has_id(nickname) for other in others):
            raise BadUsage(f"{nickname} would be taken for a chat's id.", "Choose another nickname.")
    with library.editing_labels() as labels:
        if nickname and (holder := labels.holder_of(nickname)) and holder != entry.chat.key:
            if any(other.chat.key == holder for other in others):
                raise BadUsage(
                    f"{holder} already has the nickname {nickname}.",
                    f"Choose another, or free it with `chatbak nickname {nickname} --remove`.",
                )
            labels.set_nickname(holder, None, now)  # that chat no longer exists
        labels.set_nickname(entry.chat.key, nickname, now)
    return library.labelled(entry)


def set_tags(
    library: Library, tags: Iterable[str], names: Sequence[str], filters: EntryFilter, *, present: bool
) -> Tagging:
    spelled = list(dict.fromkeys(map(as_tag, tags)))
    if not spelled or not (names or filters):
        raise BadUsage(
            "Give at least one tag, and the chats to apply it to.", "Name a chat, or give a filter."
        )
    entries, now = library.chosen(names, filters), library.context.machine.now_ms()
    if not entries:
        return Tagging([], 0)
    with library.editing_labels() as labels:
        changed = labels.set_tags((entry.chat.key for entry in entries), spelled, now, present=present)
    return Tagging(list(map(library.labelled, entries)), len(changed))


def count_tags(entries: Iterable[Entry]) -> dict[str, int]:
    counts = Counter(tag for entry in entries for tag in entry.tags)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
