"""Reads one transcript. Its records form a tree, in which a rewind starts a new branch."""

import io
import re
from collections import Counter
from collections.abc import Container, Iterator
from typing import BinaryIO

from backup_tool.apps.claude_code.layout import TranscriptFile
from backup_tool.apps.claude_code.record_kinds import (
    BOOKKEEPING,
    SPEAKERS,
    TOOL_BLOCKS,
    has_unknown_content,
    unknown_parts,
)
from backup_tool.model.draft import Draft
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
from backup_tool.toolkit.log_repair import BROKEN_LINK, BrokenLog, Links, with_bridges
from backup_tool.toolkit.unread import unknown_message

CUSTOM_TITLE = "custom-title"
_TITLES = {CUSTOM_TITLE: "customTitle", "ai-title": "aiTitle"}
_INJECTED = (
    *("<command-name>", "<command-message>", "<local-command-", "<task-notification>", "<system-reminder>"),
    *("<bash-stdout>", "<bash-stderr>", "<ide_", "[Request interrupted by user"),
)
_COMMAND = re.compile(
    r"<command-name>(/?[^<]*)</command-name>.*?<command-args>\s*(\S.*)</command-args>", re.DOTALL
)
_SWITCHES = {
    *("model", "effort", "config", "resume", "rename", "add-dir"),
    *("cd", "color", "theme", "export", "mcp", "plugin"),
}
"""The commands whose arguments are a setting, and not words for the model."""
_BRIDGED_BY_THE_CLIENT = 5_000
"""In milliseconds. For a missing parent, the client takes a record that is at most this much older."""


class TranscriptSummary:
    """What one pass over a transcript finds."""

    def __init__(self, place: TranscriptFile) -> None:
        read = place.tree.read_log(place.path, _Progress(place.is_subagent), _Progress.read_on)
        self.place, self.tally, self.prompts, self.titles = place, read.tally, read.prompts, read.titles
        self.project, self.session, self.forked_from = read.project, read.session, read.forked_from
        self.from_desktop, self._chain = read.from_desktop, read.chain
        self.ids = set(self.tally.ids)
        self.rewound = read.branches.abandoned() & self.ids
        self.emptied = read.branches.parents.keys() - self.ids
        """The ids of its records without a message. Some may have lost theirs."""
        self.is_garbled = read.is_empty and (read.lines.bad_lines > 0 or read.lines.has_bad_end)
        """It is not empty, but no line is a record."""
        self.flaw = read.lines.flaw or (BROKEN_LINK if self._chain.is_broken() else "")
        """Why a resume would not get all of its messages."""
        damage = read.lines.damage or (f"it {self.flaw}" if self.flaw else None)
        self.damage = "none of its lines can be read" if self.is_garbled else damage
        is_understood = bool(self.ids) or read.has_known_records or not read.has_other_records
        self.has_unknown_content = read.has_unknown_content or not is_understood
        """Some of its text is in records that the reader does not know, as a newer client may write."""
        self.title = next((self.titles[kind] for kind in _TITLES if kind in self.titles), "")
        self.is_chat = bool(self.ids or self.damage or (self.title and is_understood))
        """It is more than a draft, which has no messages, no title and no damage."""

    def as_document(self) -> BrokenLog:
        tree, path = self.place.tree, self.place.path

        def mend(draft: Draft, owner: str | None) -> None:
            content = with_bridges(tree, path, self._chain.bridges(), "uuid", "parentUuid")
            draft.put(tree, path, content, owner, fresh=True)

        return BrokenLog(tree, path, self.flaw, mend)


class _Progress:
    """What the lines of a transcript have told so far."""

    def __init__(self, is_subagent: bool) -> None:
        self._is_subagent, self._ids = is_subagent, _MessageIds()
        self.tally, self.branches, self.chain = Tally(), _Branches(), _Chain()
        self.lines = jsonl.Records(io.BytesIO())
        self.prompts: set[str] = set()
        self.titles: dict[str, str] = {}
        """The last title of each kind."""
        self.project = self.forked_from = ""
        self.session = ""
        """The chat that its records name, which for a subagent is the parent."""
        self.is_empty = True
        self.from_desktop = self.has_unknown_content = self.has_known_records = self.has_other_records = False

    def read_on(self, stream: BinaryIO) -> None:
        for record, message_id in map(self._ids.with_id, self.lines.followed_by(stream)):
            self.is_empty = False
            self._note_message(record, message_id)
            self._note_facts(record)
            if self._is_subagent or not record.get("isSidechain"):
                self.chain.note(record)

    def _note_message(self, record: Json, message_id: str | None) -> None:
        role = None
        if message_id:
            role, text = _speech(record, self._is_subagent)
            time = parse_instant(record.get("timestamp"))
            size = _size(record, text)  # stored outlines have the size of a command with its markup
            shown_as, text = _as_typed(record, role, text)
            self.tally.count(message_id, shown_as, time, text, size)
            if shown_as == "user":
                self.prompts.add(message_id)
        # A command or a prompt typed in mid-turn starts no branch, or stored outlines would seem to shrink.
        self.branches.note(record, None if "attachment" in record else role)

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
            self.has_known_records |= not record.get("uuid")
        else:
            self.has_other_records |= kind not in SPEAKERS
            self.has_unknown_content = self.has_unknown_content or has_unknown_content(record)


