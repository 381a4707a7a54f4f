"""Reads stored files back: in order, at any offset, as a database, or into a file."""

import io
import tempfile
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import chain
from typing import IO, Any, BinaryIO

import apsw
from blake3 import blake3
from xxhash import xxh3_128_digest

from backup_tool.errors import RepositoryDamaged
from backup_tool.progress import Advance, ignore
from backup_tool.repo.blob import Blob, FrameId, Span, SpanMap
from backup_tool.repo.frames import Frames
from backup_tool.repo.threads import map_ahead
from backup_tool.sqlite.vfs import open_image
from backup_tool.system import jsontext
from backup_tool.system.durable import NewFile, sync_file, writing

PAGE_HASH_SIZE = 16
_BLOCK = 1 << 18  # a multiple of every page size
_FEW_FRAMES = 4
_START = 64
_HASHES_IN_MEMORY = 16 << 20
_SYNC_EVERY = 128 << 20


def page_hashes(data: bytes | memoryview, page_size: int) -> bytes:
    view = memoryview(data)
    return b"".join([xxh3_128_digest(view[at : at + page_size]) for at in range(0, len(view), page_size)])


def digest_of(stream: IO[bytes], page_size: int = 0) -> str:
    """Return the digest that a blob with these bytes has."""
    digest = blake3()
    for block in iter(partial(stream.read, _BLOCK), b""):
        digest.update(page_hashes(block, page_size) if page_size else block)
    return digest.hexdigest()


def shares_frames(blob: Blob) -> bool:
    """Say whether a blob is unpacked through the cache of frames, as its neighbours want the same ones."""
    return len(blob.frames()) <= _FEW_FRAMES


