"""Erases from the successive images of one healthy database, reading only what differs between them.

Each image is edited with SQL on an overlay, and its unused bytes are zeroed. A page that the image before
had too, and that no edit touched in either, is taken from that image's replacement without being read.
"""

import re
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

import apsw

from backup_tool.engine.backup.image_capture import stored_image
from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.privacy.shared_rows import Place, SharedRows, rebuild_indexes
from backup_tool.engine.secrets.encodings import CannotUnpack
from backup_tool.errors import WriteFailed
from backup_tool.repo.blob import Blob, SpanMap, differing_ranges
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite import changed_rows
from backup_tool.sqlite.credentials import identity_of
from backup_tool.sqlite.errors import find_corruption
from backup_tool.sqlite.layout import Layout
from backup_tool.sqlite.overlay import Overlay
from backup_tool.sqlite.rows import ROWID, Row, Table
from backup_tool.sqlite.scrub import Scrubber
from backup_tool.system import durable

_BATCH_BYTES = 1 << 19
_ALWAYS_CHECKED = 16 << 20
"""An image up to this size is checked whole. Of the larger ones, only a database's last is."""
_NOT_ZERO = re.compile(rb"[^\0]")


@dataclass
class _Searched:
    """An image that has been searched, and the rows that may hold a secret."""

    blob: Blob
    places: set[Place]
    tree_roots: "array[int]"


@dataclass
class _Rewritten:
    """An image that has been rewritten, and what the next one needs to know of it."""

    original: Blob
    replacement: Blob
    edited_pages: list[int] = field(default_factory=list)
    free_pages: bytes = b""


