"""What apps read through. The live disk is a view and so is a snapshot."""

import time
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple, NoReturn, Self, TypeVar, cast

import apsw

from backup_tool.errors import UnknownSchema, Unreadable
from backup_tool.model.chat import Chat, Store
from backup_tool.model.message import Tally
from backup_tool.model.outline import Outline, OutlineRef
from backup_tool.model.stores import Root
from backup_tool.sqlite.errors import describe, is_corruption
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

_SMALL_FILE = 64 << 20
_BLOCK = 1 << 18
_TIMES_ITS_OPENING = 20
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class File:
    """A file in a tree, on disk or in a snapshot."""

    path: str
    size: int
    modified_ns: int
    version: str
    """Equal versions mean equal content. Unequal ones prove nothing."""

    @property
    def modified(self) -> int:
        """The time of its last change in milliseconds, which is how a `Chat` has its times."""
        return self.modified_ns // 1_000_000

    @property
    def mark(self) -> str:
        """Return a text for fingerprints. It changes with the file, and is known before that is stored."""
        return self.version

    @property
    def is_database(self) -> bool:
        """Whether it was found to be a database, which its path need not tell."""
        return False


@dataclass(frozen=True, slots=True)
class Unsaved(File):
    """Stands for a saved database, but is in no snapshot. So a plan keeps the rows that it takes from it."""


@dataclass(frozen=True)
class _OpenDatabase:
    path: str
    connection: apsw.Connection
    closer: ExitStack
    until: float


class Tree(ABC):
    """The allowed files below one root, read-only. It remembers what could not be read."""

    def __init__(self, root: Root, files: Mapping[str, File]) -> None:
        self.root, self.files = root, files
        self.unread: dict[str, str] = {}
        """Why each file or folder that was locked or denied could not be read."""
        self.corrupt: dict[str, str] = {}
        self.left_out: set[str] = set()
        """Files and folders that are there, but excluded."""
        self.gone_since: dict[str, int] = {}
        """For each file that is borrowed from an earlier snapshot, how many snapshots earlier that is."""
        self.worked_out: dict[object, Any] = {}
        self._keeps_open = False
        self._kept: _OpenDatabase | None = None

    def store(self, path: str) -> Store:
        return Store(self.root.key, path)

    def chat(self, path: str, chat_id: str, tally: Tally, outline: Outline | None = None) -> Chat:
        """Return the chat in a file, with all that a tally of its messages tells. Readers add the rest."""
        return Chat(
            tool=self.root.tool,
            id=chat_id,
            store=self.store(path),
            outline=OutlineRef.to(outline or Outline.of(tally.ids, tally=tally)),
            title=tally.first_prompt,
            created=tally.first_time,
            updated=tally.last_time,
            prompts=tally.prompts,
            messages=len(tally.ids),
        )

    def under(self, folder: str) -> list[str]:
        """Return the paths of all files below a folder, in order."""
        return self.starting_with(folder + "/")

    def as_last_held(self, folder: str) -> list[str]:
        """Return the files below a folder, less those that were gone before the others went."""
        paths = self.under(folder)
        last = min((self.gone_since.get(path, 0) for path in paths), default=0)
        return [path for path in paths if self.gone_since.get(path, 0) == last]

    def starting_with(self, start: str) -> list[str]:
        end = start[:-1] + chr(ord(start[-1]) + 1)
        return self._paths[bisect_left(self._paths, start) : bisect_left(self._paths, end)]

    def knows(self, path: str) -> bool:
        """Say whether a file that is not in `files` is really absent, and not just denied or excluded."""
        if not (self.unread or self.left_out):
            return True
        places = accumulate(path.split("/"), "{}/{}".format)
        return not any(place in self.unread or place in self.left_out for place in ("", *places))

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        """Open a file. Any `OSError`, also from within the block, is raised as `Unreadable`."""
        try:
            with self._open(self.files[path]) as stream:
                yield stream
        except OSError as error:
            if not isinstance(error, FileNotFoundError):
                self.unread[path] = describe(error)
            raise self._unreadable(path, error) from error

    @contextmanager
    def database(self, path: str) -> Iterator[apsw.Connection]:
        """Open a database. Any error of SQLite, also from within the block, is raised as `Unreadable`."""
        try:
            with self._kept_or_new(path) as connection:
                yield connection
        except (apsw.Error, OSError) as error:
            (self.corrupt if is_corruption(error) else self.unread).setdefault(path, describe(error))
            raise self._unreadable(path, error) from error

    @contextmanager
    def keeping_open(self) -> Iterator[None]:
        """Keep the last database open while chat after chat is read, since opening can mean copying it.

        It is kept for a time in proportion to what opening it took, so a running app's is soon let go.
        """
        self._keeps_open = True
        try:
            yield
        finally:
            kept, self._kept, self._keeps_open = self._kept, None, False
            if kept:
                kept.closer.close()

    @contextmanager
    def _kept_or_new(self, path: str) -> Iterator[apsw.Connection]:
        kept, self._kept, start = self._kept, None, time.monotonic()
        if kept is None or kept.path != path or kept.until < start:
            if kept:
                kept.closer.close()
            closer = ExitStack()
            connection = closer.enter_context(self._database(self.files[path]))
            kept = _OpenDatabase(
                path, connection, closer, start + _TIMES_ITS_OPENING * (time.monotonic() - start)
            )
        with kept.closer:
            yield kept.connection
            if self._keeps_open and self._kept is None:
                self._kept = replace(kept, closer=kept.closer.pop_all())

    def read_log(self, path: str, state: _T, read_on: Callable[[_T, BinaryIO], None]) -> _T:
        """Return a new `state` after `read_on` has added the lines of a file to it.

        A snapshot may instead pickle the state, and later go on from it with just the lines that were added.
        """
        with self.open(path) as stream:
            read_on(state, stream)
        return state

    def small_file(self, path: str) -> bytes:
        """Return a file's bytes, or none if it is absent or unreadable."""
        if path in self.files:
            with suppress(Unreadable), self.open(path) as stream:
                # It may have grown, or be converted from UTF-16.
                return stream.read(min(2 * self.files[path].size + 4096, _SMALL_FILE))
        return b""

    def json_object(self, path: str) -> Json:
        """Return the object in a small JSON file, or an empty one if the file is absent or unusable."""
        return jsontext.parse_object(self.small_file(path)) or {}

    @abstractmethod
    def _open(self, file: File) -> BinaryIO: ...

    @abstractmethod
    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]: ...

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self.files)

    def _unreadable(self, path: str, error: Exception) -> Unreadable:
        return Unreadable(
            f"Cannot read {self.root.path / path}: {describe(error)}.",
            "Close the app, check the file's permissions, and try again.",
        )


