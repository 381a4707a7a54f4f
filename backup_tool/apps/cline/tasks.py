"""Handles Cline's classic format, in which a chat is a folder `tasks/<id>/` and an entry in a list."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import ClassVar, Self

from backup_tool.apps.cline import messages, task_history
from backup_tool.apps.cline.model_history import EmptyModelHistory
from backup_tool.apps.cline.task_history import TaskHistory, TaskList
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Spending, Tally, as_title
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree, View
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import Copy, RestoreJob
from backup_tool.toolkit.fields import amount_at, count_at, text_at
from backup_tool.toolkit.list_file import ListEntries
from backup_tool.toolkit.record_file import RecordFile, ids_at
from backup_tool.toolkit.string_hash import string_hash

_SHOWN, _SHOWN_BEFORE_V2, _SENT = "ui_messages.json", "claude_messages.json", "api_conversation_history.json"
_TRANSCRIPTS = (_SHOWN, _SHOWN_BEFORE_V2, _SENT)
_PATH = re.compile(
    r"(?P<base>(?:[^/]+/globalStorage/)?(?:[^/]+\.[^/]+/)?)tasks/(?P<id>[^/]+)/(?P<name>[^/]+)"
)
# Cline removes every task's old-style checkpoints once it sees them in the newest folder.
_NEVER_RESTORED = re.compile(r"/checkpoints/.*|.*\.tmp\.\d+\..*")
_SAID = {"user": "user_feedback", "assistant": "text"}
_WORK_TREE = "shadowGitConfigWorkTree"
_OF_ONE_TASK = (
    *("ulid", "rootTaskId", "parentTaskId", "childIds", "status"),
    *("delegatedToId", "awaitingChildId", "completedByChildId"),
)
"""The fields of an entry that tie a task to others, which would not know of a copy."""
_PROJECT_HINT = re.compile(
    r"^# Current Work(?:ing|space) Directory \((?!Primary: )(.+)\) Files", re.MULTILINE
)


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    """Add the entries that Cline's history lacks, and sum up how that went."""
    ids, outcomes = {chat.id for chat in chats}, Counter[str]()
    for tree in draft.live:
        for task in Task.find(tree, TaskHistory):
            if task.id in ids and task.history.lists(task.id) is False:
                outcomes[task.relist(draft)] += 1
    if outcomes:
        draft.note(f"Cline's history: {'; '.join(f'{number} {how}' for how, number in outcomes.items())}.")


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    """Yield the first prompt of each task that is gone but still in a history."""
    lists = ((tree, path) for tree in view for path in tree.files if path.endswith(task_history.HISTORY))
    for tree, path in lists:
        entries = ListEntries(tree, path, task_history.SHAPE).entries().values()
        yield from Task.traces_in(entries, tree, path, present)


