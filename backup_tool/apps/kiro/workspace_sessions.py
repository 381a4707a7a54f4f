"""Handles the format before Kiro 1.0: `workspace-sessions/<project>/<id>.json`, listed in `sessions.json`."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from backup_tool.apps.kiro.executions import Executions, execution_file, replies_in
from backup_tool.apps.kiro.turns import UNNAMED, KiroCopy, text_of
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.findings import Trace
from backup_tool.model.json_list import ListShape
from backup_tool.model.message import ContentIds, Message, Role, as_title
from backup_tool.model.mover import Mover
from backup_tool.model.places import as_editor_spells
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import objects_at, text_at, value_at
from backup_tool.toolkit.list_file import ListEntries
from backup_tool.toolkit.record_file import RecordFile, ids_at
from backup_tool.toolkit.unread import unknown_message

_PATH = re.compile(r"(?P<folder>workspace-sessions/.+)/(?!sessions\.json)(?P<id>[^/.][^/]*)\.json")
_INDEX = ListShape(id_field="sessionId")
_PLACES = {"workspaceDirectory", "workspacePath"}
_PLACEHOLDER = "On it."
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool"}


def find(tree: Tree) -> Iterator["WorkspaceSession"]:
    executions, indexes = Executions(tree), dict[str, ListEntries]()
    for match in filter(None, map(_PATH.fullmatch, tree.under("workspace-sessions"))):
        path = f"{match['folder']}/sessions.json"
        index = indexes.setdefault(path, ListEntries(tree, path, _INDEX))
        yield WorkspaceSession(tree, match[0], match["id"], index, executions)


def read_traces(tree: Tree) -> Iterator[Trace]:
    """Yield a trace for every entry that is shown, whether or not its chat is there."""
    for path in (path for path in tree.under("workspace-sessions") if path.endswith("/sessions.json")):
        for session_id, entry in ListEntries(tree, path, _INDEX).entries().items():
            if session_id and _is_shown(entry) and (title := text_at(entry, "title")) != UNNAMED:
                project, time = text_at(entry, "workspaceDirectory"), parse_instant(entry.get("dateCreated"))
                yield Trace(tree, path, session_id, title, project, time)


@dataclass(frozen=True)
class WorkspaceSession(KiroCopy):
    """A file with a chat's prompts, and the ids of the executions that hold its replies."""

    has_stable_pieces = False
    index: ListEntries
    executions: Executions

    @cached_property
    def transcript(self) -> RecordFile:
        return RecordFile(self.tree, self.path, ids_at("message", "id"), "history", known_by=["message"])

    @cached_property
    def _execution_ids(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (text_at(item, "executionId") for item in self.transcript))))

    def links(self) -> list[str]:
        return self._execution_ids

    def state(self, links: Sequence[str]) -> object:
        paths = [self.path, *self.executions.paths_of(links)]
        return self._versions(paths), self.index.get(self.id), self.index.is_sound

    def examine(self) -> Chat:
        replies: dict[str, str | None] = {}
        tally, ids = self._tally_turns(self._read(replies))
        chat = self._describe(tally, ids, {"session": self.transcript.damage, **replies})
        head, entry = self.transcript.head, self.index.get(self.id)
        project = text_at(head, "workspaceDirectory") or text_at(head, "workspacePath")
        return replace(
            chat,
            title=as_title(entry.get("title")) or as_title(head.get("title")) or chat.title,
            project=project or text_at(entry, "workspaceDirectory") or None,
            created=parse_instant(entry.get("dateCreated")) or chat.created,
            updated=chat.updated or self.tree.files[self.path].modified,
            listed=self.index.is_sound and _is_shown(entry),
        )

    def messages(self) -> Iterator[Message]:
        return self._read({})

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if not job.bring_back_records(self.transcript, into.transcript):
            return False
        if into.path == self.path or into.outline.missing:
            self.executions.restore(self.id, self._execution_ids, into.tree, job)
        entries = job.draft.file_list(into.tree, into.index.path, _INDEX)
        if entries and not _is_shown(current := entries.get(self.id)):
            entry = dict(current or self._entry_for(into))
            entry.pop("hidden", None)
            entries.set(self.id, entry, job.owner)
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        """Plan a second session. The two share the executions that they have in common."""
        names = {"sessionId": alias.id, "title": alias.title}
        self.executions.restore(self.id, self._execution_ids, beside.tree, replace(job, overwrite=False))
        now = beside.transcript.head if beside.transcript.exists else {}
        head = self.transcript.head | {name: now[name] for name in _PLACES & now.keys()} | names
        job.draft.put(
            beside.tree, f"{beside.folder}/{alias.id}.json", self.transcript.with_head(head), job.owner
        )
        if entries := job.draft.file_list(beside.tree, beside.index.path, _INDEX):
            entries.set(alias.id, self._entry_for(beside) | names | {"hidden": False}, job.owner)
        return True

    def message_files(self) -> list[RecordFile]:
        return [self.transcript]

    def refill(self, into: Self, job: RestoreJob) -> bool:
        paths = self.executions.paths_of(self._execution_ids)
        pairs = [(execution_file(self.tree, path), execution_file(into.tree, path)) for path in paths]
        pairs.append((self.transcript, into.transcript))
        planned = [saved.refill(live, job.draft, job.owner) for saved, live in pairs]
        return any(planned)

    def documents(self) -> list[RecordFile]:
        paths = self.executions.paths_of(self._execution_ids)
        listing = RecordFile(self.tree, self.index.path, ids_at("sessionId"))
        return [self.transcript, listing, *(execution_file(self.tree, path) for path in paths)]

    def relink(self, mover: Mover, owner: str) -> None:
        project = as_editor_spells(mover.relocation.project(self.chat.project) or "")
        if not project:
            return
        if self.transcript.damage:
            mover.draft.decide(owner, "unavailable", "its file is damaged; run `chatbak doctor`")
            return
        encoded = base64.urlsafe_b64encode(project.encode("utf-8", "replace")).decode().replace("=", "_")
        folder, head = f"workspace-sessions/{encoded}", self.transcript.head
        places = dict.fromkeys(_PLACES & head.keys(), project)
        content = {self.path: self.transcript.with_head(head | places)}
        if not mover.move(self.tree, {self.path: f"{folder}/{self.id}.json"}, owner, content):
            return
        self.executions.move(self.id, self._execution_ids, self.chat.project or "", project, mover, owner)
        if entries := mover.draft.file_list(self.tree, f"{folder}/sessions.json", _INDEX):
            entries.set(self.id, self._entry_for(self) | {"workspaceDirectory": project}, owner)
        if folder != self.folder and (entries := mover.draft.file_list(self.tree, self.index.path, _INDEX)):
            entries.set(self.id, None, owner)

    def _entry_for(self, into: Self) -> Json:
        chat = (self if into.path == self.path else into).chat
        made = {"sessionId": self.id, "title": chat.title, "dateCreated": str(chat.created or chat.updated)}
        return made | self.index.get(self.id) | {"workspaceDirectory": chat.project or ""}

    def _read(self, replies: dict[str, str | None]) -> Iterator[Message]:
        """Yield the messages, and note in `replies` the damage, if any, of each execution."""
        ids, slots = ContentIds(), ContentIds()
        for item in self.transcript:
            execution_id, own = text_at(item, "executionId"), _own_message(item)
            found = [own] if own and own.role == "user" else []
            if execution_id and execution_id not in replies:
                executed, replies[execution_id] = self._execution(execution_id)
                found += executed
            if own and not found:
                found = [own]
            for message in found:
                slot = slots.next(text_at(item, "message", "id"))
                yield replace(message, id=ids.next(message.role, message.text), slot=slot)
            if (role := text_at(item, "message", "role")).lower() not in _ROLES:
                yield from filter(None, [unknown_message(item.get("message"), role)])

    def _execution(self, execution_id: str) -> tuple[list[Message], str | None]:
        if path := self.executions.path_of(execution_id):
            file = execution_file(self.tree, path)
            with suppress(Unreadable):
                replies = list(replies_in(file))
                return replies, "the file of one of its replies is broken" if file.damage else None
        may_exist = self.tree.unread or self.tree.left_out
        return [], None if may_exist else "the file of one of its replies is missing"


def _is_shown(entry: Json | None) -> bool:
    return bool(entry and not entry.get("hidden"))


def _own_message(item: Json) -> Message | None:
    """Return what the session's own file has of a message. Of a reply, that is usually a placeholder."""
    role = _ROLES.get(text_at(item, "message", "role").lower())
    text = text_of(value_at(item, "message", "content"))
    if role == "assistant" and text.strip() in ("", _PLACEHOLDER):
        logged = (text_at(log, "completion") for log in objects_at(item, "promptLogs"))
        text = "\n\n".join(filter(None, logged))
    return Message("", role, text) if role and (text or role == "user") else None
