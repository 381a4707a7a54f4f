"""Spells out the rows that a restore took unread from a saved image, so that each can be judged by itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from backup_tool.engine.history.history import History
from backup_tool.engine.journal import ChangeRecord, RowRecord, SwapRecord
from backup_tool.engine.views.stored import store_of
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import Blob
from backup_tool.sqlite.rows import Table, row_digest, row_to_json
from backup_tool.toolkit.key_values import key_match


def find_image(history: History, record: ChangeRecord) -> Blob | None:
    """Return the image that a database was built around, if the repository still has all of it."""
    if not (isinstance(record, SwapRecord) and record.image):
        return None
    (snapshot, root), repository = record.image, history.repository
    for manifest in (each for each in repository.manifests if snapshot in each.ids):
        with suppress(RepositoryDamaged):
            for entry in repository.files(manifest.tools[record.tool]):
                if store_of(entry) == (root, record.path) and repository.reader.has(entry.blob):
                    return entry.blob
    return None


def with_taken_rows(history: History, record: ChangeRecord, rows: Iterable[RowRecord]) -> Iterator[RowRecord]:
    """Yield the records, with one for each row in place of those that stand for many."""
    if (image := find_image(history, record)) is None:
        yield from (row for row in rows if not row.keys)
        return
    with history.repository.reader.database(image) as saved:
        for row in rows:
            if not row.keys:
                yield row
            table = Table(saved, row.table)
            for match in map(key_match, row.keys):
                if written := table.get(match):  # otherwise it has been erased from the snapshot
                    after, columns = row_digest(written), list(written)
                    yield replace(row, match=row_to_json(match), after=after, columns=columns, keys=())
