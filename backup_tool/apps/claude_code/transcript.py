"""Reads one transcript. Its records form a tree, in which a rewind starts a new branch."""

from collections import Counter
from collections.abc import Container, Iterator

from backup_tool.apps.claude_code.layout import TranscriptFile
from backup_tool.apps.claude_code.record_kinds import BOOKKEEPING, SPEAKERS, TOOL_BLOCKS, has_unknown_content
from backup_tool.model.message import ContentIds, Message, Role, Tally, ToolCall, as_title
from backup_tool.system import jsonl
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import (
    as_identity,
    as_text,
    object_at,
    objects_at,
    text_at,
)

CUSTOM_TITLE = "custom-title"
_TITLES = {CUSTOM_TITLE: "customTitle", "ai-title": "aiTitle"}
_INJECTED = (
    *("<command-name>", "<command-message>", "<local-command-", "<task-notification>", "<system-reminder>"),
    *("<bash-stdout>", "<bash-stderr>", "<ide_", "[Request interrupted by user"),
)


class TranscriptSummary:
    """What one pass over a transcript finds."""

    def __init__(self, place: TranscriptFile) -> None:
        self.place, self.tally = place, Tally()
        self.prompts: set[str] = set()
        self.titles: dict[str, str] = {}
        """The last title of each kind."""
        self.project = self.forked_from = ""
        self.session = ""
        """The chat that its records name, which for a subagent is the parent."""
        self.from_desktop = False
        self.has_unknown_content = False
        """Some of its text is in records that the reader does not know, as a newer client may write."""
        self._has_known_records = self._has_other_records = False
        self._branches, is_empty = _Branches(), True
        with place.tree.open(place.path) as stream:
            records = jsonl.Records(stream)
            for record, message_id in _with_ids(records):
                is_empty = False
                self._note_message(record, message_id)
                self._note_facts(record)
        self.ids = set(self.tally.ids)
        self.rewound = self._branches.abandoned() & self.ids
        self.emptied = self._branches.parents.keys() - self.ids
        """The ids of its records without a message. Some may have lost theirs."""
        self.is_garbled = is_empty and (records.bad_lines > 0 or records.has_bad_end)
        """It is not empty, but no line is a record."""
        self.damage = "none of its lines can be read" if self.is_garbled else records.damage
        is_understood = bool(self.ids) or self._has_known_records or not self._has_other_records
        self.has_unknown_content |= not is_understood
        self.title = next((self.titles[kind] for kind in _TITLES if kind in self.titles), "")
        self.is_chat = bool(self.ids or self.damage or (self.title and is_understood))
        """It is more than a draft, which has no messages, no title and no damage."""

    def _note_message(self, record: Json, message_id: str | None) -> None:
        role = None
        if message_id:
            role, text = _speech(record, self.place)
            time = parse_instant(record.get("timestamp"))
            self.tally.count(message_id, role, time, text, _size(record, text))
            if role == "user":
                self.prompts.add(message_id)
        self._branches.note(record, role)

    def _note_facts(self, record: Json) -> None:
        kind = text_at(record, "type")
        if kind in _TITLES and (title := as_title(record.get(_TITLES[kind]))):
            self.titles[kind] = title
        self.project = self.project or text_at(record, "cwd")
        self.session = self.session or text_at(record, "sessionId")
        if "forkedFrom" in record:
            self.forked_from = text_at(record, "forkedFrom", "sessionId") or self.forked_from
        self.from_desktop |= record.get("entrypoint") == "claude-desktop"
        if kind in BOOKKEEPING:
            self._has_known_records |= not record.get("uuid")
        else:
            self._has_other_records |= kind not in SPEAKERS
            self.has_unknown_content = self.has_unknown_content or has_unknown_content(record)


