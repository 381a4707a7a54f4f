"""Lets a masked copy and its original count as the same: the disk is read masked, and written unmasked."""

import re
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, cast

from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.secrets.encodings import CannotUnpack, Edit, edit_file, edit_record, plain_blocks
from backup_tool.system import durable
from backup_tool.system.secret_scanner import filler

_IN_MEMORY = 4 << 20
_FAR, _NEAR = 4096, 32
_TEMP = Path("a temporary file")


class _Spot(NamedTuple):
    """A mask, and hashes of the masked text around it: the most telling first."""

    length: int
    surroundings: tuple[int, ...]

    @classmethod
    def at(cls, masked: bytes, start: int, end: int) -> Self:
        before = masked[max(start - _FAR, 0) : start].rpartition(b"\n")[2]
        after = masked[end : end + _FAR].partition(b"\n")[0]
        near = before[-_NEAR:], after[:_NEAR]
        return cls(end - start, tuple(map(hash, ((before, after), near, *near))))


class Originals:
    """The erased secrets in some records, and where each stands. It is false if there are none.

    Secrets of one length have one mask, so they are told apart by what is around them. A mask that
    matches none of them stays, as a wrong key is worse than a mask.
    """

    def __init__(self, secrets: ErasedValues, records: Iterable[bytes]) -> None:
        self._lengths = secrets.lengths
        self._masks = _any_of(map(filler, self._lengths))
        self._found: list[tuple[_Spot, bytes]] = []

        def note(plain: bytes) -> bytes:
            if secrets.values and (found := list(_any_of(secrets.values).finditer(plain))):
                masked = secrets.record(plain)
                self._found += ((_Spot.at(masked, *each.span()), each[0]) for each in found)
            return plain

        for record in records:
            if secrets.may_be_in_records([record]):
                edit_record(record, note)

    def __bool__(self) -> bool:
        return bool(self._found)

    def put_into_record(self, data: bytes) -> bytes:
        return edit_record(data, self._unmasking([data]))

    def put_into_file(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        with spooled(blocks) as stream:
            unmasked = self._unmasking(plain_blocks(stream, size := size_of(stream)))
            yield from edit_file(stream, size, unmasked)

    def _unmasking(self, records: Iterable[bytes]) -> Edit:
        """Look at all the masks of some records, and return the edit that puts their secrets in."""
        spots: list[_Spot] = []

        def note(plain: bytes) -> bytes:
            spots.extend(_Spot.at(plain, *mask.span()) for mask in self._masks.finditer(plain))
            return plain

        for record in records:
            edit_record(record, note)
        chosen: defaultdict[_Spot, deque[bytes | None]] = defaultdict(deque)
        for spot, value in zip(spots, self._values_for(spots), strict=True):
            chosen[spot].append(value)

        def original(mask: re.Match[bytes]) -> bytes:
            values = chosen[_Spot.at(mask.string, *mask.span())]
            return (values.popleft() if values else None) or mask[0]

        return partial(self._masks.sub, original)

    def _values_for(self, spots: list[_Spot]) -> list[bytes | None]:
        """Give each secret to the one mask that has its surroundings, in order where several have."""
        alone = {len(value): value for _, value in self._found if self._lengths[len(value)] == 1}
        values = [alone.get(spot.length) for spot in spots]
        unclaimed = self._found
        for rank in range(len(self._found[0][0].surroundings)):
            waiting: defaultdict[tuple[int, int], deque[int]] = defaultdict(deque)
            for number, spot in enumerate(spots):
                if values[number] is None:
                    waiting[spot.length, spot.surroundings[rank]].append(number)
            candidates, unclaimed = unclaimed, []
            for spot, value in candidates:
                if numbers := waiting[spot.length, spot.surroundings[rank]]:
                    values[numbers.popleft()] = value
                else:
                    unclaimed.append((spot, value))
        return values


def _any_of(texts: Iterable[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, sorted(texts, key=len, reverse=True))))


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
