"""Plans how to take back a journal's changes, except where that would destroy newer work.

Each change is judged by what is on disk now, so an interrupted command, or an interrupted undo, is
taken back just as well as a finished one.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import (
    EditRecord,
    FileRecord,
    Journal,
    RowRecord,
    SwapRecord,
    read_journals,
    version_of,
)
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import StoredFile
from backup_tool.engine.write.database_writes import can_take_current_rows, is_out_of_date
from backup_tool.engine.write.plan import ChatOutcome, Plan
from backup_tool.engine.write.set_aside import Tag, aside_path
from backup_tool.engine.write.undo.taken_rows import find_image, with_taken_rows
from backup_tool.engine.write.undo.targets import (
    CurrentRows,
    Target,
    file_state,
    list_in_file,
    list_in_row,
    row_state,
)
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Change, EditRows, PutFile, RemoveFile, ReturnDatabase
from backup_tool.model.chat import ChatKey
from backup_tool.model.row_edits import RowEdits
from backup_tool.repo.manifest import FileEntry
from backup_tool.sqlite.excerpts import with_other_members
from backup_tool.sqlite.rows import Row, Text, row_digest, row_from_json

_KEPT = "it, or a chat that needs it, has changed since, so it is left as it is"


class UndoPlanner:
    """Decides which chats must stay as they are, and then plans the reverse of each other change."""

    def __init__(self, history: History, journal: Journal, survey: Survey, targets: list[Target]) -> None:
        self._reader, self._journal = history.repository.reader, journal
        self._history, self._survey, self._targets = history, survey, targets
        self._chats = survey.inventory.chats
        self._next_steps = [j for j in read_journals(history.repository) if j.header.after == journal.id]
        self._plan = Plan(f"undo {journal.command}")
        known = journal.versions(self._reader)
        self._newer = {key: chat for key, chat in self._chats.items() if version_of(chat) not in known}
        """The chats that are new, or have other messages, since the change."""
        self._touched: set[ChatKey] = set()
        """The chats for which the change wrote something."""
        self._kept: set[ChatKey] = set(survey.inventory.hidden)
        """The chats that must stay as they are."""

    def build(self) -> Plan:
        self._find_changed_chats()
        self._keep_related_chats()
        changes: dict[int, Change | None] = {}
        for number, rows in self._edited_databases():
            changes[number] = self._undo_rows(self._targets[number], rows)
        for number, target in enumerate(self._targets):
            if isinstance(target.record, FileRecord):
                changes[number] = self._undo_file(target.record, target.tree)
            elif self._goes_whole(target):
                changes[number] = self._undo_database(target)
        self._plan.changes.extend(change for _, change in sorted(changes.items(), reverse=True) if change)
        for key in sorted((self._touched | self._kept) & self._chats.keys()):
            if key in self._kept:
                self._plan.chats.append(ChatOutcome(self._chats[key], None, "conflict", _KEPT))
            else:
                self._plan.chats.append(ChatOutcome(self._chats[key], None, "undo"))
        return self._plan

    def _find_changed_chats(self) -> None:
        """Keep a chat whole if any piece of it is neither as it was nor as it was written."""
        for target in self._targets:
            record = target.record
            self._note(record.tool, record.owner, has_changed=self._has_changed(target))
            if isinstance(record, FileRecord) and record.list_edit:
                entries, _ = list_in_file(record, record.list_edit, target.tree)
                for owner, has_changed in entries.chats():
                    self._note(record.tool, owner, has_changed=has_changed)
        for number, rows in self._edited_databases():
            tool = self._targets[number].record.tool
            for row, current in rows:
                if row.list_edit:
                    for owner, has_changed in list_in_row(row, row.list_edit, current).chats():
                        self._note(tool, owner, has_changed=has_changed)
                else:
                    has_changed = not row.shared and row_state(row, current) == "other"
                    self._note(tool, row.owner, has_changed=has_changed)

    def _note(self, tool: str, owner: str | None, *, has_changed: bool = False) -> None:
        if owner is not None:
            self._touched.add(ChatKey(tool, owner))
            if has_changed:
                self._kept.add(ChatKey(tool, owner))

    def _has_changed(self, target: Target) -> bool:
        record = target.record
        if isinstance(record, FileRecord):
            state = file_state(record, target.tree)
            has_moved = state == "gone" and (record.tool, record.owner) in self._chats
            return state == "other" or has_moved
        return isinstance(record, SwapRecord) and self._count_newer_chats(target) > 0

    def _keep_related_chats(self) -> None:
        """Also keep whatever a chat that stays depends on."""
        chats = self._chats
        rewritten = {(t.record.tool, t.record.owner) for t in self._targets if t.record.existed}
        waiting = [key for key in self._staying_chats() if key in chats]
        for key in waiting:  # grows as it goes
            related = [*chats[key].needs, *chats[key].children]
            if key in self._kept:
                related += [c.id for c in chats.values() if c.parent == key.id and c.relation != "fork"]
            if key in self._kept and key in rewritten:  # chats that point into its file were adapted
                related += [c.id for c in chats.values() if key.id in c.needs and c.key in rewritten]
            for other in (ChatKey(key.tool, chat_id) for chat_id in related):
                if other in self._touched and other not in self._kept and other in chats:
                    self._kept.add(other)
                    waiting.append(other)

    def _staying_chats(self) -> list[ChatKey]:
        """Return the kept chats, and the newer ones that the change had nothing to do with."""
        return [*self._kept, *(self._newer.keys() - self._touched)]

    def _kept_ids(self, tool: str) -> set[str]:
        return {key.id for key in self._kept if key.tool == tool}

    def _undo_file(self, record: FileRecord, tree: LiveTree) -> Change | None:
        state, path, owner = file_state(record, tree), record.path, record.owner
        if record.list_edit:
            kept = self._kept_ids(record.tool)
            if state == "other" or not kept.isdisjoint(record.list_edit.owners.values()):
                entries, file = list_in_file(record, record.list_edit, tree)
                return file.change() if file and entries.take_back(kept) else None
        if state == "other" and owner is None:
            self._plan.leave_undone(f"{tree.root.path / path} has changed since, so it is left as it is.")
        if state not in ("written", "gone") or (record.tool, owner) in self._kept:
            return None
        if not record.existed:
            if owner is None and any(key.tool == record.tool for key in self._kept & self._touched):
                return None  # it belongs to no one chat, so those that stay may need it
            return RemoveFile(root=tree.root, path=path, exists=True, owner=owner)
        if record.before is None or record.modified_ns is None or record.mode is None:
            return None  # `erase` has taken the earlier content out of the journal
        blob, modified = record.before, record.modified_ns
        content = StoredFile.of(FileEntry(record.root, path, blob, modified, record.mode, None))
        exists = path in tree.files
        return PutFile(
            root=tree.root, path=path, exists=exists, owner=owner, content=content, modified_ns=modified
        )

    def _undo_database(self, target: Target) -> ReturnDatabase | None:
        record, tree, location, plan = target.record, target.tree, target.location, self._plan
        earlier = aside_path(location, self._journal.id)
        if record.existed and not earlier.exists():
            if not self._journal.was_interrupted:
                plan.leave_undone(f"{earlier} is gone, so {location} is left as it is.")
            return None
        if not (record.existed or target.exists or earlier.parent.exists()):
            return None
        where = f" The earlier database is {earlier}." if record.existed else ""
        if newer := self._count_newer_chats(target):
            plan.leave_undone(
                f"{location} is left as it is, because {newer} of its chats are new or have changed.{where}"
            )
            return None
        if (record.tool, record.owner) in self._kept:
            return None
        was_used = target.exists and not self._is_as_written(target)
        if was_used:
            if _would_lose_settings(target, earlier):
                plan.leave_undone(f"{location} may have newer logins or settings, so it stays.{where}")
                return None
            if any(tree.app.references.files_named_by(self._survey.trees[record.tool], {record.store})):
                # It is a list, and the earlier one would hide every chat that was listed since.
                plan.leave_undone(f"{location} has been used since, so it is left as it is.")
                return None
            plan.notes.append(f"{location} has been used since, so it is kept in {earlier.parent.parent}.")
        return ReturnDatabase(
            root=tree.root,
            path=record.path,
            exists=target.exists,
            owner=record.owner,
            aside=self._journal.id,
            keep_current=was_used,
        )

    def _is_as_written(self, database: Target) -> bool:
        return Tag.of(self._journal).is_on(database.location)

    def _goes_whole(self, database: Target) -> bool:
        """Say whether a database is taken back as a file, and not row by row."""
        record, is_ours = database.record, self._is_as_written(database) or not database.exists
        if not isinstance(record, SwapRecord):
            return isinstance(record, EditRecord) and record.creates and is_ours
        if find_image(self._history, record) is None:
            return True
        if not database.exists:  # unless the swap was cut short, the user has deleted the earlier rows too
            return self._journal.was_interrupted
        if record.existed and not aside_path(database.location, self._journal.id).exists():
            return self._journal.was_interrupted  # before the swap, so that there is nothing to take back
        return is_ours and not self._kept_ids(record.tool)

    def _count_newer_chats(self, database: Target) -> int:
        if self._is_as_written(database):
            return 0
        record, ours = database.record, self._versions_written(database)
        held = (c for c in self._newer.values() if c.store == record.store and c.tool == record.tool)
        return sum(version_of(chat) not in ours for chat in held)

    def _versions_written(self, database: Target) -> set[str]:
        """Return the versions that the next step found, if it edited this database and nobody else had."""
        store = database.record.store
        for later in self._next_steps:
            if later.was_made_earlier(store) and any(c.store == store for c in later.changes(self._reader)):
                return later.versions(self._reader)
        return set()

    def _edited_databases(self) -> Iterator[tuple[int, CurrentRows]]:
        """Yield the number and the rows of each target that is taken back row by row."""
        for number, rows in groupby(self._journal.rows(self._reader), lambda row: row.step):
            target = self._targets[number]
            is_from_earlier_step = self._journal.was_made_earlier(target.record.store)
            if self._goes_whole(target) or (is_from_earlier_step and self._is_as_written(target)):
                for row in rows:  # the whole file goes, with this step or with the earlier one
                    for owner in row.list_edit.owners.values() if row.list_edit else [row.owner]:
                        self._note(target.record.tool, owner)
            elif target.exists:
                yield number, target.current_rows(with_taken_rows(self._history, target.record, rows))

    def _undo_rows(self, target: Target, rows: CurrentRows) -> EditRows | None:
        edits, puts, tree = RowEdits(), RowEdits(), target.tree
        in_use = self._shared_rows_in_use[target.record.tool]
        for row, current in rows:
            before = row_from_json(row.before) if row.before else None
            if row.list_edit:
                before = self._list_row_to_write(target, row, before, current)
                if before == current:
                    continue
            elif row_state(row, current) != "written" or self._row_stays(target, row, in_use):
                continue
            if before and (spared := self._survey.spared(target.record.tool)):
                before = spared.row_from_journal(before, current)
            if before:
                puts.put(row.table, row_from_json(row.match), before, row.owner)
            else:
                edits.delete(row.table, row_from_json(row.match), row.owner)
        for edit in puts:  # after the deletes, which free the values of unique columns
            assert edit.row
            edits.put(edit.table, edit.match, edit.row, edit.owner)
        return EditRows(root=tree.root, path=target.record.path, exists=True, edits=edits) if edits else None

    def _row_stays(self, target: Target, row: RowRecord, in_use: set[tuple[str, str]]) -> bool:
        record = target.record
        if row.shared:
            return (row.table, row_digest(row_from_json(row.match))) in in_use
        if row.owner is None and (not isinstance(record, EditRecord) or record.creates):
            return True  # it is a setting of a database that is now in use
        return (record.tool, row.owner) in self._kept

    def _list_row_to_write(
        self, target: Target, row: RowRecord, before: Row | None, current: Row | None
    ) -> Row | None:
        """Return a list's earlier row if that loses nothing, or else the current one less our entries."""
        assert row.list_edit
        kept = self._kept_ids(target.record.tool)
        if row_state(row, current) != "written" or not kept.isdisjoint(row.list_edit.owners.values()):
            entries = list_in_row(row, row.list_edit, current)
            if not (current and entries.now and entries.take_back(kept)):
                return current
            value = entries.now.dump()
            return {**current, "value": Text(value) if isinstance(current["value"], Text) else value}
        if before and current and row.members:
            return with_other_members(before, current, row.members)
        return before

    @cached_property
    def _shared_rows_in_use(self) -> dict[str, set[tuple[str, str]]]:
        """By tool, the table and the key's digest of each shared row that a staying chat uses."""
        in_use = {}
        for tool, trees in self._survey.trees.items():
            chat_ids = {key.id for key in self._staying_chats() if key.tool == tool}
            rows = trees[0].app.references.shared_rows(trees, chat_ids) if chat_ids else ()
            in_use[tool] = {(table, row_digest(match)) for table, match in rows}
        return in_use


def _would_lose_settings(database: Target, earlier: Path) -> bool:
    """Say whether the database has logins or settings that cannot be carried into the earlier one."""
    rule = database.tree.app.allow_list.rule_for_database(database.record.path)
    with suppress(Unreadable), database.tree.database(database.record.path) as current:
        return is_out_of_date(earlier, current, rule) and not can_take_current_rows(earlier, current, rule)
    return False
