"""Finds and masks erased secrets, at close to the speed of reading where there is none.

Unwrapping every record is slow. So a quick search comes first, which errs only towards a match.
"""

import binascii
import codecs
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from backup_tool.engine.privacy.exclusions import Exclusions
from backup_tool.engine.secrets.encodings import edit_record, is_packed, plain_blocks
from backup_tool.engine.secrets.masking import Masker, is_distinctive
from backup_tool.sqlite.rows import Row
from backup_tool.system.secret_scanner import WORD_BYTES, Match

_ZSTD = b"\x28\xb5\x2f\xfd"
_WRAPPED = (_ZSTD, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CLASSES = bytes(ord("w") if byte in WORD_BYTES else ord(" ") for byte in range(256))
_RUN, _DEEPEST, _LONG, _END = b"w" * 40, 4, 24, 16
_BLOCK = 1 << 20
_NOT_HEX = bytes(byte for byte in range(256) if byte not in b"0123456789abcdefABCDEF")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class ErasedValues:
    """Masks a repository's erased secrets in any encoding. The methods raise `CannotUnpack`.

    It learns each value from the first place that has it whole, and then also masks it where it is cut short.
    """

    def __init__(self, exclusions: Exclusions, known: Iterable[bytes] = ()) -> None:
        self._exclusions = exclusions
        self.lengths = exclusions.lengths
        self.values: set[bytes] = set()
        self._learn(set(known))

    def __bool__(self) -> bool:
        return self._exclusions.has_secrets

    def may_be_in(self, data: bytes) -> bool:
        """Search bytes that may start and end anywhere, and their hex and base64. Nothing is unzipped."""
        found = False
        for plain in readings_of(data):
            if not self._knows_all and (values := self._exclusions.values_in(plain)):
                self._learn(values)
                found = True
            found = found or any(head in plain for head in self._masker.heads)
        return found

    def are_in(self, plain: bytes) -> bool:
        """Say for certain whether some text has a whole secret, or a whole line of a private key."""
        if self._knows_all and not any(head in plain for head in self._masker.heads):
            return False
        return bool(self._exclusions.values_in(plain))

    def may_linger_in(self, blocks: Iterable[bytes]) -> bool:
        """Search a database's raw pages, where a row can be cut in two, or be compressed."""
        for block in blocks:
            if _ZSTD in block or self.may_be_in(block) or any(end in block for end in self._ends):
                return True
        return False

    def may_be_in_records(self, records: Iterable[bytes]) -> bool:
        """Search many cells or blocks at once, which is faster than one at a time."""
        texts: list[bytes] = []

        def note(plain: bytes) -> bytes:
            texts.append(plain)
            return plain

        for record in records:
            if record.startswith(_WRAPPED):
                edit_record(record, note)
            else:
                texts.append(record)
        return self.may_be_in(b"\n".join(texts))

    def may_be_in_file(self, source: BinaryIO, size: int) -> bool:
        found = [self.may_be_in_records([block]) for block in plain_blocks(source, size)]
        return any(found)  # only now, since a later block may have another secret to learn

    def may_be_in_lines(self, source: BinaryIO) -> bool:
        """Search a text from where it stands, which may be inside a line."""
        blocks = iter(lambda: source.read(_BLOCK) + source.readline(), b"")
        return any([self.may_be_in(block) for block in blocks])  # noqa: C419 - each may teach a value

    def page(self, page: bytes) -> bytes:
        """Return a page of a ruined database with the secrets that can be seen in it masked."""
        return page if page.startswith(_ZSTD) else self.record(page)

    def record(self, data: bytes) -> bytes:
        """Return a cell, a line or a small file with the erased secrets masked."""
        return self._masker.record(data) if self and self.may_be_in_records([data]) else data

    def row(self, row: Row) -> Row:
        """Return a row with the erased secrets masked. Each cell keeps its storage class."""
        return {n: type(c)(self.record(bytes(c))) if isinstance(c, bytes) else c for n, c in row.items()}

    def file(self, source: BinaryIO, size: int) -> Iterator[bytes]:
        """Yield a file's masked blocks. Ask `may_be_in_file` first, so that the values are known."""
        if is_packed(source):
            return self._masker.file(source, size)
        return map(self.record, plain_blocks(source, size))

    def _learn(self, values: set[bytes]) -> None:
        if self.values and values <= self.values:
            return
        self.values |= values
        anywhere = [v for v in self.values if is_distinctive(Match(0, len(v), "", len(v) >= _LONG, v))]
        self._knows_all = self._exclusions.are_all_among(anywhere)
        self._ends = {value[-_END:] for value in anywhere}
        # A password such as `admin` is masked only where the words around it show that it is one.
        in_context = self.values.difference(anywhere)
        self._masker = Masker(anywhere, (lambda match: match.value in in_context) if in_context else None)


def readings_of(data: bytes, depth: int = 0) -> Iterator[bytes]:
    """Yield some bytes, and all that the hex and base64 in them can stand for."""
    yield data
    if depth < _DEEPEST:
        for plain in _decoded_runs(data):
            yield from readings_of(plain, depth + 1)


def _decoded_runs(data: bytes) -> Iterator[bytes]:
    """Yield the long words of some text, decoded as base64 and as hex from every offset that matters."""
    classes, runs, end = data.translate(_CLASSES) + b" ", [], 0
    while (start := classes.find(_RUN, end)) >= 0:
        end = classes.find(b" ", start)
        runs.append(data[start:end])
    if not runs:
        return
    letters = b"".join(runs).translate(_FROM_URL_SAFE)
    for shift in range(4):
        yield binascii.a2b_base64(letters[shift:] + b"A" * (-(len(letters) - shift) % 4))
    digits = letters.translate(None, _NOT_HEX)
    for shift in range(2):
        yield binascii.unhexlify(digits[shift:][: max(len(digits) - shift, 0) // 2 * 2])
