"""Describes Kilo Code, with the sessions of version 7, which is built on OpenCode, and earlier tasks.

A task is one of Cline's folders. It is listed in the database of the editor's profile that it was made in.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from backup_tool.apps.cline.app import task_rules
from backup_tool.apps.cline.forks import ForkTask, fork_roots
from backup_tool.apps.cline.task_history import TaskList, is_shown
from backup_tool.apps.opencode import relink
from backup_tool.apps.opencode.app import DATA_ROLE, DATABASE_ROLE, OPENCODE, data_roots, data_rules
from backup_tool.apps.opencode.read import is_session
from backup_tool.model.app import App, Batches, DoctorChecks, Program, Reading, Relinker
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.json_list import ListShape
from backup_tool.model.message import Message
from backup_tool.model.mover import Mover
from backup_tool.model.stores import AllowList, Database, OwnFolder, Root, credentials, no_chats
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.copies import Copy, CopyReader, RestoreJob
from backup_tool.toolkit.editor_state import DATABASE, ITEMS, StateValue
from backup_tool.toolkit.editors import processes_of_host, runs_in_a_browser
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_EXTENSION, _LIST = "kilocode.kilo-code", "taskHistory"
_SHAPE = ListShape(_LIST, "id")
_LIST_ROWS = (Rows(ITEMS, _EXTENSION, members=(_LIST,)),)
_PROGRAM = re.compile(r"\.?kilo(code)?(\.exe)?")
_SESSIONS = OPENCODE.reader

_ALLOW_LIST = AllowList(
    *task_rules(f"{_EXTENSION}/"),
    *task_rules(""),  # in a folder that the settings name
    Database(DATABASE, only=_LIST_ROWS, beside=_EXTENSION),
    Database(f"*/globalStorage/{DATABASE}", only=_LIST_ROWS, since=2),  # of another profile
    *no_chats(f"{_EXTENSION}/cache", "session-export.db"),
    *credentials(f"{_EXTENSION}/settings"),
    OwnFolder(f"{_EXTENSION}/**"),
    *data_rules("kilo*.db", "opencode*.db", since=2),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    yield from data_roots(machine, "kilo")
    yield from fork_roots(machine, "kilo", _EXTENSION, GLOBAL_STORAGE, "kilo-code.customStoragePath")


def _is_own(process: Process) -> bool:
    return any(map(_PROGRAM.fullmatch, process.names))


def _using_root(root: Root, running: Sequence[Process]) -> Iterable[Process]:
    return () if root.role in (DATA_ROLE, DATABASE_ROLE) else processes_of_host(root, running)


def _how_to_close(processes: Sequence[Process]) -> str:
    if any(map(_is_own, processes)):
        return "Leave every Kilo session, and quit each editor that has Kilo's extension"
    return "Quit the editor completely"


def _resume_command(chat: Chat) -> Sequence[str]:
    return ("kilo", "--session", chat.id) if is_session(chat) else ()


def _plan_restore(batches: Batches, draft: Draft) -> None:
    sessions = []
    for saved, wanted in batches:
        sessions.append((saved, [want for want in wanted if is_session(want.saved)]))
        _READER.plan_restore(saved, [want for want in wanted if not is_session(want.saved)], draft)
    OPENCODE.plan_restore(sessions, draft)


def _plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    relink.plan_relink([chat for chat in chats if is_session(chat)], mover)
    _READER.plan_relink([chat for chat in chats if not is_session(chat)], mover)


class _Reader(CopyReader):
    """Reads Kilo's tasks, and hands its sessions to OpenCode's reader."""

    version = 3

    def copies(self, tree: Tree, view: View = ()) -> Iterator[Copy]:
        return ForkTask.find(tree, _ProfileLists, view)

    def copies_in(self, view: View) -> Iterator[Copy]:
        for tree in view:  # an editor's profiles are a root of their own
            yield from self.copies(tree, view)

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        yield from _SESSIONS.chats(view, reading)
        yield from super().chats(view, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        return _SESSIONS.messages(view, chat) if is_session(chat) else super().messages(view, chat)


class _ProfileLists(TaskList):
    """The lists of tasks in all of an editor's profiles. A task is listed if any of them shows it."""

    def lists(self, task_id: str) -> bool | None:
        if is_shown(self.last_entry(task_id)):
            return True
        is_known = self._entries and all(state.document is not None for state in self._entries)
        return False if is_known else None

    def last_entry(self, task_id: str) -> Json:
        entries = [self._entries[state][task_id] for state in self._holders(task_id)]
        return max(entries, key=is_shown, default={})

    def add(self, task_id: str, make_entry: Callable[[], Json], saved: Self, job: RestoreJob) -> bool:
        """Plan the entry in the profile that had it, or in the default one if that profile is gone."""
        entries = None
        if states := list(self._entries):
            profiles = {state.path for state in self._holders(task_id) or saved._holders(task_id)}
            state = next((state for state in states if state.path in profiles), states[0])
            entries = state.edit(job.draft, _SHAPE, {}, saved.tree)
        if entries:
            if job.overwrite or not is_shown(entries.get(task_id)):
                entries.set(task_id, make_entry(), job.owner)
        # If Kilo's folder is gone, the database is only seen in the next round, once that is back.
        elif not self.base or self.tree.under(_EXTENSION) or runs_in_a_browser(self.tree.root):
            job.draft.note(
                f"The list of the tasks in {self.tree.root.path} cannot be edited, so it stays as it is."
            )
        return entries is not None

    def update(self, task_id: str, entry: Json, draft: Draft, owner: str) -> None:
        for state in self._holders(task_id):
            if entries := state.edit(draft, _SHAPE, {}):
                entries.set(task_id, entry, owner)

    def _holders(self, task_id: str) -> list[StateValue]:
        return [state for state, listed in self._entries.items() if task_id in listed]

    @cached_property
    def _entries(self) -> dict[StateValue, dict[str, Json]]:
        """The entries by id in each profile, the default one first."""
        if not self.base:  # the tasks are in a folder that a setting names, of an unknown editor
            return {}
        states = [StateValue(self.tree, DATABASE, _EXTENSION)]
        for tree in self.view:
            if tree.root.path == self.tree.root.path.parent / "profiles":
                paths = sorted(path for path in {*tree.files, *tree.unread} if path.endswith(f"/{DATABASE}"))
                states += (StateValue(tree, path, _EXTENSION) for path in paths)
        return {s: {text_at(e, "id"): e for e in objects_at(s.document, _LIST)} for s in states}


_READER = _Reader()
KILO = App(
    name="kilo",
    title="Kilo Code",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_READER,
    plan_restore=_plan_restore,
    program=Program(
        is_own=_is_own, using_root=_using_root, how_to_close=_how_to_close, resume_command=_resume_command
    ),
    relinker=Relinker(_plan_relink),
    doctor=DoctorChecks(documents=_READER.documents),
    references=OPENCODE.references,
)
