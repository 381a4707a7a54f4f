"""Transcripts: lossy copies of chats that the editor and the CLI both write."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO
from urllib.parse import quote

from backup_tool.apps.cursor.model_messages import read_model_message
from backup_tool.model.chat import Chat, ContentIds, Message, Outline, OutlineRef, Tally
from backup_tool.model.view import Tree, View
from backup_tool.system.jsontext import Json
from backup_tool.toolkit import jsonl
from backup_tool.toolkit.fields import value_at

_PATH = re.compile(
    r"projects/(?P<slug>[^./][^/]*)/agent-transcripts/(?:.*/)??(?:(?P<parent>[^/]+)/subagents/)?"
    r"(?P<name>[^./][^/]*)\.(?i:jsonl|txt)",
    re.DOTALL,
)
_BLOCK_STARTS = {"[Thinking]": "thinking", "[Tool call]": "tool_use", "[Tool result]": "tool_result"}
_BLOCK_FIELDS = {"text": "text", "thinking": "text", "tool_use": "input", "tool_result": "result"}


@dataclass(frozen=True)
class Transcript:
    tree: Tree
    path: str
    slug: str
    parent: str | None

    def messages(self) -> Iterator[Message]:
        with self.tree.open(self.path) as stream:
            yield from _messages(self._records(stream))

    def as_chat(self, tool: str, name: str, project: str | None, known: Chat | None) -> Chat | None:
        """The chat that is left when no database has rows for this transcript."""
        file = self.tree.files[self.path]
        store, fingerprint = self.tree.store(self.path), file.mark
        if known and (known.store, known.fingerprint) == (store, fingerprint):
            return replace(known, project=project or known.project)
        with self.tree.open(self.path) as stream:
            records = self._records(stream)
            tally = Tally.of(_messages(records))
        if not tally.ids:
            return None
        return Chat(
            tool=tool,
            id=name,
            store=store,
            outline=OutlineRef.to(Outline.of(tally.ids, tally=tally)),
            title=tally.first_prompt,
            project=project,
            updated=file.modified_ns // 1_000_000,
            prompts=tally.prompts,
            messages=len(tally.ids),
            parent=self.parent,
            relation="subagent" if self.parent else None,
            listed=False,
            place=f"{store.root}/{store.path}",
            remnant=True,
            damage=records.damage if isinstance(records, jsonl.Records) else None,
            fingerprint=fingerprint,
        )

    def _records(self, stream: BinaryIO) -> jsonl.Records | Iterator[Json]:
        return _text_records(stream) if self.path.lower().endswith(".txt") else jsonl.Records(stream)


def find_transcripts(view: View) -> dict[str, list[Transcript]]:
    """By file name without its extension, the fullest first."""
    found: dict[str, list[Transcript]] = {}
    for tree in view:
        for match in filter(None, map(_PATH.fullmatch, tree.under("projects"))):
            found.setdefault(match["name"], []).append(
                Transcript(tree, match[0], match["slug"], match["parent"])
            )
    for copies in found.values():
        copies.sort(key=lambda transcript: -transcript.tree.files[transcript.path].size)
    return found


def file_name(chat_id: str) -> str:
    return quote(chat_id, safe="!*'()", errors="replace").replace("%", "_")[:200]


def slug_of(project: str) -> str:
    """The name of a project's folder under `projects`, in lower case. It cannot be reversed."""
    return re.sub("[^A-Za-z0-9]+", "-", project).strip("-").lower()


def _messages(records: jsonl.Records | Iterator[Json]) -> Iterator[Message]:
    ids = ContentIds()
    for position, record in enumerate(records):
        content = value_at(record, "message", "content") or record.get("content")
        if message := read_model_message(record.get("role"), content, ""):
            # By words alone, since a resume rewrites the file and may spell its JSON differently.
            name = ids.next(message.role, message.text, *(call.name for call in message.tools))
            yield replace(message, id=name, slot=f"{position} {message.role}")


def _text_records(stream: BinaryIO) -> Iterator[Json]:
    """The old plain-text layout, as the records that the JSON layout would have."""
    role = ""
    blocks: list[tuple[str, str, list[str]]] = []
    for raw in jsonl.lines(stream):
        line = raw.decode("utf-8", "replace").rstrip()
        marker = next((start for start in _BLOCK_STARTS if line.startswith(start)), None)
        if line.lower() in ("user:", "assistant:"):
            yield _text_record(role, blocks)
            role, blocks = line[:-1], [("text", "", [])]
        elif marker and role.lower() == "assistant":
            kind, rest = _BLOCK_STARTS[marker], line.removeprefix(marker).strip()
            blocks.append((kind, "", [rest]) if kind == "thinking" else (kind, rest, []))
        elif blocks:
            if blocks[-1][0] != "text" and line[:1].strip():  # a block ends with its indentation
                blocks.append(("text", "", []))
            blocks[-1][2].append(line if blocks[-1][0] == "text" else line.strip())
    yield _text_record(role, blocks)


def _text_record(role: str, blocks: list[tuple[str, str, list[str]]]) -> Json:
    joined = ((kind, name, "\n".join(lines).strip()) for kind, name, lines in blocks)
    parts = [
        {"type": k, "name": name, _BLOCK_FIELDS[k]: text} for k, name, text in joined if text or k != "text"
    ]
    return {"role": role, "content": parts}
