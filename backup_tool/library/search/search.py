"""A search from start to end: choose the chats, update the index, rank the matches and cut the snippets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry
from backup_tool.library.filters import EntryFilter, as_limit
from backup_tool.library.library import Library
from backup_tool.library.search.index import SOURCES, Layer, Scope, SearchIndex, Source, with_index
from backup_tool.library.search.indexing import update_index
from backup_tool.library.search.query import Query
from backup_tool.library.search.ranking import Match, rank
from backup_tool.library.search.snippets import Snippet, cut_snippet
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

if TYPE_CHECKING:
    from backup_tool.library.search.meaning.ranking import Meaning

ROLES: dict[str, tuple[Source, ...]] = {
    "user": ("user",),
    "assistant": ("assistant", "thinking"),
    "system": ("system",),
    "tool": ("tool",),
}


@dataclass(frozen=True)
class Hit:
    """A chat, with the passage in it that matches best."""

    entry: Entry
    source: Source
    """Who spoke, or which of the chat's labels matched."""
    snippet: Snippet
    message: int | None
    """The message's number, from 1. None if a label matched."""
    time: int | None
    matches: int
    """How many passages have any of the words."""
    score: float
    loose: bool = False
    """Whether it lacks a word, or has those of a question only far apart."""
    missing: tuple[str, ...] = ()
    """The words that it lacks, or has only in another spelling."""
    by_meaning: bool = False
    """Whether the passage was found by its meaning, and so may have none of the words."""

    def to_json(self) -> Json:
        return self.entry.to_json() | {
            "snippet": self.snippet.text,
            "highlights": [list(span) for span in self.snippet.highlights],
            "role": next((role for role, sources in ROLES.items() if self.source in sources), None),
            "source": self.source,
            "message": self.message,
            "time": to_iso(self.time),
            "matches": self.matches,
            "score": self.score,
            "loose": self.loose,
            "missing": list(self.missing),
            "by_meaning": self.by_meaning,
        }


@dataclass(frozen=True)
class SearchRequest:
    """What to search for, in which chats, and in which parts of them."""

    query: Query
    filters: EntryFilter
    roles: Sequence[str]
    tool_output: bool
    limit: int | None
    redact: bool
    meaning: "Meaning | None"

    def __post_init__(self) -> None:
        for role in self.roles:
            if role not in ROLES:
                raise BadUsage(f"There is no role called `{role}`.", f"The roles are: {', '.join(ROLES)}.")

    @property
    def sources(self) -> Sequence[Source]:
        return [source for role in self.roles for source in ROLES[role]] or SOURCES

    @property
    def layers(self) -> Sequence[Layer]:
        if self.tool_output or "tool" in self.roles:
            return "about", "messages", "tools"
        return "about", "messages"


def search(library: Library, request: SearchRequest) -> list[Hit]:
    """Bring the index up to date for the chosen chats, and return those that match, the best first."""
    everything = library.entries()
    chosen = request.filters.among(everything)
    library.warn_if_no_repository(request.filters.lost)

    def work(index: SearchIndex) -> list[Hit]:
        update = request.meaning.update if request.meaning else update_index
        update(library, index, request.layers, chosen, everything)
        scope = Scope(request.layers, chosen, request.sources, request.filters.since, request.filters.until)
        with index.reading():
            ranked = rank(index, request.query, scope)
            if request.meaning:
                ranked = iter(request.meaning.rerank(index, request.query, scope, ranked))
            return [_hit(library, index, request, match) for match in islice(ranked, as_limit(request.limit))]

    return with_index(library.context, work)


def _hit(library: Library, index: SearchIndex, request: SearchRequest, match: Match) -> Hit:
    entry, (number, source, text, time) = match.entry, index.passage(match.passage)
    if request.redact:
        from backup_tool.library.search.redaction import redacted_passage  # slow to import
        from backup_tool.library.transcript import redacted

        entry, text = redacted(entry), redacted_passage(library, entry, number, source, text)
    snippet = cut_snippet(request.query, text, match.spellings)
    return Hit(
        entry,
        source,
        snippet,
        number or None,
        time,
        match.matches,
        match.score,
        match.loose,
        match.missing,
        match.by_meaning,
    )
