"""Reads, restores and moves a session file: `tmp/<slug>/chats/session-*.jsonl`, or an older `.json`.

The client's clean-up deletes a file that has no header, no turns or an old date inside. With it go its
subagents, and its namesakes: the files whose names end in the same eight characters of an id.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

from backup_tool.apps.gemini.projects import ProjectFolders, project_hash, usual_slug
from backup_tool.apps.gemini.replay import Replay, size_of
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Document
from backup_tool.model.message import Message, Tally, as_title
from backup_tool.model.mover import Mover, with_folder
from backup_tool.model.outline import MessageIds, Mode
from backup_tool.model.refill import refill_by_id
from backup_tool.model.view import File, Tree, is_prefix
from backup_tool.system import jsonl
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant, to_iso
from backup_tool.toolkit.copies import Copy, RestoreJob
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.log_repair import BrokenLog
from backup_tool.toolkit.record_file import RecordFile, ids_at

_KNOWN_FIELDS = ("sessionId", "content", "toolCalls", "thoughts", "$set", "$patch", "$rewindTo")
_PATH = re.compile(r"tmp/(?P<slug>[^/]+)/chats/(?:(?P<parent>[^/]+)/|(?=session-))(?P<name>[^/]+)\.jsonl?")
_SHORT_ID = re.compile(r"(tmp/[^/]+/chats/)session-[^/]*-([a-zA-Z0-9]{8})\.jsonl?")


def find(tree: Tree, *, only_doubled: bool = False) -> Iterator["GeminiSession"]:
    """Yield a tree's sessions. Those in folders that are no longer used come last, also in a plan."""
    projects, matches = ProjectFolders(tree), filter(None, map(_PATH.fullmatch, tree.files))
    by_short_id = defaultdict(list)
    for name in filter(None, map(_SHORT_ID.fullmatch, tree.files)):
        by_short_id[name.groups()].append(name[0])
    doubled = {path for paths in by_short_id.values() if len(paths) > 1 for path in paths}
    for match in sorted(matches, key=lambda match: projects.successor(match["slug"]) != match["slug"]):
        path, parent = match[0], match["parent"]
        if path in doubled or not only_doubled:
            with suppress(Unreadable):
                chat_id = match["name"] if parent else _id_in(_file(tree, path)) or match["name"]
                yield GeminiSession(tree, path, chat_id, match["slug"], parent, projects, path not in doubled)


def renewed(saved: Tree, path: str, now: int) -> File | Generated | None:
    """Return any saved file in a form that the client's clean-up will not delete again.

    A blank file is left out if the clean-up would take a chat along with it.
    """
    match = _PATH.fullmatch(path)
    if not match or match["parent"]:
        return saved.files[path]
    beside_a_chat = not all(_is_blank(saved, other) for other in _namesakes(saved, path))
    return None if beside_a_chat and _is_blank(saved, path) else _used_at(saved, path, now)


def _namesakes(tree: Tree, path: str) -> list[str]:
    """Return the other files that the clean-up deletes along with this one, which need not exist."""
    if not (own := _SHORT_ID.fullmatch(path)):
        return []
    names = filter(None, map(_SHORT_ID.fullmatch, tree.starting_with(f"{own[1]}session-")))
    return [name[0] for name in names if name[2] == own[2] and name[0] != path]


def _is_blank(tree: Tree, path: str) -> bool:
    file = _file(tree, path)
    return not Replay(file, in_brief=True).messages and not file.has_unread_content


def _used_at(tree: Tree, path: str, now: int, header: Json | None = None) -> Generated:
    """Return a session file with another date of last use, all its turns, and nothing that does not parse."""
    file, facts = _file(tree, path), {**(header or {}), "lastUpdated": to_iso(now)}
    if path.endswith(".json"):
        return file.with_head(file.head | facts)
    if Replay(file, in_brief=True).is_wiped:
        facts["messages"] = Replay(file).records
    return file.with_changes([], [{"$set": facts}])


