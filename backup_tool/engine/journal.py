"""The undo journal: a record, in the repository, of what a plan replaces.

A journal is a document in `undo/` and three tables in the packs: a record of each change, a record of each
row that was edited, and the version that each chat had. It is stored before the plan's first write, and never
edited. Empty documents beside it, its marks, tell how far the plan and its undoing have come.

The member names of the structs below are stored data. `write/journal.py` fills them in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec

from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.repo.blob import Blob
from backup_tool.repo.repository import Repository, new_id
from backup_tool.system import records
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant

if TYPE_CHECKING:
    from backup_tool.model.json_list import ListEdit, ListShape
    from backup_tool.repo.reader import Reader

Mark = Literal["done", "undoing", "undone"]
T = TypeVar("T")
_FOLDER = "undo"


class ListRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The layout of a list of chats, and which of its entries were written."""

    member: str | None
    id_field: str | None
    is_log: bool = False
    owners: dict[str, str]
    """The id of the chat that each entry was written for, by the entry's id."""

    @classmethod
    def of(cls, edit: "ListEdit") -> "ListRecord":
        shape = edit.shape
        return cls(member=shape.member, id_field=shape.id_field, is_log=shape.is_log, owners=edit.owners)

    @property
    def shape(self) -> "ListShape":
        from backup_tool.model.json_list import (
            ListShape,  # every command reads the last journal, and few this
        )

        return ListShape(self.member, self.id_field, self.is_log)


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="kind"):
    tool: str
    root: str
    path: str
    owner: str | None
    """The id of the one chat that the change was made for."""
    existed: bool
    new_folders: int
    """How many of the folders above the file had to be created."""

    @property
    def store(self) -> Store:
        return Store(self.root, self.path)


class FileRecord(_Record, frozen=True, tag="file"):
    """A plain file that was written or removed."""

    after: str | None
    """The digest of what was written, or None if the file was removed."""
    list_edit: ListRecord | None = None
    entries: dict[str, tuple[Any, Any]] | None = None
    """With `list_edit`: each entry before and after the change, by its id."""
    before: Blob | None = None
    """The file that was replaced."""
    modified_ns: int | None = None
    mode: int | None = None


class SwapRecord(_Record, frozen=True, tag="database"):
    """A whole database that was put in place. The earlier one is set aside, not stored."""

    removes: bool
    """No database was to take the earlier one's place."""
    image: tuple[str, str] | None = None
    """If it only added rows to the earlier one: the snapshot and the root of the image that had them."""


class EditRecord(_Record, frozen=True, tag="rows"):
    """A database whose rows were edited. Each row has a `RowRecord`."""

    creates: bool


ChangeRecord = FileRecord | SwapRecord | EditRecord


class RowRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A row that was written or deleted. Rows are spelled as by `row_to_json`."""

    step: int
    """The position of its `EditRecord` or `SwapRecord` among the journal's changes."""
    table: str
    match: Json
    owner: str | None
    shared: bool
    """Other chats may come to rely on the row."""
    after: str | None
    """The digest of the `columns` that were written, or None if the row was deleted."""
    columns: list[str]
    list_edit: ListRecord | None = None
    written: Json | None = None
    """With `list_edit`: the row as it was written."""
    members: tuple[str, ...] = ()
    """If given, `before` and `written` hold only the members of the value that have these prefixes."""
    before: Json | None
    keys: tuple[str, ...] = ()
    """If given, this stands for the new rows with these keys, which were written as the `image` has them."""


class JournalHeader(msgspec.Struct, frozen=True, omit_defaults=True):
    """The members of a journal's document."""

    command: str
    created: str
    sequence: int
    host: str
    safety_snapshot: str | None
    steps: Blob
    """The table of change records. The stored name has nothing to do with `Steps`."""
    rows: Blob
    versions: Blob
    only_once: str | None = None
    """See `Plan.only_once`."""
    after: str | None = None
    """The id of the journal before it, if one command took several steps."""
    began: str | None = None
    """With `after`: when the first of those steps was taken."""
    made_earlier: list[tuple[str, str]] | None = None
    """With `after`: the root and path of each database that those steps made, and nobody else has written."""
    replaces: tuple[str, ...] = ()
    """The documents that `erase` has rewritten into this one, oldest first."""


