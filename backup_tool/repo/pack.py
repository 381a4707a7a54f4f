"""Writes, finds and parses pack files. See docs/internals/repository-format.md."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from backup_tool.repo.blob import SPAN, FrameId, Span
from backup_tool.system.durable import NewFile

PACK_NAME = re.compile(r"[0-9a-f]{32}\.pack")
PACK_BYTES = 64 << 20
MAX_FRAME = 16 << 20
"""No frame may claim more raw bytes than this, so that a damaged pack cannot exhaust memory."""

# Our records sit in zstd's skippable frames, so the stock `zstd` program can unpack a pack.
_SKIPPABLE = struct.Struct("<II")
_HEADER_MAGIC, _TRAILER_MAGIC = 0x184D2A5C, 0x184D2A5D
_HEADER = struct.Struct("<16sIII32s")  # the fields of `Frame`, up to its hash
_CHUNK = struct.Struct(f"<32s{SPAN.size}s")
_FOOTER = struct.Struct("<II32s32s4s")  # frames, chunks, hash of each table, signature
_SIGNATURE = b"CBK1"
_HEADER_SIZE = _SKIPPABLE.size + _HEADER.size


@dataclass(frozen=True, slots=True)
class Frame:
    """One compressed block of data, and where it is in its pack."""

    id: FrameId
    stored_size: int
    raw_size: int
    filled_size: int
    """How much of the raw data prune has not zeroed."""
    hash: bytes
    """The BLAKE3 hash of the stored bytes."""
    pack: Path
    offset: int

    def header(self) -> bytes:
        fields = _HEADER.pack(self.id, self.stored_size, self.raw_size, self.filled_size, self.hash)
        return _SKIPPABLE.pack(_HEADER_MAGIC, _HEADER.size) + fields


class OpenPack:
    """A pack that is being written."""

    def __init__(self, path: Path) -> None:
        self.file = NewFile(path)
        self._frames: list[Frame] = []
        self._chunks = bytearray()

    def add(
        self,
        frame_id: FrameId,
        stored: bytes,
        raw_size: int,
        chunks: list[tuple[bytes, Span]],
        filled_size: int,
    ) -> Frame:
        offset = self.file.size + _HEADER_SIZE
        frame = Frame(
            frame_id, len(stored), raw_size, filled_size, blake3(stored).digest(), self.file.path, offset
        )
        self.file.write(frame.header() + stored)
        self._frames.append(frame)
        for chunk_hash, span in chunks:
            self._chunks += _CHUNK.pack(chunk_hash, SPAN.pack(*span))
        return frame

    def finish(self, *, flush_drive: bool = False) -> None:
        self.file.write(_trailer(self._frames, bytes(self._chunks)))
        self.file.finish(flush_drive=flush_drive)


def _trailer(frames: list[Frame], chunks: bytes) -> bytes:
    table = b"".join(frame.header()[_SKIPPABLE.size :] for frame in frames)
    hashes = blake3(table).digest(), blake3(chunks).digest()
    body = chunks + table + _FOOTER.pack(len(frames), len(chunks) // _CHUNK.size, *hashes, _SIGNATURE)
    return _SKIPPABLE.pack(_TRAILER_MAGIC, len(body)) + body


def read_frames(path: Path) -> tuple[list[Frame], bool]:
    """Return the frames of a pack, and whether its table of contents was intact."""
    with open(path, "rb", buffering=0) as file:  # a buffer would cost as much as the two small reads
        table = _read_table(file, chunks=False)
        if table is None:
            return list(_scan(file, path)), False
    frames, offset = [], 0
    for start in range(0, len(table), _HEADER.size):
        frames.append(_frame(table, start, path, offset))
        offset = frames[-1].offset + frames[-1].stored_size
    return frames, True


def _frame(data: bytes, start: int, pack: Path, header_offset: int) -> Frame:
    frame_id, stored_size, raw_size, filled_size, digest = _HEADER.unpack_from(data, start)
    return Frame(frame_id, stored_size, raw_size, filled_size, digest, pack, header_offset + _HEADER_SIZE)


def read_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk's hash and packed span, or nothing if the table is damaged, which only costs space."""
    with path.open("rb") as file:
        return _CHUNK.iter_unpack(_read_table(file, chunks=True) or b"")


def framing_is_intact(path: Path) -> bool:
    """Check every byte of a pack that is not frame data."""
    frames, intact = read_frames(path)
    with path.open("rb") as file:
        chunks = _read_table(file, chunks=True)
        if not intact or chunks is None or list(_scan(file, path)) != frames:
            return False
        file.seek(sum(_HEADER_SIZE + frame.stored_size for frame in frames))
        return file.read() == _trailer(frames, chunks)


def _read_table(file: BinaryIO, *, chunks: bool) -> bytes | None:
    end = file.seek(0, os.SEEK_END) - _FOOTER.size
    if end < 0:
        return None
    file.seek(end)
    frame_count, chunk_count, frames_hash, chunks_hash, signature = _FOOTER.unpack(file.read(_FOOTER.size))
    size, expected = frame_count * _HEADER.size, frames_hash
    if chunks:
        end, size, expected = end - size, chunk_count * _CHUNK.size, chunks_hash
    if signature != _SIGNATURE or size > end:
        return None
    file.seek(end - size)
    table = file.read(size)
    return table if blake3(table).digest() == expected else None


def _scan(file: BinaryIO, path: Path) -> Iterator[Frame]:
    """Follow the headers from the start, which saves the front of a pack that was cut short."""
    size, offset = file.seek(0, os.SEEK_END), 0
    while offset + _HEADER_SIZE <= size:
        file.seek(offset)
        header = file.read(_HEADER_SIZE)
        frame = _frame(header, _SKIPPABLE.size, path, offset)
        offset = frame.offset + frame.stored_size
        if header != frame.header() or offset > size:
            return
        yield frame


def packs_in(folder: Path) -> list[Path]:
    packs = []
    for part in sorted(folder.glob("*")):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            packs += sorted((p for p in part.iterdir() if PACK_NAME.fullmatch(p.name)), key=str)
    return packs