class ImageEraser:
    """Takes one database's images, oldest first. Its methods raise `apsw.Error` and `CannotUnpack`."""

    def __init__(self, reader: Reader, writer: Writer, values: ErasedValues) -> None:
        self._reader, self._writer, self._values = reader, writer, values
        self._searched: _Searched | None = None
        self._last: _Rewritten | None = None
        self._taken: tuple[object, set[Place]] | None = None
        self.has_unreadable_rows = False
        """Some compressed value does not unpack, so nobody can say whether it holds a secret."""
        self._hashes: BinaryIO | None = None
        self._to_check: dict[str, tuple[Blob, set[Place]]] = {}

    def close(self) -> None:
        if self._hashes:
            self._hashes.close()

    def erased(self, blob: Blob, chats: SharedRows | None) -> Blob:
        """Return the image less some chats and with its secrets masked, or `blob` if that changes nothing."""
        earlier = self._searched.blob if self._searched else None
        if not (self._values or chats):
            return blob
        places, changed = self._search(blob)
        if not chats:
            self._taken = None
        if not (places or chats or self._last or self._has_traces(blob, earlier)):
            return blob
        with Overlay(stored_image(self._reader, blob)) as overlay:
            with overlay.editing() as connection:
                self._mask(connection, places)
                if chats:
                    self._take_out(connection, chats, changed)
            replacement = self._store(blob, overlay)
        if replacement.digest == blob.digest:
            return blob
        self._to_check[replacement.digest] = replacement, places
        return replacement

    def check_replacements(self) -> None:
        """Read back what `erased` made, once the writer is flushed. Raises `WriteFailed`."""
        for number, (blob, places) in enumerate(self._to_check.values(), 1):
            with self._reader.database(blob) as connection:
                fault = None
                if blob.size <= _ALWAYS_CHECKED or number == len(self._to_check):
                    self._reader.check(blob)
                    fault = find_corruption(connection)
                if any(self._values.row(row) != row for _, row in _rows_at(connection, places)):
                    fault = "it still holds the secret"
            if fault:
                raise _failed_check(fault)

    def _search(self, blob: Blob) -> tuple[set[Place], set[Place] | None]:
        """Return the rows that may hold a secret, and those that changed since the last image, if any."""
        last = self._searched
        with ExitStack() as stack:
            image = stack.enter_context(self._opened(blob))
            places, changed = set[Place](), set[Place]()
            rows = changed_rows.all_rows(image) if self._values else iter(())
            if last:
                before = stack.enter_context(self._opened(last.blob))
                before.root_of = last.tree_roots
                ranges = differing_ranges(blob, last.blob)
                rows = _noted(changed_rows.changed_rows(image, before, ranges), changed)
                places.update(self._holders(_rows_at(image.connection, last.places)))
            places.update(self._holders(rows))
            self._searched = _Searched(blob, places, image.root_of)
        return places, changed if last else None

    def _take_out(self, connection: apsw.Connection, chats: SharedRows, changed: set[Place] | None) -> None:
        """Look only at rows that changed or went last time, unless more is known of the chats now."""
        last, self._taken = self._taken, None
        among = changed | last[1] if last and changed is not None and last[0] == chats.extent else None
        self._taken = chats.extent, set(chats.take_out_among(connection, among))

    @contextmanager
    def _opened(self, blob: Blob) -> Iterator[changed_rows.Image]:
        with self._reader.database(blob) as connection:
            yield changed_rows.Image(connection, partial(self._reader.read_at, SpanMap(blob)), blob.size)

    def _holders(self, rows: Iterable[tuple[Table, Row]]) -> Iterator[Place]:
        for batch in _batches(rows):
            with suppress(CannotUnpack):
                if not (self._values and self._values.may_be_in_records(c for _, row in batch for c in row)):
                    continue
            for place, cells in batch:
                try:
                    if self._values.may_be_in_records(cells):
                        yield place
                except CannotUnpack:
                    self.has_unreadable_rows = True

    def _has_traces(self, blob: Blob, earlier: Blob | None) -> bool:
        """Say whether unused bytes may hold a secret that no row does."""
        ranges = differing_ranges(blob, earlier) if earlier else [range(blob.size)]
        return self._values.may_linger_in(self._reader.blocks(blob, ranges))

    def _mask(self, connection: apsw.Connection, places: set[Place]) -> None:
        edits = []
        for table, row in _rows_at(connection, places):
            if masked := {name: cell for name, cell in self._values.row(row).items() if cell != row[name]}:
                edits.append((table, identity_of(table, row), masked))
        for table, identity, masked in edits:
            table.put(identity, masked)
        if edits:
            rebuild_indexes(connection)

    def _store(self, blob: Blob, overlay: Overlay) -> Blob:
        image, last = overlay.image, self._last
        scrubber = Scrubber(image)
        free = bytearray(image.page_count + 1)
        trunks = Layout(image).mark_free_pages(free)
        edited = [*overlay.changed_pages, *range(blob.size // blob.page_size + 1, image.page_count + 1)]
        if last and last.original.page_size == blob.page_size:
            numbers = {*edited, *last.edited_pages, *trunks, *_differences(free, last.free_pages)}
            for span in differing_ranges(blob, last.original):
                numbers.update(range(span.start // blob.page_size + 1, (span.stop - 1) // blob.page_size + 2))
            base = last.replacement
            runs = scrubber.some_runs(sorted(n for n in numbers if n <= image.page_count))
        else:
            base, runs = blob, scrubber.runs()
        self._last = None  # should this fail, the hashes fit no image
        with durable.writing(Path("a temporary file")):
            if self._hashes is None:
                self._hashes = cast(BinaryIO, tempfile.SpooledTemporaryFile(1 << 20))  # noqa: SIM115
            replacement = self._writer.patcher.patched(blob, base, self._hashes, runs, overlay.size)
        if not scrubber.kept_every_row():
            raise _failed_check("zeroing its unused bytes changed a row")
        self._last = _Rewritten(blob, replacement, edited, bytes(free))
        return replacement


def _failed_check(fault: str) -> WriteFailed:
    message = f"A rewritten database failed its check: {fault}. Nothing was deleted."
    return WriteFailed(message, "Please report this bug.")


def _place_of(table: Table, row: Row) -> Place:
    return table.name, cast(int | None, row.get(ROWID))


def _noted(rows: Iterable[tuple[Table, Row]], places: set[Place]) -> Iterator[tuple[Table, Row]]:
    for table, row in rows:
        places.add(_place_of(table, row))
        yield table, row


def _batches(rows: Iterable[tuple[Table, Row]]) -> Iterator[list[tuple[Place, list[bytes]]]]:
    batch: list[tuple[Place, list[bytes]]] = []
    size = 0
    for table, row in rows:
        cells = [cell for cell in row.values() if isinstance(cell, bytes)]
        batch.append((_place_of(table, row), cells))
        size += sum(map(len, cells), start=100)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _rows_at(connection: apsw.Connection, places: set[Place]) -> Iterator[tuple[Table, Row]]:
    tables = {name: Table(connection, name) for name, _ in places}
    for name, rowid in sorted(places, key=lambda place: (place[0], place[1] or 0)):
        table = tables[name]
        rows = table.numbered(f"{ROWID} = ?", [rowid]) if table.has_rowid else table.select()
        yield from ((table, row) for row in rows)


def _differences(first: bytearray, second: bytes) -> Iterator[int]:
    """Yield the positions at which two rows of flags differ."""
    bits = int.from_bytes(first, "little") ^ int.from_bytes(second, "little")
    return (
        found.start() for found in _NOT_ZERO.finditer(bits.to_bytes(max(len(first), len(second)), "little"))
    )
