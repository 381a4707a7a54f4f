"""Finds similar chats and suggests tags, from how often each word is in the index."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from backup_tool.library.entry import Entry, in_order
from backup_tool.library.filters import EntryFilter, as_limit
from backup_tool.library.library import Library
from backup_tool.library.search import words
from backup_tool.library.search.index import SearchIndex, with_index
from backup_tool.library.search.indexing import update_index
from backup_tool.system.jsontext import Json
from backup_tool.system.secret_scanner import TEXT_MASK, redact, redact_title

if TYPE_CHECKING:
    from backup_tool.library.search.meaning.ranking import Meaning

_CANDIDATES, _KEYWORDS, _NEIGHBOURS, _SHOWN_WORDS = 150, 30, 10, 5
_WORDS_REMEMBERED = 500  # the common ones, which are slow to count and come up in every chat
_START_OF_PASSAGE = 4000  # what follows is mostly pasted, and slow to read
_SOURCE_WEIGHTS = {"title": 3, "user": 2, "assistant": 1}
# A large index would rank these low by itself, but a new user's index is too small for that.
_COMMON = """
don done get help let like make may need new now okay one see sure thank thanks try use used using want way
yes
"""
_FILLER = words.FILLER.union(_COMMON.split())


@dataclass(frozen=True)
class Similar:
    """A chat that is like another one, with the keywords that they share."""

    entry: Entry
    score: float
    """From 0 to 1: how much of the other chat's keywords this one has, or the mean of that and
    their nearness in meaning, each as a share of the best chat's."""
    words: tuple[str, ...]

    def to_json(self) -> Json:
        return self.entry.to_json() | {"score": round(self.score, 3), "words": list(self.words)}


@dataclass(frozen=True)
class Suggestion:
    """The tags that are suggested for one chat."""

    entry: Entry
    tags: tuple[str, ...]
    """The user's own tags on related chats first, then the chat's keywords or its cluster's topic."""

    def to_json(self) -> Json:
        return self.entry.to_json() | {"suggested": list(self.tags)}


@dataclass(frozen=True)
class _Keyword:
    word: str
    weight: float
    counts: dict[str, int]
    """How many passages have the word, by each chat's `name`."""


def similar(
    library: Library, entry: Entry, filters: EntryFilter, limit: int | None, meaning: "Meaning | None"
) -> list[Similar]:
    def work(index: SearchIndex) -> list[Similar]:
        others = [e for e in filters.among(library.entries()) if not e.shown_from and e.name != entry.name]
        wanted = {each.name: each for each in others}
        counts = _word_counts(library, index, meaning, [entry, *in_order(others, "newest")])
        found = counts.neighbours(entry, counts.keywords(entry))
        found = [neighbour for neighbour in found if neighbour.entry.name in wanted]
        if meaning:
            from backup_tool.library.search.meaning.ranking import fuse

            by_words = {each.entry.name: each.score for each in found}
            shared = {each.entry.name: each.words for each in found}
            scores = fuse(by_words, meaning.like(index, entry, wanted.values()))
            found = [Similar(wanted[name], score, shared.get(name, ())) for name, score in scores.items()]
        return found[: as_limit(limit)]

    return with_index(library.context, work)


def suggest_tags(
    library: Library, entries: Sequence[Entry], limit: int, meaning: "Meaning | None"
) -> list[Suggestion]:
    def work(index: SearchIndex) -> list[Suggestion]:
        counts = _word_counts(library, index, meaning, entries)
        if meaning:
            from backup_tool.library.search.meaning.tags import propose_tags

            chats, vectors = meaning.of_chats(index, counts.chats)
            with library.context.progress.stage("Finding topics"):
                tags = propose_tags(meaning.model, chats, vectors, entries, counts.weights)
        else:
            chosen = library.in_reading_order(entries, "Finding keywords")
            tags = {entry.name: counts.tags_for(entry) for entry in chosen}
        return [Suggestion(entry, tuple(tags.get(entry.name, [])[: as_limit(limit)])) for entry in entries]

    return with_index(library.context, work)


def _word_counts(
    library: Library, index: SearchIndex, meaning: "Meaning | None", first: Sequence[Entry]
) -> "_WordCounts":
    everything = library.entries()
    if meaning:
        meaning.update(library, index, ["about", "messages"], everything, everything, first)
    else:
        update_index(library, index, ["about", "messages"], everything, everything)
    return _WordCounts(index, everything, set(library.labels.all_tags()))


