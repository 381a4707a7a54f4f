"""Gets a passphrase for an operation that turns out to need one."""

from collections.abc import Callable

from backup_tool.errors import BadUsage

Passphrase = str | Callable[[bool], str] | None
"""The passphrase itself, or a function that asks for it and is told whether it is a new one."""


def obtain(passphrase: Passphrase, what: str, *, is_new: bool = False) -> str:
    """Return the passphrase for `what`, asking for it if necessary."""
    text = passphrase(is_new) if callable(passphrase) else passphrase
    if not text or not text.strip():
        kind = "new passphrase" if is_new else "passphrase"
        raise BadUsage(
            f"A {kind} is needed for {what}.",
            "Run this on a terminal and type one, or set CHATBAK_PASSPHRASE.",
        )
    return text.rstrip("\r\n")  # as it comes out of a file
