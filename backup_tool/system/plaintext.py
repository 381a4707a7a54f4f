"""Puts counts, lists and commands into words, and makes text from other programs safe to print."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile("[^\x00-\x7e]+")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_words(names: Sequence[str]) -> str:
    """Join names as in `a, b and c`."""
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def json_text(value: Any) -> str:
    """Return indented JSON in ASCII, so that it is the same in every locale."""
    # Half an emoji is legal in JSON, but strict parsers refuse the whole document for it.
    text = _SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False, indent=1))
    return _NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(quote_for_windows if os.name == "nt" else shlex.quote, words))


def quote_for_windows(word: str) -> str:
    """Quote a word for both cmd and PowerShell where that is possible, and otherwise for PowerShell."""
    if re.fullmatch(r"[\w.:/\\~-]+", word):
        return word
    if not re.search(r'[$`%"\u201c-\u201e]|\\$', word):
        return f'"{word}"'
    return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
