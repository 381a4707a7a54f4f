"""Asks an app what its chats use without naming it by their id: side files, blobs and prompts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec

from backup_tool.engine.privacy.checkpoints import turn_mark
from backup_tool.engine.privacy.owners import digest, place_mark, prompt_marks
from backup_tool.engine.privacy.shared_rows import row_mark
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.errors import UnknownSchema, Unreadable
from backup_tool.model.app import App
from backup_tool.model.changes import PutDatabase, PutFile
from backup_tool.model.chat import Chat, Store
from backup_tool.model.message import Message
from backup_tool.model.view import File, View

_ERASED = "erased"
"""The reason of a chat that goes whatever its project."""


@dataclass
class Uses:
    """What the chats that go and those that stay have been seen to use, as digests.

    It only grows. Pass the same one for each view of an app, and no version of a chat is read twice.
    """

    going: set[int] = field(default_factory=set)
    """The files and rows of the chats that go."""
    staying: set[int] = field(default_factory=set)
    going_texts: set[int] = field(default_factory=set)
    """Their prompts, for prompt histories, and their turns, for saved copies of a conversation."""
    examined: set[int] = field(default_factory=set)
    """A digest for each kind of use that has been looked up in each version of a chat."""
    staying_prompts: set[int] = field(default_factory=set)
    folders: set[int] = field(default_factory=set)
    """The folders of the projects that go whole."""
    by_project: dict[str, set[int]] = field(default_factory=dict)
    """The digests of all that goes, by `_reason`, so that one project can be backed up again alone."""
    going_rows: set[int] = field(default_factory=set)
    """The rows among `going`. Unlike a file's path, such a key means the same on every host."""

    @staticmethod
    def load(withheld: Withheld, tool: str) -> "Uses":
        """Return what earlier snapshots learnt, as far as it holds under today's rules."""
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            rules, uses = msgspec.msgpack.decode(withheld.left_out.uses(tool), type=tuple[list[str], Uses])
            if rules == withheld.rules:
                return uses
            if set(rules) < set(withheld.rules):
                return uses.of_going_only()
            return uses.of_still_withheld(withheld, tool)
        return Uses()

    @staticmethod
    def of_erased_rows(withheld: Withheld, tool: str) -> "Uses":
        """Return the rows that erased chats are known to use. A snapshot can have them without their chat."""
        saved = Uses.load(withheld, tool)
        rows = saved.going_rows & saved.by_project.get(_ERASED, set())
        return Uses(set(rows), going_rows=rows)

    def save(self, withheld: Withheld, tool: str) -> None:
        # A later sweep starts from these rows, and its snapshots may not tell that other chats use them.
        saved = replace(self, going_rows=self.going_rows - self.staying)
        withheld.left_out.save(tool, msgspec.msgpack.encode((withheld.rules, saved), order="deterministic"))

    def hand_on(self, withheld: Withheld, tool: str, *, is_of_this_host: bool) -> None:
        """Save what `erase` has learnt, as the chats that tell it are gone by the next snapshot or pull."""
        saved = Uses.load(withheld, tool)
        saved._note_rows(_ERASED, self.going_rows - self.staying)
        if is_of_this_host:
            saved._note_going(_ERASED, self.going - self.staying, self.going_texts)
        saved.save(withheld, tool)

    def learn(
        self,
        app: App,
        view: View,
        going: Sequence[Chat],
        staying: Sequence[Chat],
        projects: Container[str | None] = (),
    ) -> None:
        """Read those chats of a view that have not been read in this version. `projects` go whole."""
        by_reason = defaultdict(list)
        for chat in self._unexamined("going", going):
            by_reason[_reason(chat.project) if chat.project in projects else _ERASED].append(chat)
        for reason, new in by_reason.items():
            self._note_rows(reason, set(_rows_of(app, view, {chat.id for chat in new})))
            self._note_going(reason, _files_of(app, view, new), set(_texts_of(app, view, new)))
        if self.going_texts:
            # A remnant may be made from the very entries of a history that are to go.
            whole = self._unexamined("prompts", (chat for chat in staying if not chat.remnant))
            for message in _turns_of(app, view, whole):
                if message.role == "user":
                    self.staying_prompts.update(prompt_marks(message.text))
        if not (self.going or self.folders):
            return
        if new := self._unexamined("rows", staying):
            self.staying.update(_rows_of(app, view, {chat.id for chat in new}))
        if self.going and (new := self._unexamined("files", self._neighbours(going, staying))):
            self.staying.update(_files_of(app, view, new))

    def learn_unlisted(self, app: App, view: View, erased_ids: set[str]) -> None:
        """Note the rows that some erased chats use, of which the view lists none."""
        with suppress(Unreadable):
            self._note_rows(_ERASED, set(_rows_of(app, view, erased_ids)))

    def note_folder(self, folder: Store, project: str | None) -> None:
        self.folders.add(digest(*folder))
        self.by_project.setdefault(_reason(project), set()).add(digest(*folder))

    def of_going_only(self) -> "Uses":
        """Return a copy that has forgotten the staying chats, for when one of them has to go too."""
        return replace(self, staying=set(), examined=set(), staying_prompts=set())

    def of_still_withheld(self, withheld: Withheld, tool: str, less: Iterable[str | None] = ()) -> "Uses":
        """Work like `of_going_only`, but forget the projects in `less`, and those no longer ignored."""
        projects = {chat.project for chat in withheld.left_out.chats(tool).values()}.difference(less)
        reasons = {_reason(project) for project in projects if project in withheld.projects}
        if withheld.exclusions:
            reasons.add(_ERASED)
        kept = {reason: marks for reason, marks in self.by_project.items() if reason in reasons}
        marks = set[int]().union(*kept.values())
        texts, folders, rows = self.going_texts & marks, self.folders & marks, self.going_rows & marks
        return Uses(self.going & marks, going_texts=texts, folders=folders, by_project=kept, going_rows=rows)

    def _note_rows(self, reason: str, rows: set[int]) -> None:
        self.going_rows |= rows
        self._note_going(reason, rows, set())

    def _note_going(self, reason: str, stores: set[int], texts: set[int]) -> None:
        self.going |= stores
        self.going_texts |= texts
        self.by_project.setdefault(reason, set()).update(stores, texts)

    def _neighbours(self, going: Sequence[Chat], staying: Sequence[Chat]) -> list[Chat]:
        """Return the chats that could share a file with those that go, or that went from the disk.

        They are those of the same projects, forks, and one from each root for what every chat there needs.
        """
        ids, parents = {chat.id for chat in going}, {chat.parent for chat in going}
        near = [
            chat
            for chat in staying
            if place_mark(chat.project) in self.going_texts or chat.parent in ids or chat.id in parents
        ]
        return [*near, *{chat.store.root: chat for chat in staying if not chat.remnant}.values()]

    def _unexamined(self, kind: str, chats: Iterable[Chat]) -> list[Chat]:
        """Return the chats that have changed. One without a fingerprint may have, so it is among them."""
        marked = {digest(kind, c.id, *c.store, c.fingerprint): c for c in chats}
        new = [chat for mark, chat in marked.items() if mark not in self.examined or not chat.fingerprint]
        self.examined.update(marked)
        return new


