"""Holds what Roo Code and Kilo Code share: Cline's task folders, each with a list of its own kind."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from backup_tool.apps.cline.tasks import Task
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.editors import hosts_of, known_hosts
from backup_tool.toolkit.fields import text_at, value_at
from backup_tool.toolkit.record_file import RecordFile
from backup_tool.toolkit.settings import read_settings
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_PROFILES = "User/profiles"


def fork_roots(
    machine: Machine, tool: str, extension: str, root_folder: str, storage_setting: str
) -> Iterator[tuple[str, Path]]:
    """Yield the roots of an extension that keeps Cline's task folders, in whichever editor it runs.

    `root_folder` is below an editor's data folder. `storage_setting` is the setting that moves the tasks.
    """
    found = hosts_of(machine, extension, tool, root_folder)
    for product, folder in dict.fromkeys((*known_hosts(machine), *found)):
        yield product, folder / root_folder
        if not os.path.isdir(folder / GLOBAL_STORAGE / extension):
            continue
        # A root that takes in the editor's database has one more of those in each profile.
        if root_folder == GLOBAL_STORAGE and os.path.isdir(folder / _PROFILES):
            yield f"{product}/profiles", folder / _PROFILES
        if not machine.other_home:  # a path in the settings of another home is one of another machine
            moved = text_at(read_settings(folder / "User/settings.json"), storage_setting)
            if os.path.isabs(moved) and "\0" not in moved:
                yield product, Path(os.path.normpath(moved))


class ForkTask(Task):
    """A task of Roo Code or Kilo Code. It can have a parent task, and has its own checkpoints."""

    project_field = "workspace"

    def state(self, links: Sequence[str]) -> object:
        return super().state(links), self._parent

    def examine(self) -> Chat:
        return replace(super().examine(), parent=self._parent, relation="subagent" if self._parent else None)

    def relink(self, mover: Mover, owner: str) -> None:
        if self.history.lists(self.id) is None and mover.relocation.project(self.chat.project):
            mover.draft.decide(owner, "unavailable", "chatbak cannot read the list that it is in")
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

    def _restore_checkpoints(self, into: Self, job: RestoreJob) -> None:
        """Restore the task's own git repository, whole or not at all."""
        if job.draft.is_vacant(into.tree, f"{into.folder}/checkpoints"):
            job.bring_back(self.tree, self.tree.under(f"{self.folder}/checkpoints"), self.folder, into)