@dataclass(frozen=True)
class Task(Copy):
    """A task's folder, which has one file for what the window shows and one for what the model is sent."""

    project_field: ClassVar[str] = "cwdOnTaskInitialization"
    base: str
    """What comes before `tasks/` in its path."""
    history: TaskList

    @classmethod
    def find(cls, tree: Tree, kind_of_list: type[TaskList], view: View = ()) -> Iterator[Self]:
        matches = filter(None, map(_PATH.fullmatch, tree.files))
        found = sorted({(match["base"], match["id"]) for match in matches if match["name"] in _TRANSCRIPTS})
        lists = {base: kind_of_list(tree, base, view) for base in {base for base, _ in found}}
        return (cls(tree, f"{base}tasks/{name}/{_SHOWN}", name, base, lists[base]) for base, name in found)

    @classmethod
    def traces_in(
        cls, entries: Iterable[Json], tree: Tree, path: str, present: Container[str]
    ) -> Iterator[Trace]:
        """Yield the first prompt of each task that is gone, from the entries of the list at `path`."""
        for entry in entries:
            task_id, prompt = text_at(entry, "id"), text_at(entry, "task")
            if task_id and prompt and task_id not in present:
                trace = Trace(tree, path, task_id, project=cls.project_in(entry))
                trace.add_prompt(prompt, parse_instant(entry.get("ts")))
                yield trace

    def new_place(self, live: Tree, draft: Draft) -> Self:
        return replace(self, tree=live, history=type(self.history)(live, self.base, draft.live))

    @cached_property
    def shown(self) -> RecordFile:
        old = f"{self.folder}/{_SHOWN_BEFORE_V2}"
        path = old if old in self.tree.files and self.path not in self.tree.files else self.path
        return RecordFile(self.tree, path, messages.ids_from(messages.read_shown), known_by=["say", "ask"])

    @cached_property
    def sent(self) -> RecordFile:
        return RecordFile(self.tree, f"{self.folder}/{_SENT}", ids_at("id"))

    def state(self, links: Sequence[str]) -> object:
        entry = self.history.last_entry(self.id)
        facts = (self.history.lists(self.id), entry.get("task"), self.project_in(entry))
        return self._versions([self.shown.path, self.sent.path]), facts

    def examine(self) -> Chat:
        rewinds: list[int] = []

        def records() -> Iterator[Json]:
            for record in self.shown:
                if time := messages.rewound_at(record):
                    rewinds.append(time)
                yield record

        tally = Tally.of(messages.read_shown(records()))
        parts = {_SHOWN: self.shown.damage, _SENT: self.sent.damage if tally.ids else None}
        if tally.ids and not (parts[_SENT] or self._first_sent) and self.tree.knows(self.sent.path):
            parts[_SENT] = f"{_SENT} holds no messages"
        chat = self._describe(tally if tally.ids else Tally.of(self.messages()), tally.ids, parts)
        entry = self.history.last_entry(self.id)
        project = self.project_in(entry)
        if not project and self._first_sent and (hint := _PROJECT_HINT.search(self._first_sent.text)):
            project = hint[1]  # as Cline named it to the model
        return replace(
            chat,
            title=as_title(entry.get("task")) or chat.title,
            project=project or None,
            listed=self.history.lists(self.id),
            rewound_at=max(rewinds, default=None),
        )

    def messages(self) -> Iterator[Message]:
        """Yield what the window shows or, if nothing is left of that, what the model was sent."""
        message = None
        for message in messages.read_shown(self.shown, with_unknown=True):
            yield message
        if message is None:
            yield from messages.read_sent_in_task(self.sent)

    def spending(self) -> Spending:
        sums = task_history.entry_from(self.shown)
        cached = count_at(sums, "cacheReads") + count_at(sums, "cacheWrites")
        tokens = count_at(sums, "tokensIn"), count_at(sums, "tokensOut")
        return Spending(*tokens, cached, amount_at(sums, "totalCost"))

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if self.was_dropped_by(into) and not job.overwrite:
            return False
        self._show_later_messages(into, job)  # of two plans for one file, the first stands
        if not job.bring_back_records(self.shown, into.shown):
            return False
        # Cline rewrites the end of this file when it resumes, so only a broken one can be in conflict.
        is_whole = job.bring_back_records(self.sent, into.sent)
        job.bring_back(self.tree, self._side_files(), self.folder, into)
        self._restore_checkpoints(into, job)
        self._add_entry(into, job)
        return is_whole or not into.sent.damage

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        def make_entry() -> Json:
            saved = self._entry_for(self, self.history.last_entry(self.id))
            entry = {name: value for name, value in saved.items() if name not in _OF_ONE_TASK}
            if project := self.project_in(beside.history.last_entry(self.id)):
                entry[self.project_field] = project
            return entry | {"id": alias.id, "task": alias.title}

        if not self.shown.ids:
            return False
        into = replace(beside, path=f"{beside.base}tasks/{alias.id}/{_SHOWN}", id=alias.id)
        job.bring_back(self.tree, self._side_files(), self.folder, into)
        self._restore_checkpoints(into, job)
        job.bring_back_records(self.sent, into.sent)
        job.bring_back_records(self.shown, into.shown)
        into.history.add(alias.id, make_entry, self.history, job)
        return True

    def message_files(self) -> list[RecordFile]:
        return [self.shown, self.sent]

    def documents(self) -> list[RecordFile]:
        is_empty = self.sent.exists and not self.sent.damage and not self.sent.ids and self.shown.ids
        sent = EmptyModelHistory(self.sent, self.shown) if is_empty else self.sent
        return [self.shown, sent, *self.history.documents()]

    def relist(self, draft: Draft) -> str:
        """Plan the task's entry with no snapshot, and return what to tell the user about it."""
        if not self.sent.exists or not self.shown.ids:
            # Cline removes the entry of such a task as soon as it is opened.
            problem = f"{_SHOWN} holds no messages" if self.sent.exists else f"{_SENT} is missing"
            outcome = f"skipped, as {problem}"
            draft.decide(self.id, "unavailable", outcome)
            return outcome
        if not self._add_entry(self, RestoreJob(draft, draft.live, self.chat, overwrite=False)):
            return "skipped, as the history cannot be edited"
        if task_history.is_shown(self.history.last_entry(self.id)):
            outcome = "recovered from Cline's own backups"
        else:
            outcome = "recovered with tokens, cost and size recomputed"
        draft.decide(self.id, "relist", outcome)
        return outcome

    def relink(self, mover: Mover, owner: str) -> None:
        project = mover.relocation.project(self.chat.project)
        if project and (entry := dict(self.history.last_entry(self.id))):
            mover.relocation.update(entry, self.project_field, _WORK_TREE)
            if not self.project_in(entry):
                entry[self.project_field] = project
            self.history.update(self.id, entry, mover.draft, owner)

    def _side_files(self) -> list[str]:
        return [
            path
            for path in self.tree.under(self.folder)
            if path.rpartition("/")[2] not in (*_TRANSCRIPTS, *self.history.files_in_task)
            and not _NEVER_RESTORED.fullmatch(path.removeprefix(self.folder))
        ]

    def _show_later_messages(self, into: Self, job: RestoreJob) -> None:
        """Plan the saved window followed by the prompts and replies that only the model's file has left."""
        known = len(self.sent.ids)
        if job.overwrite or not into.shown.ids < self.shown.ids or not 0 < known < len(into.sent.ids):
            return

        def records() -> Iterator[Json]:
            time, last_text = 0, ""
            for record in self.shown:
                time, last_text = max(time, count_at(record, "ts")), text_at(record, "text")
                yield record
            for message in messages.read_sent_in_task(islice(into.sent, known, None)):
                if message.role in _SAID and message.text not in ("", last_text):
                    time, last_text = max(time + 1, message.time or 0), message.text
                    yield {"ts": time, "type": "say", "say": _SAID[message.role], "text": message.text}

        job.draft.put(into.tree, into.shown.path, into.shown.with_records({}, records), job.owner)

    @cached_property
    def _first_sent(self) -> Message | None:
        with suppress(Unreadable):
            return next(messages.read_sent(self.sent), None)
        return None

    def _add_entry(self, into: Self, job: RestoreJob) -> bool:
        """Plan to list the task, with the saved entry if that is still true. Return False if that fails."""

        def make_entry() -> Json:
            entry = self.history.last_entry(self.id) or into.history.last_entry(self.id)
            if not job.overwrite and into.shown.ids > self.shown.ids:
                return self._entry_for(into, entry)
            return entry if task_history.is_shown(entry) else self._entry_for(self, entry)

        return into.history.add(self.id, make_entry, self.history, job)

    def _entry_for(self, fullest: Self, earlier: Json) -> Json:
        """Compute an entry from the fullest version of the task, keeping an earlier one's other fields."""
        files = [fullest.tree.files[path] for path in fullest.tree.under(fullest.folder)]
        entry: Json = {"id": self.id}
        if self.chat.project:
            entry[self.project_field] = self.chat.project
        entry |= earlier | task_history.entry_from(fullest.shown)
        return entry | {
            "ts": entry["ts"] or max(file.modified for file in files),
            "task": entry["task"] or self.chat.title or "Untitled Task",
            "size": sum(file.size for file in files),
        }

    def _restore_checkpoints(self, into: Self, job: RestoreJob) -> None:
        """Restore the git repository that a project's tasks share, whole or not at all."""
        folder = f"checkpoints/{string_hash(self.chat.project or '')}"
        if into.tree.knows(into.base + folder) and job.draft.is_vacant(into.tree, into.base + folder):
            for path in self.tree.under(self.base + folder):
                target = into.base + path.removeprefix(self.base)
                job.draft.bring_back(self.tree, path, job.owner, to=(into.tree, target))

    @classmethod
    def project_in(cls, entry: Json) -> str:
        return text_at(entry, cls.project_field) or text_at(entry, _WORK_TREE)
