"""Finds the secrets in one stored version of a file, reading only what differs from an earlier version."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import BinaryIO, NamedTuple

import apsw

from backup_tool.engine.privacy.encodings import STEP_BACK, CannotUnpack, is_in_lines, plain_blocks, texts_in
from backup_tool.engine.privacy.stored_rows import (
    TableRow,
    in_batches,
    open_stored,
    place_of,
    rows_at,
    texts_of,
)
from backup_tool.repo.blob import Blob, differing_ranges
from backup_tool.repo.reader import Reader
from backup_tool.sqlite.changed_rows import OpenDatabase, all_rows, changed_rows
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.raw import RawDatabase
from backup_tool.sqlite.rows import Table
from backup_tool.sqlite.traces import FILLER
from backup_tool.system.secret_scanner import SecretMatch, find_secrets, is_masked

LOGIN = "login"
"""The kind of an app's own credential."""
_LONGEST_KEY_CELL = 300
_LOGIN_VALUE = re.compile(rb"(?!https?://|[\w.+-]+@[\w.-]+$).{12}", re.DOTALL)

Find = Callable[[bytes], Iterable[SecretMatch]]


class Place(NamedTuple):
    """Where a secret is: a block of a file's bytes, a row, or a table that has no rowids."""

    table: str | None
    start: int | None
    """The block's offset, or the row's rowid."""
    end: int = 0


@dataclass(frozen=True)
class FoundSecret:
    """A secret that was just read, with its value."""

    match: SecretMatch
    place: Place
    context: Sequence[bytes] = field(default=(), repr=False)
    """The texts that may name its chat: its row's short cells, or the lines that it is on."""


@dataclass(frozen=True)
class FileScanner:
    """Scans one stored version of a file."""

    reader: Reader
    blob: Blob
    logins: Sequence[Rows] | None
    """The login rows that a database's app lists. None if no row of it can be a credential."""
    is_damaged: bool = False
    """Whether it is a database that is corrupt or was never checked."""
    wal: Blob | None = None
    find: Find = find_secrets

    def scan(self, earlier: Blob | None, places: set[Place]) -> tuple[list[FoundSecret], set[Place]]:
        """Return the secrets that had to be read, and those `places` of an earlier version that still hold.

        A database whose rows do not read is scanned as bytes.
        """
        if self.blob.page_size:
            with suppress(apsw.Error, UnicodeDecodeError), open_stored(self.reader, self.blob) as image:
                if self.is_damaged:
                    return [*self._scan_rows(all_rows(image)), *self._logins_in_pages()], set()
                if earlier and earlier.page_size and all(place.table for place in places):
                    with suppress(apsw.Error, UnicodeDecodeError):
                        return self._scan_changed_rows(image, earlier, places)
                return list(self._scan_rows(all_rows(image))), set()
        with self.reader.open(self.blob) as stream:
            start = self._where_to_resume(stream, earlier, places) if earlier and is_in_lines(stream) else 0
            found = [*self._scan_blocks(stream, start), *self._logins_in_pages()]
        return found, {place for place in places if start and place.end <= start}

    def scan_again(self, place: Place) -> Iterator[FoundSecret]:
        """Read a place of an earlier scan. In a plain file, this goes on to the file's end."""
        if place.table is not None:
            with self.reader.database(self.blob) as connection:
                yield from self._scan_rows(rows_at(connection, [(place.table, place.start)]))
            return
        yield from self._logins_in_pages()
        with self.reader.open(self.blob) as stream:
            yield from self._scan_blocks(stream, (place.start or 0) if is_in_lines(stream) else 0)

    def _where_to_resume(self, stream: BinaryIO, earlier: Blob, places: set[Place]) -> int:
        """Return the start of a line before which the two versions, and so their secrets, are the same."""
        shared = next((span.start for span in differing_ranges(earlier, self.blob)), earlier.size)
        start = max(shared - STEP_BACK, 0)
        while start:
            window = max(start - STEP_BACK, 0)
            stream.seek(window)
            if (line_break := stream.read(start - window).rfind(b"\n")) >= 0:
                start = window + line_break + 1
                break
            start = window
        return min([start, *(place.start or 0 for place in places if place.end > start)])

    def _scan_blocks(self, stream: BinaryIO, start: int) -> Iterator[FoundSecret]:
        with suppress(CannotUnpack):  # what comes before the damage still counts
            for block in plain_blocks(stream, start):
                place, start = Place(None, start, start + len(block)), start + len(block)
                for match in secrets_in([block], self.find):
                    first_line = match.value.partition(b"\n")[0]
                    yield FoundSecret(match, place, list(_lines_with(first_line, block)))

    def _scan_changed_rows(
        self, new: OpenDatabase, earlier: Blob, places: set[Place]
    ) -> tuple[list[FoundSecret], set[Place]]:
        with open_stored(self.reader, earlier) as old:
            found = list(self._scan_rows(changed_rows(new, old, differing_ranges(self.blob, earlier))))
            if not places:
                return found, set()
            gone = changed_rows(old, new, differing_ranges(earlier, self.blob))
            stale = places.intersection(Place(*place_of(table, row)) for table, row in gone)
        read = {each.place for each in found}
        found += self._scan_rows(rows_at(new.connection, ((p.table or "", p.start) for p in stale - read)))
        return found, places - stale - read

    def _scan_rows(self, rows: Iterable[TableRow]) -> Iterator[FoundSecret]:
        @cache
        def credentials_in(table: Table) -> Credentials:
            return Credentials.of(table, self.logins or ())

        for batch, _ in in_batches(rows):
            cells_by_row = []
            for table, row in batch:
                if self.logins is None:
                    cells_by_row.append(texts_of(row))
                    continue
                yield from _as_logins(credentials_in(table).values_in(row), Place(*place_of(table, row)))
                cells_by_row.append(texts_of(credentials_in(table).removed_from(row) or {}))
            for number in _rows_with_matches(cells_by_row, self.find):
                cells, place = cells_by_row[number], Place(*place_of(*batch[number]))
                short = [bytes(cell) for cell in cells if len(cell) <= _LONGEST_KEY_CELL]
                yield from (FoundSecret(match, place, short) for match in secrets_in(cells, self.find))

    def _logins_in_pages(self) -> list[FoundSecret]:
        """Return the logins that a damaged database has where SQL may not reach. 0.1.0 stored them."""
        if not self.is_damaged or self.logins is None:
            return []
        with ExitStack() as stack:
            file = stack.enter_context(self.reader.open(self.blob))
            values = RawDatabase(file, {}, self.logins, None).login_values
            if self.wal:
                sidecars = {"-wal": stack.enter_context(self.reader.open(self.wal))}
                file.seek(0)
                values = [*values, *RawDatabase(file, sidecars, self.logins, None).login_values]
        return list(_as_logins(values, Place(None, 0)))


