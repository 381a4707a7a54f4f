"""What chatbak needs to know about an AI tool: an `App`, and the parts that one is made of.

Every command loads every `App`, to look for its files. Only one that opens those loads its `ChatFormat`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from xxhash import xxh3_64_hexdigest

from backup_tool.model.chat import Chat, Store
from backup_tool.model.message import Message, Spending, Tally
from backup_tool.model.outline import Mode
from backup_tool.model.stores import AllowList, Root
from backup_tool.model.view import File, Tree, View
from backup_tool.sqlite.rows import Row
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process

if TYPE_CHECKING:
    from backup_tool.model.changes import Change, Generated
    from backup_tool.model.draft import Draft, Wanted
    from backup_tool.model.findings import Document, Finding, Repair, Trace
    from backup_tool.model.mover import Mover
    from backup_tool.model.new_chat import NewChat

Batches = Iterable[tuple[View, Sequence["Wanted"]]]
"""The chats to restore, grouped with the snapshot that they come from."""


@dataclass
class Reading:
    """The inputs and side results of one pass over a view's chats."""

    known: Mapping[str, Chat] = field(default_factory=dict)
    """The last catalogue, by id. A reader hands these back for chats that have not changed."""
    thorough: bool = False
    """Time may be spent in proportion to a database's size, as when it has just been copied."""
    vouched_for: Container[str] = ()
    """The ids of known chats that seem untouched or are of no interest. They may be handed back unread."""
    not_understood: list[str] = field(default_factory=list)
    """The stores that have content which no chat accounts for, whether or not other chats in them read."""

    def unchanged(self, chat_id: str, fingerprint: str, store: Store | None = None) -> Chat | None:
        """Return the known chat if it has this fingerprint, and is still in `store` if that is given."""
        chat = self.known.get(chat_id)
        if chat and chat.fingerprint == fingerprint and store in (None, chat.store):
            return chat
        return None

    def links(self, chat_id: str) -> list[str]:
        """Return the links that `make_fingerprint` was given when this chat was last read."""
        chat = self.known.get(chat_id)
        return chat.fingerprint.split()[1:] if chat else []


def make_fingerprint(state: object, links: Iterable[str] = ()) -> str:
    """Return a fingerprint of a JSON value that changes with a chat, such as the marks of its files.

    `links` are names without spaces that only the chat's content gives, and that lead to more of its files.
    """
    return " ".join([xxh3_64_hexdigest(jsontext.dumps(state)), *links])


class ChatReader(ABC):
    """Reads one app's chats from a view, which is the live disk or a snapshot."""

    records_rewinds: ClassVar[bool] = True
    """Whether the format tells a return to the very start of a chat from the loss of all its messages."""

    @abstractmethod
    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        """Yield every chat in the view. If an id comes twice, the engine keeps the fuller chat."""

    @abstractmethod
    def messages(self, view: View, chat: Chat) -> Iterator[Message]: ...

    def tally(self, view: View, chat: Chat) -> Tally:
        """Read the sizes that `chats` puts in an outline, for a snapshot that was taken without them."""
        return Tally.of(message for message in self.messages(view, chat) if message.id)

    def spending(self, view: View, chat: Chat) -> Spending:
        return Spending()


def _nothing(*_: object) -> tuple[()]:
    return ()


def _never(*_: object) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class Program:
    """The running app: which processes are its own, when they must end, and how a user starts it."""

    is_own: Callable[[Process], bool] = _never
    using_root: Callable[[Root, Sequence[Process]], Iterable[Process]] = _nothing
    """Picks, from all running processes, others that use a root, such as those that its lock files name."""
    in_the_way: Callable[[Sequence[Change], Sequence[Process], Sequence[Process]], Iterable[Process]] = (
        lambda _changes, own, _running: own
    )
    """Given changes, the app's processes and all running ones, returns those that must end first."""
    how_to_close: Callable[[Sequence[Process]], str] | None = None
    """Tells the user how to end these processes, if "Quit APP completely" does not."""
    holds_chats_in_memory: bool = True
    """If so, the user is asked before a snapshot of the open app."""
    resume_command: Callable[[Chat], Sequence[str]] = _nothing
    """Returns the command that continues a chat when run in its project's folder. It is empty if none."""


@dataclass(frozen=True)
class Relinker:
    """Files an app's chats under their project's new folder, after a move or a restore into another home."""

    plan: Callable[[Sequence[Chat], Mover], None]
    """Plans the changes for those of the chats whose project has moved, as `Mover.relocation` tells.

    It changes only what the app files a chat by, never what was said in it, and gives each change the chat
    as its owner. Afterwards `Chat.project` must be the new folder, and a second call must plan nothing.
    """
    was_in: Callable[[Chat, str, Machine], bool] = _never
    """Says whether the app's own records prove that a folder is the chat's project, moved."""


@dataclass(frozen=True)
class Setting:
    """A value in a JSON file of settings, which is named relative to one of the app's roots."""

    file: str
    keys: tuple[str, ...]
    value: bool | int
    allows_comments: bool = False


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    """How an app deletes old chats by itself, and how a restore keeps it from deleting them again."""

    restore_note: str
    """It is shown with every plan that writes to the app."""
    age_limit_days: Callable[[Root], int | None] = lambda _root: None
    """Returns the limit as the app is set up now. It counts from `Chat.ages_from`."""
    advice: str = ""
    """How to make the app keep chats for longer."""
    off_switch: Setting | None = None
    """The setting with which `setup` lifts the age limit."""
    goes_by_file_age: bool = False
    """If so, restored files are dated now."""


