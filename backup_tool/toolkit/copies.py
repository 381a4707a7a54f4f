"""A reader for apps that keep a chat in files, perhaps in two editors, two projects or two formats at once.

All copies with one id are one chat, which has every message that any of them has. So a chat that the app
copied or converted is not lost when the original goes, and a copy that went its own way is.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading, make_fingerprint
from backup_tool.model.chat import Alias, Chat, copy_id
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Document
from backup_tool.model.message import Message, Spending, Tally
from backup_tool.model.mover import Mover
from backup_tool.model.outline import Mode, Outline, OutlineRef
from backup_tool.model.view import Tree, View, once_per_view
from backup_tool.toolkit.record_file import RecordFile


@dataclass(frozen=True)
class Copy(ABC):
    """What one place holds of a chat. An app has a subclass for each of its formats."""

    tree: Tree
    path: str
    """The file with its messages, which may be missing."""
    id: str
    has_one_place: ClassVar[bool] = False
    """If so, the app never doubles a chat, and one that is elsewhere now has moved, whatever it holds."""

    @property
    def place(self) -> str:
        return f"{self.tree.root.key}/{self.path}"

    @property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    @cached_property
    def chat(self) -> Chat:
        """Return the result of `examine`, which may raise `Unreadable`."""
        return self.examine()

    @cached_property
    def outline(self) -> Outline:
        return self.chat.outline.load()

    def spending(self) -> Spending:
        return Spending()

    def tally(self) -> Tally:
        """Return the tally whose sizes `examine` puts in the outline."""
        return Tally.of(self.messages())

    def links(self) -> Iterable[str]:
        """Return the names that only its content gives, and that `state` needs to find its other files."""
        return ()

    @abstractmethod
    def state(self, links: Sequence[str]) -> object:
        """Return a JSON value that changes whenever `examine` might, without parsing the chat."""

    @abstractmethod
    def examine(self) -> Chat: ...

    @abstractmethod
    def messages(self) -> Iterator[Message]: ...

    @abstractmethod
    def restore(self, into: Self, job: "RestoreJob") -> bool:
        """Plan to make `into` whole and listed. Return False if the two have diverged."""

    def restore_as(self, alias: Alias, beside: Self, job: "RestoreJob") -> bool:
        """Plan this saved copy as another chat next to `beside`, over any chat that has that id.

        The file with its messages comes last, as that makes it a chat. Return False if it cannot be done.
        """
        return False

    def new_place(self, live: Tree, draft: Draft) -> Self:
        """Return where a saved copy belongs if the disk has none. Override this if folders get renamed."""
        return replace(self, tree=live)

    def restore_mode(self, live: Self, job: "RestoreJob") -> Mode:
        """Compare this saved copy with the one on disk, for a file that is only ever put back whole."""
        if live.path not in live.tree.files:
            return Mode.REPLACE
        if job.overwrite:
            return Mode.OVERWRITE
        ours, theirs = self.outline, live.outline
        # A file retires a message only by a record of the user's rewind.
        is_rewound = ours.messages <= theirs.messages | theirs.retired or self.was_dropped_by(live)
        return Mode.between(ours, theirs, is_rewound=is_rewound)

    def message_files(self) -> Sequence[RecordFile]:
        """Return the files that hold its messages, in an order that is the same for every version."""
        return ()

    def refill(self, into: Self, job: "RestoreJob") -> bool:
        """Plan to put back the text that was blanked or cut in `into`, and say whether there is any."""
        pairs = zip(self.message_files(), into.message_files(), strict=False)
        planned = [saved.refill(live, job.draft, job.owner) for saved, live in pairs]
        return any(planned)

    def was_dropped_by(self, live: Self) -> bool:
        """Say whether the user has since gone back to before some of these messages."""
        ours, theirs = self.outline.messages, live.outline.messages
        return live.chat.was_rewound_since(self.chat) and bool(ours & theirs) and not ours <= theirs

    def relink(self, mover: Mover, owner: str) -> None:
        """Plan its part of `Relinker.plan`."""
        if mover.relocation.project(self.chat.project):
            mover.draft.decide(owner, "unavailable", "chatbak cannot relink a chat in this format")

    def documents(self) -> Iterable[Document]:
        """Return the JSON files that it needs, its list included."""
        return ()

    def _versions(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: self.tree.files[path].mark for path in paths if path in self.tree.files}

    def _describe(
        self, tally: Tally, ids: Iterable[str], parts: Mapping[str, str | None], retired: Iterable[str] = ()
    ) -> Chat:
        """Return a chat with the facts that every format has. `parts` gives each piece's damage, if any."""
        sound = [f"{self.place}:{name}" for name, damage in parts.items() if not damage]
        broken = {f"{self.place}:{name}": damage for name, damage in parts.items() if damage}
        return replace(
            self.tree.chat(self.path, self.id, tally, Outline.of(ids, retired, sound, broken, tally=tally)),
            place=self.place,
            damage=next(iter(broken.values()), None),
            has_unread_content=any(file.has_unread_content for file in self.message_files()),
        )


