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
from backup_tool.system.rows import Row
from backup_tool.system.secret_scanner import WORD_BYTES, Match

_WRAPPED = (b"\x28\xb5\x2f\xfd", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CLASSES = bytes(ord("w") if byte in WORD_BYTES else ord(" ") for byte in range(256))
_RUN, _DEEPEST, _LONG = b"w" * 40, 4, 24
_NOT_HEX = bytes(byte for byte in range(256) if byte not in b"0123456789abcdefABCDEF")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class ErasedValues:
    """Masks a repository's erased secrets in any encoding. The methods raise `CannotUnpack`.

    It learns each value from the first place that has it whole, and then also masks it where it is cut short.
    """

    def __init__(self, exclusions: Exclusions, known: Iterable[bytes] = ()) -> None:
        self._exclusions = exclusions
        self.values: set[bytes] = set()
        self._learn(set(known))

    def __bool__(self) -> bool:
        return self._exclusions.has_secrets

    def may_be_in(self, data: bytes, depth: int = 0) -> bool:
        """Search bytes that may start and end anywhere, and their hex and base64. Nothing is unzipped."""
        if found := self._exclusions.values_in(data):
            if not found <= self.values:
                self._learn(found)
            return True
        if any(head in data for head in self._masker.heads):
            return True
        return depth < _DEEPEST and any(self.may_be_in(plain, depth + 1) for plain in _decoded_runs(data))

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
        self.values |= values
        anywhere = [v for v in self.values if is_distinctive(Match(0, len(v), "", len(v) >= _LONG, v))]
        # A password such as `admin` is masked only where the words around it show that it is one.
        in_context = self.values.difference(anywhere)
        self._masker = Masker(anywhere, (lambda match: match.value in in_context) if in_context else None)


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
