"""Works out each chat's good versions, snapshot by snapshot, and caches how far that has come.

The cache only says which lines of which catalogues are the result. So it holds no word of any chat, and what
it points at is still checked as it is read.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from backup_tool import __version__
from backup_tool.engine.history.compare import compare, has_more
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.views.inventory import Inventory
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


@dataclass
class GoodCopies:
    """What the first `count` snapshots of a host say together."""

    count: int = 0
    versions: dict[ChatKey, list[SavedChat]] = field(default_factory=dict)
    """Each chat's last version from before each loss, and its latest good one, oldest first."""
    rewound: list[SavedChat] = field(default_factory=list)
    """The last version from before each edit or retry."""
    present: set[ChatKey] = field(default_factory=set)
    """The chats that no snapshot has been seen to lack since one had them."""

    def add(self, inventory: Inventory, manifest: Manifest, hidden: Container[ChatKey]) -> None:
        """Take in the next snapshot, less the chats that are hidden."""
        self.count += 1
        for key in () if manifest.is_quick else self.present - inventory.chats.keys():
            if inventory.can_judge((last := self.versions[key][-1]).chat):
                self.versions[key][-1] = replace(last, expired=inventory.is_past_age_limit(last.chat))
                self.present.remove(key)
        for key, chat in inventory.chats.items():
            if key not in hidden:
                self._add_version(self.versions.setdefault(key, []), SavedChat(chat, manifest))
        self.present.update(inventory.chats.keys() & self.versions.keys())

    def _add_version(self, kept: list[SavedChat], version: SavedChat) -> None:
        """Let a newer version replace the last one kept. After a loss it joins it, if it has anything new."""
        if not kept:
            kept.append(version)
            return
        last, chat = kept[-1].chat, version.chat
        change = None if chat is last else compare(last, chat)
        if change and change.kind == "rewound":
            self.rewound.append(kept[-1])
        if not (change and change.is_loss):
            kept[-1] = version
        elif chat.remnant == last.remnant and has_more(chat, than=last):
            kept.append(version)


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


class GoodCopiesCache:
    """One cached `GoodCopies`. It counts only for the very snapshots and `rules` that it was made from."""

    def __init__(self, path: Path, manifests: Sequence[Manifest], rules: object) -> None:
        """`manifests` are all of one host's snapshots, oldest first."""
        self._path, self._manifests, self._rules = path, manifests, rules
        self._starts: dict[tuple[int, ChatKey], int] = {}
        full = [number for number, manifest in enumerate(manifests) if not manifest.is_quick]
        count = max(full[-_LAST_FULL] if len(full) >= _LAST_FULL else 0, len(manifests) - _LAST_OF_ALL)
        self.due_at = count if count >= _WORTH_CACHING else None
        """After how many snapshots the result should be saved."""

    def load(self, at_most: int, load: Load) -> GoodCopies:
        """Return the cached result if it covers no more than so many snapshots, or else an empty one."""
        with suppress(ChatbakError):
            cached = read_record(_Cached, self._path)
            if cached.count <= at_most and cached.basis == self._basis(cached.count):
                return self._read(cached, load)
        return GoodCopies()

    def save(self, copies: GoodCopies, locate: Locate) -> None:
        versions = [version for kept in copies.versions.values() for version in kept]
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
            write_record(self._path, _Cached(copies.count, self._basis(copies.count), lines, rewound, gone))

    def _read(self, cached: _Cached, load: Load) -> GoodCopies:
        wanted: defaultdict[tuple[int, str], set[int]] = defaultdict(set)
        for line in (*cached.versions, *cached.rewound):
            wanted[line.snapshot, line.tool].add(line.start)
        chats = {(n, tool): load(self._manifests[n], tool, wanted[n, tool]) for n, tool in sorted(wanted)}

        def version_in(line: _Line) -> SavedChat:
            chat = chats[line.snapshot, line.tool][line.start]
            self._starts[line.snapshot, chat.key] = line.start
            return SavedChat(chat, self._manifests[line.snapshot], line.expired)

        versions = list(map(version_in, cached.versions))
        copies = GoodCopies(cached.count, rewound=list(map(version_in, cached.rewound)))
        for version in versions:
            copies.versions.setdefault(version.chat.key, []).append(version)
        copies.present = copies.versions.keys() - {versions[place].chat.key for place in cached.gone}
        return copies

    def _basis(self, count: int) -> str:
        ids = [manifest.id for manifest in self._manifests[:count]]
        return xxh3_128_hexdigest(ascii((__version__, self._rules, ids)).encode())
