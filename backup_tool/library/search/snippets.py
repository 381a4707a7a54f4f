"""Cuts the part to show out of a passage, and marks the query's matches in it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from backup_tool.library.search.query import Query
from backup_tool.repo.ranges import united
from backup_tool.system.plaintext import printable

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


def cut_snippet(query: Query, text: str, spellings: Sequence[str] = ()) -> Snippet:
    """Cut out the part around the terms, and around these other spellings of them."""
    patterns = query.patterns
    if spellings:
        others = "|".join(spelling.replace(" ", r"[\W_]+") for spelling in spellings)
        patterns = [*patterns, re.compile(rf"(?<![^\W_])(?:{others})(?![^\W_])")]
    text = printable(" ".join(_best_part(query, text, patterns).split()))
    folded = query.fold(text)
    ends = None if text.isascii() else list(accumulate(len(query.fold(letter)) for letter in text))

    def place(match: re.Match[str]) -> Span:
        """Map a span of the folded text back to the original."""
        if ends is None:
            return match.span()
        last = bisect_left(ends, match.end())
        return bisect_right(ends, match.start()), bisect_right(ends, ends[last])  # with its accents

    found = [[m for m in pattern.finditer(folded) if m[0]] for pattern in patterns]
    spans = [_at_starts(text, [place(match) for match in matches]) for matches in found]
    if query.whole and (whole := query.whole.search(folded)):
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
    return Snippet(lead + text[start:end] + trail, tuple(united(inside)))


def _best_part(query: Query, text: str, patterns: Sequence[re.Pattern[str]]) -> str:
    """Return the part of a long text with the most terms, as mapping matches back takes much memory."""
    if len(text) <= 2 * _PART:
        return text
    best, most = text, -1
    for start in range(0, len(text), _PART):
        part = text[start : start + 2 * _PART]
        folded = query.fold(part)
        if (found := sum(bool(pattern.search(folded)) for pattern in patterns)) > most:
            best, most = part, found
        if most == len(patterns):
            break
    return best


def _at_starts(text: str, spans: list[Span]) -> list[Span]:
    """Keep only the spans that start a word or a part of one, unless none does."""

    def is_start(place: int) -> bool:
        return not (text[place - 1 : place].isalpha() and text[place].islower())

    return [span for span in spans if is_start(span[0])] or spans
