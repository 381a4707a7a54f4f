"""Where an app keeps things: its root folders, and the allow-list of files below them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import apsw

from backup_tool.model import store_names
from backup_tool.model.path_patterns import PathPatterns, is_literal, name_test
from backup_tool.model.store_names import Reason
from backup_tool.sqlite.credentials import NO_LOGINS, filter_name
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.rows import RowTest, Schema
from backup_tool.system.stamps import SIDECARS

if TYPE_CHECKING:
    from backup_tool.sqlite.restoring import ExcerptReplacement, Replacement
    from backup_tool.sqlite.salvage import Hints

SCOPE = 2
"""The version of what is collected. Each snapshot records it. Raise it in a release that collects more."""
LARGE_STORES = "large-stores"
"""What the user includes very large unknown stores by, after the tool's name and a dot."""


@dataclass(frozen=True)
class Root:
    """One folder in which an app keeps chats."""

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
    """Files to collect. A pattern has `*`, `?` and `{this,that}` within a name, and `**` for a whole tree."""

    pattern: str
    since: int = field(default=1, kw_only=True)
    """The first `SCOPE` in which they were collected."""
    is_unknown: bool = field(default=False, kw_only=True)
    """No reader knows them. They are stored in case they hold chats, and their content is reported."""
    is_private: bool = field(default=False, kw_only=True)
    """They hold settings or a terminal's state beside what is about chats, so no archive has them."""


@dataclass(frozen=True)
class Bulk(Files):
    """Files that can be huge and hold no messages. They are collected only if the user includes them."""

    name: str
    """What the user includes it by, after the tool's name and a dot."""


@dataclass(frozen=True)
class Database(Files):
    """SQLite databases, which are stored as consistent images and restored row by row."""

    spare_of: str | None = None
    """For a copy that the app itself set aside: the name of the database beside it."""
    only: tuple[Rows, ...] = ()
    """If given, no other rows are stored, and the others stay when the database is put back."""
    beside: str | None = None
    """For an editor's database: the folder beside it without which it holds nothing of this app."""
    is_cache: bool = False
    """It is stored for what it tells about chats, and never put back."""
    logins: tuple[Rows, ...] = ()
    """Rows that are never stored, and that stay as they are when the database is put back.

    `sqlite.credentials` finds others by their names.
    """
    logins_anywhere: bool = False
    """No table of chats would have a name in `logins`, so unknown databases lose those tables too."""
    salvaged_if_corrupt: bool = False
    """If it is corrupt, store the rows that still read and not its pages, among which logins can stray."""
    is_sound: RowTest = lambda _table, _row: True
    """Whether a row salvaged from a corrupt file, given with its table's name, looks undamaged."""
    belongs: RowTest = lambda _table, _row: True
    """Whether a row that has lost its table could be of this one, where several have the same columns."""
    schema: Schema | None = None
    """To salvage its rows into, should its own schema be ruined."""
    archived: tuple[Rows, ...] = ()
    """The rows known to hold chats or their lists. If given, no other rows go into an archive."""
    known_tables: tuple[str, ...] = ("*",)
    """Patterns for the tables that are read or that hold no chats. Content in any other is reported."""
    rewritten: tuple[Rows, ...] = ()
    """Rows that the app updates in place, which a quick snapshot could not find by a column with an id."""
    shared: tuple[Rows, ...] = ()
    """Rows that chats need although they name none. If one is lost, a snapshot looks at every chat again."""

    @cached_property
    def filter(self) -> str | None:
        """The name that a snapshot records for how the database was filtered. An excerpt has none."""
        return None if self.only else filter_name(self.logins)

    def main_path(self, path: str) -> str:
        """Return the path of the database that `path` is a spare copy of, or `path` if it is no spare."""
        folder, slash, name = path.rpartition("/")
        return folder + slash + (self.spare_of or name)

    def replacement(
        self, current: apsw.Connection, saved: apsw.Connection, *, may_be_excerpt: bool = False
    ) -> "Replacement | ExcerptReplacement":
        """Return what compares two states of the database, and knows which rows a restore must leave."""
        from backup_tool.sqlite.restoring import ExcerptReplacement, Replacement

        if self.only:
            return ExcerptReplacement(current, saved, self.only)
        return Replacement(current, saved, self.logins, may_be_excerpt)

    @property
    def hints(self) -> "Hints":
        from backup_tool.sqlite.salvage import Hints

        return Hints(self.is_sound, self.belongs, self.schema, self.logins)


