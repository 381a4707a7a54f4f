"""Turns what a user typed into terms to look up, and marks their matches. Any text is a valid query."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from backup_tool.library.search import words
from backup_tool.system.plaintext import printable

_PIECE = re.compile(r'["“„](?P<phrase>[^"“”]+)["”“]|\S+')
_CONTRACTION = re.compile(r"(?<=[^\W\d_])['\u2019](?:s|d|m|ll|re|ve)\b|\b[a-z]+n['\u2019]t\b", re.IGNORECASE)
_SHORTEST_PREFIX, _SHORTEST_QUESTION = 3, 4
_MOST_TERMS = 200
_BEFORE, _WIDTH, _PART = 60, 200, 20_000

Span = tuple[int, int]


@dataclass(frozen=True)
class Snippet:
    """The part of a passage around its match, with the spans to highlight."""

    text: str
    """One line, with no control characters and no markup."""
    highlights: tuple[Span, ...] = ()

    def pieces(self) -> list[tuple[str, bool]]:
        """Split the text into runs, each with whether it is a match."""
        cuts = [0, *(place for span in self.highlights for place in span), len(self.text)]
        return [(self.text[cuts[i] : cuts[i + 1]], i % 2 == 1) for i in range(len(cuts) - 1)]


class Term(NamedTuple):
    """A word, the start of one, or a phrase."""

    text: str
    expression: str
    """For FTS5. It is empty if there is only punctuation, which the index does not hold."""
    is_required: bool = False
    word: str = ""
    """The plain word that it is, if other forms and spellings may stand for it."""


class Query:
    """The terms to look for. A hit needs every quoted phrase, and every term if case counts."""

    def __init__(self, text: str, *, case_sensitive: bool = False) -> None:
        self.text, self._keep_case = text, case_sensitive
        pieces = [(m["phrase"] or m[0], bool(m["phrase"])) for m in _PIECE.finditer(text)][:_MOST_TERMS]
        worded = [(piece, quoted) for piece, quoted in pieces if words.words(piece)]
        telling = [self._telling_term(piece, quoted) for piece, quoted in worded]
        terms = [term for term in telling if term]
        if not terms:  # there is only filler, or only punctuation
            terms = [Term(piece, _expression(piece, False), True) for piece, _ in worded or pieces]
        self.terms = list({term.expression or term.text: term for term in terms}.values())
        self.is_question = len(worded) >= _SHORTEST_QUESTION
        self.runs: list[Term] = []
        """Words in a row as they were typed, which rank a chat higher: all of them, and then each pair."""
        self._whole = None
        if len(worded) > 1:
            whole = " ".join(piece for piece, _ in worded)
            pairs = [f"{first.text} {second.text}" for first, second in pairwise(telling) if first and second]
            runs = [run for run in dict.fromkeys([whole, *pairs]) if not words.languages(run)]
            self.runs = [Term(run, _phrase(run)) for run in runs]
            self._whole = re.compile(self._pattern(whole))
        self._patterns = [re.compile(self._pattern(term.text)) for term in self.terms]

    @property
    def needs_checking(self) -> bool:
        """Whether the index finds too much, so that each passage must be checked with `terms_in`."""
        return self._keep_case or not all(term.expression for term in self.terms)

    def terms_in(self, text: str) -> list[Term]:
        folded = self._fold(text)
        patterns = zip(self.terms, self._patterns, strict=True)
        return [term for term, pattern in patterns if pattern.search(folded)]

    def snippet(self, text: str, spellings: Sequence[str] = ()) -> Snippet:
        """Cut out the part around the terms, and around these other spellings of them."""
        patterns = self._patterns
        if spellings:
            others = "|".join(spelling.replace(" ", r"[\W_]+") for spelling in spellings)
            patterns = [*patterns, re.compile(rf"(?<![^\W_])(?:{others})(?![^\W_])")]
        text = printable(" ".join(self._best_part(text, patterns).split()))
        folded = self._fold(text)
        ends = None if text.isascii() else list(accumulate(len(self._fold(letter)) for letter in text))

        def place(match: re.Match[str]) -> Span:
            """Map a span of the folded text back to the original."""
            if ends is None:
                return match.span()
            last = bisect_left(ends, match.end())
            return bisect_right(ends, match.start()), bisect_right(ends, ends[last])  # with its accents

        found = [[m for m in pattern.finditer(folded) if m[0]] for pattern in patterns]
        spans = [_at_starts(text, [place(match) for match in matches]) for matches in found]
        if self._whole and (whole := self._whole.search(folded)):
            focus = place(whole)
        else:
            focus = min(filter(None, spans), key=len, default=[(0, 0)])[0]  # the rarest term
        start = max(0, min(focus[0] - _BEFORE, len(text) - _WIDTH))
        if start and (space := text.find(" ", start, start + _BEFORE // 3)) >= 0:
            start = space + 1  # begin at a word
        end = start + _WIDTH
        lead, trail = "…" if start else "", "…" if end < len(text) else ""
        shift = len(lead) - start
        inside = [(a + shift, min(b, end) + shift) for each in spans for a, b in each if start <= a < end]
        return Snippet(lead + text[start:end] + trail, _merged(inside))

    def _best_part(self, text: str, patterns: Sequence[re.Pattern[str]]) -> str:
        """Return the part of a long text with the most terms, as mapping matches back takes much memory."""
        if len(text) <= 2 * _PART:
            return text
        best, most = text, -1
        for start in range(0, len(text), _PART):
            part = text[start : start + 2 * _PART]
            folded = self._fold(part)
            if (found := sum(bool(pattern.search(folded)) for pattern in patterns)) > most:
                best, most = part, found
            if most == len(patterns):
                break
        return best

    def _telling_term(self, piece: str, quoted: bool) -> Term | None:
        """Return the term for a piece of the query, or None if it is filler."""
        if quoted or self._keep_case:
            return Term(piece, _expression(piece, quoted), is_required=True)
        piece = _CONTRACTION.sub("", piece).rstrip("?!.,;:")
        found = words.words(piece)
        if not found or piece.lstrip("(").rstrip(")").casefold() in words.FILLER:
            return None
        is_identifier = len(found) > 1 or _language(piece) or re.search("[a-z][A-Z]", piece)
        word = found[0] if found[0].isalpha() and not is_identifier else ""
        return Term(piece, _expression(piece, False), word=word)

    def _fold(self, text: str) -> str:
        return words.fold(text, keep_case=self._keep_case)

    def _pattern(self, piece: str) -> str:
        folded = self._fold(piece)
        if _language(piece) or not words.words(piece):
            return re.escape(folded.rstrip("?!.,;:") or folded)
        return r"[\W_]*".join(map(re.escape, words.words(piece, keep_case=self._keep_case)))


def any_of(spellings: Iterable[str]) -> str:
    """Return the FTS5 expression that matches any of these words or phrases."""
    return " OR ".join(map(_phrase, spellings))


def _expression(piece: str, exact: bool) -> str:
    if not words.words(piece):
        return ""
    if language := _language(piece):
        return f'"{language}"'
    is_prefix = not exact and len(words.words(piece)[-1]) >= _SHORTEST_PREFIX
    return f"{_phrase(piece)} *" if is_prefix else _phrase(piece)


def _language(piece: str) -> str | None:
    names = words.languages(piece)
    return names[0] if names and len(words.words(piece)) == 1 else None


def _phrase(text: str) -> str:
    """Return an FTS5 phrase. One of several words skips the column `hidden`, whose words are in no order."""
    found = words.words(text)
    column = "words : " if len(found) > 1 else ""
    return f'{column}"{" ".join(found)}"'


def _at_starts(text: str, spans: list[Span]) -> list[Span]:
    """Keep only the spans that start a word or a part of one, unless none does."""

    def is_start(place: int) -> bool:
        return not (text[place - 1 : place].isalpha() and text[place].islower())

    return [span for span in spans if is_start(span[0])] or spans


def _merged(spans: list[Span]) -> tuple[Span, ...]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return tuple(merged)