@dataclass(frozen=True)
class RestoreJob:
    """The restore of one chat, with the steps that most formats need."""

    draft: Draft
    saved: View
    chat: Chat
    """The saved chat, with all of its copies joined."""
    overwrite: bool
    alias: Alias | None = None
    """What the chat is written as, if not as itself."""
    is_from_elsewhere: bool = False

    @property
    def owner(self) -> str:
        return self.alias.id if self.alias else self.chat.id

    def give_up(self, reason: str) -> None:
        self.draft.decide(self.owner, "unavailable", reason)

    def bring_back_records(self, saved: RecordFile, live: RecordFile) -> bool:
        """Restore a file of messages. Return False, with nothing planned, if the two have diverged."""
        return saved.restore(live, self.draft, self.owner, overwrite=self.overwrite)

    def bring_back(self, tree: Tree, paths: Iterable[str], folder: str, into: Copy) -> None:
        """Restore files that hold no messages, from below `folder` to the same names in `into`'s folder."""
        for path in paths:
            target = into.folder + path.removeprefix(folder)
            if into.tree.knows(target):
                self.draft.bring_back(tree, path, self.owner, replace=self.overwrite, to=(into.tree, target))

    def bring_back_object(self, tree: Tree, path: str, live: Tree, target: str) -> None:
        """Restore a small JSON file if the one on disk is missing or does not parse."""
        if tree.json_object(path) and (self.overwrite or not live.json_object(target)):
            self.draft.bring_back(tree, path, self.owner, replace=True, to=(live, target))


