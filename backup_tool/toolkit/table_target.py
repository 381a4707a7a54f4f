"""The table on disk that saved rows go into, which may be of another version, corrupt, or not there."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Self

import apsw

from backup_tool.model.changes import PutDatabase
from backup_tool.model.draft import Draft
from backup_tool.model.view import File, Tree, unknown_layout
from backup_tool.sqlite.rows import Row, Schema, Table, table_names


@dataclass(frozen=True)
class Template:
    """What a database that is missing is made from."""

    schema: Schema
    rows: Sequence[tuple[str, Row]] = ()
    """The rows that go with this very schema, each with its table, such as the app's record of migrations.

    Without them the app would create its tables again. In any other database they would make it skip steps.
    """

    @classmethod
    def of(cls, saved: apsw.Connection, *version_tables: str) -> Self:
        """Return the schema of a saved database, with all the rows of these tables."""
        rows = [(name, row) for name in version_tables for row in Table(saved, name).select()]
        return cls(Schema.of(saved), rows)


@dataclass(frozen=True)
class TableTarget:
    """A table on disk, with checks that saved rows fit its columns."""

    tree: Tree
    path: str
    table: Table

    def require(self, *columns: str) -> None:
        if lacking := sorted(set(columns).difference(self.table.columns)):
            raise unknown_layout(self.tree, self.path, f"no column {self.table.name}.{lacking[0]}")

    def fit(self, row: Row) -> Row:
        """Return `row` in this table's columns. Raise `UnknownSchema` if it lacks a required one."""
        if unfilled := sorted(self.table.required_columns.difference(row)):
            raise unknown_layout(self.tree, self.path, f"a new column {self.table.name}.{unfilled[0]}")
        return self.table.fit(row)


@contextmanager
def open_database(
    live: Tree, path: str, draft: Draft, if_missing: Template | None
) -> Iterator[apsw.Connection]:
    """Open a database on disk. One that is missing or blank is planned from the first template given."""
    with ExitStack() as stack:
        connection = stack.enter_context(live.database(path)) if path in live.files else None
        if connection is None or not table_names(connection):
            connection = stack.enter_context(closing(apsw.Connection(":memory:")))
            plan = draft.database(live, path)
            if if_missing and not plan.schema:
                plan.create(if_missing.schema, if_missing.rows)
            if plan.schema:
                plan.schema.create(connection)
        yield connection


@contextmanager
def open_target(
    live: Tree, path: str, table: str, draft: Draft, if_missing: Template | None = None
) -> Iterator[TableTarget]:
    """Open one table of a database on disk, in the way of `open_database`."""
    with open_database(live, path, draft, if_missing) as connection:
        yield TableTarget(live, path, Table(connection, table))


def plan_rebuild(live: Tree, path: str, image: File | None, draft: Draft) -> bool:
    """Plan to rebuild a corrupt database, if the snapshot has a healthy image of it."""
    where = live.root.path / path
    if image is None:
        draft.note(f"{where} is corrupt, and this snapshot has no healthy copy, so it is left as it is.")
        return False
    draft.add(PutDatabase(root=live.root, path=path, exists=True, image=image, salvage=True))
    draft.note(f"{where} is corrupt. It is set aside, and rebuilt from a healthy copy and what still reads.")
    return True


def healthy_image(saved: Tree, path: str) -> File | None:
    return None if path in saved.corrupt else saved.files.get(path)
