"""Stores a database as the pages that differ from images stored before.

Comparing needs a hash of each earlier page. Those hashes would cost more than a day's changes to
store, so they live in the cache, and an image's digest says whether they can be trusted.

A page that was scrubbed differs from its source even if that has not changed. So the cache also has the XOR
of the two hashes, for each page. A wrong one makes its page look changed, which costs only time.
"""

import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xxhash import xxh3_128_digest

from backup_tool.errors import ChatbakError, RepositoryDamaged, WriteFailed
from backup_tool.progress import Advance, ignore
from backup_tool.repo.blob import SPAN, Blob, Span, SpanList, SpanMap
from backup_tool.repo.packer import Lane, Packer
from backup_tool.repo.reader import PAGE_HASH_SIZE, Reader, digest_of
from backup_tool.sqlite.image import Run
from backup_tool.system import durable

Runs = Iterable[Run | range]
"""These cover each page once, in any order. A range has the indexes of pages that are as in the base."""

_ONE_LANE = re.compile(rb"(?P<index>[\x02-\x05\x0a])|[^\x02-\x05\x0a]{1,32}")
"""Over each page's first byte: an index page, a table's interior one or a pointer map, or a few others."""
_TEMP = Path("a temporary file")
_HASHES_IN_MEMORY = 16 << 20
_WORTH_CACHING = 8 << 20  # a smaller image is hashed again in milliseconds
_SOURCES = ".sources"
_HASHES_AT_ONCE = 1 << 14


@dataclass
class _Earlier:
    spans: SpanMap
    hashes: IO[bytes]
    sources: IO[bytes]

    def hashes_at(self, first: int, count: int) -> bytes:
        return _read_hashes(self.hashes, first, count)


class ImageWriter:
    """Stores database images, sharing the pages that earlier images have in the same place."""

    def __init__(self, packer: Packer, reader: Reader, cache: Path) -> None:
        self._packer, self._reader, self._cache = packer, reader, cache

    def store(self, runs: Runs, page_size: int, earlier: Sequence[Blob]) -> Blob:
        with self.new_image(page_size, earlier) as image:
            return image.store(runs)

    @contextmanager
    def new_image(
        self, page_size: int, earlier: Sequence[Blob], base: Blob | None = None, advance: Advance = ignore
    ) -> Iterator["NewImage"]:
        """Begin an image that is built on `base`, one of the `earlier` ones, if that is intact."""
        if base and not self._reader.has(base):
            self._packer.flush()  # it may have been stored a moment ago
        with ExitStack() as stack:
            similar = {blob.digest: blob for blob in (*earlier, base) if blob and blob.page_size == page_size}
            opened = {digest: self._open(blob, stack) for digest, blob in similar.items()}
            intact = opened.get(base.digest) if base and self._reader.has(base) else None
            known = list(filter(None, opened.values()))
            yield NewImage(self._packer, self._cache, page_size, known, intact, stack, advance)

    def forget(self, blobs: Iterable[Blob]) -> None:
        """Drop the cached hashes of images that no later one will be compared with."""
        for blob in blobs:
            durable.discard(self._cache / blob.digest)
            durable.discard(self._cache / (blob.digest + _SOURCES))

    def _open(self, blob: Blob, stack: ExitStack) -> _Earlier | None:
        sources: IO[bytes] = io.BytesIO()
        with suppress(OSError):
            sources = stack.enter_context((self._cache / (blob.digest + _SOURCES)).open("rb"))
        with suppress(OSError):
            cached = stack.enter_context((self._cache / blob.digest).open("rb"))
            if digest_of(cached) == blob.digest:
                return _Earlier(SpanMap(blob), cached, sources)
        if not self._reader.has(blob):
            self._packer.flush()  # it may have been stored a moment ago
        rebuilt = _spool(stack)
        try:
            with durable.writing(_TEMP):
                self._reader.write_page_hashes(blob, rebuilt)
        except RepositoryDamaged:
            return None  # every page is stored afresh
        return _Earlier(SpanMap(blob), rebuilt, sources)


