"""Rewrites the project's folder in Codex's rollouts, and corrects the byte offsets that point into them.

To change only the index would not last, because Codex rebuilds it from the rollouts.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

import zstandard

from backup_tool.apps.codex.home import CodexHome, HistoryBase, Rollout, homes
from backup_tool.apps.codex.layout import HISTORY, HISTORY_TABLES, PROGRESS, STATE, THREADS
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover, edited_lines
from backup_tool.model.places import as_verbatim
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import count_at, object_at, text_at

_ROOTS = ("cwd", "runtime_workspace_roots", "sandbox_policy.writable_roots")
_FOLDER_FIELDS = {
    "session_meta": _ROOTS,
    "turn_context": _ROOTS,
    "event_msg": tuple(f"thread_settings.{field}" for field in _ROOTS),
}
"""The fields to rewrite, by type of record. `world_state` is what the model was last told, so it stays."""


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for home in homes(mover.draft.live):
        # Compressing a corrupt file again would drop whatever comes after the damage.
        moving = (chat.id for chat in chats if mover.relocation.project(chat.project))
        damaged = {key for key in moving if any(map(Rollout.is_corrupt, home.threads.get(key, ())))}
        for chat_id in damaged:
            mover.draft.decide(chat_id, "unavailable", "its compressed file is damaged")
        _Relinker(home, {chat.id for chat in chats} - damaged, mover).plan()


class _Shifts:
    """Maps the byte offsets of a rollout to those after the rewrite."""

    def __init__(self, lines: Iterable[tuple[bytes, bytes]] = (), ordinals: Collection[int] = ()) -> None:
        """`lines` has each line as it is and as it becomes. Forks leave the rollout at `ordinals`."""
        self._old_ends, self._new_ends = [0], [0]
        self.cutoffs: dict[int, int] = {}
        """The new offset of each ordinal at which another file takes over."""
        old_length = self.length = 0
        for old, new in lines:
            old_length += len(old)
            self.length += len(new)
            if old is not new:
                self._old_ends.append(old_length)
                self._new_ends.append(self.length)
            record = jsontext.parse_object(old) if ordinals else None
            if record and (following := count_at(record, "ordinal") + 1) in ordinals:
                self.cutoffs.setdefault(following, self.length)
        self.has_changes = len(self._old_ends) > 1

    def moved(self, offset: int) -> int:
        last = max(bisect_right(self._old_ends, offset) - 1, 0)
        return offset + self._new_ends[last] - self._old_ends[last]


class _Relinker:
    """Plans the relink of one home."""

    def __init__(self, home: CodexHome, chat_ids: set[str], mover: Mover) -> None:
        self._home, self._chat_ids, self._mover = home, chat_ids, mover
        self._forks: defaultdict[str, list[Rollout]] = defaultdict(list)
        self._moving: set[str] = set()
        for rollout in home.rollouts.values():
            if rollout.base:
                self._forks[rollout.base.rollout_id].append(rollout)
            if rollout.thread_id in chat_ids and mover.relocation.moved(text_at(rollout.read_meta(), "cwd")):
                self._moving.add(rollout.thread_id)
        self._shifts: dict[str, _Shifts] = {}
        self._half_done: set[str] = set()
        """The chats whose rollouts name the new folder while their rows still name the old one."""

    def plan(self) -> None:
        home, mover = self._home, self._mover
        if state := self._healthy_database(STATE):
            mover.rows(home.databases, state, THREADS, self._thread_row)
            mover.rows(home.databases, state, "project_roots", lambda row: (None, mover.cells(row, "path")))
        for rollout in home.rollouts.values():
            self._plan_rollout(rollout)
        if history := self._healthy_database(HISTORY):
            self._plan_history(history)
        if state:
            # Until its rows change, a second run can tell that the first did not finish.
            mover.draft.database(home.databases, state)
            mover.draft.write_last(home.databases, state)

    def _healthy_database(self, name: str) -> str | None:
        path = self._home.database(name)
        return None if path in self._home.databases.corrupt else path

    def _thread_row(self, row: Row) -> tuple[str, Row] | None:
        thread_id, cells = str(row["id"]), self._mover.cells(row, "cwd")
        if not cells or thread_id not in self._chat_ids:
            return None
        if thread_id not in self._moving:  # it was resumed in that folder, or a run was interrupted
            self._half_done.add(thread_id)
            self._moving.add(thread_id)
        return thread_id, {"cwd": Text.of(as_verbatim(str(cells["cwd"])))}  # as Codex's picker spells it

    def _plan_rollout(self, rollout: Rollout) -> _Shifts:
        """Plan a rollout after its ancestors. A fork in another project changes if its parent does."""
        if rollout.id in self._shifts:
            return self._shifts[rollout.id]
        shifts = self._shifts[rollout.id] = _Shifts()
        parent, cutoff = self._home.parent_of(rollout), None
        if parent and rollout.base:
            cutoff = self._plan_rollout(parent).cutoffs.get(rollout.base.end_ordinal)
            if parent.thread_id in self._half_done and not self._shifts[parent.id].has_changes:
                self._half_done.add(rollout.thread_id)
        is_moving = any(each.thread_id in self._moving for each in (rollout, *self._forks[rollout.id]))
        if is_moving or cutoff is not None:
            ordinals = {fork.base.end_ordinal for fork in self._forks[rollout.id] if fork.base}
            shifts = self._shifts[rollout.id] = _Shifts(self._lines(rollout, cutoff), ordinals)
        if shifts.has_changes:
            if rollout.is_corrupt():  # a fork of a chat that moves
                self._mover.draft.keep_beside(rollout.tree, rollout.path, rollout.thread_id)
            content = Generated.streamed(partial(self._blocks, rollout, cutoff))
            self._mover.rewrite(rollout.tree, rollout.path, content, rollout.thread_id)
        return shifts

    def _lines(self, rollout: Rollout, cutoff: int | None) -> Iterator[tuple[bytes, bytes]]:
        """Yield each line as it is and as it becomes. `cutoff` is the new offset in its parent."""

        def edit(record: Json) -> bool:
            payload, is_changed = object_at(record, "payload"), False
            if rollout.thread_id in self._moving:
                fields = _FOLDER_FIELDS.get(text_at(record, "type"), ())
                is_changed = self._mover.relocation.update(payload, *fields)
            base = HistoryBase.of(payload)
            if base and base == rollout.base and cutoff not in (None, base.end_offset):
                payload["history_base"]["end_byte_offset"], is_changed = cutoff, True
            return is_changed

        with rollout.open() as stream:
            yield from edited_lines(stream, edit)

    def _blocks(self, rollout: Rollout, cutoff: int | None) -> Iterator[bytes]:
        lines = (new for _, new in self._lines(rollout, cutoff))
        if not rollout.is_compressed:
            yield from lines
            return
        packer = zstandard.ZstdCompressor().compressobj()
        yield from map(packer.compress, lines)
        yield packer.flush()

    def _stale_rollouts(self, progress: Table) -> set[str]:
        """Return the ids of the rollouts that an interrupted run rewrote without their rows."""
        stale = set()
        for rollout in self._home.rollouts.values():
            shifts = self._shifts[rollout.id]
            if rollout.thread_id in self._half_done and not shifts.has_changes:
                rows = progress.find({"thread_id": Text.of(rollout.id)})
                if shifts.length not in (row.get("next_rollout_byte_offset") for row in rows):
                    stale.add(rollout.id)
        return stale

    def _plan_history(self, path: str) -> None:
        """Correct the rows that Codex displays. Without them, it would show only a fork's own turns."""
        tree = self._home.databases
        edits = self._mover.draft.database(tree, path).edits
        with tree.database(path) as connection:
            stale = self._stale_rollouts(Table(connection, PROGRESS))
            for table in (Table(connection, name) for name in HISTORY_TABLES):
                columns = [column for column in table.columns if column.endswith("byte_offset")]
                for rollout in self._home.rollouts.values():
                    shifts, match = self._shifts[rollout.id], {"thread_id": Text.of(rollout.id)}
                    if rollout.id in stale:
                        for row in table.find(match):
                            edits.delete(table.name, table.key_of(row), rollout.thread_id)
                    elif shifts.has_changes and columns:
                        for row in table.find(match):
                            moved = {c: shifts.moved(at) for c in columns if isinstance(at := row[c], int)}
                            if not moved.items() <= row.items():
                                edits.put(table.name, table.key_of(row), moved, rollout.thread_id)
