"""Adds data to a repository. The data comes first, and then the one document that commits it."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from blake3 import blake3
from pyfastcdc import FastCDC

from backup_tool.progress import Advance, ignore
from backup_tool.repo.blob import Blob, SpanList
from backup_tool.repo.chunk_index import ChunkIndex
from backup_tool.repo.images import ImageWriter
from backup_tool.repo.manifest import FileEntry, ToolRecord
from backup_tool.repo.packer import Lane, Packer
from backup_tool.repo.patching import Patcher
from backup_tool.repo.reader import Reader
from backup_tool.system import jsontext
from backup_tool.system.disks import Reserve

_BLOCK = 1 << 20


class Writer:
    """Stores one run's files, tables and database images as blobs, without repeating stored chunks."""

    def __init__(self, reader: Reader, packs: Path, staging: Path, cache: Path, reserve: Reserve) -> None:
        self._reader, self._packs, self._cache = reader, packs, cache
        self._packer = Packer(reader.frames, staging, reserve)
        self._cutter = FastCDC(48 << 10, min_size=16 << 10, max_size=256 << 10)  # 64 KiB on average
        self._chunks: ChunkIndex | None = None
        """Opened on first use, since bringing it up to date reads every new pack's table."""
        self.images = ImageWriter(self._packer, reader, cache / "pages")
        self.patcher = Patcher(self._packer, reader)

    def store_stream(self, stream: BinaryIO, size: int, advance: Advance = ignore) -> Blob:
        """Store at most `size` bytes, so that a file which is still growing has an end."""

        def blocks() -> Iterable[bytes]:
            left = size
            while block := stream.read(min(left, _BLOCK)):
                left -= len(block)
                advance(len(block))
                yield block

        return self.store_blocks(blocks())

    def store_blocks(self, blocks: Iterable[bytes]) -> Blob:
        return self._store(blocks, Lane.CONTENT)

    def store_table(self, data: bytes) -> Blob:
        return self._store([data], Lane.TABLES)

    def store_records(self, records: Iterable[Any]) -> Blob:
        return self._store((jsontext.dumps(record) + b"\n" for record in records), Lane.TABLES)

    def store_file_list(self, entries: Collection[FileEntry], record: ToolRecord) -> ToolRecord:
        """Store the list of an app's files, and return its record with that list and its totals."""
        table, size = self.store_records(e.to_json() for e in entries), sum(e.blob.size for e in entries)
        return replace(record, files=table, file_count=len(entries), size=size)

    def flush(self) -> None:
        """Make everything stored so far readable."""
        self._packer.flush()

    def publish(self) -> int:
        """Make the data durable, and return how many bytes the packs take."""
        return self._packer.publish(self._packs)

    def close(self) -> None:
        self._packer.close()
        if self._chunks:
            self._chunks.close()

    def _store(self, blocks: Iterable[bytes], lane: Lane) -> Blob:
        if self._chunks is None:
            self._chunks = ChunkIndex(self._cache / "chunks.db", self._reader.frames.packs)
        index = self._chunks
        digest, spans, size, waiting = blake3(), SpanList(), 0, bytearray()

        def cut(*, keep_last: bool) -> None:
            data = bytes(waiting)
            chunks = [
                data[chunk.offset : chunk.offset + chunk.length] for chunk in self._cutter.cut_buf(data)
            ]
            waiting[:] = chunks.pop() if keep_last else b""  # its end is not a real cut point
            for chunk in chunks:
                chunk_hash = blake3(chunk).digest()
                span = index.find(chunk_hash)
                if span is None or not self._packer.holds(span):
                    span = self._packer.add(lane, chunk, chunk_hash)
                    index.note(chunk_hash, span)
                spans.add(*span)

        for block in blocks:
            digest.update(block)
            size += len(block)
            waiting += block
            if len(waiting) >= _BLOCK:
                cut(keep_last=True)
        cut(keep_last=False)
        return Blob(size, digest.hexdigest(), spans.packed())
