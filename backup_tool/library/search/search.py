"""A search from start to end: choose the chats, update the index, rank the matches and cut the snippets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry
from backup_tool.library.filters import EntryFilter, as_limit
from backup_tool.library.library import Library
from backup_tool.library.search.index import (
    SOURCES,
    Layer,
    PassageMatch,
    Scope,
    SearchIndex,
    Source,
    with_index,
)
from backup_tool.library.search.indexing import update_index
from backup_tool.library.search.query import Query, Snippet
from backup_tool.library.transcript import redacted
from backup_tool.model.chat import ChatKey
from backup_tool.system.jsontext import Json
from backup_tool.system.secret_scanner import TEXT_MASK, find_secrets, redact
from backup_tool.system.times import to_iso

ROLES: dict[str, tuple[Source, ...]] = {
    "user": ("user",),
    "assistant": ("assistant", "thinking"),
    "system": ("system",),
    "tool": ("tool",),
}
# What a person wrote or chose says more about a chat than what a program put there.
_WEIGHTS: dict[Source, float] = {
    "nickname": 3.0,
    "title": 2.0,
    "tag": 2.0,
    "user": 1.2,
    "assistant": 1.0,
    "thinking": 0.8,
    "tool": 0.6,
    "project": 0.5,
    "system": 0.4,
}
_BONUS_FOR_REPEATS = 0.1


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
    score: float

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
        update_index(library, index, request.layers, chosen, everything)
        with index.reading():
            ranked = _rank(index, request, chosen)
            return list(islice(_hits(library, index, request, ranked), as_limit(request.limit)))

    return with_index(library.context, work)


def _rank(index: SearchIndex, request: SearchRequest, entries: Sequence[Entry]) -> list[list[PassageMatch]]:
    """Return each matching chat's passages, the best chat first and, of equal ones, the newest."""
    query, filters = request.query, request.filters
    if query.is_empty:
        return []
    found: defaultdict[ChatKey, list[PassageMatch]] = defaultdict(list)
    for layer in request.layers:
        scope = Scope(layer, entries, request.sources, filters.since, filters.until)
        for match in index.find(query.expression, scope, every=query.needs_checking):
            found[match.entry.chat.key].append(match)
    return sorted(found.values(), key=lambda matches: (-_score(matches), -matches[0].entry.time))


def _weighted_score(match: PassageMatch) -> float:
    return match.score * _WEIGHTS[match.source]


def _score(matches: Sequence[PassageMatch]) -> float:
    repeats = sum(match.passages for match in matches)
    return max(map(_weighted_score, matches)) * (1 + _BONUS_FOR_REPEATS * math.log(repeats))


def _hits(
    library: Library, index: SearchIndex, request: SearchRequest, ranked: Iterable[list[PassageMatch]]
) -> Iterator[Hit]:
    """Yield each chat with a snippet of its best passage. Chats past the limit are never reached."""
    query = request.query
    for matches in ranked:
        if query.needs_checking:
            matches = [match for match in matches if query.matches(index.passage(match.passage).text)]
        if matches:
            # Of two equal passages, take the one in the version that `show` gives.
            best = max(matches, key=lambda m: (_weighted_score(m), not m.entry.shown_from, -m.passage))
            number, source, text, time = index.passage(best.passage)
            entry = best.entry
            if request.redact:
                entry, text = redacted(entry), _redacted_passage(library, entry, number, source, text)
            snippet = query.snippet(text)
            count = sum(match.passages for match in matches if match.entry is best.entry)
            yield Hit(entry, source, snippet, number or None, time, count, _score(matches))


def _redacted_passage(library: Library, entry: Entry, number: int, source: Source, text: str) -> str:
    if source == "title":
        return redacted(entry).chat.title
    text = redact(text)[0]
    if source == "tool":
        # The index has a tool call's values without their names, and only a name may mark a secret.
        for message in islice(library.messages(entry), number - 1, number):
            calls = "\n".join(f"{call.input}\n{call.output}" for call in message.tools)
            for match in find_secrets(calls.encode("utf-8", "replace")):
                text = text.replace(match.value.decode("utf-8", "replace"), TEXT_MASK)
    return text
