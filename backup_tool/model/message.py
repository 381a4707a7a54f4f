"""A chat's messages, in a form that is the same for every app."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from xxhash import xxh3_64_intdigest

from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

Role = Literal["user", "assistant", "tool", "system"]


_TITLE_LENGTH = 100


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call of a tool, its result, or both."""

    name: str
    input: str = ""
    output: str = ""


@dataclass(frozen=True, slots=True)
class Message:
    """One prompt, reply, tool result or piece of injected context."""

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
    edited: tuple[str, ...] = ()
    """The files that it changed, if the app records them apart from its tool calls."""
    is_summary: bool = False
    """Its text is the app's own summary of the messages before it."""

    @property
    def texts(self) -> list[str]:
        """Return all that it says, with its thinking and its tool calls."""
        return [
            self.text,
            self.thinking or "",
            *(t for call in self.tools for t in (call.input, call.output)),
        ]

    @property
    def size(self) -> int:
        """Measure its text. A tool call counts as one, because apps shorten old output in normal use."""
        size = len(self.text.strip()) + len((self.thinking or "").strip())
        return size + sum(1 for call in self.tools if call.name or call.input or call.output)

    def to_json(self) -> Json:
        tools = [{"name": call.name, "input": call.input, "output": call.output} for call in self.tools]
        said = {"id": self.id, "role": self.role, "text": self.text, "thinking": self.thinking}
        return said | {"model": self.model, "tools": tools, "time": to_iso(self.time)}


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
    """Makes ids for messages that have none, from a hash of the content and a count of its repeats."""

    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def next(self, *content: str) -> str:
        digest = hash_id("\0".join(content))
        self._seen[digest] += 1
        return f"{digest:016x}-{self._seen[digest]}"


def as_title(text: object) -> str:
    """Return the start of a text as one short line. Anything but a string gives an empty one."""
    line = " ".join(text[: 10 * _TITLE_LENGTH].split()) if isinstance(text, str) else ""
    return line if len(line) <= _TITLE_LENGTH else line[: _TITLE_LENGTH - 1] + "…"


def hash_id(text: str) -> int:
    """Return the 64-bit hash by which an outline knows an id. Snapshots store it, so it never changes."""
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))
