"""Ranks whole chats for a query.

A chat's score is its BM25 as one document, which says how much it is about the words, plus the score of its
best passage, which says whether they are used together. Chats that have every word come before the others.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backup_tool.library.entry import Entry
from backup_tool.library.search.index import (
    SOURCE_MASK,
    SOURCES,
    Document,
    Scope,
    SearchIndex,
    Source,
    document_of,
    number_of,
)
from backup_tool.library.search.query import Query, Term, any_of
from backup_tool.library.search.spellings import corrections, other_forms
from backup_tool.model.chat import ChatKey

# What a person wrote or chose says more about a chat than what a program put there.
_SOURCE_WEIGHTS: dict[Source, float] = {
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
_K1, _B = 1.2, 0.75  # BM25's usual constants
_IN_CHAT = [_SOURCE_WEIGHTS[source] for source in SOURCES]
_IN_PASSAGE = [math.sqrt(weight) for weight in _IN_CHAT]  # so that one word in a title does not beat two
# What each kind of clue counts, where a word counts 1.
_AS_TYPED, _CORRECTED, _IN_A_ROW = 0.3, 0.5, 0.3
_USUAL_PASSAGE, _CLOSE = 1000, 4000  # characters


class Match(NamedTuple):
    """A chat that matches, with the id of its best passage. `Hit` explains the other fields."""

    entry: Entry
    passage: int
    score: float
    matches: int = 1
    loose: bool = False
    missing: tuple[str, ...] = ()
    spellings: tuple[str, ...] = ()
    """The forms and corrections of the query's words, to highlight."""
    by_meaning: bool = False


@dataclass(frozen=True, eq=False)
class _Clue:
    """One way to match: a term as typed, in any form or corrected, or some of the query's words in a row."""

    term: Term
    weight: float
    passages: dict[int, list[int]]
    """The ids of the passages that match, by their document's id."""
    spellings: Sequence[str] = ()
    is_guess: bool = False


class _Chat:
    """Gathers what was found in one version of a chat."""

    def __init__(self, documents: dict[int, Document]) -> None:
        self.entry, self.documents = next(iter(documents.values())).entry, documents
        self.length = sum(document.size for document in documents.values())
        self.score, self.best = 0.0, 0
        self.found: defaultdict[Term, list[int]] = defaultdict(list)
        """The passages that have each term."""
        self.passage_scores: dict[int, float] = {}

    def add(self, term: Term, passages: list[int], score: float) -> float:
        """Note that these passages have a term, and raise the score of each. Return their weight."""
        self.found[term] += passages
        scores, weight = self.passage_scores, 0.0
        for passage in passages:
            scores[passage] = scores.get(passage, 0.0) + score
            weight += _IN_CHAT[passage & SOURCE_MASK]
        return weight

    def choose_best_passage(self) -> None:
        """Find the best passage, and add its score to the chat's."""
        most, sizes = 0.0, {key: document.sizes for key, document in self.documents.items()}
        for passage, score in self.passage_scores.items():
            if (score := score * _IN_PASSAGE[passage & SOURCE_MASK]) > most:
                own, number = sizes[document_of(passage)], number_of(passage)
                if number < len(own) and own[number] > _USUAL_PASSAGE:
                    score *= _saturated(1, own[number] / _USUAL_PASSAGE)
                if score > most:
                    self.best, most = passage, score
        self.score += most

    def has_close_together(self, terms: Sequence[Term]) -> bool:
        """Say whether one short stretch of messages has all the terms that the title and labels lack."""
        places = [{number_of(passage) for passage in self.found[term]} for term in terms]
        places = [numbers for numbers in places if 0 not in numbers]
        sizes = next((each.sizes for each in self.documents.values() if each.layer == "messages"), ())
        latest: dict[int, int] = {}
        for number, term in sorted((n, term) for term, numbers in enumerate(places) for n in numbers):
            latest[term] = number
            if len(latest) == len(places) and sum(sizes[min(latest.values()) : number + 1]) <= _CLOSE:
                return True
        return not places


def rank(index: SearchIndex, query: Query, scope: Scope) -> Iterator[Match]:
    """Yield each matching chat once, the best first and, of equal ones, the newest."""
    documents = index.documents(scope.layers, scope.entries)

    def find(expression: str) -> dict[int, list[int]]:
        return {key: found for key, found in index.find(expression, scope).items() if key in documents}

    clues = [clue for term in query.terms for clue in _clues(index, scope, term, find)]
    clues += (_Clue(run, _IN_A_ROW, find(run.expression)) for run in query.runs)
    guessed = {clue.term for clue in clues if clue.is_guess}
    spellings = tuple(spelling for clue in clues for spelling in clue.spellings)
    chats, given = _scored(clues, documents), set[ChatKey]()
    shown = {chat.entry.chat.key: chat for chat in chats if not chat.entry.shown_from}
    for chat, has_all in _in_order(query, chats):
        key = chat.entry.chat.key
        # The version that `show` gives stands for any other in which no more was found.
        is_covered = key in shown and shown[key].found.keys() >= chat.found.keys()
        versions = [shown[key], chat] if is_covered else [chat]
        passing = (each for each in versions if not query.needs_checking or _check(index, query, each))
        if key in given or not (version := next(passing, None)):
            continue
        given.add(key)
        missing = tuple(term.text for term in query.terms if term in guessed or term not in version.found)
        count, loose = len(version.passage_scores), bool(missing) or not has_all
        yield Match(version.entry, version.best, chat.score, count, loose, missing, spellings)


