"""Gives back the space that nothing refers to.

A frame that is partly in use is written again with the rest zeroed. It keeps its id and its offsets,
so no manifest changes. An old pack goes only once its replacement is durable.
"""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.errors import NoSpace, RepositoryDamaged
from backup_tool.progress import Advance
from backup_tool.repo.blob import SPAN, Blob, FrameId, Span
from backup_tool.repo.frames import Frames, filled_ranges, stored_bytes, unpack_copy
from backup_tool.repo.pack import PACK_BYTES, Frame, OpenPack, read_chunks, read_frames
from backup_tool.repo.packer import compress
from backup_tool.repo.ranges import Range, covers, range_record, united
from backup_tool.system import durable

_WORTH_REWRITING = 0.1
"""The share of a pack that must be unused."""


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


@dataclass
class Candidate:
    """A pack that is worth rewriting."""

    path: Path
    size: int
    frames: list[Frame] = field(default_factory=list)
    """The frames that are in use."""
    live: int = 0
    """About how many of its bytes will remain."""
    waste: int = 0


@dataclass
class Freed:
    """How much space repacking gave back."""

    size: int = 0
    needs_space: int = 0
    """How much free space it takes to go on, if the disk was too full."""


def worth_repacking(frames: Frames, usage: Usage, *, thorough: bool) -> list[Candidate]:
    """Return the packs to rewrite, those that need least room first. `thorough` leaves no unused byte."""
    found = []
    _choose_among_copies(frames, usage)
    for path in frames.packs:
        if path in frames.broken_packs:  # it may hold more than can be seen, so it is left for a person
            continue
        pack, held = Candidate(path, path.stat().st_size), read_frames(path)[0]
        for frame in held:
            used = min(usage.size(frame.id), frame.filled_size) if frame in frames.copies(frame.id) else 0
            if used:
                pack.frames.append(frame)
            pack.live += frame.stored_size * used // frame.filled_size
            pack.waste += math.ceil(frame.stored_size * (frame.filled_size - used) / frame.filled_size)
        is_readable = all(_is_all_there(frames, usage, frame.id) for frame in pack.frames)
        has_duplicates = any(frames.copies(frame.id) != [frame] for frame in held)
        allowed_waste = 0 if thorough else (pack.live + pack.waste) * _WORTH_REWRITING
        if is_readable and (has_duplicates or pack.waste > allowed_waste):
            found.append(pack)
    return sorted(found, key=lambda pack: pack.live)


def _choose_among_copies(frames: Frames, usage: Usage) -> None:
    """Rely on one copy where it reads and has all that is in use. The others are merged as they are moved."""
    for frame_id, copies in list(frames.twice.items()):
        for copy in sorted(copies, key=lambda copy: (copy.filled_size, copy.pack)):
            if copy.pack not in frames.broken_packs and covers(filled_ranges(copy), usage.ranges(frame_id)):
                with suppress(RepositoryDamaged):
                    unpack_copy(copy)
                    frames.rely_on(copy)
                    break


def _is_all_there(frames: Frames, usage: Usage, frame_id: FrameId) -> bool:
    lacks = (frames.is_zeroed(frame_id, start, end - start) for start, end in usage.ranges(frame_id))
    return frame_id in frames and not any(lacks)


def repack(frames: Frames, usage: Usage, packs: list[Candidate], staging: Path, advance: Advance) -> Freed:
    """Rewrite these packs without their unused bytes, and delete the old ones."""
    freed = Freed()
    for batch in _batches(packs, staging):
        try:
            written = _rewrite(frames, usage, batch, staging)
        except NoSpace:
            freed.needs_space = freed.needs_space or sum(pack.live for pack in batch)
            continue
        except RepositoryDamaged:  # `verify` reports it; what is left of it stays
            continue
        for pack in batch:
            durable.remove(pack.path)
            durable.remove_if_empty(pack.path.parent)
            advance(pack.size)
        freed.size += sum(pack.size for pack in batch) - written
    return freed


def _batches(packs: list[Candidate], staging: Path) -> Iterator[list[Candidate]]:
    """Group the packs that go into one new pack, as far as the disk has room for both at once."""
    batch: list[Candidate] = []
    for pack in packs:
        room = min(PACK_BYTES, shutil.disk_usage(staging).free // 4)
        if batch and (not batch[-1].frames or sum(p.live for p in (*batch, pack)) > room):
            yield batch
            batch = []
        batch.append(pack)
    if batch:
        yield batch


def _rewrite(frames: Frames, usage: Usage, batch: list[Candidate], staging: Path) -> int:
    """Write what is in use of these packs to a new one, and return its size."""
    taken: set[FrameId] = set()
    for pack in batch:  # a frame with several copies is written once, merged, for the first of them
        pack.frames = [f for f in pack.frames if f.id not in taken and f in frames.copies(f.id)]
        taken.update(frame.id for frame in pack.frames)
    if not taken:
        return 0
    new = OpenPack(staging / f"{os.urandom(16).hex()}.pack")
    with new.file:
        written = [frame for pack in batch for frame in _copy(frames, usage, pack, new)]
        new.finish(flush_drive=True)
        target = batch[0].path.parent.parent / new.file.path.name[:2] / new.file.path.name
        durable.install(new.file.path, target)
    for frame in written:
        frames.rely_on(frame)
    frames.packs_moved({new.file.path: target})
    return new.file.size


def _copy(frames: Frames, usage: Usage, pack: Candidate, new: OpenPack) -> Iterator[Frame]:
    chunks: defaultdict[FrameId, list[tuple[bytes, Span]]] = defaultdict(list)
    for chunk_hash, packed in read_chunks(pack.path):
        if usage.covers(*(span := SPAN.unpack(packed))):  # the others are about to be zeros
            chunks[span[0]].append((chunk_hash, span))
    for frame in pack.frames:
        used = usage.size(frame.id)
        is_as_needed = used == frame.filled_size and frame.id not in frames.twice
        stored = stored_bytes(frame) if is_as_needed else _zeroed(frames, usage, frame.id)
        yield new.add(frame.id, stored, frame.raw_size, chunks[frame.id], used)


def _zeroed(frames: Frames, usage: Usage, frame_id: FrameId) -> bytes:
    raw = frames.unpack(frame_id)
    kept = bytearray(len(raw))
    for start, end in usage.ranges(frame_id):
        kept[start:end] = raw[start:end]
    return compress(kept, len(kept)) + range_record(usage.ranges(frame_id))