class EmptyTree(Tree):
    """A root with no files, such as that of a home into which a restore is only imagined."""

    def __init__(self, root: Root, unread_because: str = "") -> None:
        """With a reason, the whole root counts as unread, so that nothing is planned for it."""
        super().__init__(root, {})
        if unread_because:
            self.unread[""] = unread_because

    def _open(self, file: File) -> NoReturn:
        raise FileNotFoundError(file.path)

    def _database(self, file: File) -> NoReturn:
        raise FileNotFoundError(file.path)


View = Sequence[Tree]
"""One app's trees."""


def tree_of(view: View, store: Store) -> Tree:
    return next(tree for tree in view if tree.root.key == store.root)


def once_per_view(view: View, work_out: Callable[[View], _T]) -> _T:
    """Cache the result of a pass over all files, so that reading each chat does not repeat it."""
    known = view[0].worked_out
    if work_out not in known:
        known[work_out] = work_out(view)
    return cast(_T, known[work_out])


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


class Overlap(NamedTuple):
    """The result of comparing the file on disk with a saved one, byte by byte."""

    length: int
    """How many bytes both start with."""
    holds_saved: bool
    holds_no_more: bool

    @property
    def is_same(self) -> bool:
        return self.holds_saved and self.holds_no_more

    @property
    def is_cut_short(self) -> bool:
        return self.holds_no_more and not self.holds_saved

    @classmethod
    def of(cls, live: BinaryIO, saved: BinaryIO) -> Self:
        length = 0
        while (now := live.read(_BLOCK)) == (then := saved.read(_BLOCK)) and now:
            length += len(now)
        shared = bisect_left(
            range(min(len(now), len(then))), True, key=lambda n: now[: n + 1] != then[: n + 1]
        )
        return cls(
            length + shared,
            shared == len(then) and not saved.read(1),
            shared == len(now) and not live.read(1),
        )

    @classmethod
    def of_files(cls, live: Tree, target: str, saved: Tree, path: str) -> Self:
        if live.files[target].version == saved.files[path].version:
            return cls(saved.files[path].size, True, True)
        with live.open(target) as now, saved.open(path) as then:
            return cls.of(now, then)


def is_prefix(short: Tree, short_path: str, long: Tree, long_path: str) -> bool:
    """Say whether the second file starts with all of the first."""
    is_no_longer = short.files[short_path].size <= long.files[long_path].size
    return is_no_longer and Overlap.of_files(short, short_path, long, long_path).holds_no_more


def unknown_layout(tree: Tree, path: str, objection: str) -> UnknownSchema:
    return UnknownSchema(
        f"{tree.root.path / path} has a layout that this chatbak does not know ({objection}), "
        "so it was not edited.",
        "Read the chat with `chatbak show CHAT`, or put the app's stores back whole with "
        "`chatbak restore SNAPSHOT --exact`.",
    )
