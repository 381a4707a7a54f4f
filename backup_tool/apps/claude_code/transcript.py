"""Reads one transcript. Its records form a tree, in which a rewind starts a new branch."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from backup_tool.apps.claude_code.record_kinds import BOOKKEEPING, SPEAKERS, TOOL_BLOCKS, has_unknown_content
from backup_tool.model.message import ContentIds, Message, Role, Spending, Tally, ToolCall, as_title
from backup_tool.model.view import Tree
from backup_tool.system import jsonl
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import (
    amount_at,
    as_identity,
    as_text,
    count_at,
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


@dataclass
class TranscriptSummary:
    """What one pass over a transcript finds."""

    tally: Tally = field(default_factory=Tally)
    rewound: set[str] = field(default_factory=set)
    prompts: set[str] = field(default_factory=set)
    record_ids: set[str] = field(default_factory=set)
    """The ids of all its records, including those that have lost their message."""
    titles: dict[str, str] = field(default_factory=dict)
    """The last title of each kind."""
    project: str = ""
    session: str = ""
    """The chat that its records name, which for a subagent is the parent."""
    forked_from: str = ""
    from_desktop: bool = False
    damage: str | None = None
    has_known_records: bool = False
    has_other_records: bool = False
    """It has records that are neither messages nor bookkeeping."""
    has_unknown_content: bool = False
    """Some of its text is in records that the reader does not know, as a newer client may write."""
    is_garbled: bool = False
    """It is not empty, but no line is a record."""

    @cached_property
    def ids(self) -> set[str]:
        return set(self.tally.ids)

    @property
    def current(self) -> set[str]:
        return self.ids - self.rewound

    @property
    def is_understood(self) -> bool:
        return self.has_known_records or not self.has_other_records

    @property
    def is_chat(self) -> bool:
        """Whether it is more than a draft, which has no messages, no title and no damage."""
        return bool(self.ids or self.damage or (self.title and self.is_understood))

    @property
    def title(self) -> str:
        return next((self.titles[kind] for kind in _TITLES if kind in self.titles), "")

    def note(self, record: Json) -> None:
        kind = text_at(record, "type")
        if kind in _TITLES and (title := as_title(record.get(_TITLES[kind]))):
            self.titles[kind] = title
        self.project = self.project or text_at(record, "cwd")
        self.session = self.session or text_at(record, "sessionId")
        if "forkedFrom" in record:
            self.forked_from = text_at(record, "forkedFrom", "sessionId") or self.forked_from
        self.from_desktop |= record.get("entrypoint") == "claude-desktop"
        if kind in BOOKKEEPING:
            self.has_known_records |= not record.get("uuid")
        else:
            self.has_other_records |= kind not in SPEAKERS
            self.has_unknown_content = self.has_unknown_content or has_unknown_content(record)


def summarize(tree: Tree, path: str) -> TranscriptSummary:
    summary, branches, in_subagent = TranscriptSummary(), _Branches(), is_subagent(path)
    is_empty = True
    with tree.open(path) as stream:
        records = jsonl.Records(stream)
        for record, message_id in _with_ids(records):
            role, is_empty = None, False
            if message_id:
                role, text = _speech(record, in_subagent)
                time = parse_instant(record.get("timestamp"))
                summary.tally.count(message_id, role, time, text, _size(record, text))
                if role == "user":
                    summary.prompts.add(message_id)
            summary.note(record)
            branches.note(record, role)
    summary.rewound = branches.abandoned() & summary.ids
    summary.record_ids = summary.ids.union(branches.parents)
    summary.has_known_records |= bool(summary.ids)
    summary.has_unknown_content |= not summary.is_understood
    summary.is_garbled = is_empty and (records.bad_lines > 0 or records.has_bad_end)
    summary.damage = "none of its lines can be read" if summary.is_garbled else records.damage
    return summary


def messages_in(tree: Tree, path: str, hidden: Container[str]) -> Iterator[Message]:
    with tree.open(path) as stream:
        for record, message_id in _with_ids(jsonl.Records(stream)):
            if message_id and message_id not in hidden:
                yield _message(record, message_id, is_subagent(path))


def spending(tree: Tree, path: str) -> Spending:
    """Add up a chat's usage. Each block of a reply repeats its tokens, and each cost is a running total."""
    replies, cost = dict[str, Spending](), 0.0
    with tree.open(path) as stream:
        for record in jsonl.Records(stream):
            cost = max(cost, amount_at(record, "totalCostUSD"))
            if (usage := object_at(record, "message", "usage")) and "forkedFrom" not in record:
                cached = sum(count_at(usage, f"cache_{use}_input_tokens") for use in ("read", "creation"))
                replies[text_at(record, "message", "id") or text_at(record, "uuid")] = Spending(
                    count_at(usage, "input_tokens"), count_at(usage, "output_tokens"), cached
                )
    return sum(replies.values(), Spending(cost_usd=cost))


def is_subagent(path: str) -> bool:
    return "/subagents/" in path or path.rpartition("/")[2].startswith("agent-")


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


def _message(record: Json, message_id: str, in_subagent: bool) -> Message:
    blocks = objects_at(record, "message", "content")
    return Message(
        message_id,
        *_speech(record, in_subagent),
        thinking="\n".join(filter(None, (text_at(block, "thinking") for block in blocks))) or None,
        tools=tuple(_tool_call(block) for block in blocks if block.get("type") in TOOL_BLOCKS),
        time=parse_instant(record.get("timestamp")),
        model=text_at(record, "message", "model") or None,
    )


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


def _speech(record: Json, in_subagent: bool) -> tuple[Role, str]:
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
    is_briefing = record.get("isSidechain") and not in_subagent  # early versions kept subagents inline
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