def may_be_rewound(place: TranscriptFile) -> bool:
    """Say whether two of the user's records have one parent. That takes a fraction of a summary's time."""
    with place.tree.open(place.path) as stream:
        parents = [_parent_of(record) for record in jsonl.Records(stream) if record.get("type") == "user"]
    return len(set(parents)) < len(parents)


def messages_in(place: TranscriptFile, hidden: Container[str]) -> Iterator[Message]:
    with place.tree.open(place.path) as stream:
        for record, message_id in map(_MessageIds().with_id, jsonl.Records(stream)):
            own, time = message_id or text_at(record, "uuid"), parse_instant(record.get("timestamp"))
            if own in hidden:
                continue
            if message_id:
                blocks = objects_at(record, "message", "content")
                thoughts = (text_at(block, "thinking") for block in blocks)
                yield Message(
                    message_id,
                    *_as_typed(record, *_speech(record, place.is_subagent)),
                    thinking="\n".join(filter(None, thoughts)) or None,
                    tools=tuple(_tool_call(block) for block in blocks if block.get("type") in TOOL_BLOCKS),
                    time=time,
                    model=text_at(record, "message", "model") or None,
                    is_summary=bool(record.get("isCompactSummary")),
                )
            for number, part in enumerate(unknown_parts(record)):
                if unknown := unknown_message(part, text_at(part, "type"), f"{own}:{number}", time):
                    yield unknown


class _Chain:
    """Finds where the client's walk from the last record to the first breaks off."""

    def __init__(self) -> None:
        self._links, self._last, self._times = Links(), "", dict[str, object]()

    def note(self, record: Json) -> None:
        if "parentUuid" in record and (own := text_at(record, "uuid")):
            self._links.add(own, text_at(record, "parentUuid"))
            self._last, self._times[own] = own, record.get("timestamp")
            if record.get("subtype") == "compact_boundary":
                self._links.excuse_orphans()  # the summary stands for all before it

    def bridges(self) -> dict[str, str]:
        return self._links.bridges(self._last)

    def is_broken(self) -> bool:
        pairs = ([parse_instant(self._times[own]) for own in pair] for pair in self.bridges().items())
        return any(not (now and then and 0 <= now - then <= _BRIDGED_BY_THE_CLIENT) for now, then in pairs)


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
            self.parents[own] = _parent_of(record)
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


class _MessageIds:
    """Gives ids to the messages of one transcript."""

    def __init__(self) -> None:
        self._seen, self._made_up = set[str](), ContentIds()

    def with_id(self, record: Json) -> tuple[Json, str | None]:
        """Return the next record with the id of its message, or with None if it has none or is a repeat."""
        if record.get("type") == "attachment":
            record = _with_queued_prompt(record)
        if record.get("type") in SPEAKERS and (body := object_at(record, "message")):
            message_id = text_at(record, "uuid") or self._made_up.next(as_identity(body.get("content")))
            if message_id not in self._seen:
                self._seen.add(message_id)
                return record, message_id
        return record, None


def _parent_of(record: Json) -> str:
    return text_at(record, "parentUuid") or text_at(record, "logicalParentUuid")


def _with_queued_prompt(record: Json) -> Json:
    """Make a record of the user's out of an attachment that holds a prompt typed in mid-turn."""
    queued = object_at(record, "attachment")
    if queued.get("type") != "queued_command" or queued.get("commandMode") not in (None, "prompt"):
        return record
    is_injected = queued.get("isMeta") or text_at(queued, "origin", "kind") not in ("", "human")
    return record | {"type": "user", "message": {"content": queued.get("prompt")}, "isMeta": is_injected}


def _as_typed(record: Json, role: Role, text: str) -> tuple[Role, str]:
    """Turn the markup of a command with words for the model, such as `/goal`, into the prompt that it was."""
    if role == "system" and text.lstrip().startswith("<command-") and not record.get("isMeta"):
        command = _COMMAND.search(text)
        if command and (name := command[1].removeprefix("/")) not in _SWITCHES:
            return "user", f"/{name} {command[2]}"
    return role, text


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


def _speech(record: Json, is_subagent: bool) -> tuple[Role, str]:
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
    is_briefing = record.get("isSidechain") and not is_subagent  # early subagents were inline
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
