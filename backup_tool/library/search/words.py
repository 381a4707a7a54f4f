"""What counts as a word. The index and the queries both go through here.

FTS5's own tokenizer splits the text, as it is fast. Text is prepared so that it splits in the right places.
"""

import re
import unicodedata
from functools import lru_cache

TOKENIZER = "unicode61 remove_diacritics 0 categories 'L* N* M* So'"
VERSION = f"1 {unicodedata.unidata_version}"
"""Deleting from the index needs exactly the words that were added, so any change here needs a new index."""

# Thai, Lao, Myanmar, Khmer, kana and Han, which are written without spaces, and emoji.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u3098\u309d-\u30fa\u30fc-\u30ff"
    "\u3400-\u9fff\U00020000-\U0003ffff\u2600-\u27bf\U0001f000-\U0001faff"
)
_ONE_SIGN = f"([{_UNSPACED}][\u3099\u309a]?)"  # slow to compile, and most queries are ASCII
_DROPPED = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f\xad]")
_STROKED = str.maketrans("øłđħıØŁĐĦ", "oldhiOLDH")
_NOT_ASCII = re.compile("[^\x00-\x7f]+")
_WORD = re.compile(r"[^\x00-/:-@\[-`{-\x7f]+")  # all but ASCII's signs; a range above ASCII compiles slowly
_WITH_CAPITAL = re.compile(r"[A-Z0-9][A-Za-z0-9]*")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z][a-z]+|[0-9]+|[a-z]+")
_LANGUAGE = re.compile(r"(?<![a-z0-9])([a-z]{1,10})(\+\+|#)(?![a-z])")
_SIGNS_AFTER_LETTER = re.compile(r"\+\+(?<=[^\W\d_]..)"), re.compile(r"#(?<=[^\W\d_].)")
_SPELLED_OUT = {"++": "plusplus", "#": "sharp"}
_LONGEST_IDENTIFIER = 64
_FILLER_TEXT = """
a about after again all also am an and any are as at be because been before being both but by can could did do
does doing during each for from had has have having he her here hers him his how i if in into is it its just
me might more most my no nor not of off on once only or other our out over own please same shall she should so
some such than that the their them then there these they this those through to too up us very was we were what
when where which while who whom whose why will with would you your
"""
FILLER = frozenset(_FILLER_TEXT.split())
"""English words that hold a sentence together, and say nothing of its subject."""


@lru_cache(maxsize=1 << 16)
def without_accents(letter: str) -> str:
    return _DROPPED.sub("", unicodedata.normalize("NFKD", letter)).translate(_STROKED)


def fold(text: str, *, keep_case: bool = False) -> str:
    """Remove accents and case. This goes letter by letter, so an offset can be mapped back to the text."""
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda run: "".join(map(without_accents, run[0])), text)
    return text if keep_case else text.casefold()


def spaced(text: str, *, keep_case: bool = False) -> str:
    """Fold text, and make each sign of a script without spaces a word, so that a phrase finds any run."""
    text = fold(text, keep_case=keep_case)
    if text.isascii():
        return text
    return re.sub(
        _ONE_SIGN, r" \1 ", _NOT_ASCII.sub(lambda run: "".join(map(_letter_or_space, run[0])), text)
    )


def words(text: str, *, keep_case: bool = False) -> list[str]:
    return _WORD.findall(spaced(text, keep_case=keep_case))


def hidden_words(text: str) -> str:
    """Return the words that splitting misses: `user` and `username` in `getUserName`, and `C++`."""
    text = fold(text, keep_case=True)
    found = [*map(_tails, dict.fromkeys(_WITH_CAPITAL.findall(text)))]
    return " ".join(found + languages(text))


def languages(text: str) -> list[str]:
    """Spell out each name such as `C++` or `F#`, whose signs the tokenizer would drop."""
    # A search for one sign is many times quicker than a look at each word, or a search for either sign.
    if not any(signs.search(text) for signs in _SIGNS_AFTER_LETTER):
        return []
    return [name + _SPELLED_OUT[signs] for name, signs in _LANGUAGE.findall(text.lower())]


@lru_cache(maxsize=1 << 16)
def _tails(identifier: str) -> str:
    """Return an identifier from each of its parts on. A prefix query then finds any run of parts."""
    parts = _PART.findall(identifier) if len(identifier) <= _LONGEST_IDENTIFIER else []
    tails = ("".join(parts[start:]) for start in range(len(parts)))
    return " ".join(dict.fromkeys((*tails, *(part for part in parts if len(part) == 2)))).lower()


@lru_cache(maxsize=1 << 16)
def _letter_or_space(letter: str) -> str:
    category = unicodedata.category(letter)
    return letter if category[0] in "LNM" or (category == "So" and re.match(_ONE_SIGN, letter)) else " "