class NewImage:
    """An image that is about to be stored. It is the `StoredPages` that a `Scrubber` asks."""

    def __init__(
        self,
        packer: Packer,
        cache: Path,
        page_size: int,
        earlier: list[_Earlier],
        base: _Earlier | None,
        stack: ExitStack,
        advance: Advance,
    ) -> None:
        self._packer, self._cache, self._page_size, self._advance = packer, cache, page_size, advance
        self._earlier, self._base = earlier, base
        self._hashes, self._sources = _spool(stack), _spool(stack)

    @property
    def has_base(self) -> bool:
        return self._base is not None

    def find_new(self, first: int, pages: list[bytes]) -> list[int]:
        new = set(range(len(pages)))
        for image in self._earlier:
            new.intersection_update(_differing(pages, image.hashes_at(first, len(pages))))
        return sorted(new)

    def find_changed(self, first: int, pages: list[bytes]) -> list[int]:
        assert self._base
        self._advance(len(pages) * self._page_size)
        stored = self._base.hashes_at(first, len(pages))
        return _differing(pages, _xor(stored, _read_hashes(self._base.sources, first, len(pages))))

    def note_sources(self, first: int, pages: list[bytes], sources: Mapping[int, bytes]) -> None:
        differences = [bytes(PAGE_HASH_SIZE)] * len(pages)
        for at, source in sources.items():
            differences[at] = _xor(xxh3_128_digest(source), xxh3_128_digest(pages[at]))
        _write_hashes(self._sources, first, b"".join(differences))

    def store(self, runs: Runs) -> Blob:
        pieces = {}
        for run in runs:
            spans = SpanList()
            for span in self._keep(run) if isinstance(run, range) else self._place(*run):
                spans.add(*span)
            pieces[run[0] * self._page_size] = spans.packed()
        self._hashes.seek(0)
        blob = _assemble(pieces, digest_of(self._hashes), self._page_size)
        if blob.size >= _WORTH_CACHING:
            self._remember(blob.digest, self._hashes)
            self._remember(blob.digest + _SOURCES, self._sources)
        return blob

    def _keep(self, indexes: range) -> Iterator[Span]:
        assert self._base
        for first in indexes[::_HASHES_AT_ONCE]:
            count = min(_HASHES_AT_ONCE, indexes.stop - first)
            _write_hashes(self._hashes, first, self._base.hashes_at(first, count))
            _write_hashes(self._sources, first, _read_hashes(self._base.sources, first, count))
        return self._base.spans.covering(indexes.start * self._page_size, len(indexes) * self._page_size)

    def _place(self, first: int, pages: list[bytes]) -> Iterator[Span]:
        hashes, page_size = b"".join(map(xxh3_128_digest, pages)), self._page_size
        _write_hashes(self._hashes, first, hashes)
        if not self._base:
            self._advance(len(pages) * page_size)
        known = [(image, image.hashes_at(first, len(pages))) for image in self._earlier]

        def reuse(start: int, end: int) -> list[Span] | None:
            window = slice(start * PAGE_HASH_SIZE, end * PAGE_HASH_SIZE)
            for image, theirs in known:
                if theirs[window] == hashes[window]:
                    spans = list(image.spans.covering((first + start) * page_size, (end - start) * page_size))
                    if all(map(self._packer.holds, spans)):
                        return spans
            return None

        waiting = [(0, len(pages))]  # halved until each part is all old, all new, or one page
        while waiting:
            start, end = waiting.pop()
            if spans := reuse(start, end):
                yield from spans
            elif end - start == 1 or not any(theirs[start * PAGE_HASH_SIZE :] for _, theirs in known):
                yield from self._add(pages[start:end])
            else:
                waiting += [((start + end) // 2, end), (start, (start + end) // 2)]

    def _add(self, pages: list[bytes]) -> Iterator[Span]:
        for run in _ONE_LANE.finditer(bytes([page[0] for page in pages])):
            lane = Lane.INDEX_PAGES if run["index"] else Lane.CONTENT
            yield self._packer.add(lane, b"".join(pages[run.start() : run.end()]))

    def _remember(self, name: str, hashes: IO[bytes]) -> None:
        with suppress(ChatbakError):
            durable.make_folders(self._cache)
            with durable.NewFile(self._cache / name) as file:
                hashes.seek(0)
                shutil.copyfileobj(hashes, file)


def _spool(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.SpooledTemporaryFile(_HASHES_IN_MEMORY))


def _differing(pages: list[bytes], known: bytes) -> list[int]:
    hashes = list(map(xxh3_128_digest, pages))
    if known == b"".join(hashes):
        return []
    return [at for at, found in enumerate(hashes) if not known.startswith(found, at * PAGE_HASH_SIZE)]


def _xor(first: bytes, second: bytes) -> bytes:
    """Return as many bytes as `first` has. Those that `second` lacks count as zeros."""
    number = int.from_bytes(first, "little") ^ int.from_bytes(second[: len(first)], "little")
    return number.to_bytes(len(first), "little")


def _read_hashes(file: IO[bytes], first: int, count: int) -> bytes:
    file.seek(first * PAGE_HASH_SIZE)
    return file.read(count * PAGE_HASH_SIZE)


def _write_hashes(file: IO[bytes], first: int, hashes: bytes) -> None:
    with durable.writing(_TEMP):
        file.seek(first * PAGE_HASH_SIZE)
        file.write(hashes)


def _assemble(pieces: dict[int, bytes], digest: str, page_size: int) -> Blob:
    spans, size = SpanList(), 0
    for position in sorted(pieces):
        if position != size:
            raise WriteFailed(f"SQLite's backup skipped or repeated byte {size}.", "Please report this bug.")
        for span in SPAN.iter_unpack(pieces[position]):
            spans.add(*span)
            size += span[2]
    return Blob(size, digest, spans.packed(), page_size)
