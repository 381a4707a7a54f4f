"""All that an app needs whose chats are JSON Lines files: reading, restore, diverged copies and relink.

The app subclasses `ChatLog` to describe its format, and gives that class to a `LogReader`.
"""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import ClassVar, Self

from backup_tool.model.app import ChatFormat, DoctorChecks, Relinker, each_snapshot
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat, copy_id, copy_title
from backup_tool.model.draft import Draft
from backup_tool.model.message import ContentIds, Message, Spending, Tally, as_title
from backup_tool.model.mover import Mover, edited_lines
from backup_tool.model.outline import Mode
from backup_tool.model.store_names import DAMAGED_SUFFIX
from backup_tool.model.view import Tree
from backup_tool.system import jsonl, jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.copies import Copy, CopyReader, RestoreJob
from backup_tool.toolkit.fields import as_identity, object_at, text_at
from backup_tool.toolkit.log_repair import BROKEN_LINK, BrokenLog, Links, with_bridges
from backup_tool.toolkit.record_file import RecordFile, ids_at
from backup_tool.toolkit.unread import unknown_message


@dataclass
class _Overview:
    """What a first pass over a log finds."""

    title: str = ""
    projects: list[str] = field(default_factory=list)
    has_header: bool = False
    rewound_at: int | None = None
    links: Links = field(default_factory=Links)
    message_ids: set[str] = field(default_factory=set)
    last: Json = field(default_factory=dict)
    """The record that the chat continues from."""


