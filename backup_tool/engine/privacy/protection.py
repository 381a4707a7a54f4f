"""Keeps every write from harming what snapshots leave out, since nothing could bring that back.

Plans are made as if the withheld chats were not there. `protect` then drops the changes to their files, and
puts their entries into each list that is rewritten. The journal and the applier ask a `Spared` for the rest.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

import apsw

from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.privacy.originals import Originals, blocks_of, size_of, spooled
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.secret_rows import unmask_rows, unmasked_row
from backup_tool.engine.privacy.uses import load_uses
from backup_tool.engine.secrets.encodings import CannotUnpack, plain_blocks
from backup_tool.engine.views.stored import entry_of
from backup_tool.engine.write.set_aside import aside_path
from backup_tool.errors import Unreadable
from backup_tool.model.changes import (
    Change,
    EditList,
    Generated,
    PutDatabase,
    PutFile,
    RemoveFile,
    ReturnDatabase,
)
from backup_tool.model.chat import Store
from backup_tool.model.view import Overlap
from backup_tool.sqlite.rows import Row, Table
from backup_tool.sqlite.salvage import UNREADABLE

if TYPE_CHECKING:
    from backup_tool.engine.history.history import History
    from backup_tool.engine.history.survey import Survey
    from backup_tool.engine.views.live import LiveTree
    from backup_tool.engine.write.plan import Plan


@dataclass
class Spared:
    """What one app has on disk that no snapshot or journal may hold, and no write may remove."""

    removal: Removal | None
    secrets: ErasedValues | None
    originals: dict[Store, Originals] = field(default_factory=dict)
    """The secrets that belong in each file that is to be written."""

    def drops(self, store: Store) -> bool:
        return self.removal is not None and self.removal.drops(store)

    def rows_to_store(self, store: Store, table: Table) -> Iterator[Row]:
        """Yield a table's rows as a snapshot would hold them."""
        rows = table.select()
        if self.removal and self.removal.is_shared(store):
            rows = self.removal.rows.rows_left_in(table)
        return map(self.secrets.row, rows) if self.secrets else rows

    def file_for_journal(self, store: Store, stream: BinaryIO) -> Iterable[bytes]:
        """Return the blocks of a file less the withheld chats. A live tree masks its secrets already."""
        if self.removal and self.removal.is_shared(store):
            file = self.removal.shared_file(store, stream)
            if file.holds_any():
                return file.rest() or ()
        return blocks_of(stream)

    def row_for_journal(self, row: Row) -> Row:
        rest = row
        if self.removal and not self.removal.rows.is_of_a_staying_chat(row):
            rest = self.removal.rows.rest_of(row) or row
        return self.secrets.row(rest) if self.secrets else rest

    def row_from_journal(self, row: Row, current: Row | None) -> Row:
        """Return a row that is to be put back, with the withheld chats' entries as they are now."""
        rows = self.removal.rows if self.removal else None
        if rows and current and not rows.is_of_a_staying_chat(current) and rows.rest_of(current):
            return rows.row_with_entries_of(current, row) or row
        return row

    def row_to_write(self, row: Row, current: Row | None) -> Row:
        return unmasked_row(row, current, self.secrets) if self.secrets and current else row

    def file_to_write(self, store: Store, blocks: Iterable[bytes]) -> Iterable[bytes]:
        return self.originals[store].put_into_file(blocks) if store in self.originals else blocks

    def carry_over(
        self, store: Store, current: apsw.Connection | None, target: apsw.Connection, *, is_corrupt: bool
    ) -> None:
        """Give a database that is to replace `current` the withheld chats and secrets that it has."""
        if self.secrets and current:
            with suppress(*UNREADABLE if is_corrupt else (), CannotUnpack):
                unmask_rows(current, target, self.secrets)
        if self.removal and self.removal.is_shared(store):
            if current:
                self.removal.rows.carry_over(current, target, is_corrupt=is_corrupt)
            else:
                self.removal.rows.take_out(target)


def spare(history: "History", survey: "Survey", tools: Iterable[str]) -> None:
    """Give each live tree of these tools its `Spared`, unless it has one."""
    withheld = survey.withheld
    for view in (survey.trees[tool] for tool in set(tools) if withheld):
        app, removal = view[0].app, None
        if view[0].spared:
            continue
        if withheld.has_chats_in(app.name):
            chats = survey.all_chats.get(app.name)
            known = list(withheld.ledger.chats(app.name).values()) if chats is None else chats
            stored = list({chat.id: chat for chat in history.every_version(app.name)}.values())
            gone = withheld.ids_in(app.name, stored) - {chat.id for chat in known}
            uses = load_uses(withheld, app.name)
            ids = withheld.ids_in(app.name, known) | gone
            removal = Removal(app, view, known, ids, withheld.projects, uses, may_read=chats is not None)
            removal.keep_too(stored)
        spared = Spared(removal, withheld.secrets)
        for tree in view:
            tree.spared = spared


