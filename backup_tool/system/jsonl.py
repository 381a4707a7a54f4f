"""Streams JSON Lines. A line that cannot be parsed does not affect the others."""

from collections.abc import Iterator
from typing import BinaryIO

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

MAX_LINE = 256 << 20
"""Longer lines count as bad ones. The longest that people report are under 20 MB."""


def lines(stream: BinaryIO) -> Iterator[bytes]:
    """Split at LF only, as JSON strings may hold other line breaks. An overlong line is cut."""
    pieces = jsontext.utf8_lines(stream, MAX_LINE)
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

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.bad_lines = 0
        self.has_bad_end = False
        """The last line is neither ended nor readable. That is not damage, as it may be half written."""

    def __iter__(self) -> Iterator[Json]:
        for line in lines(self._stream):
            if (record := jsontext.parse_object(line)) is not None:
                yield record
            elif line.strip() and line.endswith(b"\n"):
                self.bad_lines += 1
            elif line.strip():
                self.has_bad_end = True

    @property
    def damage(self) -> str | None:
        return f"{self.bad_lines} of its lines cannot be read" if self.bad_lines else None
