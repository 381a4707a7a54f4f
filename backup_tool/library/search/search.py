"""Finding chats by their words."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry, cache_name
from backup_tool.library.library import Library
from backup_tool.library.search.index import (
    SOURCES,
    Index,
    Layer,
    Match,
    Scope,
    Source,
    index_file,
    with_index,
)
from backup_tool.library.search.query import Query, Snippet
from backup_tool.library.transcript import redacted
from backup_tool.library.where import Filters, as_limit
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
class Search:
    query: Query
    filters: Filters
    roles: Sequence[str] = ()
    tool_output: bool = False
    limit: int | None = None
    redact: bool = False

    @property
    def sources(self) -> Sequence[Source]:
        for role in (role for role in self.roles if role not in ROLES):
            raise BadUsage(f"There is no role called `{role}`.", f"The roles are: {', '.join(ROLES)}.")
        return [source for role in self.roles for source in ROLES[role]] or SOURCES

    @property
    def layers(self) -> Sequence[Layer]:
        return (
            ("about", "messages", "tools")
            if self.tool_output or "tool" in self.roles
            else ("about", "messages")
        )


def search(library: Library, request: Search) -> list[Hit]:
    filters, sources, everything = request.filters, request.sources, library.entries()
    chosen = filters.among(everything)
    library.mention_absent_repository(filters)

    def work(index: Index) -> list[Hit]:
        index.update(request.layers, chosen, everything)
        found: defaultdict[ChatKey, list[Match]] = defaultdict(list)
        with index.unchanging():
            for layer in () if request.query.is_empty else request.layers:
                scope = Scope(layer, chosen, sources, filters.since, filters.until)
                for match in index.find(request.query.expression, scope, every=request.query.needs_checking):
                    found[match.entry.chat.key].append(match)
            ranked = sorted(found.values(), key=lambda matches: (-_score(matches), -matches[0].entry.time))
            return list(islice(_hits(library, index, request, ranked), as_limit(request.limit)))

    return with_index(library, work)


def drop_forgotten(library: Library, keys: Iterable[ChatKey]) -> None:
    """Now, and not at the next search, as the user wants their text gone."""
    path = index_file(library).path
    if path.parent.exists():
        names = [name for key in keys for name in (cache_name(key), cache_name(key, "remainder"))]
        everything = library.entries()  # which rewrites the cached list
        library.shelf.drop(names)
        if path.exists():
            with_index(library, lambda index: index.drop(names))
            with_index(library, lambda index: index.update((), [], everything))  # for their old branches


def _weighed(match: Match) -> float:
    return match.score * _WEIGHTS[match.source]


def _score(matches: Sequence[Match]) -> float:
    repeats = sum(match.passages for match in matches)
    return max(map(_weighed, matches)) * (1 + _BONUS_FOR_REPEATS * math.log(repeats))


def _hits(library: Library, index: Index, request: Search, ranked: Iterable[list[Match]]) -> Iterator[Hit]:
    query = request.query
    for matches in ranked:
        if query.needs_checking:
            matches = [match for match in matches if query.matches(index.passage(match.passage).text)]
        if matches:
            # Of two equal passages, the one in the version that `show` gives.
            best = max(matches, key=lambda m: (_weighed(m), not m.entry.shown_from, -m.passage))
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
        # The index has a tool call's values without their names, and a name may be all that tells a secret.
        for message in islice(library.messages(entry), number - 1, number):
            calls = "\n".join(f"{call.input}\n{call.output}" for call in message.tools)
            for match in find_secrets(calls.encode("utf-8", "replace")):
                text = text.replace(match.value.decode("utf-8", "replace"), TEXT_MASK)
    return text
