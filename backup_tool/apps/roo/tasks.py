"""Reads Roo Code's tasks. They are Cline's task folders, each of which holds its own entry of the history."""

from collections.abc import Callable, Container, Iterator
from functools import cached_property
from typing import Self

from backup_tool.apps.cline.forks import ForkTask
from backup_tool.apps.cline.task_history import TaskList, is_shown
from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Trace
from backup_tool.model.json_list import ListShape
from backup_tool.model.view import Tree, View
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.copies import Copy, CopyReader, RestoreJob
from backup_tool.toolkit.list_file import ListEntries

_ENTRY, _CACHE = "history_item.json", "tasks/_index.json"
_CACHE_SHAPE = ListShape("entries", "id")


class RooReader(CopyReader):
    """Reads the task folders."""

    def copies(self, tree: Tree) -> Iterator[Copy]:
        return ForkTask.find(tree, _EntryFiles)

    def traces(self, view: View, present: Container[str]) -> Iterator[Trace]:
        """Yield the tasks of which only the entry is left, in their folder or in the cache."""
        for tree in view:
            cached = ListEntries(tree, _CACHE, _CACHE_SHAPE).entries().values()
            yield from ForkTask.traces_in(cached, tree, _CACHE, present)
            for path in tree.under("tasks"):
                if path == _entry_path(task_id := path.split("/")[1]) and task_id not in present:
                    yield from ForkTask.traces_in([tree.json_object(path)], tree, path, present)


class _EntryFiles(TaskList):
    """Roo's list: a file in each task's folder, and a cache to which Roo adds new folders when it starts."""

    files_in_task = (_ENTRY,)

    def lists(self, task_id: str) -> bool | None:
        if is_shown(self.tree.json_object(_entry_path(task_id))) or is_shown(self._cache.get(task_id)):
            return True
        # With no cache, this may be a Roo that still keeps its list in the editor's database.
        is_known = _CACHE in self.tree.files and self.tree.knows(_entry_path(task_id))
        return False if is_known else None

    def last_entry(self, task_id: str) -> Json:
        return self.tree.json_object(_entry_path(task_id)) or self._cache.get(task_id)

    def add(self, task_id: str, make_entry: Callable[[], Json], saved: Self, job: RestoreJob) -> bool:
        path = _entry_path(task_id)
        current = self.tree.json_object(path)
        if (job.overwrite or not is_shown(current)) and (entry := make_entry()) != current:
            is_as_saved = entry == saved.tree.json_object(path)
            content = saved.tree.files[path] if is_as_saved else Generated.of(jsontext.dumps(entry))
            job.draft.put(self.tree, path, content, job.owner)
        return True

    def update(self, task_id: str, entry: Json, draft: Draft, owner: str) -> None:
        draft.put(self.tree, _entry_path(task_id), Generated.of(jsontext.dumps(entry)), owner)
        if self.tree.json_object(_CACHE):  # Roo reads a task's own entry only if the cache lacks it
            cache = draft.file_list(self.tree, _CACHE, _CACHE_SHAPE)
            if cache and cache.get(task_id):
                cache.set(task_id, entry, owner)

    @cached_property
    def _cache(self) -> ListEntries:
        return ListEntries(self.tree, _CACHE, _CACHE_SHAPE)


def _entry_path(task_id: str) -> str:
    return f"tasks/{task_id}/{_ENTRY}"
