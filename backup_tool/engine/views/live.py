"""An app's files on the disk, as a view."""

import os
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import apsw

from backup_tool.engine.context import Context, with_companions
from backup_tool.engine.views.excludes import Excludes
from backup_tool.engine.views.roots import state_of
from backup_tool.engine.views.walk import Walk, unwanted_bulk
from backup_tool.errors import TargetChanged, Unreadable
from backup_tool.model.app import App
from backup_tool.model.chat import Store
from backup_tool.model.store_names import Reason
from backup_tool.model.stores import Database, Files, LeftOut, Root
from backup_tool.model.view import File, Tree
from backup_tool.repo.manifest import FileEntry, RootRecord
from backup_tool.repo.reader import digest_of
from backup_tool.sqlite.errors import describe, find_corruption, is_corruption
from backup_tool.sqlite.live import Scratch, open_gently
from backup_tool.system.stamps import (
    RACY_NS,
    current_stamp,
    database_stamp,
    file_stamp,
    last_change_ns,
    may_be_on_fat,
    pending_files,
)
from backup_tool.system.watch import UNSURE, Stamps


@dataclass(frozen=True)
class ReadOptions:
    """How the files of a live tree are read."""

    check_below: int = 256 << 20
    """A changed database of fewer bytes is checked for corruption when it is read. Snapshots check all."""
    check_all: bool = False
    """Check every database that is read, even an unchanged one."""
    use_locks: bool = False
    """Read in a transaction even if a database looks unused."""
    mask: Callable[[BinaryIO], BinaryIO] | None = None
    """Wraps each open file, to hide erased secrets as they are hidden in snapshots."""
    copies: Mapping[Store, File] = field(default_factory=dict)
    """The saved files that were just written here. Readers take each for the file that it was saved from."""


_DEFAULTS = ReadOptions()


@dataclass(frozen=True, slots=True)
class LiveFile(File):
    """A file on the disk, as it was when its tree was scanned."""

    stamp: str
    mode: int
    settled: bool
    """It is old enough that any further change must change its stamp."""
    saved: FileEntry | None
    """Its entry in the last snapshot, if it has not changed since."""
    rule: Files
    copy_of: File | None = None

    @property
    def mark(self) -> str:
        return self.copy_of.mark if self.copy_of and self.copy_of.size == self.size else self.stamp

    @property
    def is_database(self) -> bool:
        return isinstance(self.rule, Database)


