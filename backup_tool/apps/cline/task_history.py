"""Reads and edits the list of classic tasks. A task with no entry there is not shown."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import ClassVar, Self

from backup_tool.apps.cline.messages import kind_of
from backup_tool.model.draft import Draft
from backup_tool.model.json_list import ListShape
from backup_tool.model.view import Tree, View
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.list_file import ListEntries
from backup_tool.toolkit.record_file import RecordFile, ids_at

HISTORY = "state/taskHistory.json"
SHAPE = ListShape(id_field="id")
_USAGE_KINDS = ("api_req_started", "api_req_finished", "deleted_api_reqs", "subagent_usage")
_USAGE_FIELDS = ("tokensIn", "tokensOut", "cacheWrites", "cacheReads", "cost")
_DELETED_RANGE = "conversationHistoryDeletedRange"


class TaskList(ABC):
    """The list in which an extension shows the tasks below one folder. Each extension has its own kind."""

    files_in_task: ClassVar[tuple[str, ...]] = ()
    """The files in a task's own folder that belong to the list."""

    def __init__(self, tree: Tree, base: str, view: View) -> None:
        """`view` is needed only by a list that is partly in another root."""
        self.tree, self.base, self.view = tree, base, view

    def documents(self) -> list[RecordFile]:
        """Return the list's files that `doctor` has to repair if they are torn."""
        return []

    @abstractmethod
    def lists(self, task_id: str) -> bool | None:
        """Say whether the list shows a task. The answer is None if the list cannot be read."""

    @abstractmethod
    def last_entry(self, task_id: str) -> Json:
        """Return the newest entry that can be found for a task, shown or not. It is empty if none."""

    @abstractmethod
    def add(self, task_id: str, make_entry: Callable[[], Json], saved: Self, job: RestoreJob) -> bool:
        """Plan a task's entry unless it is shown already. Return False if the list cannot be edited."""

    @abstractmethod
    def update(self, task_id: str, entry: Json, draft: Draft, owner: str) -> None:
        """Plan to replace the entry that a task has."""


class TaskHistory(TaskList):
    """Cline's own list, `state/taskHistory.json`, with the backups that Cline makes of it.

    Before about version 3.28 the list was in the editor's `state.vscdb`, which is not read.
    """

    @cached_property
    def _files(self) -> list[ListEntries]:
        """The history, and then its backups, the newest first. They are named for their time."""
        backups = [path for path in self.tree.under(f"{self.base}state") if path != self.base + HISTORY]
        return [ListEntries(self.tree, path, SHAPE) for path in (self.base + HISTORY, *reversed(backups))]

    def documents(self) -> list[RecordFile]:
        return [RecordFile(self.tree, self.base + HISTORY, ids_at("id"))]

    def lists(self, task_id: str) -> bool | None:
        current = self._files[0]
        return current.is_sound and is_shown(current.get(task_id))

    def last_entry(self, task_id: str) -> Json:
        return next(filter(None, (file.get(task_id) for file in self._files)), {})

    def add(self, task_id: str, make_entry: Callable[[], Json], saved: Self, job: RestoreJob) -> bool:
        entries = job.draft.file_list(self.tree, self.base + HISTORY, SHAPE)
        if entries and (job.overwrite or not is_shown(entries.get(task_id))):
            entries.set(task_id, make_entry(), job.owner)
        return entries is not None

    def update(self, task_id: str, entry: Json, draft: Draft, owner: str) -> None:
        entries = draft.file_list(self.tree, self.base + HISTORY, SHAPE)
        if entries and entries.get(task_id):
            entries.set(task_id, entry, owner)


def is_shown(entry: Json | None) -> bool:
    return bool(entry and entry.get("ts") and entry.get("task"))


def entry_from(records: Iterable[Json]) -> Json:
    """Compute the fields of a task's entry from its messages, as Cline does each time it saves them."""
    entry: Json = {"ts": 0, "task": ""}
    requests: list[Json] = []
    for position, record in enumerate(records):
        kind = kind_of(record)
        if not position:
            entry["task"] = text_at(record, "text")
        elif kind in _USAGE_KINDS:
            usage = jsontext.parse_object(text_at(record, "text")) or {}
            numbers = {name: usage[name] for name in _USAGE_FIELDS if type(usage.get(name)) in (int, float)}
            if kind == "api_req_finished" and requests:
                requests[-1] |= numbers
            else:
                requests.append(numbers)
        if not kind.startswith("resume_"):
            entry["ts"] = parse_instant(record.get("ts")) or entry["ts"]
        if record.get(_DELETED_RANGE):
            entry[_DELETED_RANGE] = record[_DELETED_RANGE]
    totals = Counter(tokensIn=0, tokensOut=0)
    for numbers in requests:
        totals.update(numbers)
    return entry | {"totalCost": totals.pop("cost", 0)} | totals
