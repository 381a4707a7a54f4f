"""Finds the secrets in undo journals, which keep files and rows that no snapshot may have."""

from collections.abc import Iterator

from backup_tool.engine.journal import FileRecord, Journal
from backup_tool.engine.privacy.stored_rows import texts_of
from backup_tool.library.secrets.scan import FileScanner, secrets_in
from backup_tool.repo.reader import Reader
from backup_tool.sqlite.rows import row_from_json
from backup_tool.system import jsontext
from backup_tool.system.secret_scanner import SecretMatch


def secrets_in_journal(journal: Journal, reader: Reader) -> Iterator[SecretMatch]:
    """Yield the secrets in the files, list entries and rows that a journal has saved."""
    for change in journal.changes(reader):
        if isinstance(change, FileRecord):
            if change.before:
                found, _ = FileScanner(reader, change.before, None).scan(None, set())
                yield from (each.match for each in found)
            if change.entries:
                yield from secrets_in([jsontext.dumps(change.entries)])
    for record in journal.rows(reader):
        for row in filter(None, (record.before, record.written)):
            yield from secrets_in(texts_of(row_from_json(row)))
