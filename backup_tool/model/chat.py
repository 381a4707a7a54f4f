"""Chats and messages, the same for every app."""

import struct
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Self

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh3_128_digest

from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

Role = Literal["user", "assistant", "tool", "system"]
Relation = Literal["subagent", "side-chat", "best-of-n", "fork"]
_TITLE_LENGTH = 100
_DIGEST_LENGTH = 16


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    input: str = ""
    output: str = ""


@dataclass(frozen=True, slots=True)
class Message:
    id: str
    role: Role
    """`user` is only for what a person typed. What the app injected is `system`."""
    text: str = ""
    thinking: str | None = None
    tools: tuple[ToolCall, ...] = ()
    time: int | None = None
    model: str | None = None
    slot: str = ""
    """For a message whose id is made from its words: a name for it that stays the same when they change."""

    @property
    def texts(self) -> list[str]:
        """All that it says, with its thinking and its tool calls."""
        return [
            self.text,
            self.thinking or "",
            *(t for call in self.tools for t in (call.input, call.output)),
        ]

    @property
    def size(self) -> int:
        """How much it says. A tool call counts as one, because apps shorten old output in normal use."""
        size = len(self.text.strip()) + len((self.thinking or "").strip())
        return size + sum(1 for call in self.tools if call.name or call.input or call.output)

    def to_json(self) -> Json:
        tools = [{"name": call.name, "input": call.input, "output": call.output} for call in self.tools]
        plain = {name: getattr(self, name) for name in ("id", "role", "text", "thinking", "model")}
        return plain | {"tools": tools, "time": to_iso(self.time)}


@dataclass(frozen=True, slots=True)
class Spending:
    """Tokens and money, as the app recorded them. Nothing here is an estimate of chatbak's."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """Read from the model's cache or written to it. They are not part of `input_tokens`."""
    cost_usd: float = 0.0

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cost_usd + other.cost_usd,
        )