class _WordCounts:
    """Weighs a chat's words against those of all chats, as TF-IDF does."""

    def __init__(self, index: SearchIndex, everything: Sequence[Entry], tags_in_use: set[str]) -> None:
        self._index, self._tags_in_use = index, tags_in_use
        self._entries = {entry.name: entry for entry in everything if not entry.shown_from}
        self._count = lru_cache(_WORDS_REMEMBERED)(index.counter(self._entries.values()))
        self._usual_length = sum(e.chat.messages for e in everything) / (len(everything) or 1) or 1

    @property
    def chats(self) -> list[Entry]:
        """Each chat once, in its main version."""
        return list(self._entries.values())

    def weights(self, entry: Entry) -> dict[str, float]:
        return {keyword.word: keyword.weight for keyword in self.keywords(entry)}

    def keywords(self, entry: Entry) -> list[_Keyword]:
        """Return the words that are frequent in this chat and rare in others, the best first."""
        title = redact_title(entry.chat.title)
        uses = Counter(dict.fromkeys(_terms(title), _SOURCE_WEIGHTS["title"]))
        as_written = _spellings(title)
        for passage in self._index.passages_of(entry):
            if weight := _SOURCE_WEIGHTS.get(passage.source):
                text = passage.text[:_START_OF_PASSAGE]
                as_written |= _spellings(text)
                uses.update(dict.fromkeys(_terms(text), weight))
        found = []
        for word, count in uses.most_common(_CANDIDATES):
            counts = self._count(word)
            rarity = math.log((len(self._entries) + 1) / (len(counts) or 1))
            shown = unicodedata.normalize("NFC", as_written.get(word, word).replace(" ", ""))
            found.append(_Keyword(shown, (1 + math.log(count)) * rarity, counts))
        return sorted(found, key=lambda keyword: -keyword.weight)

    def neighbours(self, entry: Entry, keywords: list[_Keyword]) -> list[Similar]:
        shared = [each for each in keywords if each.counts.keys() - {entry.name}][:_KEYWORDS]
        whole = sum(each.weight for each in keywords[:_KEYWORDS])
        scores, common = defaultdict[str, float](float), defaultdict[str, list[str]](list)
        for each in shared:
            for name, count in each.counts.items():
                # As in BM25: repeats add less and less, and a long chat needs more of them.
                length = self._entries[name].chat.messages / self._usual_length
                scores[name] += each.weight * count / (count + 0.25 + 0.75 * length) / whole
                common[name].append(each.word)
        ranked = sorted(scores.keys() - {entry.name}, key=lambda name: (-scores[name], name))
        return [
            Similar(self._entries[name], scores[name], tuple(common[name][:_SHOWN_WORDS])) for name in ranked
        ]

    def tags_for(self, entry: Entry) -> list[str]:
        keywords, votes = self.keywords(entry), defaultdict[str, float](float)
        neighbours = self.neighbours(entry, keywords)[:_NEIGHBOURS]
        for neighbour in (each for each in neighbours if 2 * each.score >= neighbours[0].score):
            for tag in neighbour.entry.tags:
                votes[tag] += neighbour.score
        own = [each.word for each in keywords if each.word in self._tags_in_use]
        # A tag is for grouping, so a word that other chats have too comes first.
        fresh = sorted(keywords[:_KEYWORDS], key=lambda each: len(each.counts) < 2)
        ranked = (
            *own,
            *sorted(votes, key=lambda tag: -votes[tag]),
            *(k.word for k in fresh if k.word.isalnum()),
        )
        return [tag for tag in dict.fromkeys(ranked) if tag not in entry.tags]


def _spellings(text: str) -> dict[str, str]:
    """Return the words that have accents, by their folded form in the index."""
    found = () if text.isascii() else re.findall(r"\w+", unicodedata.normalize("NFC", text))
    return {words.fold(word): word.lower() for word in found if not word.isascii()}


def _terms(text: str) -> list[str]:
    """Return the words worth counting. In a script without spaces, two signs in a row count as a word."""
    found = words.words(redact(text)[0].replace(TEXT_MASK, " "))
    plain = [word for word in found if 2 < len(word) <= 30 and word[0].isalpha() and word not in _FILLER]
    signs = [word if len(word) == 1 and word.isalpha() and word >= "\u30a0" else "" for word in found]
    pairs = [f"{a} {b}" for a, b in pairwise(signs) if a and b]
    return plain + pairs
