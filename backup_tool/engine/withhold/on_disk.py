"""Names the apps' own files that still hold erased text. It only reads them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import apsw

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.erase.job import SweepResult
from backup_tool.engine.privacy.encodings import CannotUnpack, plain_blocks
from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.owners import names_any
from backup_tool.engine.privacy.secret_rows import rows_with_secrets
from backup_tool.engine.privacy.shared_files import SharedFile
from backup_tool.engine.privacy.shared_rows import SharedRows
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.engine.privacy.stored_rows import rows_at
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.engine.write.set_aside import set_aside_from
from backup_tool.errors import Unreadable
from backup_tool.model.stores import Database
from backup_tool.system.stamps import sidecar


def files_with_erased_text(context: Context, secrets: ErasedSecrets, swept: SweepResult) -> Iterator[str]:
    """Yield the files that hold a secret, or that were edited in the snapshots and hold an erased chat."""
    if not (secrets or swept.chats):
        return
    for app in select_apps(context.config.tools):
        removed = swept.removed.get((context.machine.host_id, app.name))
        for tree in scan(context, app, {}):
            files = {tree.root.path / path: path for path in tree.files}
            for tool, root, path in swept.edited | swept.dropped:
                if (tool, root) == (app.name, tree.root.key) and isinstance(tree.rule_for(path), Database):
                    files |= dict.fromkeys(set_aside_from(tree.root.path / path), path)
            for file, path in files.items():
                with suppress(OSError, Unreadable, CannotUnpack):
                    if _holds_text(tree, path, file, secrets, swept, removed):
                        yield str(file)


def _holds_text(
    tree: LiveTree,
    path: str,
    file: Path,
    secrets: ErasedSecrets,
    swept: SweepResult,
    removed: SharedRows | None,
) -> bool:
    """Judge the file at `path`, or a copy of it that a restore has set aside."""
    place, is_database = (tree.app.name, tree.root.key, path), isinstance(tree.rule_for(path), Database)

    def blocks() -> Iterator[bytes]:
        if not is_database:
            with tree.open(path) as stream:
                yield from plain_blocks(stream)
            return
        for part in (sidecar(file, "-wal"), file):  # no connection is open, so no lock is dropped
            with suppress(FileNotFoundError), part.open("rb") as stream:
                yield from blocks_of(stream)

    was_edited = place in swept.edited
    if place in swept.dropped or (was_edited and names_any(blocks(), (key.id for key in swept.chats))):
        return True
    if file != tree.root.path / path:  # its rows are not read, so a part of a secret has to count
        return bool(secrets) and any(map(secrets.may_be_in, blocks()))
    if was_edited and removed and _has_unnamed_records(tree, path, removed):
        return True
    if not secrets:
        return False
    if is_database and (places := swept.secret_rows.get(place)):  # these usually spare reading it all
        with suppress(OSError, Unreadable, apsw.Error), tree.unchecked_database(path) as connection:
            if any(rows_with_secrets(connection, secrets, rows_at(connection, places))):
                return True
    if any(secrets.record(block) != block for block in blocks()):
        return True
    if not (was_edited and is_database):
        return False
    with tree.database(path) as connection:  # a row can be compressed, or lie across two pages
        return any(rows_with_secrets(connection, secrets))


def _has_unnamed_records(tree: LiveTree, path: str, removed: SharedRows) -> bool:
    """Say whether a file has prompts or blobs of the erased chats, which need not name them."""
    if isinstance(tree.rule_for(path), Database):
        with suppress(Unreadable), tree.database(path) as connection:
            return removed.are_in(connection)
        return False
    with tree.open(path) as stream:
        return SharedFile(path, stream, removed.owners).holds_any()
