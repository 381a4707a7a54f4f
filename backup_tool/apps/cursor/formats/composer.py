"""One editor chat, which Cursor calls a composer: a root row that lists its messages, and a row for each."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from backup_tool.apps.cursor.formats import blobs
from backup_tool.apps.cursor.formats.bubbles import by_id, facts_of, parse_for_facts, read_bubble, unknown_in
from backup_tool.apps.cursor.formats.state_db import BLOB, BUBBLE, CHUNK, ROOT
from backup_tool.model.message import Message, Spending, Tally
from backup_tool.model.outline import Outline
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import amount_at, count_at, object_at, objects_at, text_at
from backup_tool.toolkit.key_values import KeyValues
from backup_tool.toolkit.unread import is_real_content, prose_in

_LIST_PART = "the list of messages"
"""Its hash is in stored outlines, so it never changes."""
_DRAFT_FIELDS = ("text", "richText", "name", "subtitle", "context", "capabilities", "workspaceIdentifier")
_LARGEST_DRAFT = 32 << 10


@dataclass(frozen=True)
class MessageList:
    """The ids of a chat's bubbles, in order."""

    ids: list[str]
    inline: dict[str, Json] = field(default_factory=dict)
    """The oldest chats keep whole bubbles in the root."""
    damage: str | None = None


