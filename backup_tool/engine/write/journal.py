"""The undo journal: what a plan replaces, saved in the repository before anything is written."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Literal

from blake3 import blake3

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.plan import Plan
from backup_tool.engine.write.set_aside import Tag
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.changes import Change, EditList, EditRows, Generated, PutDatabase, PutFile, RemoveFile
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.stores import Database
from backup_tool.model.view import File
from backup_tool.repo.blob import Blob
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository, new_id
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.excerpts import chosen_members, with_only
from backup_tool.sqlite.rows import Table, row_to_json
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant, to_iso

Mark = Literal["done", "undoing", "undone"]
_FOLDER = "undo"


@dataclass
class Journal:
    id: str
    fields: Json
    marks: set[str] = field(default_factory=set)
    rewritten_as: str | None = None
    """The name of its document, if `erase` has replaced it. Its marks and its tag keep the first id."""

    @property
    def document(self) -> str:
        return self.rewritten_as or self.id

    @property
    def command(self) -> str:
        return str(self.fields["command"])

    @property
    def created(self) -> int:
        return parse_instant(self.fields["created"]) or 0

    @property
    def tag(self) -> Tag:
        # An even second that is already past, which every file system can record and none will repeat.
        began = parse_instant(self.fields.get("began")) or self.created
        return Tag(self.id, (began // 2000 - 1) * 2_000_000_000)

    @property
    def after(self) -> str | None:
        """The id of the step before it, if one command made several."""
        return self.fields.get("after")

    def follows_making_of(self, root_key: str, path: str) -> bool:
        """Whether an earlier step of its command put this database in place, for this one to find."""
        return [root_key, path] in self.fields.get("made_earlier", ())

    @property
    def was_interrupted(self) -> bool:
        return "undone" not in self.marks and ("done" not in self.marks or self.is_half_undone)

    @property
    def is_half_undone(self) -> bool:
        return "undoing" in self.marks and "undone" not in self.marks

    @property
    def file_names(self) -> list[str]:
        return [f"{_FOLDER}/{name}.json" for name in (self.document, *(f"{self.id}.{m}" for m in self.marks))]

    def table(self, name: Literal["steps", "rows", "versions"]) -> Blob:
        return Blob.from_json(self.fields[name])

    def steps(self, reader: Reader) -> Iterator[Json]:
        """Raises `RepositoryDamaged` at once, and not half way through."""
        reader.check(self.table("steps"))
        return reader.records(self.table("steps"))

    def chats(self, reader: Reader) -> Iterator[ChatKey]:
        """The owner of each file and row that it changes."""
        tools = []
        for step in self.steps(reader):
            tools.append(step["tool"])
            if step["owner"]:
                yield ChatKey(step["tool"], step["owner"])
        rows = reader.records(self.table("rows"))
        yield from (ChatKey(tools[row["step"]], row["owner"]) for row in rows if row["owner"])

    def blobs(self, reader: Reader) -> Iterator[Blob]:
        """All that it keeps in the packs."""
        yield from (self.table("steps"), self.table("rows"), self.table("versions"))
        for step in reader.records(self.table("steps")):
            yield from (Blob.from_json(step[name]) for name in ("before",) if name in step)

    def remove(self, repository: Repository) -> None:
        """Its marks go last, as without them it would pass for an interrupted change."""
        repository.remove_documents(_FOLDER, [self.document])
        repository.remove_documents(_FOLDER, [f"{self.id}.{mark}" for mark in self.marks])

    def mark(self, repository: Repository, mark: Mark) -> None:
        if mark not in self.marks:
            repository.write_document(_FOLDER, f"{self.id}.{mark}", {})
            self.marks.add(mark)


def read_journals(repository: Repository) -> list[Journal]:
    """Oldest first."""
    documents = {path.stem: fields for path, fields in repository.documents(_FOLDER)}
    journals = {}
    for name, fields in documents.items():
        if earlier := fields.get("replaces"):
            journals[earlier[0]] = Journal(earlier[0], fields, rewritten_as=name)
        elif "." not in name:
            journals[name] = Journal(name, fields)
    for name in repository.document_names(_FOLDER):  # a mark is empty, so even a damaged one counts
        journal_id, _, mark = name.partition(".")
        if mark and journal_id in journals:
            journals[journal_id].marks.add(mark)
    return sorted(journals.values(), key=lambda journal: journal.fields["sequence"])


def open_journals(repository: Repository, host_id: str) -> list[Journal]:
    """Those that `undo` can still take back, oldest first."""
    return [j for j in read_journals(repository) if j.fields["host"] == host_id and "undone" not in j.marks]


def last_journal(repository: Repository, host_id: str) -> Journal | None:
    return next(reversed(open_journals(repository, host_id)), None)


def remove_stray_marks(repository: Repository) -> None:
    """Those whose journal is gone, as an interrupted `Journal.remove` leaves them."""
    names = set(repository.document_names(_FOLDER))
    ids = names | {journal.id for journal in read_journals(repository)}
    repository.remove_documents(_FOLDER, [name for name in names if name.partition(".")[0] not in ids])


def require_readable_journals(repository: Repository) -> None:
    """Or `undo` might take back an earlier change in place of the last one."""
    read_journals(repository)
    names = repository.document_names(_FOLDER)
    for path, message in repository.damaged_documents.items():
        if path.parent.name == _FOLDER and "." not in path.stem and f"{path.stem}.undone" not in names:
            error = RepositoryDamaged(f"{message} It may be the journal of the last change.")
            error.hint = "Put it back from a copy, or move it out of the repository to undo the one before."
            raise error


def version_of(chat: Chat) -> str:
    return f"{chat.key}:{chat.outline.digest_of_ids}"


def write_journal(
    history: History, survey: Survey, plan: Plan, safety_snapshot: str | None, after: Journal | None
) -> Journal:
    context, repository = history.context, history.repository
    changes = [(change, survey.tree_of(change.root)) for change in plan.changes]
    chats = [*survey.inventory.chats.values(), *(outcome.chat for outcome in plan.chats)]
    with repository.writer(context.reserve) as writer:
        tables = {
            "steps": writer.store_records(_step(change, tree, writer) for change, tree in changes),
            "rows": writer.store_records(
                row for number, (change, tree) in enumerate(changes) for row in _rows(number, change, tree)
            ),
            "versions": writer.store_records(sorted(set(map(version_of, chats)))),
        }
        writer.publish()
    fields: Json = {
        "command": plan.command,
        "created": to_iso(context.machine.now_ms()),
        "sequence": max((journal.fields["sequence"] for journal in read_journals(repository)), default=0) + 1,
        "host": context.machine.host_id,
        "safety_snapshot": safety_snapshot,
        **{name: blob.to_json() for name, blob in tables.items()},
    }
    if plan.only_once:
        fields["only_once"] = plan.only_once
    if after:
        steps = after.steps(repository.reader)
        made = [[s["root"], s["path"]] for s in steps if s["kind"] == "database" or s.get("creates")]
        fields |= {"after": after.id, "began": after.fields.get("began", after.fields["created"])}
        edited = {(c.root.key, c.path): c.target for c in plan.changes}
        fields["made_earlier"] = [
            store
            for store in (*after.fields.get("made_earlier", ()), *made)
            if tuple(store) not in edited or after.tag.is_on(edited[tuple(store)])
        ]
    journal = Journal(new_id(), fields)
    repository.write_document(_FOLDER, journal.id, fields)
    return journal


def _step(change: Change, tree: LiveTree, writer: Writer) -> Json:
    step: Json = {
        "kind": "file" if isinstance(change, PutFile | RemoveFile) else "database",
        "tool": change.root.tool,
        "root": change.root.key,
        "path": change.path,
        "owner": change.owner,
        "existed": change.exists,
        "new_folders": len(durable.missing_folders(change.target.parent)),
    }
    if isinstance(change, EditRows):
        return step | {"kind": "rows", "creates": change.schema is not None}
    if isinstance(change, PutDatabase):
        return step | {"removes": change.only_removes}
    step["after"] = _digest(change.content) if isinstance(change, PutFile) else None
    if isinstance(change, EditList):
        step |= {"list_edit": change.edit.to_json(), "entries": change.entries}
    if change.exists:
        with tree.open(change.path) as stream:
            status = os.stat(change.target)
            if tree.spared:
                blob = writer.store_blocks(tree.spared.file_for_journal(tree.store(change.path), stream))
            else:
                blob = writer.store_stream(stream, status.st_size)
        step |= {
            "before": blob.to_json(),
            "modified_ns": status.st_mtime_ns,
            "mode": tree.files[change.path].mode,
        }
    return step


def _digest(content: File | Generated) -> str:
    if not isinstance(content, Generated):
        return content.version
    digest = blake3()
    for block in content.blocks():
        digest.update(block)
    return digest.hexdigest()


def _rows(step: int, change: Change, tree: LiveTree) -> Iterator[Json]:
    if not isinstance(change, EditRows):
        return
    rule = tree.rule_for(change.path)
    only = rule.only if isinstance(rule, Database) else ()
    with ExitStack() as stack:
        connection = None if change.schema else stack.enter_context(tree.database(change.path))
        tables = {name: Table(connection, name) for name in change.edits.tables} if connection else {}
        for edit in change.edits:
            before = tables[edit.table].get(edit.match) if tables else None
            row = {"step": step, "table": edit.table, "match": row_to_json(edit.match), "owner": edit.owner}
            row |= {"shared": edit.shared, "after": edit.digest, "columns": edit.columns}
            written = edit.row
            if tree.spared:
                before, written = (each and tree.spared.row_for_journal(each) for each in (before, written))
            if edit.list_edit and written:
                # The list may be one member of a value whose others are an extension's keys and settings.
                members = chosen_members(edit.table, edit.match, only)
                before = before and with_only(before, members)
                row |= {
                    "list_edit": edit.list_edit.to_json(),
                    "written": row_to_json(with_only(written, members)),
                }
                if members:
                    row["members"] = members
            yield row | {"before": before and row_to_json(before)}
