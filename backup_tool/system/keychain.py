"""Keeps a secret in the OS's keychain, and never in a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from backup_tool.errors import KeychainFailed, MissingExtra

if TYPE_CHECKING:
    from keyring.backend import KeyringBackend

_SERVICE = "chatbak"


def store(name: str, secret: str) -> None:
    with _keychain() as keychain:
        keychain.set_password(_SERVICE, name, secret)


def load(name: str) -> str | None:
    with _keychain() as keychain:
        return keychain.get_password(_SERVICE, name)


def remove(name: str) -> None:
    with _keychain() as keychain:
        if keychain.get_password(_SERVICE, name) is not None:
            keychain.delete_password(_SERVICE, name)


@contextmanager
def _keychain() -> Iterator["KeyringBackend"]:
    try:
        from keyring import core
    except ImportError as error:
        raise MissingExtra("Scheduled syncing", "keyring", "remote") from error
    try:
        # Those that keep secrets in files are not `recommended`, but a setting can still name one.
        core.init_backend(limit=core.recommended)
        if not core.recommended(backend := core.get_keyring()):
            raise KeychainFailed(
                "No keychain was found, and chatbak keeps no key in a file.",
                "On Linux, start GNOME Keyring or KWallet. `chatbak sync` by hand needs none.",
            )
        yield backend
    except KeychainFailed:
        raise
    except Exception as error:  # each system's keychain has errors of its own
        raise KeychainFailed(f"The keychain cannot be used: {error}", "Unlock it, and try again.") from error
