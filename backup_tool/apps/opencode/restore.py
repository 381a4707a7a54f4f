"""Plans the return of sessions, row by row, so that tokens and newer chats stay as they are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import apsw

from backup_tool.apps.chat import Store
from backup_tool.apps.draft import Draft, Mode, Wanted
from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.sessions import data_in
from backup_tool.apps.opencode.tables import MESSAGE, PART, SESSION
from backup_tool.apps.table_target import TableTarget, open_database
from backup_tool.apps.view import File, View, tree_of
from backup_tool.system.rows import Row, Schema, Table, Text


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    routes: defaultdict[tuple[Store, Store | None], list[Wanted]] = defaultdict(list)
    for want in wanted:
        if want.mode is Mode.DIVERGED:
            draft.conflict(want.saved.id)
        else:
            routes[want.saved.store, want.live.store if want.live else None].append(want)
    for (store, present), wants in routes.items():
        tree = tree_of(saved, store)
        live = tree_of(draft.live, present) if present else draft.counterpart(tree)
        path = present.path if present and store.path != tables.MAIN else store.path
        with tree.database(store.path) as source:
            schema = Schema.of(source)
            with open_database(live, path, draft, schema) as connection:
                targets = {name: TableTarget(live, path, Table(connection, name)) for name in tables.STORED}
                copier = _Copier(source, tree.files[store.path], targets, draft)
                if draft.is_planned_with(schema):
                    copier.copy_migrations()
                for want in wants:
                    copier.copy_session(want)


class _Copier:
    def __init__(
        self, source: apsw.Connection, image: File, targets: Mapping[str, TableTarget], draft: Draft
    ) -> None:
        self._image, self._live, self._draft = image, targets, draft
        self._edits = draft.database(targets[SESSION].tree, targets[SESSION].path).edits
        self._saved = {name: Table(source, name) for name in tables.STORED}
        self._live[SESSION].require("id")
        for name in (MESSAGE, PART):
            self._live[name].require("id", "session_id", "data")

    def copy_migrations(self) -> None:
        """Without these, OpenCode would try to create the tables of a new database again."""
        for name in tables.MIGRATIONS:
            for row in self._saved[name].select():
                self._edits.put(name, {c: cell for c, cell in row.items() if cell is not None}, row, None)

    def copy_session(self, want: Wanted) -> None:
        chat_id = want.saved.id
        match, of_session = {"id": Text.of(chat_id)}, {"session_id": Text.of(chat_id)}
        saved, current = self._saved[SESSION].get(match), self._live[SESSION].table.get(match)
        session = (saved or current) if want.mode is Mode.OVERWRITE else (current or saved)
        if session is None:
            self._draft.verdicts[chat_id] = ("unavailable", "this snapshot has its messages, but not its row")
            return
        for name, shared in tables.pointed_to_by(session):
            if (row := self._saved[name].get(shared)) and not self._live[name].table.get(shared):
                self._edits.copy(name, shared, self._live[name].fit(row), self._image, chat_id, shared=True)
        if saved:
            self._copy(SESSION, saved, want)
        # The other tables change as the chat goes on, so their rows are not mixed with later ones.
        for name in tables.BY_SESSION if want.mode.replaces or not current else (MESSAGE, PART):
            if "session_id" in self._live[name].table.columns:
                for row in self._saved[name].find(of_session):
                    self._copy(name, row, want)
                if want.mode is Mode.OVERWRITE:
                    self._drop_later_rows(name, of_session, chat_id)

    def _copy(self, name: str, saved: Row, want: Wanted) -> None:
        target = self._live[name]
        row = target.fit(saved)
        match = target.table.key_of(row)
        current = target.table.get(match)
        if current is None or (not row.items() <= current.items() and _is_better(row, current, want.mode)):
            self._edits.copy(name, match, row, self._image, want.saved.id)

    def _drop_later_rows(self, name: str, of_session: Row, owner: str) -> None:
        table = self._live[name].table
        for match in map(table.key_of, table.find(of_session)):
            if not self._saved[name].get(match):
                self._edits.delete(name, match, owner)


def _is_better(saved: Row, current: Row, mode: Mode) -> bool:
    if mode is Mode.OVERWRITE or ("data" in current and not data_in(current)):
        return True
    then, now = saved.get("time_updated"), current.get("time_updated")
    return mode.replaces and isinstance(then, int) and isinstance(now, int) and then > now
