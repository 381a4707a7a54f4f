"""Kilo Code: the sessions of version 7, which is built on OpenCode, and the tasks of earlier versions.

A task is one of Cline's folders. It is listed in the database of the editor's profile that it was made in.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from backup_tool.apps.cline.forks import ForkTask, fork_roots, task_rules
from backup_tool.apps.cline.task_history import TaskHistory, is_shown
from backup_tool.apps.opencode import relink
from backup_tool.apps.opencode.app import DATA_ROLE, DATABASE_ROLE, OPENCODE, data_roots, data_rules
from backup_tool.apps.opencode.read import is_session
from backup_tool.model.app import App, Batches, DoctorChecks, Program, Reading, Relinker
from backup_tool.model.chat import Chat, Message, Tally
from backup_tool.model.draft import Draft
from backup_tool.model.mover import Mover
from backup_tool.model.stores import AllowList, Database, OwnFolder, Root, credentials, no_chats
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.copies import Copy, CopyReader, Job
from backup_tool.toolkit.editor_state import DATABASE, ITEMS, StateValue
from backup_tool.toolkit.editors import processes_of_host, runs_in_a_browser
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.json_list import ListShape
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_EXTENSION, _LIST = "kilocode.kilo-code", "taskHistory"
_SHAPE = ListShape(_LIST, "id")
_LIST_ROWS = (Rows(ITEMS, _EXTENSION, members=(_LIST,)),)
_PROFILES = "profiles"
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

    def copies(self, tree: Tree) -> Iterator[Copy]:
        return _KiloTask.find(tree, _History)

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        yield from _SESSIONS.chats(view, reading)
        yield from super().chats(view, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        return _SESSIONS.messages(view, chat) if is_session(chat) else super().messages(view, chat)

    def tally(self, view: View, chat: Chat) -> Tally:
        return _SESSIONS.tally(view, chat) if is_session(chat) else super().tally(view, chat)

    def _grouped(self, view: View) -> defaultdict[str, list[Copy]]:
        """An editor's profiles are a root of their own, which its tasks have to be told of."""
        by_path = {tree.root.path: tree for tree in view}
        for tree in view:
            tree.worked_out[_PROFILES] = by_path.get(tree.root.path.parent / _PROFILES)
        return super()._grouped(view)


def _lists_of(tree: Tree) -> list[StateValue]:
    """Return Kilo's state in each profile of an editor, the default one first."""
    states = [StateValue(tree, DATABASE, _EXTENSION)]
    if profiles := tree.worked_out.get(_PROFILES):
        paths = {*profiles.files, *profiles.unread}
        states += (StateValue(profiles, p, _EXTENSION) for p in sorted(paths) if p.endswith(f"/{DATABASE}"))
    return states


class _History(TaskHistory):
    """The lists of tasks in all of an editor's profiles. A task is listed if any of them shows it."""

    def __init__(self, tree: Tree, base: str) -> None:
        self.path = DATABASE
        self._states = _lists_of(tree) if base else []

    def lists(self, task_id: str) -> bool | None:
        if is_shown(self.last_entry(task_id)):
            return True
        is_known = self._states and all(state.document is not None for state in self._states)
        return False if is_known else None

    def last_entry(self, task_id: str) -> Json:
        entries = [listed[task_id] for listed in self._entries.values() if task_id in listed]
        return next(filter(is_shown, entries), entries[0] if entries else {})

    def holders(self, task_id: str) -> list[StateValue]:
        """Return the state of each profile that has an entry for a task."""
        return [state for state, listed in self._entries.items() if task_id in listed]

    @cached_property
    def _entries(self) -> dict[StateValue, dict[str, Json]]:
        return {s: {text_at(e, "id"): e for e in objects_at(s.document, _LIST)} for s in self._states}


class _KiloTask(ForkTask):
    def _relist(self, into: Self, job: Job) -> None:
        """Its entry goes back to the profile that had it, or to the default one if that profile is gone."""
        states, draft = _lists_of(into.tree), job.draft
        # A task that is gone from the disk has only its saved history.
        profiles = {state.path for state in _holders(into) or _holders(self)}
        state = next((state for state in states if state.path in profiles), states[0])
        entries = state.edit(draft, _SHAPE, {}, self.tree) if into.base else None
        if entries is None:
            # Otherwise the next round sees the database.
            if not into.base or into.tree.under(_EXTENSION) or runs_in_a_browser(into.tree.root):
                draft.note(
                    f"The list of the tasks in {into.tree.root.path} cannot be edited, so it stays as it is."
                )
        elif job.overwrite or not is_shown(entries.get(self.id)):
            entries.set(self.id, self._entry_in(into, job), job.owner)

    def _replace_entry(self, entry: Json, draft: Draft, owner: str) -> None:
        for state in _holders(self):
            if entries := state.edit(draft, _SHAPE, {}):
                entries.set(self.id, entry, owner)


def _holders(task: _KiloTask) -> list[StateValue]:
    assert isinstance(task.history, _History)
    return task.history.holders(task.id)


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
