"""The manifest that opens an archive. When it is read, nothing in it is trusted."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from msgspec import Meta

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadArchive, NewerFormat, UnsafePath
from backup_tool.repo.manifest import Health, Host, RootRecord, ToolState
from backup_tool.system import jsontext, records
from backup_tool.system.records import Count, InvalidRecord
from backup_tool.system.times import parse_instant, to_iso

FORMAT = 1
MANIFEST = "chatbak-archive.json"
_PAGE_SIZES = {0, *(1 << power for power in range(9, 17))}


@dataclass(frozen=True)
class _Header:
    format: Literal[1]
    created: str


@dataclass(frozen=True)
class Member:
    name: str
    """In the tar."""
    tool: str
    root: str
    path: str
    size: Count
    sha256: str
    modified_ns: Annotated[int, Meta(gt=-(1 << 63), le=(1 << 63) - 1)]
    mode: Annotated[int, Meta(ge=0, le=0o7777)]
    method: str
    health: Health | None
    page_size: int
    """0 unless it is a database."""

    def __post_init__(self) -> None:
        if self.page_size not in _PAGE_SIZES:
            raise ValueError("`page_size` is not one of SQLite's")


@dataclass(frozen=True)
class Tool:
    state: ToolState
    roots: tuple[RootRecord, ...]


@dataclass(frozen=True)
class Contents:
    snapshot: str
    created: int
    host: Host
    label: str | None
    only_some_chats: bool
    excludes: list[str]
    tools: dict[str, Tool]
    files: list[Member]
    masked: bool
    filtered: bool = True
    """Its databases were built from the allowed rows. Those in an archive of 0.1.0 can hold credentials."""

    def encode(self) -> bytes:
        fields = {"format": FORMAT, **asdict(self), "created": to_iso(self.created)}
        return json.dumps(fields, indent=1).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes, archive: Path) -> Self:
        fields = jsontext.parse_object(data) or {}
        if type(version := fields.get("format")) is int and version > FORMAT:
            raise NewerFormat(archive, version, FORMAT)
        try:
            records.decode(_Header, fields)
            if (created := parse_instant(fields["created"])) is None:
                raise InvalidRecord("`created` is not a time")
            absent_in_old_archives = {"label": None, "masked": False, "filtered": False}
            contents = records.decode(cls, absent_in_old_archives | fields | {"created": created})
            contents = replace(contents, files=[replace(f, sha256=f.sha256.lower()) for f in contents.files])
            contents._check(archive)
        except InvalidRecord as error:
            raise BadArchive(
                f"The manifest of {archive} is not valid: {error}.", "Make the archive again."
            ) from error
        return contents

    def _check(self, archive: Path) -> None:
        for tool in sorted(self.tools.keys() - APPS.keys()):
            raise BadArchive(f"{archive} holds chats of {tool}, a tool unknown here.", "Upgrade chatbak.")
        keys = {(name, root.key) for name, tool in self.tools.items() for root in tool.roots}
        for _, key in keys:
            if key != ".":  # one outside the home is absolute. It is only ever compared with the apps' own.
                require_plain(key.lstrip("/"), archive)
        for file in self.files:
            require_plain(file.name, archive)
            require_plain(file.path, archive)
            if (file.tool, file.root) not in keys:
                raise InvalidRecord("the `root` of a file is not listed")
        places = {(file.tool, file.root, file.path) for file in self.files}
        if not len(places) == len({file.name for file in self.files}) == len(self.files):
            raise InvalidRecord("a file is listed twice")


def require_plain(path: str, archive: Path) -> None:
    names = re.split(r"[/\\]", path)
    if "\0" in path or not names[0] or ".." in names or {"", "."} & set(path.split("/")):
        raise UnsafePath(
            f"Refused {archive}: the path {path!r} could lead out of its folder.",
            "The archive may have been tampered with. Nothing was imported.",
        )
