"""Turns a saved session into the rows to restore, for the version of the database on disk."""

from collections.abc import Iterator
from dataclasses import dataclass

from backup_tool.apps.opencode import tables, upgrade
from backup_tool.apps.opencode.database import SessionDatabase
from backup_tool.apps.opencode.records import SessionTranscript
from backup_tool.apps.opencode.tables import V1_MESSAGE, V1_PART, V1_SESSION, V2_MESSAGE, V2_SESSION
from backup_tool.apps.opencode.version1 import V1Transcript
from backup_tool.model.view import File, Unsaved
from backup_tool.sqlite.rows import Row, Text, table_names
from backup_tool.toolkit.cells import text_in

NOT_SAVED = Unsaved("", 0, 0, "")
"""The source of a row that no saved database has as it is."""


@dataclass(frozen=True)
class SavedRow:
    """A row to put back, with the saved database that it can be read from again."""

    table: str
    row: Row
    source: File = NOT_SAVED


@dataclass(frozen=True)
class SavedSession:
    """A session in a snapshot."""

    id: str
    transcript: SessionTranscript
    v1_row: Row | None
    """Its row of version 1, if it has one."""
    database: SessionDatabase | None = None
    image: File = NOT_SAVED

    @property
    def is_v1(self) -> bool:
        return isinstance(self.transcript, V1Transcript)

    def session(self, table: str) -> SavedRow | None:
        """Return its row for one of the two tables of sessions."""
        is_converted = self.is_v1 and table == V2_SESSION
        if self.database and not is_converted and (row := self.database.row(table, self.id)):
            return SavedRow(table, row, self.image)
        if self.v1_row is None:
            return None
        return SavedRow(table, self.v1_row if table == V1_SESSION else upgrade.session_row(self.v1_row))

    def messages(self, table: str) -> Iterator[SavedRow]:
        """Yield the rows of its messages, for the version that has this table of sessions."""
        if self.is_v1 and table == V2_SESSION:
            yield from self._converted()
        elif self.database:
            for name in tables.V1_CONTENT if self.is_v1 else tables.V2_CONTENT:
                yield from self._stored(name)
        elif isinstance(self.transcript, V1Transcript):
            for message, parts in self.transcript.rows():
                yield SavedRow(V1_MESSAGE, message)
                yield from (SavedRow(V1_PART, part) for part in parts)

    def state(self, table: str) -> Iterator[SavedRow]:
        """Yield its rows in all other tables that have some for each session, known or not."""
        if not self.database or self.database.sessions.name != table:
            return
        if not (self.is_v1 and self.database.is_version_2):  # else the app no longer reads these rows
            for name in state_tables(self.database):
                yield from self._stored(name)

    def shared(self, session: Row) -> Iterator[SavedRow]:
        """Yield the rows that it needs and may share with others. A project is made up if none was saved."""
        has_project = False
        if self.database:
            for name, key in tables.shared_by(self.database.connection, session):
                if row := self.database.table(name).get(key):
                    has_project |= name == tables.PROJECT
                    yield SavedRow(name, row, self.image)
        if not has_project and text_in(session, "project_id"):
            yield SavedRow(tables.PROJECT, tables.project_for(session))

    def _stored(self, name: str) -> Iterator[SavedRow]:
        assert self.database
        for row in tables.rows_of(self.database.table(name), self.id):
            yield SavedRow(name, row, self.image)

    def _converted(self) -> Iterator[SavedRow]:
        for number, record in enumerate(self.transcript.records()):
            ids: Row = {"id": Text.of(record.id), "session_id": Text.of(self.id), "seq": number}
            times = {"time_created": record.created or 0, "time_updated": record.updated or 0}
            content = {"type": Text.of(record.type), "data": tables.as_cell(record.data)}
            yield SavedRow(V2_MESSAGE, {**ids, **times, **content})


def state_tables(database: SessionDatabase) -> list[str]:
    """Return the tables, other than those of messages, whose rows belong to one session each."""
    others = (*tables.V1_CONTENT, *tables.V2_CONTENT, *tables.NEVER_RESTORED)
    found = (database.table(name) for name in table_names(database.connection) if name not in others)
    return [table.name for table in found if tables.session_column(table) and table.unique_columns]
