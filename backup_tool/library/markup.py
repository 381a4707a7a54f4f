"""The markup in a chat's text: Markdown, and a terminal's colours."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_LONGEST = 200_000  # more takes seconds
_COLOUR = re.compile("\x1b\\[[0-9;]*m")


def parse_whole(parser: "MarkdownIt", text: str, found: dict[str, Any] | None = None) -> "list[Token] | None":
    """None if it must be shown as typed: the parser drops what is nested deep, and a row's extra cells."""
    if len(text) > _LONGEST:
        return None
    tokens = parser.parse(text, found)
    kept = sum(_letters(token.content) + _letters(token.info) for token in tokens)
    return tokens if kept >= _letters(text) else None


def caption(fence_info: str) -> str:
    """What follows a code fence, if it says more than the language, as in `12:15:src/app.py`."""
    return "" if re.fullmatch(r"[\w+#-]*", fence_info.strip()) else fence_info.strip()


def without_colours(output: str) -> str:
    """A colour code ends in a letter, which would run into the word that follows."""
    return _COLOUR.sub("", output)


def _letters(text: str) -> int:
    return sum(map(str.isalnum, text))
