"""Finds the other forms and spellings of a word in the index's vocabulary.

The index holds words as they were written, and not their stems, so that phrases and prefixes stay exact.
"""

from collections.abc import Sequence
from string import ascii_lowercase

from backup_tool.library.search.index import Layer, SearchIndex

_SHORTEST_TO_STEM = 3
_LENGTHS_TO_CORRECT = range(5, 30)  # a shorter word is one letter away from too many others


def other_forms(index: SearchIndex, layers: Sequence[Layer], word: str) -> list[str]:
    """Return the indexed words that have this one's English stem, as `fails` has that of `failing`."""
    if len(word) < _SHORTEST_TO_STEM or not word.isascii():
        return []
    (stem,) = index.stems([word])
    # A stem's last letter may differ from the word's: `tri` from `try`, `hope` from `hoping`.
    start = stem[:-1] if len(stem) > 2 and stem.endswith(("e", "i", "l")) else stem
    known = [each for each in index.words_from(layers, start) if each.isascii() and each.isalpha()]
    return [each for each, its in zip(known, index.stems(known), strict=True) if its == stem]


def corrections(index: SearchIndex, layers: Sequence[Layer], word: str) -> list[str]:
    """Return the indexed words that are one slip of the keys away from this one, in all their forms.

    A lost space is a slip too, so `signin` also gives `sign in`.
    """
    if len(word) not in _LENGTHS_TO_CORRECT:
        return []
    letters = {*ascii_lowercase, *word, ""}
    near = set[str]()
    for place in range(len(word) + 1):
        start, rest = word[:place], word[place:]
        near.update(start + letter + end for letter in letters for end in (rest, rest[1:]))
        near.add(start + rest[1:2] + rest[:1] + rest[2:])
    known = index.words_among(layers, near - {word})
    forms = {form for each in known for form in other_forms(index, layers, each)}
    return [*sorted({*known, *forms}), *(f"{word[:n]} {word[n:]}" for n in range(2, len(word) - 1))]
