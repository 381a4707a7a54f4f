"""Reads a Gemini CLI session file, which is a log of edits to a list of messages.

The messages are held in memory, since later lines can reorder them.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from backup_tool.model.message import Message, Role, Tally, ToolCall, as_title
from backup_tool.model.refill import is_remainder
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import as_text, list_at, object_at, objects_at, text_at, texts_at, value_at
from backup_tool.toolkit.unread import unknown_message

_INJECTED = ("<session_context>", "<hook_context>")


class Replay:
    """The state of a chat after all of its records are applied."""

    def __init__(self, records: Iterable[Json], *, in_brief: bool = False) -> None:
        """`in_brief` keeps only the start of each text, which is enough to describe the chat."""
        self.head: Json = {}
        self._in_brief = in_brief
        self._messages: dict[str, Message | None] = {}
        """None for a record that is not shown, but that later ones can name."""
        self._records: dict[str, Json] = {}
        self._sizes: dict[str, int] = {}
        self._ever: set[str] = set()
        self._wiped: set[str] = set()
        """Messages that a blank list replaced. The client writes one by mistake, so they are still shown."""
        self.unknown: list[Message] = []
        """The text of records of an unknown kind. It is not kept `in_brief`."""
        self._answered: set[str] = set()
        """Calls whose result is in the reply that made them. A `user` record then repeats it."""
        for record in records:
            self._apply(record)

    @property
    def messages(self) -> list[Message]:
        """Return the messages that are shown, or none if the client only started and no one said anything."""
        shown = list(filter(None, self._messages.values()))
        return shown if _has_turns(shown) else []

    @property
    def records(self) -> list[Json]:
        """Return the current record of each message, shown or not. They are not kept `in_brief`."""
        return [self._records[message_id] for message_id in self._messages]

    def tally(self) -> Tally:
        tally = Tally()
        for message in self.messages:
            # The client writes what it injects anew at each resume, under the same id.
            size = None if message.text.lstrip().startswith(_INJECTED) else self._sizes[message.id]
            tally.count(message.id, message.role, message.time, message.text, size)
        return tally

    @property
    def retired(self) -> set[str]:
        return self._ever - self._messages.keys()

    @property
    def is_wiped(self) -> bool:
        """Whether the client no longer sees some of the messages that are shown."""
        return not self._wiped.isdisjoint(self._messages)

    def _apply(self, record: Json) -> None:
        if target := text_at(record, "$rewindTo"):
            order = list(self._messages)
            self._remove(order[order.index(target) if target in self._messages else 0 :])
        elif "$patch" in record:
            self._patch(object_at(record, "$patch"))
        elif text_at(record, "id"):
            self._put(record)
        elif "$set" in record or "sessionId" in record:
            facts = object_at(record, "$set") or record
            if "$set" in record and isinstance(facts.get("messages"), list):
                self._replace_all(objects_at(facts, "messages"))
            else:
                for message in objects_at(facts, "messages"):
                    self._put(message)
            self.head |= {name: value for name, value in facts.items() if name != "messages"}
        elif not self._in_brief and (unknown := unknown_message(record, text_at(record, "type"))):
            self.unknown.append(unknown)

    def _replace_all(self, records: Iterable[Json]) -> None:
        earlier, self._messages = self._messages, {}
        for record in records:
            self._put(record)
        if _has_turns(earlier.values()) and not _has_turns(self._messages.values()):
            self._wiped |= earlier.keys() - self._messages.keys()  # compression would leave a summary
        if not self._wiped.isdisjoint(earlier):
            kept = {
                name: message
                for name, message in earlier.items()
                if name in self._wiped or name in self._messages
            }
            self._messages = kept | self._messages

    def _patch(self, patch: Json) -> None:
        for update in (patch, *objects_at(patch, "updates")):
            if (message := self._messages.get(text_at(update, "id"))) and "content" in update:
                self._keep(replace(message, text=_text_of(update["content"])))
                if not self._in_brief:
                    self._records[message.id] = self._records[message.id] | {"content": update["content"]}
        self._remove(texts_at(patch, "removeIds"))
        for message_id in texts_at(patch, "orderIds"):
            if message_id in self._messages:
                self._messages[message_id] = self._messages.pop(message_id)

    def _remove(self, ids: Iterable[str]) -> None:
        for message_id in ids:
            self._messages.pop(message_id, None)

    def _put(self, record: Json) -> None:
        self._answered.update(text_at(c, "id") for c in objects_at(record, "toolCalls") if c.get("result"))
        parts = [text_at(part, "functionResponse", "id") for part in objects_at(record, "content")]
        if not (message_id := text_at(record, "id")):
            return
        self._wiped.discard(message_id)
        if not self._in_brief:
            self._records[message_id] = record
        if parts and all(call and call in self._answered for call in parts):
            self._messages.setdefault(message_id, None)
        else:
            self._ever.add(message_id)
            self._keep(_message(message_id, record))

    def _keep(self, message: Message) -> None:
        size, earlier = len(message.text.strip()), self._messages.get(message.id)
        if earlier and not is_remainder(as_title(message.text), as_title(earlier.text)):
            size = max(size, self._sizes[message.id])  # other words are an edit, and the log keeps the old
        self._sizes[message.id] = size
        brief = Message(message.id, message.role, as_title(message.text), time=message.time)
        self._messages[message.id] = brief if self._in_brief else message


def _has_turns(messages: Iterable[Message | None]) -> bool:
    return any(message and message.role in ("user", "assistant") for message in messages)


def size_of(record: Json) -> int:
    """Measure a record's text alone, as the client rewrites thoughts and tool calls when it resumes."""
    return len(_text_of(record.get("content")).strip())


def _message(message_id: str, record: Json) -> Message:
    """Convert a record. One of the type `user` can also be a tool's result, or context from the client."""
    text, kind = _text_of(record.get("content")), text_at(record, "type").lower()
    results = [object_at(part, "functionResponse") for part in objects_at(record, "content")]
    answers = tuple(ToolCall(text_at(r, "name"), output=_output(r)) for r in results if r)
    calls = tuple(map(_call, objects_at(record, "toolCalls")))
    role: Role = "system"
    if kind == "gemini":
        role = "assistant"
    elif answers and not text:
        role = "tool"
    elif kind == "user" and text.strip() and not text.lstrip().startswith(_INJECTED):
        role = "user"
    thoughts = (
        ": ".join(filter(None, (text_at(thought, "subject"), text_at(thought, "description"))))
        for thought in objects_at(record, "thoughts")
    )
    time, model = parse_instant(record.get("timestamp")), text_at(record, "model") or None
    content = text, "\n\n".join(thoughts) or None, calls + answers
    return Message(message_id, role, *content, time, model, is_summary="</state_snapshot>" in text)


def _call(call: Json) -> ToolCall:
    results = (_output(object_at(part, "functionResponse")) for part in objects_at(call, "result"))
    return ToolCall(text_at(call, "name"), as_text(call.get("args")), "\n".join(filter(None, results)))


def _output(result: Json) -> str:
    return text_at(result, "response", "output") or as_text(value_at(result, "response"))


def _text_of(content: Any) -> str:
    parts = (part for part in list_at(content) or [content] if not value_at(part, "thought"))
    return "".join(text_at(part) or text_at(part, "text") for part in parts)