@dataclass(frozen=True, kw_only=True)
class DoctorChecks:
    """What `doctor` can only learn from the app.

    It needs none of this to find `unlisted` chats (from `Chat.listed`), `expiring` ones (`Cleanup`),
    `project-moved` (`Chat.project`), `transcript-only` (`Chat.remnant`), `corrupt` databases, and
    `set-aside` ones (`Database.spare_of`).
    """

    findings: Callable[[View, Sequence[Chat], Machine], Iterable[Finding]] = _nothing
    """Returns any other problems. It must be quick, and silent about what is normal."""
    documents: Callable[[View, Sequence[Chat]], Iterable[tuple[Chat, Document]]] = _nothing
    """Returns the JSON files, lists included, that these damaged or unlisted chats need. Some may be torn."""
    traces: Callable[[View, Container[str]], Iterable[Trace]] = _nothing
    """Returns the chats, other than those with these ids, that a prompt history or a list still names."""
    relist: Repair | None = None
    """Replaces what `App.plan_relist` does. For a chat that it leaves out, it gives the draft a verdict."""
    unlisted_advice: str = ""
    """What to do about unlisted chats, if only the app itself can list them."""


@dataclass(frozen=True, kw_only=True)
class References:
    """What an app's stores refer to outside a single chat, which restore, undo and erase must respect."""

    shared_rows: Callable[[View, Collection[str]], Iterable[tuple[str, Row]]] = _nothing
    """Returns (table, match) for each row that the chats with these ids use but do not own."""
    files_named_by: Callable[[View, Collection[Store]], Iterable[Store]] = _nothing
    """Returns the files that must not be removed while these files, if they are lists, stay as they are."""
    projects: Callable[[View], Iterable[str]] = _nothing
    """Returns projects that have text in the stores, although they may not have a chat yet."""
    names_own_folder: Callable[[Tree], bool] = _never
    """Says whether a tree's files name their own folder, so that unchanged they do harm in another one."""


@dataclass(frozen=True)
class Hook:
    """An entry to add to the list at `hooks.<event>`, for each event, in a JSON file of settings."""

    settings: Path
    events: tuple[str, ...]
    entry: Json
    defaults: Json = field(default_factory=dict)
    """What else the file must have."""
    disabled_by: str | None = None
    """The setting in that file which, if true, keeps all hooks from running."""


@dataclass(frozen=True, kw_only=True)
class ChatFormat:
    """The code that reads an app's chats, and plans the changes that put them back."""

    reader: ChatReader
    plan_restore: Callable[[Batches, Draft], None]
    """Adds the changes that put chats back. Most apps make it with `each_snapshot`."""
    plan_new_chat: Callable[[NewChat, Draft], Chat] | None = None
    """Adds the changes that make a new chat which the app lists and resumes, and returns that chat."""
    relinker: Relinker | None = None
    doctor: DoctorChecks = DoctorChecks()
    references: References = References()
    renewed: Callable[[Tree, str, int], File | Generated | None] = lambda saved, path, _now: saved.files[path]
    """Returns what to write for a saved file, given the time, if the app would delete it again as it is.

    None leaves out a file that would make the app delete others.
    """


@dataclass(frozen=True, kw_only=True, eq=False)
class App:
    """One AI tool: where its chats are, how to read them, and which changes put them back.

    An app never writes. It reads through views and adds changes to a draft, which the engine applies.
    """

    name: str
    """Snapshots store this, so it never changes."""
    title: str
    roots: Callable[[Machine], Iterable[tuple[str, Path]]]
    """Returns (role, folder) for every place where it may keep chats, the one in use first."""
    allow_list: AllowList
    load_format: Callable[[], ChatFormat]
    """Imports the code for its chats. The module that has the `App` must not, as that slows every command."""
    reader_version: int = 2
    """Raise it when `reader.chats` changes what it reports, so that no earlier result is reused."""
    takes_aliases: bool = False
    """Whether `plan_restore` follows `Wanted.alias`."""
    program: Program = Program()
    cleanup: Cleanup | None = None
    hook: Callable[[Machine, Sequence[str]], Hook] | None = None
    """Returns the setting that makes the app run a command at the end of each turn and chat."""
    companions: tuple[str, ...] = ()
    """The apps that keep a part of this one's chats, or whose chats this one keeps a part of."""

    @cached_property
    def chat_format(self) -> ChatFormat:
        return self.load_format()

    @property
    def reader(self) -> ChatReader:
        return self.chat_format.reader

    @property
    def relinker(self) -> Relinker | None:
        return self.chat_format.relinker

    @property
    def doctor(self) -> DoctorChecks:
        return self.chat_format.doctor

    @property
    def references(self) -> References:
        return self.chat_format.references

    def plan_restore(self, batches: Batches, draft: Draft) -> None:
        self.chat_format.plan_restore(batches, draft)

    def plan_relist(self, chats: Sequence[Chat], draft: Draft) -> None:
        """Add the list entries of chats that are on disk, with no snapshot to take them from."""
        from backup_tool.model.draft import Wanted

        if self.doctor.relist:
            self.doctor.relist(chats, draft)
        else:
            # Restoring a chat onto itself is enough, if a restore makes up an entry where none was saved.
            self.plan_restore([(draft.live, [Wanted(chat, chat, Mode.FILL) for chat in chats])], draft)


def each_snapshot(plan: Callable[[View, Sequence[Wanted], Draft], None]) -> Callable[[Batches, Draft], None]:
    """Return a `ChatFormat.plan_restore` that calls `plan` once for each snapshot that chats come from."""

    def plan_restore(batches: Batches, draft: Draft) -> None:
        for saved, wanted in batches:
            plan(saved, wanted, draft)

    return plan_restore
