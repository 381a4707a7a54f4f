"""The classic format: a folder `tasks/<id>/`, and an entry in the task history."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from backup_tool.apps.cline import model_messages, task_history, ui_messages
from backup_tool.apps.cline.task_history import TaskHistory
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat, Message, Spending, Tally, as_title
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Trace
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import Copy, Job
from backup_tool.toolkit.fields import amount_at, count_at, text_at
from backup_tool.toolkit.list_file import Index
from backup_tool.toolkit.record_file import RecordFile, ids_at
from backup_tool.toolkit.string_hash import string_hash

_SHOWN, _SHOWN_BEFORE_V2, _SENT = "ui_messages.json", "claude_messages.json", "api_conversation_history.json"
_TRANSCRIPTS = (_SHOWN, _SHOWN_BEFORE_V2, _SENT)
_PATH = re.compile(
    r"(?P<base>(?:[^/]+/globalStorage/)?(?:[^/]+\.[^/]+/)?)tasks/(?P<id>[^/]+)/(?P<name>[^/]+)"
)
# Cline removes every task's old-style checkpoints once it sees them in the newest folder.
_NEVER_RESTORED = re.compile(r"/checkpoints/.*|.*\.tmp\.\d+\..*")
_WORK_TREE = "shadowGitConfigWorkTree"
_PROJECT_HINT = re.compile(
    r"^# Current Work(?:ing|space) Directory \((?!Primary: )(.+)\) Files", re.MULTILINE
)


def plan_relist(task_ids: Container[str], draft: Draft) -> None:
    counts: Counter[str] = Counter()
    for task in (task for tree in draft.live for task in Task.find(tree) if task.id in task_ids):
        if task.history.lists(task.id) is False:
            counts[task.relist(draft)] += 1
    if counts:
        draft.note(f"Cline's history: {'; '.join(f'{number} {how}' for how, number in counts.items())}.")


def read_traces(tree: Tree, present: Container[str]) -> Iterator[Trace]:
    for path in (path for path in tree.files if path.endswith("state/taskHistory.json")):
        for task_id, entry in Index(tree, path, task_history.SHAPE).entries().items():
            if task_id not in present and (prompt := text_at(entry, "task")):
                trace = Trace(tree, path, task_id, project=Task.project_in(entry))
                trace.add_prompt(prompt, parse_instant(entry.get("ts")))
                yield trace


@dataclass(frozen=True)
class Task(Copy):
    project_field: ClassVar[str] = "cwdOnTaskInitialization"
    own_files: ClassVar[tuple[str, ...]] = ()
    """Those in the task's folder that `_relist` writes."""
    base: str
    history: TaskHistory

    @classmethod
    def find(cls, tree: Tree, history: type[TaskHistory] = TaskHistory) -> Iterator[Self]:
        matches = filter(None, map(_PATH.fullmatch, tree.files))
        found = sorted({(match["base"], match["id"]) for match in matches if match["name"] in _TRANSCRIPTS})
        histories = {base: history(tree, base) for base in {base for base, _ in found}}
        return (
            cls(tree, f"{base}tasks/{name}/{_SHOWN}", name, base, histories[base]) for base, name in found
        )

    @cached_property
    def shown(self) -> RecordFile:
        old = f"{self.folder}/{_SHOWN_BEFORE_V2}"
        path = old if old in self.tree.files and self.path not in self.tree.files else self.path
        return RecordFile(self.tree, path, ui_messages.message_ids, known_by=["say", "ask"])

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
                rewinds.extend(filter(None, [ui_messages.rewound_at(record)]))
                yield record

        tally = Tally.of(ui_messages.read_messages(records()))
        parts = {_SHOWN: self.shown.damage, _SENT: self.sent.damage if tally.ids else None}
        if tally.ids and not (parts[_SENT] or self._first_sent) and self.tree.knows(self.sent.path):
            parts[_SENT] = f"{_SENT} holds no messages"
        chat = self._describe(tally if tally.ids else Tally.of(self.messages()), tally.ids, parts)
        entry = self.history.last_entry(self.id)
        return replace(
            chat,
            title=as_title(entry.get("task")) or chat.title,
            project=self.project_in(entry) or self._hinted_project(),
            listed=self.history.lists(self.id),
            rewound_at=max(rewinds, default=None),
        )

    def messages(self) -> Iterator[Message]:
        """If nothing is left of what the window showed, then what the model was sent."""
        message = None
        for message in ui_messages.read_messages(self.shown):
            yield message
        if message is None:
            yield from model_messages.read_classic_messages(self.sent)

    def spending(self) -> Spending:
        sums = task_history.entry_from(self.shown)
        cached = count_at(sums, "cacheReads") + count_at(sums, "cacheWrites")
        tokens = count_at(sums, "tokensIn"), count_at(sums, "tokensOut")
        return Spending(*tokens, cached, amount_at(sums, "totalCost"))

    def restore(self, into: Self, job: Job) -> bool:
        if self.was_dropped_by(into) and not job.overwrite:
            return False
        if not job.bring_back_records(self.shown, into.shown):
            return False
        # Cline rewrites the end of this one as it resumes, so only a broken one can be in conflict.
        is_whole = job.bring_back_records(self.sent, into.sent)
        self._note_later_messages(into, job)
        others = [
            path
            for path in self.tree.under(self.folder)
            if path.rpartition("/")[2] not in (*_TRANSCRIPTS, *self.own_files)
            and not _NEVER_RESTORED.fullmatch(path.removeprefix(self.folder))
        ]
        job.bring_back(self.tree, others, self.folder, into)
        self._restore_checkpoints(into, job)
        self._relist(into, job)
        return is_whole or not into.sent.damage

    def message_files(self) -> list[RecordFile]:
        return [self.shown, self.sent]

    def documents(self) -> list[RecordFile]:
        return [self.shown, self.sent, RecordFile(self.tree, self.history.path, ids_at("id"))]

    def relist(self, draft: Draft) -> str:
        """Plan its entry with no snapshot, and say how that was come by, or why not."""
        if not self.sent.exists or not self.shown.ids:
            # Cline removes the entry of such a task as soon as it is opened.
            how = (
                f"skipped, as {_SHOWN + ' holds no messages' if self.sent.exists else _SENT + ' is missing'}"
            )
            draft.verdicts[self.id] = ("unavailable", how)
            return how
        self._relist(self, Job(draft, draft.live, self.chat, overwrite=False))
        if draft.file_list(self.tree, self.history.path, task_history.SHAPE) is None:
            return "skipped, as the history cannot be edited"
        is_kept = task_history.is_shown(self.history.last_entry(self.id))
        how = (
            "recovered from Cline's own backups"
            if is_kept
            else "recovered with tokens, cost and size recomputed"
        )
        draft.verdicts[self.id] = ("relist", how)
        return how

    def relink(self, mover: Mover, owner: str) -> None:
        project = mover.relocation.project(self.chat.project)
        if project and (entry := dict(self.history.last_entry(self.id))):
            mover.relocation.update(entry, self.project_field, _WORK_TREE)
            entry |= {} if self.project_in(entry) else {self.project_field: project}
            self._replace_entry(entry, mover.draft, owner)

    def _note_later_messages(self, into: Self, job: Job) -> None:
        is_replaced = job.draft.planned(into.tree, into.shown.path) and into.shown.ids <= self.shown.ids
        if is_replaced and not job.overwrite and len(into.sent.ids) > len(self.sent.ids):
            where = into.tree.root.path / into.sent.path
            job.draft.note(f"{where} has later messages. The model still gets them, but they are not shown.")

    def _replace_entry(self, entry: Json, draft: Draft, owner: str) -> None:
        entries = draft.file_list(self.tree, self.history.path, task_history.SHAPE)
        if entries and entries.get(self.id):
            entries.set(self.id, entry, owner)

    @cached_property
    def _first_sent(self) -> Message | None:
        with suppress(Unreadable):
            return next(model_messages.read_messages(self.sent), None)
        return None

    def _hinted_project(self) -> str | None:
        hint = self._first_sent and _PROJECT_HINT.search(self._first_sent.text)
        return hint[1] if hint else None

    def _relist(self, into: Self, job: Job) -> None:
        entries = job.draft.file_list(into.tree, into.history.path, task_history.SHAPE)
        if entries is not None and (job.overwrite or not task_history.is_shown(entries.get(self.id))):
            entries.set(self.id, self._entry_in(into, job), job.owner)

    def _entry_in(self, into: Self, job: Job) -> Json:
        entry = self.history.last_entry(self.id) or into.history.last_entry(self.id)
        went_on = not job.overwrite and into.shown.ids > self.shown.ids
        if went_on or not task_history.is_shown(entry):
            entry = self._entry_for(into if went_on else self, entry)
        return entry

    def _entry_for(self, fullest: Self, earlier: Json) -> Json:
        files = [fullest.tree.files[path] for path in fullest.tree.under(fullest.folder)]
        entry = {"id": self.id} | ({self.project_field: self.chat.project} if self.chat.project else {})
        entry = entry | earlier | task_history.entry_from(fullest.shown)
        return entry | {
            "ts": entry["ts"] or max(file.modified_ns for file in files) // 1_000_000,
            "task": entry["task"] or self.chat.title or "Untitled Task",
            "size": sum(file.size for file in files),
        }

    def _restore_checkpoints(self, into: Self, job: Job) -> None:
        """A project's tasks share one git repository, so it comes back whole or not at all."""
        folder = f"checkpoints/{string_hash(self.chat.project or '')}"
        if into.tree.knows(into.base + folder) and job.draft.is_vacant(into.tree, into.base + folder):
            for path in self.tree.under(self.base + folder):
                target = into.base + path.removeprefix(self.base)
                job.draft.bring_back(self.tree, path, job.owner, to=(into.tree, target))

    @classmethod
    def project_in(cls, entry: Json) -> str:
        return text_at(entry, cls.project_field) or text_at(entry, _WORK_TREE)
