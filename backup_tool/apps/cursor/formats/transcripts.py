"""Transcripts: lossy copies of chats that the editor and the CLI both write."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import BinaryIO
from urllib.parse import quote

from backup_tool.apps.cursor.formats.blobs import read_model_message, unknown_in
from backup_tool.model.chat import Chat
from backup_tool.model.message import ContentIds, Message, Tally
from backup_tool.model.places import names_in
from backup_tool.model.view import Tree, View
from backup_tool.system import jsonl
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import value_at
from backup_tool.toolkit.unread import is_known

_PATH = re.compile(
    r"projects/(?P<slug>[^./][^/]*)/agent-transcripts/(?:.*/)??(?:(?P<parent>[^/]+)/subagents/)?"
    r"(?P<name>[^./][^/]*)\.(?i:jsonl|txt)",
    re.DOTALL,
)
_BLOCK_STARTS = {"[Thinking]": "thinking", "[Tool call]": "tool_use", "[Tool result]": "tool_result"}
_BLOCK_FIELDS = {"text": "text", "thinking": "text", "tool_use": "input", "tool_result": "result"}


@dataclass(frozen=True)
class AgentTranscript:
    """One transcript file, in JSON Lines or in the older plain text."""

    tree: Tree
    path: str
    slug: str = ""
    """The name of its project's folder under `projects`."""
    parent: str | None = None

    def messages(self) -> Iterator[Message]:
        with self.tree.open(self.path) as stream:
            yield from _messages(self._records(stream))

    def as_remnant(self, name: str) -> Chat | None:
        """Return the chat that is left when no database has rows for it, or None if it has no messages."""
        with self.tree.open(self.path) as stream:
            records = self._records(stream)
            tally = Tally.of(filter(is_known, _messages(records)))
        if not tally.ids:
            return None
        return replace(
            self.tree.chat(self.path, name, tally),
            updated=self.tree.files[self.path].modified,
            parent=self.parent,
            relation="subagent" if self.parent else None,
            listed=False,
            place=f"{self.tree.root.key}/{self.path}",
            remnant=True,
            damage=records.damage if isinstance(records, jsonl.Records) else None,
        )

    def project_among(self, by_slug: Mapping[str, Collection[str]]) -> str | None:
        """Return the known project that its folder is named for, unless several have that name."""
        alike = by_slug.get(self.slug.lower(), ())
        exact = [project for project in alike if _folder_name(project) == self.slug] or alike
        return min(exact) if len({tuple(names_in(project.casefold())) for project in exact}) == 1 else None

    def path_in(self, project: str) -> str:
        """Return the path that it would have in another project."""
        return f"projects/{_folder_name(project)}" + self.path.removeprefix(f"projects/{self.slug}")

    def _records(self, stream: BinaryIO) -> jsonl.Records | Iterator[Json]:
        return _text_records(stream) if self.path.lower().endswith(".txt") else jsonl.Records(stream)


def find_transcripts(view: View) -> dict[str, list[AgentTranscript]]:
    """Return the transcripts by file name without its extension, the largest of each name first."""
    found: dict[str, list[AgentTranscript]] = {}
    for tree in view:
        for match in filter(None, map(_PATH.fullmatch, tree.under("projects"))):
            transcript = AgentTranscript(tree, match[0], match["slug"], match["parent"])
            found.setdefault(match["name"], []).append(transcript)
    for copies in found.values():
        copies.sort(key=lambda transcript: -transcript.tree.files[transcript.path].size)
    return found


def file_name(chat_id: str) -> str:
    """Return the name of a chat's transcript, without its extension."""
    return quote(chat_id, safe="!*'()", errors="replace").replace("%", "_")[:200]


def _folder_name(project: str) -> str:
    """Return the name of a project's folder under `projects`. Several projects can have the same one."""
    return re.sub("[^A-Za-z0-9]+", "-", project).strip("-")


@lru_cache(maxsize=1024)
def slug_of(project: str) -> str:
    """Return the folder's name in lower case, for comparing, as a drive's letter comes in either case."""
    return _folder_name(project).lower()


def _messages(records: jsonl.Records | Iterator[Json]) -> Iterator[Message]:
    ids = ContentIds()
    for position, record in enumerate(records):
        content = value_at(record, "message", "content") or record.get("content")
        if message := read_model_message(record.get("role"), content, ""):
            # The id is made from the words alone, since a resume may spell the JSON differently.
            name = ids.next(message.role, message.text, *(call.name for call in message.tools))
            yield replace(message, id=name, slot=f"{position} {message.role}")
        yield from unknown_in(record, content)


def _text_records(stream: BinaryIO) -> Iterator[Json]:
    """Read the old plain-text layout, and yield the records that the JSON layout would have."""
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
    parts = []
    for kind, name, lines in blocks:
        text = "\n".join(lines).strip()
        if text or kind != "text":
            parts.append({"type": kind, "name": name, _BLOCK_FIELDS[kind]: text})
    return {"role": role, "content": parts}
