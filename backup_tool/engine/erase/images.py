"""Erases from the successive images of one healthy database, reading only what differs between them.

Each image is edited with SQL on an overlay, and its unused bytes are zeroed. A page that the image before
had too, and that no edit touched in either, is taken from that image's replacement without being read.
"""

import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import apsw

from backup_tool.engine.erase.job import Job
from backup_tool.engine.privacy.secret_rows import mask_rows, mask_schema, rows_with_secrets
from backup_tool.engine.privacy.shared_rows import SharedRows, merge_indexes, rebuild_indexes, text_indexes
from backup_tool.engine.privacy.spool import spooled
from backup_tool.engine.privacy.stored_rows import RowPlace, TableRow, open_stored, place_of, rows_at
from backup_tool.engine.views.stored import stored_image
from backup_tool.errors import WriteFailed
from backup_tool.repo.blob import Blob, differing_ranges
from backup_tool.sqlite.changed_rows import all_rows, changed_rows
from backup_tool.sqlite.changed_structure import Doubt, check_changes, checked_rows
from backup_tool.sqlite.errors import find_corruption
from backup_tool.sqlite.layout import Layout
from backup_tool.sqlite.overlay import Overlay
from backup_tool.sqlite.scrub import Scrubber
from backup_tool.system import durable

_ALWAYS_CHECKED = 16 << 20
"""An image up to this size is checked whole. Of the larger ones only a database's last is, by its changes."""
_NOT_ZERO = re.compile(rb"[^\0]")


@dataclass
class _Searched:
    """An image that has been searched, and the rows that may hold a secret."""

    blob: Blob
    places: set[RowPlace]
    tree_roots: "array[int]"


@dataclass
class _Rewritten:
    """An image that has been rewritten, and what the next one needs to know of it."""

    original: Blob
    replacement: Blob
    edited_pages: list[int]
    free_pages: bytes