def _clues(
    index: SearchIndex, scope: Scope, term: Term, find: Callable[[str], dict[int, list[int]]]
) -> list[_Clue]:
    """Look a term up. It is taken for a typo only if no chat has it in any form."""
    as_typed = find(term.expression)
    if not term.word:
        return [_Clue(term, 1, as_typed)]
    forms = other_forms(index, scope.layers, term.word)
    needs_own_clue = forms and not _finds_nearly_the_same(index, scope, term.word, forms)
    if needs_own_clue and (in_any_form := find(any_of(forms))):
        return [_Clue(term, _AS_TYPED, as_typed), _Clue(term, 1 - _AS_TYPED, in_any_form, forms)]
    if as_typed or not (guesses := corrections(index, scope.layers, term.word)):
        return [_Clue(term, 1, as_typed)]
    return [_Clue(term, _CORRECTED, find(any_of(guesses)), guesses, is_guess=True)]


def _finds_nearly_the_same(index: SearchIndex, scope: Scope, word: str, forms: Sequence[str]) -> bool:
    """Say whether a word's forms are most of what it finds as a prefix. One clue then does for both."""
    if not all(form.startswith(word) for form in forms):
        return False
    uses = index.words_from(scope.layers, word)
    return sum(uses[form] for form in forms) > 0.9 * uses.total()


def _scored(clues: Sequence[_Clue], documents: Mapping[int, Document]) -> list[_Chat]:
    """Return a score for each version of a chat in which a clue was found."""
    by_name = defaultdict[str, dict[int, Document]](dict)
    for key, document in documents.items():
        by_name[document.entry.name][key] = document
    matched = set[int]().union(*(clue.passages for clue in clues))
    found = [_Chat(own) for own in by_name.values() if not matched.isdisjoint(own)]
    chats = {key: chat for chat in found for key in chat.documents}
    usual_length = sum(document.size for document in documents.values()) / (len(by_name) or 1) or 1
    all_passages = sum(document.passages for document in documents.values())
    for clue in clues:
        # Among long chats, nearly all have any given word, so passages need a rarity of their own.
        in_passage = clue.weight * _rarity(_count(clue.passages), all_passages)
        uses: defaultdict[_Chat, float] = defaultdict(float)
        for key, passages in clue.passages.items():
            uses[chats[key]] += chats[key].add(clue.term, passages, in_passage)
        in_chat = clue.weight * _rarity(len(uses), len(by_name))
        for chat, weight in uses.items():
            chat.score += in_chat * _saturated(weight, chat.length / usual_length)
    for chat in found:
        chat.choose_best_passage()
    return found


def _in_order(query: Query, chats: Sequence[_Chat]) -> Iterator[tuple[_Chat, bool]]:
    """Yield the chats that have every word, and then the looser ones, each with which of the two it is."""
    wanted, required = set(query.terms), {term for term in query.terms if term.is_required}
    telling = {term for term in query.terms if not term.is_filler}
    chats = [chat for chat in chats if chat.found.keys() >= required and chat.found.keys() & telling]
    loose: list[_Chat] = []
    for chat in sorted(chats, key=lambda chat: (-chat.score, -chat.entry.time)):
        has_all = chat.found.keys() >= wanted
        # A long chat has all the words of many a question, somewhere. That must not bury a better one.
        if has_all and loose and query.is_question:
            has_as_typed = bool(query.runs) and chat.found.keys() >= set(query.runs)
            has_all = has_as_typed or chat.has_close_together(query.terms)
        if has_all:
            yield chat, True
        else:
            loose.append(chat)
    yield from ((chat, False) for chat in loose)


def _check(index: SearchIndex, query: Query, chat: _Chat) -> bool:
    """Keep only the passages whose text has a term just as it was typed. Say whether every term is left."""
    found = {term: set(passages) for term, passages in chat.found.items()}
    kept: dict[int, list[Term]] = {}
    for passage in sorted(chat.passage_scores):
        if terms := [term for term in query.terms_in(index.passage(passage).text) if passage in found[term]]:
            kept[passage] = terms
    chat.passage_scores = {passage: chat.passage_scores[passage] for passage in kept}
    chat.best = max(kept, key=lambda passage: (len(kept[passage]), passage == chat.best), default=0)
    return {term for terms in kept.values() for term in terms} == set(query.terms)


def _count(passages: Mapping[int, Sequence[int]]) -> int:
    return sum(map(len, passages.values()))


def _rarity(having: int, among: int) -> float:
    return math.log(1 + (max(0, among - having) + 0.5) / (having + 0.5))


def _saturated(uses: float, relative_length: float) -> float:
    """Weigh a word's uses as BM25 does: repeats add less and less, and a long text needs more of them."""
    return uses * (_K1 + 1) / (uses + _K1 * (1 - _B + _B * relative_length))
