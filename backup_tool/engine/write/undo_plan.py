"""Plans how to take back a change, except where that would destroy newer work.

Each step is judged by what is on disk now, so an interrupted change, or an interrupted undo, is
taken back just as well as a finished one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Literal

from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.views.live import LiveTree
from backup_tool.engine.views.stored import StoredFile
from backup_tool.engine.write.database_writes import can_take_current_rows, is_out_of_date
from backup_tool.engine.write.journal import Journal, read_journals, version_of
from backup_tool.engine.write.plan import ChatOutcome, Plan
from backup_tool.engine.write.set_aside import aside_path
from backup_tool.engine.write.undo_lists import (
    Entry,
    entries_in_file,
    entries_in_row,
    file_without_our_entries,
    row_without_our_entries,
)
from backup_tool.errors import Unreadable
from backup_tool.model.changes import Change, EditRows, PutFile, RemoveFile, ReturnDatabase
from backup_tool.model.chat import ChatKey
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.stores import Database
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry
from backup_tool.sqlite.excerpts import with_other_members
from backup_tool.sqlite.rows import Row, Table, pick, row_digest, row_from_json, row_to_json
from backup_tool.system.jsontext import Json

State = Literal["before", "written", "gone", "other"]

_KEPT = "it, or a chat that needs it, has changed since, so it is left as it is"


@dataclass
class Step:
    number: int
    fields: Json
    tree: LiveTree

    @property
    def path(self) -> str:
        return str(self.fields["path"])

    @property
    def exists(self) -> bool:
        return self.path in self.tree.files

    def key(self, owner: str | None) -> ChatKey | None:
        return None if owner is None else ChatKey(self.tree.root.tool, owner)


class UndoPlanner:
    def __init__(self, history: History, journal: Journal, survey: Survey, steps: list[Step]) -> None:
        self._reader, self._journal, self._survey, self._steps = (
            history.repository.reader,
            journal,
            survey,
            steps,
        )
        self._next_steps = [j for j in read_journals(history.repository) if j.after == journal.id]
        self._plan = Plan(f"undo {journal.command}")
        known = set(self._reader.records(journal.table("versions")))
        self._newer = {
            key: chat for key, chat in survey.inventory.chats.items() if version_of(chat) not in known
        }
        self._touched: set[ChatKey | None] = set()
        self._kept: set[ChatKey | None] = {*survey.inventory.hidden}
        if survey.withheld:
            from backup_tool.engine.privacy.protection import spare

            spare(history, survey, survey.trees)

    def build(self) -> Plan:
        self._find_newer_work()
        changes: dict[int, Change | None] = {}
        for step, rows in self._row_steps():
            changes[step.number] = self._undo_rows(step, rows)
        for step in self._steps:
            if "list_edit" in step.fields:
                changes[step.number] = self._undo_list(step)
            elif step.fields["kind"] == "file":
                changes[step.number] = self._undo_file(step)
            elif step.fields["kind"] == "database" or self._is_our_new_database(step):
                changes[step.number] = self._undo_database(step)
        self._plan.changes = [change for _, change in sorted(changes.items(), reverse=True) if change]
        chats = self._survey.inventory.chats
        for key in sorted(key for key in self._touched | self._kept if key in chats):
            is_kept = key in self._kept
            self._plan.chats.append(
                ChatOutcome(chats[key], "conflict" if is_kept else "undo", None, _KEPT * is_kept)
            )
        return self._plan

    def _find_newer_work(self) -> None:
        """A chat stays whole if any piece of it is neither as it was nor as it was written."""
        for step in self._steps:
            owner = step.key(step.fields["owner"])
            self._touched.add(owner)
            if self._has_gone_on(step):
                self._kept.add(owner)
            if "list_edit" in step.fields:
                self._judge_entries(step, entries_in_file(step.fields, step.tree))
        for step, rows in self._row_steps():
            for record, current in rows:
                if "list_edit" in record:
                    self._judge_entries(step, entries_in_row(record, current))
                else:
                    self._touched.add(step.key(record["owner"]))
                    if not record["shared"] and _row_state(record, current) == "other":
                        self._kept.add(step.key(record["owner"]))
        self._kept.discard(None)
        chats = self._survey.inventory.chats
        waiting = [key for key in (*self._kept, *(self._newer.keys() - self._touched)) if key in chats]
        rewritten = {step.key(step.fields["owner"]) for step in self._steps if step.fields["existed"]}
        for key in waiting:  # what a chat that stays depends on, stays too
            related = [*chats[key].needs, *chats[key].children]
            related += [
                c.id
                for c in chats.values()
                if c.parent == key.id and c.relation != "fork" and key in self._kept
            ]
            if key in self._kept & rewritten:  # a chat that points into its file was changed to match
                related += [c.id for c in chats.values() if key.id in c.needs and c.key in rewritten]
            for other in (ChatKey(key.tool, chat_id) for chat_id in related):
                if other in self._touched and other not in self._kept and other in chats:
                    self._kept.add(other)
                    waiting.append(other)

    def _has_gone_on(self, step: Step) -> bool:
        if step.fields["kind"] != "file":
            return step.fields["kind"] == "database" and bool(self._newer_in(step))
        state = self._file_state(step)
        has_moved = state == "gone" and step.key(step.fields["owner"]) in self._survey.inventory.chats
        return state == "other" or has_moved

    def _judge_entries(self, step: Step, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._touched.add(step.key(entry.owner))
            if entry.has_changed:
                self._kept.add(step.key(entry.owner))

    def _staying(self, step: Step) -> set[str]:
        return {key.id for key in self._kept if key and key.tool == step.tree.root.tool}

    def _undo_list(self, step: Step) -> Change | None:
        staying, owners = self._staying(step), step.fields["list_edit"]["owners"].values()
        if self._file_state(step) != "other" and staying.isdisjoint(owners):
            return self._undo_file(step)
        return file_without_our_entries(step.fields, step.tree, staying)

    def _file_state(self, step: Step) -> State:
        current, before = step.tree.digest(step.path), step.fields.get("before")
        if current == (before and before["digest"]):
            return "before"
        return "written" if current == step.fields["after"] else "gone" if current is None else "other"

    def _undo_file(self, step: Step) -> PutFile | RemoveFile | None:
        fields, root, state = step.fields, step.tree.root, self._file_state(step)
        if state == "other" and fields["owner"] is None:
            self._leave(f"{root.path / step.path} has changed since, so it is left as it is.")
        if state not in ("written", "gone") or step.key(fields["owner"]) in self._kept:
            return None
        if not fields["existed"]:
            if fields["owner"] is None and self._staying(step) & {key.id for key in self._touched if key}:
                return None  # it is of no one chat, so those that stay may need it
            return RemoveFile(root=root, path=step.path, exists=True, owner=fields["owner"])
        blob, modified = Blob.from_json(fields["before"]), fields["modified_ns"]
        content = StoredFile.of(FileEntry(root.key, step.path, blob, modified, fields["mode"], None))
        return PutFile(
            root=root,
            path=step.path,
            exists=step.exists,
            owner=fields["owner"],
            content=content,
            modified_ns=modified,
        )

    def _undo_database(self, step: Step) -> ReturnDatabase | None:
        root, owner = step.tree.root, step.fields["owner"]
        target = root.path / step.path
        earlier = aside_path(target, self._journal.id)
        if not (earlier.exists() if step.fields["existed"] else step.exists or earlier.parent.exists()):
            if step.fields["existed"] and not self._journal.was_interrupted:
                self._leave(f"{earlier} is gone, so {target} is left as it is.")
            return None
        if newer := self._newer_in(step):
            where = f" The earlier database is {earlier}." if step.fields["existed"] else ""
            self._leave(
                f"{target} is left as it is, because {newer} of its chats are new or have changed.{where}"
            )
        if newer or step.key(owner) in self._kept:
            return None
        is_changed = step.exists and not self._is_as_written(step)
        if is_changed and _would_lose_settings(step, earlier):
            where = f" The earlier database is {earlier}." if step.fields["existed"] else ""
            self._leave(f"{target} is left as it is, because it has newer logins or settings.{where}")
            return None
        if is_changed:
            self._plan.notes.append(
                f"{target} has been used since, so it is kept in {earlier.parent.parent}."
            )
        return ReturnDatabase(
            root=root,
            path=step.path,
            exists=step.exists,
            owner=owner,
            aside=self._journal.id,
            keep_current=is_changed,
        )

    def _is_as_written(self, step: Step) -> bool:
        return self._journal.tag.is_on(step.tree.root.path / step.path)

    def _is_our_new_database(self, step: Step) -> bool:
        """Created by the change, and holding nothing else. Or not yet in place when it was cut short."""
        return bool(step.fields["creates"]) and (self._is_as_written(step) or not step.exists)

    def _goes_with_an_earlier_step(self, step: Step) -> bool:
        return self._journal.follows_making_of(step.tree.root.key, step.path) and self._is_as_written(step)

    def _newer_in(self, step: Step) -> int:
        if self._is_as_written(step):
            return 0
        store, ours = step.tree.store(step.path), self._versions_written(step)
        held = (c for c in self._newer.values() if c.store == store and c.tool == step.tree.root.tool)
        return sum(version_of(chat) not in ours for chat in held)

    def _versions_written(self, step: Step) -> set[str]:
        """Those that the next step found, if it went on to edit this database and nobody else had."""
        for later in self._next_steps:
            edits = {(each["root"], each["path"]) for each in later.steps(self._reader)}
            if (store := step.tree.store(step.path)) in edits and later.follows_making_of(*store):
                return set(self._reader.records(later.table("versions")))
        return set()

    def _row_steps(self) -> Iterator[tuple[Step, Iterator[tuple[Json, Row | None]]]]:
        """Each step that wrote rows, with each row's record and what that row is now."""
        for number, records in groupby(
            self._reader.records(self._journal.table("rows")), lambda row: row["step"]
        ):
            step = self._steps[number]
            if self._is_our_new_database(step) or self._goes_with_an_earlier_step(step):
                for record in records:
                    owners = (
                        record["list_edit"]["owners"].values() if "list_edit" in record else [record["owner"]]
                    )
                    self._touched.update(map(step.key, owners))
            elif step.exists:
                yield step, _with_current_rows(step, records)

    def _undo_rows(self, step: Step, rows: Iterator[tuple[Json, Row | None]]) -> EditRows | None:
        edits, puts, in_use = RowEdits(), RowEdits(), self._shared_rows_in_use[step.tree.root.tool]
        for record, current in rows:
            table, match = record["table"], row_from_json(record["match"])
            before = record["before"] and row_from_json(record["before"])
            if "list_edit" in record:
                before = self._list_without_our_entries(step, record, current)
                if before == current:
                    continue
            elif (
                _row_state(record, current) != "written"
                or (record["shared"] and (table, row_digest(match)) in in_use)
                or (not record["shared"] and step.key(record["owner"]) in self._kept)
            ):
                continue
            elif record["owner"] is None and step.fields["creates"]:
                continue  # settings of a database that is now in use
            if before and step.tree.spared:
                before = step.tree.spared.row_from_journal(before, current)
            if before:
                puts.put(table, match, before, record["owner"])
            else:
                edits.delete(table, match, record["owner"])
        for edit in puts:  # after the deletes, which free the values of unique columns
            assert edit.row
            edits.put(edit.table, edit.match, edit.row, edit.owner)
        return EditRows(root=step.tree.root, path=step.path, exists=True, edits=edits) if edits else None

    def _list_without_our_entries(self, step: Step, record: Json, current: Row | None) -> Row | None:
        staying, owners = self._staying(step), record["list_edit"]["owners"].values()
        if _row_state(record, current) == "written" and staying.isdisjoint(owners):
            before = record["before"] and row_from_json(record["before"])
            if before and current and (members := record.get("members")):
                return with_other_members(before, current, members)
            return before
        return row_without_our_entries(record, current, staying)

    @cached_property
    def _shared_rows_in_use(self) -> dict[str, set[tuple[str, str]]]:
        in_use: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        staying = [key for key in self._kept | (self._newer.keys() - self._touched) if key]
        for tool, trees in self._survey.trees.items():
            if chat_ids := {key.id for key in staying if key.tool == tool}:
                in_use[tool] = {
                    (table, row_digest(row)) for table, row in trees[0].app.shared_rows(trees, chat_ids)
                }
        return in_use

    def _leave(self, note: str) -> None:
        self._plan.notes.append(note)
        self._plan.incomplete = True


def _would_lose_settings(step: Step, earlier: Path) -> bool:
    """Tell whether the database has logins or settings that cannot be carried into the earlier one."""
    rule = step.tree.rule_for(step.path)
    assert isinstance(rule, Database)
    with suppress(Unreadable), step.tree.database(step.path) as current:
        return is_out_of_date(earlier, current, rule) and not can_take_current_rows(earlier, current, rule)
    return False


def _with_current_rows(step: Step, records: Iterator[Json]) -> Iterator[tuple[Json, Row | None]]:
    with step.tree.database(step.path) as connection:
        table = cache(partial(Table, connection))
        for record in records:
            yield record, table(record["table"]).get(row_from_json(record["match"]))


def _row_state(record: Json, current: Row | None) -> State:
    if (current and row_to_json(current)) == record["before"]:
        return "before"
    written = pick(current, record["columns"] or current or ())
    return (
        "written" if (written and row_digest(written)) == record["after"] else "other" if current else "gone"
    )
