"""Stores a database as the pages that differ from images stored before.

Comparing needs a hash of each earlier page. Those hashes would cost more than a day's changes to
store, so they live in the cache, and an image's digest says whether they can be trusted.
"""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from xxhash import xxh3_128_digest

from backup_tool.errors import ChatbakError, RepositoryDamaged, WriteFailed
from backup_tool.repo.blob import SPAN, Blob, Span, SpanList, SpanMap
from backup_tool.repo.packer import Lane, Packer
from backup_tool.repo.reader import PAGE_HASH_SIZE, Reader, digest_of
from backup_tool.sqlite.image import Run
from backup_tool.sqlite.scrub import FindNew
from backup_tool.system import durable

Runs = Iterable[Run]
"""These cover each page once, in any order."""

_ONE_LANE = re.compile(rb"(?P<index>[\x02\x05\x0a])|[^\x02\x05\x0a]{1,32}")
"""Over each page's first byte: an index page or a table's interior one, or else a few of the others."""
_TEMP = Path("a temporary file")
_HASHES_IN_MEMORY = 1 << 20
_WORTH_CACHING = 8 << 20  # a smaller image is hashed again in milliseconds


@dataclass
class _Base:
    spans: SpanMap
    hashes: IO[bytes]

    def hashes_at(self, first: int, count: int) -> bytes:
        self.hashes.seek(first * PAGE_HASH_SIZE)
        return self.hashes.read(count * PAGE_HASH_SIZE)


class ImageWriter:
    """Stores database images, sharing the pages that earlier images have in the same place."""

    def __init__(self, packer: Packer, reader: Reader, cache: Path) -> None:
        self._packer, self._reader, self._cache = packer, reader, cache

    def store(self, runs: Runs, page_size: int, earlier: Sequence[Blob]) -> Blob:
        return self.store_changes(lambda _: runs, page_size, earlier)

    def store_changes(
        self, make_runs: Callable[[FindNew | None], Runs], page_size: int, earlier: Sequence[Blob]
    ) -> Blob:
        """Store an image whose source first asks which pages the earlier images lack, if there are any."""
        with ExitStack() as stack:
            similar = {blob.digest: blob for blob in earlier if blob.page_size == page_size}
            bases = [base for blob in similar.values() if (base := self._open_base(blob, stack))]
            hashes = stack.enter_context(tempfile.SpooledTemporaryFile(_HASHES_IN_MEMORY))
            pieces = {}
            for first, pages in make_runs(partial(_find_new, bases) if bases else None):
                spans = SpanList()
                for span in self._place(first, pages, _note_hashes(hashes, first, pages), page_size, bases):
                    spans.add(*span)
                pieces[first * page_size] = spans.packed()
            hashes.seek(0)
            blob = _assemble(pieces, digest_of(hashes), page_size)
            self._remember(blob, hashes)
            return blob

    def forget(self, blobs: Iterable[Blob]) -> None:
        """Drop the cached hashes of images that no later one will be compared with."""
        for blob in blobs:
            durable.discard(self._cache / blob.digest)

    def _place(
        self, first: int, pages: list[bytes], hashes: bytes, page_size: int, bases: list[_Base]
    ) -> Iterator[Span]:
        known = [(base, base.hashes_at(first, len(pages))) for base in bases]

        def reuse(start: int, end: int) -> list[Span] | None:
            window = slice(start * PAGE_HASH_SIZE, end * PAGE_HASH_SIZE)
            for base, base_hashes in known:
                if base_hashes[window] == hashes[window]:
                    spans = list(base.spans.covering((first + start) * page_size, (end - start) * page_size))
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

    def _open_base(self, blob: Blob, stack: ExitStack) -> _Base | None:
        with suppress(OSError):
            cached = stack.enter_context((self._cache / blob.digest).open("rb"))
            if digest_of(cached) == blob.digest:
                return _Base(SpanMap(blob), cached)
        if not self._reader.has(blob):
            self._packer.flush()  # it may have been stored a moment ago
        rebuilt = stack.enter_context(tempfile.SpooledTemporaryFile(_HASHES_IN_MEMORY))  # noqa: SIM115
        try:
            with durable.writing(_TEMP):
                self._reader.write_page_hashes(blob, rebuilt)
        except RepositoryDamaged:
            return None  # every page is stored afresh
        return _Base(SpanMap(blob), rebuilt)

    def _remember(self, blob: Blob, hashes: IO[bytes]) -> None:
        if blob.size >= _WORTH_CACHING:
            with suppress(ChatbakError):
                durable.make_folders(self._cache)
                with durable.NewFile(self._cache / blob.digest) as file:
                    hashes.seek(0)
                    shutil.copyfileobj(hashes, file)


def _find_new(bases: list[_Base], first: int, pages: list[bytes]) -> list[int]:
    hashes, new = list(map(xxh3_128_digest, pages)), list(range(len(pages)))
    for base in bases:
        known = base.hashes_at(first, len(pages))
        if known == b"".join(hashes):
            return []
        new = [at for at in new if not known.startswith(hashes[at], at * PAGE_HASH_SIZE)]
    return new


def _note_hashes(file: IO[bytes], first: int, pages: list[bytes]) -> bytes:
    hashes = b"".join(map(xxh3_128_digest, pages))
    with durable.writing(_TEMP):
        file.seek(first * PAGE_HASH_SIZE)
        file.write(hashes)
    return hashes


def _assemble(pieces: dict[int, bytes], digest: str, page_size: int) -> Blob:
    spans, size = SpanList(), 0
    for position in sorted(pieces):
        if position != size:
            raise WriteFailed(f"SQLite's backup skipped or repeated byte {size}.", "Please report this bug.")
        for span in SPAN.iter_unpack(pieces[position]):
            spans.add(*span)
            size += span[2]
    return Blob(size, digest, spans.packed(), page_size)