@dataclass(frozen=True)
class ChatFolder:
    """A folder of chats. What no earlier rule names in it is stored too, unless it is a credential."""

    pattern: str


@dataclass(frozen=True)
class OwnFolder:
    """The rest of an app's own folder, of which only SQLite databases and JSON Lines files are stored."""

    pattern: str
    where: Callable[[Root], bool] = lambda _root: True
    """Whether a root is the app's own. One that a variable or a setting names may hold anything else too."""


@dataclass(frozen=True)
class LeftOut:
    """A file or a whole folder that is never collected, although a later rule would take it."""

    pattern: str
    reason: Reason


Area = ChatFolder | OwnFolder
"""A tree in which unknown stores are looked for. Its pattern ends in `**`."""
Rule = Files | Area | LeftOut


def credentials(*patterns: str) -> list[LeftOut]:
    return [LeftOut(pattern, "credentials") for pattern in patterns]


def no_chats(*patterns: str) -> list[LeftOut]:
    """Return the rules for caches, logs, programs and copies of the user's projects."""
    return [LeftOut(pattern, "no-chats") for pattern in patterns]


def of_other_apps(*patterns: str) -> list[LeftOut]:
    return [LeftOut(pattern, "another-app") for pattern in patterns]


class AllowList:
    """The only files that chatbak ever reads or writes for an app. The first rule to match applies."""

    def __init__(self, *rules: Rule) -> None:
        self.rules = rules
        self._known = [rule for rule in rules if isinstance(rule, Files)]
        self._areas = [rule for rule in rules if not isinstance(rule, Files)]
        self._bulk_names = {rule.name for rule in rules if isinstance(rule, Bulk)}
        self.takes_any_file = Files("**") in rules
        """If so, the app is only a set of plain files, and their content says nothing of whose they are."""
        self.has_areas = any(isinstance(rule, Area) for rule in rules)
        self.bulk_names = self._bulk_names | ({LARGE_STORES} if self.has_areas else set())
        self._narrowed: dict[tuple[Rule, ...], AllowList] = {rules: self}

    # These are made on first use, as most apps are not installed.
    @cached_property
    def _whole(self) -> PathPatterns:
        return _patterns_of(self.rules)

    @cached_property
    def _around(self) -> PathPatterns:
        return _patterns_of(self._areas)

    @cached_property
    def _bulk(self) -> PathPatterns:
        return _patterns_of(rule for rule in self.rules if isinstance(rule, Bulk))

    @cached_property
    def _named(self) -> PathPatterns:
        folders = _folders(rule for rule in self.rules if not isinstance(rule, LeftOut))
        return PathPatterns(enumerate(folder for folder in folders if "**" not in folder))

    @cached_property
    def _trees(self) -> PathPatterns:
        return PathPatterns(enumerate(folder for folder in _folders(self._known) if "**" in folder))

    def for_root(self, root: Root, *, is_shared: bool = False) -> "AllowList":
        """Return the rules that apply below a root. `is_shared` says that the root is not this app's own."""
        rules = tuple(
            rule
            for rule in self.rules
            if not isinstance(rule, OwnFolder) or (rule.where(root) and not is_shared)
        )
        if rules not in self._narrowed:
            self._narrowed[rules] = AllowList(*rules)
        return self._narrowed[rules]

    def rule_for(self, path: str) -> Files | None:
        """Return how a file is stored and put back, as far as its path tells, or None if it is not."""
        rule = self.judge(path)
        return rule if isinstance(rule, Files) else None

    def rule_for_content(self, path: str) -> Files | None:
        """Like `rule_for`, but for the app's spare copy of a database, return the rule of that database."""
        rule = self.rule_for(path)
        return self.rule_for(rule.main_path(path)) if isinstance(rule, Database) else rule

    def judge(self, path: str) -> Files | OwnFolder | LeftOut | None:
        """Return a file's rule, why it is left out, or the area in which only its header can tell."""
        if path.endswith(SIDECARS) and isinstance(self.rule_for(path.rpartition("-")[0]), Database):
            return None  # it is read through its database
        rule, name = self._first(path), path.rpartition("/")[2]
        if isinstance(rule, Area):
            return self._judge_unknown(rule, name)
        is_in_tree = type(rule) is Files and rule.pattern.endswith("/**")
        return LeftOut(path, "credentials") if is_in_tree and store_names.is_sign_in_file(name) else rule

    def area_of(self, folder: str) -> Area | LeftOut | None:
        """Return what applies to the unknown files in a folder."""
        place = self._around.first(f"{folder}/-" if folder else "-")
        return None if place is None else self._areas[place]

    def rule_for_database(self, path: str) -> Database:
        """Return the rule for a file that is known to be a database, if only by its content."""
        rule = self.rule_for(path)
        return rule if isinstance(rule, Database) else self.unknown_database(path.rpartition("/")[2])

    def unknown_database(self, name: str) -> Database:
        """Return the rule for a database that no rule names. A copy of a known one keeps its logins out."""
        if self.takes_any_file:
            return Database(name, logins=NO_LOGINS)
        originals = (
            rule
            for rule in self._known
            if isinstance(rule, Database)
            and rule.logins not in ((), NO_LOGINS)
            and (rule.logins_anywhere or _starts_like(name, rule))
        )
        logins = next((rule.logins for rule in originals), ())
        return Database(name, logins=logins, known_tables=(), since=2, is_unknown=True)

    def was_collected(self, path: str, scope: int) -> bool:
        """Say whether a snapshot of this scope holds the file if it was there.

        That is never sure of an unknown store, since its size and its neighbours count too.
        """
        rule = self.rule_for(path)
        return rule is not None and not rule.is_unknown and rule.since <= scope

    def _first(self, path: str) -> Rule | None:
        place = self._whole.first(path)
        return None if place is None else self.rules[place]

    def _judge_unknown(self, area: Area, name: str) -> Files | OwnFolder | LeftOut:
        is_among_chats = isinstance(area, ChatFolder)
        is_credential = store_names.is_credential_file if is_among_chats else store_names.mentions_credentials
        if is_credential(name) or store_names.is_sign_in_file(name):
            return LeftOut(name, "credentials")
        if store_names.is_database_name(name):
            return self.unknown_database(name)
        if isinstance(area, OwnFolder) and not store_names.is_json_lines_name(name):
            return area
        return Files(area.pattern, since=2, is_unknown=True)

    def bulk_name(self, path: str) -> str | None:
        """Return the name of the bulk that this folder is, or that this file is in."""
        rules = map(self._first, (f"{path}/file", path)) if self._bulk_names else ()
        return next((rule.name for rule in rules if isinstance(rule, Bulk)), None)

    def may_have_bulk(self, folder: str) -> bool:
        return self._bulk.reach_below(folder)

    def place_of(self, name: str) -> str | None:
        """Return the path of the first file or folder of this name that a pattern spells out in full."""
        for rule in self._known:
            names = rule.pattern.split("/")
            if name in names:
                path = "/".join(names[: names.index(name) + 1])
                if is_literal(path):
                    return path
        return None

    def names_folder(self, path: str) -> bool:
        """Say whether a pattern spells out this folder, which is then entered even if it is a link."""
        return self._named.first(path) is not None

    def reaches_into(self, path: str) -> bool:
        """Say whether a known file or an area can be below this folder."""
        if self.names_folder(path):
            return True
        return self._trees.first(path) is not None and not isinstance(self._first(f"{path}/-"), LeftOut)


def _starts_like(name: str, rule: Files) -> bool:
    """Say whether a file's name starts with one that a rule's files can have."""
    return bool(name_test(rule.pattern.rpartition("/")[2].lower() + "*")(name.lower()))


def _folders(rules: Iterable[Rule]) -> set[str]:
    """Return the patterns of all folders on the way to these rules' files."""
    folders: set[str] = set()
    for rule in rules:
        names = rule.pattern.split("/")
        depth = len(names) if names[-1] == "**" else len(names) - 1
        folders.update("/".join(names[: count + 1]) for count in range(depth))
    return folders


def _patterns_of(rules: Iterable[Rule]) -> PathPatterns:
    """Return the rules' patterns, numbered by their places. What is left out takes all below it along."""
    return PathPatterns(
        (place, rule.pattern + below)
        for place, rule in enumerate(rules)
        for below in (("", "/**") if isinstance(rule, LeftOut) else ("",))
    )
