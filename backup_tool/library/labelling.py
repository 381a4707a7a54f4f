"""Setting nicknames and tags."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry
from backup_tool.library.labels import as_nickname, as_tag
from backup_tool.library.library import Library
from backup_tool.library.where import Filters
from backup_tool.system.jsontext import Json

_SHORT_ID = 8


@dataclass(frozen=True)
class Tagging:
    chats: list[Entry]
    """All that were chosen, with the tags that they have now."""
    changed: int

    def to_json(self) -> Json:
        return {"chats": [entry.to_json() for entry in self.chats], "changed": self.changed}


def set_nickname(library: Library, chat: str, nickname: str | None) -> Entry:
    entry = library.find(chat)
    if nickname is not None:
        nickname = as_nickname(nickname)
        _require_free(library, entry, nickname)
    library.labels.set_nickname(entry.chat.key, nickname, library.context.machine.now_ms())
    return library.labelled(entry)


def set_tags(
    library: Library, tags: Iterable[str], names: Sequence[str], filters: Filters, *, present: bool
) -> Tagging:
    spelled = list(dict.fromkeys(map(as_tag, tags)))
    if not spelled or not (names or filters):
        raise BadUsage("That takes a tag, and chats to apply it to.", "Name a chat, or give a filter.")
    entries, now = library.chosen(names, filters), library.context.machine.now_ms()
    changed = library.labels.set_tags((entry.chat.key for entry in entries), spelled, now, present=present)
    return Tagging(list(map(library.labelled, entries)), len(changed))


def count_tags(entries: Iterable[Entry]) -> dict[str, int]:
    counts = Counter(tag for entry in entries for tag in entry.tags)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _require_free(library: Library, entry: Entry, nickname: str) -> None:
    word, entries = nickname.lower(), library.entries()
    holder = library.labels.holder_of(nickname)
    if holder and holder != entry.chat.key:
        if any(other.chat.key == holder for other in entries):
            raise BadUsage(
                f"{holder} already has the nickname {nickname}.",
                f"Choose another, or free it with `chatbak nickname {nickname} --remove`.",
            )
        library.labels.set_nickname(holder, None, library.context.machine.now_ms())  # that chat is no more
    ids = (other.chat.id.lower() for other in entries if other.chat.key != entry.chat.key)
    is_an_id = any(other == word or (len(word) >= _SHORT_ID and other.startswith(word)) for other in ids)
    if is_an_id or (":" in word and word.partition(":")[0] in APPS):
        raise BadUsage(f"{nickname} would be taken for a chat's id.", "Choose another nickname.")
