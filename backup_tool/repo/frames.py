"""Finds and unpacks frames. Nothing leaves here unless its hash is right."""

import re
from collections import OrderedDict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import zstandard
from blake3 import blake3

from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import FrameId
from backup_tool.repo.pack import MAX_FRAME, Frame, read_frames

_PACK_NAME = re.compile(r"[0-9a-f]{32}\.pack")
_CACHE_BYTES = 32 << 20


class Frames:
    def __init__(self, folder: Path, known_bad: dict[FrameId, str]) -> None:
        self.packs = sorted(path for path in folder.glob("*/*.pack") if _PACK_NAME.fullmatch(path.name))
        self.broken_packs: dict[Path, str] = {}
        self.by_id: dict[FrameId, Frame] = {}
        self.known_bad = known_bad
        """What `verify` said of each frame that it could not read. New snapshots do not rely on these."""
        self.twice: set[FrameId] = set()
        """An interrupted prune left two copies of these, of which one may be zeroed in part."""
        self._recent: OrderedDict[FrameId, bytes] = OrderedDict()
        self._recent_bytes = 0
        for path in self.packs:
            try:
                frames, intact = read_frames(path)
            except OSError as error:
                self.broken_packs[path] = f"it cannot be read: {error.strerror}"
                continue
            if not intact:
                self.broken_packs[path] = "its table of contents is damaged or cut off"
            self.twice.update(frame.id for frame in frames if frame.id in self.by_id)
            self.by_id.update((frame.id, frame) for frame in frames)

    def __contains__(self, frame_id: FrameId) -> bool:
        return frame_id in self.by_id and frame_id not in self.known_bad

    def packs_moved(self, targets: dict[Path, Path]) -> None:
        self.packs += targets.values()
        for frame in list(self.by_id.values()) if targets else ():
            if frame.pack in targets:
                self.by_id[frame.id] = replace(frame, pack=targets[frame.pack])

    def cached(self, frame_id: FrameId) -> bytes:
        """A frame's raw data, kept for a while. For one thread only."""
        if frame_id in self._recent:
            self._recent.move_to_end(frame_id)
            return self._recent[frame_id]
        raw = self._recent[frame_id] = self.unpack(frame_id)
        self._recent_bytes += len(raw)
        while self._recent_bytes > _CACHE_BYTES:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1])
        return raw

    def unpack(self, frame_id: FrameId) -> bytes:
        stored, frame = self.stored(frame_id), self.by_id[frame_id]
        with suppress(zstandard.ZstdError):
            if zstandard.frame_content_size(stored) == frame.raw_size <= MAX_FRAME:
                return zstandard.decompress(stored)
        raise _damaged(frame)

    def stored(self, frame_id: FrameId) -> bytes:
        frame = self.by_id.get(frame_id)
        if frame is None:
            raise RepositoryDamaged(f"Stored data is missing: no pack holds frame {frame_id.hex()}.")
        try:
            with frame.pack.open("rb") as file:
                file.seek(frame.offset)
                stored = file.read(min(frame.stored_size, 2 * MAX_FRAME))
        except OSError as error:
            raise RepositoryDamaged(f"Cannot read {frame.pack}: {error.strerror}.") from error
        if blake3(stored).digest() != frame.hash:
            raise _damaged(frame)
        return stored


def _damaged(frame: Frame) -> RepositoryDamaged:
    return RepositoryDamaged(f"{frame.pack} is damaged near byte {frame.offset}.")