class CopyReader(ChatReader):
    """Reads chats by joining their copies, and routes a restore or a relink to each copy."""

    lists_each_copy: ClassVar[bool] = False
    """Each place has a list of its own, so a chat is unlisted if any of its copies is."""

    @abstractmethod
    def copies(self, tree: Tree) -> Iterable[Copy]:
        """Find a tree's copies, without parsing any chat."""

    def copies_in(self, view: View) -> Iterable[Copy]:
        """Find all copies. Override this if those of one root need to know of another root."""
        return (copy for tree in view for copy in self.copies(tree))

    def same_chat(self, chat_id: str) -> str:
        """Return what all the ids of one chat have in common."""
        return chat_id

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        known = {self.same_chat(chat_id): chat for chat_id, chat in reading.known.items()}
        groups, by_store = self._grouped(view), {chat.store: key for key, chat in known.items()}
        for key, copies in groups.items():
            earlier = known.get(key)
            if earlier and reading.unchanged(earlier.id, _fingerprint(copies, reading.links(earlier.id))):
                chat = earlier
            elif readable := _with_content(copies):
                links = [link for copy in readable for link in copy.links()]
                chat_id = earlier.id if earlier else min((copy.id for copy in readable), key=len)
                chat = replace(_join(readable), id=chat_id, fingerprint=_fingerprint(copies, links))
                if not chat.messages and (owner := by_store.get(chat.store)) and owner not in groups:
                    chat = replace(chat, id=known[owner].id)  # its file no longer tells
                if self.lists_each_copy and any(copy.chat.listed is False for copy in readable):
                    chat = replace(chat, listed=False)
            else:
                reading.not_understood += _with_unread_content(copies)
                copies.clear()
                continue
            if not chat.messages:
                for copy in copies:
                    if copy.path in copy.tree.files and copy.tree.files[copy.path].size:
                        reading.not_understood.append(str(copy.tree.root.path / copy.path))
            copies.clear()  # with all that they have read
            yield chat

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        copies = self._copies_of(view, chat)
        return _messages(copies if len(copies) == 1 else _distinct(_with_content(copies)))

    def tally(self, view: View, chat: Chat) -> Tally:
        total = Tally()
        for tally in (copy.tally() for copy in self._copies_of(view, chat)):
            total.sizes |= {name: max(size, total.sizes.get(name, 0)) for name, size in tally.sizes.items()}
            total.slots |= tally.slots
        return total

    def spending(self, view: View, chat: Chat) -> Spending:
        recorded = (copy.spending() for copy in self._copies_of(view, chat))
        return max(recorded, key=lambda spending: spending.output_tokens, default=Spending())

    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        then, now = self._grouped(saved), self._grouped(draft.live)
        earlier_copies = {want.saved.id: now.get(copy_id(want.saved), []) for want in wanted}
        for want in wanted:
            key = self.same_chat(want.saved.id)
            job = RestoreJob(
                draft, saved, want.saved, want.mode is Mode.OVERWRITE, None, want.is_from_elsewhere
            )
            originals, present = _with_content(then.pop(key, [])), now.pop(key, [])
            try:
                if want.alias:
                    if not _restore_as(want.alias, originals, now.get(want.alias.id) or present, job):
                        draft.conflict(job.owner)
                elif [copy for copy in originals if not _restore(copy, present, job)]:
                    _restore_beside(originals, present, earlier_copies[want.saved.id], job)
            except Unreadable as error:
                job.give_up(error.message)

    def plan_relink(self, chats: Sequence[Chat], mover: Mover) -> None:
        groups = self._grouped(mover.draft.live)
        for chat in chats:
            for copy in _with_content(groups.pop(self.same_chat(chat.id), [])):
                copy.relink(mover, chat.id)

    def documents(self, view: View, chats: Sequence[Chat]) -> Iterator[tuple[Chat, Document]]:
        if not chats:
            return
        groups = self._grouped(view)
        for chat in chats:
            for copy in groups[self.same_chat(chat.id)]:
                yield from ((chat, file) for file in copy.documents())

    def _copies_of(self, view: View, chat: Chat) -> list[Copy]:
        """Return new objects for a chat's copies, so that what they read is not kept."""
        return [replace(copy) for copy in once_per_view(view, self._grouped)[self.same_chat(chat.id)]]

    def _grouped(self, view: View) -> defaultdict[str, list[Copy]]:
        groups = defaultdict(list)
        for copy in self.copies_in(view):
            if copy.path in copy.tree.files or copy.tree.knows(copy.path):
                groups[self.same_chat(copy.id)].append(copy)
        return groups


def _fingerprint(copies: Sequence[Copy], links: Sequence[str]) -> str:
    return make_fingerprint([(copy.place, copy.state(links)) for copy in copies], links)


def _with_content(copies: Iterable[Copy]) -> list[Copy]:
    """Leave out empty drafts and shells, and the copies that cannot be read."""
    found = []
    for copy in copies:
        with suppress(Unreadable):
            if copy.chat.messages or copy.chat.damage:
                found.append(copy)
    return found


def _with_unread_content(copies: Iterable[Copy]) -> Iterator[str]:
    for copy in copies:
        with suppress(Unreadable):
            if copy.chat.has_unread_content:
                yield str(copy.tree.root.path / copy.path)


def _distinct(copies: Sequence[Copy]) -> list[Copy]:
    """Return the copies whose messages no other one has all of, in the order of their last use."""
    kept: list[Copy] = []
    for copy in sorted(copies, key=_fullest_first):
        if not any(copy.outline.messages <= other.outline.messages for other in kept):
            kept.append(copy)
    return sorted(kept, key=lambda copy: copy.chat.updated or 0)


def _fullest_first(copy: Copy) -> tuple[int, bool, bool, int]:
    outline, chat = copy.outline, copy.chat
    return -len(outline.messages), bool(chat.damage), not chat.listed, -sum(outline.sizes.values())


