"""Turns what a user typed into terms to look up. Any text is a valid query."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from backup_tool.library.search import words

_PIECE = re.compile(r'["“„](?P<phrase>[^"“”]+)["”“]|\S+')
_CONTRACTION = re.compile(r"(?<=[^\W\d_])['\u2019](?:s|d|m|ll|re|ve)\b|\b[a-z]+n['\u2019]t\b", re.IGNORECASE)
_SHORTEST_PREFIX, _SHORTEST_QUESTION = 3, 4
_ASKING = ("how", "what", "when", "where", "which", "who", "why")
_MOST_TERMS = 200


class Term(NamedTuple):
    """A word, the start of one, or a phrase."""

    text: str
    expression: str
    """For FTS5. It is empty if there is only punctuation, which the index does not hold."""
    is_required: bool = False
    word: str = ""
    """The plain word that it is, if other forms and spellings may stand for it."""
    is_filler: bool = False
    """Whether it is a word like `in`, which makes no hit by itself."""


class Query:
    """The terms to look for. A hit needs every quoted phrase, and every term if case counts."""

    def __init__(self, text: str, *, case_sensitive: bool = False) -> None:
        self.text, self._keep_case = text, case_sensitive
        pieces = [(m["phrase"] or m[0], bool(m["phrase"])) for m in _PIECE.finditer(text)][:_MOST_TERMS]
        worded = [(piece, quoted) for piece, quoted in pieces if words.words(piece)]
        self.is_question = len(worded) >= _SHORTEST_QUESTION or _asks(text)
        typed = [self._term(piece, quoted) for piece, quoted in worded]
        telling = [None if term.is_filler else term for term in typed]
        if not any(telling):  # there is only filler, or only punctuation
            terms = [Term(piece, _expression(piece, False), True) for piece, _ in worded or pieces]
        else:  # among a few keywords every word counts: `log out` is not `log in`
            terms = [term for term in typed if not (term.is_filler and self.is_question)]
        self.terms = list({term.expression or term.text: term for term in terms}.values())
        self.runs: list[Term] = []
        """Words in a row as they were typed, which rank a chat higher: all of them, and then each pair."""
        self.whole: re.Pattern[str] | None = None
        if len(worded) > 1:
            whole = " ".join(piece for piece, _ in worded)
            pairs = [f"{first.text} {second.text}" for first, second in pairwise(telling) if first and second]
            runs = [run for run in dict.fromkeys([whole, *pairs]) if not words.languages(run)]
            self.runs = [Term(run, _phrase(run)) for run in runs]
            self.whole = re.compile(self._pattern(whole))
        self.patterns = [re.compile(self._pattern(term.text)) for term in self.terms]

    @property
    def needs_checking(self) -> bool:
        """Whether the index finds too much, so that each passage must be checked with `terms_in`."""
        return self._keep_case or not all(term.expression for term in self.terms)

    def terms_in(self, text: str) -> list[Term]:
        folded = self.fold(text)
        patterns = zip(self.terms, self.patterns, strict=True)
        return [term for term, pattern in patterns if pattern.search(folded)]

    def fold(self, text: str) -> str:
        """Return a text in the form that `patterns` and `whole` are to be looked for in."""
        return words.fold(text, keep_case=self._keep_case)

    def _term(self, piece: str, quoted: bool) -> Term:
        if quoted or self._keep_case:
            return Term(piece, _expression(piece, quoted), is_required=True)
        bare = _CONTRACTION.sub("", piece).rstrip("?!.,;:")
        found = words.words(bare)
        if not found or bare.lstrip("(").rstrip(")").casefold() in words.FILLER:
            return Term(piece, _phrase(piece), is_filler=True)
        is_identifier = len(found) > 1 or _language(bare) or re.search("[a-z][A-Z]", bare)
        word = found[0] if found[0].isalpha() and not is_identifier else ""
        return Term(bare, _expression(bare, False), word=word)

    def _pattern(self, piece: str) -> str:
        folded = self.fold(piece)
        if _language(piece) or not words.words(piece):
            return re.escape(folded.rstrip("?!.,;:") or folded)
        return r"[\W_]*".join(map(re.escape, words.words(piece, keep_case=self._keep_case)))


def any_of(spellings: Iterable[str]) -> str:
    """Return the FTS5 expression that matches any of these words or phrases."""
    return " OR ".join(map(_phrase, spellings))


def _asks(text: str) -> bool:
    return text.rstrip().endswith("?") or next(iter(words.words(text)), "") in _ASKING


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
