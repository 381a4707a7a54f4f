"""Ranks chats by how near they are in meaning to a query or to a chat, and fuses that with their words."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from backup_tool.engine.context import Context
from backup_tool.library.entry import Entry
from backup_tool.library.library import Library
from backup_tool.library.search.index import SOURCES, Layer, Scope, SearchIndex
from backup_tool.library.search.indexing import update_index
from backup_tool.library.search.meaning.embedding import update_vectors
from backup_tool.library.search.meaning.model import Model, Vectors
from backup_tool.library.search.meaning.store import VectorStore
from backup_tool.library.search.query import Query
from backup_tool.library.search.ranking import Match
from backup_tool.model.chat import ChatKey

_Key = TypeVar("_Key")
_SECONDS_FOR_WORDS, _SECONDS_IN_ALL = 44, 52  # from the start, so that an answer comes within a minute
_NEAREST = 100  # only so many chats get any score for their meaning
_UNRELATED = 0.2  # texts that have nothing to do with each other mostly have a lower cosine
_FEW_CHATS = 20  # among so few, even the farthest may be related
_LEAST_FOR_WORDS, _MOST_FOR_WORDS = 1 / 5, 2 / 3  # the least is for typos, which count as missing
_SHARE_OF_WHOLE_CHAT = 1 / 3  # one passage alone can be near by chance


class Meaning:
    """The model, with the time that one command may spend on indexing and embedding."""

    def __init__(self, context: Context, *, wait: bool) -> None:
        self._context, self._started = context, None if wait else time.monotonic()
        self.model = Model(context)

    def update(
        self,
        library: Library,
        index: SearchIndex,
        layers: Sequence[Layer],
        entries: Sequence[Entry],
        everything: Sequence[Entry],
        first: Sequence[Entry] = (),
    ) -> None:
        """Index and embed as far as time allows, `first` and then the newest chats, and say what is left."""
        places = {entry.name: place for place, entry in enumerate(first)}
        ordered = sorted(entries, key=lambda entry: (places.get(entry.name, len(first)), -entry.time))
        unread = update_index(library, index, layers, ordered, everything, self._after(_SECONDS_FOR_WORDS))
        left = update_vectors(self._context, index, self.model, ordered, self._after(_SECONDS_IN_ALL))
        if not (unread or left):
            return
        chats, titles = len(unread.union(each.name for each in left)), sum(d.layer == "about" for d in left)
        by_words = "Search by words does."
        if unread:
            by_words = f"{len(unread):,} of those were not searched by words either, except for their titles."
        self._context.progress.notice(
            f"Search by meaning does not yet cover all messages in {chats:,} of {len(entries):,} chats"
            f"{f', nor {titles:,} titles' if titles else ''}. {by_words} "
            "To finish, run `chatbak search --semantic --wait QUERY`."
        )

    def rerank(self, index: SearchIndex, query: Query, scope: Scope, ranked: Iterable[Match]) -> list[Match]:
        """Add the chats that mean what the query does, and order all anew."""
        by_words = {match.entry.chat.key: match for match in ranked}
        # Meaning cannot stand for a phrase.
        if not query.terms or any(term.is_required for term in query.terms):
            scope = replace(scope, entries=[match.entry for match in by_words.values()])
        nearest, found = self._nearest(index, query, scope), []
        # Some chat is always the best by words, but that says little if it lacks most of them.
        share_found = next((1 - len(match.missing) / len(query.terms) for match in by_words.values()), 0)
        weight = max(_MOST_FOR_WORDS * share_found, _LEAST_FOR_WORDS)
        for key, score in fuse(_scores(by_words), _scores(nearest), weight).items():
            match, near = by_words.get(key) or nearest[key], nearest.get(key)
            # A passage that has few of the words says less than one that means the same.
            if near and near.score > _UNRELATED and 2 * len(match.missing) > len(query.terms):
                match = match._replace(entry=near.entry, passage=near.passage, by_meaning=True)
            found.append(match._replace(score=score))
        # Many a chat has every word of a question, and the one that answers it may use others.
        return found if query.is_question else sorted(found, key=lambda match: match.loose)

    def like(self, index: SearchIndex, entry: Entry, others: Collection[Entry]) -> dict[str, float]:
        """Return the cosines of the other chats to this one, by their names."""
        entries, vectors = self.of_chats(index, others)
        return {
            other.name: float(score)
            for own in self.of_chats(index, [entry])[1]
            for other, score in zip(entries, vectors @ own, strict=True)
        }

    def of_chats(self, index: SearchIndex, entries: Collection[Entry]) -> tuple[list[Entry], Vectors]:
        """Return the chats that have vectors, and for each a row with the mean of them."""
        scope = Scope(["about", "messages"], entries, SOURCES, None, None)
        found, rows = list[Entry](), list[Vectors]()
        with index.reading():
            for batch in VectorStore(index, self.model).read(scope):
                found += batch.entries
                rows += list(batch.means())
        return found, np.array(rows, np.float32).reshape(len(rows), self.model.size)

    def _after(self, seconds: float) -> float | None:
        return None if self._started is None else self._started + seconds

    def _nearest(self, index: SearchIndex, query: Query, scope: Scope) -> dict[ChatKey, Match]:
        """Return each chat in its nearest version, with its nearest passage and a cosine."""
        wanted, missing, found = self.model.embed(query.text), tuple(term.text for term in query.terms), []
        for batch in VectorStore(index, self.model).read(scope):
            scores, wholes = (np.vecdot(each, wanted).tolist() for each in (batch.vectors, batch.means()))
            for entry, rows, whole in zip(batch.entries, batch.rows_of_chats(), wholes, strict=True):
                best = max(scores[rows])
                passage = batch.passages[scores.index(best, rows.start)]
                score = best + _SHARE_OF_WHOLE_CHAT * (whole - best)
                found.append(Match(entry, passage, score, 0, loose=True, missing=missing))
        found.sort(key=lambda match: (match.score, not match.entry.shown_from))  # the last one is kept
        return {match.entry.chat.key: match for match in found}


def fuse(
    by_words: Mapping[_Key, float], cosines: Mapping[_Key, float], weight_of_words: float = 0.5
) -> dict[_Key, float]:
    """Return a weighted mean of each chat's two scores, each scaled from 0 to 1, the best chat first.

    Unlike a fusion of ranks, this keeps how far a clear winner is ahead of the rest.
    """
    nearest = sorted(cosines, key=lambda key: -cosines[key])[:_NEAREST]
    fused = dict.fromkeys([*by_words, *(key for key in nearest if cosines[key] > _UNRELATED)], 0.0)
    farthest = cosines[nearest[-1]] if len(nearest) > _FEW_CHATS else 0.0
    for scores, least, weight in ((by_words, 0.0, weight_of_words), (cosines, farthest, 1 - weight_of_words)):
        span = max(max(scores.values(), default=0.0) - least, 1e-9)
        for key in fused:
            fused[key] += weight * max(scores.get(key, least) - least, 0.0) / span
    return dict(sorted(fused.items(), key=lambda item: -item[1]))


def _scores(matches: Mapping[ChatKey, Match]) -> dict[ChatKey, float]:
    return {key: match.score for key, match in matches.items()}
