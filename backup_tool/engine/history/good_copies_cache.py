"""Caches how far the search for good versions has come.

The cache only says which lines of which catalogues are the result. So it holds no word of any chat, and what
it points at is still checked as it is read.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from backup_tool import __version__
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.history.good_copies import GoodCopies
from backup_tool.engine.history.versions import SavedChat
from backup_tool.errors import ChatbakError
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.repo.documents import read_record, write_record
from backup_tool.repo.manifest import Manifest

_WORTH_CACHING = 8
_LAST_FULL, _LAST_OF_ALL = 2, 200
"""The cache ends before the last full snapshots, which `diff` compares and whose quick ones prune removes."""

Locate = Callable[[Manifest, str], Mapping[str, int]]
"""Returns where each chat's line starts in a tool's catalogue, by the chat's id."""
Load = Callable[[Manifest, str, Collection[int]], Mapping[int, Chat]]
"""Returns the chats whose lines start at these places."""


class _Line(NamedTuple):
    snapshot: int
    """Its position among the host's."""
    tool: str
    start: int
    expired: bool | None


@dataclass(frozen=True)
class _Cached:
    count: int
    basis: str
    """A digest of the snapshots' ids, and of all else that the result depends on."""
    versions: list[_Line]
    rewound: list[_Line]
    gone: list[int]
    """The positions among `versions` of the chats that are not present."""
    dismissed: dict[str, str]
    """A digest of how far each chat was dismissed, by a digest of its key."""


class GoodCopiesCache:
    """One cached `GoodCopies`. It counts only for the very snapshots and `rules` that it was made from."""

    def __init__(
        self, stem: Path, manifests: Sequence[Manifest], rules: object, dismissals: Dismissals
    ) -> None:
        """`manifests` are all of one host's snapshots, oldest first."""
        self._manifests, self._rules, self._dismissals = manifests, rules, dismissals
        self._dismissed = {key: _digest(reach) for key, reach in dismissals.state_on(manifests[0].host.id)}
        self._paths = [stem.with_name(f"{stem.name}.json")]
        """The file to write, after one to start from. Some commands ask for the dismissed chats too."""
        if self._dismissed:
            self._paths.append(stem.with_name(f"{stem.name}-less-dismissed.json"))
        self._is_saved = False
        self._starts: dict[tuple[int, ChatKey], int] = {}
        full = [number for number, manifest in enumerate(manifests) if not manifest.is_quick]
        count = max(full[-_LAST_FULL] if len(full) >= _LAST_FULL else 0, len(manifests) - _LAST_OF_ALL)
        self._due_at = count if count >= _WORTH_CACHING else None

    def load(self, at_most: int, load: Load) -> GoodCopies:
        """Return the cached result if it covers no more than so many snapshots, or else an empty one."""
        for path in reversed(self._paths):
            with suppress(ChatbakError):
                cached = read_record(_Cached, path)
                fits = cached.count <= at_most and cached.basis == self._basis(cached.count)
                if fits and (dropped := self._dismissed_since(cached)) is not None:
                    copies = self._read(cached, load, dropped)
                    self._is_saved = cached.count == self._due_at and not dropped
                    return copies
        return GoodCopies()

    def is_due(self, copies: GoodCopies) -> bool:
        """Say whether the result should be saved as it is now."""
        return copies.count == self._due_at and not self._is_saved

    def save(self, copies: GoodCopies, locate: Locate) -> None:
        versions = [version for kept in copies.versions().values() for version in kept]
        numbers = {manifest.id: number for number, manifest in enumerate(self._manifests)}

        def line_of(version: SavedChat) -> _Line:
            number, key = numbers[version.snapshot.id], version.chat.key
            if (number, key) not in self._starts:
                starts = locate(version.snapshot, key.tool)
                wanted = (chat for chat in by_snapshot[number] if chat.tool == key.tool)
                self._starts |= {(number, chat): starts[chat.id] for chat in wanted}
            return _Line(number, key.tool, self._starts[number, key], version.expired)

        by_snapshot = defaultdict(list)
        for version in (*versions, *copies.rewound):
            by_snapshot[numbers[version.snapshot.id]].append(version.chat.key)
        gone = [place for place, version in enumerate(versions) if version.chat.key not in copies.present]
        with suppress(ChatbakError):  # everything works without a cache
            lines, rewound = list(map(line_of, versions)), list(map(line_of, copies.rewound))
            dismissed = {_digest(key): reach for key, reach in self._dismissed.items()}
            basis = self._basis(copies.count)
            write_record(self._paths[-1], _Cached(copies.count, basis, lines, rewound, gone, dismissed))

    def _dismissed_since(self, cached: _Cached) -> set[ChatKey] | None:
        """Return the chats to leave out of a cached result, or None if that would not bring it up to date."""
        keys = {_digest(key): key for key in self._dismissed}
        changed = {key for name, key in keys.items() if cached.dismissed.get(name) != self._dismissed[key]}
        hides, covered = self._dismissals.hides, self._manifests[: cached.count]
        is_enough = cached.dismissed.keys() <= keys.keys() and all(
            hides(k, m) for k in changed for m in covered
        )
        return changed if is_enough else None

    def _read(self, cached: _Cached, load: Load, dropped: Collection[ChatKey]) -> GoodCopies:
        wanted: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
        for line in (*cached.versions, *cached.rewound):
            wanted[line.snapshot, line.tool].add(line.start)
        chats = {(n, tool): load(self._manifests[n], tool, wanted[n, tool]) for n, tool in sorted(wanted)}

        def version_in(line: _Line) -> SavedChat:
            chat = chats[line.snapshot, line.tool][line.start]
            self._starts[line.snapshot, chat.key] = line.start
            return SavedChat(chat, self._manifests[line.snapshot], line.expired)

        copies, gone = GoodCopies(), set(cached.gone)
        copies.count = cached.count
        copies.rewound = [each for each in map(version_in, cached.rewound) if each.chat.key not in dropped]
        for place, version in enumerate(map(version_in, cached.versions)):
            if version.chat.key not in dropped:
                copies.put(version, is_present=place not in gone)
        return copies

    def _basis(self, count: int) -> str:
        ids = [manifest.id for manifest in self._manifests[:count]]
        return _digest((__version__, self._rules, ids))


def _digest(value: object) -> str:
    return xxh3_128_hexdigest(ascii(value).encode())
