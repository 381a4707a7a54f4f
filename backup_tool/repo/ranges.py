"""Works with sets of byte ranges in a frame, and with the record of those that prune has left in one."""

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
    """Return the union of some ranges, sorted and disjoint."""
    merged: list[Range] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def covers(ranges: Sequence[Range], wanted: Iterable[Range]) -> bool:
    """Say whether every wanted range lies within one of `ranges`, which are sorted and disjoint."""
    for start, end in wanted:
        index = bisect_right(ranges, start, key=lambda pair: pair[0])
        if index == 0 or end > ranges[index - 1][1]:
            return False
    return True


def range_record(ranges: Sequence[Range]) -> bytes:
    """Return the record that follows a frame's data. Its count comes last, so it reads from the end."""
    body = b"".join(_PAIR.pack(*pair) for pair in ranges) + _COUNT.pack(len(ranges))
    return _PAIR.pack(_MAGIC, len(body)) + body


def read_range_record(file: BinaryIO, start: int, end: int) -> list[Range] | None:
    """Return the ranges recorded at the end of a frame's stored bytes, if there are any."""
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
