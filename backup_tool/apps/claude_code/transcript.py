"""Reads one transcript. Its records form a tree, in which a rewind starts a new branch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from backup_tool.apps import jsonl
from backup_tool.apps.chat import ContentIds, Message, Outline, Role, Spending, Tally, ToolCall, as_title
from backup_tool.apps.fields import amount_at, as_text, count_at, object_at, objects_at, text_at, value_at
from backup_tool.apps.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant

CUSTOM_TITLE = "custom-title"
_TITLES = {CUSTOM_TITLE: "customTitle", "ai-title": "aiTitle"}
_BOOKKEEPING = {
    *("attachment", "system", "summary", "progress", "last-prompt", "agent-name", "mode", "permission-mode"),
    *("queue-operation", "cost-state", "file-history-snapshot", "file-history-delta", *_TITLES),
}
_INJECTED = (
    *("<command-name>", "<command-message>", "<local-command-", "<task-notification>", "<system-reminder>"),
    *("<bash-stdout>", "<bash-stderr>", "<ide_", "[Request interrupted by user"),
)


@dataclass
class Summary:
    """What one pass over a transcript tells."""

    tally: Tally = field(default_factory=Tally)
    rewound: set[str] = field(default_factory=set)
    titles: dict[str, str] = field(default_factory=dict)
    """The last one of each kind."""
    project: str = ""
    session: str = ""
    """The chat that its records name, which for a subagent is the parent."""
    forked_from: str = ""
    from_desktop: bool = False
    damage: str | None = None
    has_known_records: bool = False
    has_other_records: bool = False
    has_records: bool = False

    @property
    def is_understood(self) -> bool:
        return self.has_known_records or not self.has_other_records

    @property
    def title(self) -> str:
        return next((self.titles[kind] for kind in _TITLES if kind in self.titles), "")

    @property
    def outline(self) -> Outline:
        return Outline.of(set(self.tally.ids) - self.rewound, self.rewound)

    def note(self, record: Json) -> None:
        kind, self.has_records = text_at(record, "type"), True
        if title := as_title(record.get(_TITLES.get(kind, ""))):
            self.titles[kind] = title
        self.project = self.project or text_at(record, "cwd")
        self.session = self.session or text_at(record, "sessionId")
        self.forked_from = text_at(record, "forkedFrom", "sessionId") or self.forked_from
        self.from_desktop |= record.get("entrypoint") == "claude-desktop"
        self.has_known_records |= kind in _BOOKKEEPING and not record.get("uuid")
        self.has_other_records |= kind not in _BOOKKEEPING


def summarize(tree: Tree, path: str) -> Summary:
    summary, branches = Summary(), _Branches()
    with tree.open(path) as stream:
        records = jsonl.Records(stream)
        for record, message in _read(records, path):
            summary.note(record)
            branches.note(record, message)
            if message:
                summary.tally.add(message)
    summary.rewound = branches.abandoned().intersection(summary.tally.ids)
    summary.tally.prompts -= len(summary.rewound & branches.prompts)
    summary.damage = records.damage
    summary.has_known_records |= bool(summary.tally.ids)
    return summary


def current_messages(tree: Tree, path: str) -> Iterator[Message]:
    rewound = summarize(tree, path).rewound
    with tree.open(path) as stream:
        for _, message in _read(jsonl.Records(stream), path):
            if message and message.id not in rewound:
                yield message


def spending(tree: Tree, path: str) -> Spending:
    """Each block of a reply repeats the reply's tokens, and each note of the cost is a running total."""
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


def is_bookkeeping(line: bytes) -> bool:
    return text_at(jsontext.parse_object(line), "type") in _BOOKKEEPING


def is_subagent(path: str) -> bool:
    return "/subagents/" in path or path.rpartition("/")[2].startswith("agent-")


class _Branches:
    """Only two prompts with one parent mark a rewind. Parallel tool calls branch too, and all count."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._last = ""
        self.prompts: set[str] = set()

    def note(self, record: Json, message: Message | None) -> None:
        if (own := text_at(record, "uuid")) and own not in self._parents:
            self._parents[own] = text_at(record, "parentUuid") or text_at(record, "logicalParentUuid")
            self._last = own if message else self._last
            if message and message.role == "user":
                self.prompts.add(own)

    def abandoned(self) -> set[str]:
        forks = Counter(self._parents[prompt] for prompt in self.prompts)
        current, node = set(), self._last
        while node and node not in current:
            current.add(node)
            node = self._parents.get(node, "")
        rewound_to = {self._parents[p] for p in self.prompts & current if forks[self._parents[p]] > 1} - {""}
        abandoned: set[str] = set()
        for own, parent in self._parents.items() if rewound_to else ():
            if own not in current and (parent in abandoned or (own in self.prompts and parent in rewound_to)):
                abandoned.add(own)
        return abandoned


def _read(records: jsonl.Records, path: str) -> Iterator[tuple[Json, Message | None]]:
    """Each record, and the message in it unless that is a repeat."""
    seen, made_up, in_subagent = set[str](), ContentIds(), is_subagent(path)
    for record in records:
        message = None
        if record.get("type") in ("user", "assistant") and (body := object_at(record, "message")):
            message_id = text_at(record, "uuid") or made_up.next(as_text(body.get("content")))
            if message_id not in seen:
                seen.add(message_id)
                message = _message(record, message_id, in_subagent)
        yield record, message


def _message(record: Json, message_id: str, in_subagent: bool) -> Message:
    content = value_at(record, "message", "content")
    blocks = objects_at(content)
    texts, calls = _texts(content), tuple(filter(None, map(_tool_call, blocks)))
    role: Role = "assistant"
    if record["type"] == "user":
        typed = [text for text in texts if not text.lstrip().startswith(_INJECTED)]
        is_injected = record.get("isMeta") or record.get("isCompactSummary") or not typed
        is_briefing = record.get("isSidechain") and not in_subagent  # early versions kept subagents inline
        role = "tool" if calls else "system" if is_injected or is_briefing else "user"
        texts = typed if role == "user" else texts
    return Message(
        message_id,
        role,
        "\n".join(texts),
        thinking="\n".join(filter(None, (text_at(block, "thinking") for block in blocks))) or None,
        tools=calls,
        time=parse_instant(record.get("timestamp")),
        model=text_at(record, "message", "model") or None,
    )


def _texts(content: object) -> list[str]:
    if isinstance(content, str):
        return [content]
    kinds = ((block.get("type"), text_at(block, "text")) for block in objects_at(content))
    return [text or f"[{kind}]" for kind, text in kinds if text or kind in ("image", "document")]


def _tool_call(block: Json) -> ToolCall | None:
    if block.get("type") == "tool_result":
        return ToolCall("", output="\n".join(_texts(block.get("content"))))
    if block.get("type") in ("tool_use", "server_tool_use"):
        return ToolCall(text_at(block, "name"), as_text(block.get("input")))
    return None
