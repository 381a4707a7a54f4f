"""The manifest that opens an archive. When it is read, nothing in it is trusted."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, get_args

from backup_tool.apps.registry import APPS
from backup_tool.errors import BadArchive, NewerFormat, UnsafePath
from backup_tool.repo.manifest import Health, Host, RootRecord, RootState, ToolState
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant, to_iso

FORMAT = 1
MANIFEST = "chatbak-archive.json"
MAX_MANIFEST = 256 << 20
"""Room for about half a million files."""
KEY_SUFFIX = ".key"

_PAGE_SIZES = {0, *(1 << power for power in range(9, 17))}
_Value = TypeVar("_Value")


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

    def encode(self) -> bytes:
        fields = {"format": FORMAT, **asdict(self), "created": to_iso(self.created)}
        return json.dumps(fields, indent=1).encode() + b"\n"

    @classmethod
    def decode(cls, data: bytes, archive: Path) -> Self:
        fields = jsontext.parse_object(data) or {}
        if type(version := fields.get("format")) is int and version > FORMAT:
            raise NewerFormat(archive, version, FORMAT)
        try:
            _require(
                version == FORMAT and (created := parse_instant(fields["created"])) is not None, "format"
            )
            contents = cls(
                _typed(fields, "snapshot", str),
                created or 0,
                Host(*(_typed(fields["host"], name, str) for name in Host.__dataclass_fields__)),
                None if fields["label"] is None else _typed(fields, "label", str),
                _typed(fields, "only_some_chats", bool),
                list(_texts(fields, "excludes")),
                {name: _tool(tool) for name, tool in _typed(fields, "tools", dict).items()},
                list(map(_member, _typed(fields, "files", list))),
            )
            contents._check(archive)
        except (KeyError, TypeError, ValueError) as error:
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
            _require((file.tool, file.root) in keys, "root")
        places = {(file.tool, file.root, file.path) for file in self.files}
        _require(len(places) == len({file.name for file in self.files}) == len(self.files), "files")


def require_plain(path: str, archive: Path) -> None:
    names = re.split(r"[/\\]", path)
    if "\0" in path or not names[0] or ".." in names or {"", "."} & set(path.split("/")):
        raise UnsafePath(
            f"Refused {archive}: the path {path!r} could lead out of its folder.",
            "The archive may have been tampered with. Nothing was imported.",
        )


def _tool(fields: Json) -> Tool:
    _require(fields["state"] in get_args(ToolState), "state")
    return Tool(fields["state"], tuple(map(_root, _typed(fields, "roots", list))))


def _root(fields: Json) -> RootRecord:
    _require(fields["state"] in get_args(RootState), "state")
    days = fields["age_limit_days"]
    _require(days is None or type(days) is int, "age_limit_days")
    key, role = (_typed(fields, name, str) for name in ("key", "role"))
    unread, corrupt, links = (_texts(fields, name) for name in ("unread", "corrupt", "links"))
    return RootRecord(key, role, fields["state"], unread, corrupt, links, days)


def _member(fields: Json) -> Member:
    known: dict[str, Any] = {
        name: _typed(fields, name, str) for name in ("name", "tool", "root", "path", "sha256", "method")
    }
    known |= {name: _typed(fields, name, int) for name in ("size", "modified_ns", "mode", "page_size")}
    _require(known["size"] >= 0, "size")
    _require(abs(known["modified_ns"]) < 1 << 63, "modified_ns")
    _require(0 <= known["mode"] <= 0o7777, "mode")
    _require(known["page_size"] in _PAGE_SIZES, "page_size")
    _require(fields["health"] in (None, *get_args(Health)), "health")
    return Member(**known | {"sha256": known["sha256"].lower()}, health=fields["health"])


def _typed(fields: Json, name: str, kind: type[_Value]) -> _Value:
    value: _Value = fields[name]
    _require(type(value) is kind, name)
    return value


def _texts(fields: Json, name: str) -> tuple[str, ...]:
    values = tuple(_typed(fields, name, list))
    _require(all(isinstance(value, str) for value in values), name)
    return values


def _require(condition: bool, name: str) -> None:
    if not condition:
        raise KeyError(name)