@dataclass(frozen=True, slots=True)
class Outline:
    """A chat's pieces as 64-bit hashes of their ids, and the size of each message.

    That is enough to tell what happened to the chat. Sizes are kept, and not hashes of the text, because
    they tell a reply that was cut from one that was still being written.
    """

    messages: frozenset[int] = frozenset()
    retired: frozenset[int] = frozenset()
    """Messages that the app still holds but no longer shows, as after an edit or a retry."""
    parts: frozenset[int] = frozenset()
    """Other pieces that the chat needs and has."""
    missing: frozenset[int] = frozenset()
    """Messages and parts that it needs and lacks."""
    sizes: Mapping[int, int] = field(default_factory=dict)
    """The `Message.size` of each message for which that is known."""
    slots: Mapping[int, int] = field(default_factory=dict)
    """A 32-bit hash of the `Message.slot` of each message that has one."""

    @classmethod
    def of(cls, *groups: Iterable[str], tally: "Tally | None" = None) -> "Outline":
        """Make an outline from the ids of each group, in the order of the fields, and a tally's sizes."""
        messages, retired, parts, missing = (
            frozenset(map(_hash_id, ids)) for ids in (*groups, (), (), (), ())[:4]
        )
        outline = cls(messages, retired, parts, missing)
        return outline.measured_by(tally) if tally else outline

    def measured_by(self, tally: "Tally") -> "Outline":
        """Return this outline with the sizes and slots that a tally has for its messages."""
        sizes = {key: size for name, size in tally.sizes.items() if (key := _hash_id(name)) in self.messages}
        slots = {
            key: _hash_slot(slot)
            for name, slot in tally.slots.items()
            if (key := _hash_id(name)) in self.messages
        }
        return replace(self, sizes=sizes, slots=slots)

    def aligned_with(self, other: "Outline") -> "Outline":
        """Return this outline with each message under the id of the one that has its slot in `other`."""
        if not (self.slots and other.slots) or self.messages <= other.messages | other.retired:
            return self
        by_slot = {slot: message for message, slot in other.slots.items()}
        return self._renamed({m: by_slot[slot] for m, slot in self.slots.items() if slot in by_slot})

    def aligned_by_size(self, other: "Outline") -> "Outline":
        """Return this outline with each message that `other` lacks under the id of a new one of its size.

        A mask keeps the size of a message, but changes an id that is made from its words.
        """
        twins: dict[int, list[int]] = {}
        for message in sorted(other.messages - self.messages):
            twins.setdefault(other.sizes.get(message, 0), []).append(message)
        renamed = {}
        for message in sorted(self.messages - other.messages - other.retired):
            if (size := self.sizes.get(message)) and twins.get(size):
                renamed[message] = twins[size].pop()
        return self._renamed(renamed)

    def _renamed(self, renamed: Mapping[int, int]) -> "Outline":
        return replace(
            self,
            messages=frozenset(renamed.get(message, message) for message in self.messages),
            sizes={renamed.get(message, message): size for message, size in self.sizes.items()},
            slots={renamed.get(message, message): slot for message, slot in self.slots.items()},
        )

    def cut_in(self, other: "Outline") -> frozenset[int]:
        """Return the messages that `other` has with less text than this outline does, by their ids there."""
        sizes = self.aligned_with(other).sizes
        return frozenset(message for message, size in sizes.items() if other.sizes.get(message, size) < size)

    def holds(self, other: "Outline") -> bool:
        """Say whether this has every message of `other`, none of them shorter."""
        return other.messages <= self.messages and not other.cut_in(self)

    def pack_ids(self) -> bytes:
        groups = [sorted(group) for group in (self.messages, self.retired, self.parts, self.missing)]
        return struct.pack("<4I", *map(len, groups)) + b"".join(
            struct.pack(f"<{len(g)}Q", *g) for g in groups
        )

    def pack_sizes(self) -> bytes:
        """Return each message's size plus one, and then its slot, in the order of ids. 0 means unknown."""
        if not self.sizes:
            return b""
        order = sorted(self.messages)
        numbers = [self.sizes.get(message, -1) + 1 for message in order]
        if self.slots:
            numbers += (self.slots.get(message, 0) for message in order)
        return struct.pack(f"<{len(numbers)}I", *numbers)

    def pack(self) -> bytes:
        return self.pack_ids() + self.pack_sizes()

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        groups, offset = [], 16
        for count in struct.unpack_from("<4I", data):
            groups.append(struct.unpack_from(f"<{count}Q", data, offset))
            offset += 8 * count
        order, numbers = groups[0], struct.unpack_from(f"<{(len(data) - offset) // 4}I", data, offset)
        sizes = {message: size - 1 for message, size in zip(order, numbers, strict=False) if size}
        slots = {message: slot for message, slot in zip(order, numbers[len(order) :], strict=False) if slot}
        messages, retired, parts, missing = map(frozenset, groups)
        return cls(messages, retired, parts, missing, sizes, slots)


@dataclass(frozen=True, slots=True)
class OutlineRef:
    """An outline that is loaded only if two versions of a chat turn out to differ."""

    digest: str
    """A hash of its ids, followed by one of its sizes if it has any."""
    packed: Callable[[], bytes] = field(compare=False, repr=False)
    may_be_masked: bool = field(default=False, compare=False, kw_only=True)
    """It is from a repository that has had a secret erased."""

    @classmethod
    def to(cls, outline: Outline) -> "OutlineRef":
        ids, sizes = outline.pack_ids(), outline.pack_sizes()
        digest = xxh3_64_hexdigest(ids) + (xxh3_64_hexdigest(sizes) if sizes else "")
        return OutlineRef(digest, partial(bytes, ids + sizes))  # unlike a lambda, it pickles

    @property
    def digest_of_ids(self) -> str:
        """The part of the digest to use in stored names, since it is the same with and without sizes."""
        return self.digest[:_DIGEST_LENGTH]

    @property
    def has_sizes(self) -> bool:
        return len(self.digest) > _DIGEST_LENGTH

    def load(self) -> Outline:
        return Outline.unpack(self.packed())

    def load_with_sizes(self) -> Outline:
        """Load it. For one that was stored without sizes, this may read its chat from the snapshot."""
        return self.load()


@dataclass(frozen=True)
class MessageIds:
    """Some of an outline's messages, which can be asked for by their plain ids."""

    hashes: frozenset[int] = frozenset()

    def __contains__(self, message_id: object) -> bool:
        return isinstance(message_id, str) and _hash_id(message_id) in self.hashes

    def __len__(self) -> int:
        return len(self.hashes)


