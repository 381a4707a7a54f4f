"""Defines the records that describe a snapshot and its files. Their field names are stored data."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, Self

from backup_tool.repo.blob import Blob
from backup_tool.system import records
from backup_tool.system.jsontext import Json
from backup_tool.system.records import Count
from backup_tool.system.times import parse_instant, to_iso

IMPORTED = "imported"
"""The `reason` of a snapshot that was made from an archive or a copied folder."""
BEFORE_EXACT = "before-exact-restore"
"""The `reason` of a snapshot of stores that are about to be replaced whole."""
BEFORE_OVERWRITE = "before-overwrite"
"""The `reason` of a snapshot of chats that `restore --overwrite` is about to replace."""
REDUCED = "reduced"
"""The `reason` of the partial snapshot in which prune keeps text from the snapshots that it removes."""
QUICK = "quick"
"""The `reason` of the partial snapshot that is taken every few minutes, going by hints of what changed."""

ToolState = Literal["closed", "live", "skipped"]
RootState = Literal["present", "absent", "unreachable"]
Health = Literal["ok", "corrupt", "unchecked"]


class Origin(NamedTuple):
    """Names the snapshot that a file of a partial snapshot was taken from."""

    id: str
    created: int
    sequence: int


class WholeCheck(NamedTuple):
    """The last time that all of a large database was checked."""

    time: int
    inode: str
    """Tells the file that was checked from one that has replaced it."""
    is_of_this_image: bool = True
    """False if it was of an earlier one, since when only the changed pages have been checked."""


@dataclass(frozen=True, slots=True)
class FileEntry:
    """One file in a snapshot."""

    root: str
    path: str
    """The path below the root, with forward slashes."""
    blob: Blob
    modified_ns: int
    mode: int
    stamp: str | None
    """The `stat` that stands for this content, or None if the file was too fresh to tell by."""
    method: str = "file"
    """`file`, `raw`, or the way that a database was read."""
    health: Health | None = None
    """Only a database has this."""
    origin: Origin | None = None
    """Set only in a partial snapshot, which can hold several versions of one file."""
    filter: str | None = None
    """For a whole database, names the rules by which its credentials were left out."""
    check: WholeCheck | None = None

    @property
    def is_proven_healthy(self) -> bool:
        """Whether SQLite has checked the whole of this very image, and found it healthy."""
        return self.health == "ok" and (self.check is None or self.check.is_of_this_image)

    def to_json(self) -> Json:
        # The order matters: an unchanged part of a table is shared with earlier snapshots by its bytes.
        fields = records.encode(self)
        always = {name: fields[name] for name in ("root", "path", "modified_ns", "mode", "stamp", "method")}
        optional = {name: fields[name] for name in ("health", "filter", "origin", "check") if fields[name]}
        return always | optional | {"blob": fields["blob"]}


@dataclass(frozen=True)
class RootRecord:
    """One folder that was looked for, and how much of it is known."""

    key: str
    """Its path, relative to the home if it is inside."""
    role: str
    state: RootState
    unread: tuple[str, ...] = ()
    """Files and folders that were locked or denied. "" is the whole root."""
    corrupt: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    """Those of `unread` that are links, which are not followed."""
    age_limit_days: int | None = None
    """After how long the app was set to delete chats here."""


@dataclass(frozen=True, order=True)
class UnknownStore:
    """A file, or a table in it, that has content although this version knows nothing of it."""

    root: str
    path: str
    table: str = ""
    is_stored: bool = True
    """False for a file that was too large to collect unless the user includes it."""


@dataclass(frozen=True)
class ToolRecord:
    """What a snapshot holds of one app. `files` and `catalogue` are tables of its files and its chats."""

    state: ToolState
    roots: tuple[RootRecord, ...] = ()
    files: Blob | None = None
    file_count: Count = 0
    size: Count = 0
    catalogue: Blob | None = None
    """None if the reader failed. The files are stored all the same."""
    chats: Count = 0
    reader: Count = 0
    """The version of the reader that made the catalogue."""
    not_understood: tuple[str, ...] = ()
    """The full paths of the stores that had content in which no chat could be read."""
    unknown: tuple[UnknownStore, ...] = ()
    scope: int = 1
    """The version of the rules by which it was collected. It says nothing of files that later ones add."""
    withheld: str | None = None
    """A digest of all that was ignored or erased when it was taken."""
    ignored: tuple[str, ...] = ()
    """A digest of each project folder whose chats it left out."""
    unchanged_bytes: Count = 0
    """In a quick snapshot, where the lines of `catalogue` end that the snapshot before it had too."""


class ToolRecords:
    """Decodes tools' records. Most apps are not installed, and so have the same one in every manifest."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[object, ToolRecord]] = {}

    def decode(self, tool: str, fields: object) -> ToolRecord:
        last = self._last.get(tool)
        if last is None or last[0] != fields:
            last = self._last[tool] = fields, records.decode(ToolRecord, fields)
        return last[1]


