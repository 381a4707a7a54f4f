"""Kilo Code up to version 5: Cline's task folders, listed in the editor's own database."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

from backup_tool.apps.cline.forks import Fork, ForkTask, task_rules
from backup_tool.apps.cline.task_history import TaskHistory, is_shown
from backup_tool.apps.copies import Copy, Job
from backup_tool.apps.draft import Draft
from backup_tool.apps.editor_state import DATABASE, ITEMS, StateValue
from backup_tool.apps.fields import objects_at, text_at
from backup_tool.apps.json_list import ListShape
from backup_tool.apps.stores import AllowList, Database
from backup_tool.apps.view import Tree
from backup_tool.apps.vscode import GLOBAL_STORAGE
from backup_tool.system.excerpts import Rows
from backup_tool.system.jsontext import Json

_EXTENSION, _LIST = "kilocode.kilo-code", "taskHistory"
_SHAPE = ListShape(_LIST, "id")


class Kilo(Fork):
    name = "kilo"
    title = "Kilo Code"
    extension = _EXTENSION
    storage_setting = "kilo-code.customStoragePath"
    root_folder = GLOBAL_STORAGE
    allow_list = AllowList(
        *task_rules(f"{_EXTENSION}/"),
        *task_rules(""),  # in a folder that the settings name
        Database(DATABASE, only=(Rows(ITEMS, _EXTENSION, members=(_LIST,)),), beside=_EXTENSION),
    )

    def copies(self, tree: Tree) -> Iterator[Copy]:
        return _KiloTask.find(tree, _History)


class _History(TaskHistory):
    def __init__(self, tree: Tree, base: str) -> None:
        self.path = DATABASE
        self._state = StateValue(tree, DATABASE, _EXTENSION) if base else None

    def lists(self, task_id: str) -> bool | None:
        is_known = self._state and self._state.document is not None
        return is_shown(self.last_entry(task_id)) if is_known else None

    def last_entry(self, task_id: str) -> Json:
        return self._entries.get(task_id, {})

    @cached_property
    def _entries(self) -> dict[str, Json]:
        return {text_at(e, "id"): e for e in objects_at(self._state and self._state.document, _LIST)}


class _KiloTask(ForkTask):
    def _relist(self, into: Self, job: Job) -> None:
        state, draft = StateValue(into.tree, DATABASE, _EXTENSION), job.draft
        entries = state.edit(draft, _SHAPE, {}, self.tree) if into.base else None
        if entries is None:
            if not into.base or into.tree.under(_EXTENSION):  # otherwise the next round sees the database
                draft.note(
                    f"The list of the tasks in {into.tree.root.path} cannot be edited, so it stays as it is."
                )
        elif job.overwrite or not is_shown(entries.get(self.id)):
            entries.set(self.id, self._entry_in(into, job), job.owner)

    def _replace_entry(self, entry: Json, draft: Draft, owner: str) -> None:
        if entries := StateValue(self.tree, DATABASE, _EXTENSION).edit(draft, _SHAPE, {}):
            entries.set(self.id, entry, owner)
