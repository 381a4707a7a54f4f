"""Names the apps' own files that still hold erased text. It only reads them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.erase.job import SweepResult
from backup_tool.engine.privacy.encodings import CannotUnpack, plain_blocks
from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.owners import names_any
from backup_tool.engine.privacy.secret_rows import rows_with_secrets
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.engine.write.set_aside import set_aside_from
from backup_tool.errors import Unreadable
from backup_tool.model.stores import Database
from backup_tool.system.stamps import sidecar


def files_with_erased_text(context: Context, secrets: ErasedSecrets, swept: SweepResult) -> Iterator[str]:
    """Yield the files that hold a secret, or that name an erased chat and were edited in the snapshots."""
    if not (secrets or swept.chats):
        return
    ids = [key.id for key in swept.chats]
    for app in select_apps(context.config.tools):
        for tree in scan(context, app, {}):
            yield from map(str, _set_aside_with_text(tree, secrets, swept, ids))
            for path in tree.files:
                place = (app.name, tree.root.key, path)
                was_edited = place in swept.edited
                with suppress(OSError, Unreadable, CannotUnpack):
                    if (
                        place in swept.dropped
                        or (was_edited and names_any(_blocks(tree, path), ids))
                        or (secrets and _has_secret(tree, path, secrets, was_edited=was_edited))
                    ):
                        yield str(tree.root.path / path)


def _set_aside_with_text(
    tree: LiveTree, secrets: ErasedSecrets, swept: SweepResult, ids: Sequence[str]
) -> Iterator[Path]:
    """Yield the databases that a restore has replaced and kept, if they have the text."""
    for tool, root, path in swept.edited | swept.dropped:
        if (tool, root) == (tree.app.name, tree.root.key) and isinstance(tree.rule_for(path), Database):
            for copy in set_aside_from(tree.root.path / path):
                with suppress(OSError):
                    if (
                        (tool, root, path) in swept.dropped
                        or names_any(_raw_blocks(copy), ids)
                        or (secrets and any(map(secrets.may_be_in, _raw_blocks(copy))))
                    ):
                        yield copy


def _has_secret(tree: LiveTree, path: str, secrets: ErasedSecrets, *, was_edited: bool) -> bool:
    if any(secrets.record(block) != block for block in _blocks(tree, path)):
        return True
    if not (was_edited and isinstance(tree.rule_for(path), Database)):
        return False
    with tree.database(path) as connection:  # a row can be compressed, or lie across two pages
        return any(rows_with_secrets(connection, secrets))


def _blocks(tree: LiveTree, path: str) -> Iterator[bytes]:
    if not isinstance(tree.rule_for(path), Database):
        with tree.open(path) as stream:
            yield from plain_blocks(stream)
    else:
        yield from _raw_blocks(tree.root.path / path)


def _raw_blocks(file: Path) -> Iterator[bytes]:
    for part in (sidecar(file, "-wal"), file):  # no connection is open, so no lock is dropped
        with suppress(FileNotFoundError), part.open("rb") as stream:
            yield from blocks_of(stream)
