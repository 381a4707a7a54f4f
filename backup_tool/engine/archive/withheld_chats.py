"""Takes withheld chats out of files that are copied from an older snapshot, which still holds them."""

from contextlib import closing
from pathlib import Path

import apsw

from backup_tool.engine.history.history import History
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.engine.views.catalogue import CatalogueReader
from backup_tool.engine.views.stored import stored_view
from backup_tool.errors import Unreadable
from backup_tool.model.app import App
from backup_tool.model.chat import Store
from backup_tool.repo.manifest import FileEntry, Manifest
from backup_tool.system import durable


def stored_removal(history: History, manifest: Manifest, app: App) -> Removal | None:
    """Return what rids an app's part of a snapshot of the withheld chats, if it can have any."""
    withheld, record, repository = history.withheld, manifest.tools[app.name], history.repository
    if not withheld.has_chats_in(app.name):
        return None
    chats = list(CatalogueReader(repository.reader).read(record.catalogue)) if record.catalogue else []
    ids = withheld.ids_in(app.name, [*history.every_version(app.name), *chats], are_current=False)
    return Removal(app, stored_view(repository, manifest, app.name), chats, ids, withheld.projects)


def take_out_of_copy(removal: Removal, entry: FileEntry, copy: Path) -> bool:
    """Edit a scratch file, and say whether anything is left. A database still has to be copied row by row."""
    store = Store(entry.root, entry.path)
    if not (removal.is_shared(store) and entry.blob.size):
        return True
    if entry.health == "corrupt" or entry.method == "raw":
        return True  # no archive takes it
    if entry.health:
        try:
            with closing(apsw.Connection(str(copy))) as connection:
                connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
                with connection:
                    removal.rows.take_out(connection)
        except apsw.Error as error:
            raise Unreadable(
                f"The ignored chats cannot be taken out of the saved {entry.path}: {error}.",
                "Archive a newer snapshot, or choose chats with --chat or --project.",
            ) from error
        return True
    with copy.open("rb") as stream:
        rest = removal.without_chats(store, stream)
        if rest is None or rest is stream:
            return rest is stream
        with rest, durable.NewFile(durable.staging_path(copy)) as edited:
            for block in blocks_of(rest):
                edited.write(block)
    durable.rename(edited.path, copy)
    return True
