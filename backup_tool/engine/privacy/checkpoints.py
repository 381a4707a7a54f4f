"""Tells which chat a checkpoint was saved from. Gemini's `/chat save` records no id, so its words decide."""

import re
from collections.abc import Container, Iterator
from itertools import pairwise

from backup_tool.engine.privacy.owners import SHORTEST_PROMPT, digest
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import objects_at, text_at

PATH = re.compile(r"^tmp/[^/]+/checkpoint-[^/]*\.json$")


def turn_mark(text: str) -> int:
    """Return the number by which a prompt or a reply is known again, however its parts were joined."""
    return digest("turn", "".join(text.split()))


def is_copy(data: bytes, said: Container[int]) -> bool:
    """Say whether every turn of a checkpoint is among these `turn_mark`s."""
    marks = [turn_mark(text) for text in _turns(data)]
    return bool(marks) and all(mark in said for mark in marks)


def has_an_exchange(data: bytes, said: Container[int]) -> bool:
    """Say whether two turns in a row are among them. A prompt alone could have been typed in any chat."""
    pairs = (pair for pair in pairwise(_turns(data)) if len("".join(pair)) >= SHORTEST_PROMPT)
    return any(turn_mark(first) in said and turn_mark(second) in said for first, second in pairs)


def _turns(data: bytes) -> Iterator[str]:
    """Yield the text of each turn, less thoughts and what the client injects."""
    try:
        saved = jsontext.loads(data)
    except ValueError:
        return
    for turn in objects_at({"history": saved} if isinstance(saved, list) else saved, "history"):
        parts = (text_at(part, "text") for part in objects_at(turn, "parts") if not part.get("thought"))
        if text := "".join(part for part in parts if not part.startswith("<session_context>")).strip():
            yield text
