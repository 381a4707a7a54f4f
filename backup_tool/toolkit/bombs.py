"""Limits how far an app's compressed data may unpack. What exceeds the limit is stored, but not read."""

MAX_RATIO = 500
"""Chats compress about 6 to 1."""
_AT_ANY_RATIO = 4 << 20


def most_unpacked(packed_size: int) -> int:
    return _AT_ANY_RATIO + MAX_RATIO * packed_size
