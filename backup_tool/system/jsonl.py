"""Streams JSON Lines. A line that cannot be parsed does not affect the others."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

MAX_LINE = 256 << 20
"""Longer lines count as bad ones. The longest that people report are under 20 MB."""
NUL, CR, BOM = b"\0", b"\r", codecs.BOM_UTF8
_SEPARATORS = re.compile(rb"[\0\r]+")


def lines(stream: BinaryIO, *, uncut: bool = False) -> Iterator[bytes]:
    """Yield the lines, and give one of its own to each record that only NULs or a CR set apart.

    An overlong line is cut, or with `uncut` comes in pieces.
    """
    pieces = jsontext.utf8_lines(stream, MAX_LINE)
    for line in pieces if uncut else _ended_by_lf(pieces):
        if NUL in line or CR in line:
            yield from _set_apart(line) or [line]
        else:
            yield line


def _set_apart(line: bytes) -> list[bytes]:
    """Split a line that does not parse at its NULs and CRs, if that frees a record. Its length is kept.

    A crash leaves NULs where the end of a file was not written yet, and the app then appends to them.
    """
    if not _SEPARATORS.search(line.removesuffix(b"\r\n")) or jsontext.parse_object(line) is not None:
        return []
    pieces = _SEPARATORS.sub(lambda run: b"\n".rjust(len(run[0])), line).splitlines(keepends=True)
    return pieces if any(map(jsontext.parse_object, pieces)) else []


def _ended_by_lf(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Split at LF only, as JSON strings may hold other line breaks. An overlong line is cut."""
    for line in pieces:
        if len(line) >= MAX_LINE and not line.endswith(b"\n"):
            line = line[:100] + b"\n"
            for rest in pieces:
                if rest.endswith(b"\n"):
                    break
        yield line


def lines_not_in(stream: BinaryIO, other: BinaryIO) -> Iterator[bytes]:
    """Yield the lines of `stream` that are not blank, and that `other` lacks."""
    known = {hash(line.strip()) for line in lines(other)}
    return (line for line in lines(stream) if line.strip(b"\0 \t\r\n") and hash(line.strip()) not in known)


class Records:
    """Iterates over the objects in a stream, and counts the lines that hold none."""

    def __init__(self, stream: BinaryIO, harmless: bytes = BOM) -> None:
        """`harmless` has those of `BOM`, `NUL` and `CR` that the app itself reads past."""
        self._stream, self._harmless = stream, harmless
        self._is_at_start = True
        self.bad_lines = 0
        self.has_bad_end = False
        """The last line is neither ended nor readable. That is not damage, as it may be half written."""
        self.flaw = ""
        """Why the app misses some of the records that were read, as the rest of a sentence about the file."""

    def __iter__(self) -> Iterator[Json]:
        return self.followed_by(self._stream)

    def followed_by(self, stream: BinaryIO) -> Iterator[Json]:
        """Yield the objects in a further part of the same file, and add its bad lines to the count."""
        read = partial(stream.readline, MAX_LINE)
        if (first := read()).startswith(BOM) and self._is_at_start:
            first = first.removeprefix(BOM)
            if BOM not in self._harmless:
                self.flaw = "starts with a byte order mark"
        self._is_at_start = False
        for line in _ended_by_lf(chain([first], iter(read, b""))):
            if (record := jsontext.parse_object(line)) is not None:
                yield record
            elif pieces := _set_apart(line):
                if (separator := NUL if NUL in line else CR) not in self._harmless:
                    self.flaw = f"has records with {'NUL bytes' if separator == NUL else 'CR'} between them"
                for piece in pieces:
                    if (record := jsontext.parse_object(piece)) is None:
                        self._count(piece)
                    else:
                        yield record
            else:
                self._count(line)

    @property
    def damage(self) -> str | None:
        if self.bad_lines:
            return f"{self.bad_lines} of its lines cannot be read"
        return f"it {self.flaw}" if self.flaw else None

    def _count(self, line: bytes) -> None:
        if line.strip() and line.endswith(b"\n"):
            self.bad_lines += 1
        elif line.strip():
            self.has_bad_end = True