class LiveTree(Tree):
    """The files that an app's allow-list takes from one root on the disk. Making one scans the root."""

    files: dict[str, LiveFile]

    def __init__(
        self,
        context: Context,
        app: App,
        root: Root,
        earlier: Mapping[Store, FileEntry],
        neighbours: Collection[Root] = (),
        options: ReadOptions = _DEFAULTS,
    ) -> None:
        """`earlier` are the files of the last snapshot, and `neighbours` the roots that other trees cover."""
        super().__init__(root, {})
        self.app, self.state = app, state_of(root, context.machine.home)
        self.links: list[str] = []
        """Links inside a collected tree. They are not followed, since they could lead to anything."""
        self.bulk: dict[str, str] = {}
        """The folders that are left out until the user includes them, and the name to do that by."""
        self.passed_over: dict[str, Reason] = {}
        """Why each other file or folder is not collected."""
        self.folders: dict[str, str] = {}
        """The stamp of each folder that was listed."""
        self.was_disturbed = False
        """The app opened a database while it was read without locks, so what was read may be wrong."""
        self._options, self._earlier, self._checked = options, earlier, set[str]()
        self._included, self._excludes = context.config.include, Excludes(context.config.exclude)
        self._scratch = Scratch(Path(tempfile.gettempdir()), context.reserve)
        self._settled_before = time.time_ns() - RACY_NS
        if self.state == "present":
            self._scan(Walk(context, app, root, earlier, neighbours))

    @property
    def too_large(self) -> list[str]:
        """The unknown stores that are left out until the user includes them."""
        return sorted(path for path, reason in self.passed_over.items() if reason == "too-large")

    def rule_for(self, path: str) -> Files | None:
        """Return how a file is stored. Unlike the allow-list, this knows a database by its header too."""
        return self.files[path].rule if path in self.files else self.app.allow_list.rule_for(path)

    def record(self) -> RootRecord:
        """Return what a snapshot says about this root, with the trouble that has been met so far."""
        unread = tuple(sorted({*self.unread, *self.links}))
        limit = self.app.cleanup.age_limit_days(self.root) if self.app.cleanup and self.files else None
        corrupt, links = tuple(sorted(self.corrupt)), tuple(self.links)
        return RootRecord(self.root.key, self.root.role, self.state, unread, corrupt, links, limit)

    def note_failure(self, path: str, error: Exception, remark: str = "") -> None:
        """Note that a file is corrupt or cannot be read, whichever the error says."""
        reasons = self.corrupt if is_corruption(error) else self.unread
        reasons[path] = describe(error) + remark

    def note_corrupt(self, path: str, fault: str) -> None:
        self.corrupt[path] = fault

    def leave_out(self, path: str) -> None:
        """Drop a file that must not be stored."""
        del self.files[path]
        self.corrupt.pop(path, None)

    def treat_as_changed(self, path: str) -> None:
        """Have a file read again, although the last snapshot has it with the same stamp."""
        file = self.files[path]
        self.files[path] = replace(file, saved=None, version=file.stamp)

    def note_trouble_of(self, copy: Tree) -> None:
        """Add what a reader found unreadable or corrupt in a copy of these files."""
        self.corrupt = copy.corrupt | self.corrupt
        self.unread = {path: why for path, why in copy.unread.items() if path not in self.links} | self.unread

    def describe_unread(self) -> list[str]:
        return [
            f"{self.root.path / path} cannot be read: {why}. Its chats count as unknown, not as lost."
            for path, why in sorted(self.unread.items())
        ]

    def describe_corrupt(self) -> list[str]:
        return [
            f"{self.root.path / path} is corrupt: {why}. `chatbak doctor --fix` rebuilds it."
            for path, why in sorted(self.corrupt.items())
            if not self.is_spare(path)
        ]

    def digest(self, path: str) -> str | None:
        """Return a file's digest as a snapshot has it. None if it is absent, unreadable or a database."""
        file = self.files.get(path)
        if file is None or isinstance(file.rule, Database):
            return None
        if file.saved:
            return file.version
        with suppress(Unreadable), self.open(path) as stream:
            return digest_of(stream)
        return None

    def holds(self, tree: Tree, path: str) -> bool:
        """Say whether the file here is the same as the one in a saved tree, as far as snapshots store it."""
        file, saved = self.files.get(path), tree.files[path]
        if file is None:
            return False
        if file.version == saved.version:
            return True
        if not isinstance(file.rule, Database):
            return file.size == saved.size and self.digest(path) == saved.version
        # Rows are compared, since the stored pages depend on what was taken out and on earlier images.
        with suppress(Unreadable), tree.database(path) as then, self.database(path) as now:
            return file.rule.replacement(now, then).is_stored_already()
        return False

    def is_as_scanned(self, path: str) -> bool:
        """Say whether a file is unchanged since the scan, or still absent."""
        is_database = isinstance(self.rule_for(path), Database)
        expected = self.files[path].stamp if path in self.files else None
        return current_stamp(self.root.path / path, database=is_database) == expected

    def require_as_scanned(self, path: str) -> None:
        if not self.is_as_scanned(path):
            raise TargetChanged(
                f"{self.root.path / path} changed after the plan was made.",
                "Close the app and run this again.",
            )

    def check(self, path: str) -> None:
        """Check a database whatever its size, and note it in `corrupt` if it is."""
        if path not in self._checked:
            with suppress(Unreadable), self.database(path) as connection:
                self._check_once(path, connection)

    def unchecked_databases(self) -> list[str]:
        """Return the databases that no snapshot has checked as they are now, less the large spares."""
        return [
            path
            for path, file in self.files.items()
            if isinstance(file.rule, Database) and not (file.saved or path in self.corrupt)
            if not file.rule.is_unknown or isinstance(self.app.allow_list.rule_for(path), Database)
            if not self.is_spare(path) or self._is_due_for_check(file)
        ]

    def require_scratch(self, size: int) -> None:
        """Raise `NoSpace` unless a temporary file can be this large."""
        self._scratch.reserve.require(self._scratch.folder, size)

    def is_spare(self, path: str) -> bool:
        """Say whether a file is a database that the app can do without, and that is never written to."""
        rule = self.rule_for(path)
        return isinstance(rule, Database) and (rule.spare_of is not None or rule.is_cache)

    def knows(self, path: str) -> bool:
        reachable = self.state != "unreachable" and not self._excludes.match(self.root.path, path)
        is_wanted = not unwanted_bulk(self.app, path, self._included)
        is_refused = isinstance(self.app.allow_list.judge(path), LeftOut)
        return reachable and is_wanted and not is_refused and super().knows(path)

    def _scan(self, walk: Walk) -> None:
        for path, status, rule in walk.files():
            try:
                self._add(path, status, rule)
            except OSError as error:
                walk.note_error(path, error)
        self.unread, self.left_out, self.links = walk.unread, walk.excluded, walk.links
        self.bulk, self.passed_over = walk.bulk, walk.passed_over
        # Any drive has a round time now and then, but one fine time shows that it is not FAT.
        fine_drives = {status.st_dev for status in walk.folders.values() if not may_be_on_fat(status)}
        for path, status in walk.folders.items():
            is_sure = last_change_ns(status) < self._settled_before and status.st_dev in fine_drives
            self.folders[path] = file_stamp(status) if is_sure else UNSURE

    def _add(self, path: str, status: os.stat_result, rule: Files) -> None:
        is_database = isinstance(rule, Database)
        if os.name == "nt":  # a folder's listing lags behind a file that is open
            status = os.stat(self.root.path / path)
        pending = pending_files(self.root.path / path) if is_database else {}
        stamp = database_stamp(self.root.path / path, status, pending) if is_database else file_stamp(status)
        size, changed = status.st_size, last_change_ns(status)
        for sidecar in pending.values():
            size, changed = size + sidecar.st_size, max(changed, sidecar.st_mtime_ns)
        saved = self._earlier.get(self.store(path))
        current_filter = rule.filter if isinstance(rule, Database) else None
        if saved and (saved.stamp, saved.filter) != (stamp, current_filter):
            saved = None
        self.files[path] = LiveFile(
            path,
            size=size,
            modified_ns=status.st_mtime_ns,
            version=saved.blob.digest if saved else stamp,
            stamp=stamp,
            mode=stat.S_IMODE(status.st_mode),
            settled=changed < self._settled_before,
            saved=saved,
            rule=rule,
            copy_of=self._options.copies.get(self.store(path)),
        )
        if saved and saved.health == "corrupt":
            self.note_corrupt(path, "it failed SQLite's check")

    def _open(self, file: File) -> BinaryIO:
        stream = (self.root.path / file.path).open("rb", buffering=1 << 16)
        return self._options.mask(stream) if self._options.mask else stream

    @contextmanager
    def unchecked_database(self, path: str) -> Iterator[apsw.Connection]:
        """Open a database without checking it, or noting anything about it."""
        with open_gently(self.root.path / path, self._scratch) as source:
            yield source.connection

    @contextmanager
    def _database(self, file: File) -> Iterator[apsw.Connection]:
        at_rest = not (self._options.use_locks or self.was_disturbed)
        with open_gently(self.root.path / file.path, self._scratch, at_rest=at_rest) as source:
            try:
                if self._is_due_for_check(self.files[file.path]):
                    self._check_once(file.path, source.connection)
                yield source.connection
            finally:
                self.was_disturbed |= not source.still_consistent()

    def _is_due_for_check(self, file: LiveFile) -> bool:
        before = self._earlier.get(self.store(file.path))
        was_corrupt = before is not None and before.health == "corrupt"
        is_cheap = file.size < self._options.check_below
        return self._options.check_all or (not file.saved and (was_corrupt or is_cheap))

    def _check_once(self, path: str, connection: apsw.Connection) -> None:
        if path not in self._checked:
            self._checked.add(path)
            if fault := find_corruption(connection):
                self.note_corrupt(path, fault)


