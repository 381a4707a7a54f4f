"""The manifest that opens an archive. When it is read, nothing in it is trusted."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self, get_args

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadArchive, NewerFormat, UnsafePath
from backup_tool.repo.manifest import HOST_SHAPE, TOOL_SHAPE, Health, Host, RootRecord, ToolState
from backup_tool.repo.shapes import COUNT, WrongShape, require_shape
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant, to_iso

FORMAT = 1
MANIFEST = "chatbak-archive.json"

_MEMBER_SHAPE = {
    **dict.fromkeys(("name", "tool", "root", "path", "sha256", "method"), str),
    "size": COUNT,
    "modified_ns": range(-(1 << 63) + 1, 1 << 63),
    "mode": range(0o10000),
    "health": (set(get_args(Health)), None),
    "page_size": {0, *(1 << power for power in range(9, 17))},
}
_SHAPE = {
    "format": {FORMAT},
    "snapshot": str,
    "created": str,
    "host": HOST_SHAPE,
    "label": (str, None),
    "only_some_chats": bool,
    "masked": (bool, None),
    "filtered": (bool, None),
    "excludes": [str],
    "tools": {str: TOOL_SHAPE},
    "files": [_MEMBER_SHAPE],
}


@dataclass(frozen=True)
class Member:
    name: str
    """In the tar."""
    tool: str
    root: str
    path: str
    size: int
    sha256: str
    modified_ns: int
    mode: int
    method: str
    health: Health | None
    page_size: int
    """0 unless it is a database."""

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        known: Json = {name: fields.get(name) for name in _MEMBER_SHAPE}
        return cls(**known | {"sha256": fields["sha256"].lower()})


@dataclass(frozen=True)
class Tool:
    state: ToolState
    roots: tuple[RootRecord, ...]

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        return cls(fields["state"], tuple(map(RootRecord.from_json, fields["roots"])))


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
            require_shape(fields, _SHAPE)
            if (created := parse_instant(fields["created"])) is None:
                raise WrongShape("'created'")
            contents = cls(
                fields["snapshot"],
                created,
                Host.from_json(fields["host"]),
                fields.get("label"),
                fields["only_some_chats"],
                fields["excludes"],
                {name: Tool.from_json(tool) for name, tool in fields["tools"].items()},
                list(map(Member.from_json, fields["files"])),
                bool(fields.get("masked")),
                bool(fields.get("filtered")),
            )
            contents._check(archive)
        except WrongShape as error:
            raise BadArchive(
                f"The manifest of {archive} is not valid, at {error}.", "Make the archive again."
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
                raise WrongShape("'root'")
        places = {(file.tool, file.root, file.path) for file in self.files}
        if not len(places) == len({file.name for file in self.files}) == len(self.files):
            raise WrongShape("'files'")


def require_plain(path: str, archive: Path) -> None:
    names = re.split(r"[/\\]", path)
    if "\0" in path or not names[0] or ".." in names or {"", "."} & set(path.split("/")):
        raise UnsafePath(
            f"Refused {archive}: the path {path!r} could lead out of its folder.",
            "The archive may have been tampered with. Nothing was imported.",
        )
