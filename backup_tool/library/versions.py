"""One chat over time: its versions, and the messages that differ between two of them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from xxhash import xxh3_64_intdigest

from backup_tool.engine.history.diff import moments_to_compare
from backup_tool.engine.views.inventory import NOW
from backup_tool.errors import NotFound
from backup_tool.library.entry import Entry
from backup_tool.library.library import Library
from backup_tool.library.transcript import Transcript, Trim
from backup_tool.model.message import Message
from backup_tool.repo.manifest import Manifest
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

_EXCERPT = Trim(max_length=2000)


@dataclass(frozen=True)
class MessageChange:
    """A message that differs between two versions of a chat."""

    change: Literal["removed", "changed", "added"]
    number: int
    """Its place from 1 in the later version, or in the earlier one if it was removed."""
    message: Message
    before: Message | None = None

    def to_json(self) -> Json:
        before = {"before": self.before.to_json()} if self.before else {}
        return {"change": self.change, "number": self.number} | self.message.to_json() | before


@dataclass(frozen=True)
class ChatDiff:
    """The differences between two versions of one chat."""

    entry: Entry
    before: Manifest
    after: Manifest | None
    """None is the live disk."""
    changes: list[MessageChange]
    unchanged: int

    @property
    def has_removals(self) -> bool:
        return any(change.change == "removed" for change in self.changes)

    def to_json(self) -> Json:
        return {
            "chat": self.entry.to_json(),
            "from": {"id": self.before.id},
            "to": {"id": self.after.id if self.after else NOW},
            "messages": [change.to_json() for change in self.changes],
            "unchanged": self.unchanged,
        }


def versions(library: Library, name: str) -> list[Entry]:
    """List a chat's versions, oldest first. Of a run of equal ones, only the last is listed."""
    key, history, found = library.find(name).chat.key, library.history, []
    for manifest in history.in_order_of_time():
        if chat := history.inventory(manifest, [key.tool]).chats.get(key):
            found.append(Entry(chat, manifest))
    if on_disk := _find_or_none(library, str(key), NOW):
        found.append(on_disk)
    runs = groupby(found, lambda entry: entry.chat.outline.digest)
    return [library.labelled(last) for _, (*_, last) in runs]


def diff_chat(library: Library, name: str, first: str | None, second: str | None) -> ChatDiff:
    first, second = moments_to_compare(library.history, first, second)
    before = library.history.find(first)
    after = None if second.lower() == NOW else library.history.find(second)
    old = _find_or_none(library, name, first)
    new = _find_or_none(library, str(old.chat.key) if old else name, second)
    if (entry := new or old) is None:
        library.find(name)  # if no chat at all has this name, its error offers the nearest
        raise NotFound(f"There is no chat {name} in {first} or in {second}.", "`chatbak chats` lists them.")
    if new is None:
        _require_covered(library, entry, after)
    if old is None and (saved := library.history.known_at(before, [entry.chat.tool]).get(entry.chat.key)):
        old, before = Entry(saved.chat, saved.snapshot), saved.snapshot  # the last that covered its store
    was, now = _digests(library, old), _digests(library, new)
    differing = {key for key in was.keys() | now.keys() if was.get(key) != now.get(key)}
    earlier = {message.id: (number, message) for number, message in _excerpts(library, old, differing)}
    changes = [MessageChange("removed", *found) for key, found in earlier.items() if key not in now]
    for number, message in _excerpts(library, new, differing):
        if message.id in earlier:
            changes.append(MessageChange("changed", number, message, earlier[message.id][1]))
        else:
            changes.append(MessageChange("added", number, message))
    return ChatDiff(entry, before, after, changes, len(now.keys() - differing))


def _require_covered(library: Library, entry: Entry, moment: Manifest | None) -> None:
    """Raise if the chat's store was skipped or out of reach, since its messages would look removed."""
    key = entry.chat.key
    if moment and not library.history.inventory(moment, [key.tool]).can_judge(entry.chat):
        raise NotFound(
            f"Snapshot {moment.short_id} did not cover the place where {key} is kept.",
            "Name another snapshot, or `now`.",
        )
    if not moment and (held := _find_or_none(library, str(key), None)) and held.standing == "away":
        raise NotFound(f"The place where {key} is kept cannot be reached.", "Compare two snapshots.")


def _find_or_none(library: Library, name: str, moment: str | None) -> Entry | None:
    with suppress(NotFound):
        return library.find(name, moment)
    return None


def _digests(library: Library, entry: Entry | None) -> dict[str, int]:
    def digest(message: Message) -> int:
        return xxh3_64_intdigest(jsontext.dumps(replace(message, time=None, model=None).to_json()))

    return {message.id: digest(message) for message in library.whole_messages(entry)} if entry else {}


def _excerpts(library: Library, entry: Entry | None, ids: set[str]) -> Iterator[tuple[int, Message]]:
    if entry and ids:
        messages = enumerate(Transcript(entry, library.messages(entry), _EXCERPT), 1)
        yield from ((number, message) for number, message in messages if message.id in ids)
