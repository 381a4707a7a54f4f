"""One chat's file in one workspace: a `.jsonl` log or, from older versions, a `.json` document.

Where both exist, VS Code reads only the log.
"""

import io
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from backup_tool.apps.copilot.browser_list import plan_import
from backup_tool.apps.copilot.change_log import ChangeLog, as_log, setting
from backup_tool.apps.copilot.chat_index import SHOWN, ChatIndex, is_valid
from backup_tool.apps.copilot.layout import OF_EMPTY_WINDOW, OF_WORKSPACE
from backup_tool.apps.copilot.requests import read_messages, refill_requests, reply_id
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Trace
from backup_tool.model.message import Message, Tally, as_title
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.places import uri_to_project
from backup_tool.model.view import Tree, View, is_prefix
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import Copy, CopyReader, RestoreJob
from backup_tool.toolkit.editors import runs_in_a_browser
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.record_file import RecordFile, ids_at
from backup_tool.toolkit.vscode import DATABASE, DEFINITION, GLOBAL_DATABASE, WORKSPACES

_PATH = re.compile(rf"(?P<storage>.+)/(?:{OF_WORKSPACE}|{OF_EMPTY_WINDOW})/(?P<id>[^/]+)\.jsonl?")


@dataclass(frozen=True)
class CopilotSession(Copy):
    """The copy of a chat that one workspace has, with that workspace's index."""

    index: ChatIndex = field(compare=False)

    @property
    def place(self) -> str:
        return super().place.rpartition(".")[0]

    @property
    def storage(self) -> str:
        """The folder of its workspace."""
        return self.folder.rpartition("/")[0]

    @property
    def log_path(self) -> str:
        return f"{self.folder}/{self.id}.jsonl"

    @property
    def document_path(self) -> str:
        return f"{self.folder}/{self.id}.json"

    @property
    def is_log(self) -> bool:
        return self.path == self.log_path

    @cached_property
    def file(self) -> RecordFile:
        return RecordFile(self.tree, self.path, ids_at("requestId"), "requests", known_by=["message"])

    def state(self, links: Sequence[str]) -> object:
        facts = self.index.lists(self.id), text_at(self.index.get(self.id), "title")
        return self._versions([self.path, f"{self.storage}/{DEFINITION}"]), facts

    def examine(self) -> Chat:
        if self.is_log:
            log = self._replayed()
            tally, head = Tally.of(read_messages(objects_at(log.state, "requests"))), log.state
            damage = None if head else f"{self.file.name} is empty"
            if log.lacks_first_line:
                damage = f"{self.file.name} lacks its first line"
            elif log.bad_lines:
                damage = f"{log.bad_lines} of its lines cannot be read"
            dropped = log.ever_asked.difference(tally.ids)
            retired = {*dropped, *map(reply_id, dropped)}
            has_unread = log.has_unread_content
        else:
            tally, head, damage, retired = self.tally(), self.file.head, self.file.damage, set()
            has_unread = self.file.has_unread_content
        chat = self._describe(tally, tally.ids, {"file": damage}, retired)
        listed_title = as_title(self.index.get(self.id).get("title"))
        return replace(
            chat,
            title=as_title(head.get("customTitle")) or listed_title or chat.title,
            project=project_of(self.tree, self.storage),
            created=parse_instant(head.get("creationDate")) or chat.created,
            updated=max(parse_instant(head.get("lastMessageDate")) or 0, chat.updated or 0) or None,
            listed=self.index.lists(self.id),
            has_unread_content=has_unread,
        )

    def messages(self) -> Iterator[Message]:
        return read_messages(self._requests(), with_unknown=True)

    def tally(self) -> Tally:
        return Tally.of(read_messages(self._requests()))

    def entry(self) -> Json:
        """Return its entry in the index or, failing that, one made from the file."""
        if is_valid(entry := self.index.get(self.id)):
            kept = {name: value for name, value in entry.items() if not (name == "isExternal" and value)}
            return kept | {"sessionId": self.id} | SHOWN
        last = self.chat.updated or self.chat.created or self.tree.files[self.path].modified
        title = self.chat.title or "Untitled chat"
        return {"sessionId": self.id, "title": title, "lastMessageDate": last} | SHOWN

    def new_place(self, live: Tree, draft: Draft) -> Self:
        """Return its place in its folder's newest workspace. A fresh clone or a new machine makes one."""
        storage, uri = self.storage, _workspace_uri(self.tree, self.storage)
        definitions = [file for path, file in live.files.items() if uri and path.endswith(f"/{DEFINITION}")]
        for file in sorted(definitions, key=lambda file: file.modified_ns):
            if _workspace_uri(live, candidate := file.path.rpartition("/")[0]) == uri:
                storage = candidate
        place = self.filed_in(live, storage)
        is_for_another_copy = self.filed_in(self.tree, storage).file.exists or draft.planned(live, place.path)
        return self.filed_in(live, self.storage) if is_for_another_copy else place

    def filed_in(self, tree: Tree, storage: str) -> Self:
        """Return this chat in a workspace, in the format that it has there, if it is there."""
        there = replace(self, tree=tree, path=storage + self.path.removeprefix(self.storage))
        existing = (path for path in (there.log_path, there.document_path) if path in tree.files)
        return replace(there, path=next(existing, there.path), index=_index_of(tree, storage))

    def restore(self, into: Self, job: RestoreJob) -> bool:
        mode = self.restore_mode(into, job)
        if mode is Mode.DIVERGED:
            return False
        if mode.replaces and into.is_log and not self.is_log:
            return self._restore_beneath(into, job)
        is_ahead = mode is Mode.FILL and into._is_ahead_of(self)
        if is_ahead:
            into.repair(job.draft)
        elif mode.replaces or into.chat.damage:
            self._put(into, job)
        saved_definition, definition = f"{self.storage}/{DEFINITION}", f"{into.storage}/{DEFINITION}"
        job.bring_back_object(self.tree, saved_definition, into.tree, definition)
        has_more = is_ahead and Mode.between(into.outline, self.outline) is Mode.REPLACE
        if runs_in_a_browser(into.tree.root):
            state = (into if is_ahead else self).whole_state()
            plan_import(state, self.chat.title, into.tree, into.document_path, job.draft, job.owner)
        else:
            entry = (into if has_more else self).entry()
            into.index.add(entry, job.draft, job.owner, overwrite=job.overwrite)
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        into = replace(beside, path=f"{beside.folder}/{alias.id}.jsonl", id=alias.id)
        state = self.whole_state() | {"sessionId": alias.id, "customTitle": alias.title}
        if self.is_log or into.log_path in into.tree.files:
            job.draft.put(into.tree, into.log_path, Generated.of(as_log(state)), job.owner)
        else:
            job.draft.put(into.tree, into.document_path, Generated.of(jsontext.dumps(state)), job.owner)
        definition = f"{into.storage}/{DEFINITION}"
        if definition not in into.tree.files:
            job.bring_back_object(self.tree, f"{self.storage}/{DEFINITION}", into.tree, definition)
        if runs_in_a_browser(into.tree.root):
            plan_import(state, alias.title, into.tree, into.document_path, job.draft, job.owner)
        else:
            entry = self.entry() | {"sessionId": alias.id, "title": alias.title}
            into.index.add(entry, job.draft, job.owner, overwrite=True)
        return True

    def whole_state(self) -> Json:
        """Return the chat as one document, with a stand-in for each needed member that it lacks."""
        state = self._replayed().state if self.is_log else self.file.head | {"requests": list(self.file)}
        created = self.chat.created or self.tree.files[self.path].modified
        needed = {"version": 3, "sessionId": self.id, "creationDate": created, "responderUsername": ""}
        return needed | {"initialLocation": SHOWN["initialLocation"]} | state

    def refill(self, into: Self, job: RestoreJob) -> bool:
        if into.chat.damage:
            return self._restore_first_line(into, job)
        if not into.outline.messages:
            return False
        then, now = list(self._requests()), list(into._requests())
        requests = refill_requests(now, then)
        changes = [setting(new, "requests", n) for n, new in enumerate(requests) if new is not now[n]]
        if not changes and self.outline.messages.isdisjoint(into.outline.messages | into.outline.retired):
            requests = [*then, *now]  # it lost them all, and was then used
            changes = [setting(requests, "requests")]
        if changes:
            job.draft.put(into.tree, into.path, into.file.with_changes(requests, changes), job.owner)
        return bool(changes)

    def repair(self, draft: Draft) -> None:
        """Plan to leave out what makes VS Code reject it."""
        if content := self._repaired():
            draft.keep_beside(self.tree, self.path, self.id)
            draft.put(self.tree, self.path, content, self.id)

    def would_hide_messages(self, rival: Self) -> bool:
        """Say whether putting this beside a file in the other format would hide any messages."""
        if not rival.file.exists or rival.is_log == self.is_log:
            return False
        log, document = (self, rival) if self.is_log else (rival, self)
        return Mode.between(document.outline, log.outline) is not Mode.FILL

    def _restore_first_line(self, into: Self, job: RestoreJob) -> bool:
        """Plan to put the saved first line before a log that lacks it, if the two make up the whole chat."""
        if not (self.is_log and into.is_log and into._replayed().lacks_first_line):
            return False
        with self.tree.open(self.path) as saved, into.tree.open(into.path) as live:
            later = [line for line in jsonl.lines(live) if jsontext.parse_object(line)]
            joined = io.BytesIO(b"".join((next(ChangeLog().replay(saved), b""), *later)))
        log = ChangeLog()
        content = b"".join(log.replay(joined))
        ids = Tally.of(read_messages(objects_at(log.state, "requests"))).ids
        if log.bad_lines or log.lacks_first_line or not self.outline.messages <= Outline.of(ids).messages:
            return False
        into.file.keep_beside(self.file, job.draft, job.owner)
        job.draft.put(into.tree, into.path, Generated.of(content), job.owner)
        return True

    def _restore_beneath(self, log: Self, job: RestoreJob) -> bool:
        """Restore a document, and remove the log that would hide it. That may hide a newer document too."""
        if not self.restore(replace(log, path=log.document_path), job):
            return False
        if not job.overwrite:
            log.file.keep_beside(self.file, job.draft, job.owner)
        job.draft.remove(log.tree, log.path, job.owner)
        return True

    def _is_ahead_of(self, saved: Self) -> bool:
        """Say whether this, which has all of a saved copy, may have more. A log can add to a reply."""
        if Mode.between(self.outline, saved.outline) is Mode.REPLACE:
            return True
        return self.is_log and (not saved.is_log or is_prefix(saved.tree, saved.path, self.tree, self.path))

    def _put(self, into: Self, job: RestoreJob) -> None:
        target = into.log_path if self.is_log else into.document_path
        if not job.overwrite and target == into.path:
            into.file.keep_beside(self.file, job.draft, job.owner)
        if content := self._repaired():
            job.draft.put(into.tree, target, content, job.owner)
        else:
            job.draft.bring_back(self.tree, self.path, job.owner, replace=True, to=(into.tree, target))

    def _repaired(self) -> Generated | None:
        """Return the file without what makes VS Code reject it, if it has any such part and messages too."""

        def good_lines() -> Iterator[bytes]:
            with self.tree.open(self.path) as stream:
                yield from ChangeLog().replay(stream)

        if not (self.chat.damage and self.chat.messages):
            return None
        if self.is_log and self._replayed().lacks_first_line:
            return Generated.of(as_log(self.whole_state()))
        return Generated.streamed(good_lines) if self.is_log else self.file.with_head(self.file.head)

    def _requests(self) -> Iterable[Json]:
        return objects_at(self._replayed().state, "requests") if self.is_log else self.file

    def _replayed(self) -> ChangeLog:
        log = ChangeLog()
        with self.tree.open(self.path) as stream:
            for _ in log.replay(stream):
                pass
        return log


