"""Reads and restores Kilo Code's chats: sessions since version 7, which is built on OpenCode, and tasks.

A task is one of Cline's folders. It is listed in the database of the editor's profile that it was made in.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from typing import Self

from backup_tool.apps.cline.forks import ForkTask
from backup_tool.apps.cline.task_history import TaskList, is_shown
from backup_tool.apps.kilo.layout import EXTENSION, TASK_LIST
from backup_tool.apps.opencode import relink
from backup_tool.apps.opencode.app import OPENCODE
from backup_tool.apps.opencode.layout import is_session
from backup_tool.model.app import Batches, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Trace
from backup_tool.model.json_list import ListShape
from backup_tool.model.message import Message, Tally
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree, View
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.copies import Copy, CopyReader, RestoreJob
from backup_tool.toolkit.editor_state import StateValue
from backup_tool.toolkit.editors import runs_in_a_browser
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.vscode import DATABASE

_SHAPE = ListShape(TASK_LIST, "id")
_SESSIONS = OPENCODE.reader


def plan_restore(batches: Batches, draft: Draft) -> None:
    sessions = []
    for saved, wanted in batches:
        sessions.append((saved, [want for want in wanted if is_session(want.saved)]))
        READER.plan_restore(saved, [want for want in wanted if not is_session(want.saved)], draft)
    OPENCODE.plan_restore(sessions, draft)


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    relink.plan_relink([chat for chat in chats if is_session(chat)], mover)
    READER.plan_relink([chat for chat in chats if not is_session(chat)], mover)


class _Reader(CopyReader):
    """Reads Kilo's tasks, and hands its sessions to OpenCode's reader."""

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

    def tally(self, view: View, chat: Chat) -> Tally:
        return _SESSIONS.tally(view, chat) if is_session(chat) else super().tally(view, chat)


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield the tasks that only the list of a profile still names."""
    for tree in view:
        for path in (path for path in tree.files if path.endswith(DATABASE)):
            entries = objects_at(StateValue(tree, path, EXTENSION).document, TASK_LIST)
            yield from ForkTask.traces_in(entries, tree, path, present)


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
            profiles = {state.path for state in self._holders(task_id) or saved._holders(job.chat.id)}
            state = next((state for state in states if state.path in profiles), states[0])
            entries = state.edit(job.draft, _SHAPE, {}, saved.tree)
        if entries:
            if job.overwrite or not is_shown(entries.get(task_id)):
                entries.set(task_id, make_entry(), job.owner)
        # If Kilo's folder is gone, the database is only seen in the next round, once that is back.
        elif not self.base or self.tree.under(EXTENSION) or runs_in_a_browser(self.tree.root):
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
        states = [StateValue(self.tree, DATABASE, EXTENSION)]
        for tree in self.view:
            if tree.root.path == self.tree.root.path.parent / "profiles":
                paths = sorted(path for path in {*tree.files, *tree.unread} if path.endswith(f"/{DATABASE}"))
                states += (StateValue(tree, path, EXTENSION) for path in paths)
        return {s: {text_at(e, "id"): e for e in objects_at(s.document, TASK_LIST)} for s in states}


READER = _Reader()
