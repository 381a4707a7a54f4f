"""Names the apps' own files that still hold erased text. It only reads them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.erase.snapshots import Findings
from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.secrets.encodings import CannotUnpack, plain_blocks
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.engine.write.set_aside import set_aside_from
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.stores import Database
from backup_tool.sqlite.rows import Table, table_names
from backup_tool.system.stamps import sidecar

_BLOCK = 1 << 20


def still_on_disk(
    context: Context, values: ErasedValues | None, findings: Findings | None, live: Sequence[Chat]
) -> list[str]:
    """Return the paths of the chats' own files, and of the others that name them or have a secret."""
    paths = {str(context.machine.home / chat.store.root / chat.store.path) for chat in live}
    if findings is None or not (values or findings.chats):
        return sorted(paths)
    ids = [key.id.encode("utf-8", "surrogatepass") for key in findings.chats]
    with context.progress.stage("Looking at the apps' own files"):
        for app in select_apps(context.config.tools):
            for tree in scan(context, app, {}):
                paths.update(map(str, _set_aside_with_text(tree, values, findings, ids)))
                for path in tree.files:
                    place = (app.name, tree.root.key, path)
                    is_edited = place in findings.edited
                    with suppress(OSError, Unreadable, CannotUnpack):
                        if (
                            place in findings.dropped
                            or (
                                is_edited
                                and any(each in block for block in _blocks(tree, path) for each in ids)
                            )
                            or (values and _has_secret(tree, path, values, is_edited=is_edited))
                        ):
                            paths.add(str(tree.root.path / path))
    return sorted(paths)


def _set_aside_with_text(
    tree: LiveTree, values: ErasedValues | None, findings: Findings, ids: Sequence[bytes]
) -> Iterator[Path]:
    """Yield the databases that a restore has replaced and kept, if they have the text."""
    for tool, root, path in findings.edited | findings.dropped:
        if (tool, root) == (tree.app.name, tree.root.key) and isinstance(tree.rule_for(path), Database):
            for copy in set_aside_from(tree.root.path / path):
                with suppress(OSError, CannotUnpack):
                    if (tool, root, path) in findings.dropped or any(
                        any(each in block for each in ids) or (values and values.may_be_in(block))
                        for block in _raw_blocks(copy)
                    ):
                        yield copy


def _has_secret(tree: LiveTree, path: str, values: ErasedValues, *, is_edited: bool) -> bool:
    for block in _blocks(tree, path):
        if values.record(block) != block:
            return True
    if not (is_edited and isinstance(tree.rule_for(path), Database)):
        return False
    with tree.database(path) as connection:  # a row can be compressed, or lie across two pages
        rows = (row for name in table_names(connection) for row in Table(connection, name).select())
        return any(values.row(row) != row for row in rows)


def _blocks(tree: LiveTree, path: str) -> Iterator[bytes]:
    if not isinstance(tree.rule_for(path), Database):
        with tree.open(path) as stream:
            yield from plain_blocks(stream, tree.files[path].size)
    else:
        yield from _raw_blocks(tree.root.path / path)


def _raw_blocks(file: Path) -> Iterator[bytes]:
    for part in (sidecar(file, "-wal"), file):  # no connection is open, so no lock is dropped
        with suppress(FileNotFoundError), part.open("rb") as stream:
            yield from iter(partial(stream.read, _BLOCK), b"")
