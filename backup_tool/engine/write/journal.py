"""Writes a plan's undo journal, which saves the files and rows that the plan is about to replace.

A whole database is not copied into it. `set_aside.py` keeps that, and the journal records the swap.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from msgspec.structs import replace

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import (
    ChangeRecord,
    EditRecord,
    FileRecord,
    Journal,
    JournalHeader,
    ListRecord,
    RowRecord,
    SwapRecord,
    read_journals,
    version_of,
)
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.write.plan import Plan
from backup_tool.engine.write.set_aside import Tag
from backup_tool.model.changes import Change, EditList, EditRows, GraftRows, PutDatabase, PutFile
from backup_tool.model.stores import Database
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.excerpts import chosen_members, with_only
from backup_tool.sqlite.rows import Row, Table, row_to_json
from backup_tool.system import durable, records
from backup_tool.system.times import to_iso

if TYPE_CHECKING:  # slow to import, and rarely needed
    from backup_tool.engine.privacy.spared import Spared


def write_journal(
    history: History, survey: Survey, plan: Plan, safety_snapshot: str | None, previous: Journal | None
) -> Journal:
    """Store the journal. `previous` is that of the step before, if the command has taken one."""
    context, repository = history.context, history.repository
    changes = [(change, survey.tree_of(change.root)) for change in plan.changes]
    chats = [*survey.inventory.chats.values(), *(outcome.chat for outcome in plan.chats)]
    # `undo` tells by an image whether the rows that came with it have changed, so prune must keep that.
    images = (change.taken.image.snapshot for change in plan.changes if isinstance(change, GraftRows))
    with repository.writer(context.reserve) as writer:
        steps = writer.store_records(
            records.encode(_record(change, tree, survey.spared(change.root.tool), writer))
            for change, tree in changes
        )
        rows = writer.store_records(
            records.encode(row)
            for number, (change, tree) in enumerate(changes)
            if isinstance(change, EditRows)
            for row in _row_records(number, change, tree, survey.spared(change.root.tool))
        )
        versions = writer.store_records(sorted(set(map(version_of, chats))))
        writer.publish()
    header = JournalHeader(
        command=plan.command,
        created=str(to_iso(context.machine.now_ms())),
        sequence=max((journal.header.sequence for journal in read_journals(repository)), default=0) + 1,
        host=context.machine.host_id,
        safety_snapshot=next(images, safety_snapshot),
        steps=steps,
        rows=rows,
        versions=versions,
        only_once=plan.only_once,
    )
    if previous:
        header = replace(
            header,
            after=previous.id,
            began=previous.header.began or previous.header.created,
            made_earlier=_made_earlier(previous, plan, repository.reader),
        )
    return Journal.save(repository, header)


def _made_earlier(previous: Journal, plan: Plan, reader: Reader) -> list[tuple[str, str]]:
    """Return the databases that earlier steps made, less this plan's that others have written since."""
    made = list(previous.header.made_earlier or ())
    for record in previous.changes(reader):
        if isinstance(record, SwapRecord) or (isinstance(record, EditRecord) and record.creates):
            made.append((record.root, record.path))
    targets = {(change.root.key, change.path): change.target for change in plan.changes}
    return [store for store in made if store not in targets or Tag.of(previous).is_on(targets[store])]


def _record(change: Change, tree: LiveTree, spared: "Spared | None", writer: Writer) -> ChangeRecord:
    """Describe a change, and store the plain file that it replaces."""
    new_folders = len(durable.missing_folders(change.target.parent))
    common = (change.root.tool, change.root.key, change.path, change.owner, change.exists, new_folders)
    if isinstance(change, GraftRows):
        image = change.taken.image
        return SwapRecord(*common, removes=False, image=(image.snapshot, image.root))
    if isinstance(change, EditRows):
        return EditRecord(*common, creates=change.schema is not None)
    if isinstance(change, PutDatabase):
        return SwapRecord(*common, removes=change.only_removes)
    record = FileRecord(*common, after=change.content.version if isinstance(change, PutFile) else None)
    if isinstance(change, EditList):
        record = replace(record, list_edit=ListRecord.of(change.edit), entries=change.entries)
    if not change.exists:
        return record
    with tree.open(change.path) as stream:
        status = os.stat(change.target)
        if spared:
            blob = writer.store_blocks(spared.file_for_journal(tree.store(change.path), stream))
        else:
            blob = writer.store_stream(stream, status.st_size)
    mode = tree.files[change.path].mode
    return replace(record, before=blob, modified_ns=status.st_mtime_ns, mode=mode)


def _row_records(
    number: int, change: EditRows, tree: LiveTree, spared: "Spared | None"
) -> Iterator[RowRecord]:
    with ExitStack() as stack:
        tables = {}
        if change.schema is None:  # otherwise there is no database yet
            connection = stack.enter_context(tree.database(change.path))
            tables = {name: Table(connection, name) for name in change.edits.tables}
        rule = tree.rule_for(change.path)
        only = rule.only if isinstance(rule, Database) else ()
        for edit in change.edits:
            before = tables[edit.table].get(edit.match) if tables else None
            # A list may be one member of a value whose others are an extension's keys and settings.
            members = chosen_members(edit.table, edit.match, only) if edit.list_edit else ()
            record = RowRecord(
                step=number,
                table=edit.table,
                match=row_to_json(edit.match),
                owner=edit.owner,
                shared=edit.shared,
                after=edit.digest,
                columns=edit.columns,
                before=_to_store(before, members, spared) if before else None,
            )
            if edit.list_edit and edit.row:
                list_edit, written = ListRecord.of(edit.list_edit), _to_store(edit.row, members, spared)
                record = replace(record, list_edit=list_edit, written=written, members=members)
            yield record
    if isinstance(change, GraftRows):
        for keys, owner, shared in change.taken:
            yield RowRecord(
                step=number,
                table=change.taken.table,
                match={},
                owner=owner,
                shared=shared,
                after=None,
                columns=[],
                before=None,
                keys=tuple(keys),
            )


def _to_store(row: Row, members: tuple[str, ...], spared: "Spared | None") -> dict[str, object]:
    return row_to_json(with_only(spared.row_for_journal(row) if spared else row, members))