def protect(history: "History", plan: "Plan", survey: "Survey") -> None:
    """Change a plan so that the withheld chats and secrets stay on the disk as they are."""
    spare(history, survey, (change.root.tool for change in plan.changes))
    for outcome in plan.chats:  # they may come from another machine's snapshot
        spared = next((tree.spared for tree in survey.trees.get(outcome.chat.tool, ())), None)
        if spared and spared.removal:
            spared.removal.keep_too([outcome.chat])
    changes = (
        _Protector(history, plan, survey.tree_of(change.root), change).result() for change in plan.changes
    )
    plan.changes = list(filter(None, changes))
    for change in plan.changes if survey.withheld.secrets else ():
        if isinstance(change, PutFile):
            _note_originals(change, plan, survey)


class _Protector:
    def __init__(self, history: "History", plan: "Plan", tree: "LiveTree", change: Change) -> None:
        self._history, self._plan, self._tree, self._change = history, plan, tree, change
        self._store = tree.store(change.path)

    def result(self) -> Change | None:
        change, removal = self._change, self._tree.spared and self._tree.spared.removal
        if not removal:
            return change
        is_for_another_chat = change.owner is not None and change.owner not in removal.owners.going
        if removal.drops(self._store):
            return change if is_for_another_chat and not change.exists else None
        if not removal.is_shared(self._store) or isinstance(change, EditList):
            return change
        if isinstance(change, PutFile) or (isinstance(change, RemoveFile) and not change.moved):
            return self._with_their_entries(change, removal)
        if isinstance(change, PutDatabase | ReturnDatabase) and change.exists and self._would_lose(removal):
            self._plan.notes.append(f"{change.target} holds ignored or erased chats, so it is left as it is.")
            self._plan.incomplete = True
            return None
        return change

    def _with_their_entries(self, change: PutFile | RemoveFile, removal: Removal) -> Change | None:
        def current() -> BinaryIO:
            if not change.exists:
                return io.BytesIO()
            with self._tree.open(change.path) as stream:
                return spooled(blocks_of(stream))

        def blocks() -> Iterator[bytes]:
            with current() as now, self._planned(change) as planned:
                file = removal.shared_file(self._store, now)
                yield from file.put_into(planned if isinstance(change, PutFile) else None)

        with current() as now, self._planned(change) as planned:
            if not any(removal.shared_file(self._store, each).holds_any() for each in (now, planned)):
                return change
            with spooled(blocks()) as joined:
                now.seek(0)
                if Overlap.of(now, joined).is_same:
                    return None
        return PutFile(
            root=change.root,
            path=change.path,
            exists=change.exists,
            owner=change.owner,
            content=Generated.streamed(blocks),
            modified_ns=None,
        )

    def _planned(self, change: PutFile | RemoveFile) -> BinaryIO:
        if isinstance(change, RemoveFile):
            return io.BytesIO()
        if isinstance(change.content, Generated):
            return spooled(change.content.blocks())
        return self._history.repository.reader.open(entry_of(change.content).blob)

    def _would_lose(self, removal: Removal) -> bool:
        """Say whether a database has such chats, and what takes its place cannot be given them."""
        change = self._change
        with suppress(Unreadable), self._tree.database(change.path) as current:
            if isinstance(change, ReturnDatabase):
                has_earlier = aside_path(change.target, change.aside).exists()
                return (change.keep_current or not has_earlier) and removal.rows.are_in(current)
            assert isinstance(change, PutDatabase)
            if change.only_removes:
                return change.owner is None and removal.rows.are_in(current)
            if change.image and not change.salvage:
                with self._history.repository.reader.database(entry_of(change.image).blob) as saved:
                    return not removal.rows.have_room(current, saved)
        return False


def _note_originals(change: PutFile, plan: "Plan", survey: "Survey") -> None:
    """Find the secrets of the file that a change replaces, or of the one that it moves or copies."""
    name, spared = change.path.rpartition("/")[2], survey.tree_of(change.root).spared
    assert spared
    assert spared.secrets
    others = (c for c in plan.changes if c.exists and name.startswith(c.path.rpartition("/")[2]))
    source = change if change.exists else next((c for c in others if c.owner == change.owner), None)
    if source:
        with suppress(OSError, CannotUnpack), source.target.open("rb") as stream:
            if originals := Originals(spared.secrets, plain_blocks(stream, size_of(stream))):
                spared.originals[Store(change.root.key, change.path)] = originals
