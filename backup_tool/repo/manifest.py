"""What a snapshot says about itself, and the table of its files."""

from dataclasses import asdict, dataclass, field
from typing import Literal, NamedTuple, Self, get_args

from backup_tool.repo.blob import SPAN, Blob
from backup_tool.repo.shapes import COUNT, WrongShape, require_shape
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant, to_iso

IMPORTED = "imported"
"""The `reason` of a snapshot that was made from an archive or a copied folder."""
BEFORE_EXACT = "before-exact-restore"
"""The `reason` of a snapshot of stores that are about to be replaced whole."""
REDUCED = "reduced"
"""The `reason` of the partial snapshot in which prune keeps text from the snapshots that it removes."""

ToolState = Literal["closed", "live", "skipped"]
RootState = Literal["present", "absent", "unreachable"]
Health = Literal["ok", "corrupt", "unchecked"]

HOST_SHAPE = dict.fromkeys(("id", "name", "os", "home"), str)
TOOL_SHAPE = {
    "state": set(get_args(ToolState)),
    "roots": [
        {
            **dict.fromkeys(("key", "role"), str),
            "state": set(get_args(RootState)),
            **{name: [str] for name in ("unread", "corrupt", "links")},
            "age_limit_days": (int, None),
        }
    ],
}
_TABLE_SHAPE = ({"size": COUNT, "digest": str, "spans": str}, None)
_UNKNOWN_SHAPE = {"root": str, "path": str, "table": str, "is_stored": bool}
_SHAPE = {
    **dict.fromkeys(("id", "created", "reason"), str),
    **dict.fromkeys(("sequence", "stored_bytes"), COUNT),
    **{name: [str] for name in ("excludes", "warnings")},
    "host": HOST_SHAPE,
    "label": (str, None),
    "chats": {str: COUNT},
    "only_some_chats": (bool, None),
    "masked": (bool, None),
    "replaces": ([str], None),
    "tools": {
        str: {
            **TOOL_SHAPE,
            **dict.fromkeys(("files", "catalogue"), _TABLE_SHAPE),
            **dict.fromkeys(("file_count", "size", "chats", "reader"), COUNT),
            "not_understood": [str],
            "unknown": ([_UNKNOWN_SHAPE], None),
            "scope": (int, None),
            "withheld": (str, None),
            "ignored": ([str], None),
        }
    },
}


class Origin(NamedTuple):
    """Names the snapshot that a file of a partial snapshot was taken from."""

    id: str
    created: int
    sequence: int


@dataclass(frozen=True, slots=True)
class FileEntry:
    root: str
    path: str
    """Below the root, with forward slashes."""
    blob: Blob
    modified_ns: int
    mode: int
    stamp: str | None
    """The `stat` that stands for this content, or None if the file was too fresh to tell by."""
    method: str = "file"
    """`file`, `raw`, or the way that a database was read."""
    health: Health | None = None
    """Databases only."""
    origin: Origin | None = None
    """Partial snapshots only, which can hold several versions of one file."""
    filter: str | None = None
    """For a whole database, names the rules by which its credentials were left out."""

    def to_json(self) -> Json:
        fields = {
            name: getattr(self, name) for name in ("root", "path", "modified_ns", "mode", "stamp", "method")
        }
        if self.health:
            fields["health"] = self.health
        if self.filter:
            fields["filter"] = self.filter
        if self.origin:
            fields["origin"] = list(self.origin)
        return fields | {"blob": self.blob.to_json()}

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
        known.update(blob=Blob.from_json(fields["blob"]))
        if "origin" in fields:
            known.update(origin=Origin(*fields["origin"]))
        return cls(**known)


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

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        unread, corrupt, links = (tuple(fields[name]) for name in ("unread", "corrupt", "links"))
        days = fields.get("age_limit_days")
        return cls(fields["key"], fields["role"], fields["state"], unread, corrupt, links, days)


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
    state: ToolState
    roots: tuple[RootRecord, ...] = ()
    files: Blob | None = None
    file_count: int = 0
    size: int = 0
    catalogue: Blob | None = None
    """None if the reader failed. The files are stored all the same."""
    chats: int = 0
    reader: int = 0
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

    def to_json(self) -> Json:
        blobs = {"files": self.files, "catalogue": self.catalogue}
        encoded = {name: blob and blob.to_json() for name, blob in blobs.items()}
        lists = {"roots": list(map(asdict, self.roots)), "unknown": list(map(asdict, self.unknown))}
        return vars(self) | encoded | lists

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
        blobs = {name: fields.get(name) and Blob.from_json(fields[name]) for name in ("files", "catalogue")}
        if any(len(blob.packed_spans) % SPAN.size for blob in blobs.values() if blob):
            raise WrongShape("'spans'")
        unknown = (
            UnknownStore(*(store[name] for name in _UNKNOWN_SHAPE)) for store in fields.get("unknown") or ()
        )
        known.update(not_understood=tuple(fields["not_understood"]), unknown=tuple(unknown))
        known.update(ignored=tuple(fields.get("ignored") or ()))
        known.update(blobs, roots=tuple(map(RootRecord.from_json, fields["roots"])))
        return cls(**known)


