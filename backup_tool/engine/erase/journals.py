"""Erases from undo journals, so that `undo` still takes back all else and leaves an erased chat alone."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from backup_tool.engine.erase.files import FileEraser
from backup_tool.engine.erase.job import Job
from backup_tool.engine.journal import ChangeRecord, FileRecord, Journal, JournalHeader, ListRecord, RowRecord
from backup_tool.engine.privacy.owners import Owners, names_any
from backup_tool.engine.privacy.projects import Projects
from backup_tool.engine.privacy.shared_files import SharedFile
from backup_tool.model.chat import ChatKey
from backup_tool.model.json_list import JsonList
from backup_tool.repo.blob import Blob
from backup_tool.sqlite.rows import row_from_json, row_to_json
from backup_tool.system import jsontext, records
from backup_tool.system.jsontext import Json

_NO_DIGEST = "erased"
"""No file or row has this digest. So `undo` never writes back a whole one, and goes by a list's entries."""


class JournalEraser:
    """Rewrites journals, going by what has been found in the snapshots."""

    def __init__(self, job: Job, phrases: Collection[bytes], journals: Iterable[Journal]) -> None:
        """`phrases` are some of the erased chats' words, and `journals` all that are to be rewritten."""
        self._phrases = phrases
        self._job, self._reader, self._secrets, self._found = job, job.reader, job.secrets, job.result
        self._files = FileEraser(job, "")
        self._chats = set(job.result.chats)
        """The chats whose records go."""
        for journal in journals if phrases else ():
            self._chats.update(self._unknown_copies(journal))

    def erased(self, journal: Journal) -> JournalHeader:
        """Return a journal's header without the erased text. It is the same if the journal held none."""
        header, original = journal.header, journal.changes(self._reader)
        changes: list[ChangeRecord] = []
        numbers: dict[int, int] = {}
        for number, change in enumerate(original):
            is_dropped = (change.tool, change.root, change.path) in self._found.dropped
            if not (is_dropped or (change.tool, change.owner) in self._chats):
                numbers[number] = len(changes)
                changes.append(self._file(change, journal) if isinstance(change, FileRecord) else change)
        # Undoing half of a move would delete the only copy.
        moved_for_good = {
            _move_of(old)
            for number, old in enumerate(original)
            if isinstance(old, FileRecord) and old.before and old.after is None
            if number not in numbers or not _has_earlier_file(changes[numbers[number]])
        }
        for number, change in enumerate(changes):
            if isinstance(change, FileRecord) and not change.existed and _move_of(change) in moved_for_good:
                changes[number] = replace(change, after=_NO_DIGEST)

        def erased_row(row: RowRecord) -> RowRecord | None:
            if row.step not in numbers:
                return None
            return self._row(replace(row, step=numbers[row.step]), original[row.step].tool)

        if changes != original:
            header = replace(header, steps=self._job.writer.store_records(map(records.encode, changes)))
        if any(erased_row(row) != row for row in journal.rows(self._reader)):
            rows = filter(None, map(erased_row, journal.rows(self._reader)))
            header = replace(header, rows=self._job.writer.store_records(map(records.encode, rows)))
        return header

    def _file(self, record: FileRecord, journal: Journal) -> FileRecord:
        ids = self._ids(record.tool)
        if record.list_edit and record.entries is not None:
            edit = _without_owners(record.list_edit, ids)
            entries = {name: pair for name, pair in record.entries.items() if name in edit.owners}
            if edit != record.list_edit:
                record = replace(record, list_edit=edit, entries=entries, after=_NO_DIGEST)
        if before := record.before:
            if record.owner is None and (
                names_any(self._lines(before), ids) or self._has_unnamed_entries(journal, record, before)
            ):
                record = replace(record, before=None, after=_NO_DIGEST)
            else:
                record = replace(record, before=self._files.masked(before))
        if record.entries and self._secrets:
            masked = jsontext.loads(self._secrets.record(jsontext.dumps(record.entries)))
            record = replace(record, entries={name: (old, new) for name, (old, new) in masked.items()})
        return record

    def _unknown_copies(self, journal: Journal) -> Iterator[ChatKey]:
        """Yield the chats with the erased words that no snapshot has, such as the copies that sync makes."""
        tools, removed = {key.tool for key in self._chats}, self._found.removed.items()
        for key, texts in self._texts_by_chat(journal):
            known = (rows.owners.staying for (_, tool), rows in removed if tool == key.tool)
            may_be_copy = key.tool in tools and not any(key.id in ids for ids in known)
            if may_be_copy and any(phrase in text for text in texts for phrase in self._phrases):
                yield key

    def _texts_by_chat(self, journal: Journal) -> Iterator[tuple[ChatKey, Iterable[bytes]]]:
        """Yield each file, list entry and row that a journal keeps of one chat."""
        changes = journal.changes(self._reader)
        for file in (change for change in changes if isinstance(change, FileRecord)):
            if file.owner and file.before:
                yield ChatKey(file.tool, file.owner), self._lines(file.before)
            if file.list_edit and file.entries:
                for name, owner in file.list_edit.owners.items():
                    yield ChatKey(file.tool, owner), [jsontext.dumps(file.entries.get(name))]
        for row in journal.rows(self._reader):
            if row.owner and row.before:
                cells = row_from_json(row.before).values()
                yield ChatKey(changes[row.step].tool, row.owner), (c for c in cells if isinstance(c, bytes))

    def _has_unnamed_entries(self, journal: Journal, record: FileRecord, blob: Blob) -> bool:
        """Say whether a shared file, such as a prompt history, has entries that go by folder or by words."""
        if (record.tool, record.root, record.path) not in self._found.edited:
            return False
        removed = self._found.removed.get((journal.header.host, record.tool))
        projects = Projects(digests=self._job.exclusions.projects_at(journal.created))
        owners = Owners(set(), set(), projects, removed.owners.prompts if removed else set())
        with self._reader.open(blob) as stream:
            return SharedFile(record.path, stream, owners).holds_any()

    def _row(self, record: RowRecord, tool: str) -> RowRecord | None:
        ids = self._ids(tool)
        if record.owner in ids:
            return None
        if self._secrets:
            match, before, written = map(self._masked, (record.match, record.before, record.written))
            record = replace(record, match=match, before=before, written=written)
        if record.list_edit:
            return _list_row_without(record, record.list_edit, ids)
        cells = row_from_json(record.before or {}).values()
        if record.owner is None and names_any((c for c in cells if isinstance(c, bytes)), ids):
            return None
        return record

    def _masked(self, row: Json | None) -> Json | None:
        return row_to_json(self._secrets.row(row_from_json(row))) if row else row

    def _ids(self, tool: str) -> set[str]:
        return {key.id for key in self._chats if key.tool == tool}

    def _lines(self, blob: Blob) -> Iterator[bytes]:
        with self._reader.open(blob) as stream:
            yield from stream


