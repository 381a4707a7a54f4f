"""Stores an edited copy of a stored database image, at the cost of the pages that are given."""

from collections.abc import Iterable
from typing import BinaryIO

from xxhash import xxh3_128_digest

from backup_tool.repo.blob import Blob, Span, SpanList, SpanMap
from backup_tool.repo.packer import Lane, Packer
from backup_tool.repo.reader import PAGE_HASH_SIZE, Reader, digest_of

_INDEX_PAGE_STARTS = b"\x02\x05\x0a"


class Patcher:
    """Makes edited images. A new page is stored once, however many of them have it."""

    def __init__(self, packer: Packer, reader: Reader) -> None:
        self._packer, self._reader = packer, reader
        self._new_pages: dict[bytes, Span] = {}

    def patched(
        self, original: Blob, base: Blob, hashes: BinaryIO, runs: Iterable[tuple[int, list[bytes]]], size: int
    ) -> Blob:
        """Return an image with the pages of `runs`, which come in order, and elsewhere those of `base`.

        A page that `original` has in the same place is shared with it. `hashes` has the hashes of the pages
        of `base`, and afterwards those of the result.
        """
        page_size, spans, position = original.page_size, SpanList(), 0
        in_original, in_base = SpanMap(original), SpanMap(base)

        def take(source: SpanMap, start: int, length: int) -> None:
            for span in source.covering(start, length):
                spans.add(*span)

        for first, pages in runs:
            start, length = first * page_size, len(pages) * page_size
            take(in_base, position, start - position)
            position, digests = start + length, list(map(xxh3_128_digest, pages))
            hashes.seek(first * PAGE_HASH_SIZE)
            hashes.write(b"".join(digests))
            before = self._reader.read_at(in_original, start, length)
            if before == b"".join(pages):
                take(in_original, start, length)
                continue
            for offset, page, digest in zip(range(0, length, page_size), pages, digests, strict=True):
                if before.startswith(page, offset):
                    take(in_original, start + offset, page_size)
                else:
                    spans.add(*self._stored(page, digest))
        take(in_base, position, size - position)
        hashes.truncate(size // page_size * PAGE_HASH_SIZE)
        hashes.seek(0)
        return Blob(size, digest_of(hashes), spans.packed(), page_size)

    def _stored(self, page: bytes, digest: bytes) -> Span:
        if digest not in self._new_pages:
            lane = Lane.INDEX_PAGES if page[0] in _INDEX_PAGE_STARTS else Lane.CONTENT
            self._new_pages[digest] = self._packer.add(lane, page)
        return self._new_pages[digest]
