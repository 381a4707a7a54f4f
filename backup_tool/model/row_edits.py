"""The rows that a plan changes in one database. Kept on disk, as a restore can touch millions."""

import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import apsw

from backup_tool.model.json_list import ListEdit
from backup_tool.model.view import File, Unsaved
from backup_tool.sqlite.rows import Row, row_digest, row_from_json, row_size, row_to_json
from backup_tool.system import jsontext


@dataclass(frozen=True, slots=True)
class RowEdit:
    """The writing or deletion of one row."""

    table: str
    match: Row
    owner: str | None
    """The id of the chat that it is written for."""
    shared: bool
    """Other chats may come to rely on this row."""
    digest: str | None
    """The digest of the row to be written. None deletes the row."""
    columns: list[str]
    row: Row | None
    source: File | None
    """If `row` is not given, the saved database to copy it from."""
    list_edit: ListEdit | None


class RowEdits:
    """Collects edits to one database, in the order given. The first edit of a row stands."""

    def __init__(self) -> None:
        self._spool = apsw.Connection("")
        weakref.finalize(self, self._spool.close, True)
        self._spool.execute(
            "PRAGMA journal_mode = OFF; CREATE TABLE edits (row BLOB UNIQUE, edit BLOB); BEGIN"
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
        extra = {"row": row_to_json(row), "list_edit": list_edit and list_edit.to_json()}
        self._add(table, match, row, owner, extra)

    def copy(
        self, table: str, match: Row, row: Row, source: File, owner: str | None, *, shared: bool = False
    ) -> None:
        """Write a row that was read from `source`. It is read again when the plan is applied."""
        if isinstance(source, Unsaved):
            self._add(table, match, row, owner, {"row": row_to_json(row), "shared": shared})
            return
        number = self._sources.setdefault(source, len(self._sources))
        self._add(table, match, row, owner, {"source": number, "shared": shared})

    def delete(self, table: str, match: Row, owner: str | None) -> None:
        self._add(table, match, None, owner, {})

    def without(self, owners: Collection[str]) -> "RowEdits":
        """Return the edits that are for none of these chats."""
        rest = RowEdits()
        for edit in self:
            if edit.owner in owners:
                continue
            assert edit.source is None, "rows that are copied from a snapshot are not at hand"
            if edit.row:
                rest.put(edit.table, edit.match, edit.row, edit.owner, edit.list_edit)
            else:
                rest.delete(edit.table, edit.match, edit.owner)
        return rest

    def __iter__(self) -> Iterator[RowEdit]:
        sources = list(self._sources)
        for identity, packed in self._spool.execute("SELECT row, edit FROM edits ORDER BY rowid"):
            (table, match), edit = jsontext.loads(identity), jsontext.loads(packed)
            yield RowEdit(
                table,
                row_from_json(match),
                edit["owner"],
                edit.get("shared", False),
                edit["digest"],
                edit["columns"],
                row_from_json(edit["row"]) if "row" in edit else None,
                sources[edit.get("source", 0)],
                ListEdit.from_json(edit["list_edit"]) if edit.get("list_edit") else None,
            )

    def _add(self, table: str, match: Row, row: Row | None, owner: str | None, extra: jsontext.Json) -> None:
        edit = extra | {"owner": owner, "digest": row and row_digest(row), "columns": list(row or ())}
        statement = "INSERT OR IGNORE INTO edits VALUES (?, ?)"
        self._spool.execute(statement, (_identity(table, match), jsontext.dumps(edit)))
        if self._spool.changes():
            (self.written if row else self.deleted)[table] += 1
            self.size += row_size(row or {})
            self.owners.add(owner)


def _identity(table: str, match: Row) -> bytes:
    return jsontext.dumps([table, row_to_json(match)])
