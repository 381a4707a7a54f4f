"""Finds Claude Code's transcripts, which are at `projects/<folder>/<id>.jsonl`.

Claude Desktop gives each agent session (Cowork) a folder `local_<id>`, with a `.claude` of its own.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from backup_tool.model.view import Tree, View, is_within

AGENT_SESSIONS = "local-agent-mode-sessions"
TRANSCRIPT_PATH = re.compile(
    rf"(?:(?P<session>{AGENT_SESSIONS}/[^/]+/[^/]+/(?:agent/)?local_[^/]+)/\.claude/)?"
    r"(?P<folder>projects/[^/]+)/(?:(?P<parent>[^/]+)/subagents/(?:.+/)?)?"
    r"(?!journal\.jsonl)"  # a workflow lists its subagents' results there
    r"(?P<id>[^./][^/]*)\.jsonl",
    re.DOTALL,
)


@dataclass(frozen=True)
class TranscriptFile:
    """The path of one transcript, taken apart. The file need not exist."""

    tree: Tree
    path: str
    id: str
    """The file's name decides the chat's id."""
    folder: str
    """The folder for its project, as a path below the root."""
    parent: str | None
    """For a subagent, the id of the chat in whose side folder it is."""
    session: str | None
    """The folder of the Claude Desktop agent session that it belongs to."""

    @property
    def exists(self) -> bool:
        return self.path in self.tree.files

    @property
    def is_subagent(self) -> bool:
        return "/subagents/" in self.path or self.id.startswith("agent-")

    @property
    def config(self) -> str:
        """The prefix of its `projects/`, `plans/` and the like."""
        return f"{self.session}/.claude/" if self.session else ""

    @property
    def side_folder(self) -> str:
        """The folder with the chat's subagents and large tool results."""
        return self.path.removesuffix(".jsonl")

    @property
    def meta_path(self) -> str:
        return f"{self.side_folder}.meta.json"

    def plan_path(self, name: str) -> str:
        return f"{self.config}plans/{name}.md"

    def beside(self, other: Self) -> Self:
        """Return the place that this transcript would have in the other's project folder."""
        return replace(other, path=self.moved(self.path, other), id=self.id, parent=self.parent)

    def as_copy(self, new_id: str) -> Self:
        """Return the place for a copy. That of an agent session gets a new session, for Desktop to list."""
        path = f"{self.path.rpartition('/')[0]}/{new_id}.jsonl"
        if not self.session:
            return replace(self, path=path, id=new_id)
        session = f"{self.session.rpartition('/')[0]}/local_{new_id}"
        path, folder = (session + each.removeprefix(self.session) for each in (path, self.folder))
        return replace(self, path=path, id=new_id, folder=folder, session=session)

    def moved(self, path: str, other: Self) -> str:
        """Return where one of this chat's files belongs if the chat is in the other's project folder."""
        if is_within(path, self.folder):
            return other.folder + path.removeprefix(self.folder)
        if self.session and other.session:
            return other.session + path.removeprefix(self.session)
        return other.config + path.removeprefix(self.config)


def transcripts_in(tree: Tree) -> Iterator[TranscriptFile]:
    for path in (*tree.under("projects"), *tree.under(AGENT_SESSIONS)):
        if name := TRANSCRIPT_PATH.fullmatch(path):
            folder = path[: name.end("folder")]
            yield TranscriptFile(tree, path, name["id"], folder, name["parent"], name["session"])


def transcripts_by_id(view: View) -> dict[str, list[TranscriptFile]]:
    """Group the transcripts. An id has several if its file was copied to another project's folder."""
    groups = defaultdict(list)
    for tree in view:
        for place in transcripts_in(tree):
            groups[place.id].append(place)
    return dict(groups)
