"""Finds and masks erased secrets, at close to the speed of reading where there is none.

Decoding every record is slow. So a quick search comes first, which has false matches but misses nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO

from backup_tool.engine.privacy.encodings import (
    PACKED,
    ZSTD,
    CannotUnpack,
    plain_blocks,
    possible_readings,
    texts_in,
)
from backup_tool.engine.privacy.exclusions import SHORTEST_SHOWN, Exclusions
from backup_tool.engine.privacy.masking import SecretMasker, is_distinctive
from backup_tool.engine.privacy.spool import spooled
from backup_tool.engine.privacy.stored_rows import TableRow, in_batches, texts_of
from backup_tool.sqlite.rows import Row
from backup_tool.system.secret_scanner import SecretMatch

_END = 16
"""This much of a secret's end is searched for in raw pages, where its start can be in another one."""


class ErasedSecrets:
    """Masks a repository's erased secrets in any encoding. It is false if there are none.

    The repository has only their hashes. So unless a value is `known`, it is learnt from the first place that
    has it whole, and from then on it is also masked where it is cut short.
    """

    def __init__(self, exclusions: Exclusions, known: Iterable[SecretMatch] = ()) -> None:
        self._exclusions = exclusions
        self.lengths = exclusions.lengths
        self.values: set[bytes] = set()
        self.unpack_failures = 0
        """How often a record did not unpack, so that nobody can say whether it holds a secret."""
        self._distinctive: set[bytes] = set()
        self._learn(known)

    def __bool__(self) -> bool:
        return self._exclusions.has_secrets

    def may_be_in(self, data: bytes) -> bool:
        """Say whether some bytes, or the hex and base64 in them, may hold a secret. Nothing is unpacked."""
        found = False
        for plain in possible_readings(data):
            if not self._knows_all and (values := self._exclusions.values_in(plain)):
                if not values <= self.values:
                    self._learn(SecretMatch(0, len(v), "", len(v) >= SHORTEST_SHOWN, v) for v in values)
                found = True
            if not found:
                found = self._masker.may_know(plain)
        return found

    def are_in(self, plain: bytes) -> bool:
        """Say for certain whether some text has a whole secret, or a whole line of a private key."""
        if self._masker.may_know(plain):
            if any(value in plain for value in self._distinctive):
                return True
        elif self._knows_all:
            return False
        return bool(self._exclusions.values_in(plain))

    def may_be_in_pages(self, blocks: Iterable[bytes]) -> bool:
        """Say whether a database's raw pages may hold a secret. A row can be cut in two, or compressed."""
        return bool(self) and any(ZSTD in block or self.may_show_in(block) for block in blocks)

    def may_show_in(self, pages: bytes) -> bool:
        """Say whether raw pages may show a secret, or a part of one that is known. Nothing is unpacked."""
        return self.may_be_in(pages) or any(value[-_END:] in pages for value in self._distinctive)

    def may_be_in_records(self, records: Iterable[bytes]) -> bool:
        """Say whether any of some cells or blocks may hold a secret. One search is faster than many."""
        texts: list[bytes] = []
        for record in records:
            try:
                texts += texts_in(record) if record.startswith(PACKED) else [record]
            except CannotUnpack:
                self.unpack_failures += 1
        return self.may_be_in(b"\n".join(texts))

    def suspect_rows(self, rows: Iterable[TableRow]) -> Iterator[TableRow]:
        """Yield those of some rows that may hold a secret."""
        for batch, texts in in_batches(rows):
            if self and self.may_be_in_records(texts):
                yield from ((table, row) for table, row in batch if self.may_be_in_records(texts_of(row)))

    def record(self, data: bytes) -> bytes:
        """Return a cell, a line or a small file with the secrets masked. What does not unpack stays."""
        with suppress(CannotUnpack):
            if self and self.may_be_in_records([data]):
                return self._masker.record(data)
        return data

    def pages(self, data: bytes) -> bytes:
        """Return raw pages with the secrets masked. They keep their size, so nothing is decompressed."""
        return data if data.startswith(ZSTD) else self.record(data)

    def text(self, text: str) -> str:
        """Return a title, a label or a message with the secrets masked."""
        data = text.encode("utf-8", "surrogatepass")
        masked = self.record(data)
        return text if masked == data else masked.decode("utf-8", "replace")

    def row(self, row: Row) -> Row:
        """Return a row with the secrets masked. Each cell keeps its storage class."""
        return {n: type(c)(self.record(bytes(c))) if isinstance(c, bytes) else c for n, c in row.items()}

    def masked_file(self, source: BinaryIO, start: int = 0) -> Iterator[bytes] | None:
        """Return all of a file's blocks masked, or None if it has no secret. Raises `CannotUnpack`.

        A plain text is searched only from `start` on.
        """
        # Every block is searched before any is masked, since a later one may have a value to learn.
        found = [self.may_be_in_records([block]) for block in plain_blocks(source, start)]
        if not any(found):
            return None
        source.seek(0)
        if source.read(len(ZSTD)) == ZSTD:
            return self._masker.file(source)
        return map(self.record, plain_blocks(source))

    def stream(self, source: BinaryIO) -> BinaryIO:
        """Return an open file itself or, if it holds a secret, close it and return a masked copy."""
        with ExitStack() as stack:
            stack.enter_context(source)
            with suppress(CannotUnpack):  # its reader cannot unpack it either
                if masked := self.masked_file(source):
                    return spooled(masked)
            source.seek(0)
            stack.pop_all()
        return source

    def _learn(self, matches: Iterable[SecretMatch]) -> None:
        for match in matches:
            self.values.add(match.value)
            if is_distinctive(match):
                self._distinctive.add(match.value)
        self._knows_all = self._exclusions.are_all_among(self._distinctive)
        # A password such as `admin` is masked only where the words around it show that it is one.
        in_context = self.values - self._distinctive
        chooses = partial(_has_value_among, in_context) if in_context else None
        self._masker = SecretMasker(self._distinctive, chooses)


def _has_value_among(values: set[bytes], match: SecretMatch) -> bool:
    return match.value in values
