"""Names a secret without revealing it."""

from blake3 import blake3

ID_LENGTH = 12
"""How many of a fingerprint's digits a user sees."""
_SHOWN, _SHORTEST_TO_SHOW = 4, 24


def fingerprint(value: bytes, salt: str) -> str:
    """Return a salted hash of a match's value. It is the same however the secret was quoted or encoded."""
    key = blake3(salt.encode(), derive_key_context="chatbak secret fingerprint 1").digest()
    return blake3(value, key=key).hexdigest(16)


def preview(value: bytes) -> str:
    """Return enough of a long key to find it in its provider's list, and nothing of a short one."""
    if len(value) < _SHORTEST_TO_SHOW or not value.isascii():
        return "********"
    start, end = value[:_SHOWN].decode(), value[-_SHOWN:].decode()
    return f"{start}****{end}" if (start + end).isprintable() else "********"