@dataclass(frozen=True)
class GeminiSession(Copy):
    """One Gemini CLI session file, with the plans and tool outputs that belong to it."""

    slug: str
    parent: str | None
    projects: ProjectFolders = field(compare=False)
    is_alone: bool = field(default=False, compare=False)
    """It is known to have no namesakes, which saves looking for them."""

    @cached_property
    def file(self) -> RecordFile:
        return _file(self.tree, self.path)

    def state(self, links: Sequence[str]) -> object:
        facts = self.projects.project_of(self.slug), self._is_stranded
        return self._versions([self.path, *self._namesakes]), facts

    def examine(self) -> Chat:
        replay = Replay(self.file, in_brief=True)
        head, tally = self.file.head | replay.head, replay.tally()
        flaw = self._flaw(replay)
        damage = self.file.damage or (f"{self.file.name} {flaw}" if flaw else None)
        chat = self._describe(tally, tally.ids, {"file": damage}, replay.retired)
        heads = (head, *(_head_of(_file(self.tree, path)) for path in self._namesakes))
        dates = [parse_instant(facts.get("lastUpdated")) for facts in heads]
        return replace(
            chat,
            title=as_title(head.get("summary")) or chat.title,
            project=self.projects.project_of(self.slug),
            created=parse_instant(head.get("startTime")) or chat.created,
            parent=self.parent,
            relation="subagent" if self.parent else None,
            listed=_is_header(head) and not self._is_stranded,
            ages_from=None if self._is_stranded else min(filter(None, dates), default=None),
        )

    def messages(self) -> Iterator[Message]:
        replay = Replay(self.file)
        return iter([*replay.messages, *replay.unknown])

    def message_files(self) -> list[RecordFile]:
        return [self.file]

    def tally(self) -> Tally:
        return Replay(self.file, in_brief=True).tally()

    def new_place(self, live: Tree, draft: Draft) -> Self:
        projects = ProjectFolders(live)
        slug = projects.slug_for(self.chat.project, self.projects.successor(self.slug), draft)
        return replace(self._moved_to(slug), tree=live, projects=projects)

    def restore(self, into: Self, job: RestoreJob) -> bool:
        if into._is_stranded:
            into = into._moved_to(into.projects.successor(into.slug))
        mode, draft = self.restore_mode(into, job), job.draft
        into.set_aside_blank_namesakes(draft, job.owner)
        if mode.replaces:
            self._put(self, into, job)
        elif (broken := into._as_document()).is_torn:
            broken.mend(draft, job.owner)  # whatever else is lost follows in the next round
        elif mode is Mode.DIVERGED:
            return False
        elif into.chat.damage and not self.chat.damage:
            self._put(into if into._is_newer_than(self) else self, into, job)
        for path, target in self._targets_in(into.slug, self._own_files()).items():
            draft.bring_back(self.tree, path, job.owner, replace=job.overwrite, to=(into.tree, target))
        if not draft.takes_only_chats and draft.is_vacant(into.tree, f"tmp/{into.slug}"):
            for path, target in self._targets_in(into.slug, self._shared_files()).items():
                draft.bring_back(self.tree, path, None, to=(into.tree, target))
        return True

    def restore_as(self, alias: Alias, beside: Self, job: RestoreJob) -> bool:
        if self.parent:
            return False  # only its parent's records lead to a subagent
        slug, draft = beside.projects.successor(beside.slug), job.draft
        start = self.file.name.rpartition("-")[0] if _SHORT_ID.fullmatch(self.path) else "session"
        path = f"tmp/{slug}/chats/{start}-{alias.id[:8]}.{self.path.rpartition('.')[2]}"
        if beside.id == alias.id:
            if beside._is_log and not self._is_log:
                return False  # the client would go on reading the log
            path = beside._moved_to(slug).path.rpartition(".")[0] + PurePosixPath(self.path).suffix
        replay = Replay(self.file)
        head = self.file.head | replay.head | self._header(alias.id)
        head |= {"summary": alias.title, "lastUpdated": to_iso(draft.now)}
        if self.chat.project:
            beside.projects.mark(slug, self.chat.project, draft, job.owner)
        content = Generated.of_lines([head, *replay.records]) if self._is_log else self.file.with_head(head)
        draft.put(beside.tree, path, content, job.owner)
        return True

    def refill(self, into: Self, job: RestoreJob) -> bool:
        if into.chat.damage:
            return False
        then, now = Replay(self.file), Replay(into.file)
        cut = MessageIds(self.outline.cut_in(into.outline))
        records = refill_by_id(now.records, [r for r in then.records if r["id"] in cut], "id", size_of)
        changes = [record for record, was in zip(records, now.records, strict=True) if record is not was]
        if _has_lost_all(then, now):
            saved_ids = {record["id"] for record in then.records}
            records = [*then.records, *(record for record in records if record["id"] not in saved_ids)]
            changes = [{"$set": {"messages": records}}]
        if changes:
            job.draft.put(into.tree, into.path, into.file.with_changes(records, changes), job.owner)
        return bool(changes)

    def relink(self, mover: Mover, owner: str) -> None:
        project, draft = mover.relocation.project(self.chat.project), mover.draft
        if project is None:
            return
        slug = self.projects.slug_for(project, usual_slug(project), draft)
        is_in_use = self.projects.successor(self.slug) == self.slug
        if not is_in_use and (not self._is_stranded or self._moved_to(slug)._formats):
            return  # the client's later copy stands for it
        copies = [replace(self, path=path) for path in self._formats]
        contents = {copy.path: copy._content_for(copy._moved_to(slug), draft.now) for copy in copies}
        if not mover.move(
            self.tree, self._targets_in(slug, [*contents, *self._own_files()]), owner, contents
        ):
            return
        self.projects.mark(slug, project, draft, owner)
        draft.note("Gemini CLI's chats are marked as used today, or it would delete the older ones.")
        if not (self.file.is_all_readable or self.parent):
            draft.keep_beside(self.tree, self.path, owner)
        if is_in_use:
            for path in self._shared_files():
                mover.move(self.tree, self._targets_in(slug, [path]), None)

    def documents(self) -> list[Document]:
        return [self.file if self.file.is_torn else self._as_document()]

    def blank_namesakes(self) -> list[str]:
        return [path for path in self._namesakes if _is_blank(self.tree, path)]

    def set_aside_blank_namesakes(self, draft: Draft, owner: str) -> None:
        for path in self.blank_namesakes():
            draft.keep_beside(self.tree, path, owner)
            draft.remove(self.tree, path, owner)

    def _flaw(self, replay: Replay) -> str:
        """Return why the client drops turns that can be read, or the whole file, if it does."""
        if self._lacks_header(replay):
            return "lacks its first line"
        if replay.is_wiped:
            return "has a record that blanks the turns before it"
        with self.tree.open(self.path) as stream:  # the older format may have one too
            has_mark = stream.read(3) == jsonl.BOM
        return "starts with a byte order mark" if has_mark else self.file.flaw_of_lines

    def _lacks_header(self, replay: Replay) -> bool:
        """One that was made up from the file's name counts only until a snapshot tells the chat's id."""
        head = self.file.head | replay.head
        return not _is_header(head) or (head["sessionId"] != self.id and _is_made_up(head["sessionId"]))

    def _as_document(self) -> BrokenLog:
        replay = Replay(self.file, in_brief=True)

        def mend(draft: Draft, owner: str | None) -> None:
            header = self._header(self.id) if self._lacks_header(replay) else None
            if not self.file.is_all_readable:
                draft.keep_beside(self.tree, self.path, owner)
            draft.put(self.tree, self.path, _used_at(self.tree, self.path, draft.now, header), owner)

        return BrokenLog(self.tree, self.path, self._flaw(replay) if replay.messages else "", mend)

    def _header(self, chat_id: str) -> Json:
        return {"sessionId": chat_id, "projectHash": project_hash(self.chat.project or "")}

    def _put(self, fullest: Self, into: Self, job: RestoreJob) -> None:
        draft = job.draft
        if self.chat.project:  # first, so that an interruption leaves no chat without its project
            into.projects.mark(into.slug, self.chat.project, draft, job.owner)
        if not job.overwrite:
            into.file.keep_beside(self.file, draft, job.owner)
        if self.parent and fullest is self:
            draft.bring_back(self.tree, self.path, job.owner, replace=True, to=(into.tree, into.path))
            return
        draft.put(into.tree, into.path, _used_at(fullest.tree, fullest.path, draft.now), job.owner)
        for path in into._namesakes:  # an old date in one would have them all deleted
            if not _file(into.tree, path).is_all_readable:
                draft.keep_beside(into.tree, path, job.owner)
            draft.put(into.tree, path, _used_at(into.tree, path, draft.now), job.owner)

    def _is_newer_than(self, saved: Self) -> bool:
        """Say whether this file, which has all saved messages, is newer. A log can also add to a message."""
        if self.outline.messages > saved.outline.messages or self._is_log != saved._is_log:
            return True
        return self._is_log and is_prefix(saved.tree, saved.path, self.tree, self.path)

    def _content_for(self, moved: Self, now: int) -> Generated | None:
        """Return what a relink leaves at the new place, or None if that is the file as it is."""
        if self.parent:
            return None
        is_dated = moved.file.exists and (moved.chat.ages_from or 0) > (self.chat.ages_from or 0)
        if is_dated and self.outline.messages <= moved.outline.messages:
            return Generated.of_file(self.tree, moved.path)  # an interrupted run put it there
        # The clean-up never came to the old folder again, and would take an old chat from the new one.
        return _used_at(self.tree, self.path, now)

    def _moved_to(self, slug: str) -> Self:
        return replace(self, slug=slug, path=self._targets_in(slug, [self.path])[self.path], is_alone=False)

    def _targets_in(self, slug: str, paths: Iterable[str]) -> dict[str, str]:
        """Map each of these paths to the same one in another project's folder."""
        return with_folder(paths, f"tmp/{self.slug}", f"tmp/{slug}")

    @property
    def _is_stranded(self) -> bool:
        """Say whether the chat is only in a folder that the client no longer reads."""
        slug = self.projects.successor(self.slug)
        return slug != self.slug and not self._moved_to(slug)._formats

    @property
    def _formats(self) -> list[str]:
        """Return its files, which are a log, an older document, or both."""
        stem = self.path.rpartition(".")[0]
        return [path for path in (f"{stem}.json", f"{stem}.jsonl") if path in self.tree.files]

    @property
    def _namesakes(self) -> list[str]:
        """Return those that a resume has left, such as the `.json` that a log was made from."""
        return [] if self.is_alone else _namesakes(self.tree, self.path)

    @property
    def _is_log(self) -> bool:
        return self.path.endswith(".jsonl")

    def _own_files(self) -> Iterator[str]:
        for folder in (self.id, f"tool-outputs/session-{self.id}"):
            yield from self.tree.under(f"tmp/{self.slug}/{folder}")

    def _shared_files(self) -> list[str]:
        """Return the saved checkpoints and typed input, which belong to no one chat."""
        return [p for p in self.tree.under(f"tmp/{self.slug}") if p.count("/") == 2 and p.endswith(".json")]


def _has_lost_all(then: Replay, now: Replay) -> bool:
    """Say whether a chat went on after losing every turn. What the client injects has a fixed id."""
    turns = {message.id for message in then.messages if message.role != "system"}
    return bool(now.messages) and turns.isdisjoint(now.retired | {message.id for message in now.messages})


def _file(tree: Tree, path: str) -> RecordFile:
    return RecordFile(tree, path, ids_at("id"), "messages", known_by=_KNOWN_FIELDS, harmless=jsonl.CR)


def _head_of(file: RecordFile) -> Json:
    return Replay(file, in_brief=True).head | file.head


def _is_header(head: Json) -> bool:
    return bool(text_at(head, "sessionId") and text_at(head, "projectHash"))


def _is_made_up(chat_id: str) -> bool:
    return chat_id.startswith("session-")


def _id_in(file: RecordFile) -> str:
    """Read the chat's id from its file, whose name has only the start of it."""
    if file.path.endswith(".json"):
        return text_at(file.member("sessionId"))
    ids = (text_at(record, "sessionId") or text_at(record, "$set", "sessionId") for record in file)
    return next((each for each in ids if each and not _is_made_up(each)), "")
