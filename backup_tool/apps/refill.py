"""Puts saved text back into a JSON record in which it was blanked or cut, and keeps what is newer."""

import re
from collections.abc import Callable
from typing import Any

from backup_tool.system.jsontext import Json

_NOTE_OF_A_CUT = re.compile(r"(?:[….\s\0\ufffd]|[\[<(][^\[<(]*[\]>)])+\Z")
"""What a program leaves where it has cut a text, such as an ellipsis or `[truncated]`."""
_LONGEST_NOTE = 100


def is_remainder(live: Any, saved: Any) -> bool:
    """Say whether `live` is `saved`, or what is left of it after texts, fields or items were taken out."""
    if live is None or live == saved:
        return True
    if isinstance(live, str):
        return not live.strip() or (isinstance(saved, str) and _is_cut_from(live, saved))
    if isinstance(live, dict) and isinstance(saved, dict):
        return all(name in saved and is_remainder(value, saved[name]) for name, value in live.items())
    if isinstance(live, list) and isinstance(saved, list):
        candidates = iter(saved)
        return all(any(is_remainder(item, candidate) for candidate in candidates) for item in live)
    return live in ([], {})


def refill(live: Json, saved: Json, size_of: Callable[[Json], int]) -> Json:
    """Return a message's record with its saved text, and with whatever else the app has added since.

    `size_of` gives the `Message.size` of a record. If the text was not cut but replaced by a shorter
    one, the two cannot be merged, and the saved record is returned.
    """
    if size_of(live) >= size_of(saved):
        return live
    merged: Json = merge(live, saved)
    return merged if size_of(merged) >= size_of(saved) else saved


def merge(live: Any, saved: Any) -> Any:
    """Return `live` with the saved value in each place where only a remainder of that is left."""
    if is_remainder(live, saved):
        return saved
    if isinstance(live, dict) and isinstance(saved, dict):
        return saved | {name: merge(v, saved[name]) if name in saved else v for name, v in live.items()}
    if isinstance(live, list) and isinstance(saved, list) and len(live) >= len(saved):
        return [*map(merge, live, saved), *live[len(saved) :]]
    return live


def _is_cut_from(live: str, saved: str) -> bool:
    if len(live) >= len(saved):
        return False
    start, end = live[:-_LONGEST_NOTE], live[-_LONGEST_NOTE:]
    return saved.endswith(live) or saved.startswith(start + _NOTE_OF_A_CUT.sub("", end))
