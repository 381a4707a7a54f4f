"""Finds the files, rows and list entries that a journal names, and tells what has become of each since."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import ChangeRecord, FileRecord, ListRecord, RowRecord
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.plan import safe_path
from backup_tool.errors import Unreadable
from backup_tool.model.json_list import EditableList, JsonList, OtherShape
from backup_tool.model.list_file import ListFile
from backup_tool.model.view import Tree
from backup_tool.repo.reader import digest_of
from backup_tool.sqlite.live import is_in_use
from backup_tool.sqlite.rows import Row, Table, pick, row_digest, row_from_json, row_to_json
from backup_tool.system.stamps import pending_files

State = Literal["before", "written", "gone", "other"]
"""A file or row is as it was before the change, as the change wrote it, gone, or changed by someone else."""

CurrentRows = Iterator[tuple[RowRecord, Row | None]]
"""Each record of a row, with that row as it is now."""


@dataclass(frozen=True)
class Target:
    """A file or database that a journalled change was made to, on the live disk."""

    record: ChangeRecord
    tree: LiveTree

    @property
    def location(self) -> Path:
        return self.tree.root.path / self.record.path

    @property
    def exists(self) -> bool:
        return self.record.path in self.tree.files

    def current_rows(self, records: Iterable[RowRecord]) -> CurrentRows:
        with self.tree.database(self.record.path) as connection:
            table = cache(partial(Table, connection))
            for record in records:
                yield record, table(record.table).get(row_from_json(record.match))


def find_targets(records: Iterable[ChangeRecord], survey: Survey) -> list[Target]:
    """Find each change's file on the disk, and refuse to undo if any is out of reach."""
    targets = []
    for record in records:
        tree = survey.tree(record.tool, record.root)
        if tree is None or not tree.knows(record.path):
            raise Unreadable(
                f"Cannot undo, because {record.root}/{record.path} cannot be reached.",
                "Use the same --home and configuration as for the change, and connect its drive.",
            )
        safe_path(tree.root.path, record.path)
        targets.append(Target(record, tree))
    return targets


def file_state(record: FileRecord, tree: LiveTree) -> State:
    current = tree.digest(record.path)
    if record.path in tree.files and tree.files[record.path].is_database:  # 0.1.0 saved some as plain files
        location = tree.root.path / record.path
        if pending_files(location) or is_in_use(location):
            return "other"
        with suppress(Unreadable), tree.open(record.path) as stream:
            current = digest_of(stream)
    if current == (record.before.digest if record.before else None):
        return "before"
    if current == record.after:
        return "written"
    return "gone" if current is None else "other"


def row_state(record: RowRecord, current: Row | None) -> State:
    if current is None:
        if record.before is None:
            return "before"
        return "written" if record.after is None else "gone"
    if row_to_json(current) == record.before:
        return "before"
    written = pick(current, record.columns or current)
    return "written" if written and row_digest(written) == record.after else "other"


@dataclass(frozen=True)
class WrittenList:
    """The entries that a change wrote into a list of chats, which the app may have written to since."""

    owners: dict[str, str]
    written: dict[str, tuple[Any, Any]]
    """Each entry before and after the change, by its id. None means that it is absent."""
    now: EditableList | None
    """The list as it is now, or None if it cannot be read."""

    def chats(self) -> Iterator[tuple[str, bool]]:
        """Yield the owner of each entry, and whether someone else has changed that entry."""
        for entry_id, (before, after) in self.written.items():
            current = self.now.get(entry_id) if self.now else None
            yield self.owners[entry_id], current not in (before, after, None)

    def take_back(self, staying: Container[str]) -> bool:
        """Undo the entries in `now`, except those of the `staying` chats. Say whether that changes any."""
        if self.now is None:
            return False
        for entry_id, (before, _) in self.written.items():
            if self.owners[entry_id] not in staying:
                self.now.set(entry_id, before, self.owners[entry_id])
        return bool(self.now.edit.owners)


def list_in_row(record: RowRecord, edit: ListRecord, current: Row | None) -> WrittenList:
    def parse(row: Row | None) -> JsonList | None:
        value = row["value"] if row else None
        with suppress(ValueError):
            return JsonList(value if isinstance(value, bytes) else None, edit.shape)
        return None

    before, after = parse(row_from_json(record.before or {})), parse(row_from_json(record.written or {}))
    written = {
        key: (before.get(key) if before else None, after.get(key) if after else None) for key in edit.owners
    }
    return WrittenList(edit.owners, written, parse(current))


def list_in_file(record: FileRecord, edit: ListRecord, tree: Tree) -> tuple[WrittenList, ListFile | None]:
    """Return the written entries, and the file that has them now if it still reads as that list."""
    with suppress(OtherShape):
        file = ListFile(tree, record.path, edit.shape)
        if not file.is_broken:
            return WrittenList(edit.owners, record.entries or {}, file.entries), file
    return WrittenList(edit.owners, record.entries or {}, None), None
