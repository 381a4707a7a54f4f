"""Keeps every write from harming what snapshots leave out, since nothing could bring that back.

Plans are made as if the withheld chats were not there. `protect` then drops the changes to their files, and
puts their entries into each list that is rewritten. The journal and the applier ask a `Spared` for the rest.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.spool import blocks_of, spooled
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import entry_of
from backup_tool.engine.write.plan import Plan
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


def protect(history: History, plan: Plan, survey: Survey) -> None:
    """Change a plan so that the withheld chats and secrets stay on the disk as they are."""
    tools = {change.root.tool for change in plan.changes}
    for outcome in plan.chats:  # they may come from another machine's snapshot
        if outcome.chat.tool in tools and (spared := survey.spared(outcome.chat.tool)) and spared.removal:
            spared.removal.keep_too([outcome.chat])

    def made_safe(change: Change) -> Change | None:
        spared = survey.spared(change.root.tool)
        if not (spared and spared.removal):
            return change
        return _Protector(history, plan, survey.tree_of(change.root), spared.removal, change).result()

    plan.revise_changes(made_safe)
    kept = plan.changes
    for change in kept:
        spared = survey.spared(change.root.tool)
        if spared and spared.secrets and isinstance(change, PutFile) and (source := _source_of(change, kept)):
            spared.note_originals(Store(change.root.key, change.path), source.target)


class _Protector:
    """Rewrites or drops one change that would touch a withheld chat."""

    def __init__(
        self, history: History, plan: Plan, tree: LiveTree, removal: Removal, change: Change
    ) -> None:
        self._history, self._plan, self._tree, self._change = history, plan, tree, change
        self._removal, self._store = removal, tree.store(change.path)

    def result(self) -> Change | None:
        change, removal = self._change, self._removal
        is_for_another_chat = change.owner is not None and change.owner not in removal.owners.going
        if removal.drops(self._store):
            return change if is_for_another_chat and not change.exists else None
        if not removal.is_shared(self._store) or isinstance(change, EditList):
            return change
        if isinstance(change, PutFile) or (isinstance(change, RemoveFile) and not change.moved):
            return self._with_their_entries(change, removal)
        if isinstance(change, PutDatabase | ReturnDatabase) and change.exists and self._would_lose(removal):
            self._plan.leave_undone(f"{change.target} holds ignored or erased chats, so it is left as it is.")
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


def _source_of(change: PutFile, changes: Iterable[Change]) -> Change | None:
    """Return the change to the file on disk that this one replaces, moves or copies."""
    if change.exists:
        return change
    name = change.path.rpartition("/")[2]
    for other in changes:
        if other.exists and other.owner == change.owner and name.startswith(other.path.rpartition("/")[2]):
            return other
    return None
