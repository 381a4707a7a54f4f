"""The manifest that is an archive's first file. When it is read, nothing in it is trusted."""

import json
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Self

from msgspec import Meta

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadArchive, NewerFormat, UnsafePath
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry, Health, Host, RootRecord, ToolState
from backup_tool.system import jsontext, records
from backup_tool.system.records import Count, InvalidRecord
from backup_tool.system.times import parse_instant, to_iso

FORMAT = 2
"""Release 0.1.0 must refuse it: that would put masked chats and cut-down databases in place of whole ones."""
MANIFEST = "chatbak-archive.json"
_PAGE_SIZES = {0, *(1 << power for power in range(9, 17))}


@dataclass(frozen=True)
class Member:
    """One file in an archive."""

    name: str
    """Its path in the tar."""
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
    """It is 0 for a file that is not a database."""

    def as_entry(self, blob: Blob) -> FileEntry:
        return FileEntry(
            self.root, self.path, blob, self.modified_ns, self.mode, None, self.method, self.health
        )


@dataclass(frozen=True)
class ArchivedTool:
    """The state that an app and its folders were in when the snapshot was taken."""

    state: ToolState
    roots: tuple[RootRecord, ...]


@dataclass(frozen=True)
class Contents:
    """Describes the snapshot that an archive was made from, and lists the archive's files."""

    snapshot: str
    created: int
    host: Host
    label: str | None
    only_some_chats: bool
    excludes: list[str]
    tools: dict[str, ArchivedTool]
    files: list[Member]
    masked: bool = False
    format: int = FORMAT

    @property
    def is_filtered(self) -> bool:
        """Whether its databases were built from the allowed rows. Those of format 1 can hold credentials."""
        return self.format > 1

    def encode(self) -> bytes:
        fields = {"format": self.format, **asdict(self), "created": to_iso(self.created)}
        return json.dumps(fields, indent=1).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes, archive: Path) -> Self:
        """Return the manifest in these bytes. The errors that refuse it name `archive`."""
        fields = jsontext.parse_object(data) or {}
        version, created = fields.get("format"), fields.get("created")
        if type(version) is int and version > FORMAT:
            raise NewerFormat(archive, version, FORMAT)
        try:
            if type(version) is not int or version < 1:
                raise InvalidRecord("`format` is not a known version")
            if not isinstance(created, str) or (time := parse_instant(created)) is None:
                raise InvalidRecord("`created` is not a time")
            contents = records.decode(cls, {"label": None} | fields | {"created": time})
            contents = replace(contents, files=[replace(f, sha256=f.sha256.lower()) for f in contents.files])
            contents._check(archive)
        except InvalidRecord as error:
            raise BadArchive(
                f"The manifest of {archive} is not valid: {error}.", "Make the archive again."
            ) from error
        return contents

    def _check(self, archive: Path) -> None:
        if unknown := self.tools.keys() - APPS.keys():
            raise BadArchive(f"{archive} holds chats of an unknown tool, {min(unknown)}.", "Upgrade chatbak.")
        keys = {(name, root.key) for name, tool in self.tools.items() for root in tool.roots}
        for _, key in keys:
            if key != ".":  # one outside the home is absolute. It is only ever compared with the apps' own.
                require_safe_path(key.lstrip("/"), archive)
        for file in self.files:
            require_safe_path(file.name, archive)
            require_safe_path(file.path, archive)
            if (file.tool, file.root) not in keys:
                raise InvalidRecord("the `root` of a file is not listed")
            if file.page_size not in _PAGE_SIZES:
                raise InvalidRecord("the `page_size` of a file is not one of SQLite's")
        places = {(file.tool, file.root, file.path) for file in self.files}
        if not len(places) == len({file.name for file in self.files}) == len(self.files):
            raise InvalidRecord("a file is listed twice")


def require_safe_path(path: str, archive: Path) -> None:
    """Refuse a path that is absolute, or that has a part such as `..`."""
    names = re.split(r"[/\\]", path)
    if "\0" in path or not names[0] or ".." in names or {"", "."} & set(path.split("/")):
        raise UnsafePath(
            f"Refused {archive}: the path {path!r} could lead out of its folder.",
            "The archive may have been tampered with. Nothing was imported.",
        )
