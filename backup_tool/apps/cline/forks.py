"""What Roo Code and Kilo Code share: Cline's task folders, each with a list of its own kind."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

from backup_tool.apps.chat import Chat
from backup_tool.apps.cline.tasks import Task
from backup_tool.apps.copies import AppWithCopies, Job
from backup_tool.apps.fields import text_at, value_at
from backup_tool.apps.mover import Mover
from backup_tool.apps.record_file import RecordFile
from backup_tool.apps.settings import read_settings
from backup_tool.apps.stores import Bulk, Files, Root
from backup_tool.apps.vscode import EDITORS, GLOBAL_STORAGE, processes_of_editor
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process


def task_rules(base: str) -> list[Files]:
    return [Bulk(f"{base}tasks/*/checkpoints/**", "checkpoints"), Files(f"{base}tasks/*/**")]


class Fork(AppWithCopies):
    extension: ClassVar[str]
    storage_setting: ClassVar[str]
    """The editor's setting that moves the tasks to another folder."""
    root_folder: ClassVar[str]
    """Its root, below an editor's data folder."""

    def roots(self, machine: Machine) -> Iterator[tuple[str, Path]]:
        for product, editor in EDITORS.items():
            for folder in editor.folders(machine):
                yield product, folder / self.root_folder
                # A path in the settings of another home is one of another machine.
                if not machine.other_home and os.path.isdir(f"{folder}/{GLOBAL_STORAGE}/{self.extension}"):
                    moved = text_at(read_settings(folder / "User/settings.json"), self.storage_setting)
                    if os.path.isabs(moved) and "\0" not in moved:
                        yield product, Path(os.path.normpath(moved))

    def is_own(self, process: Process) -> bool:
        return False

    def recorded_processes(self, root: Root, running: Sequence[Process]) -> Iterable[Process]:
        return processes_of_editor(root.role, running)

    def how_to_close(self, processes: Sequence[Process]) -> str:
        return "Quit the editor completely"


class ForkTask(Task):
    project_field = "workspace"

    def state(self, links: Sequence[str]) -> object:
        return super().state(links), self._parent

    def examine(self) -> Chat:
        return replace(super().examine(), parent=self._parent, relation="subagent" if self._parent else None)

    def relink(self, mover: Mover, owner: str) -> None:
        if self.history.lists(self.id) is None and mover.relocation.project(self.chat.project):
            mover.draft.verdicts[owner] = ("unavailable", "its list is out of chatbak's reach")
        else:
            super().relink(mover, owner)

    def documents(self) -> list[RecordFile]:
        return [self.shown, self.sent]

    @property
    def _parent(self) -> str | None:
        return text_at(self.history.last_entry(self.id), "parentTaskId") or None

    def _entry_for(self, fullest: Self, earlier: Json) -> Json:
        entry: Json = {"number": 1} | super()._entry_for(fullest, earlier)
        costs = (value_at(record, "contextCondense", "cost") for record in fullest.shown)
        condensing = sum(cost for cost in costs if type(cost) in (int, float))
        return entry | {"task": entry["task"].strip(), "totalCost": entry["totalCost"] + condensing}

    def _restore_checkpoints(self, into: Self, job: Job) -> None:
        """Each task has a git repository of its own, which comes back whole or not at all."""
        if job.draft.is_vacant(into.tree, f"{into.folder}/checkpoints"):
            job.bring_back(self.tree, self.tree.under(f"{self.folder}/checkpoints"), self.folder, into)
