"""One pass over a root on the live disk, which finds the files to collect and notes what is left out."""

import os
import stat
from collections.abc import Collection, Container, Iterator
from pathlib import Path
from typing import NamedTuple

from backup_tool.engine.context import Context
from backup_tool.engine.views.excludes import Excludes
from backup_tool.model import store_names
from backup_tool.model.app import App
from backup_tool.model.chat import Store
from backup_tool.model.store_names import Reason
from backup_tool.model.stores import LARGE_STORES, Area, ChatFolder, Database, Files, LeftOut, OwnFolder, Root
from backup_tool.sqlite.errors import describe
from backup_tool.sqlite.live import is_database, may_be_database
from backup_tool.system.durable import OWN_PREFIX
from backup_tool.system.paths import is_link, why_not_found
from backup_tool.system.stamps import SIDECARS

LARGEST_NEW_STORE = 1_000_000_000
"""An unknown store that is larger when it is first seen is collected only if the user includes it."""

_NEVER_ENTERED = ("node_modules",)


class _Folder(NamedTuple):
    """A folder that is waiting to be listed."""

    path: str
    area: Area | None
    """The rule under which unknown stores are looked for in it."""
    closed: Reason | None = None
    """Why nothing unknown is taken from it. The files that a rule names still are."""

    @property
    def is_open(self) -> bool:
        return self.area is not None and self.closed is None

    @property
    def is_top(self) -> bool:
        """Say whether it is the very folder that its area's pattern names."""
        depth = self.path.count("/") + 1 if self.path else 0
        return self.area is not None and depth == self.area.pattern.count("/")