class ChatKey(NamedTuple):
    tool: str
    id: str

    def __str__(self) -> str:
        return f"{self.tool}:{self.id}"


class Store(NamedTuple):
    """A file, by its root's key and its path below that root."""

    root: str
    path: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Chat:
    tool: str
    id: str
    store: Store
    """The file without which the chat does not exist."""
    outline: OutlineRef
    title: str = ""
    project: str | None = None
    branch: str | None = None
    created: int | None = None
    updated: int | None = None
    prompts: int = 0
    messages: int = 0
    parent: str | None = None
    relation: Relation | None = None
    children: tuple[str, ...] = ()
    """Chats that it says it started. They are restored with it."""
    needs: tuple[str, ...] = ()
    """Chats that it cannot be opened without."""
    listed: bool | None = True
    """Whether the app's list shows it. None if the list could not be read."""
    archived: bool = False
    place: str = ""
    """Where the app files it. Any change here is a move."""
    remnant: bool = False
    """Only a lossy copy is left, which can be read but not opened in the app."""
    damage: str | None = None
    store_corrupt: bool = False
    has_unread_content: bool = False
    """Its store also has text in records of a shape that the reader does not know."""
    ages_from: int | None = None
    """The time that the app's own age limit counts from, if it is subject to one."""
    rewound_at: int | None = None
    """When the user last went back, for an app that records that but deletes the later messages."""
    fingerprint: str = ""
    """The reader's own note of what it read, so that it can skip the chat next time."""

    @property
    def key(self) -> ChatKey:
        return ChatKey(self.tool, self.id)

    def to_json(self) -> Json:
        names = "tool id title project branch prompts messages parent relation listed archived remnant"
        damage = self.damage or ("its database is corrupt" if self.store_corrupt else None)
        times = {"created": to_iso(self.created), "updated": to_iso(self.updated)}
        return {name: getattr(self, name) for name in names.split()} | times | {"damage": damage}


@dataclass
class Tally:
    """Sums up a stream of messages without keeping them."""

    ids: list[str] = field(default_factory=list)
    prompts: int = 0
    first_prompt: str = ""
    first_time: int | None = None
    last_time: int | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    slots: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, messages: Iterable[Message]) -> Self:
        tally = cls()
        for message in messages:
            tally.add(message)
        return tally

    def add(self, message: Message) -> None:
        self.count(message.id, message.role, message.time, message.text, message.size)
        if message.slot:
            self.slots[message.id] = message.slot

    def count(
        self, message_id: str, role: Role, time: int | None, text: str = "", size: int | None = None
    ) -> None:
        """Add a message without making a `Message` of it.

        Only a prompt needs its text. `size` must be what `Message.size` would be.
        """
        self.ids.append(message_id)
        if size is not None:
            self.sizes[message_id] = size
        if role == "user":
            self.prompts += 1
            self.first_prompt = self.first_prompt or as_title(text)
        if time:
            self.first_time = self.first_time or time
            self.last_time = max(self.last_time or 0, time)


class ContentIds:
    """Ids for messages that have none: a hash of the content, and which repeat of it this is."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def next(self, *content: str) -> str:
        digest = _hash_id("\0".join(content))
        self._seen[digest] += 1
        return f"{digest:016x}-{self._seen[digest]}"


def copy_id(chat: Chat) -> str:
    """The id under which this version of a chat is restored beside one that has gone on differently."""
    name = f"{chat.key}:{chat.outline.digest_of_ids}".encode("utf-8", "surrogatepass")
    return str(uuid.UUID(bytes=xxh3_128_digest(name), version=4))


def copy_title(chat: Chat) -> str:
    return f"{chat.title} (restored copy)".lstrip()


def as_title(text: object) -> str:
    line = " ".join(text[: 10 * _TITLE_LENGTH].split()) if isinstance(text, str) else ""
    return line if len(line) <= _TITLE_LENGTH else line[: _TITLE_LENGTH - 1] + "…"


def _hash_slot(slot: str) -> int:
    return _hash_id(slot) % 0xFFFFFFFF + 1  # 0 is stored for a message that has none


def _hash_id(text: str) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))