def messages_in(place: TranscriptFile, hidden: Container[str]) -> Iterator[Message]:
    with place.tree.open(place.path) as stream:
        for record, message_id in _with_ids(jsonl.Records(stream)):
            if message_id and message_id not in hidden:
                blocks = objects_at(record, "message", "content")
                thoughts = (text_at(block, "thinking") for block in blocks)
                yield Message(
                    message_id,
                    *_speech(record, place),
                    thinking="\n".join(filter(None, thoughts)) or None,
                    tools=tuple(_tool_call(block) for block in blocks if block.get("type") in TOOL_BLOCKS),
                    time=parse_instant(record.get("timestamp")),
                    model=text_at(record, "message", "model") or None,
                    is_summary=bool(record.get("isCompactSummary")),
                )


class _Branches:
    """Finds the records that a rewind left behind.

    Only two prompts with one parent mark a rewind. Parallel tool calls branch too, but all of them count.
    """

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self._last = ""
        self.prompts: set[str] = set()

    def note(self, record: Json, role: Role | None) -> None:
        if (own := text_at(record, "uuid")) and own not in self.parents:
            self.parents[own] = text_at(record, "parentUuid") or text_at(record, "logicalParentUuid")
            if role:
                self._last = own
            if role == "user":
                self.prompts.add(own)

    def abandoned(self) -> set[str]:
        forks = Counter(self.parents[prompt] for prompt in self.prompts)
        current, node = set(), self._last
        while node and node not in current:
            current.add(node)
            node = self.parents.get(node, "")
        rewound_to = {self.parents[p] for p in self.prompts & current if forks[self.parents[p]] > 1} - {""}
        abandoned: set[str] = set()
        if not rewound_to:
            return abandoned
        for own, parent in self.parents.items():
            if own not in current and (parent in abandoned or (own in self.prompts and parent in rewound_to)):
                abandoned.add(own)
        return abandoned


def _with_ids(records: jsonl.Records) -> Iterator[tuple[Json, str | None]]:
    """Yield each record with the id of its message, or with None if it has none or is a repeat."""
    seen, made_up = set[str](), ContentIds()
    for record in records:
        if record.get("type") in SPEAKERS and (body := object_at(record, "message")):
            message_id = text_at(record, "uuid") or made_up.next(as_identity(body.get("content")))
            if message_id not in seen:
                seen.add(message_id)
                yield record, message_id
                continue
        yield record, None


def _size(record: Json, text: str) -> int:
    """Return what `Message.size` would, without the cost of making the message."""
    size, thoughts = len(text.strip()), []
    for block in objects_at(record["message"].get("content")):
        kind = block.get("type")
        if kind == "tool_result":
            if any(_texts(block.get("content"))):
                size += 1
        elif kind in TOOL_BLOCKS and (text_at(block, "name") or as_text(block.get("input"))):
            size += 1
        if "thinking" in block and (thought := text_at(block, "thinking")):
            thoughts.append(thought)
    return size + len("\n".join(thoughts).strip())


def _speech(record: Json, place: TranscriptFile) -> tuple[Role, str]:
    """Return a message's role and its text."""
    content = record["message"].get("content")
    texts = _texts(content)
    if record["type"] != "user":
        return "assistant", "\n".join(texts)
    blocks = objects_at(content)
    if any(block.get("type") in TOOL_BLOCKS for block in blocks):
        return "tool", "\n".join(texts)
    typed = [text for text in texts if not text.lstrip().startswith(_INJECTED)]
    # Without this, a blanked prompt beside injected text would look longer than it was.
    is_blank = any(block.get("text") == "" for block in blocks)
    is_injected = record.get("isMeta") or record.get("isCompactSummary") or not (typed or is_blank)
    is_briefing = record.get("isSidechain") and not place.is_subagent  # early subagents were inline
    return ("system", "\n".join(texts)) if is_injected or is_briefing else ("user", "\n".join(typed))


def _texts(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    kinds = ((block.get("type"), text_at(block, "text")) for block in objects_at(content))
    return [text or f"[{kind}]" for kind, text in kinds if text or kind in ("image", "document")]


def _tool_call(block: Json) -> ToolCall:
    if block["type"] == "tool_result":
        return ToolCall("", output="\n".join(_texts(block.get("content"))))
    return ToolCall(text_at(block, "name"), as_text(block.get("input")))