def scan(
    context: Context, app: App, earlier: Mapping[Store, FileEntry], options: ReadOptions = _DEFAULTS
) -> list[LiveTree]:
    """Return a tree for each of the app's roots. A folder that two roots lead to is taken once."""
    trees: dict[object, LiveTree] = {}
    roots = context.roots(app)
    # Of two companions that share a folder, the one that is registered first takes the unknown stores.
    ahead = takewhile(lambda other: other.name != app.name, with_companions([app]))
    neighbours = [*roots, *(root for other in ahead for root in context.roots(other))]
    for root in roots:
        identity = _identity(root.path)
        if identity not in trees:
            trees[identity] = LiveTree(context, app, root, earlier, neighbours, options)
    return list(trees.values())


def stamps_of(trees: Iterable[LiveTree]) -> Stamps:
    """Return the stamps that hold for as long as a scan would find these trees again."""
    stamps = Stamps()
    for tree in trees:
        top = str(tree.root.path)
        stamps.files[top] = None  # unless the walk has found it
        stamps.files |= {f"{top}/{path}" if path else top: stamp for path, stamp in tree.folders.items()}
        for path, file in tree.files.items():
            group = stamps.databases if isinstance(file.rule, Database) else stamps.files
            group[f"{top}/{path}"] = file.stamp if file.settled else UNSURE
        if tree.unread:  # a lock can end without a change of stamp
            stamps.files[top] = UNSURE
    return stamps


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
