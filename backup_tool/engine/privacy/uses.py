"""Asks an app what its chats use without naming it by their id: side files, blobs and prompts."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from backup_tool.engine.privacy.checkpoints import turn_mark
from backup_tool.engine.privacy.owners import digest, place_mark, prompt_marks
from backup_tool.engine.privacy.shared_rows import row_mark
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.errors import UnknownSchema, Unreadable
from backup_tool.model.app import App
from backup_tool.model.changes import PutDatabase, PutFile
from backup_tool.model.chat import Chat
from backup_tool.model.message import Message
from backup_tool.model.view import File, View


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

    @staticmethod
    def load(withheld: Withheld, tool: str) -> "Uses":
        """Return what earlier snapshots learnt, as far as it holds under today's rules."""
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            rules, uses = msgspec.msgpack.decode(withheld.left_out.uses(tool), type=tuple[list[str], Uses])
            if set(rules) <= set(withheld.rules):
                return uses if rules == withheld.rules else uses.of_going_only()
        return Uses()

    def save(self, withheld: Withheld, tool: str) -> None:
        withheld.left_out.save(tool, msgspec.msgpack.encode((withheld.rules, self), order="deterministic"))

    def hand_on(self, withheld: Withheld, tool: str) -> None:
        """Save what `erase` has learnt, as the chats that tell it may be gone by the next snapshot."""
        saved = Uses.load(withheld, tool)
        saved.going |= self.going - self.staying
        saved.going_texts |= self.going_texts
        saved.save(withheld, tool)

    def learn(self, app: App, view: View, going: Sequence[Chat], staying: Sequence[Chat]) -> None:
        """Read those chats of a view that have not been read in this version."""
        if new := self._unexamined("going", going):
            self.going.update(_files_of(app, view, new), _rows_of(app, view, new))
            self.going_texts.update(place_mark(chat.project) for chat in new)
            for message in _turns_of(app, view, new):
                self.going_texts.add(turn_mark(message.text))
                if message.role == "user":
                    self.going_texts.update(prompt_marks(message.text))
        if self.going_texts:
            # A remnant may be made from the very entries of a history that are to go.
            whole = self._unexamined("prompts", (chat for chat in staying if not chat.remnant))
            for message in _turns_of(app, view, whole):
                if message.role == "user":
                    self.staying_prompts.update(prompt_marks(message.text))
        if not self.going:
            return
        if new := self._unexamined("rows", staying):
            self.staying.update(_rows_of(app, view, new))
        if new := self._unexamined("files", self._neighbours(going, staying)):
            self.staying.update(_files_of(app, view, new))

    def of_going_only(self) -> "Uses":
        """Return a copy that has forgotten the staying chats, for when one of them has to go too."""
        return Uses(self.going, going_texts=self.going_texts, folders=self.folders)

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


def _rows_of(app: App, view: View, chats: Sequence[Chat]) -> Iterator[int]:
    rows = app.references.shared_rows(view, {chat.id for chat in chats})
    return (row_mark(table, match) for table, match in rows)


def _turns_of(app: App, view: View, chats: Sequence[Chat]) -> Iterator[Message]:
    """Yield the prompts and replies that can be read."""
    for chat in chats:
        with suppress(Unreadable):
            yield from (m for m in app.reader.messages(view, chat) if m.role in ("user", "assistant"))
