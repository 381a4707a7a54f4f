"""Describes Roo Code. It has Cline's task folders, each of which holds its own entry of the history."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from backup_tool.apps.cline.app import task_rules, variant_roots
from backup_tool.apps.cline.forks import ForkTask, fork_roots
from backup_tool.apps.cline.task_history import TaskList, is_shown
from backup_tool.model.app import App, DoctorChecks, Program, Relinker, each_snapshot
from backup_tool.model.changes import Generated
from backup_tool.model.draft import Draft
from backup_tool.model.json_list import ListShape
from backup_tool.model.stores import AllowList, OwnFolder, Root, credentials
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.copies import Copy, CopyReader, RestoreJob
from backup_tool.toolkit.editors import processes_of_host
from backup_tool.toolkit.list_file import ListEntries
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_ENTRY, _CACHE = "history_item.json", "tasks/_index.json"
_CACHE_SHAPE = ListShape("entries", "id")
_OTHER_BUILDS = ("rooveterinaryinc.roo-code-nightly", "zoocodeorganization.zoo-code")
_EXTENSION = "rooveterinaryinc.roo-cline"
_CLI = "cli"
_CLI_PROGRAM = re.compile(r"/bin/roo(\.exe)?$|/\.roo/cli/|/@roo-code/cli/")

_ALLOW_LIST = AllowList(
    *task_rules(""),
    *credentials("settings"),
    # A folder that the setting names may hold the user's own files too.
    OwnFolder("**", where=lambda root: root.role == _CLI or root.path.parent.name == "globalStorage"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    folder = f"{GLOBAL_STORAGE}/{_EXTENSION}"
    yield from fork_roots(machine, "roo", _EXTENSION, folder, "roo-cline.customStoragePath")
    yield from variant_roots(machine, "roo", _OTHER_BUILDS)
    yield _CLI, machine.home / ".vscode-mock/global-storage"


def _using_root(root: Root, running: Sequence[Process]) -> Iterable[Process]:
    return filter(_is_cli, running) if root.role == _CLI else processes_of_host(root, running)


def _how_to_close(processes: Sequence[Process]) -> str:
    return "Leave every `roo` session" if any(map(_is_cli, processes)) else "Quit the editor completely"


class _Reader(CopyReader):
    def copies(self, tree: Tree) -> Iterator[Copy]:
        return ForkTask.find(tree, _EntryFiles)


def _is_cli(process: Process) -> bool:
    programs = (process.program, *process.args[:2])
    return any(_CLI_PROGRAM.search(path.replace("\\", "/").lower()) for path in programs)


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


_READER = _Reader()
ROO = App(
    name="roo",
    title="Roo Code",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_READER,
    plan_restore=each_snapshot(_READER.plan_restore),
    program=Program(using_root=_using_root, how_to_close=_how_to_close),
    relinker=Relinker(_READER.plan_relink),
    doctor=DoctorChecks(documents=_READER.documents),
)