class Composer:
    """Reads one chat from `cursorDiskKV`. `blobs_elsewhere` says that the agent host has its blobs."""

    def __init__(self, content: KeyValues, chat_id: str, *, blobs_elsewhere: bool = False) -> None:
        self.id, self._content, self._blobs_elsewhere = chat_id, content, blobs_elsewhere
        self.bubble_prefix = f"{BUBBLE}{chat_id}:"
        self.raw_root = content.get(ROOT + chat_id)

    @cached_property
    def root(self) -> Json:
        """The parsed root, which is empty if it does not parse."""
        return jsontext.parse_object(self.raw_root) or {}

    @cached_property
    def chunks(self) -> dict[str, bytes | None]:
        """The rows into which newer versions split the list of messages."""
        return {key: self._content.get(key) for key in sorted(self._content.keys(f"{CHUNK}{self.id}:"))}

    @cached_property
    def message_list(self) -> MessageList:
        """The list of messages, from the newest of the places that Cursor has kept it in."""
        if self.raw_root and not self.root and self.raw_root.strip() != b"{}":
            return MessageList([], damage="its main record cannot be read")
        mapped = {key: b for key, b in object_at(self.root, "conversationMap").items() if isinstance(b, dict)}
        if log := object_at(self.root, "headerLog"):
            ids = _bubble_ids(self._chunked_entries())
            if len(ids) != count_at(log, "count"):
                return MessageList(ids, mapped, "part of its list of messages is missing")
            if ids:
                return MessageList(ids, mapped)
        inline = by_id(objects_at(self.root, "conversation"))
        if ids := _bubble_ids(objects_at(self.root, "fullConversationHeadersOnly")):
            return MessageList(ids, mapped | inline)
        if inline:
            return MessageList(list(inline), inline)
        if mapped or not self.stored_bubbles:
            return MessageList(list(mapped), mapped)
        return MessageList([], damage="its list of messages is missing, so their order is a guess")

    def list_entries(self) -> list[Json]:
        """Return the entries of its list of messages, whether that is in chunks or in the root."""
        return self._chunked_entries() or objects_at(self.root, "fullConversationHeadersOnly")

    def entry_for(self, bubble_id: str) -> Json:
        """Make a bubble's entry in the list of messages."""
        return {"bubbleId": bubble_id, "type": count_at(self._bubble(bubble_id), "type")}

    def in_order_of_time(self, bubble_ids: Iterable[str]) -> list[str]:
        """Return those of the bubbles that can be read, oldest first."""
        times = {}
        for bubble_id in bubble_ids:
            if (bubble := self._bubble(bubble_id)) is not None:
                times[bubble_id] = read_bubble(bubble_id, bubble).time or 0
        return sorted(times, key=lambda bubble_id: times[bubble_id])

    @property
    def is_draft(self) -> bool:
        return not self.message_list.ids and not self.message_list.damage

    @property
    def is_more_than_a_draft(self) -> bool:
        """Whether a root without messages has content that no draft has, as it would in a newer format."""
        rest = {name: value for name, value in self.root.items() if name not in _DRAFT_FIELDS}
        return len(jsontext.dumps(rest)) > _LARGEST_DRAFT or is_real_content(prose_in(rest))

    def has_unread_bubbles(self, tally: Tally) -> bool:
        """Say whether bubbles that give no text have real content, and lack the fields that text is in."""
        empty = (self._bubble(bubble_id) or {} for bubble_id, size in tally.sizes.items() if not size)
        return is_real_content(sum(prose_in(bubble) for bubble in empty if "text" not in bubble))

    @cached_property
    def missing_blobs(self) -> set[str]:
        return self._content.absent(self._needed_blobs) if self._needed_blobs else set()

    def messages(self) -> Iterator[Message]:
        for bubble_id in self._order():
            if (bubble := self._bubble(bubble_id)) is not None:
                yield read_bubble(bubble_id, bubble)
                yield from filter(None, [unknown_in(bubble)])

    def spending(self) -> Spending:
        cents = sum(amount_at(model, "costInCents") for model in object_at(self.root, "usageData").values())
        total = Spending(cost_usd=cents / 100)
        for bubble_id in dict.fromkeys(self.message_list.ids):
            tokens = object_at(self._bubble(bubble_id), "tokenCount")
            total += Spending(count_at(tokens, "inputTokens"), count_at(tokens, "outputTokens"))
        return total

    def examine(self) -> tuple[Tally, Outline, str | None]:
        """Read every message, and return their tally, the outline, and the damage if there is any."""
        # One query for all bubbles is much faster than one for each.
        tally, stored = Tally(), {}
        for key, value in self._content.items(self.bubble_prefix):
            stored[key.removeprefix(self.bubble_prefix)] = facts_of(parse_for_facts(value))
        for bubble_id in self._order():
            if facts := stored.get(bubble_id) or facts_of(self._bubble(bubble_id)):
                tally.count(bubble_id, *facts)
        listed = set(self.message_list.ids)
        unreadable = listed.difference(tally.ids)
        parts, missing = set(self._needed_blobs) - self.missing_blobs, unreadable | self.missing_blobs
        damage = []
        if self.message_list.damage:
            missing.add(_LIST_PART)
            damage.append(self.message_list.damage)
        else:
            parts.add(_LIST_PART)
        if unreadable:
            damage.append(f"{len(unreadable)} of its {len(listed)} messages cannot be read")
        if self.missing_blobs:
            damage.append(f"{len(self.missing_blobs)} of the blobs needed to continue it are missing")
        outline = Outline.of(listed - unreadable, stored.keys() - listed, parts, missing, tally=tally)
        return tally, outline, "; ".join(damage) or None

    @cached_property
    def stored_bubbles(self) -> list[str]:
        """The ids of the bubbles that have a row, listed or not."""
        return [key.removeprefix(self.bubble_prefix) for key in self._content.sizes(self.bubble_prefix)]

    @cached_property
    def _needed_blobs(self) -> list[str]:
        if self._blobs_elsewhere:
            return []
        state = blobs.decode_state(text_at(self.root, "conversationState"))
        return [BLOB + blob_id for blob_id in blobs.required_ids(state)]

    def _order(self) -> list[str]:
        """Return the bubbles' ids in the order of the list or, if that is lost, of their times."""
        if self.message_list.ids:
            return list(dict.fromkeys(self.message_list.ids))
        return self.in_order_of_time(self.stored_bubbles)

    def _bubble(self, bubble_id: str) -> Json | None:
        bubble = self._content.json_object(self.bubble_prefix + bubble_id)
        return self.message_list.inline.get(bubble_id) if bubble is None else bubble

    def _chunked_entries(self) -> list[Json]:
        """Return the entries in the chunks that the root counts. Any further chunks are leftovers."""
        entries, count = [], count_at(self.root, "headerLog", "chunkCount")
        for key, raw in self.chunks.items():
            number = key.rpartition(":")[2]
            if number.isascii() and number.isdecimal() and int(number) < count:
                with suppress(ValueError):  # the count then falls short, which marks the chat as damaged
                    entries += objects_at(jsontext.loads(raw or b""))
        return entries


def _bubble_ids(entries: list[Json]) -> list[str]:
    return [bubble_id for entry in entries if (bubble_id := text_at(entry, "bubbleId"))]
