"""Tells whose a saved copy of a conversation is. Gemini's `/chat save` records no id, so its words decide."""

import re
from collections.abc import Container, Iterator
from enum import Enum, auto
from itertools import pairwise

from backup_tool.engine.privacy.owners import SHORTEST_PROMPT, digest
from backup_tool.system import jsontext
from backup_tool.toolkit.fields import objects_at, text_at

PATH = re.compile(r"^tmp/[^/]+/checkpoint-[^/]*\.json$")


class CheckpointShare(Enum):
    """How much of a checkpoint was said in the chats that go."""

    ALL = auto()
    SOME = auto()
    NONE = auto()


def turn_mark(text: str) -> int:
    """Return the number by which a prompt or a reply is known again, however its parts were joined."""
    return digest("turn", "".join(text.split()))


def share_of(data: bytes, said: Container[int]) -> CheckpointShare:
    """Judge a checkpoint by the `turn_mark`s of those chats. A prompt alone could have been typed in any."""
    turns = list(_turns(data))
    if turns and all(turn_mark(text) in said for text in turns):
        return CheckpointShare.ALL
    for pair in pairwise(turns):
        if len("".join(pair)) >= SHORTEST_PROMPT and all(turn_mark(text) in said for text in pair):
            return CheckpointShare.SOME
    return CheckpointShare.NONE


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
