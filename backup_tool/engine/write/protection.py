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
from backup_tool.engine.views.stored import entry_of, open_database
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
from backup_tool.model.view import Overlap


def protect(history: History, plan: Plan, survey: Survey) -> None:
    """Change a plan so that the withheld chats and secrets stay on the disk as they are."""
    tools = {change.root.tool for change in plan.changes}
    for outcome in plan.chats:  # they may come from another machine's snapshot
        if outcome.chat.tool in tools and (spared := survey.spared(outcome.chat.tool)) and spared.removal:
            spared.removal.keep_too([outcome.chat])

    def made_safe(change: Change) -> Change | None:
        tree, spared = survey.tree_of(change.root), survey.spared(change.root.tool)
        if not (spared and spared.removal):
            return change
        removal, store = spared.removal, tree.store(change.path)
        if removal.drops(store):
            is_for_another_chat = change.owner is not None and change.owner not in removal.owners.going
            return change if is_for_another_chat and not change.exists else None
        if not removal.is_shared(store) or isinstance(change, EditList):
            return change
        if isinstance(change, PutFile) or (isinstance(change, RemoveFile) and not change.moved):
            return _with_their_entries(history, tree, removal, change)
        if isinstance(change, PutDatabase | ReturnDatabase) and _would_lose(history, tree, removal, change):
            plan.leave_undone(f"{change.target} holds ignored or erased chats, so it is left as it is.")
            return None
        return change

    plan.revise_changes(made_safe)
    for change in plan.changes:
        spared = survey.spared(change.root.tool)
        if spared and spared.secrets and (source := _source_of(change, plan.changes)):
            spared.note_originals(change.store, source.target)


def _with_their_entries(
    history: History, tree: LiveTree, removal: Removal, change: PutFile | RemoveFile
) -> Change | None:
    """Return a change that leaves the withheld chats' entries in a shared file just as they are now."""
    store = tree.store(change.path)

    def open_current() -> BinaryIO:
        if not change.exists:
            return io.BytesIO()
        with tree.open(change.path) as stream:
            return spooled(blocks_of(stream))

    def open_planned() -> BinaryIO:
        if isinstance(change, RemoveFile):
            return io.BytesIO()
        if isinstance(change.content, Generated):
            return spooled(change.content.blocks())
        return history.repository.reader.open(entry_of(change.content).blob)

    def blocks() -> Iterator[bytes]:
        with open_current() as now, open_planned() as planned:
            file = removal.shared_file(store, now)
            yield from file.put_into(planned if isinstance(change, PutFile) else None)

    with open_current() as now, open_planned() as planned:
        if not any(removal.shared_file(store, each).holds_any() for each in (now, planned)):
            return change
        with spooled(blocks()) as joined:
            now.seek(0)
            if Overlap.of(now, joined).is_same:
                return None
    root, path, exists, content = change.root, change.path, change.exists, Generated.streamed(blocks)
    return PutFile(root=root, path=path, exists=exists, owner=change.owner, content=content, modified_ns=None)


def _would_lose(
    history: History, tree: LiveTree, removal: Removal, change: PutDatabase | ReturnDatabase
) -> bool:
    """Say whether a database has withheld chats, and what takes its place cannot be given them."""
    if not change.exists:
        return False
    with suppress(Unreadable), tree.database(change.path) as current:
        if isinstance(change, ReturnDatabase):
            has_earlier = aside_path(change.target, change.aside).exists()
            return (change.keep_current or not has_earlier) and removal.rows.are_in(current)
        if change.only_removes:
            return change.owner is None and removal.rows.are_in(current)
        if change.image and not change.salvage:
            with open_database(history.repository.reader, change.image) as saved:
                return not removal.rows.have_room(current, saved)
    return False


def _source_of(change: Change, changes: Iterable[Change]) -> Change | None:
    """Return the change to the file on disk that a new file replaces, moves or copies."""
    if not isinstance(change, PutFile):
        return None
    if change.exists:
        return change
    name = change.path.rpartition("/")[2]
    for other in changes:
        if other.exists and other.owner == change.owner and name.startswith(other.path.rpartition("/")[2]):
            return other
    return None