@dataclass(frozen=True)
class Host:
    """The computer and home folder that a snapshot was taken on."""

    id: str
    name: str
    os: str
    home: str


@dataclass(frozen=True)
class Manifest:
    """The document that describes one snapshot. Writing it commits the snapshot."""

    id: str
    created: int
    sequence: Count
    """Counts up per host, so that the order survives a clock that steps back."""
    host: Host
    tools: dict[str, ToolRecord]
    label: str | None = None
    reason: str = "manual"
    excludes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stored_bytes: Count = 0
    chats: dict[str, Count] = field(default_factory=dict)
    """The number of chats by tool. One app's lossy copy of another's chat is not counted."""
    only_some_chats: bool = False
    masked: bool = False
    """It was imported from an archive whose secrets were masked."""
    replaces: list[str] = field(default_factory=list)
    """The ids that it had before `erase` rewrote it, the first one first."""
    overwritten: list[tuple[str, str]] = field(default_factory=list)
    """The tool and id of each chat that the user then had overwritten, so that losing it is no loss."""

    @property
    def ids(self) -> list[str]:
        """Every id by which a user or a journal may know it."""
        return [*self.replaces, self.id]

    @property
    def is_imported(self) -> bool:
        """Whether it was imported. Then its sequence is 0, and it says nothing of the chats it lacks."""
        return self.reason == IMPORTED

    @property
    def is_reduced(self) -> bool:
        return self.reason == REDUCED

    @property
    def is_quick(self) -> bool:
        return self.reason == QUICK

    @property
    def is_safety_snapshot(self) -> bool:
        """Whether a command took it before changing something. It has only the apps that were concerned."""
        return self.reason.startswith("before-")

    @property
    def is_partial(self) -> bool:
        """Whether it holds only some records of the apps' files, so that what it lacks proves nothing."""
        return self.is_reduced or self.is_quick

    @property
    def origin(self) -> Origin:
        return Origin(self.id, self.created, self.sequence)

    @property
    def short_id(self) -> str:
        return self.id[:8]

    def summary(self) -> Json:
        """Return what `chatbak snapshots --json` shows."""
        tools = {
            name: {
                "state": tool.state,
                "chats": self.chats.get(name, 0),
                "files": tool.file_count,
                "bytes": tool.size,
            }
            for name, tool in self.tools.items()
        }
        return {
            "id": self.id,
            "label": self.label,
            "reason": self.reason,
            "stored_bytes": self.stored_bytes,
            "warnings": self.warnings,
            "chats": sum(self.chats.values()),
            "only_some_chats": self.only_some_chats,
            "tools": tools,
            "created": to_iso(self.created),
            "host": asdict(self.host),
            "partial": self.is_partial,
            "masked": self.masked,
        }

    def to_json(self) -> Json:
        fields: Json = records.encode(self)
        return fields | {"created": to_iso(self.created)}

    @classmethod
    def from_json(cls, fields: Json, seen: ToolRecords | None = None) -> Self:
        """Return the manifest in a snapshot's document, or raise `InvalidRecord`."""
        created = parse_instant(records.decode(str, fields.get("created")))
        seen, tools = seen or ToolRecords(), records.decode(dict[str, Any], fields.get("tools"))
        manifest = records.decode(cls, fields | {"created": created or 0, "tools": {}})
        manifest.tools.update((tool, seen.decode(tool, record)) for tool, record in tools.items())
        return manifest


def distinct_records(manifests: Iterable[Manifest]) -> Collection[tuple[str, ToolRecord]]:
    """Return each tool with each of its records, less the repeats of one that manifests share."""
    return {
        (item[0], id(item[1])): item for manifest in manifests for item in manifest.tools.items()
    }.values()
