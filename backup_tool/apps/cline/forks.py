"""Holds what Roo Code and Kilo Code share: Cline's task folders, each with a list of its own kind."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from backup_tool.apps.cline.tasks import Task
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import text_at, value_at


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
