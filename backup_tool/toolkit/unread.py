"""Tells real content from bookkeeping, in records of a shape that no reader knows, and shows it."""

from collections.abc import Iterator
from typing import Any

from backup_tool.model.message import Message
from backup_tool.sqlite.names import holds_credentials
from backup_tool.system.jsontext import strings_in

_MORE_THAN_BOOKKEEPING = 120
"""In characters of prose. A title or a status line has fewer."""
_TEXT_MEMBERS = {"text", "content", "message", "prompt"}
_LENGTH_OF_PROSE, _WORDS_OF_PROSE = 40, 6
_DEEPEST = 20


def unknown_message(value: Any, kind: str, message_id: str = "", time: int | None = None) -> Message | None:
    """Return the text of a record or block of an unknown kind as a message, or None if it holds no text.

    Readers show these, but keep them out of outlines: nothing says that the app means to keep such a record.
    """
    text = "\n".join(dict.fromkeys(readable_texts(value)))
    return Message(message_id, "system", f"[{kind or 'unknown'}] {text}", time=time) if text else None


def is_known(message: Message) -> bool:
    """Say whether a message belongs in an outline, for a reader that gives unknown records no id."""
    return bool(message.id)


def readable_texts(value: Any, name: str = "", depth: int = _DEEPEST) -> Iterator[str]:
    """Yield, in order, the strings of a JSON value that are named as text or read like a sentence."""
    if isinstance(value, str):
        is_long = len(value) >= _LENGTH_OF_PROSE
        is_prose = is_long and len(value.split(maxsplit=_WORDS_OF_PROSE)) >= _WORDS_OF_PROSE
        if is_prose or (name in _TEXT_MEMBERS and value.strip()):
            yield value
    elif isinstance(value, list) and depth:
        for item in value:
            yield from readable_texts(item, name, depth - 1)
    elif isinstance(value, dict) and depth:
        for member, item in value.items():
            if member != "cwd" and not holds_credentials(member):  # these too can read like a sentence
                yield from readable_texts(item, member, depth - 1)


def prose_in(value: Any) -> int:
    """Add up the lengths of the strings with several words in a JSON value. Ids and settings have one."""
    # Some scripts have no spaces.
    return sum(len(text) for text in strings_in(value) if " " in text or not text.isascii())


def prose_in_lists(record: dict[str, Any]) -> int:
    """Count only the members that are lists of objects, which is what a list of messages looks like."""
    lists = (value for value in record.values() if isinstance(value, list))
    return sum(prose_in(item) for items in lists for item in items if isinstance(item, dict))


def is_real_content(prose: int) -> bool:
    return prose >= _MORE_THAN_BOOKKEEPING