class ChatLog(Copy):
    """One chat in a JSON Lines file. In the lists of fields, a dot leads into a nested object."""

    has_one_place = True

    pattern: ClassVar[re.Pattern[str]]
    """Matches the whole path of a log below its root. The group `id` is the chat's id, and the group
    `project`, if there is one, is the name of the folder that the app keeps for its project."""
    known_by: ClassVar[tuple[str, ...]]
    """Every known record has one of these members. Text in any other is reported as not understood."""
    bookkeeping: ClassVar[tuple[str, ...]] = ()
    """How the kinds start of the records that say nothing. The text of any other kind is shown."""
    harmless: ClassVar[bytes] = jsonl.BOM
    """Those of a byte order mark, NUL and CR that the app reads past."""
    header: ClassVar[str | None] = None
    """The `type` of the first record, if the app cannot open a log without it."""
    record_id: ClassVar[str] = "id"
    record_parent: ClassVar[str | None] = None
    """If records form a tree: the member with the parent's id. The chat is the last record's branch."""
    chat_id_fields: ClassVar[tuple[str, ...]] = ()
    """Where records repeat the chat's id. A restored copy gets its own id there."""
    project_fields: ClassVar[tuple[str, ...]] = ()
    """Where records name the chat's project, which a relink changes."""

    @classmethod
    def chat_format(cls) -> ChatFormat:
        """Return all that reads, restores and relinks such logs."""
        reader = LogReader(cls)
        return ChatFormat(
            reader=reader,
            plan_restore=each_snapshot(reader.plan_restore),
            relinker=Relinker(reader.plan_relink),
            doctor=DoctorChecks(documents=reader.documents),
        )

    @abstractmethod
    def message_in(self, record: Json) -> Message | None:
        """Return a record's message, if it has one. Its id and time are filled in afterwards."""

    def kind_of(self, record: Json) -> str:
        return text_at(record, "type")

    def title_in(self, record: Json) -> str:
        """Return the title that a record gives the chat, if any. The last one counts."""
        return ""

    def title_record(self, title: str, last: Json) -> Json | None:
        """Return a record that renames the chat when it is appended after `last`, if the format has one."""
        return None

    def spending_in(self, record: Json) -> Spending:
        return Spending()

    def is_rewind(self, record: Json) -> bool:
        """Say whether a record tells that the user went back, in an app that deletes the later records."""
        return False

    def folder_name(self, project: str) -> str:
        """Return what the group `project` of `pattern` is for the chats of this project."""
        return ""

    def side_files(self) -> list[str]:
        """Return the chat's other files. By default, their paths are the log's up to the end of its id."""
        start = self.path[: self.path.rindex(self.id) + len(self.id)]
        paths = (*self.tree.starting_with(f"{start}."), *self.tree.under(start))
        return [path for path in paths if path != self.path and DAMAGED_SUFFIX not in path]

    def edited_side_file(self, path: str, chat: Chat) -> bytes | None:
        """Return a side file's content with the id, project and title of `chat`, if it names those."""
        return None

    @cached_property
    def log(self) -> RecordFile:
        return RecordFile(
            self.tree, self.path, ids_at(self.record_id), known_by=self.known_by, harmless=self.harmless
        )

    @property
    def project(self) -> str | None:
        """The project whose folder the log is in, or else the first one that it names."""
        projects = self._overview.projects
        filed_under = [each for each in projects if self.folder_name(each) == self._project_folder]
        return next(iter(filed_under or projects), None)

    def state(self, links: Sequence[str]) -> object:
        return self._versions([self.path, *self.side_files()])

    def spending(self) -> Spending:
        return sum(map(self.spending_in, self.log), Spending())

    def examine(self) -> Chat:
        tally, retired = Tally(), []
        for message, is_shown in self._all_messages(with_unknown=False):
            if is_shown:
                tally.add(message)
            else:
                retired.append(message.id)
        overview, damage = self._overview, None
        if self.header and tally.ids and not overview.has_header:
            damage = f"{self.log.name} lacks its first line"
        elif flaw := self._as_document().flaw:
            damage = f"{self.log.name} {flaw}"
        chat = self._describe(tally, tally.ids, {"header": damage}, retired)
        return replace(
            chat,
            title=as_title(overview.title) or chat.title,
            project=self.project,
            rewound_at=overview.rewound_at,
            damage=self.log.damage or damage,
        )

    def messages(self) -> Iterator[Message]:
        return (message for message, is_shown in self._all_messages(with_unknown=True) if is_shown)

    def documents(self) -> list[BrokenLog]:
        return [self._as_document()]

    def message_files(self) -> list[RecordFile]:
        return [self.log]

    def restore(self, into: Self, job: RestoreJob) -> bool:
        # A chat that has followed its project since the snapshot stays with it.
        project = into.chat.project if into.log.exists else None
        chat = replace(self.chat, project=project or self.chat.project)
        mode = Mode.OVERWRITE if job.overwrite else self.log.restore_mode(into.log)
        if not into.log.exists or mode.replaces or job.owner in job.draft.superseded:
            self._plan_files(into, chat, job, with_log=True)
        elif (broken := into._as_document()).is_torn:
            broken.mend(job.draft, job.owner)  # whatever else is lost follows in the next round
        elif mode is Mode.DIVERGED and (into.chat.damage or self.restore_mode(into, job) is not Mode.FILL):
            chat = replace(chat, id=copy_id(job.chat), title=copy_title(chat))
            copy = replace(into, path=into.path.replace(into.id, chat.id), id=chat.id)
            self._plan_files(copy, chat, job, with_log=not copy.log.exists)
            if not copy.log.exists:
                job.draft.copied(job.owner, chat.id)
        else:
            self._plan_files(into, chat, job, with_log=False)
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        into = replace(beside, path=beside.path.replace(beside.id, alias.id), id=alias.id)
        project = beside.chat.project if beside.log.exists else None
        chat = replace(self.chat, id=alias.id, title=alias.title, project=project or self.chat.project)
        self._plan_files(into, chat, job, with_log=True)
        return True

    def relink(self, mover: Mover, owner: str) -> None:
        if project := mover.relocation.project(self.chat.project):
            moved = replace(self, path=self._refiled(self.path, self.folder_name(project)))
            contents: dict[str, Generated | None] = {}
            for path in self.side_files():
                data = self.edited_side_file(path, replace(self.chat, project=project))
                contents[path] = Generated.of(data) if data else None
            # The log moves last, so that a second run still finds what an interrupted one left.
            contents[self.path] = mover.lines(self.tree, self.path, *self.project_fields)
            targets = {path: self._path_beside(moved, path) for path in contents}
            mover.move(self.tree, targets, owner, contents)

    @property
    def _project_folder(self) -> str | None:
        match = self.pattern.fullmatch(self.path)
        return match.groupdict().get("project") if match else None

    @cached_property
    def _overview(self) -> _Overview:
        overview = _Overview()
        for position, record in enumerate(self.log):
            if position == 0:
                overview.has_header = record.get("type") == self.header
            overview.title = self.title_in(record) or overview.title
            if self.is_rewind(record):
                overview.rewound_at = parse_instant(record.get("timestamp"))
            for name in self.project_fields:
                if (project := text_at(record, *name.split("."))) and project not in overview.projects:
                    overview.projects.append(project)
            if self.record_parent is None:
                overview.last = record
            elif self.record_parent in record and (record_id := text_at(record, self.record_id)):
                overview.links.add(record_id, text_at(record, self.record_parent))
                overview.last = record
                if self.message_in(record):
                    overview.message_ids.add(record_id)
        return overview

    def _as_document(self) -> BrokenLog:
        overview = self._overview
        bridges = overview.links.bridges(text_at(overview.last, self.record_id))

        def mend(draft: Draft, owner: str | None) -> None:
            content = with_bridges(self.tree, self.path, bridges, self.record_id, self.record_parent or "")
            draft.put(self.tree, self.path, content, owner)

        return BrokenLog(
            self.tree, self.path, self.log.flaw_of_lines or (BROKEN_LINK if bridges else ""), mend
        )

    def _all_messages(self, *, with_unknown: bool) -> Iterator[tuple[Message, bool]]:
        """Yield the messages of all branches, each with whether it is on the one that the app shows."""
        hidden, ids = self._abandoned_records(), ContentIds()
        for position, record in enumerate(self.log):
            message = self.message_in(record)
            if (
                with_unknown
                and not message
                and not (kind := self.kind_of(record)).startswith(self.bookkeeping)
            ):
                message = unknown_message(record, kind)
            if message:
                record_id = text_at(record, self.record_id)
                message = replace(
                    message,
                    id=ids.next(record_id or as_identity(record)),
                    slot="" if record_id else str(position),
                    time=parse_instant(record.get("timestamp")),
                )
                yield message, record_id not in hidden

    def _abandoned_records(self) -> set[str]:
        parents = dict(self._overview.links.parents)
        record_id = text_at(self._overview.last, self.record_id)
        while record_id in parents:
            record_id = parents.pop(record_id)
        if record_id:
            return set()  # the branch breaks off at a lost record, so nothing tells which were abandoned
        if self._overview.message_ids <= parents.keys():
            return set()  # after a rewind to the very start, the old messages are all that there is to show
        return set(parents)

    def _plan_files(self, into: Self, chat: Chat, job: RestoreJob, *, with_log: bool) -> None:
        """Plan to put this saved chat at `into`, with the id, project and title of `chat`."""
        draft = job.draft
        is_as_saved = (chat.id, chat.project) == (self.id, self.chat.project)
        # Side files go first, so that no listed chat lacks them.
        for path in self.side_files():
            target = self._path_beside(into, path)
            data = None if is_as_saved else self.edited_side_file(path, chat)
            if data is None:
                draft.bring_back(self.tree, path, chat.id, replace=job.overwrite, to=(into.tree, target))
            elif target not in into.tree.files:
                draft.put(into.tree, target, Generated.of(data), chat.id)
        if with_log:
            if into.log.exists and not job.overwrite:
                draft.keep_unread_lines(into.tree, into.path, self.tree, self.path, chat.id)
            if is_as_saved:
                draft.bring_back(self.tree, self.path, chat.id, replace=True, to=(into.tree, into.path))
            elif not into._has_lines(self._lines_for(chat)):
                draft.put(into.tree, into.path, Generated.streamed(lambda: self._lines_for(chat)), chat.id)

    def _lines_for(self, chat: Chat) -> Iterator[bytes]:
        def edit(record: Json) -> bool:
            has_id = _replace_in(record, self.chat_id_fields, self.id, chat.id)
            has_project = _replace_in(record, self.project_fields, self.chat.project, chat.project)
            return has_id or has_project

        line = b"\n"
        with self.tree.open(self.path) as stream:
            for _, line in edited_lines(stream, edit):
                yield line
        if chat.id != self.id and (record := self.title_record(chat.title, self._overview.last)):
            edit(record)
            if not line.endswith(b"\n"):
                yield b"\n"
            yield jsontext.dumps(record) + b"\n"

    def _has_lines(self, lines: Iterator[bytes]) -> bool:
        if not self.log.exists:
            return False
        with self.tree.open(self.path) as stream:
            return all(ours == theirs for ours, theirs in zip_longest(stream, lines))

    def _path_beside(self, other: Self, path: str) -> str:
        """Return the path that one of this chat's files has when the log is where `other` is."""
        return self._refiled(path, other._project_folder).replace(self.id, other.id)

    def _refiled(self, path: str, folder_name: str | None) -> str:
        """Return a path with another name in place of that of the project's folder."""
        if self._project_folder and folder_name:
            return path.replace(f"/{self._project_folder}/", f"/{folder_name}/", 1)
        return path


class LogReader(CopyReader):
    """Finds an app's logs by the pattern of its `ChatLog` class."""

    def __init__(self, kind: type[ChatLog]) -> None:
        self._kind = kind

    def copies(self, tree: Tree) -> Iterator[ChatLog]:
        for path in tree.files:
            if match := self._kind.pattern.fullmatch(path):
                yield self._kind(tree, path, match["id"])


def _replace_in(record: Json, fields: Sequence[str], old: str | None, new: str | None) -> bool:
    """Put `new` in each of the fields that has `old`, and say whether that changed any."""
    is_changed = False
    for name in fields:
        *path, member = name.split(".")
        holder = object_at(record, *path)
        if old and old != new and holder.get(member) == old:
            holder[member], is_changed = new, True
    return is_changed