def _messages(copies: Sequence[Copy]) -> Iterator[Message]:
    shown: set[str] = set()
    for copy in copies:
        earlier = frozenset(shown)
        for message in copy.messages():
            shown.add(message.id)
            if message.id not in earlier:
                yield message


def _join(copies: Sequence[Copy]) -> Chat:
    distinct = _distinct(copies)
    chat = distinct[-1].chat
    if len(distinct) > 1:
        tally = Tally.of(_messages(distinct))
        chat = replace(chat, prompts=tally.prompts, messages=len(tally.ids), created=distinct[0].chat.created)
        if any(copy.chat.listed is False for copy in distinct):
            chat = replace(chat, listed=False)
    sizes: dict[int, int] = {}
    for message, size in (item for copy in copies for item in copy.outline.sizes.items()):
        sizes[message] = max(size, sizes.get(message, 0))
    outline = Outline(
        messages=frozenset().union(*(copy.outline.messages for copy in copies)),
        retired=frozenset().union(*(copy.outline.retired for copy in copies)),
        parts=frozenset().union(*(copy.outline.parts for copy in copies)),
        missing=frozenset().union(*(copy.outline.missing for copy in copies)),
        sizes=sizes,
        slots={message: slot for copy in copies for message, slot in copy.outline.slots.items()},
    )
    has_unread = any(copy.chat.has_unread_content for copy in copies)
    damage = next((copy.chat.damage for copy in copies if copy.chat.damage), None)
    return replace(chat, outline=OutlineRef.to(outline), damage=damage, has_unread_content=has_unread)


def _restore(saved: Copy, present: Sequence[Copy], job: RestoreJob) -> bool:
    """Plan to put a saved copy back. Return False if it has diverged from the one on disk."""
    try:
        into = _destination(saved, present, job)
        return not into or _refill(saved, into, job) or saved.restore(into, job)
    except Unreadable as error:
        job.give_up(error.message)
        return True


def _restore_beside(
    originals: Sequence[Copy], present: Sequence[Copy], earlier: Sequence[Copy], job: RestoreJob
) -> None:
    """Plan a chat that has diverged as a second chat. `earlier` is what is on disk under that one's id."""
    alias = Alias.for_copy(job.chat)
    if not any(copy.path in copy.tree.files for copy in earlier):
        if _restore_as(alias, originals, present, job):
            job.draft.copied(job.owner, alias.id)
        else:
            job.draft.conflict(job.owner)
        return
    held = (any(copy.outline.holds(saved.outline) for copy in earlier) for saved in _distinct(originals))
    job.draft.copied_before(job.owner, alias.id, is_whole=all(held))


def _restore_as(alias: Alias, originals: Sequence[Copy], present: Sequence[Copy], job: RestoreJob) -> bool:
    job = replace(job, overwrite=True, alias=alias)
    pairs = [(saved, _destination(saved, present, job)) for saved in _distinct(originals)]
    return all(beside and saved.restore_as(alias, beside, job) for saved, beside in pairs)


def _refill(saved: Copy, into: Copy, job: RestoreJob) -> bool:
    """Plan to put back lost text, if there is any. Whatever else is lost follows in the next round."""
    if job.overwrite or into.path not in into.tree.files or into.outline.holds(saved.outline):
        return False
    return saved.refill(into, job)


def _destination(saved: Copy, present: Sequence[Copy], job: RestoreJob) -> Copy | None:
    """Return a saved copy's place on disk, or None if the app converted it or the place is out of reach."""
    own = replace(saved, tree=job.draft.counterpart(saved.tree))
    if here := next((copy for copy in present if copy.place == own.place), None):
        return here
    if saved.has_one_place and present:
        return present[0]
    holders = [copy for copy in _with_content(present) if saved.outline.messages <= copy.outline.messages]
    if holders and not job.overwrite:
        return next((copy for copy in holders if type(copy) is type(saved)), None)
    if job.is_from_elsewhere and (alike := [c for c in _with_content(present) if type(c) is type(saved)]):
        return min(alike, key=_fullest_first)  # each machine files it under a folder of its own
    own = saved.new_place(own.tree, job.draft)
    if not own.tree.knows(own.path):
        job.give_up(f"its place, {own.place}, cannot be reached here; see --to")
        return None
    return own
