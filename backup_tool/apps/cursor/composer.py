"""One editor chat, which Cursor calls a composer: its root, the order of its messages, its health."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from backup_tool.apps.cursor import blob_graph
from backup_tool.apps.cursor.bubbles import Sketch, read_bubble, sketch_bubble
from backup_tool.apps.cursor.state_db import BLOB, BUBBLE, CHUNK, ROOT
from backup_tool.model.chat import ContentIds, Message, Outline, Spending, Tally
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import amount_at, as_text, count_at, object_at, objects_at, text_at, value_at
from backup_tool.toolkit.key_values import KeyValues
from backup_tool.toolkit.unread import is_real_content, prose_in

_THE_LIST = "the list of messages"
_OF_A_DRAFT = ("text", "richText", "name", "subtitle", "context", "capabilities", "workspaceIdentifier")
_LARGEST_DRAFT = 32 << 10


@dataclass(frozen=True)
class Order:
    ids: list[str]
    inline: dict[str, Json] = field(default_factory=dict)
    """The oldest chats keep whole bubbles in the root."""
    fault: str | None = None


def inline_order(bubbles: list[Json]) -> Order:
    ids = ContentIds()
    by_id = {
        text_at(b, "bubbleId")
        or text_at(b, "id")
        or ids.next(as_text(b.get("type")), read_bubble("", b).text): b
        for b in bubbles
    }
    return Order(list(by_id), by_id)


class Composer:
    def __init__(self, content: KeyValues, chat_id: str, *, blobs_elsewhere: bool = False) -> None:
        self.id, self._content, self._blobs_elsewhere = chat_id, content, blobs_elsewhere
        self._bubble_prefix = f"{BUBBLE}{chat_id}:"
        self.raw_root = content.get(ROOT + chat_id)

    @cached_property
    def root(self) -> Json:
        """Empty if it does not parse."""
        return jsontext.parse_object(self.raw_root) or {}

    @cached_property
    def chunks(self) -> dict[str, bytes | None]:
        return {key: self._content.get(key) for key in sorted(self._content.keys(f"{CHUNK}{self.id}:"))}

    def bubble_roll(self, *, with_sizes: bool = False) -> bytes | None:
        return self._content.roll(self._bubble_prefix, with_sizes=with_sizes)

    @cached_property
    def _stored_bubbles(self) -> list[str]:
        return [key.removeprefix(self._bubble_prefix) for key in self._content.sizes(self._bubble_prefix)]

    @cached_property
    def order(self) -> Order:
        if self.raw_root and not self.root and self.raw_root.strip() != b"{}":
            return Order([], fault="its main record cannot be read")
        by_id = {key: b for key, b in object_at(self.root, "conversationMap").items() if isinstance(b, dict)}
        if log := object_at(self.root, "headerLog"):
            ids = self._chunked_ids(count_at(log, "chunkCount"))
            if len(ids) != count_at(log, "count"):
                return Order(ids, by_id, "part of its list of messages is missing")
            if ids:
                return Order(ids, by_id)
        if ids := _bubble_ids(value_at(self.root, "fullConversationHeadersOnly")):
            return Order(ids, by_id | inline_order(objects_at(self.root, "conversation")).inline)
        if conversation := objects_at(self.root, "conversation"):
            return inline_order(conversation)
        if by_id or not self._stored_bubbles:
            return Order(list(by_id), by_id)
        return Order([], fault="its list of messages is missing, so their order is a guess")

    @property
    def is_draft(self) -> bool:
        return not self.order.ids and not self.order.fault

    @property
    def is_more_than_a_draft(self) -> bool:
        """Whether a root without messages has content that no draft has, as it would in a newer format."""
        rest = {name: value for name, value in self.root.items() if name not in _OF_A_DRAFT}
        return len(jsontext.dumps(rest)) > _LARGEST_DRAFT or is_real_content(prose_in(rest))

    def has_unread_bubbles(self, tally: Tally) -> bool:
        """Say whether bubbles that give no text have real content, and lack the fields that text is in."""
        empty = (self._bubble(bubble_id) or {} for bubble_id, size in tally.sizes.items() if not size)
        return is_real_content(sum(prose_in(bubble) for bubble in empty if "text" not in bubble))

    @cached_property
    def _needed_blobs(self) -> list[str]:
        if self._blobs_elsewhere:
            return []
        state = blob_graph.decode_state(text_at(self.root, "conversationState"))
        return [BLOB + blob_id for blob_id in blob_graph.required_ids(state)]

    @cached_property
    def missing_blobs(self) -> set[str]:
        return self._content.absent(self._needed_blobs) if self._needed_blobs else set()

    def messages(self) -> Iterator[Message]:
        for bubble_id in dict.fromkeys(self.order.ids) or self._guessed_order():
            if message := self._message(bubble_id):
                yield message

    def spending(self) -> Spending:
        cents = sum(amount_at(model, "costInCents") for model in object_at(self.root, "usageData").values())
        total = Spending(cost_usd=cents / 100)
        for bubble_id in dict.fromkeys(self.order.ids):
            tokens = object_at(self._bubble(bubble_id), "tokenCount")
            total += Spending(count_at(tokens, "inputTokens"), count_at(tokens, "outputTokens"))
        return total

    def examine(self) -> tuple[Tally, Outline, str | None]:
        """Read every message, and return their sum, the outline, and what is wrong if anything."""
        tally, listed, fault, sketches = Tally(), set(self.order.ids), self.order.fault, self._sketches()
        for bubble_id in dict.fromkeys(self.order.ids) or self._guessed_order():
            if sketch := sketches.get(bubble_id) or _sketch(self._bubble(bubble_id)):
                tally.count(bubble_id, *sketch)
        unreadable, lacks_blobs = listed.difference(tally.ids), self.missing_blobs
        has_blobs = set(self._needed_blobs) - lacks_blobs
        outline = Outline.of(
            listed - unreadable,
            sketches.keys() - listed,
            has_blobs if fault else {*has_blobs, _THE_LIST},
            {*unreadable, *lacks_blobs, *([_THE_LIST] if fault else [])},
            tally=tally,
        )
        faults = [
            fault,
            unreadable and f"{len(unreadable)} of its {len(listed)} messages cannot be read",
            lacks_blobs and f"{len(lacks_blobs)} of the blobs needed to continue it are missing",
        ]
        return tally, outline, "; ".join(text for text in faults if text) or None

    def _sketches(self) -> dict[str, Sketch | None]:
        return {
            key.removeprefix(self._bubble_prefix): _sketch(jsontext.parse_object(value))
            for key, value in self._content.items(self._bubble_prefix)
        }

    def _bubble(self, bubble_id: str) -> Json | None:
        bubble = self._content.json_object(self._bubble_prefix + bubble_id)
        return self.order.inline.get(bubble_id) if bubble is None else bubble

    def _message(self, bubble_id: str) -> Message | None:
        bubble = self._bubble(bubble_id)
        return None if bubble is None else read_bubble(bubble_id, bubble)

    def headers(self) -> list[Json]:
        """Return the entries of its list of messages, wherever that is kept."""
        chunks = (jsontext.loads(raw or b"[]") for raw in self.chunks.values())
        in_chunks = (
            [entry for chunk in chunks for entry in objects_at(chunk)] if "headerLog" in self.root else []
        )
        return in_chunks or objects_at(self.root, "fullConversationHeadersOnly")

    def _chunked_ids(self, count: int) -> list[str]:
        ids = []
        for key, raw in self.chunks.items():
            number = key.rpartition(":")[2]
            if number.isascii() and number.isdecimal() and int(number) < count:
                try:
                    ids += _bubble_ids(jsontext.loads(raw or b""))
                except ValueError:
                    continue  # the count then falls short, which marks the chat
        return ids

    def _guessed_order(self) -> list[str]:
        times = {m.id: m.time or 0 for bubble_id in self._stored_bubbles if (m := self._message(bubble_id))}
        return sorted(times, key=times.__getitem__)


def _sketch(bubble: Json | None) -> Sketch | None:
    return None if bubble is None else sketch_bubble(bubble)


def _bubble_ids(entries: Any) -> list[str]:
    return [bubble_id for entry in objects_at(entries) if (bubble_id := text_at(entry, "bubbleId"))]
