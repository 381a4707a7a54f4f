"""Finds and unpacks frames. Nothing leaves here unless its hash is right.

Prune zeroes the unused ranges of a frame and keeps its id. So after a pull, or a prune that was cut
short, there can be several copies of a frame, each with other ranges left. They are read as one.
"""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import zstandard
from blake3 import blake3

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import FrameId
from backup_tool.repo.pack import MAX_FRAME, Frame, framing_is_intact, packs_in, read_frames
from backup_tool.repo.ranges import Range, covers, read_range_record, united
from backup_tool.system.sharing import describe_refusal

_CACHE_BYTES = 32 << 20


class Frames:
    """The frames in all of a repository's packs, by id."""

    def __init__(self, folder: Path, known_bad: dict[FrameId, str]) -> None:
        self.packs = packs_in(folder)
        self.broken_packs: dict[Path, str] = {}
        self.by_id: dict[FrameId, Frame] = {}
        self.known_bad = known_bad
        """What `verify` said of each frame that it could not read. New snapshots do not rely on these."""
        self.twice: dict[FrameId, list[Frame]] = {}
        """Every copy of the frames that have more than one."""
        self.zeroed: set[FrameId] = set()
        """The frames of which some copy has ranges zeroed."""
        self._filled: dict[FrameId, list[Range]] = {}
        self._recent: OrderedDict[FrameId, bytes] = OrderedDict()
        self._recent_bytes = 0
        for path in self.packs:
            try:
                frames, intact = read_frames(path)
            except OSError as error:
                self.broken_packs[path] = f"it cannot be read: {describe_refusal(error)}"
                continue
            if not intact:
                self.broken_packs[path] = "its table of contents is damaged or cut off"
            for frame in frames:
                if (first := self.by_id.setdefault(frame.id, frame)) is not frame:
                    self.twice.setdefault(frame.id, [first]).append(frame)
                if frame.filled_size < frame.raw_size:
                    self.zeroed.add(frame.id)

    def __contains__(self, frame_id: FrameId) -> bool:
        return frame_id in self.by_id and frame_id not in self.known_bad

    def mark_bad(self, frame_ids: Iterable[FrameId], fault: str) -> None:
        self.known_bad.update(dict.fromkeys(frame_ids, fault))

    def forget_bad(self) -> None:
        self.known_bad.clear()

    def copies(self, frame_id: FrameId) -> list[Frame]:
        if frame_id in self.twice:
            return self.twice[frame_id]
        return [self.by_id[frame_id]] if frame_id in self.by_id else []

    def is_zeroed(self, frame_id: FrameId, offset: int, length: int) -> bool:
        """Say whether prune has zeroed some of these bytes in every copy."""
        if frame_id not in self.zeroed:
            return False
        if frame_id not in self._filled:
            self._filled[frame_id] = united(r for copy in self.copies(frame_id) for r in filled_ranges(copy))
        return not covers(self._filled[frame_id], [(offset, offset + length)])

    def rely_on(self, frame: Frame) -> None:
        """Forget the other copies of a frame."""
        self.by_id[frame.id] = frame
        self.twice.pop(frame.id, None)
        self._filled.pop(frame.id, None)
        if frame.filled_size < frame.raw_size:
            self.zeroed.add(frame.id)

    def packs_moved(self, targets: dict[Path, Path]) -> None:
        if not targets:
            return
        self.packs += targets.values()
        for frame in list(self.by_id.values()):
            if frame.pack in targets:
                self.by_id[frame.id] = replace(frame, pack=targets[frame.pack])

    def cached(self, frame_id: FrameId) -> bytes:
        """Return a frame's raw data, and keep it for a while. Only one thread may call this."""
        if frame_id in self._recent:
            self._recent.move_to_end(frame_id)
            return self._recent[frame_id]
        raw = self._recent[frame_id] = self.unpack(frame_id)
        self._recent_bytes += len(raw)
        while self._recent_bytes > _CACHE_BYTES:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1])
        return raw

    def unpack(self, frame_id: FrameId) -> bytes:
        if frame_id in self.twice:
            return _unpack_together(self.twice[frame_id])
        if frame_id not in self.by_id:
            raise RepositoryDamaged(f"Stored data is missing: no pack holds frame {frame_id.hex()}.")
        return unpack_copy(self.by_id[frame_id])


def pack_is_intact(path: Path) -> bool:
    """Check every byte against its hash."""
    with suppress(OSError, RepositoryDamaged):
        return framing_is_intact(path) and all(map(stored_bytes, read_frames(path)[0]))
    return False


def filled_ranges(frame: Frame) -> list[Range]:
    """Return what is not zeroed in one copy. A damaged record claims all, and fails when the copy is read."""
    if frame.filled_size < frame.raw_size:
        with suppress(OSError), frame.pack.open("rb") as file:
            ranges = read_range_record(file, frame.offset, frame.offset + frame.stored_size)
            if ranges and sum(end - start for start, end in ranges) == frame.filled_size:
                return ranges
    return [(0, frame.raw_size)]


def stored_bytes(frame: Frame) -> bytes:
    try:
        with frame.pack.open("rb") as file:
            file.seek(frame.offset)
            stored = file.read(min(frame.stored_size, 2 * MAX_FRAME))
    except OSError as error:
        raise RepositoryDamaged(f"Cannot read {frame.pack}: {describe_refusal(error)}.") from error
    if blake3(stored).digest() != frame.hash:
        raise _damaged(frame)
    return stored


def unpack_copy(frame: Frame) -> bytes:
    stored = stored_bytes(frame)
    with suppress(zstandard.ZstdError):
        if zstandard.frame_content_size(stored) == frame.raw_size <= MAX_FRAME:
            return zstandard.decompress(stored)
    raise _damaged(frame)


def _unpack_together(copies: list[Frame]) -> bytes:
    """Merge the copies of a frame. A damaged one does no harm if the others have all that it had."""
    raw, found = bytearray(), list[Range]()
    failures = []
    for copy in sorted(copies, key=lambda copy: -copy.filled_size):
        if covers(found, ranges := filled_ranges(copy)):
            continue
        try:
            data = unpack_copy(copy)
        except RepositoryDamaged as error:
            failures.append((ranges, error))
            continue
        raw = raw or bytearray(len(data))
        for start, end in ranges:
            raw[start:end] = data[start:end]
        found = united([*found, *ranges])
    for ranges, failure in failures:
        if not covers(found, ranges):
            raise failure
    return bytes(raw)


def _damaged(frame: Frame) -> RepositoryDamaged:
    return RepositoryDamaged(f"{frame.pack} is damaged near byte {frame.offset}.")
