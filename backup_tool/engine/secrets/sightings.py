"""Finds the secrets in one stored version of a file, reading only what differs from an earlier version."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO, NamedTuple

import apsw

from backup_tool.engine.secrets.encodings import CannotUnpack, is_in_lines, plain_blocks
from backup_tool.engine.secrets.masking import secrets_in
from backup_tool.repo.blob import Blob, SpanMap, differing_ranges
from backup_tool.repo.reader import Reader
from backup_tool.sqlite.changed_rows import Image, all_rows, changed_rows
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.rows import ROWID, Row, Table
from backup_tool.sqlite.traces import FILLER
from backup_tool.system.secret_scanner import Match, find_secrets

Logins = Sequence[Rows] | None
"""The login rows that a database's app lists. None if no row of it can be a credential."""

LOGIN = "login"
"""The kind of an app's own credential."""
_STEP_BACK, _LONGEST_KEY_CELL = 1 << 16, 300
_LOGIN_VALUE = re.compile(rb"(?!https?://|[\w.+-]+@[\w.-]+$).{12}", re.DOTALL)


class Place(NamedTuple):
    """Where a secret is: a block of a file's bytes, a row, or a table that has no rowids."""

    table: str | None
    start: int | None
    """An offset or a rowid."""
    end: int = 0


@dataclass(frozen=True)
class Find:
    """A secret that was just read."""

    match: Match
    place: Place
    context: Sequence[bytes] = field(repr=False)
    """What may name its chat: its row's short cells, or the lines that it is on."""


class Earlier(NamedTuple):
    """A version that was scanned before, and the places of its secrets."""

    blob: Blob
    places: set[Place]


class Scan(NamedTuple):
    """The secrets of a version: those just read, and the earlier version's in the places that still hold."""

    finds: list[Find]
    unchanged: set[Place]


def scan(reader: Reader, blob: Blob, logins: Logins, earlier: Earlier | None) -> Scan:
    """Scan a stored file. A database that does not read is scanned as bytes."""
    if blob.page_size:
        with suppress(apsw.Error, UnicodeDecodeError):
            return _scan_database(reader, blob, logins, earlier)
    with reader.open(blob) as stream:
        start = 0
        if earlier and is_in_lines(stream):
            start = _where_to_resume(stream, blob, earlier)
        unchanged = {place for place in earlier.places if place.end <= start} if earlier and start else set()
        return Scan(list(_scan_blocks(stream, blob, start)), unchanged)


def scan_place(reader: Reader, blob: Blob, logins: Logins, place: Place) -> Iterator[Find]:
    """Read a place of an earlier scan again. Where it is in a file, this goes on to the file's end."""
    if place.table is not None:
        with reader.database(blob) as connection:
            yield from _scan_rows(_rows_at(connection, place), logins)
    else:
        with reader.open(blob) as stream:
            yield from _scan_blocks(stream, blob, (place.start or 0) if is_in_lines(stream) else 0)


def _where_to_resume(stream: BinaryIO, blob: Blob, earlier: Earlier) -> int:
    """Return the start of a line before which the two versions, and so their secrets, are the same."""
    shared = next((span.start for span in differing_ranges(earlier.blob, blob)), earlier.blob.size)
    start = max(shared - _STEP_BACK, 0)  # a private key that was half written has several lines
    while start:
        window = max(start - _STEP_BACK, 0)
        stream.seek(window)
        if (line_break := stream.read(start - window).rfind(b"\n")) >= 0:
            start = window + line_break + 1
            break
        start = window
    return min([start, *(place.start or 0 for place in earlier.places if place.end > start)])


def _scan_blocks(stream: BinaryIO, blob: Blob, start: int) -> Iterator[Find]:
    with suppress(CannotUnpack):  # what comes before the damage still counts
        for block in plain_blocks(stream, blob.size, start):
            place, start = Place(None, start, start + len(block)), start + len(block)
            for match in {match.value: match for match in _secrets_in(block)}.values():
                yield Find(match, place, list(_lines_with(match.value.partition(b"\n")[0], block)))


def _lines_with(value: bytes, block: bytes) -> Iterator[bytes]:
    end = 0
    while (at := block.find(value, end)) >= 0:
        end = block.find(b"\n", at) + 1 or len(block)
        yield block[block.rfind(b"\n", 0, at) + 1 : end]


def _secrets_in(record: bytes) -> list[Match]:
    try:
        found = secrets_in(record)
    except CannotUnpack:
        found = find_secrets(record)
    return sorted(found, key=lambda match: match.sure)


def _scan_database(reader: Reader, blob: Blob, logins: Logins, earlier: Earlier | None) -> Scan:
    with _image(reader, blob) as new:
        if earlier and earlier.blob.page_size and all(place.table for place in earlier.places):
            with suppress(apsw.Error, UnicodeDecodeError), _image(reader, earlier.blob) as old:
                rows = changed_rows(new, old, differing_ranges(blob, earlier.blob))
                finds = list(_scan_rows(rows, logins))
                rows = (
                    changed_rows(old, new, differing_ranges(earlier.blob, blob))
                    if earlier.places
                    else iter(())
                )
                stale = {place for table, row in rows if (place := _place_of(table, row)) in earlier.places}
                read = {find.place for find in finds}
                for place in stale - read:
                    finds += _scan_rows(_rows_at(new.connection, place), logins)
                return Scan(finds, earlier.places - stale - read)
        return Scan(list(_scan_rows(all_rows(new), logins)), set())


@contextmanager
def _image(reader: Reader, blob: Blob) -> Iterator[Image]:
    with reader.database(blob) as connection:
        yield Image(connection, partial(reader.read_at, SpanMap(blob)), blob.size)


def _place_of(table: Table, row: Row) -> Place:
    rowid = row.get(ROWID)
    return Place(table.name, rowid if isinstance(rowid, int) else None)


def _rows_at(connection: apsw.Connection, place: Place) -> Iterator[tuple[Table, Row]]:
    table = Table(connection, place.table or "")
    if place.start is not None and table.has_rowid:
        return ((table, row) for row in table.numbered(f"{ROWID} = ?", [place.start]))
    return ((table, row) for row in table.select())


def _scan_rows(rows: Iterable[tuple[Table, Row]], logins: Logins) -> Iterator[Find]:
    by_table: dict[str, Credentials] = {}
    for table, row in rows:
        if table.name not in by_table:
            by_table[table.name] = Credentials(table.name, table.columns, logins or ())
        credentials = by_table[table.name]
        rest: Row | None = row
        if logins is not None:
            rest = credentials.removed_from(row)
            for value in filter(_is_worth_listing, credentials.values_in(row)):
                yield Find(Match(0, len(value), LOGIN, True, bytes(value)), _place_of(table, row), ())
        cells = [cell for cell in (rest or {}).values() if isinstance(cell, bytes)]
        found = {match.value: match for cell in cells for match in _secrets_in(bytes(cell))}
        for match in found.values():
            short = [bytes(cell) for cell in cells if len(cell) <= _LONGEST_KEY_CELL]
            yield Find(match, _place_of(table, row), short)


def _is_worth_listing(value: bytes) -> bool:
    """Tell a token from a login's flags and addresses, and from what a snapshot has overwritten."""
    return bool(_LOGIN_VALUE.match(value)) and bool(value.strip(FILLER + b'"'))
