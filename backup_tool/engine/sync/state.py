"""What this machine remembers from one sync to the next. It is kept beside the log, and is never pushed."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from backup_tool.engine.context import Context
from backup_tool.engine.journal import read_journals
from backup_tool.engine.views.inventory import Inventory
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import ChatKey
from backup_tool.model.outline import Outline
from backup_tool.repo.documents import read_record, write_record
from backup_tool.repo.repository import Repository


@dataclass(frozen=True)
class Received:
    """A chat as a merge left it. If it goes before the next snapshot, only this tells that it was here."""

    chat: ChatKey
    outline: bytes
    journal: str
    """The id of the merge's journal."""


@dataclass(frozen=True)
class SyncState:
    """The settings of `sync`, and what its last runs did. The field names are stored data."""

    destination: str | None = None
    mapping: dict[str, str] = field(default_factory=dict)
    """The folders that were given with `--map`."""
    is_scheduled: bool = False
    has_key: bool = False
    """The keychain holds the destination's key."""
    last_sync: int | None = None
    open_tools: tuple[str, ...] = ()
    """The tools whose chats the last sync left waiting, as their app was open."""
    received: tuple[Received, ...] = ()

    @classmethod
    def load(cls, context: Context) -> Self:
        if os.path.exists(path := _path(context)):
            try:
                return read_record(cls, path)
            except RepositoryDamaged as error:
                context.progress.notice(f"{error.message} Give `chatbak sync` its DEST and options again.")
        return cls()

    def save(self, context: Context) -> None:
        write_record(_path(context), self)

    def without_undone(self, repository: Repository) -> Self:
        """Forget the chats of the merges that were taken back, so that a sync offers them again."""
        if not self.received:
            return self
        undone = {journal.id for journal in read_journals(repository) if "undone" in journal.marks}
        return replace(self, received=tuple(each for each in self.received if each.journal not in undone))

    def without_saved(self, snapshot: Inventory) -> Self:
        """Forget the chats that one of this machine's snapshots now answers for, and the withheld ones."""

        def is_needed(each: Received) -> bool:
            if (chat := snapshot.chats.get(each.chat)) is None:
                return each.chat not in snapshot.hidden
            return not chat.outline.load().holds(Outline.unpack(each.outline))

        return replace(self, received=tuple(filter(is_needed, self.received)))


def note_undo(context: Context, repository: Repository) -> None:
    """Record at once that a merge was taken back, since its journal may expire before the next sync."""
    state = SyncState.load(context)
    if (rest := state.without_undone(repository)) != state:
        rest.save(context)


def _path(context: Context) -> Path:
    return context.run_folder / "sync.json"