@dataclass
class Journal:
    """One journal with its marks. Reading its tables can raise `RepositoryDamaged`."""

    document: str
    """The name of its document."""
    header: JournalHeader
    marks: set[str] = field(default_factory=set)

    @classmethod
    def from_json(cls, document: str, fields: Json) -> "Journal":
        return cls(document, _convert(fields, JournalHeader))

    @classmethod
    def save(cls, repository: Repository, header: JournalHeader) -> "Journal":
        """Store a new journal, whose tables must be in the packs already."""
        journal = cls(new_id(), header)
        repository.write_document(_FOLDER, journal.document, records.encode(header))
        return journal

    @property
    def id(self) -> str:
        """The name of its first document, which its marks and its set-aside databases keep."""
        return self.header.replaces[0] if self.header.replaces else self.document

    @property
    def command(self) -> str:
        return self.header.command

    @property
    def created(self) -> int:
        return parse_instant(self.header.created) or 0

    @property
    def was_interrupted(self) -> bool:
        """Whether its changes, or their undoing, were begun and not finished."""
        return "undone" not in self.marks and ("done" not in self.marks or self.is_half_undone)

    @property
    def is_half_undone(self) -> bool:
        return "undoing" in self.marks and "undone" not in self.marks

    @property
    def file_names(self) -> list[str]:
        return [f"{_FOLDER}/{name}.json" for name in (self.document, *self._mark_names)]

    @property
    def _mark_names(self) -> list[str]:
        return [f"{self.id}.{mark}" for mark in self.marks]

    def was_made_earlier(self, database: Store) -> bool:
        """Say whether an earlier step of the same command put this database in place."""
        return database in (self.header.made_earlier or ())

    def changes(self, reader: "Reader") -> list[ChangeRecord]:
        reader.check(self.header.steps)
        return _convert(list(reader.records(self.header.steps)), list[ChangeRecord])

    def rows(self, reader: "Reader") -> Iterator[RowRecord]:
        return (_convert(row, RowRecord) for row in reader.records(self.header.rows))

    def versions(self, reader: "Reader") -> set[str]:
        """Return `version_of` each chat that was on disk before the change, or that the change wrote."""
        return set(reader.records(self.header.versions))

    def chats(self, reader: "Reader") -> Iterator[ChatKey]:
        """Yield the owner of each file and row that was changed."""
        changes = self.changes(reader)
        yield from (ChatKey(change.tool, change.owner) for change in changes if change.owner)
        yield from (ChatKey(changes[row.step].tool, row.owner) for row in self.rows(reader) if row.owner)

    def blobs(self, reader: "Reader") -> Iterator[Blob]:
        """Yield everything that it keeps in the packs."""
        yield from (self.header.steps, self.header.rows, self.header.versions)
        for change in self.changes(reader):
            if isinstance(change, FileRecord) and change.before:
                yield change.before

    def mark(self, repository: Repository, mark: Mark) -> None:
        if mark not in self.marks:
            repository.write_document(_FOLDER, f"{self.id}.{mark}", {})
            self.marks.add(mark)

    def remove(self, repository: Repository) -> None:
        # The marks go last, as a journal without them would pass for an interrupted change.
        repository.remove_documents(_FOLDER, [self.document])
        repository.remove_documents(_FOLDER, self._mark_names)


def version_of(chat: Chat) -> str:
    return f"{chat.key}:{chat.outline.digest_of_ids}"


def read_journals(repository: Repository) -> list[Journal]:
    """Return the intact journals, oldest first. The others are noted in `repository.damaged_documents`."""
    journals = {}
    for path, fields in repository.documents(_FOLDER):
        if "." in path.stem:
            continue
        try:
            journal = Journal.from_json(path.stem, fields)
        except RepositoryDamaged as error:
            repository.damaged_documents[path] = f"{path}: {error.message}"
        else:
            journals[journal.id] = journal
    for name in repository.document_names(_FOLDER):  # a mark is empty, so even a damaged one counts
        journal_id, _, mark = name.partition(".")
        if mark and journal_id in journals:
            journals[journal_id].marks.add(mark)
    return sorted(journals.values(), key=lambda journal: journal.header.sequence)


def open_journals(repository: Repository, host_id: str) -> list[Journal]:
    """Return the journals that `undo` can still take back, oldest first."""
    return [j for j in read_journals(repository) if j.header.host == host_id and "undone" not in j.marks]


def last_journal(repository: Repository, host_id: str) -> Journal | None:
    return next(reversed(open_journals(repository, host_id)), None)


def describe_interruption(repository: Repository, host_id: str) -> str | None:
    """Return what to tell the user if the last command that changed the apps' data did not finish."""
    journal = last_journal(repository, host_id)
    if journal is None or not journal.was_interrupted:
        return None
    if journal.is_half_undone:
        return "The last `chatbak undo` did not finish. Run it again."
    return (
        f"The last `chatbak {journal.command}` did not finish. "
        "Run it again to complete it, or `chatbak undo` to take it back."
    )


def remove_stray_marks(repository: Repository) -> None:
    """Remove the marks whose journal is gone, which an interrupted `Journal.remove` leaves."""
    names = set(repository.document_names(_FOLDER))
    ids = names | {journal.id for journal in read_journals(repository)}
    repository.remove_documents(_FOLDER, [name for name in names if name.partition(".")[0] not in ids])


def require_readable_journals(repository: Repository) -> None:
    """Refuse a damaged journal, or `undo` might take back an earlier change in place of the last one."""
    read_journals(repository)
    names = repository.document_names(_FOLDER)
    for path, message in repository.damaged_documents.items():
        if path.parent.name == _FOLDER and "." not in path.stem and f"{path.stem}.undone" not in names:
            error = RepositoryDamaged(f"{message} It may be the journal of the last change.")
            error.hint = "Put it back from a copy, or move it out of the repository to undo the one before."
            raise error


def _convert(value: object, kind: type[T]) -> T:
    try:
        return records.decode(kind, value)
    except records.InvalidRecord as error:
        raise RepositoryDamaged(f"An undo journal is damaged: {error}.") from error
