"""Encrypts in the age format, through pyrage. Keys are the strings that the `age` program uses."""

import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any, BinaryIO, TypeVar

from backup_tool.errors import MissingExtra, WrongPassphrase
from backup_tool.system.durable import NewFile

SIGNATURE = b"age-encryption.org/v1\n"
_SECRET_KEY = re.compile(r"AGE-SECRET-KEY-1[0-9A-Z]{58}")
_T = TypeVar("_T")


class CannotDecrypt(Exception):
    """The key is wrong or the data has been changed. Callers know which is likely, and what to say."""


def require() -> Any:
    """Return pyrage, or raise `MissingExtra`."""
    try:
        with _held_errors():  # Ctrl-C while it loads would make it panic
            import pyrage
    except ImportError as error:
        raise MissingExtra("Encryption", "pyrage", "remote") from error
    return pyrage


def new_secret_key() -> str:
    return str(require().x25519.Identity.generate())


def public_key_of(secret_key: str) -> str:
    return str(require().x25519.Identity.from_str(secret_key).to_public())


def secret_key_in(text: str) -> str | None:
    """Return the secret key in pasted text, which may be in lower case, wrapped, or among comments."""
    pyrage = require()
    if match := _SECRET_KEY.search("".join(text.split()).upper()):
        with suppress(pyrage.IdentityError):
            return str(pyrage.x25519.Identity.from_str(match[0]))
    return None


def encrypt(data: bytes, passphrase: str) -> bytes:
    """Encrypt with a passphrase. pyrage cannot stream with one, so this is for what fits in memory."""
    return bytes(require().passphrase.encrypt(data, _encodable(passphrase)))


def decrypt(data: bytes, passphrase: str) -> bytes:
    pyrage = require()
    try:
        return bytes(pyrage.passphrase.decrypt(data, _encodable(passphrase)))
    except (pyrage.DecryptError, OSError) as error:
        if "Excessive work" in str(error):  # age sets the cost by the speed of the computer that encrypts
            raise WrongPassphrase(
                "The passphrase was not tried, since that would take too long on this computer.",
                "Retry while it is idle, or on a faster one. A destination also opens with its recovery key.",
            ) from error
        raise CannotDecrypt from error


def encrypt_key(secret_key: str, passphrase: str) -> bytes:
    """Return an encrypted key file, which `age --identity` accepts as it is."""
    return encrypt(f"{secret_key}\n".encode(), passphrase)


def decrypt_key(data: bytes, passphrase: str) -> str:
    if secret_key := secret_key_in(decrypt(data, passphrase).decode(errors="replace")):
        return secret_key
    raise CannotDecrypt


def encrypt_stream(source: BinaryIO, target: NewFile, public_key: str) -> None:
    pyrage = require()
    with _held_errors() as errors:
        streams = _Streams(source, target, errors)
        pyrage.encrypt_io(streams, streams, [pyrage.x25519.Recipient.from_str(public_key)])


def decrypt_stream(source: BinaryIO, target: NewFile, secret_keys: list[str]) -> None:
    pyrage = require()
    with _held_errors() as errors:
        streams = _Streams(source, target, errors)
        try:
            pyrage.decrypt_io(streams, streams, list(map(pyrage.x25519.Identity.from_str, secret_keys)))
        except (pyrage.DecryptError, OSError) as error:
            raise CannotDecrypt from error


def _encodable(passphrase: str) -> str:
    """Escape the bytes that are not UTF-8, which a terminal in another encoding can deliver."""
    return passphrase.encode("utf-8", "backslashreplace").decode()


@contextmanager
def _held_errors() -> Iterator[list[BaseException]]:
    """Keep errors, Ctrl-C included, away from pyrage, which would rewrap them, drop them or panic.

    This yields a list that collects what signal handlers raise. Leaving the block raises its first item.
    No `try` in a callback can do this: a signal that comes while pyrage runs is raised on entering
    the next Python function, ahead of its first line.
    """
    errors: list[BaseException] = []

    def hold(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            errors.append(error)

    try:
        with ExitStack() as handlers:
            if threading.current_thread() is threading.main_thread():  # no other runs signal handlers
                for number in signal.valid_signals():
                    if callable(handler := signal.getsignal(number)):
                        handlers.callback(signal.signal, number, handler)
                        signal.signal(number, partial(hold, handler))
            yield errors
    finally:
        if errors:
            raise errors[0]


class _Streams:
    """Records read and write errors, because pyrage rewraps them and ignores a failed last write."""

    def __init__(self, source: BinaryIO, target: NewFile, errors: list[BaseException]) -> None:
        self._source = source
        self._target = target
        self._errors = errors

    def read(self, size: int) -> bytes:
        return self._attempt(self._source.read, size)

    def write(self, data: bytes) -> int:
        self._attempt(self._target.write, data)
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered."""

    def _attempt(self, operation: Callable[[Any], _T], argument: object) -> _T:
        if self._errors:
            raise self._errors[0]
        try:
            return operation(argument)
        except BaseException as error:
            self._errors.append(error)
            raise
