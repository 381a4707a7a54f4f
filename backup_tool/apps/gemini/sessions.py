"""One session file: `tmp/<slug>/chats/session-*.jsonl`, an older `.json`, or a subagent's."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from backup_tool.apps import jsonl
from backup_tool.apps.changes import Generated
from backup_tool.apps.chat import Chat, Message, Tally, as_title
from backup_tool.apps.copies import Copy, Job
from backup_tool.apps.draft import Draft, Mode
from backup_tool.apps.fields import text_at
from backup_tool.apps.gemini.projects import Projects, usual_slug
from backup_tool.apps.gemini.replay import Replay
from backup_tool.apps.mover import Mover, with_folder
from backup_tool.apps.record_file import RecordFile, ids_at
from backup_tool.apps.view import Tree
from backup_tool.errors import Unreadable
from backup_tool.system import jsontext
from backup_tool.system.times import parse_instant, to_iso

_PATH = re.compile(r"tmp/(?P<slug>[^/]+)/chats/(?:(?P<parent>[^/]+)/|(?=session-))(?P<name>[^/]+)\.jsonl?")


def find(tree: Tree) -> Iterator["Session"]:
    projects = Projects(tree)
    for match in filter(None, map(_PATH.fullmatch, tree.files)):
        with suppress(Unreadable):
            chat_id = match["name"] if match["parent"] else _id_in(_file(tree, match[0])) or match["name"]
            yield Session(tree, match[0], chat_id, match["slug"], match["parent"], projects)


def is_swept(path: str) -> bool:
    """Whether the client's clean-up goes by the date in this file."""
    match = _PATH.fullmatch(path)
    return bool(match and not match["parent"])


def used_at(tree: Tree, path: str, now: int) -> Generated:
    """A session file with another date of last use, and without what does not parse."""
    date = {"lastUpdated": to_iso(now)}
    if path.endswith(".json"):
        file = _file(tree, path)
        return file.with_head(file.head | date)

    def lines() -> Iterator[bytes]:
        with tree.open(path) as stream:  # the client would glue its next record to a torn last line
            yield from (line.removesuffix(b"\n") + b"\n" for line in jsonl.lines(stream) if _is_sound(line))
        yield jsontext.dumps({"$set": date}) + b"\n"

    return Generated.streamed(lines)


@dataclass(frozen=True)
class Session(Copy):
    slug: str
    parent: str | None
    projects: Projects = field(compare=False)

    @cached_property
    def file(self) -> RecordFile:
        return _file(self.tree, self.path)

    def state(self, links: Sequence[str]) -> object:
        return self._versions([self.path, self._older_twin]), self.projects.project_of(self.slug)

    def examine(self) -> Chat:
        replay = Replay(self.file, in_brief=True)
        head, tally = self.file.head | replay.head, Tally.of(replay.messages)
        has_header = bool(text_at(head, "sessionId"))
        damage = self.file.damage or (None if has_header else f"{self.file.name} lacks its first line")
        chat = self._describe(tally, tally.ids, {"file": damage}, replay.retired)
        twin = _file(self.tree, self._older_twin).head if self._older_twin in self.tree.files else {}
        dates = [parse_instant(facts.get("lastUpdated")) for facts in (head, twin)]
        return replace(
            chat,
            title=as_title(head.get("summary")) or chat.title,
            project=self.projects.project_of(self.slug),
            created=parse_instant(head.get("startTime")) or chat.created,
            parent=self.parent,
            relation="subagent" if self.parent else None,
            listed=has_header,
            ages_from=min(filter(None, dates), default=None),
        )

    def messages(self) -> Iterator[Message]:
        return iter(Replay(self.file).messages)

    def new_place(self, live: Tree, draft: Draft) -> Self:
        projects = Projects(live)
        slug = projects.slug_for(self.chat.project, self.slug, draft)
        path = f"tmp/{slug}/{self.path.removeprefix(f'tmp/{self.slug}/')}"
        return replace(self, tree=live, path=path, slug=slug, projects=projects)

    def restore(self, into: Self, job: Job) -> bool:
        mode, draft = self.stands_to(into, job), job.draft
        if mode is Mode.DIVERGED:
            return False
        if mode.replaces or (into.chat.damage and not self.chat.damage):
            went_on = not mode.replaces and into.outline.messages > self.outline.messages
            self._put(into if went_on else self, into, job)
        if self.chat.project and draft.planned(into.tree, into.path):
            into.projects.mark(into.slug, self.chat.project, draft, job.owner)
        shared = () if into.tree.under(f"tmp/{into.slug}") else self._shared_files()
        for path in (*self._own_files(), *shared):
            target = f"tmp/{into.slug}/{path.removeprefix(f'tmp/{self.slug}/')}"
            draft.bring_back(self.tree, path, job.owner, replace=job.overwrite, to=(into.tree, target))
        return True

    def relink(self, mover: Mover, owner: str) -> None:
        project, draft = mover.relocation.project(self.chat.project), mover.draft
        if project is None:
            return
        slug = self.projects.slug_for(project, usual_slug(project), draft)
        old, new = f"tmp/{self.slug}", f"tmp/{slug}"
        files = [path for path in (self.path, self._older_twin) if path in self.tree.files]
        # The clean-up never came to the old folder again, and would take an old chat from the new one.
        dated = {path: used_at(self.tree, path, draft.now) for path in files if is_swept(path)}
        if mover.move(self.tree, with_folder([*files, *self._own_files()], old, new), owner, dated):
            self.projects.mark(slug, project, draft, owner)
            draft.note("Gemini CLI's chats are marked as used today, or it would delete the older ones.")
            for path in self._shared_files():
                mover.move(self.tree, with_folder([path], old, new), None)

    def documents(self) -> list[RecordFile]:
        return [self.file]

    def _put(self, fullest: Self, into: Self, job: Job) -> None:
        draft = job.draft
        if not job.overwrite:
            into.file.keep_beside(self.file, draft, job.owner)
        if self.parent and fullest is self:
            draft.bring_back(self.tree, self.path, job.owner, replace=True, to=(into.tree, into.path))
            return
        draft.put(into.tree, into.path, used_at(fullest.tree, fullest.path, draft.now), job.owner)
        if (twin := into._older_twin) in into.tree.files:
            draft.put(into.tree, twin, used_at(into.tree, twin, draft.now), job.owner)

    @property
    def _older_twin(self) -> str:
        """Resuming a `.json` leaves it beside the new log, and when it expires the client deletes both."""
        return self.path.removesuffix("l") if self.path.endswith(".jsonl") else ""

    def _own_files(self) -> Iterator[str]:
        top = f"tmp/{self.slug}"
        yield from self.tree.under(f"{top}/{self.id}")
        yield from self.tree.under(f"{top}/tool-outputs/session-{self.id}")

    def _shared_files(self) -> list[str]:
        """Saved checkpoints and typed input, which belong to no one chat."""
        return [p for p in self.tree.under(f"tmp/{self.slug}") if p.count("/") == 2 and p.endswith(".json")]


def _file(tree: Tree, path: str) -> RecordFile:
    return RecordFile(tree, path, ids_at("id"), "messages")


def _id_in(file: RecordFile) -> str:
    """The file's name has only the start of it."""
    if file.path.endswith(".json"):
        return text_at(file.member("sessionId"))
    ids = (text_at(record, "sessionId") or text_at(record, "$set", "sessionId") for record in file)
    return next(filter(None, ids), "")


def _is_sound(line: bytes) -> bool:
    return jsontext.parse_object(line) is not None
