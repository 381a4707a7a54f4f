"""`state/taskHistory.json`, without which Cline does not list a classic task."""

from collections import Counter
from collections.abc import Iterable

from backup_tool.apps.cline.ui_messages import kind_of
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.json_list import ListShape
from backup_tool.toolkit.list_file import Index

SHAPE = ListShape(id_field="id")
_USAGE_KINDS = ("api_req_started", "api_req_finished", "deleted_api_reqs", "subagent_usage")
_USAGE_FIELDS = ("tokensIn", "tokensOut", "cacheWrites", "cacheReads", "cost")
_DELETED_RANGE = "conversationHistoryDeletedRange"


class TaskHistory:
    def __init__(self, tree: Tree, base: str) -> None:
        self.path = f"{base}state/taskHistory.json"
        self._current = Index(tree, self.path, SHAPE)
        backups = [path for path in tree.under(f"{base}state") if path != self.path]
        self._backups = [Index(tree, path, SHAPE) for path in reversed(backups)]  # named for their time

    def lists(self, task_id: str) -> bool | None:
        return self._current.is_sound and is_shown(self._current.get(task_id))

    def last_entry(self, task_id: str) -> Json:
        """From the list or, failing that, from the newest of Cline's backups that has one."""
        return next(filter(None, (index.get(task_id) for index in (self._current, *self._backups))), {})


def is_shown(entry: Json | None) -> bool:
    return bool(entry and entry.get("ts") and entry.get("task"))


def entry_from(records: Iterable[Json]) -> Json:
    """The fields that Cline works out from a task's messages each time it saves them."""
    entry: Json = {"ts": 0, "task": ""}
    requests: list[Json] = []
    for position, record in enumerate(records):
        kind = kind_of(record)
        if not position:
            entry["task"] = text_at(record, "text")
        elif kind in _USAGE_KINDS:
            usage = jsontext.parse_object(text_at(record, "text")) or {}
            numbers = {name: usage[name] for name in _USAGE_FIELDS if type(usage.get(name)) in (int, float)}
            requests.append(requests.pop() | numbers if kind == "api_req_finished" and requests else numbers)
        if not kind.startswith("resume_"):
            entry["ts"] = parse_instant(record.get("ts")) or entry["ts"]
        if record.get(_DELETED_RANGE):
            entry[_DELETED_RANGE] = record[_DELETED_RANGE]
    totals = Counter(tokensIn=0, tokensOut=0)
    for numbers in requests:
        totals.update(numbers)
    return entry | {"totalCost": totals.pop("cost", 0)} | totals
