"""Handles the format since Kiro 1.0: a folder `sessions/<bucket>/<id>/`, with a bucket for each project.

One id can be in several buckets, as an empty shell or as a chat that continued differently there.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from backup_tool.apps.kiro.turns import UNNAMED, KiroCopy, text_of
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Trace
from backup_tool.model.json_list import ListShape
from backup_tool.model.message import ContentIds, Message, ToolCall, as_title
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.places import is_windows_path
from backup_tool.model.view import Tree
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import RestoreJob
from backup_tool.toolkit.fields import as_text, count_at, object_at, text_at, texts_at
from backup_tool.toolkit.list_file import ListEntries
from backup_tool.toolkit.record_file import FactsFile, RecordFile, ids_at
from backup_tool.toolkit.unread import unknown_message

_PATH = re.compile(
    r"sessions/(?P<bucket>[^/]+)/(?P<id>[^/]+)/"
    r"(?:session\.json|messages\.jsonl|sub-executions/(?P<agent>[^/]+)\.jsonl)"
)
_INDEX = ListShape(id_field="sessionPath", is_log=True)
_FOLDER_FIELDS = ("workspacePaths", "rootPaths")
_BOOKKEEPING = ("session_start", "session_metadata", "turn_start", "turn_end", "usage_summary")


def find(tree: Tree) -> Iterator["KiroSession"]:
    matches = filter(None, map(_PATH.fullmatch, tree.under("sessions")))
    found = sorted({(match["bucket"], match["id"], match["agent"] or "") for match in matches})
    indexes = {bucket: ListEntries(tree, f"session-index/{bucket}.jsonl", _INDEX) for bucket, _, _ in found}
    for bucket, lead, agent in found:
        name, chat_id = (f"sub-executions/{agent}", f"{lead}__{agent}") if agent else ("messages", lead)
        path = f"sessions/{bucket}/{lead}/{name}.jsonl"
        yield KiroSession(tree, path, chat_id, bucket, lead, indexes[bucket])


def read_traces(tree: Tree) -> Iterator[Trace]:
    """Yield a trace for every titled session that was not removed, whether or not it has messages."""
    for session in find(tree):
        facts = session.facts
        if (title := text_at(facts, "title")) not in ("", UNNAMED) and not session.is_removed:
            project = next(iter(texts_at(facts, "workspacePaths")), None)
            time = parse_instant(facts.get("lastModifiedAt"))
            yield Trace(tree, session.facts_path, session.lead, title, project, time)


def bucket_of(folders: Iterable[str]) -> str:
    """Return the name of the bucket for a workspace with these folders."""
    spelled = (f.replace("\\", "/").lower() if is_windows_path(f) else f for f in folders)
    return hashlib.sha256("\0".join(sorted(spelled)).encode("utf-8", "replace")).hexdigest()[:16]


@dataclass(frozen=True)
class KiroSession(KiroCopy):
    """The messages of one agent. Subagents keep theirs in the folder of the session that leads them."""

    bucket: str
    lead: str
    index: ListEntries

    @cached_property
    def transcript(self) -> RecordFile:
        return RecordFile(self.tree, self.path, _ids_of_content, known_by=["payload"])

    @property
    def index_key(self) -> str:
        return f"{self.bucket}/{self.lead}"

    @property
    def facts_path(self) -> str:
        return f"sessions/{self.index_key}/session.json"

    @cached_property
    def facts(self) -> Json:
        return self.tree.json_object(self.facts_path)

    @property
    def folders(self) -> Sequence[str]:
        """The root folders of its workspace."""
        return _folders_in(self.facts)

    @cached_property
    def is_shell(self) -> bool:
        """Whether it has no messages, nor anything that might be some."""
        with suppress(Unreadable):
            return not (self.transcript.exists and (self.transcript.ids or self.transcript.damage))
        return False

    @property
    def is_removed(self) -> bool:
        return text_at(self.index.get(self.index_key), "op").lower() == "remove"

    def state(self, links: Sequence[str]) -> object:
        return self._versions([self.path, self.facts_path]), self.is_removed

    def examine(self) -> Chat:
        tally, ids = self._tally_turns(self.messages())
        facts, is_lead = self.facts, self.id == self.lead
        is_broken = is_lead and tally.ids and not facts and self.tree.knows(self.facts_path)
        parts = {"session.json": "session.json is missing or broken" if is_broken else None}
        chat = replace(
            self._describe(tally, [*ids, *tally.ids], parts),
            project=next(iter(self.folders), None),
        )
        if self.transcript.exists:
            chat = replace(chat, damage=chat.damage or self.transcript.damage_unless_it_has("payload"))
        if not is_lead:
            return replace(chat, parent=self.lead, relation="subagent", needs=(self.lead,))
        return replace(
            chat,
            title=as_title(facts.get("title")) or chat.title,
            created=parse_instant(facts.get("createdAt")) or chat.created,
            updated=chat.updated or parse_instant(facts.get("lastModifiedAt")),
            listed=not self.is_removed,
        )

    def messages(self) -> Iterator[Message]:
        ids = ContentIds()
        for record in self.transcript:
            payload, time = object_at(record, "payload"), parse_instant(record.get("timestamp"))
            if message := _message(payload):
                yield replace(message, id=ids.next(text_at(record, "id") or message.text), time=time)
            elif (kind := text_at(payload, "type")) not in _BOOKKEEPING:
                yield from filter(None, [unknown_message(payload, kind, time=time)])

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if not job.bring_back_records(self.transcript, into.transcript):
            return False
        if self.id != self.lead:
            return True
        others = [path for path in self.tree.under(self.folder) if not _PATH.fullmatch(path)]
        job.bring_back(self.tree, others, self.folder, into)
        job.bring_back_object(self.tree, self.facts_path, into.tree, into.facts_path)
        # Kiro lists a folder that its index does not mention, so one that was there needs no line.
        if into.is_removed or not job.draft.was_there(into.tree, into.path):
            self._add_to_index("add", into.tree, into.index_key, job.draft, job.owner)
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        if self.id != self.lead:  # only its lead can open a subagent, and would not know of a copy
            return False
        path = f"sessions/{beside.bucket}/{alias.id}/messages.jsonl"
        into = replace(beside, path=path, id=alias.id, lead=alias.id)
        facts = beside.facts or self.facts
        content = Generated.of(jsontext.dumps(facts | {"id": alias.id, "title": alias.title}))
        job.draft.put(into.tree, into.facts_path, content, job.owner)
        job.bring_back_records(self.transcript, into.transcript)
        self._add_to_index("add", into.tree, into.index_key, job.draft, job.owner)
        return True

    def message_files(self) -> list[RecordFile]:
        return [self.transcript]

    def documents(self) -> list[RecordFile]:
        return [FactsFile(self.tree, self.facts_path)]

    def relink(self, mover: Mover, owner: str) -> None:
        facts = self.tree.json_object(self.facts_path)
        if self.id == self.lead and mover.relocation.update(facts, *_FOLDER_FIELDS):
            self._refile(facts, mover, owner)

    def move_beside(self, other: Self, mover: Mover) -> None:
        """Plan to move it to another session's workspace, with the folders spelled as they are there."""
        facts = {name: value for name, value in self.facts.items() if name not in _FOLDER_FIELDS}
        folders = {name: other.facts[name] for name in _FOLDER_FIELDS if name in other.facts}
        self._refile(facts | folders, mover, self.id)

    def _refile(self, facts: Json, mover: Mover, owner: str) -> None:
        """Plan to move it to the bucket of the folders that these facts name."""
        tree, bucket = self.tree, bucket_of(_folders_in(facts))
        folder = f"sessions/{bucket}/{self.lead}"
        # Kiro may have left an empty shell with this id there.
        is_shell = replace(self, path=f"{folder}/messages.jsonl", bucket=bucket).is_shell
        targets = with_folder(tree.under(self.folder), self.folder, folder)
        content = {self.facts_path: Generated.of(jsontext.dumps(facts))}
        if mover.move(tree, targets, owner, content, replace=is_shell) and bucket != self.bucket:
            self._add_to_index("add", tree, f"{bucket}/{self.lead}", mover.draft, owner)
            self._add_to_index("remove", tree, self.index_key, mover.draft, owner)

    def _add_to_index(self, operation: str, tree: Tree, key: str, draft: Draft, owner: str) -> None:
        entries = draft.file_list(tree, f"session-index/{key.partition('/')[0]}.jsonl", _INDEX)
        if entries and text_at(last := entries.get(key), "op").lower() != operation:
            time = max(self.chat.updated or 0, count_at(last, "at") + 1)
            entries.set(key, {"op": operation, "sessionPath": key, "at": time}, owner)


def _folders_in(facts: Json) -> Sequence[str]:
    return next(filter(None, (texts_at(facts, name) for name in _FOLDER_FIELDS)), ())


def _ids_of_content(records: Iterable[Json]) -> Iterable[str]:
    """Return the ids of the lines that could be a loss, which those of a merely opened chat are not."""
    return ids_at("id")(line for line in records if text_at(line, "payload", "type") not in _BOOKKEEPING)


def _message(payload: Json) -> Message | None:
    content, name = payload.get("content"), text_at(payload, "toolName")
    match text_at(payload, "type").lower():
        case "user":
            return Message("", "user", text_of(content))
        case "assistant" if text_at(payload, "operationType").lower() == "reasoning":
            return Message("", "assistant", thinking=text_of(content))
        case "assistant":
            return Message("", "assistant", text_of(content))
        case "tool_call":
            return Message(
                "",
                "assistant",
                tools=(ToolCall(name, input=as_text(payload.get("args") or payload.get("title"))),),
            )
        case "tool_result":
            return Message("", "tool", tools=(ToolCall(name, output=text_of(content) or as_text(content)),))
    return None