def secrets_in(records: Iterable[bytes], find: Find = find_secrets) -> list[SecretMatch]:
    """Return each secret in some cells or blocks once. The offsets are those of the decoded texts."""
    matches = (match for text in _texts_in(records) for match in find(text))
    return list({match.value: match for match in sorted(matches, key=lambda match: match.sure)}.values())


def _texts_in(records: Iterable[bytes]) -> Iterator[bytes]:
    for record in map(bytes, records):
        try:
            yield from texts_in(record)
        except CannotUnpack:
            yield record


def _rows_with_matches(cells_by_row: Sequence[Sequence[bytes]], find: Find) -> list[int]:
    """Scan many rows as one text, and return the positions of those that are worth a scan of their own."""
    texts = [b"\n".join(_texts_in(cells)) for cells in cells_by_row]
    ends = list(accumulate(len(text) + 1 for text in texts))
    numbers: set[int] = set()
    for match in find(b"\n".join(texts)):
        numbers.update(range(bisect_right(ends, match.start), bisect_right(ends, match.end - 1) + 1))
    return sorted(numbers)


def _lines_with(value: bytes, block: bytes) -> Iterator[bytes]:
    end = 0
    while (at := block.find(value, end)) >= 0:
        end = block.find(b"\n", at) + 1 or len(block)
        yield block[block.rfind(b"\n", 0, at) + 1 : end]


def _as_logins(values: Iterable[bytes], place: Place) -> Iterator[FoundSecret]:
    """Yield the tokens among a login's values: not its flags and addresses, nor what has been overwritten."""
    for value in map(bytes, values):
        if _LOGIN_VALUE.match(value) and value.strip(FILLER + b'"') and not is_masked(value):
            yield FoundSecret(SecretMatch(0, len(value), LOGIN, True, value), place)