class Reader:
    """Reads blobs from a repository's packs."""

    def __init__(self, frames: Frames) -> None:
        self.frames = frames
        self.has_met_damage = False
        """A read has failed, so what was worked out since may be a guess that must not be cached."""
        self._starts: dict[str, bytes] = {}

    def has(self, blob: Blob) -> bool:
        """Say whether the packs hold all of a blob, without reading it."""
        return all(frame in self.frames for frame in blob.frames()) and not self.is_zeroed(blob)

    def is_zeroed(self, blob: Blob) -> bool:
        """Say whether prune has zeroed a part of the blob in every copy of its frame that is here."""
        frames = self.frames
        return bool(frames.zeroed) and any(frames.is_zeroed(*span) for span in blob.spans())

    def open(self, blob: Blob, buffer: int = 1 << 16) -> BinaryIO:
        """Return a seekable stream. Each frame is checked, but not the digest of the whole."""
        return io.BufferedReader(_Stream(self, blob), buffer)

    def read(self, blob: Blob) -> bytes:
        """Return all of a small blob, after checking its digest."""
        data = self.read_at(SpanMap(blob), 0, blob.size)
        _require_digest(blob, digest_of(io.BytesIO(data), blob.page_size))
        return data

    def start_of(self, blob: Blob) -> bytes:
        """Return a blob's first bytes. They are remembered, as reading them unpacks a whole frame."""
        if blob.digest not in self._starts:
            self._starts[blob.digest] = self.read_at(SpanMap(blob), 0, _START)
        return self._starts[blob.digest]

    def read_at(self, spans: SpanMap, position: int, length: int) -> bytes:
        cached, covering = self.frames.cached, self._present(spans.covering(position, length))
        try:
            return b"".join([cached(frame)[at : at + size] for frame, at, size in covering])
        except RepositoryDamaged:
            self.has_met_damage = True
            raise

    def blocks(self, blob: Blob, ranges: Iterable[range]) -> Iterator[bytes]:
        """Yield some ranges of a blob, a block at a time."""
        spans = SpanMap(blob)
        for wanted in ranges:
            for start in range(wanted.start, wanted.stop, _BLOCK):
                yield self.read_at(spans, start, min(_BLOCK, wanted.stop - start))

    def lines(self, blob: Blob) -> Iterator[bytes]:
        """Yield the lines of one of chatbak's own tables. A wrong digest raises an error after the last."""
        digest = blake3()
        with self.open(blob) as stream:
            for line in stream:
                digest.update(line)
                yield line
        _require_digest(blob, digest.hexdigest())

    def lines_from(self, blob: Blob, start: int) -> Iterator[bytes]:
        """Yield the last lines of a table. Each frame is checked, but not the digest of the whole."""
        with self.open(blob) as stream:
            stream.seek(start)
            yield from stream

    def records(self, blob: Blob) -> Iterator[Any]:
        return map(jsontext.loads, self.lines(blob))

    def database(self, blob: Blob) -> AbstractContextManager[apsw.Connection]:
        """Open a stored database in place, without unpacking it."""
        return open_image(partial(self.read_at, SpanMap(blob)), blob.size)

    def extract(self, blob: Blob, file: NewFile, advance: Advance = ignore) -> None:
        """Write a blob to an empty file, read it back and check its digest."""
        if blob.page_size and not shares_frames(blob):
            self._extract_image(blob, file, advance)
        else:
            self.write_unchecked(blob, file, advance)
            check_written(blob, file)

    def write_unchecked(self, blob: Blob, file: NewFile, advance: Advance) -> None:
        """Work like `extract`, and leave `check_written` to the caller."""
        with _syncing_along(file, advance) as written:
            for position, piece in self._pieces(blob):
                file.write(piece, at=position)
                written(len(piece))

    def _extract_image(self, blob: Blob, file: NewFile, advance: Advance) -> None:
        """Have each thread write a frame's pages and read them back at once, while they are in its cache."""
        uses, one_writer = self._uses(blob), threading.Lock()

        def write_frame(frame: FrameId) -> list[tuple[int, bytes]]:
            pieces = list(_pieces_in(self.frames.unpack(frame), uses[frame]))
            with one_writer:
                for position, piece in pieces:
                    file.write(piece, at=position)
            hashes = []
            with writing(file.path), file.path.open("rb", buffering=0) as stream:
                for position, piece in pieces:
                    stream.seek(position)
                    hashes.append((position, page_hashes(stream.read(len(piece)), blob.page_size)))
            return hashes

        with (
            _syncing_along(file, advance) as written,
            writing(file.path),
            tempfile.SpooledTemporaryFile(_HASHES_IN_MEMORY) as all_hashes,
            closing(map_ahead(write_frame, uses)) as frames,
        ):
            for position, hashes in chain.from_iterable(frames):
                all_hashes.seek(position // blob.page_size * PAGE_HASH_SIZE)
                all_hashes.write(hashes)
                written(len(hashes) // PAGE_HASH_SIZE * blob.page_size)
            all_hashes.seek(0)
            _require_digest(blob, digest_of(all_hashes))

    def write_page_hashes(self, blob: Blob, output: IO[bytes]) -> None:
        """Recompute the hashes of a database image's pages into an empty file, and check them."""
        for position, piece in self._pieces(blob):
            output.seek(position // blob.page_size * PAGE_HASH_SIZE)
            output.write(page_hashes(piece, blob.page_size))
        output.seek(0)
        _require_digest(blob, digest_of(output))

    def check(self, blob: Blob) -> None:
        """Read all of a blob, and raise `RepositoryDamaged` unless it has its digest."""
        if blob.page_size:
            with tempfile.TemporaryFile() as hashes:
                self.write_page_hashes(blob, hashes)
        else:
            with self.open(blob) as stream:
                _require_digest(blob, digest_of(stream))

    def _present(self, spans: Iterator[Span]) -> Iterator[Span]:
        return map(self._unless_zeroed, spans) if self.frames.zeroed else spans

    def _unless_zeroed(self, span: Span) -> Span:
        if self.frames.is_zeroed(*span):
            raise RepositoryDamaged(f"Stored data is missing: no pack holds all of frame {span[0].hex()}.")
        return span

    def _pieces(self, blob: Blob) -> Iterator[tuple[int, memoryview]]:
        """Yield each piece with its position, in the order of the frames, so that each is unpacked once."""
        uses = self._uses(blob)
        unpacked: Iterable[bytes]
        if shares_frames(blob):
            unpacked = map(self.frames.cached, uses)
        else:
            unpacked = map_ahead(self.frames.unpack, uses)
        for numbers, raw in zip(uses.values(), unpacked, strict=True):
            yield from _pieces_in(raw, numbers)

    def _uses(self, blob: Blob) -> dict[FrameId, Sequence[int]]:
        """Return for each frame the position, offset and length of each piece, one after the other."""
        uses: defaultdict[FrameId, array[int]] = defaultdict(lambda: array("Q"))
        position = 0
        for frame, offset, length in self._present(blob.spans()):
            uses[frame].extend((position, offset, length))
            position += length
        return dict(uses)


def _pieces_in(raw: bytes, numbers: Sequence[int]) -> Iterator[tuple[int, memoryview]]:
    for position, offset, length in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True):
        yield position, memoryview(raw)[offset : offset + length]


@contextmanager
def _syncing_along(file: NewFile, advance: Advance) -> Iterator[Advance]:
    """Yield what to tell of each write, so that a large file is synced as it grows and not all at the end."""
    unsynced, syncs = 0, list[Future[None]]()

    def written(amount: int) -> None:
        nonlocal unsynced
        advance(amount)
        unsynced += amount
        if unsynced >= _SYNC_EVERY and (not syncs or syncs[-1].done()):
            unsynced = 0
            syncs.append(pool.submit(sync_file, file.path))

    with ThreadPoolExecutor(1) as pool:
        yield written
    for sync in syncs:
        sync.result()


def check_written(blob: Blob, file: NewFile) -> None:
    with writing(file.path), file.path.open("rb") as written:
        _require_digest(blob, digest_of(written, blob.page_size))


def _require_digest(blob: Blob, found: str) -> None:
    if found != blob.digest:
        raise RepositoryDamaged(f"Stored data does not match its digest {blob.digest[:16]}.")


class _Stream(io.RawIOBase):
    def __init__(self, reader: Reader, blob: Blob) -> None:
        self._reader, self._spans, self._size, self._position = reader, SpanMap(blob), blob.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._reader.read_at(self._spans, self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
