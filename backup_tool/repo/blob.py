"""Describes a stored file: where its bytes are, and the digest that they must have."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import msgspec

from backup_tool.system.records import Count

FrameId = bytes
Span = tuple[FrameId, int, int]
"""A frame, an offset into its raw data, and a length."""

SPAN = struct.Struct("<16sII")


class Blob(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stored file, as a list of spans of frames."""

    size: Count
    digest: str
    """BLAKE3 of the bytes or, if `page_size` is set, of the pages' XXH3-128 hashes."""
    packed_spans: bytes = msgspec.field(name="spans")
    """The spans are packed, because an old database image has hundreds of thousands."""
    page_size: Count = 0

    def __post_init__(self) -> None:
        if len(self.packed_spans) % SPAN.size:
            raise ValueError("Its last span is incomplete")

    def spans(self) -> Iterator[Span]:
        return SPAN.iter_unpack(self.packed_spans)

    def frames(self) -> set[FrameId]:
        return {frame for frame, _, _ in self.spans()}


class SpanList:
    """Collects spans, joining each to the one before where it can."""

    def __init__(self) -> None:
        self._packed = bytearray()
        self._frame, self._offset, self._length = b"", 0, 0

    def add(self, frame: FrameId, offset: int, length: int) -> None:
        if frame == self._frame and offset == self._offset + self._length:
            self._length += length
        else:
            self._packed += self._last()
            self._frame, self._offset, self._length = frame, offset, length

    def packed(self) -> bytes:
        return bytes(self._packed + self._last())

    def _last(self) -> bytes:
        return SPAN.pack(self._frame, self._offset, self._length) if self._length else b""


class SpanMap:
    """Finds the spans behind any range of a blob."""

    def __init__(self, blob: Blob) -> None:
        self._packed = blob.packed_spans
        self._starts = array("Q", accumulate((length for _, _, length in blob.spans()), initial=0))

    def covering(self, position: int, length: int) -> Iterator[Span]:
        end = min(position + length, self._starts[-1])
        index = bisect_right(self._starts, position) - 1
        while position < end:
            frame, offset, _ = SPAN.unpack_from(self._packed, index * SPAN.size)
            stop = min(end, self._starts[index + 1])
            yield frame, offset + position - self._starts[index], stop - position
            position, index = stop, index + 1


def differing_ranges(old: Blob, new: Blob) -> Iterator[range]:
    """Yield, in order, the ranges of `old` for which `new` does not refer to the very same stored bytes."""
    theirs, position = new.spans(), 0
    other_frame, other_offset, other_length = b"", 0, 0
    for frame, offset, length in old.spans():
        while length:
            if not other_length:
                other_frame, other_offset, other_length = next(theirs, (b"", 0, length))
            shared = min(length, other_length)
            if shared and (other_offset != offset or other_frame != frame):
                yield range(position, position + shared)
            position, offset, length = position + shared, offset + shared, length - shared
            other_offset, other_length = other_offset + shared, other_length - shared
