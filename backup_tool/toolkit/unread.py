"""Tells real content from bookkeeping, in records of a shape that no reader knows."""

from typing import Any

from backup_tool.system.jsontext import strings_in

_MORE_THAN_BOOKKEEPING = 120
"""In characters of prose. A title or a status line has fewer."""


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
