"""Chats and messages, the same for every app."""

import struct
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, Self

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest, xxh3_128_digest

from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

Role = Literal["user", "assistant", "tool", "system"]
Relation = Literal["subagent", "side-chat", "best-of-n", "fork"]
_TITLE_LENGTH = 100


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
    """A chat's pieces as 64-bit hashes of their ids: enough to tell what happened to it."""

    messages: frozenset[int] = frozenset()
    retired: frozenset[int] = frozenset()
    """Messages that the app still holds but no longer shows, as after an edit or a retry."""
    parts: frozenset[int] = frozenset()
    """Other pieces that the chat needs and has."""
    missing: frozenset[int] = frozenset()
    """Messages and parts that it needs and lacks."""

    @classmethod
    def of(cls, *groups: Iterable[str]) -> Self:
        """From the ids of each group, in the order of the fields."""
        return cls(*(frozenset(map(_hash_id, ids)) for ids in groups))

    def pack(self) -> bytes:
        groups = [sorted(group) for group in (self.messages, self.retired, self.parts, self.missing)]
        return struct.pack("<4I", *map(len, groups)) + b"".join(
            struct.pack(f"<{len(g)}Q", *g) for g in groups
        )

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        groups, offset = [], 16
        for count in struct.unpack_from("<4I", data):
            groups.append(frozenset(struct.unpack_from(f"<{count}Q", data, offset)))
            offset += 8 * count
        return cls(*groups)


@dataclass(frozen=True, slots=True)
class OutlineRef:
    """An outline that is loaded only if two versions of a chat turn out to differ."""

    digest: str
    packed: Callable[[], bytes] = field(compare=False, repr=False)

    @classmethod
    def to(cls, outline: Outline) -> "OutlineRef":
        data = outline.pack()
        return OutlineRef(xxh3_64_hexdigest(data), partial(bytes, data))  # unlike a lambda, it pickles

    def load(self) -> Outline:
        return Outline.unpack(self.packed())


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

    @classmethod
    def of(cls, messages: Iterable[Message]) -> Self:
        tally = cls()
        for message in messages:
            tally.add(message)
        return tally

    def add(self, message: Message) -> None:
        self.count(message.id, message.role, message.time, message.text)

    def count(self, message_id: str, role: Role, time: int | None, text: str = "") -> None:
        """For a reader that saves itself the making of whole messages. Only a prompt needs its text."""
        self.ids.append(message_id)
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
    name = f"{chat.key}:{chat.outline.digest}".encode("utf-8", "surrogatepass")
    return str(uuid.UUID(bytes=xxh3_128_digest(name), version=4))


def copy_title(chat: Chat) -> str:
    return f"{chat.title} (restored copy)".lstrip()


def as_title(text: object) -> str:
    line = " ".join(text[: 10 * _TITLE_LENGTH].split()) if isinstance(text, str) else ""
    return line if len(line) <= _TITLE_LENGTH else line[: _TITLE_LENGTH - 1] + "…"


def _hash_id(text: str) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))
