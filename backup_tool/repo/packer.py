"""Gathers new bytes into frames, compresses them on threads, and writes packs."""

import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path

import zstandard

from backup_tool.errors import WriteFailed
from backup_tool.repo.blob import FrameId, Span
from backup_tool.repo.frames import Frames
from backup_tool.repo.pack import PACK_BYTES, OpenPack
from backup_tool.repo.threads import BACKLOG, WORKERS
from backup_tool.system import durable
from backup_tool.system.disks import Reserve

_SETTINGS = zstandard.ZstdCompressionParameters.from_level(3, window_log=22, write_checksum=True)
"""The level's own window would see only half of a frame."""
_per_thread = threading.local()


class Lane(IntEnum):
    """A kind of data that gets frames of its own, so that bytes which are read together lie together."""

    CONTENT = auto()
    INDEX_PAGES = auto()
    """Every lookup in a stored database jumps among these, so their frames are small."""
    TABLES = auto()
    """chatbak's own lists, which `diff` reads without touching any content."""


_FRAME_BYTES = {Lane.CONTENT: 4 << 20, Lane.INDEX_PAGES: 64 << 10, Lane.TABLES: 1 << 20}


@dataclass
class _OpenFrame:
    lane: Lane
    buffer: bytearray
    """Used again for later frames. Fresh ones would fragment the heap, and double the memory in use."""
    id: FrameId = field(default_factory=lambda: os.urandom(16))
    size: int = 0
    chunks: list[tuple[bytes, Span]] = field(default_factory=list)

    def compress(self) -> bytes:
        return compress(self.buffer, self.size)


def compress(buffer: bytearray, size: int) -> bytes:
    if not hasattr(_per_thread, "compressor"):
        _per_thread.compressor = zstandard.ZstdCompressor(compression_params=_SETTINGS)
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    with memoryview(buffer) as view:
        stored: bytes = _per_thread.compressor.compress(view[:size])
    # Compressors and memory have corrupted other tools' backups, so prove the way back now.
    unpacked = _per_thread.decompressor.decompress(stored)
    if len(unpacked) != size or not buffer.startswith(unpacked):
        raise WriteFailed("Compressed data did not unpack to the original.", "Test this computer's memory.")
    return stored


class Packer:
    """Writes new packs. They wait in the staging folder until `publish`, so a failed run leaves nothing."""

    def __init__(self, frames: Frames, staging: Path, reserve: Reserve) -> None:
        self._frames, self._staging, self._reserve = frames, staging, reserve
        self._open_frames: dict[Lane, _OpenFrame] = {}
        self._spare: dict[Lane, list[bytearray]] = {lane: [] for lane in Lane}
        self._compressing: deque[tuple[_OpenFrame, Future[bytes]]] = deque()
        self._new_frames: set[FrameId] = set()
        self._packs: list[OpenPack] = []
        self._pack: OpenPack | None = None
        self._pool = ThreadPoolExecutor(WORKERS)

    def holds(self, span: Span) -> bool:
        is_stored = span[0] in self._frames and not self._frames.is_zeroed(*span)
        return is_stored or span[0] in self._new_frames

    def add(self, lane: Lane, data: bytes, chunk_hash: bytes | None = None) -> Span:
        """Add bytes to the lane's open frame, and return where they are."""
        frame = self._open_frames.get(lane)
        if frame is None:
            # The last piece may run over, and a buffer grows if it must.
            spare, room = self._spare[lane], _FRAME_BYTES[lane] * 17 // 16
            frame = self._open_frames[lane] = _OpenFrame(lane, spare.pop() if spare else bytearray(room))
            self._new_frames.add(frame.id)
        span = (frame.id, frame.size, len(data))
        frame.buffer[frame.size : frame.size + len(data)] = data
        frame.size += len(data)
        if chunk_hash:
            frame.chunks.append((chunk_hash, span))
        if frame.size >= _FRAME_BYTES[lane]:
            self._seal(lane)
        return span

    def flush(self) -> None:
        """Make everything added so far readable."""
        for lane in list(self._open_frames):
            self._seal(lane)
        while self._compressing:
            self._write_oldest()

    def publish(self, folder: Path) -> int:
        """Move the packs into the repository for good, and return their size."""
        self.flush()
        self._finish_pack()
        targets = {p.file.path: folder / p.file.path.name[:2] / p.file.path.name for p in self._packs}
        for staged, target in targets.items():
            durable.make_folders(target.parent)
            durable.rename(staged, target)
        for parent in {target.parent for target in targets.values()}:
            durable.sync_folder(parent)
        self._frames.packs_moved(targets)
        published, self._packs = self._packs, []
        return sum(pack.file.size for pack in published)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        for pack in self._packs:
            pack.file.discard()
        discarded = {pack.file.path for pack in self._packs}
        for frame_id in self._new_frames & self._frames.by_id.keys():
            if self._frames.by_id[frame_id].pack in discarded:
                del self._frames.by_id[frame_id]

    def _seal(self, lane: Lane) -> None:
        frame = self._open_frames.pop(lane)
        self._compressing.append((frame, self._pool.submit(frame.compress)))
        while self._compressing and (self._compressing[0][1].done() or self._is_backed_up()):
            self._write_oldest()

    def _is_backed_up(self) -> bool:
        return sum(frame.size for frame, _ in self._compressing) > BACKLOG * _FRAME_BYTES[Lane.CONTENT]

    def _write_oldest(self) -> None:
        frame, future = self._compressing.popleft()
        stored = future.result()
        self._spare[frame.lane].append(frame.buffer)
        self._reserve.require(self._staging, len(stored))
        if self._pack is None:
            self._pack = OpenPack(self._staging / f"{os.urandom(16).hex()}.pack")
            self._packs.append(self._pack)
        self._frames.by_id[frame.id] = self._pack.add(frame.id, stored, frame.size, frame.chunks, frame.size)
        if self._pack.file.size >= PACK_BYTES:
            self._finish_pack()

    def _finish_pack(self) -> None:
        if self._pack:
            self._pack.finish()
            self._pack = None
