"""Puts saved text back into a JSON record in which it was blanked or cut, and keeps what is newer."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from backup_tool.model.changes import Generated
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json, strings_in

Opener = Callable[[], AbstractContextManager[BinaryIO]]

_NOTE_OF_A_CUT = re.compile(r"(?:[….\s\0\ufffd]|[\[<(][^\[<(]*[\]>)])+\Z")
"""What a program leaves where it has cut a text, such as an ellipsis or `[truncated]`."""
_LONGEST_NOTE = 100


def is_remainder(live: Any, saved: Any) -> bool:
    """Say whether `live` is `saved`, or what is left of it after texts, fields or items were taken out."""
    if live is None or live == saved:
        return True
    if isinstance(live, str):
        return not live.strip() or (isinstance(saved, str) and _is_cut_text(live, saved))
    if isinstance(live, dict) and isinstance(saved, dict):
        return all(name in saved and is_remainder(value, saved[name]) for name, value in live.items())
    if isinstance(live, list) and isinstance(saved, list):
        candidates = iter(saved)
        return all(any(is_remainder(item, candidate) for candidate in candidates) for item in live)
    return live in ([], {})


def is_cut_from(live: Any, saved: Any) -> bool:
    """Say whether `live` is a remainder of `saved` that lacks some of its text.

    This is the test for records that have no id, since it holds for no record with words of its own.
    """
    return live != saved and is_remainder(live, saved) and text_length(live) < text_length(saved)


def text_length(value: Any) -> int:
    """Add up the lengths of all the strings in a JSON value."""
    return sum(len(text.strip()) for text in strings_in(value))


def refill_by_position(live: list[Any], saved: list[Any]) -> list[Any]:
    """Return the live records, with the saved one in place of each that was cut from it."""
    paired = (then if is_cut_from(now, then) else now for now, then in zip(live, saved, strict=False))
    return [*paired, *live[len(saved) :]]


def refill_by_id(
    live: list[Json], saved: list[Json], name: str, size_of: Callable[[Json], int]
) -> list[Json]:
    """Return the live records, each refilled from the saved one that has the same value at `name`."""

    def id_of(record: Json) -> str:
        value = record.get(name)
        return value if isinstance(value, str) else ""

    by_id = {id_of(record): record for record in saved if id_of(record)}
    return [refill(record, by_id.get(id_of(record), record), size_of) for record in live]


def refill_lines(open_live: Opener, open_saved: Opener) -> Generated | None:
    """Return a JSON Lines log with its saved line in place of each that was cut. None if none was."""

    def choices() -> Iterator[tuple[bytes, bool]]:
        with open_live() as live, open_saved() as saved:
            earlier = filter(bytes.strip, jsonl.lines(saved))
            for line in jsonl.lines(live):
                then = next(earlier, line) if line.strip() else line
                if line != then and _is_cut_line(line, then):
                    yield then.removesuffix(b"\n") + b"\n", True
                else:
                    yield line, False

    if not any(is_refilled for _, is_refilled in choices()):
        return None
    return Generated.streamed(lambda: (line for line, _ in choices()))


def refill(live: Json, saved: Json, size_of: Callable[[Json], int]) -> Json:
    """Return a message's record with its saved text, and with whatever else the app has added since.

    `size_of` gives the `Message.size` of a record. If the text was not cut but replaced by other
    words, those may be the user's edit, so the live record is returned.
    """
    if size_of(live) >= size_of(saved):
        return live
    merged: Json = merge(live, saved)
    if size_of(merged) >= size_of(saved):
        return merged
    # The app may have given the cut text another shape, such as a list of parts.
    texts = list(strings_in(saved))
    is_all_saved = all(any(is_remainder(now, then) for then in texts) for now in strings_in(live))
    return saved if is_all_saved else live


def merge(live: Any, saved: Any) -> Any:
    """Return `live` with the saved value in each place where only a remainder of that is left."""
    if is_remainder(live, saved):
        return saved
    if isinstance(live, dict) and isinstance(saved, dict):
        removed = {name: value for name, value in saved.items() if name not in live and text_length(value)}
        return {name: merge(v, saved[name]) if name in saved else v for name, v in live.items()} | removed
    if isinstance(live, list) and isinstance(saved, list) and len(live) >= len(saved):
        return [*map(merge, live, saved), *live[len(saved) :]]
    return live


def _is_cut_line(live: bytes, saved: bytes) -> bool:
    now, then = jsontext.parse_object(live), jsontext.parse_object(saved)
    return now is not None and then is not None and is_cut_from(now, then)


def _is_cut_text(live: str, saved: str) -> bool:
    if len(live) >= len(saved):
        return False
    start, end = live[:-_LONGEST_NOTE], live[-_LONGEST_NOTE:]
    return saved.endswith(live) or saved.startswith(start + _NOTE_OF_A_CUT.sub("", end))
