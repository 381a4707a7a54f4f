"""The rows that a plan changes in one database. Kept on disk, as a restore can touch millions."""

import pickle
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

import apsw

from backup_tool.model.json_list import ListEdit
from backup_tool.model.view import File, Unsaved
from backup_tool.sqlite.rows import Row, row_digest, row_size, row_to_json
from backup_tool.system import jsontext


class RowEdit(NamedTuple):
    """The writing or deletion of one row."""

    table: str
    match: Row
    owner: str | None
    """The id of the chat that it is written for."""
    digest: str | None
    """The digest of the row to be written. None deletes the row."""
    columns: list[str]
    row: Row | None = None
    source: File | None = None
    """If `row` is not given, the saved database to copy it from."""
    shared: bool = False
    """Other chats may come to rely on this row."""
    list_edit: ListEdit | None = None


class RowEdits:
    """Collects edits to one database, in the order given. The first edit of a row stands."""

    def __init__(self) -> None:
        self._spool = apsw.Connection("")
        weakref.finalize(self, self._spool.close, True)
        self._spool.execute(
            "PRAGMA journal_mode = OFF; CREATE TABLE edits (row BLOB UNIQUE, edit BLOB, source); BEGIN"
        ).fetchall()
        self._sources: dict[File | None, int] = {None: 0}
        self.written: Counter[str] = Counter()
        """Rows by table."""
        self.deleted: Counter[str] = Counter()
        self.owners: set[str | None] = set()
        self.size = 0

    def __len__(self) -> int:
        return self.written.total() + self.deleted.total()

    @property
    def tables(self) -> set[str]:
        return {*self.written, *self.deleted}

    def put(
        self, table: str, match: Row, row: Row, owner: str | None, list_edit: ListEdit | None = None
    ) -> None:
        edit = RowEdit(table, match, owner, row_digest(row), list(row), row, list_edit=list_edit)
        self._add(edit, row_size(row))

    def copy(
        self, table: str, match: Row, row: Row, source: File, owner: str | None, *, shared: bool = False
    ) -> None:
        """Write a row that was read from `source`. It is read again when the plan is applied."""
        edit = RowEdit(table, match, owner, row_digest(row), list(row), shared=shared)
        if isinstance(source, Unsaved):
            self._add(edit._replace(row=row), row_size(row))
        else:
            self._add(edit, row_size(row), source)

    def delete(self, table: str, match: Row, owner: str | None) -> None:
        self._add(RowEdit(table, match, owner, None, []), 0)

    def without(self, owners: Collection[str]) -> "RowEdits":
        """Return the edits that are for none of these chats."""
        rest = RowEdits()
        for edit in self:
            if edit.owner not in owners:
                rest._add(edit._replace(source=None), row_size(edit.row or {}), edit.source)
        return rest

    def __iter__(self) -> Iterator[RowEdit]:
        sources = list(self._sources)
        for edit, source in self._spool.execute("SELECT edit, source FROM edits ORDER BY rowid"):
            yield pickle.loads(edit)._replace(source=sources[source])

    def _add(self, edit: RowEdit, size: int, source: File | None = None) -> None:
        identity = jsontext.dumps([edit.table, row_to_json(edit.match)])
        number = self._sources.setdefault(source, len(self._sources))
        # Only this process can read or write the spool, so pickle is safe.
        values = identity, pickle.dumps(edit), number
        self._spool.execute("INSERT OR IGNORE INTO edits VALUES (?, ?, ?)", values)
        if self._spool.changes():
            (self.written if edit.digest else self.deleted)[edit.table] += 1
            self.size += size
            self.owners.add(edit.owner)