class Walk:
    """Finds what an app's allow-list takes from one root. Read its attributes after `files` has ended."""

    def __init__(
        self, context: Context, app: App, root: Root, earlier: Container[Store], neighbours: Collection[Root]
    ) -> None:
        """`earlier` are the files of the last snapshot, and `neighbours` the roots that other walks cover."""
        self._app, self._root, self._earlier = app, root, earlier
        self._included, self._excludes = context.config.include, Excludes(context.config.exclude)
        is_shared = context.machine.home.is_relative_to(root.path) or any(
            other.path == root.path and other.tool != app.name for other in neighbours
        )
        self._allowed = app.allow_list.for_root(root, is_shared=is_shared)
        self._other_roots = _below(root.path, [other.path for other in neighbours])
        self._top = str(root.path)
        own = (context.repo_path, context.cache_path, context.state_path)
        self._own_folders = _below(_real(root.path), list(map(_real, own)))
        self._told_by_header: set[str] = set()
        self._may_meet_bulk = True
        """False in a folder that no pattern of bulk reaches into, which spares a test of each path."""
        self.unread: dict[str, str] = {}
        self.excluded: set[str] = set()
        self.links: list[str] = []
        self.bulk: dict[str, str] = {}
        self.passed_over: dict[str, Reason] = {}
        self.folders: dict[str, os.stat_result] = {}

    def files(self) -> Iterator[tuple[str, os.stat_result, Files]]:
        """Yield the path, the status and the rule of each file to collect."""
        waiting = [(self._folder_at("", None), True)]
        while waiting:
            folder, self._may_meet_bulk = waiting.pop()
            entries = self._list(folder.path)
            folder = self._judged_by_shape(folder, entries)
            for name, entry in sorted(entries.items()):
                path = f"{folder.path}/{name}" if folder.path else name
                if name in _NEVER_ENTERED or OWN_PREFIX in name:
                    continue
                try:
                    if inner := self._folder_to_enter(entry, path, folder):
                        waiting.append((inner, self._may_meet_bulk and self._allowed.may_have_bulk(path)))
                    elif rule := self._rule_to_collect(entry, path, folder):
                        yield path, entry.stat(), rule
                except OSError as error:
                    self.note_error(path, error)

    def note_error(self, path: str, error: OSError) -> None:
        """Note that a path cannot be read, unless it is just gone or nothing that we know of can be there."""
        is_gone = isinstance(error, FileNotFoundError)
        reason = why_not_found(os.path.join(self._top, path)) if is_gone else describe(error)
        if not reason or isinstance(error, NotADirectoryError):
            return
        is_among_chats = isinstance(self._allowed.area_of(path), ChatFolder)
        if not path or is_among_chats or self._allowed.rule_for(path) or self._allowed.reaches_into(path):
            self.unread[path] = reason
        else:
            self.passed_over[path] = "other"

    def _list(self, folder: str) -> dict[str, os.DirEntry[str]]:
        try:
            self.folders[folder] = os.stat(path := os.path.join(self._top, folder))
            with os.scandir(path) as listing:
                return {entry.name: entry for entry in listing}
        except OSError as error:
            self.note_error(folder, error)
            return {}

    def _folder_at(self, path: str, parent: _Folder | None) -> _Folder:
        area = self._allowed.area_of(path)
        if isinstance(area, LeftOut):
            return _Folder(path, None, area.reason)
        if path in self._other_roots:
            return _Folder(path, area, "another-app")
        if parent is None or area is not parent.area or area is None:
            return _Folder(path, area)
        closed = parent.closed
        if closed is None and isinstance(area, OwnFolder):
            closed = store_names.judge_folder_name(path.rpartition("/")[2])
        return _Folder(path, area, closed)

    def _judged_by_shape(self, folder: _Folder, names: Collection[str]) -> _Folder:
        """Close a folder whose content shows it to be a browser profile, a work tree or a program."""
        reason: Reason
        if not folder.is_open:
            return folder
        if store_names.is_browser_profile(names):
            reason = "browser-profile"
        elif folder.is_top:  # people keep an app's own folder in git
            return folder
        elif ".git" in names:
            reason = "git-work-tree"
        elif isinstance(folder.area, OwnFolder) and store_names.is_installed_program(names):
            reason = "no-chats"
        else:
            return folder
        self._note_closed(folder.path, reason)
        return _Folder(folder.path, folder.area, reason)

    def _note_closed(self, folder: str, reason: Reason) -> None:
        """Note a folder as left out, unless a rule takes all that is in it."""
        rule = self._allowed.rule_for(f"{folder}/-")
        if rule is None or rule.is_unknown:
            self.passed_over[folder] = reason

    def _folder_to_enter(self, entry: os.DirEntry[str], path: str, parent: _Folder) -> _Folder | None:
        """Return the folder that an entry is, if anything can be collected below it."""
        if is_link(entry):
            # A link could lead to anything, so it is followed only where a pattern spells it out.
            if not (self._allowed.names_folder(path) and stat.S_ISDIR(entry.stat().st_mode)):
                return None
        elif not entry.is_dir():
            return None
        folder = self._folder_at(path, parent)
        if folder.closed and not parent.closed and path not in self._other_roots:
            self._note_closed(path, folder.closed)
        if not (folder.is_open or self._allowed.reaches_into(path)):
            return None
        if is_link(entry) and isinstance(folder.area, OwnFolder) and not folder.is_top:
            folder = _Folder(path, folder.area, "other")
        return None if self._is_unwanted(path) else folder

    def _rule_to_collect(self, entry: os.DirEntry[str], path: str, folder: _Folder) -> Files | None:
        """Return the rule by which a file is stored, or else note why it is left out."""
        rule = self._allowed.judge(path)
        if rule is None or (entry.is_dir(follow_symlinks=False) and not is_link(entry)):
            return None
        if isinstance(rule, LeftOut):
            if not folder.closed and not path.endswith(SIDECARS):
                self.passed_over[path] = rule.reason
            return None
        is_unknown = isinstance(rule, OwnFolder) or rule.is_unknown
        if (is_unknown and not folder.is_open) or self._is_unwanted(path):
            return None
        if is_link(entry) and (is_unknown or "**" in rule.pattern):
            if is_unknown and isinstance(folder.area, OwnFolder):
                self.passed_over[path] = "other"
            else:
                self.links.append(path)
                self.excluded.add(path)
            return None
        status = entry.stat()
        if not stat.S_ISREG(status.st_mode):
            return None
        if path.endswith(SIDECARS) and path.rpartition("-")[0] in self._told_by_header:
            return None
        if isinstance(rule, OwnFolder) or rule.is_unknown:
            return self._rule_for_unknown(path, status.st_size, rule, folder)
        if self._allowed.takes_any_file and is_database(os.path.join(self._top, path), status.st_size):
            self._told_by_header.add(path)
            return self._allowed.rule_for_database(path)
        if self._is_of_other_editor(path, rule):
            self.excluded.add(path)
            return None
        return rule

    def _is_of_other_editor(self, path: str, rule: Files) -> bool:
        """Say whether this is the database of an editor in which the app never ran."""
        if isinstance(rule, Database) and rule.beside and not self._was_stored(path):
            return not os.path.isdir((self._root.path / path).with_name(rule.beside))
        return False

    def _rule_for_unknown(
        self, path: str, size: int, rule: Files | OwnFolder, folder: _Folder
    ) -> Files | None:
        """Return the rule for a file that no pattern names, going by its header and its size."""
        name, was_stored = path.rpartition("/")[2], self._was_stored(path)
        is_among_chats = isinstance(folder.area, ChatFolder)
        if isinstance(rule, Database):
            if not (is_among_chats or was_stored or may_be_database(self._root.path / path)):
                self.passed_over[path] = "other"
                return None
        elif is_database(os.path.join(self._top, path), size) or (isinstance(rule, OwnFolder) and was_stored):
            self._told_by_header.add(path)
            rule = self._allowed.unknown_database(name)
        if isinstance(rule, OwnFolder):
            self.passed_over[path] = "other"
            return None
        is_included = f"{self._app.name}.{LARGE_STORES}" in self._included
        if size > LARGEST_NEW_STORE and not (was_stored or is_included):
            self.passed_over[path] = "too-large"
            self.excluded.add(path)
            return None
        return rule

    def _is_unwanted(self, path: str) -> bool:
        """Say whether the configuration leaves a path out, or it is chatbak's own, and note that."""
        if self._excludes.match(self._top, path) or path in self._own_folders:
            self.excluded.add(path)
            return True
        if self._may_meet_bulk and (bulk := unwanted_bulk(self._app, path, self._included)):
            self.bulk[path] = bulk
            return True
        return False

    def _was_stored(self, path: str) -> bool:
        return Store(self._root.key, path) in self._earlier


def unwanted_bulk(app: App, path: str, included: Container[str]) -> str | None:
    """Return the name by which the user could include a path, if it is bulk that is not included."""
    name = app.allow_list.bulk_name(path)
    return f"{app.name}.{name}" if name and f"{app.name}.{name}" not in included else None


def _below(top: Path, folders: Collection[Path]) -> set[str]:
    return {folder.relative_to(top).as_posix() for folder in folders if folder.is_relative_to(top)}


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
