"""Keeps the chats that the user has dismissed or forgotten out of a database that is rebuilt.

A rebuild starts from the last healthy image, which can be from before those chats were deleted.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from backup_tool.engine.history.history import History
from backup_tool.engine.views.empty_home import restore_into_empty_home
from backup_tool.engine.views.stored import entry_of, stored_view
from backup_tool.errors import RepositoryDamaged, UnknownSchema, Unreadable
from backup_tool.model.app import App
from backup_tool.model.changes import Change, EditRows, PutDatabase
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.json_list import JsonList
from backup_tool.model.row_edits import RowEdit, RowEdits
from backup_tool.repo.manifest import FileEntry, Manifest
from backup_tool.sqlite.rows import Row, Table, Text


def without_dismissed_chats(history: History, app: App, change: Change, draft: Draft) -> Change:
    """Return a rebuild that first takes those chats out of its image, and any other change as it is."""
    if type(change) is not PutDatabase or not (change.salvage and change.image):
        return change
    entry = entry_of(change.image)
    manifest = _snapshot_with(history, app, entry)
    chats = _dismissed_in(history, app, manifest) if manifest else []
    if manifest is None or not chats:
        return change
    try:
        return replace(change, first_edits=_removal(history, app, chats, manifest, entry))
    except (RepositoryDamaged, UnknownSchema, Unreadable, ValueError):  # the other chats matter more
        draft.note(f"Chats that you dismissed or forgot may be in the rebuilt {change.target} again.")
        return change


def _removal(
    history: History, app: App, chats: Sequence[Chat], manifest: Manifest, entry: FileEntry
) -> RowEdits:
    """Return the edits that take these chats' own rows and list entries out of a saved database."""
    saved = stored_view(history.repository, manifest, app.name)
    # Only the app knows which rows are a chat's: those that it would write to restore the chat.
    changes = restore_into_empty_home(app, saved, chats, manifest.created).finish()
    here = (change for change in changes if change.store == (entry.root, entry.path))
    rows = (row for change in here if isinstance(change, EditRows) for row in change.edits)
    edits, ids = RowEdits(), {chat.id for chat in chats}
    with history.repository.reader.database(entry.blob) as image:
        for row in rows:
            if row.list_edit:
                if current := Table(image, row.table).get(row.match):
                    edits.put(row.table, row.match, _without_entries(current, row, ids), row.owner)
            elif row.owner in ids and not row.shared:
                edits.delete(row.table, row.match, row.owner)
    return edits


def _snapshot_with(history: History, app: App, entry: FileEntry) -> Manifest | None:
    """Return the newest snapshot with this image, unless no snapshot has a dismissed chat."""
    for manifest in history.full_then_quick(app.name):
        if not history.dismissals.through(manifest.host.id):
            return None
        with suppress(RepositoryDamaged):
            if entry in history.repository.files(manifest.tools[app.name]):
                return manifest
    return None


def _dismissed_in(history: History, app: App, manifest: Manifest) -> list[Chat]:
    """Return a snapshot's dismissed chats, less those that live on later or that another chat needs."""
    wanted = history.good_copies(history.manifests, [app.name])
    needed = {other for versions in wanted.values() for other in versions[-1].chat.needs}
    chats = history.inventory(manifest, [app.name], every_chat=True).chats
    return [chat for key, chat in chats.items() if key not in wanted and chat.id not in needed]


def _without_entries(row: Row, edit: RowEdit, ids: set[str]) -> Row:
    """Return a key-value row whose JSON list lacks these chats' entries."""
    assert edit.list_edit
    assert isinstance(row["value"], bytes)
    entries = JsonList(row["value"], edit.list_edit.shape)
    for entry_id, owner in edit.list_edit.owners.items():
        if owner in ids:
            entries.set(entry_id, None, owner)
    return {**row, "value": Text(entries.dump()) if isinstance(row["value"], Text) else entries.dump()}