def _has_earlier_file(record: ChangeRecord) -> bool:
    return isinstance(record, FileRecord) and record.before is not None


def _move_of(record: FileRecord) -> tuple[str, str]:
    """Return what the two records of a moved file have in common: their chat, or else the file's name."""
    return record.tool, record.owner or record.path.rpartition("/")[2]


def _without_owners(edit: ListRecord, ids: set[str]) -> ListRecord:
    return replace(edit, owners={entry: owner for entry, owner in edit.owners.items() if owner not in ids})


def _list_row_without(record: RowRecord, edit: ListRecord, ids: set[str]) -> RowRecord:
    """Return the record of a list in a row, in which both versions have only the entries that it wrote."""
    text = jsontext.dumps(records.encode(record))
    values = [row_from_json(row or {}).get("value") for row in (record.before, record.written)]
    if not names_any((data for data in (text, *values) if isinstance(data, bytes)), ids):
        return record
    edit = _without_owners(edit, ids)
    before, written = (_only_entries_of(edit, row) for row in (record.before, record.written))
    return replace(record, before=before, written=written, list_edit=edit, after=_NO_DIGEST)


def _only_entries_of(edit: ListRecord, row: Json | None) -> Json | None:
    value = row_from_json(row or {}).get("value")
    if row is None or not isinstance(value, bytes):
        return row
    kept = JsonList(None, edit.shape)
    with suppress(ValueError):
        whole = JsonList(value, edit.shape)
        for entry_id, owner in edit.owners.items():
            kept.set(entry_id, whole.get(entry_id), owner)
    return row | row_to_json({"value": type(value)(kept.dump())})