class CopilotReader(CopyReader):
    """Reads the chats of every workspace. A chat is unlisted if any workspace has its file but no entry."""

    lists_each_copy = True

    def copies(self, tree: Tree) -> Iterator[CopilotSession]:
        indexes: dict[str, ChatIndex] = {}
        for match in filter(None, map(_PATH.fullmatch, tree.files)):
            index = indexes.setdefault(match["storage"], _index_of(tree, match["storage"]))
            session = CopilotSession(tree, match[0], match["id"], index)
            if session.is_log or session.log_path not in tree.files:
                yield session

    def sessions_of(self, view: View, chats: Sequence[Chat]) -> Iterator[CopilotSession]:
        ids = {chat.id for chat in chats}
        return (session for tree in view for session in self.copies(tree) if session.id in ids)

    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        super().plan_restore(saved, wanted, draft)
        # Copies that were put into other workspaces since the snapshot need entries too.
        self.plan_relist([want.live for want in wanted if want.live and want.live.listed is False], draft)

    def plan_relist(self, chats: Sequence[Chat], draft: Draft) -> None:
        for session in self.sessions_of(draft.live, chats):
            with suppress(Unreadable):
                if session.chat.messages:
                    session.index.add(session.entry(), draft, session.id)

    def traces(self, view: View, present: Container[str]) -> Iterator[Trace]:
        """Yield the chats that only an index still names."""
        for tree in view:
            for storage in (path.rpartition("/")[0] for path in tree.files if path.endswith(f"/{DATABASE}")):
                traces = _index_of(tree, storage).traces(project_of(tree, storage))
                yield from (trace for trace in traces if trace.id not in present)

    def plan_repair(self, chats: Sequence[Chat], draft: Draft) -> None:
        for session in self.sessions_of(draft.live, chats):
            with suppress(Unreadable):
                session.repair(draft)


READER = CopilotReader()


def _index_of(tree: Tree, storage: str) -> ChatIndex:
    if storage == f"{WORKSPACES}/no-workspace":
        return ChatIndex(tree, GLOBAL_DATABASE)
    return ChatIndex(tree, f"{storage}/{DATABASE}")


def project_of(tree: Tree, storage: str) -> str | None:
    return uri_to_project(_workspace_uri(tree, storage)) or None


def _workspace_uri(tree: Tree, storage: str) -> str:
    definition = tree.json_object(f"{storage}/{DEFINITION}")
    return text_at(definition, "folder") or text_at(definition, "workspace")
