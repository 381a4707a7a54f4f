"""Finds and mends what keeps an app from reading all of a JSON Lines log whose records are still there."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.view import Tree
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import text_at

BROKEN_LINK = "has a record that follows one which is missing, so a resume drops all before it"


@dataclass(frozen=True)
class BrokenLog:
    """A log as a `Document` for `doctor`. Mending it drops nothing."""

    tree: Tree
    path: str
    flaw: str
    """What is wrong, as the rest of a sentence that starts with the file. It is empty if nothing is."""
    mend: Callable[[Draft, str | None], None]
    has_records: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_torn(self) -> bool:
        return bool(self.flaw)


@dataclass
class Links:
    """The parent of each record, in a log that an app reads from its last record back to its first."""

    parents: dict[str, str] = field(default_factory=dict)
    _before_orphans: dict[str, str] = field(default_factory=dict)
    """For each record whose parent did not come earlier, the record that it follows in the file."""

    def add(self, record_id: str, parent: str) -> None:
        if record_id not in self.parents:
            if parent and parent not in self.parents and self.parents:
                self._before_orphans[record_id] = next(reversed(self.parents))
            self.parents[record_id] = parent

    def excuse_orphans(self) -> None:
        """Take the records so far as sound, whether or not their parents turn up."""
        self._before_orphans.clear()

    def bridges(self, last: str) -> dict[str, str]:
        """Return a new parent for each record on the way back from `last` whose own is missing."""
        bridges, passed = dict[str, str](), set[str]()
        while self._before_orphans and last in self.parents and last not in passed:
            passed.add(last)
            is_orphan = self.parents[last] not in self.parents and last in self._before_orphans
            if is_orphan and (parent := self._nearest_before(last, but=passed)):
                bridges[last] = parent
            last = bridges.get(last, self.parents[last])
        return bridges

    def _nearest_before(self, orphan: str, but: Container[str]) -> str:
        """Pass over the orphan's own descendants, which may have been written first and would make a loop."""
        if self._before_orphans[orphan] not in but:
            return self._before_orphans[orphan]
        order = list(self.parents)
        return next((each for each in reversed(order[: order.index(orphan)]) if each not in but), "")


def with_bridges(
    tree: Tree, path: str, bridges: Mapping[str, str], id_field: str, parent_field: str
) -> Generated:
    """Return a log with each record on a line of its own, and with these new parents."""

    def relink(record: Json) -> bool:
        if parent := bridges.get(text_at(record, id_field)):
            record[parent_field] = parent
        return bool(parent)

    def lines() -> Iterator[bytes]:
        with tree.open(path) as stream:
            for line in jsonl.lines(stream, uncut=True):
                edited = jsontext.edited(line, relink) if bridges else None
                yield edited + b"\n" if edited else line

    return Generated.streamed(lines)
