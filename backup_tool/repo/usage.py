"""Which bytes of each frame are still referred to."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from backup_tool.repo.blob import Blob, FrameId

Range = tuple[int, int]
"""From an offset up to, and not including, another."""


class Usage:
    def __init__(self) -> None:
        self._ranges: dict[FrameId, list[Range]] = {}

    def add(self, blobs: Iterable[Blob]) -> None:
        found: defaultdict[FrameId, list[Range]] = defaultdict(list)
        for blob in blobs:
            for frame, offset, length in blob.spans():
                if not self.covers(frame, offset, length):
                    found[frame].append((offset, offset + length))
        for frame, ranges in found.items():
            merged: list[Range] = []
            for start, end in sorted([*self.ranges(frame), *ranges]):
                if merged and start <= merged[-1][1]:
                    merged[-1] = merged[-1][0], max(end, merged[-1][1])
                else:
                    merged.append((start, end))
            self._ranges[frame] = merged

    def ranges(self, frame: FrameId) -> list[Range]:
        """In order, and apart from each other."""
        return self._ranges.get(frame, [])

    def size(self, frame: FrameId) -> int:
        return sum(end - start for start, end in self.ranges(frame))

    def covers(self, frame: FrameId, offset: int, length: int) -> bool:
        ranges = self.ranges(frame)
        index = bisect_right(ranges, offset, key=lambda pair: pair[0])
        return index > 0 and offset + length <= ranges[index - 1][1]