@dataclass(frozen=True)
class Host:
    id: str
    name: str
    os: str
    home: str

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        return cls(*(fields[name] for name in HOST_SHAPE))


@dataclass(frozen=True)
class Manifest:
    id: str
    created: int
    sequence: int
    """Counts up per host, so that the order survives a clock that steps back."""
    host: Host
    tools: dict[str, ToolRecord]
    label: str | None = None
    reason: str = "manual"
    excludes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    stored_bytes: int = 0
    chats: dict[str, int] = field(default_factory=dict)
    """By tool. One app's lossy copy of another's chat is not counted."""
    only_some_chats: bool = False
    masked: bool = False
    """It was imported from an archive whose secrets were masked."""
    replaces: list[str] = field(default_factory=list)
    """The ids that it had before `erase` rewrote it, the first one first."""

    @property
    def ids(self) -> list[str]:
        """Every id by which a user or a journal may know it."""
        return [*self.replaces, self.id]

    @property
    def is_imported(self) -> bool:
        """If so, its sequence is 0, and it says nothing about the chats that it does not hold."""
        return self.reason == IMPORTED

    @property
    def is_partial(self) -> bool:
        """Whether it holds only some records of the apps' files, so that what it lacks proves nothing."""
        return self.reason == REDUCED

    @property
    def origin(self) -> Origin:
        return Origin(self.id, self.created, self.sequence)

    @property
    def short_id(self) -> str:
        return self.id[:8]

    def summary(self) -> Json:
        """What `chatbak snapshots --json` shows."""
        plain = {name: getattr(self, name) for name in ("id", "label", "reason", "stored_bytes", "warnings")}
        tools = {
            name: {
                "state": tool.state,
                "chats": self.chats.get(name, 0),
                "files": tool.file_count,
                "bytes": tool.size,
            }
            for name, tool in self.tools.items()
        }
        counts = {"chats": sum(self.chats.values()), "only_some_chats": self.only_some_chats, "tools": tools}
        facts = {"created": to_iso(self.created), "host": asdict(self.host), "partial": self.is_partial}
        return plain | counts | facts | {"masked": self.masked}

    def to_json(self) -> Json:
        tools = {name: tool.to_json() for name, tool in self.tools.items()}
        fields = vars(self) | {"created": to_iso(self.created), "host": asdict(self.host), "tools": tools}
        # A reader of format 1 would take a partial snapshot for a whole one, and prune it.
        return fields | {"format": 2 if self.is_partial else 1}

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        """Raises `ValueError`."""
        require_shape(fields, _SHAPE)
        known = {name: fields[name] for name in cls.__dataclass_fields__ if name in fields}
        host = Host.from_json(fields["host"])
        tools = {name: ToolRecord.from_json(tool) for name, tool in fields["tools"].items()}
        known.update(created=parse_instant(fields["created"]) or 0, host=host, tools=tools)
        return cls(**known)
