"""The plain values that a plan is made of. `--dry-run` prints them and the applier runs them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from blake3 import blake3

from backup_tool.model.chat import Store
from backup_tool.model.json_list import ListEdit
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.stores import Root
from backup_tool.model.taken_rows import TakenRows
from backup_tool.model.view import File, Tree
from backup_tool.sqlite.rows import Schema
from backup_tool.system.jsontext import Json, dumps


@dataclass(frozen=True, kw_only=True)
class Change:
    """One write to a file or a database below an app's root."""

    root: Root
    path: str
    exists: bool
    """Whether the plan found something at the target."""
    owner: str | None = None
    """The id of the one chat that it is made for."""
    only_adds: bool = False
    """It adds a new chat, as a second window of the app would, so the app may stay open."""

    @property
    def store(self) -> Store:
        return Store(self.root.key, self.path)

    @property
    def target(self) -> Path:
        return self.root.path / self.path

    def to_json(self) -> Json:
        return {"tool": self.root.tool, "path": str(self.target), "chat": self.owner}


@dataclass(frozen=True)
class Generated:
    """Content that no snapshot holds in this form. `blocks` must give the same bytes each time."""

    size: int
    blocks: Callable[[], Iterable[bytes]]

    @cached_property
    def version(self) -> str:
        """The digest of the bytes, as they were when it was first asked for."""
        digest = blake3()
        for block in self.blocks():
            digest.update(block)
        return digest.hexdigest()

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(len(data), lambda: [data])

    @classmethod
    def of_lines(cls, records: Iterable[Json]) -> Self:
        """Return a few records as JSON Lines."""
        return cls.of(b"".join(dumps(record) + b"\n" for record in records))

    @classmethod
    def of_file(cls, tree: Tree, path: str) -> Self:
        def blocks() -> Iterator[bytes]:
            with tree.open(path) as stream:
                yield from iter(lambda: stream.read(1 << 20), b"")

        return cls(tree.files[path].size, blocks)

    @classmethod
    def streamed(cls, blocks: Callable[[], Iterable[bytes]]) -> Self:
        return cls(sum(map(len, blocks())), blocks)


@dataclass(frozen=True, kw_only=True)
class PutFile(Change):
    """Adds or replaces a file."""

    content: File | Generated
    modified_ns: int | None
    """None means now."""

    def to_json(self) -> Json:
        action = "replace-file" if self.exists else "add-file"
        return {"action": action, **super().to_json(), "bytes": self.content.size}


@dataclass(frozen=True, kw_only=True)
class EditList(PutFile):
    """Writes a file that lists many chats, with only some of its entries changed."""

    edit: ListEdit
    entries: dict[str, tuple[Any, Any]]
    """(before, after) by entry id."""

    def to_json(self) -> Json:
        return super().to_json() | {"entries": len(self.entries)}


@dataclass(frozen=True, kw_only=True)
class RemoveFile(Change):
    """Deletes a file."""

    moved: bool = False
    """It was put elsewhere, so the folders that this leaves empty go too."""

    def to_json(self) -> Json:
        return {"action": "remove-file", **super().to_json()}


@dataclass(frozen=True, kw_only=True)
class EditRows(Change):
    """Writes and deletes rows of one database, in a single transaction."""

    edits: RowEdits
    schema: Schema | None = None
    """Given if the database has to be created first."""

    def to_json(self) -> Json:
        rows = {
            "written": dict(self.edits.written),
            "deleted": dict(self.edits.deleted),
            "bytes": self.edits.size,
        }
        return {"action": "create-database" if self.schema else "edit-rows", **super().to_json(), **rows}


@dataclass(frozen=True, kw_only=True)
class GraftRows(EditRows):
    """Adds more rows than the database has, by building it anew around the saved image that holds them.

    The present database is set aside, and the new one has all of its rows.
    """

    taken: TakenRows

    @property
    def content(self) -> File:
        return self.taken.image.file

    def to_json(self) -> Json:
        written = self.edits.written + Counter({self.taken.table: self.taken.count})
        return super().to_json() | {"written": dict(written), "bytes": self.edits.size + self.content.size}


@dataclass(frozen=True, kw_only=True)
class PutDatabase(Change):
    """Replaces a whole database. The present one is set aside with its sidecars, never deleted."""

    image: File | None
    """None leaves no database there."""
    salvage: bool = False
    """Add the rows that still read from the corrupt database at the target."""
    first_edits: RowEdits | None = None
    """Edits to make to the image before any salvage, such as taking out chats that were deleted since."""

    @property
    def content(self) -> File | None:
        """Return what the new database is made from."""
        return self.image

    @property
    def only_removes(self) -> bool:
        return self.content is None

    def to_json(self) -> Json:
        if self.content is None:
            return {"action": "set-aside-database", **super().to_json()}
        action = "replace-database" if self.exists else "add-database"
        if self.salvage:
            action = "rebuild-database"
        return {"action": action, **super().to_json(), "bytes": self.content.size}


@dataclass(frozen=True, kw_only=True)
class CopyDatabase(PutDatabase):
    """Makes a database from one below the same root, which for a salvage is the target itself."""

    source: File

    @property
    def content(self) -> File:
        return self.source


@dataclass(frozen=True, kw_only=True)
class ReturnDatabase(Change):
    """Takes back a `PutDatabase`, or the creation of a database."""

    aside: str
    """The id under which the earlier files, if there were any, were set aside."""
    keep_current: bool
    """Set the present database aside, because it is not just what chatbak wrote."""

    def to_json(self) -> Json:
        return {"action": "return-database", **super().to_json()}
