"""Sets of byte ranges within a frame, and the record of those that prune has left in one."""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import BinaryIO

Range = tuple[int, int]
"""From an offset up to, and not including, another."""

_PAIR = struct.Struct("<II")
_COUNT = struct.Struct("<I")
_MAGIC = 0x184D2A5E  # of a skippable zstd frame


def united(ranges: Iterable[Range]) -> list[Range]:
    """In order, and apart from each other."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def covers(ranges: Sequence[Range], wanted: Iterable[Range]) -> bool:
    for start, end in wanted:
        index = bisect_right(ranges, start, key=lambda pair: pair[0])
        if index == 0 or end > ranges[index - 1][1]:
            return False
    return True


def range_record(ranges: Sequence[Range]) -> bytes:
    """To follow the compressed data. The count comes last, so that it can be read from the end."""
    body = b"".join(_PAIR.pack(*pair) for pair in ranges) + _COUNT.pack(len(ranges))
    return _PAIR.pack(_MAGIC, len(body)) + body


def read_range_record(file: BinaryIO, start: int, end: int) -> list[Range] | None:
    """The record at the end of a frame's stored bytes, if there is one."""
    file.seek(max(start, end - _COUNT.size))
    size = _PAIR.size * (int.from_bytes(file.read(_COUNT.size), "little") + 1) + _COUNT.size
    if size > end - start:
        return None
    file.seek(end - size)
    record = file.read(size)
    if len(record) != size:
        return None
    ranges = list(_PAIR.iter_unpack(record[_PAIR.size : -_COUNT.size]))
    return ranges if record == range_record(ranges) else None
