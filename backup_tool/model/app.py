"""What chatbak needs to know about an AI tool."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from backup_tool.model.changes import Change, Generated
from backup_tool.model.chat import Chat, Message, Spending, Store, Tally
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.findings import Finding, Trace
from backup_tool.model.mover import Mover
from backup_tool.model.stores import AllowList, Root
from backup_tool.model.view import File, Tree, View
from backup_tool.sqlite.rows import Row
from backup_tool.system.jsontext import Json
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.record_file import RecordFile


@dataclass
class Reading:
    """One pass over a view's chats."""

    known: Mapping[str, Chat] = field(default_factory=dict)
    """The last catalogue, by id. A reader hands these back for chats that have not changed."""
    thorough: bool = False
    """Time may be spent in proportion to a database's size, as when it has just been copied."""
    vouched_for: Container[str] = ()
    """The ids of known chats that the caller has no interest in. A reader may hand them back unread."""
    not_understood: list[str] = field(default_factory=list)
    """The stores that have content which no chat accounts for, whether or not other chats in them read."""


@dataclass(frozen=True)
class Hook:
    """An entry to add to the list at `hooks.<event>` in a JSON file of settings."""

    settings: Path
    event: str
    entry: Json
    defaults: Json = field(default_factory=dict)
    """What else the file must have."""


class App(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    allow_list: ClassVar[AllowList]
    reader_version: ClassVar[int] = 2
    """Raise it when `chats` changes what it reports, so that no earlier result is reused."""
    companions: ClassVar[tuple[str, ...]] = ()
    """Apps that keep a part of this one's chats, or whose chats this one keeps a part of."""
    holds_chats_in_memory: ClassVar[bool] = True
    """If so, the user is asked before a snapshot of the open app."""
    expires_by_file_age: ClassVar[bool] = False
    """If so, restored files are dated now, or the app's clean-up would delete them again."""
    is_known_by_content: ClassVar[bool] = True
    """Whether a folder in which it finds chats is one of its own, whatever that is called."""
    records_rewinds: ClassVar[bool] = True
    """Whether its records tell a return to the very start of a chat from the loss of all its messages."""
    can_relink: ClassVar[bool] = True
    """If not, neither `doctor` nor a restore into another home concerns itself with its chats' projects."""
    restore_note: ClassVar[str] = ""
    """Said with every plan that writes to this app."""
    age_limit_advice: ClassVar[str] = ""
    """How to make it keep chats for longer. `doctor` says it with an `expiring` finding."""
    unlisted_advice: ClassVar[str] = ""
    """What to do about unlisted chats, if only the app itself can list them."""

    @abstractmethod
    def roots(self, machine: Machine) -> Iterable[tuple[str, Path]]:
        """(role, folder) of every place where it may keep chats, the one in use first."""

    @abstractmethod
    def is_own(self, process: Process) -> bool: ...

    @abstractmethod
    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        """Every chat in the view. If an id comes twice, the engine keeps the fuller one."""

    @abstractmethod
    def messages(self, view: View, chat: Chat) -> Iterator[Message]: ...

    @abstractmethod
    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        """Add the changes that put chats back. Called once for each snapshot that they come from."""

    def tally(self, view: View, chat: Chat) -> Tally:
        """Read the sizes that `chats` puts in an outline, for a snapshot that was taken without them."""
        return Tally.of(self.messages(view, chat))

    def resume_command(self, chat: Chat) -> Sequence[str]:
        """The app's own command that goes on with a chat, run in its project's folder. Empty if none."""
        return ()

    def spending(self, view: View, chat: Chat) -> Spending:
        return Spending()

    def age_limit_days(self, root: Root) -> int | None:
        """After how long the app deletes chats by itself, as it is set up now."""
        return None

    def content_to_restore(self, saved: Tree, path: str, now: int) -> File | Generated:
        """What to write for a saved file. Override this if the app would delete it again as it is."""
        return saved.files[path]

    def end_of_chat_hook(self, machine: Machine, command: Sequence[str]) -> Hook | None:
        return None

    def plan_restores(self, batches: Iterable[tuple[View, Sequence[Wanted]]], draft: Draft) -> None:
        """Override this to plan a file that takes something from each of several snapshots."""
        for saved, wanted in batches:
            self.plan_restore(saved, wanted, draft)

    def recorded_processes(self, root: Root, running: Sequence[Process]) -> Iterable[Process]:
        """The processes that the app's own lock files name."""
        return ()

    def in_the_way(
        self, changes: Sequence[Change], own: Sequence[Process], running: Sequence[Process]
    ) -> Iterable[Process]:
        """The processes that must end before these changes are made. `own` are the app's."""
        return own

    def how_to_close(self, processes: Sequence[Process]) -> str:
        return f"Quit {self.title} completely"

    def is_tied_to_its_folder(self, tree: Tree) -> bool:
        """Whether the files name their own folder, so that as they are they do harm in another one."""
        return False

    def shared_rows(self, view: View, chat_ids: Collection[str]) -> Iterable[tuple[str, Row]]:
        """(table, match) of each row that these chats use but do not own, which `undo` must leave."""
        return ()

    def files_named_by(self, view: View, lists: Collection[Store]) -> Iterable[Store]:
        """The files that must not be removed while these files, if they are lists, stay as they are."""
        return ()

    # `doctor` needs nothing below to find `unlisted` (from `Chat.listed`), `expiring` (`Chat.ages_from` and
    # `age_limit_days`), `project-moved` (`Chat.project`), `transcript-only` (`Chat.remnant`), `corrupt`
    # databases, and `set-aside` ones (`Database.spare_of`).

    def plan_relist(self, chats: Sequence[Chat], draft: Draft) -> None:
        """Add the list entries of chats that are on disk, with no snapshot to take them from.

        By default each is restored onto itself, which is enough if `plan_restore` makes up an entry
        where none was saved. For a chat that is left out, give the reason in `draft.verdicts`.
        """
        self.plan_restore(draft.live, [Wanted(chat, chat, Mode.FILL) for chat in chats], draft)

    def plan_relink(self, chats: Sequence[Chat], mover: Mover) -> None:
        """Make the app show, in their project's new folder, those of these chats whose project has moved.

        `mover.relocation` says what moved where. Change only what the app files a chat by, never what was
        said in it, and give each change the chat as its owner. Afterwards `Chat.project` must be the new
        folder, and a second call must plan nothing. It is also called after a restore into another home.
        """
        for chat in chats:
            if mover.relocation.project(chat.project):
                mover.draft.verdicts[chat.id] = ("unavailable", f"chatbak cannot relink {self.title}'s chats")

    def findings(self, view: View, chats: Sequence[Chat], machine: Machine) -> Iterable[Finding]:
        """What only this app can tell is wrong. It must be quick, and silent about what is normal."""
        return ()

    def documents(self, view: View, chats: Sequence[Chat]) -> Iterable[tuple[Chat, RecordFile]]:
        """The JSON files, lists included, that these damaged or unlisted chats need. Some may be torn."""
        return ()

    def traces(self, view: View, present: Container[str]) -> Iterable[Trace]:
        """The chats, other than those with these ids, that a prompt history or a list still names."""
        return ()

    def was_in(self, chat: Chat, folder: str, machine: Machine) -> bool:
        """Whether the app's own records prove that this folder is the chat's project, moved."""
        return False
