"""Encryption, all of it by pyrage, in the age format. Keys are the strings that the `age` program uses."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO

from backup_tool.errors import MissingExtra
from backup_tool.system.durable import NewFile

SIGNATURE = b"age-encryption.org/v1\n"
_SECRET_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]{58}")


class CannotDecrypt(Exception):
    """The key is wrong or the data has been changed. Callers know which is likely, and what to say."""


def require() -> Any:
    try:
        if "pyrage" not in sys.modules:
            with ThreadPoolExecutor(1) as away_from_signals:  # Ctrl-C while it loads would make it panic
                away_from_signals.submit(import_module, "pyrage").result()
        import pyrage
    except ImportError as error:
        raise MissingExtra("Encryption", "pyrage", "remote") from error
    return pyrage


def new_secret_key() -> str:
    return str(require().x25519.Identity.generate())


def public_key_of(secret_key: str) -> str:
    return str(require().x25519.Identity.from_str(secret_key).to_public())


def secret_key_in(text: str) -> str | None:
    """As someone might paste or copy it out: in either case, across lines, or with its file's comments."""
    pyrage = require()
    if match := _SECRET_KEY.search("".join(text.split()).upper()):
        with suppress(pyrage.IdentityError):
            return str(pyrage.x25519.Identity.from_str(match[0]))
    return None


def lock(data: bytes, passphrase: str) -> bytes:
    """pyrage cannot stream under a passphrase, so this is for what fits in memory."""
    return bytes(require().passphrase.encrypt(data, _valid(passphrase)))


def unlock(data: bytes, passphrase: str) -> bytes:
    pyrage = require()
    try:
        return bytes(pyrage.passphrase.decrypt(data, _valid(passphrase)))
    except (pyrage.DecryptError, OSError) as error:
        raise CannotDecrypt from error


def lock_key(secret_key: str, passphrase: str) -> bytes:
    """A key file that `age --identity` takes as it is."""
    return lock(f"{secret_key}\n".encode(), passphrase)


def unlock_key(data: bytes, passphrase: str) -> str:
    if secret_key := secret_key_in(unlock(data, passphrase).decode(errors="replace")):
        return secret_key
    raise CannotDecrypt


def encrypt(source: BinaryIO, target: NewFile, public_key: str) -> None:
    pyrage = require()
    with _Output(target) as output:
        pyrage.encrypt_io(source, output, [pyrage.x25519.Recipient.from_str(public_key)])


def decrypt(source: BinaryIO, target: NewFile, secret_keys: list[str]) -> None:
    pyrage = require()
    try:
        with _Output(target) as output:
            pyrage.decrypt_io(source, output, list(map(pyrage.x25519.Identity.from_str, secret_keys)))
    except (pyrage.DecryptError, OSError) as error:
        raise CannotDecrypt from error


def _valid(passphrase: str) -> str:
    """A terminal in another encoding can deliver bytes that are not UTF-8."""
    return passphrase.encode("utf-8", "backslashreplace").decode()


class _Output:
    """pyrage rewraps what a write raises, and ignores a failure of its last one. This raises it after."""

    def __init__(self, file: NewFile) -> None:
        self._file = file
        self._failure: BaseException | None = None

    def write(self, data: bytes) -> int:
        try:
            self._file.write(data)
        except BaseException as error:
            self._failure = self._failure or error
            raise
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered."""

    def __enter__(self) -> "_Output":
        return self

    def __exit__(self, *_: object) -> None:
        if self._failure:
            raise self._failure
