"""Lets a masked copy and its original count as the same: the disk is read masked, and written unmasked."""

import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, cast

from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.secrets.encodings import CannotUnpack, edit_file, edit_record
from backup_tool.system import durable
from backup_tool.system.secret_scanner import filler

_IN_MEMORY = 4 << 20
_TEMP = Path("a temporary file")


class Originals:
    """The erased secrets in some records, in their order. It is false if there are none."""

    def __init__(self, secrets: ErasedValues, records: Iterable[bytes]) -> None:
        self._by_mask: defaultdict[bytes, deque[bytes]] = defaultdict(deque)

        def note(plain: bytes) -> bytes:
            values = sorted(secrets.values, key=len, reverse=True)
            for value in re.findall(b"|".join(map(re.escape, values)), plain) if values else ():
                self._by_mask[filler(len(value))].append(value)
            return plain

        for record in records:
            if secrets.may_be_in_records([record]):
                edit_record(record, note)

    def __bool__(self) -> bool:
        return bool(self._by_mask)

    def put_into_record(self, data: bytes) -> bytes:
        return edit_record(data, self._unmasked)

    def put_into_file(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        with spooled(blocks) as stream:
            yield from edit_file(stream, size_of(stream), self._unmasked)

    def _unmasked(self, plain: bytes) -> bytes:
        def original(mask: re.Match[bytes]) -> bytes:
            values = self._by_mask[mask[0]]
            return values.popleft() if len(values) > 1 else values[0]

        return re.sub(
            b"|".join(map(re.escape, sorted(self._by_mask, key=len, reverse=True))), original, plain
        )


def masked_stream(stream: BinaryIO, secrets: ErasedValues) -> BinaryIO:
    """Return an open file itself, or if it holds an erased secret, close it and return a masked copy."""
    with ExitStack() as stack:
        stack.enter_context(stream)
        with suppress(CannotUnpack):  # its reader cannot unpack it either
            if secrets.may_be_in_file(stream, size := size_of(stream)):
                return spooled(secrets.file(stream, size))
        stream.seek(0)
        stack.pop_all()
    return stream


def spooled(blocks: Iterable[bytes]) -> BinaryIO:
    """Return a temporary file with these blocks. It has no name, so nothing is left if the process dies."""
    with ExitStack() as stack:
        spool = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY))
        for block in blocks:
            with durable.writing(_TEMP):
                spool.write(block)
        spool.seek(0)
        stack.pop_all()
    return cast(BinaryIO, spool)


def size_of(stream: BinaryIO) -> int:
    size = stream.seek(0, 2)
    stream.seek(0)
    return size


def blocks_of(stream: BinaryIO) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(1 << 20), b"")
