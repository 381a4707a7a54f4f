"""Turns what a user typed into an FTS5 expression, and marks its matches. Any text is a valid query."""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate

from backup_tool.library.search import words
from backup_tool.system.plaintext import printable

_PIECE = re.compile(r'["“„](?P<phrase>[^"“”]+)["”“]|\S+')
_SHORTEST_PREFIX = 3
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


class Query:
    """Terms that must all be in one passage. A term is a word, the start of one, or a quoted phrase."""

    def __init__(self, text: str, *, case_sensitive: bool = False) -> None:
        self._keep_case = case_sensitive
        pieces = [(m["phrase"] or m[0], bool(m["phrase"])) for m in _PIECE.finditer(text)][:_MOST_TERMS]
        terms = [(piece, exact) for piece, exact in pieces if words.words(piece)]
        self.expression = " AND ".join(_expression(*term) for term in terms)
        """Empty if there is only punctuation, which the index does not hold."""
        self._whole = None
        if len(terms) > 1:  # these count twice, so the words as they were typed rank first
            as_typed = " ".join(piece for piece, _ in terms)
            if not words.languages(as_typed):
                self.expression = f"({self.expression}) OR {_phrase(as_typed)}"
            self._whole = re.compile(self._pattern(as_typed))
        self._patterns = [re.compile(self._pattern(piece)) for piece, _ in terms or pieces]

    @property
    def is_empty(self) -> bool:
        return not self._patterns

    @property
    def needs_checking(self) -> bool:
        """Whether the index finds too much, so that each passage must be checked with `matches`."""
        return self._keep_case or not self.expression

    def matches(self, text: str) -> bool:
        folded = self._fold(text)
        return all(pattern.search(folded) for pattern in self._patterns)

    def snippet(self, text: str) -> Snippet:
        text = printable(" ".join(self._best_part(text).split()))
        folded = self._fold(text)
        ends = None if text.isascii() else list(accumulate(len(self._fold(letter)) for letter in text))

        def place(match: re.Match[str]) -> Span:
            """Map a span of the folded text back to the original."""
            if ends is None:
                return match.span()
            last = bisect_left(ends, match.end())
            return bisect_right(ends, match.start()), bisect_right(ends, ends[last])  # with its accents

        found = [[m for m in pattern.finditer(folded) if m[0]] for pattern in self._patterns]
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

    def _best_part(self, text: str) -> str:
        """Return the part of a long text with the most terms, as mapping matches back takes much memory."""
        if len(text) <= 2 * _PART:
            return text
        best, most = text, -1
        for start in range(0, len(text), _PART):
            part = text[start : start + 2 * _PART]
            folded = self._fold(part)
            if (found := sum(bool(pattern.search(folded)) for pattern in self._patterns)) > most:
                best, most = part, found
            if most == len(self._patterns):
                break
        return best

    def _fold(self, text: str) -> str:
        return words.fold(text, keep_case=self._keep_case)

    def _pattern(self, piece: str) -> str:
        folded = self._fold(piece)
        if _language(piece) or not words.words(piece):
            return re.escape(folded.rstrip("?!.,;:") or folded)
        return r"[\W_]*".join(map(re.escape, words.words(piece, keep_case=self._keep_case)))


def _expression(piece: str, exact: bool) -> str:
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