class ImageEraser:
    """Rewrites one database's images. Give them oldest first. Its methods raise `apsw.Error`."""

    def __init__(self, job: Job) -> None:
        self._reader, self._writer, self._secrets = job.reader, job.writer, job.secrets
        self._searched: _Searched | None = None
        self._last: _Rewritten | None = None
        self._last_taken_out: tuple[object, set[RowPlace]] | None = None
        """The `SharedRows.criteria` of the last image, and the rows that they changed."""
        self._hashes = job.temporary_files.enter_context(spooled([]))
        self._to_check: dict[str, tuple[Blob, Blob, set[RowPlace]]] = {}
        """Each replacement, its original, and the rows that may have held a secret."""

    @property
    def secret_rows(self) -> set[RowPlace]:
        """The rows of the last image that may hold a secret."""
        return self._searched.places if self._searched else set()

    def erased(self, blob: Blob, chats: SharedRows | None) -> Blob:
        """Return the image less some chats and with its secrets masked, or `blob` if that changes nothing."""
        if not (self._secrets or chats):
            return blob
        earlier = self._searched.blob if self._searched else None
        taken_out, self._last_taken_out = self._last_taken_out, None
        places, changed = self._search(blob)
        if not (places or chats or self._last or self._has_traces(blob, earlier)):
            return blob
        with Overlay(stored_image(self._reader, blob)) as overlay:
            with overlay.editing() as connection:
                if places and not mask_rows(connection, self._secrets, rows_at(connection, places)):
                    rebuild_indexes(connection)  # only a full-text index has the secret, if anything does
                if self._secrets:
                    mask_schema(connection, self._secrets)
                if chats:
                    # Unless more is known of the chats now, only rows that changed or went last time can go.
                    among = None
                    if taken_out and changed is not None and taken_out[0] == chats.criteria:
                        among = changed | taken_out[1]
                    self._last_taken_out = chats.criteria, set(chats.take_out(connection, among))
                merge_indexes(connection)
            replacement = self._store(blob, overlay)
        if replacement.digest == blob.digest:
            return blob
        self._to_check[replacement.digest] = replacement, blob, places
        return replacement

    def check_replacements(self) -> None:
        """Read back what `erased` made, once the writer is flushed. Raises `WriteFailed`."""
        for number, (blob, original, places) in enumerate(self._to_check.values(), 1):
            with self._reader.database(blob) as connection:
                fault = None
                if blob.size <= _ALWAYS_CHECKED or number == len(self._to_check):
                    self._reader.check(blob)
                    if blob.size <= _ALWAYS_CHECKED or not self._is_as_sound(blob, original):
                        fault = find_corruption(connection)
                if any(rows_with_secrets(connection, self._secrets, rows_at(connection, places))):
                    fault = "it still holds the secret"
            if fault:
                raise _failed_check(fault)

    def _is_as_sound(self, replacement: Blob, original: Blob) -> bool:
        """Say whether the pages that differ prove a replacement to be as healthy as its original."""
        with (
            suppress(Doubt, apsw.Error, UnicodeDecodeError),
            open_stored(self._reader, original) as old,
            open_stored(self._reader, replacement) as new,
        ):
            nodes = check_changes(old, new, _differing_pages(replacement, original))
            deque(checked_rows(new, nodes), maxlen=0)
            return True
        return False

    def _search(self, blob: Blob) -> tuple[set[RowPlace], set[RowPlace] | None]:
        """Return the rows that may hold a secret, and those that changed since the last image, if any."""
        last, changed = self._searched, set[RowPlace]()
        with ExitStack() as stack:
            image = stack.enter_context(open_stored(self._reader, blob))
            rows: Iterable[TableRow] = all_rows(image) if self._secrets else ()
            if last:
                before = stack.enter_context(open_stored(self._reader, last.blob, last.tree_roots))
                new_rows = _noted(changed_rows(image, before, differing_ranges(blob, last.blob)), changed)
                rows = chain(rows_at(image.connection, last.places), new_rows)
            places = {place_of(table, row) for table, row in self._secrets.suspect_rows(rows)}
            self._searched = _Searched(blob, places, image.root_of)
        return places, changed if last else None

    def _has_traces(self, blob: Blob, earlier: Blob | None) -> bool:
        """Say whether unused bytes may hold a secret that no row does, or an index may, in lower case."""
        with self._reader.database(blob) as connection:
            if text_indexes(connection):
                return True
        ranges = differing_ranges(blob, earlier) if earlier else [range(blob.size)]
        return self._secrets.may_be_in_pages(self._reader.blocks(blob, ranges))

    def _store(self, blob: Blob, overlay: Overlay) -> Blob:
        """Store an edited image with its unused bytes zeroed, and return it."""
        image, last = overlay.image, self._last
        scrubber = Scrubber(image)
        free = bytearray(image.page_count + 1)
        trunks = Layout(image).mark_free_pages(free)
        edited = [*overlay.changed_pages, *range(blob.size // blob.page_size + 1, image.page_count + 1)]
        if last and last.original.page_size == blob.page_size:
            numbers = {*edited, *last.edited_pages, *trunks, *_differences(free, last.free_pages)}
            numbers.update(_differing_pages(blob, last.original))
            base = last.replacement
            runs = scrubber.some_runs(sorted(n for n in numbers if n <= image.page_count))
        else:
            base, runs = blob, scrubber.runs()
        self._last = None  # should this fail, the hashes fit no image
        with durable.writing(Path("a temporary file")):
            replacement = self._writer.patcher.patched(blob, base, self._hashes, runs, overlay.size)
        if not scrubber.kept_every_row():
            raise _failed_check("zeroing its unused bytes changed a row")
        self._last = _Rewritten(blob, replacement, edited, bytes(free))
        return replacement


def _failed_check(fault: str) -> WriteFailed:
    message = f"A rewritten database failed its check: {fault}. Nothing was deleted."
    return WriteFailed(message, "Please report this bug.")


def _noted(rows: Iterable[TableRow], places: set[RowPlace]) -> Iterator[TableRow]:
    for table, row in rows:
        places.add(place_of(table, row))
        yield table, row


def _differing_pages(image: Blob, other: Blob) -> Iterator[int]:
    for span in differing_ranges(image, other):
        yield from range(span.start // image.page_size + 1, (span.stop - 1) // image.page_size + 2)


def _differences(first: bytearray, second: bytes) -> Iterator[int]:
    """Yield the positions at which two rows of flags differ."""
    bits = int.from_bytes(first, "little") ^ int.from_bytes(second, "little")
    flags = bits.to_bytes(max(len(first), len(second)), "little")
    return (found.start() for found in _NOT_ZERO.finditer(flags))
