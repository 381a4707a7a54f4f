"""Where an app keeps things: its root folders, and the allow-list of files below them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from backup_tool.system.excerpts import Rows
from backup_tool.system.rows import Schema
from backup_tool.system.salvage import Hints, RowTest
from backup_tool.system.stamps import SIDECARS


@dataclass(frozen=True)
class Root:
    tool: str
    role: str
    """Names the same folder on another machine, such as `data`."""
    path: Path
    key: str
    """Names it in snapshots: relative to the home if it is inside, with forward slashes."""
    other_home: Path | None = None
    """The home that it belongs to, unless that is the current user's."""


@dataclass(frozen=True)
class Files:
    """Files to collect. In a pattern, `*` stays within a name and a final `**` is a whole tree."""

    pattern: str


@dataclass(frozen=True)
class Bulk(Files):
    """Files that can be huge and hold no messages. They are collected only if the user includes them."""

    name: str
    """What the user includes it by, after the tool's name and a dot."""


@dataclass(frozen=True)
class Database(Files):
    spare_of: str | None = None
    """For a copy that the app itself set aside: the name of the database beside it."""
    only: tuple[Rows, ...] = ()
    """If given, no other rows are stored, and the others stay when the database is put back."""
    beside: str | None = None
    """For an editor's database: the folder beside it without which it holds nothing of this app."""
    is_cache: bool = False
    """It is stored for what it tells about chats, and never put back."""
    raw_if_corrupt: bool = False
    """Despite `only`, keep all its bytes if it is corrupt. Never for one that holds tokens."""
    logins: tuple[Rows, ...] = ()
    """Rows that stay as they are when the whole database is put back."""
    is_sound: RowTest = lambda _table, _row: True
    """Whether a row salvaged from a corrupt file, given with its table's name, looks undamaged."""
    belongs: RowTest = lambda _table, _row: True
    """Whether a row that has lost its table could be of this one, where several have the same columns."""
    schema: Schema | None = None
    """To salvage its rows into, should its own schema be ruined."""

    @property
    def hints(self) -> Hints:
        return Hints(self.is_sound, self.belongs, self.schema)


class AllowList:
    """The only files that chatbak ever reads or writes for an app. The first rule to match applies."""

    def __init__(self, *rules: Files) -> None:
        self._rules = rules
        self.bulk_names = {rule.name for rule in rules if isinstance(rule, Bulk)}
        self._folders = {folder for rule in rules for folder in _folders(rule.pattern.split("/"))}

    # These are compiled on first use, as most apps are not installed.
    @cached_property
    def _whole(self) -> re.Pattern[str]:
        return _any_of(f"({_regex(rule.pattern)})" for rule in self._rules)

    @cached_property
    def _named(self) -> re.Pattern[str]:
        return _any_of(_regex(folder) for folder in self._folders if "**" not in folder)

    @cached_property
    def _trees(self) -> re.Pattern[str]:
        return _any_of(_regex(folder) for folder in self._folders if "**" in folder)

    def rule_for(self, path: str) -> Files | None:
        for suffix in SIDECARS:  # these are read through their database
            if path.endswith(suffix) and isinstance(self.rule_for(path.removesuffix(suffix)), Database):
                return None
        match = self._whole.fullmatch(path)
        return self._rules[match.lastindex - 1] if match and match.lastindex else None

    def bulk_name(self, path: str) -> str | None:
        """The name of the bulk that this folder is, or that this file is in."""
        rules = map(self.rule_for, (f"{path}/file", path)) if self.bulk_names else ()
        return next((rule.name for rule in rules if isinstance(rule, Bulk)), None)

    def place_of(self, name: str) -> str | None:
        """The path of the first file or folder that a pattern spells out in full, and that has this name."""
        for rule in self._rules:
            names = rule.pattern.split("/")
            if name in names and "*" not in (path := "/".join(names[: names.index(name) + 1])):
                return path
        return None

    def names_folder(self, path: str) -> bool:
        """Whether a pattern spells out this folder, which is then entered even if it is a link."""
        return bool(self._named.fullmatch(path))

    def reaches_into(self, path: str) -> bool:
        return self.names_folder(path) or bool(self._trees.fullmatch(path))


def _folders(names: Sequence[str]) -> list[str]:
    depth = len(names) if names[-1] == "**" else len(names) - 1
    return ["/".join(names[: count + 1]) for count in range(depth)]


def _any_of(regexes: Iterable[str]) -> re.Pattern[str]:
    """In any letter case, since on most Windows and macOS disks an app finds its files in any."""
    return re.compile("|".join(regexes) or "(?!)", re.DOTALL | re.IGNORECASE | re.ASCII)


def _regex(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*\*", ".+").replace(r"\*", "[^/]*")
