"""Adds data to a repository. The data comes first, and then the one document that commits it."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, BinaryIO

from blake3 import blake3
from pyfastcdc import FastCDC

from backup_tool.errors import RepositoryDamaged
from backup_tool.progress import Advance, ignore
from backup_tool.repo.blob import Blob, SpanList, SpanMap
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
        return self.store_blocks(_blocks(stream, size, advance))

    def store_grown(self, stream: BinaryIO, size: int, earlier: Blob) -> Blob:
        """Work like `store_stream`, but share every byte that both start with, and not only whole chunks."""
        old, blocks, shared, rest = SpanMap(earlier), _blocks(stream, size, ignore), 0, b""
        digest = blake3()
        for block in blocks:
            same = 0
            with suppress(RepositoryDamaged):
                same = _common_length(block, self._reader.read_at(old, shared, len(block)))
            digest.update(block[:same])
            shared += same
            if rest := block[same:]:
                break
        return _joined(old, [(0, shared)], self._store(chain([rest], blocks), Lane.CONTENT, digest))

    def store_edited_lines(self, lines: Iterable[bytes], earlier: Blob | None) -> tuple[Blob, int]:
        """Store a table as the lines that it shares with an earlier one, and then the others.

        Return it with the size of that first part.
        """
        new = dict.fromkeys(lines)
        old: list[bytes] = []
        with suppress(RepositoryDamaged):
            old = list(self._reader.lines(earlier)) if earlier else []
        digest, shared, position = blake3(), [], 0
        for is_shared, group in groupby(old, new.__contains__):
            run = b"".join(group)
            if is_shared:
                digest.update(run)
                shared.append((position, len(run)))
            position += len(run)
        known = set(old)
        added = self._store((line for line in new if line not in known), Lane.TABLES, digest)
        return _joined(SpanMap(earlier or added), shared, added), sum(length for _, length in shared)

    def store_blocks(self, blocks: Iterable[bytes]) -> Blob:
        return self._store(blocks, Lane.CONTENT)

    def store_table(self, data: bytes) -> Blob:
        return self._store([data], Lane.TABLES)

    def store_records(self, records: Iterable[Any]) -> Blob:
        return self._store(map(line_of, records), Lane.TABLES)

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

    def _store(self, blocks: Iterable[bytes], lane: Lane, digest: blake3 | None = None) -> Blob:
        """Store blocks. The `digest` of the result goes on from the one that is given."""
        if self._chunks is None:
            self._chunks = ChunkIndex(self._cache / "chunks.db", self._reader.frames.packs)
        index = self._chunks
        digest, spans, size, waiting = digest or blake3(), SpanList(), 0, bytearray()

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


def line_of(record: Any) -> bytes:
    return jsontext.dumps(record) + b"\n"


def _blocks(stream: BinaryIO, size: int, advance: Advance) -> Iterator[bytes]:
    while block := stream.read(min(size, _BLOCK)):
        size -= len(block)
        advance(len(block))
        yield block


def _common_length(first: bytes, second: bytes) -> int:
    if first.startswith(second):
        return len(second)
    return bisect_left(
        range(min(len(first), len(second))), True, key=lambda n: first[: n + 1] != second[: n + 1]
    )


def _joined(earlier: SpanMap, ranges: list[tuple[int, int]], end: Blob) -> Blob:
    """Return these ranges of an earlier blob, each a start and a length, followed by a new end."""
    spans = SpanList()
    for span in chain(*(earlier.covering(*each) for each in ranges), end.spans()):
        spans.add(*span)
    return Blob(sum(length for _, length in ranges) + end.size, end.digest, spans.packed())
