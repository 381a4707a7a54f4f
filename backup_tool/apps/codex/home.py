"""One Codex home: its transcripts, which Codex calls rollouts, and the folder that holds its databases.

Codex may compress an old rollout with zstd, or move it to `archived_sessions/`. Neither changes the chat.
"""

import errno
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import BinaryIO, NamedTuple, cast

import zstandard

from backup_tool.apps.codex.layout import DATABASES_ROLE
from backup_tool.model.view import File, Tree, View, once_per_view
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.bombs import MAX_RATIO, most_unpacked
from backup_tool.toolkit.fields import count_at, object_at, text_at

ARCHIVE = "archived_sessions"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_ROLLOUT = re.compile(rf"(?:.*[/\\])?rollout-[^/\\]*?({_UUID})(?:_({_UUID}))?\.jsonl(?:\.zst)?", re.DOTALL)
_BLOCK = 1 << 16


class HistoryBase(NamedTuple):
    """The point in an earlier rollout from which a fork or a revert continues."""

    rollout_id: str
    end_ordinal: int
    """The number of the first record that is not part of the history."""
    end_offset: int
    """The same point in uncompressed bytes. Codex cannot resume the chat if the file is shorter."""

    @classmethod
    def of(cls, meta: Json) -> "HistoryBase | None":
        if not (base := object_at(meta, "history_base")):
            return None
        rollout_id = text_at(base, "thread_id").lower()  # despite the field's name
        return cls(rollout_id, count_at(base, "end_ordinal_exclusive"), count_at(base, "end_byte_offset"))


@dataclass(frozen=True)
class Rollout:
    """One file of a chat. A revert starts another file, and a fork continues a file of another chat."""

    tree: Tree
    path: str
    thread_id: str
    id: str

    @property
    def file(self) -> File:
        return self.tree.files[self.path]

    @property
    def plain_path(self) -> str:
        """The path without `.zst`, which is how Codex's index names the file."""
        return self.path.removesuffix(".zst")

    @property
    def is_compressed(self) -> bool:
        return self.path != self.plain_path

    @property
    def is_archived(self) -> bool:
        return self.path.startswith(ARCHIVE)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Open the uncompressed content. That of a corrupt file ends where the damage starts."""
        self.is_corrupt()  # refuses a compression bomb, many times faster than parsing would
        with self.tree.open(self.path) as stream:
            yield io.BufferedReader(_Decompressor(stream), _BLOCK) if self.is_compressed else stream

    def records(self) -> Iterator[Json]:
        with self.open() as stream:
            yield from jsonl.Records(stream)

    def read_meta(self) -> Json:
        """Return the metadata in the first line. It is empty if Codex would take the chat for empty."""
        with self.open() as stream:
            record = jsontext.parse_object(next(filter(bytes.strip, jsonl.lines(stream)), None)) or {}
        if record.get("type") == "session_meta":
            return object_at(record, "payload")
        return record if "id" in record and "type" not in record else {}

    @cached_property
    def base(self) -> HistoryBase | None:
        return HistoryBase.of(self.read_meta())

    def is_corrupt(self) -> bool:
        """Say whether the file has bytes that do not decompress, which `open` leaves out."""
        return self.is_compressed and self._fails_to_decompress

    @cached_property
    def _fails_to_decompress(self) -> bool:
        with self.tree.open(self.path) as stream:
            decompressor, allowed = _Decompressor(stream), most_unpacked(self.file.size)
            while block := decompressor.read(_BLOCK):
                allowed -= len(block)
                if allowed < 0:
                    raise OSError(errno.EFBIG, f"it unpacks to over {MAX_RATIO:,} times its size")
        return decompressor.has_failed


class CodexHome:
    """A Codex folder, paired with the folder of its databases, which is usually the same one."""

    def __init__(self, tree: Tree, databases: Tree) -> None:
        self.tree, self.databases = tree, databases

    @cached_property
    def rollouts(self) -> dict[str, Rollout]:
        """The rollouts by id. As in Codex, a plain file hides a compressed one; otherwise the longer wins."""
        paths = (*self.tree.under("sessions"), *self.tree.under(ARCHIVE))
        names = filter(None, map(_ROLLOUT.fullmatch, paths))
        found = [Rollout(self.tree, name[0], name[1].lower(), rollout_id_in(name[0])) for name in names]
        found.sort(key=lambda rollout: (not rollout.is_compressed, rollout.file.size))
        return {rollout.id: rollout for rollout in found}

    @cached_property
    def threads(self) -> dict[str, list[Rollout]]:
        """Each chat's rollouts, oldest first. The ids of all but the first begin with their time."""
        threads = defaultdict(list)
        for rollout in sorted(self.rollouts.values(), key=lambda r: (r.id != r.thread_id, r.id)):
            threads[rollout.thread_id].append(rollout)
        return dict(threads)

    def parent_of(self, rollout: Rollout) -> Rollout | None:
        """Return the rollout that this one continues, if there is one and it exists."""
        return self.rollouts.get(rollout.base.rollout_id) if rollout.base else None

    def database(self, name: str) -> str | None:
        """Return the path of the newest generation of a database, such as `state_5.sqlite`."""
        found = (re.fullmatch(rf"{name}_([0-9]+)\.sqlite", path) for path in self.databases.files)
        newest = max(filter(None, found), key=lambda match: int(match[1]), default=None)
        return newest[0] if newest else None


def homes(view: View) -> list[CodexHome]:
    """Return the homes in a view, where a folder of databases follows the home that it belongs to."""
    return [
        CodexHome(tree, following if following and following.root.role == DATABASES_ROLE else tree)
        for tree, following in zip_longest(view, view[1:])
        if tree.root.role != DATABASES_ROLE
    ]


def home_of(view: View, root_key: str) -> CodexHome:
    return next(home for home in once_per_view(view, homes) if home.tree.root.key == root_key)


def rollout_id_in(path: str) -> str:
    """Return the id in a rollout's name, which is the chat's for its first file. It is empty if none."""
    name = _ROLLOUT.fullmatch(path)
    return (name[2] or name[1]).lower() if name else ""


class _Decompressor(io.RawIOBase):
    """A zstd stream that ends at the first error, and notes that it did."""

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
