"""Tracks which bytes of each frame are still referred to."""

from collections import defaultdict
from collections.abc import Iterable

from backup_tool.repo.blob import Blob, FrameId
from backup_tool.repo.ranges import Range, covers, united


class Usage:
    """The ranges of each frame that some blobs use."""

    def __init__(self) -> None:
        self._ranges: dict[FrameId, list[Range]] = {}

    def add(self, blobs: Iterable[Blob]) -> None:
        found: defaultdict[FrameId, list[Range]] = defaultdict(list)
        for blob in blobs:
            for frame, offset, length in blob.spans():
                if not self.covers(frame, offset, length):
                    found[frame].append((offset, offset + length))
        for frame, ranges in found.items():
            self._ranges[frame] = united([*self.ranges(frame), *ranges])

    def ranges(self, frame: FrameId) -> list[Range]:
        """Return a frame's used ranges, sorted and disjoint."""
        return self._ranges.get(frame, [])

    def size(self, frame: FrameId) -> int:
        return sum(end - start for start, end in self.ranges(frame))

    def covers(self, frame: FrameId, offset: int, length: int) -> bool:
        return covers(self.ranges(frame), [(offset, offset + length)])
