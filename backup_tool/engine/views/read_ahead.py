"""Lists chats from the disk in a second process, while a first snapshot copies the files or `doctor` checks.

Both jobs are mostly Python, so threads would only take turns. A list counts only if it was read without
trouble from the very files that were scanned. Otherwise the first process lists them as usual.
"""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.views.catalogue import read_catalogue
from backup_tool.engine.views.live import LiveTree
from backup_tool.errors import NoSpace, WriteFailed
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat, Store
from backup_tool.model.outline import OutlineRef
from backup_tool.model.stores import Root
from backup_tool.model.view import File, Tree
from backup_tool.repo.manifest import FileEntry
from backup_tool.sqlite.live import open_gently
from backup_tool.system import durable
from backup_tool.system.second_process import second_process
from backup_tool.system.temporary import temporary_folder

WORTH_IT_FROM = 32 << 20
"""The size of an app's files."""


class Listed(NamedTuple):
    """What the second process found in one app's files."""

    chats: list[Chat]
    not_understood: list[str]
    taken_for_known: list[Store]
    """The paths of which the reader was told that a file there would have been seen."""


class ReadAhead:
    """Has the large ones among some apps listed, in their order. Use it as a context manager."""

    def __init__(self, trees: Mapping[str, list[LiveTree]]) -> None:
        """`trees` are by tool."""
        self._trees = {tool: own for tool, own in trees.items() if size_of(own) >= WORTH_IT_FROM}
        self._stack = ExitStack()
        self._finished: Iterator[tuple[str, Listed | None]] = iter(())

    def __enter__(self) -> Self:
        if self._trees:
            with suppress(OSError, NoSpace, WriteFailed):
                self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def list_of(self, tool: str, stored: Mapping[Store, FileEntry]) -> Listed | None:
        """Wait for an app's list, and return it if it is true of `stored`."""
        trees = self._trees.get(tool, ())
        scanned = {tree.store(path): file.stamp for tree in trees for path, file in tree.files.items()}
        return self._wait_for(tool) if scanned == {s: entry.stamp for s, entry in stored.items()} else None

    def list_on_disk(self, tool: str) -> Listed | None:
        """Wait for an app's list, and return it if its live trees would give the same. It outlasts this."""
        trees = {tree.root.key: tree for tree in self._trees.get(tool, ())}
        if any(tree.left_out or tree.links for tree in trees.values()):
            return None
        listed = self._wait_for(tool)
        if not (listed and all(trees[root].knows(path) for root, path in listed.taken_for_known)):
            return None
        return listed._replace(chats=list(map(_with_outline_in_memory, listed.chats)))

    def _wait_for(self, tool: str) -> Listed | None:
        trees = self._trees.get(tool)
        if trees is None or any(tree.unread or tree.corrupt for tree in trees):
            return None
        listed = next((listed for name, listed in self._finished if name == tool), None)
        with suppress(OSError):
            if listed and all(tree.is_as_scanned(path) for tree in trees for path in tree.files):
                return listed
        return None

    def _start(self) -> None:
        folder = self._stack.enter_context(temporary_folder())
        views = {tool: [DiskTree.like(tree) for tree in trees] for tool, trees in self._trees.items()}
        self._finished = self._stack.enter_context(second_process(list_apps, views, folder, os.getpid()))


def list_apps(
    views: Mapping[str, list["DiskTree"]], folder: Path, first_process: int
) -> Iterator[tuple[str, Listed | None]]:
    """Yield each app with its list, or with None if there was trouble. The outlines go into the folder."""
    for tool, view in views.items():
        listed = None
        with suppress(Exception):  # the first process will meet the same fault, and report it
            listed = _list(tool, view, folder / f"{tool}.outlines", first_process)
        yield tool, listed


def _list(tool: str, view: list["DiskTree"], path: Path, first_process: int) -> Listed:
    import psutil

    reading = Reading(thorough=True)
    with path.open("wb") as outlines:

        def set_aside(chat: Chat) -> Chat:
            if not psutil.pid_exists(first_process):  # it was killed, and this one must not hold a database
                sys.exit()
            if any(tree.has_met_trouble for tree in view):
                raise _Trouble
            start = outlines.tell()
            part = _PartOfFile(path, start, outlines.write(chat.outline.packed()))
            return replace(chat, outline=OutlineRef(chat.outline.digest, part))

        chats = read_catalogue(APPS[tool], view, reading, set_aside)
    if any(tree.has_met_trouble for tree in view):
        raise _Trouble
    known = [tree.store(path) for tree in view for path in tree.taken_for_known]
    return Listed(chats, reading.not_understood, known)


def _with_outline_in_memory(chat: Chat) -> Chat:
    return replace(chat, outline=OutlineRef(chat.outline.digest, partial(bytes, chat.outline.packed())))


def size_of(trees: list[LiveTree]) -> int:
    return sum(file.size for tree in trees for file in tree.files.values())


class _Trouble(Exception):
    """The list would not count, so there is no point in going on."""


@dataclass(frozen=True)
class _PartOfFile:
    """Reads an outline when it is called. All of them together would take too much memory."""

    path: Path
    start: int
    size: int

    def __call__(self) -> bytes:
        with durable.writing(self.path), self.path.open("rb") as file:
            file.seek(self.start)
            return file.read(self.size)


class DiskTree(Tree):
    """A live tree that can be sent to another process. As in a snapshot, its links count as unread."""

    def __init__(self, root: Root, files: Mapping[str, File], links: list[str]) -> None:
        super().__init__(root, files)
        self._links, self.unread = links, dict.fromkeys(links, "it is a link")
        self.taken_for_known: set[str] = set()

    @classmethod
    def like(cls, live: LiveTree) -> Self:
        files = {
            path: File(path, file.size, file.modified_ns, file.mark) for path, file in live.files.items()
        }
        return cls(live.root, files, live.links)

    @property
    def has_met_trouble(self) -> bool:
        return bool(self.corrupt) or len(self.unread) > len(self._links)

    def knows(self, path: str) -> bool:
        if is_known := super().knows(path):
            self.taken_for_known.add(path)
        return is_known

    def _open(self, file: File) -> BinaryIO:
        try:
            return (self.root.path / file.path).open("rb", buffering=1 << 16)
        except FileNotFoundError as error:  # which a tree takes for no trouble
            raise OSError("it is gone") from error

    @contextmanager
    def _database(self, file: File) -> Iterator[apsw.Connection]:
        with open_gently(self.root.path / file.path, scratch=None) as source:
            yield source.connection
