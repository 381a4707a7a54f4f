"""Finds the records of a stored file whose text no other version of that file holds."""

import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from typing import cast

import zstandard
from xxhash import xxh3_128_intdigest

from backup_tool.engine.privacy.stored_rows import open_stored
from backup_tool.engine.retention.forgotten import Forgotten, key_text
from backup_tool.engine.retention.texts import MAX_RECORD, HeldTexts, Members, parse, texts_in
from backup_tool.model.view import Overlap
from backup_tool.repo.blob import Blob, differing_ranges
from backup_tool.repo.reader import Reader
from backup_tool.sqlite.changed_rows import all_rows, changed_rows
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.rows import ROWID, Row, Table


def only_grew(reader: Reader, old: Blob, new: Blob) -> bool:
    """Say whether `new` starts with all of `old`, as it is or once it is unpacked."""
    start = next(differing_ranges(old, new), range(old.size, old.size)).start
    with reader.open(old) as then, reader.open(new) as now:
        then.seek(start)
        now.seek(start)
        if Overlap.of(now, then).holds_saved:
            return True
    with reader.open(old) as then, reader.open(new) as now, suppress(zstandard.ZstdError):
        if now.read(len(zstandard.FRAME_HEADER)) == zstandard.FRAME_HEADER:
            now.seek(0)
            unpacked = zstandard.ZstdDecompressor().stream_reader(now, read_across_frames=True)
            return Overlap.of(io.BufferedReader(cast(io.RawIOBase, unpacked)), then).holds_saved
    return False


def has_unique_text(reader: Reader, file: Blob, others: Sequence[Blob], forgotten: Forgotten) -> bool:
    """Say whether a file, taken as one record, has text that none of its other versions holds all of."""
    if file.size > MAX_RECORD:
        return True
    texts = list(texts_in(parse(reader.read(file)), forgotten.owns_object))
    versions = (parse(reader.read(other)) for other in others if other.size <= MAX_RECORD)
    return bool(texts) and not any(HeldTexts(texts_in(version)).holds_all(texts) for version in versions)


def unique_lines(reader: Reader, file: Blob, others: Sequence[Blob], forgotten: Forgotten) -> Iterator[bytes]:
    """Yield the lines that have text which the other versions of the file do not hold."""
    own = {xxh3_128_intdigest(line.strip()) for line in _lines(reader, file)}
    versions = [_OtherLines(reader, other, own) for other in others]
    for line in _lines(reader, file):
        is_held = any(version.holds(line.strip()) for version in versions)
        if not is_held and any(texts_in(parse(line.strip()), forgotten.owns_object)):
            yield line


def unique_rows(
    reader: Reader, database: Blob, others: Sequence[Blob], forgotten: Forgotten, logins: Sequence[Rows] = ()
) -> Iterator[tuple[Table, Row]]:
    """Yield the rows whose text is not all in the same row of another image. The closest comes first.

    Credentials are left out, as an image that release 0.1.0 stored may hold some.
    """
    with ExitStack() as stack:
        old, *images = (stack.enter_context(open_stored(reader, blob)) for blob in (database, *others))
        tables = [{name: Table(image.connection, name) for name in image.tables} for image in images]
        rows = (
            changed_rows(old, images[0], differing_ranges(database, others[0])) if others else all_rows(old)
        )
        credentials = {each.table: each for each in Credentials.in_database(old.connection, logins)}
        for table, stored in rows:
            row = credentials[table.name].removed_from(stored) if table.name in credentials else stored
            versions = (other[table.name] for other in tables if table.name in other)
            if row and _is_unique(table, row, versions, forgotten):
                yield table, row


class _OtherLines:
    """Another version of a file of lines. It is read only if a line has to be looked for in it."""

    def __init__(self, reader: Reader, blob: Blob, own: set[int]) -> None:
        self._reader, self._blob, self._own = reader, blob, own

    def holds(self, line: bytes) -> bool:
        same, rewritten = self._contents
        return xxh3_128_intdigest(line) in same or rewritten.holds_all(texts_in(parse(line)))

    @cached_property
    def _contents(self) -> tuple[set[int], HeldTexts]:
        same, rewritten = set(), HeldTexts()
        for line in map(bytes.strip, _lines(self._reader, self._blob)):
            if (digest := xxh3_128_intdigest(line)) in self._own:
                same.add(digest)
            else:  # the line itself too, for one that was half written when it was saved
                rewritten.add((*texts_in(parse(line)), line))
        return same, rewritten


def _lines(reader: Reader, blob: Blob) -> Iterator[bytes]:
    """Yield lines as they are stored, with no decoding. One over the limit comes in pieces."""
    with reader.open(blob) as stream:
        yield from iter(partial(stream.readline, MAX_RECORD), b"")


def _is_unique(table: Table, row: Row, versions: Iterator[Table], forgotten: Forgotten) -> bool:
    texts = None
    for other in (other for version in versions for other in _same_row_in(version, table, row)):
        if all(other.get(name) == cell for name, cell in row.items() if name != ROWID):
            return False
        if texts is None:
            texts = _texts_of(table, row, forgotten)
        if HeldTexts(_texts_of(table, other, Forgotten())).holds_all(texts):
            return False
    if texts is None:  # the row is gone, so no other chat goes on using it
        return not forgotten.uses_row(table, row) and bool(_texts_of(table, row, forgotten))
    return bool(texts)


def _same_row_in(version: Table, table: Table, row: Row) -> Iterator[Row]:
    """Yield the row at the same rowid, which is near at hand, and then the one with the same key."""
    if ROWID in row and version.has_rowid:
        yield from version.find({ROWID: row[ROWID]})
    if table.unique_columns and table.unique_columns == version.unique_columns:
        yield from version.find(table.key_of(row))


def _texts_of(table: Table, row: Row, forgotten: Forgotten) -> list[bytes]:
    cells = Members((name, parse(cell)) for name, cell in row.items() if cell and isinstance(cell, bytes))
    if forgotten.ids and forgotten.owns_row(table, row):
        return []
    return list(texts_in(cells, forgotten.owns_object if forgotten.may_be_in(key_text(table, row)) else None))
