"""Handles the markup in a chat's text: Markdown, a terminal's colour codes, and the JSON of tool calls."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_LONGEST = 200_000  # more takes seconds
_COLOUR = re.compile("\x1b\\[[0-9;]*[mK]")


def parse_whole(parser: "MarkdownIt", text: str, found: dict[str, Any] | None = None) -> "list[Token] | None":
    """Parse Markdown, or return None if the text must be shown as it was typed.

    That is so if it is too long, or if the parser dropped something, such as deep nesting or extra cells.
    """
    if len(text) > _LONGEST:
        return None
    tokens = parser.parse(text, found)
    kept = sum(_letters(token.content) + _letters(token.info) for token in tokens)
    return tokens if kept >= _letters(text) else None


def caption(fence_info: str) -> str:
    """Return the text after a code fence if it is more than a language, as `12:15:src/app.py` is."""
    return "" if re.fullmatch(r"[\w+#-]*", fence_info.strip()) else fence_info.strip()


def without_colours(output: str) -> str:
    """Remove colour codes. Each ends in a letter, which would otherwise join the next word."""
    return _COLOUR.sub("", output)


def json_leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield in order each value that is not a list or an object, with the key that it stands under."""
    waiting = [("", value)]  # not recursive, as it can be nested very deeply
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += reversed(value.items())
        elif isinstance(value, list):
            waiting += ((key, item) for item in reversed(value))
        else:
            yield key, value


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))
