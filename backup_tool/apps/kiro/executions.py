"""Reads, restores and moves executions. Before Kiro 1.0, each reply was one, in a file of its own.

Each project has a folder, named by a hash of its path, with those files and a list of them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial

from backup_tool.apps.kiro.layout import LIST, SAVES, hashed
from backup_tool.errors import Unreadable
from backup_tool.model.json_list import ListShape
from backup_tool.model.message import Message, ToolCall
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import as_text, text_at
from backup_tool.toolkit.list_file import ListEntries
from backup_tool.toolkit.record_file import RecordFile, ids_at

_PATH = re.compile(rf"[^/]+/(?:{SAVES}/[^/.]+(?:\.json)?|[^/]+\.chat)")
_LIST_SHAPE = ListShape("executions", "executionId")
_INTERNAL_ACTIONS = ("model", "intentclassification")
_ACKNOWLEDGEMENT = "I will follow these instructions."


class Executions:
    """The executions in one tree, of all projects."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._by_owner = cache(self._group_by_owner)
        self._list_at = cache(partial(ListEntries, tree, shape=_LIST_SHAPE))
        self._missing_from = cache(self._group_missing)

    def path_of(self, execution_id: str) -> str | None:
        """Return an execution's file. Files are opened only if none is named after it."""
        named = self._by_name.get(hashed(execution_id)) or self._by_name.get(execution_id)
        return named or self._by_id.get(execution_id)

    def restore(self, session_id: str, named: Sequence[str], live: Tree, job: RestoreJob) -> None:
        """Put back a chat's executions, with their entries in the project's list of them."""
        paths = self.paths_of(named)
        for path in self._missing_from(live).get(session_id, ()):
            paths.setdefault(path, self._id_in(path))
        for path, execution_id in paths.items():
            job.bring_back_records(execution_file(self.tree, path), execution_file(live, path))
            list_path = f"{path.partition('/')[0]}/{LIST}"
            if entry := self._list_at(list_path).get(execution_id):
                entries = job.draft.file_list(live, list_path, _LIST_SHAPE)
                if entries and not entries.get(execution_id):
                    entries.set(execution_id, entry, job.owner)

    def move(
        self, session_id: str, named: Sequence[str], old: str, new: str, mover: Mover, owner: str
    ) -> None:
        """Move a chat's executions and their entries from one project's folder to another's."""
        tree, draft, there = self.tree, mover.draft, hashed(new)
        paths = self.paths_of(named)
        for folder in sorted({hashed(old), *(path.partition("/")[0] for path in paths)} - {there}):
            for name in (session_id, *named):
                for path in self._by_owner(folder).get(name, ()):
                    paths.setdefault(path, self._id_in(path))
        for path, execution_id in paths.items():
            here, _, rest = path.partition("/")
            if here != there and mover.move(tree, {path: f"{there}/{rest}"}, owner):
                source, target = (draft.file_list(tree, f"{f}/{LIST}", _LIST_SHAPE) for f in (here, there))
                if source and target and (entry := source.get(execution_id)):
                    target.set(execution_id, entry, owner)
                    source.set(execution_id, None, owner)

    def paths_of(self, named: Sequence[str]) -> dict[str, str]:
        """Return the files of those of these executions that exist, each with its execution's id."""
        return {path: execution_id for execution_id in named if (path := self.path_of(execution_id))}

    def _group_by_owner(self, folder: str) -> dict[str, list[str]]:
        """Return a project's files, by the id of the execution and also by that of the session."""
        paths = defaultdict(list)
        for path in filter(_PATH.fullmatch, self.tree.under(folder)):
            with suppress(Unreadable):
                head = execution_file(self.tree, path).head
                for name in ("executionId", "chatSessionId"):
                    paths[text_at(head, name)].append(path)
        return paths

    @cached_property
    def _paths(self) -> list[str]:
        """All files, smallest first, so that of several growing copies of one execution the longest wins."""
        paths = filter(_PATH.fullmatch, self.tree.files)
        return sorted(paths, key=lambda path: (self.tree.files[path].size, path))

    @cached_property
    def _by_name(self) -> dict[str, str]:
        return {path.rpartition("/")[2]: path for path in self._paths}

    @cached_property
    def _by_id(self) -> dict[str, str]:
        return {self._id_in(path): path for path in self._paths}

    def _id_in(self, path: str) -> str:
        with suppress(Unreadable):
            return text_at(execution_file(self.tree, path).member("executionId"))
        return ""

    def _group_missing(self, live: Tree) -> dict[str, list[str]]:
        """Return the files that another tree lacks, by the session that each says it belongs to."""
        paths = defaultdict(list)
        for path in self._paths:
            if path not in live.files:
                paths[text_at(execution_file(self.tree, path).member("chatSessionId"))].append(path)
        return paths


def execution_file(tree: Tree, path: str) -> RecordFile:
    if path.endswith(".chat"):
        return RecordFile(tree, path, ids_at("id"), "chat")
    return RecordFile(tree, path, ids_at("actionId"), "actions")


def replies_in(file: RecordFile) -> Iterator[Message]:
    return _last_answer(file) if file.path.endswith(".chat") else filter(None, map(_action, file))


def _action(action: Json) -> Message | None:
    kind, time = text_at(action, "actionType"), parse_instant(action.get("emittedAt"))
    said = text_at(action, "output", "message")
    if kind.lower() == "say":
        return Message("", "assistant", said, time=time) if said else None
    if kind.lower() == "reasoning":
        return Message("", "assistant", thinking=said, time=time)
    if not kind or kind.lower() in _INTERNAL_ACTIONS:
        return None
    call = ToolCall(kind, as_text(action.get("input")), as_text(action.get("output")))
    return Message("", "assistant", tools=(call,), time=time)


def _last_answer(file: RecordFile) -> Iterator[Message]:
    """Yield the answer in a `.chat` file, which first repeats the instructions and the earlier turns."""
    answer: list[Message] = []
    for record in file:
        role, text = text_at(record, "role").lower(), text_at(record, "content")
        if role == "human" and text:
            answer.clear()
        elif role == "tool" and text:
            answer.append(Message("", "tool", tools=(ToolCall("", output=text),)))
        elif role == "bot" and text.strip() not in ("", _ACKNOWLEDGEMENT):
            answer.append(Message("", "assistant", text))
    yield from answer
