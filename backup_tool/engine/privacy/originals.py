"""Puts erased secrets back in place of their masks, so that no restore overwrites a key with its mask."""

import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, Self

from backup_tool.engine.privacy.encodings import (
    Edit,
    edit_file,
    edit_record,
    plain_blocks,
    texts_in,
)
from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.spool import spooled
from backup_tool.system.secret_scanner import filler

_FAR, _NEAR = 4096, 32


class _Spot(NamedTuple):
    """Where a mask is: its length, and hashes of the masked text around it, the most telling first."""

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

    def __init__(self, secrets: ErasedSecrets, records: Iterable[bytes]) -> None:
        self._lengths = secrets.lengths
        self._masks = _any_of(map(filler, self._lengths))
        self._found: list[tuple[_Spot, bytes]] = []
        for record in records:
            if not secrets.may_be_in_records([record]):
                continue
            for plain in texts_in(record):
                if secrets.values and (found := list(_any_of(secrets.values).finditer(plain))):
                    masked = secrets.record(plain)
                    self._found += ((_Spot.at(masked, *each.span()), each[0]) for each in found)

    def __bool__(self) -> bool:
        return bool(self._found)

    def put_into_record(self, data: bytes) -> bytes:
        """Return a cell with the secrets in place of their masks."""
        return edit_record(data, self._unmasking([data]))

    def put_into_file(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield a file's blocks with the secrets in place of their masks."""
        with spooled(blocks) as stream:
            yield from edit_file(stream, self._unmasking(plain_blocks(stream)))

    def _unmasking(self, records: Iterable[bytes]) -> Edit:
        """Look at all the masks of some records, and return the edit that puts their secrets in."""
        texts = (plain for record in records for plain in texts_in(record))
        spots = [_Spot.at(plain, *mask.span()) for plain in texts for mask in self._masks.finditer(plain)]
        chosen: defaultdict[_Spot, deque[bytes | None]] = defaultdict(deque)
        for spot, value in zip(spots, self._values_for(spots), strict=True):
            chosen[spot].append(value)

        def original(mask: re.Match[bytes]) -> bytes:
            values = chosen[_Spot.at(mask.string, *mask.span())]
            value = values.popleft() if values else None
            return mask[0] if value is None else value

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
