"""One Codex home: its rollout files, and the folder that its databases are in."""

import errno
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO, cast

import zstandard

from backup_tool.model.view import File, Tree, View, once_per_view
from backup_tool.toolkit.bombs import MAX_RATIO, most_unpacked

DATABASES_ROLE = "databases"
ARCHIVE = "archived_sessions"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_ROLLOUT = re.compile(rf"(?:.*[/\\])?rollout-[^/\\]*?({_UUID})(?:_({_UUID}))?\.jsonl(?:\.zst)?", re.DOTALL)


@dataclass(frozen=True)
class Rollout:
    """One file of a chat. A revert starts another, and a fork continues one of another chat."""

    tree: Tree
    path: str
    thread_id: str
    id: str

    @property
    def file(self) -> File:
        return self.tree.files[self.path]

    @property
    def plain_path(self) -> str:
        """The name that Codex's index gives it, compressed or not."""
        return self.path.removesuffix(".zst")

    @property
    def is_compressed(self) -> bool:
        return self.path != self.plain_path

    @property
    def is_archived(self) -> bool:
        return self.path.startswith(ARCHIVE)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Its bytes, unpacked. A damaged archive ends where it stops making sense."""
        self.is_garbled()  # refuses a compression bomb, many times faster than parsing would
        with self.tree.open(self.path) as stream:
            yield io.BufferedReader(_Unpacked(stream), 1 << 16) if self.is_compressed else stream

    def is_garbled(self) -> bool:
        """Whether it is an archive with bytes that do not unpack, which `open` leaves out."""
        return self.is_compressed and not self._unpacks_whole

    @cached_property
    def _unpacks_whole(self) -> bool:
        with self.tree.open(self.path) as stream:
            unpacked, left = _Unpacked(stream), most_unpacked(self.file.size)
            while block := unpacked.read(1 << 16):
                if (left := left - len(block)) < 0:
                    raise OSError(errno.EFBIG, f"it unpacks to over {MAX_RATIO:,} times its size")
        return not unpacked.has_failed


class Home:
    def __init__(self, tree: Tree, databases: Tree) -> None:
        self.tree, self.databases = tree, databases

    @cached_property
    def rollouts(self) -> dict[str, Rollout]:
        """By id. As in Codex, a plain file hides a compressed twin; of other twins the longer counts."""
        paths = (*self.tree.under("sessions"), *self.tree.under(ARCHIVE))
        found = [self.rollout_at(path) for path in paths if _ROLLOUT.fullmatch(path)]
        return {r.id: r for r in sorted(found, key=lambda r: (not r.is_compressed, r.file.size))}

    @cached_property
    def threads(self) -> dict[str, list[Rollout]]:
        """Each chat's rollouts, oldest first, as the ids of the later ones begin with their time."""
        threads = defaultdict(list)
        for rollout in sorted(self.rollouts.values(), key=lambda r: (r.id != r.thread_id, r.id)):
            threads[rollout.thread_id].append(rollout)
        return dict(threads)

    def rollout_at(self, path: str) -> Rollout:
        name = _ROLLOUT.fullmatch(path)
        assert name
        return Rollout(self.tree, path, name[1].lower(), (name[2] or name[1]).lower())

    def database(self, name: str) -> str | None:
        """The path of the newest generation of a database."""
        found = (re.fullmatch(rf"{name}_([0-9]+)\.sqlite", path) for path in self.databases.files)
        newest = max(filter(None, found), key=lambda match: int(match[1]), default=None)
        return newest[0] if newest else None


def homes(view: View) -> Iterator[Home]:
    """A folder of databases follows the home that it belongs to."""
    for tree, following in zip(view, [*view[1:], None], strict=False):
        if tree.root.role != DATABASES_ROLE:
            yield Home(tree, following if following and following.root.role == DATABASES_ROLE else tree)


def home_of(view: View, root_key: str) -> Home:
    return next(home for home in once_per_view(view, _all_homes) if home.tree.root.key == root_key)


def _all_homes(view: View) -> list[Home]:
    return list(homes(view))


def rollout_id_in(path: str) -> str | None:
    name = _ROLLOUT.fullmatch(path)
    return (name[2] or name[1]).lower() if name else None


class _Unpacked(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._reader = zstandard.ZstdDecompressor().stream_reader(
            stream, read_across_frames=True, closefd=False
        )
        self.has_failed = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: object) -> int:
        try:
            return int(self._reader.readinto(cast(bytearray, buffer)))
        except zstandard.ZstdError:
            self.has_failed = True
            return 0
