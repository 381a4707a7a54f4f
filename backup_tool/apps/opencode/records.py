"""Reads messages in the form of version 2. Those of version 1 are converted, so an upgrade is no loss."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from backup_tool.model.message import Message, Role, Tally, ToolCall
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import as_text, objects_at, text_at, value_at
from backup_tool.toolkit.unread import unknown_message

_WITH_TEXT: dict[str, Role] = {"user": "user", "synthetic": "system", "skill": "system", "system": "system"}
_SWITCHES = ("agent-switched", "model-switched", "location-switched")
_OTHERS = ("assistant", "compaction", "shell", "idle", *_SWITCHES)
_PIECES_OF_A_REPLY = ("text", "reasoning", "tool")


@dataclass(frozen=True)
class V2Message:
    """One row of `session_message`: a prompt, a step of a reply, or a note of the app's."""

    id: str
    type: str
    data: Json
    created: int | None = None
    updated: int | None = None
    part_ids: Sequence[Sequence[str]] = ()
    """If it was converted from version 1, the parts that each of its messages was made of."""

    @property
    def is_understood(self) -> bool:
        if self.type in _WITH_TEXT:
            return "text" in self.data
        if self.type == "assistant":
            kinds = {text_at(item, "type") for item in objects_at(self.data, "content")}
            return "content" in self.data and kinds.issubset(_PIECES_OF_A_REPLY)
        return self.type in _OTHERS

    @property
    def is_lasting(self) -> bool:
        """Whether its absence is a loss. The app adds notices, and drops a summary that fails, by itself."""
        if self.type == "compaction":
            return text_at(self.data, "status") not in ("running", "failed")
        return self.type != "system"

    def messages(self) -> list[Message]:
        """Return each thing that it says, with a slot that is the same before and after an upgrade.

        A message of version 1 has the id of its part.
        """
        pieces, model = list(self._pieces()), text_at(self.data, "model", "id") or None
        totals, numbers = Counter(kind for kind, _ in pieces), Counter[str]()
        messages = []
        for (kind, piece), part_ids in zip_longest(pieces, self.part_ids):
            name = f"{self.id}:{kind}:{numbers[kind]}"
            numbers[kind] += 1
            slot = f"{name}/{totals[kind]}"  # so no piece takes the slot of one that has gone
            message_id = part_ids[0] if part_ids else name
            messages.append(replace(piece, id=message_id, time=self.created, model=model, slot=slot))
        return messages

    def unknown(self) -> Iterator[Message]:
        """Return the text that it has in a type, or in pieces, that the reader does not know."""
        parts = [] if self.is_understood else [{**self.data, "type": self.type}]
        if parts and self.type == "assistant" and "content" in self.data:
            pieces = objects_at(self.data, "content")
            parts = [item for item in pieces if text_at(item, "type") not in _PIECES_OF_A_REPLY]
        found = (unknown_message(part, text_at(part, "type"), self.id, self.created) for part in parts)
        return filter(None, found)

    def _pieces(self) -> Iterator[tuple[str, Message]]:
        """Yield each thing that it says, with the kind by which it is numbered."""
        if self.type in _WITH_TEXT:
            yield "text", Message("", _WITH_TEXT[self.type], text_at(self.data, "text"))
            for file in objects_at(self.data, "files"):
                yield "file", Message("", "system", attachment_note(text_at(file, "name")))
        elif self.type == "compaction" and "summary" in self.data:
            yield "text", Message("", "system", text_at(self.data, "summary"), is_summary=True)
        elif self.type == "shell":
            call = ToolCall("shell", text_at(self.data, "command"), text_at(self.data, "output", "output"))
            yield "tool", Message("", "tool", tools=(call,))
        elif self.type == "assistant":
            for item in objects_at(self.data, "content"):
                match text_at(item, "type"):
                    case "text":
                        yield "text", Message("", "assistant", text_at(item, "text"))
                    case "reasoning":
                        yield "reasoning", Message("", "assistant", thinking=text_at(item, "text"))
                    case "tool":
                        yield f"tool-{text_at(item, 'id')}", Message("", "assistant", tools=(_call(item),))


class SessionTranscript(ABC):
    """The messages of one session, wherever they are kept. Reading them notes what could not be read."""

    def __init__(self) -> None:
        self.broken: list[str] = []
        """The ids of the rows that hold no valid message."""
        self.is_understood = True

    @abstractmethod
    def records(self) -> Iterator[V2Message]:
        """Yield the messages as version 2 has them."""

    @abstractmethod
    def messages(self) -> Iterator[Message]:
        """Yield all that there is to show."""

    def tally(self) -> Tally:
        """Sum up the messages whose absence is a loss."""
        lasting = (record for record in self.records() if record.is_lasting)
        return Tally.of(message for record in lasting for message in record.messages())


def attachment_note(name: str) -> str:
    """Return the text that is shown in place of an attached file."""
    return f"Attached: {name}"


def _call(item: Json) -> ToolCall:
    texts = (text_at(piece, "text") for piece in objects_at(item, "state", "content"))
    output = "\n".join(filter(None, texts)) or text_at(item, "state", "error", "message")
    return ToolCall(text_at(item, "name"), as_text(value_at(item, "state", "input")), output)
