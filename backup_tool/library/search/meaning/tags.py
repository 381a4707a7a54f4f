"""Proposes tags by meaning: the user's own where they fit, and a topic for each cluster of other chats."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from backup_tool.library.entry import Entry
from backup_tool.library.search.meaning.model import Model, Vectors, normalised

_ALIKE = 0.3
_EXAMPLES, _SMALLEST_CLUSTER, _CHATS_TO_NAME_BY, _NAMES_TO_TRY = 3, 3, 8, 15
_FEW_CHATS = 10

Keywords = Callable[[Entry], Mapping[str, float]]


def propose_tags(
    model: Model, chats: Sequence[Entry], vectors: Vectors, chosen: Sequence[Entry], keywords: Keywords
) -> dict[str, list[str]]:
    """Return tags for chosen chats by name, the best first. `vectors` has a row for each of `chats`."""
    # All of a user's chats resemble each other, so their mean is taken away. The mean of a few counts less.
    distinct = normalised(vectors - vectors.sum(axis=0) / (len(chats) + _FEW_CHATS))
    names, members = {entry.name for entry in chosen}, defaultdict[str, list[int]](list)
    for row, chat in enumerate(chats):
        for tag in chat.tags:
            members[tag].append(row)
    proposed = defaultdict[str, list[str]](list)
    for _, row, tag in sorted(_fitting_tags(distinct, members), reverse=True):
        if chats[row].name in names and tag not in chats[row].tags:
            proposed[chats[row].name].append(tag)
    untagged = [row for row, chat in enumerate(chats) if not chat.tags and chat.name not in proposed]
    for cluster in _clusters(distinct[untagged]):
        rows = [untagged[place] for place in cluster]
        if asked := [chats[row].name for row in rows if chats[row].name in names]:
            words = [keywords(chats[row]) for row in rows[:_CHATS_TO_NAME_BY]]
            if topic := _topic(model, words, vectors[rows].sum(axis=0)):
                proposed.update({name: [topic] for name in asked})
    return proposed


def _fitting_tags(vectors: Vectors, members: Mapping[str, list[int]]) -> Iterator[tuple[float, int, str]]:
    """Yield a score, a row and a tag wherever a chat is like the nearest few that have the tag."""
    for tag, rows in members.items():
        # Of many chats some are near by chance, so more must be. The mean of several need not be as high.
        examples, nearest = vectors[rows], max(_EXAMPLES, len(rows) // 4)
        enough = _ALIKE / math.sqrt(min(len(rows), _EXAMPLES))
        for row, vector in enumerate(vectors):
            if (score := float(np.sort(examples @ vector)[-nearest:].mean())) > enough:
                yield score, row, tag


def _clusters(vectors: Vectors) -> Iterator[list[int]]:
    """Yield groups of rows. The row with the most neighbours takes them, the nearest first, and so on."""
    neighbours = [np.count_nonzero(vectors @ vector > _ALIKE) for vector in vectors]
    is_free = np.ones(len(vectors), bool)
    for centre in np.argsort(neighbours, kind="stable")[::-1]:
        if is_free[centre]:
            scores = vectors @ vectors[centre]
            rows = np.flatnonzero(is_free & (scores > _ALIKE))
            if len(rows) >= _SMALLEST_CLUSTER:
                is_free[rows] = False
                yield rows[np.argsort(-scores[rows])].tolist()


def _topic(model: Model, keywords: Sequence[Mapping[str, float]], centre: Vectors) -> str | None:
    """Choose, of the keywords that a cluster's chats share, the one that is nearest to them in meaning."""
    counts = Counter(word for words in keywords for word in words)
    shared = [word for word, count in counts.items() if count > 1 and word.isalnum()]
    shared.sort(key=lambda word: -sum(words.get(word, 0) for words in keywords))
    return max(shared[:_NAMES_TO_TRY], key=lambda word: float(model.embed(word) @ centre), default=None)
