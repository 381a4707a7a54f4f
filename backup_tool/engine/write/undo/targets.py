"""Finds the files and rows that a journal names, and tells what has become of each since."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import ChangeRecord, FileRecord, RowRecord
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.plan import safe_path
from backup_tool.errors import Unreadable
from backup_tool.sqlite.rows import Row, Table, pick, row_digest, row_from_json, row_to_json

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
