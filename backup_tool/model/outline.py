"""The outline of a chat, and the one rule for how a saved version relates to the current one."""

import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import Self

from xxhash import xxh3_64_hexdigest

from backup_tool.model.message import Tally, hash_id

_DIGEST_LENGTH = 16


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
    """Messages and parts that it needs and lacks. One also in `messages` is out of the app's reach."""
    sizes: Mapping[int, int] = field(default_factory=dict)
    """The `Message.size` of each message for which that is known."""
    slots: Mapping[int, int] = field(default_factory=dict)
    """A 32-bit hash of the `Message.slot` of each message that has one."""

    @classmethod
    def of(
        cls,
        messages: Iterable[str] = (),
        retired: Iterable[str] = (),
        parts: Iterable[str] = (),
        missing: Iterable[str] = (),
        *,
        tally: Tally | None = None,
    ) -> "Outline":
        """Make an outline from plain ids, with a tally's sizes."""
        outline = cls(_hashes(messages), _hashes(retired), _hashes(parts), _hashes(missing))
        return outline.measured_by(tally) if tally else outline

    def measured_by(self, tally: Tally) -> "Outline":
        """Return this outline with the sizes and slots that a tally has for its messages."""
        sizes = {key: size for name, size in tally.sizes.items() if (key := hash_id(name)) in self.messages}
        slots = {
            key: _hash_slot(slot)
            for name, slot in tally.slots.items()
            if (key := hash_id(name)) in self.messages
        }
        return replace(self, sizes=sizes, slots=slots)

    def aligned_with(self, other: "Outline") -> "Outline":
        """Return this outline with each message under the id of the one that has its slot in `other`."""
        if not (self.slots and other.slots) or self.messages <= other.messages | other.retired:
            return self
        by_slot = {slot: message for message, slot in other.slots.items()}
        return self._renamed({m: by_slot[slot] for m, slot in self.slots.items() if slot in by_slot})

    def aligned_by_size(self, other: "Outline", masked_sizes: Callable[[], set[int]]) -> "Outline":
        """Return this outline with each masked message that `other` lacks under the id of its twin there.

        A mask keeps the size of a message, but changes an id that is made from its words. `masked_sizes`
        reads the chat, so it is called only if some message may have a twin.
        """
        twins: dict[int | None, list[int]] = {}
        for message in sorted(other.messages - self.messages):
            twins.setdefault(other.sizes.get(message), []).append(message)
        gone = {m: self.sizes.get(m) for m in sorted(self.messages - other.messages - other.retired)}
        if not (twins and any(size is None or size in twins or None in twins for size in gone.values())):
            return self
        masked, renamed = masked_sizes(), {}
        for message, size in sorted(gone.items(), key=lambda item: item[1] is None):
            # An outline of release 0.1.0 is measured from its snapshot, where this message has another id.
            fitting = sorted(masked) if size is None else (size, None) if size in masked else ()
            if found := next((twins[each] for each in fitting if twins.get(each)), None):
                renamed[message] = found.pop()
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


class Mode(Enum):
    """How a saved chat relates to the current one, and so what a restore may do."""

    FILL = auto()
    """They are the same, or the current one is ahead. Add what is missing, cut or broken, and no more."""
    REPLACE = auto()
    """The current one has no message that the saved one lacks or has shorter, so it can be replaced."""
    DIVERGED = auto()
    """Each has work that the other lacks. The current one stays, and the saved one may go beside it."""
    OVERWRITE = auto()
    """The user asked for the saved version, whatever is on disk."""

    @classmethod
    def between(cls, saved: Outline, current: Outline, *, is_rewound: bool = False) -> "Mode":
        """Decide whether a restore may replace the current version. This is what protects newer work.

        It applies to a whole chat, to one copy of it and to a single file's records. `is_rewound` says
        that the user dropped the messages that are gone, which counts as newer work too.
        """
        # A message that is listed as missing has kept its place, so it can be filled in.
        if saved.aligned_with(current).messages <= current.messages | current.missing:
            return cls.FILL
        # These are not aligned, since other words in a message's slot may be the user's edit.
        has_new_messages = bool(current.messages - saved.messages - saved.missing)
        if is_rewound or has_new_messages or current.cut_in(saved):
            return cls.DIVERGED
        return cls.REPLACE

    @property
    def replaces(self) -> bool:
        return self in (Mode.REPLACE, Mode.OVERWRITE)


@dataclass(frozen=True, slots=True)
class OutlineRef:
    """An outline that is loaded only if two versions of a chat turn out to differ."""

    digest: str
    """A hash of its ids, followed by one of its sizes if it has any."""
    packed: Callable[[], bytes] = field(compare=False, repr=False)
    masked_sizes: Callable[[], set[int]] | None = field(default=None, compare=False, repr=False, kw_only=True)
    """In a repository that has had a secret erased, this reads the sizes of the messages that held one."""

    @classmethod
    def to(cls, outline: Outline) -> "OutlineRef":
        ids, sizes = outline.pack_ids(), outline.pack_sizes()
        digest = xxh3_64_hexdigest(ids) + (xxh3_64_hexdigest(sizes) if sizes else "")
        return OutlineRef(digest, partial(bytes, ids + sizes))  # unlike a lambda, it pickles

    @property
    def digest_of_ids(self) -> str:
        """Return the part of the digest to use in stored names, as it is the same without sizes."""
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
    """A set of an outline's messages, in which plain ids can be looked up."""

    hashes: frozenset[int] = frozenset()

    def __contains__(self, message_id: object) -> bool:
        return isinstance(message_id, str) and hash_id(message_id) in self.hashes

    def __len__(self) -> int:
        return len(self.hashes)


def _hashes(ids: Iterable[str]) -> frozenset[int]:
    return frozenset(map(hash_id, ids))


def _hash_slot(slot: str) -> int:
    return hash_id(slot) % 0xFFFFFFFF + 1  # 0 is stored for a message that has none
