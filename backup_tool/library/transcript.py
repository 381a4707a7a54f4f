"""One chat's messages, trimmed as asked, and an account of what was cut."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import asdict, dataclass, replace

from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry
from backup_tool.library.filters import as_limit
from backup_tool.library.markup import without_colours
from backup_tool.model.message import Message, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.system.secret_scanner import redact, redact_title


@dataclass(frozen=True)
class Trim:
    """What to leave out of a transcript, or to mask in it."""

    tools: bool = True
    thinking: bool = True
    max_messages: int | None = None
    """The first ones are kept."""
    max_length: int | None = None
    """In characters, for each text, thought, tool input and tool output."""
    redact: bool | None = None
    """True masks every secret found, False none. None masks definite ones in HTML, Markdown and text."""
    last_messages: int | None = None
    """Only this many are kept, from the end."""

    def __post_init__(self) -> None:
        for limit in (self.max_messages, self.max_length, self.last_messages):
            as_limit(limit)
        if None not in (self.max_messages, self.last_messages):
            raise BadUsage("Both the first and the last messages were asked for.", "Choose one of the two.")


WHOLE = Trim()


@dataclass
class Cuts:
    """Counts what a `Trim` has left out or masked."""

    messages: int = 0
    tool_calls: int = 0
    tool_results: int = 0
    thoughts: int = 0
    characters: int = 0
    secrets: int = 0

    def __add__(self, other: "Cuts") -> "Cuts":
        return Cuts(**{name: count + getattr(other, name) for name, count in vars(self).items()})

    def __str__(self) -> str:
        """Return a sentence about the cuts, or nothing if there were none."""
        counts = ((name.replace("_", " "), count) for name, count in vars(self).items() if count)
        parts = [f"{count:,} {name.removesuffix('s') if count == 1 else name}" for name, count in counts]
        return f"Left out: {', '.join(parts)}." if parts else ""

    def to_json(self) -> Json:
        return asdict(self)


class Transcript(Iterator[Message]):
    """A stream of one chat's messages, which can be read once. `cuts` is complete when it ends."""

    def __init__(self, entry: Entry, messages: Iterable[Message], trim: Trim) -> None:
        self._trim, self.cuts = trim, Cuts()
        self.entry = redacted(entry) if trim.redact else entry
        self._masks = bool(trim.redact)
        self.number = 0
        """The number of the last message that was read, counted from 1 in the untrimmed chat."""
        self._source, self._messages = messages, self._trimmed(messages)

    def __next__(self) -> Message:
        return next(self._messages)

    def mask_definite_secrets(self) -> None:
        """Mask definite secrets from now on, unless `Trim.redact` was set either way."""
        if self._trim.redact is None:
            self.entry, self._masks = redacted(self.entry, sure_only=True), True

    def close(self) -> None:
        """Let go of the app's files, if it was not read to its end."""
        self._messages.close()
        if isinstance(self._source, Generator):
            self._source.close()

    def _trimmed(self, messages: Iterable[Message]) -> Generator[Message, None, None]:
        numbered: Iterable[tuple[int, Message]] = self._first(messages)
        if self._trim.last_messages is not None:
            numbered = self._last(numbered)
        for number, message in numbered:
            self.number = number
            yield self._with_texts_trimmed(message)

    def _first(self, messages: Iterable[Message]) -> Iterator[tuple[int, Message]]:
        """Yield the number and the wanted parts of each message, up to `max_messages` of them."""
        given = 0
        for number, whole in enumerate(messages, 1):
            if given == self._trim.max_messages:
                self.cuts.messages += 1
            elif message := self._without_parts(whole):
                given += 1
                yield number, message

    def _last(self, numbered: Iterable[tuple[int, Message]]) -> Iterable[tuple[int, Message]]:
        last = deque[tuple[int, Message]](maxlen=as_limit(self._trim.last_messages))
        for each in numbered:
            if len(last) == last.maxlen:
                self.cuts.messages += 1
            last.append(each)
        return last

    def _without_parts(self, message: Message) -> Message | None:
        """Remove the parts of a message that are not wanted. Return None if nothing is left."""
        kept = message
        if not self._trim.tools and (message.tools or message.role == "tool"):
            self.cuts.tool_calls += sum(bool(call.input or not call.output) for call in message.tools)
            results = sum(bool(call.output) for call in message.tools)
            self.cuts.tool_results += max(results, 1) if message.role == "tool" else results
            kept = replace(kept, tools=(), text="" if message.role == "tool" else message.text)
        if not self._trim.thinking and message.thinking:
            self.cuts.thoughts += 1
            kept = replace(kept, thinking=None)
        return kept if kept is message or kept.text or kept.thinking or kept.tools else None

    def _with_texts_trimmed(self, message: Message) -> Message:
        if not self._masks and self._trim.max_length is None:
            return message
        tools = tuple(ToolCall(c.name, self._text(c.input), self._text(c.output)) for c in message.tools)
        thinking = message.thinking and self._text(message.thinking)
        return replace(message, text=self._text(message.text), thinking=thinking, tools=tools)

    def _text(self, text: str) -> str:
        if self._masks:  # first, as half a key is no longer recognisable
            text, found = redact(text, sure_only=not self._trim.redact)
            self.cuts.secrets += found
            if (plain := without_colours(text)) != text:  # a colour code can lie inside a key
                text, found = redact(plain, sure_only=not self._trim.redact)
                self.cuts.secrets += found
        if (longest := self._trim.max_length) is None or len(text) <= longest:
            return text
        self.cuts.characters += len(text) - longest
        return f"{text[:longest]} [… {len(text) - longest:,} more characters]"


def redacted(entry: Entry, *, sure_only: bool = False) -> Entry:
    """Return the entry with the secrets in its title, preview and files' paths masked."""
    chat = replace(entry.chat, title=redact_title(entry.chat.title, sure_only=sure_only))
    preview = entry.preview and redact_title(entry.preview, sure_only=sure_only)
    files = entry.files and tuple(
        f._replace(path=redact(f.path, sure_only=sure_only)[0]) for f in entry.files
    )
    return replace(entry, chat=chat, preview=preview, files=files)