def _reason(project: str | None) -> str:
    return f"{place_mark(project):x}"


def _texts_of(app: App, view: View, chats: Sequence[Chat]) -> Iterator[int]:
    yield from (place_mark(chat.project) for chat in chats)
    for message in _turns_of(app, view, chats):
        yield turn_mark(message.text)
        if message.role == "user":
            yield from prompt_marks(message.text)


def _files_of(app: App, view: View, chats: Sequence[Chat]) -> set[int]:
    try:
        changes = list(restore_into_empty_home(app, view, chats, 0).finish())
    except (UnknownSchema, Unreadable):  # one chat's trouble must not hide the others' files
        if len(chats) == 1:
            return set()
        half = len(chats) // 2
        return _files_of(app, view, chats[:half]) | _files_of(app, view, chats[half:])
    # A list is not among them: it is made anew, with just the restored entries.
    copies = (c for c in changes if isinstance(c, PutFile | PutDatabase) and isinstance(c.content, File))
    return {digest(*change.store) for change in copies if change.owner}


def _rows_of(app: App, view: View, chat_ids: set[str]) -> Iterator[int]:
    return (row_mark(table, match) for table, match in app.references.shared_rows(view, chat_ids))


def _turns_of(app: App, view: View, chats: Sequence[Chat]) -> Iterator[Message]:
    """Yield the prompts and replies that can be read."""
    for chat in chats:
        with suppress(Unreadable):
            yield from (m for m in app.reader.messages(view, chat) if m.role in ("user", "assistant"))
