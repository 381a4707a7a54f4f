"""Hides secrets: behind a hash or a preview in lists, and behind a mask of their length in stored data."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

from blake3 import blake3

from backup_tool.engine.privacy.encodings import edit_file, edit_record
from backup_tool.engine.privacy.exclusions import SHORTEST_SHOWN, SHOWN
from backup_tool.sqlite.rows import Row
from backup_tool.system.secret_scanner import WORD_BYTES, SecretMatch, filler, find_secrets

ID_LENGTH = 12
"""A user sees this many digits of a fingerprint."""
_HEAD = 16
"""This much of a secret's start is masked where an app has cut the rest off, as in a title."""


def fingerprint(value: bytes, salt: str) -> str:
    """Return a salted hash of a secret's value. It is the same however the secret was quoted or encoded."""
    key = blake3(salt.encode(), derive_key_context="chatbak secret fingerprint 1").digest()
    return blake3(value, key=key).hexdigest(16)


def preview(value: bytes) -> str:
    """Return enough of a long key to find it in its provider's list, and nothing of a short one."""
    if len(value) < SHORTEST_SHOWN or not value.isascii():
        return "********"
    start, end = value[:SHOWN].decode(), value[-SHOWN:].decode()
    return f"{start}****{end}" if (start + end).isprintable() else "********"


def is_distinctive(match: SecretMatch) -> bool:
    """Say whether a value can be masked wherever it occurs. A password such as `user` cannot."""
    value = match.value
    return match.sure or (len(value) >= 10 and bool(re.search(rb"[0-9][A-Za-z]|[A-Za-z][0-9]", value)))


class SecretMasker:
    """Masks known values wherever they occur, and those matches of the scanner that `chooses` accepts.

    Without `chooses` nothing is scanned, which is much faster. Every method raises `CannotUnpack`.
    """

    def __init__(
        self, values: Iterable[bytes] = (), chooses: Callable[[SecretMatch], bool] | None = None
    ) -> None:
        self._chooses = chooses
        self._by_head: dict[bytes, list[bytes]] = {}
        for spelling in sorted({s for value in values for s in _spellings(value)}, key=len, reverse=True):
            self._by_head.setdefault(spelling[:_HEAD], []).append(spelling)
        self._heads = re.compile(b"|".join(map(re.escape, self._by_head)))

    def may_know(self, plain: bytes) -> bool:
        """Say whether some text has the start of a known value, in any spelling."""
        return any(head in plain for head in self._by_head)

    def record(self, data: bytes) -> bytes:
        """Return a cell, a line or a small file with its secrets masked."""
        return edit_record(data, self._masked)

    def row(self, row: Row) -> Row:
        """Return a row with its secrets masked. Each cell keeps its storage class."""
        return {
            name: type(cell)(self.record(bytes(cell))) if isinstance(cell, bytes) else cell
            for name, cell in row.items()
        }

    def file(self, source: BinaryIO) -> Iterator[bytes]:
        """Yield the blocks of a file that is not a database, with its secrets masked."""
        return edit_file(source, self._masked)

    def _masked(self, plain: bytes) -> bytes:
        spans = [*self._known_spans(plain), *self._chosen_spans(plain)]
        if not spans:
            return plain
        masked = bytearray(plain)
        for start, end in spans:
            masked[start:end] = filler(end - start)
        return bytes(masked)

    def _known_spans(self, plain: bytes) -> Iterator[tuple[int, int]]:
        if not self._by_head:
            return
        for head in self._heads.finditer(plain):
            start = head.start()
            for value in self._by_head[head[0]]:
                found = plain[start : start + len(value)]
                end = start + len(os.path.commonprefix([value, found]))  # noqa: RUF071 - these are no paths
                is_cut_short = end == len(plain) or plain[end] not in WORD_BYTES
                if end == start + len(value):
                    yield start, end
                elif is_cut_short:
                    yield start, start + len(plain[start:end].rstrip(b"\\"))

    def _chosen_spans(self, plain: bytes) -> Iterator[tuple[int, int]]:
        if self._chooses is None:
            return
        for match in filter(self._chooses, find_secrets(plain)):
            position = match.start
            for line in match.value.split(b"\n"):  # what is between a private key's lines may be JSON's own
                start = plain.index(line, position)
                position = start + len(line)
                yield start, position


def _spellings(value: bytes) -> Iterator[bytes]:
    """Yield each line of a value as it is, and as JSON has it at one and two levels."""
    for line in filter(None, value.split(b"\n")):
        if line != value and len(line) < _HEAD:
            continue  # the end of a private key is too short to tell from other text
        yield line
        for is_ascii in (True, False):
            text = line.decode("utf-8", "surrogateescape")
            for _ in range(2):
                text = json.dumps(text, ensure_ascii=is_ascii)[1:-1]
                yield text.encode("utf-8", "surrogateescape")
        yield line.replace(b"/", b"\\/")
