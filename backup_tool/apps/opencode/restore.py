"""Plans the restore of sessions, row by row, so that logins and newer chats stay as they are."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.database import SessionDatabase, databases_in, main_database
from backup_tool.apps.opencode.json_files import SessionFiles
from backup_tool.apps.opencode.records import V2Message
from backup_tool.apps.opencode.saved_rows import SavedRow, SavedSession, state_tables
from backup_tool.apps.opencode.session_copy import SessionCopy
from backup_tool.apps.opencode.tables import V1_PART, V1_SESSION, V2_MESSAGE, V2_PART, V2_SESSION
from backup_tool.apps.opencode.version1 import message_in
from backup_tool.apps.opencode.version2 import last_event, number_in
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.app import Batches
from backup_tool.model.changes import Generated
from backup_tool.model.chat import Alias, Store
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.refill import refill
from backup_tool.model.view import Tree, tree_of
from backup_tool.sqlite.rows import Cell, Row, Text
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import text_in
from backup_tool.toolkit.table_target import TableTarget, Template, open_database


def plan_restore(batches: Batches, draft: Draft) -> None:
    """Plan the latest chats first, so that a database that has to be made gets the latest layout."""
    routes: defaultdict[tuple[Tree, str, Store | None], list[Wanted]] = defaultdict(list)
    for saved, wanted in batches:
        for want in wanted:
            tree, present = tree_of(saved, want.saved.store), want.live.store if want.live else None
            if draft.is_database(want.saved.store.path):
                routes[tree, want.saved.store.path, present].append(want)
            else:
                _restore_from_files(SessionFiles(tree, want.saved.store.path), want, draft)
    for tree, path, present in sorted(routes, key=lambda route: -route[0].files[route[1]].modified_ns):
        live, target = draft.counterpart(tree), path
        if present and draft.is_database(present.path):
            live = tree_of(draft.live, present)
            target = path if path == main_database(tree) else present.path
        with tree.database(path) as saved_connection:
            source = SessionDatabase(saved_connection)
            with open_database(live, target, draft, _template(source, draft.now)) as connection:
                copier = Copier(live, target, SessionDatabase(connection), draft)
                for want in routes[tree, path, present]:
                    chat_id = want.saved.id
                    transcript, v1_row = source.transcript(chat_id), source.row(V1_SESSION, chat_id)
                    copier.copy(SavedSession(chat_id, transcript, v1_row, source, tree.files[path]), want)


def _template(source: SessionDatabase, now: int) -> Template:
    """Return a database like the saved one, in which the app will not convert its sessions again."""
    template, settings = Template.of(source.connection, *tables.MIGRATIONS), source.table(tables.SETTINGS)
    if not (source.is_version_2 and source.has_v1_tables and settings.columns):
        return template
    upgrade: Row = {"key": Text.of(tables.UPGRADE), "value": tables.as_cell({"phase": "completed"})}
    row = settings.fit({**upgrade, "time_created": now, "time_updated": now})
    return Template(template.schema, [*template.rows, (tables.SETTINGS, row)])


def _restore_from_files(files: SessionFiles, want: Wanted, draft: Draft) -> None:
    """Put a session where the app reads it now. One that was only a remnant goes back among the files."""
    saved, live = files.tree, draft.counterpart(files.tree)
    if not want.saved.remnant and (databases := databases_in(live)):
        with open_database(live, databases[0], draft, None) as connection:
            copier = Copier(live, databases[0], SessionDatabase(connection), draft)
            copier.copy(SavedSession(files.id, files, files.session), want)
        return
    if files.project_path in saved.files:
        draft.bring_back(saved, files.project_path, files.id)
    for path in files.paths:
        now, then = live.json_object(path), saved.json_object(path)
        data = refill(now, then, partial(_size_of, V1_PART, "")) if now else then
        if data in (now, then) or want.mode is Mode.OVERWRITE:
            draft.bring_back(saved, path, files.id, replace=data != now or want.mode is Mode.OVERWRITE)
        else:
            draft.put(live, path, Generated.of_lines([data]), files.id)
    if want.mode is Mode.OVERWRITE:
        for path in sorted(set(SessionFiles(live, files.path).paths).difference(files.paths)):
            draft.remove(live, path, files.id)


class Copier:
    """Plans the edits of one database on disk."""

    def __init__(self, tree: Tree, path: str, live: SessionDatabase, draft: Draft) -> None:
        self._tree, self._path, self._live, self._draft = tree, path, live, draft
        self._edits = draft.database(tree, path).edits
        self._is_new = draft.database(tree, path).schema is not None
        self._state_tables = state_tables(live)

    def copy(self, saved: SavedSession, want: Wanted) -> None:
        """Plan the rows of one session."""
        if (table := self._table_for(saved, want)) is None:
            reason = "it is an OpenCode 2 chat; start OpenCode 2, let it upgrade its database, and try again"
            self._draft.decide(saved.id, "unavailable", reason)
            return
        is_v1 = saved.is_v1 and table == V1_SESSION
        for name, columns in ({table: ("id",)} | (tables.V1_COLUMNS if is_v1 else tables.V2_COLUMNS)).items():
            self._target(name).require(*columns)
        if copy := self._under_other_ids(saved, want):
            self._put_copy(copy, table, want)
            return
        own, current = saved.session(table), self._live.row(table, saved.id)
        session = own.row if own and (want.mode is Mode.OVERWRITE or not current) else current
        if session is None:
            self._draft.decide(saved.id, "unavailable", "this snapshot has its messages, but not its row")
            return
        self._put_shared(saved, session, saved.id)
        adds = _adds_messages(want)
        if want.mode is Mode.DIVERGED and not adds:
            self._copy_beside(saved, table, want)
        if want.mode is Mode.OVERWRITE:
            self._drop_later_rows(saved, table, tables.V1_CONTENT if is_v1 else tables.V2_CONTENT)
        if not is_v1:
            self._count_up_to(self._renumber(saved, table, want, adds=adds), saved, saved.id)
        self._merge([own] if own else [], want, adds=True)
        self._merge(saved.messages(table), want, adds=adds)
        # The other tables change as the chat goes on, so their rows are not mixed with later ones.
        if want.mode.replaces or not current:
            self._merge(saved.state(table), want, adds=True)

    def _copy_beside(self, saved: SavedSession, table: str, want: Wanted) -> None:
        """Plan a session that has diverged as a second one."""
        copy = SessionCopy(saved, Alias.for_copy(want.saved))
        if self._live.row(table, copy.id):
            rows = (row for row in copy.messages(table) if self._live.table(row.table).unique_columns)
            self._draft.copied_before(saved.id, copy.id, is_whole=all(map(self._current, rows)))
        elif self._put_copy(copy, table, want):
            self._draft.copied(saved.id, copy.id)

    def _under_other_ids(self, saved: SavedSession, want: Wanted) -> SessionCopy | None:
        """Return the session as it must be written here, if it or any of its rows has another id here."""
        if not (want.alias or (want.is_from_elsewhere and want.live and want.mode is not Mode.DIVERGED)):
            return None
        alias = want.alias or Alias(saved.id, want.saved.title)
        content = map(self._live.table, (*tables.V1_CONTENT, *tables.V2_CONTENT))
        present = {row.get("id") for table in content for row in tables.rows_of(table, alias.id)}
        copy = SessionCopy(saved, alias, present)
        return copy if copy.has_other_ids else None

    def _put_copy(self, copy: SessionCopy, table: str, want: Wanted) -> bool:
        """Plan a copy, or the rows that it lacks. A subagent has no list to be a copy in."""
        saved, own = copy.original, copy.session(table)
        if own is None or want.saved.remnant or (want.saved.parent and copy.id != saved.id):
            self._draft.conflict(saved.id)
            return False
        self._put_shared(saved, own.row, copy.id)
        as_new = Wanted(replace(want.saved, id=copy.id), None, Mode.REPLACE)
        if not (saved.is_v1 and table == V1_SESSION):
            self._count_up_to(self._renumber(copy, table, as_new, adds=True), saved, copy.id)
        self._merge(chain([own], copy.messages(table), copy.state(table)), as_new, adds=True)
        return True

    def _put_shared(self, saved: SavedSession, session: Row, owner: str) -> None:
        for shared in saved.shared(session):
            if self._live.table(shared.table).columns and not self._current(shared):
                self._put(shared, owner, is_shared=True)

    def _table_for(self, saved: SavedSession, want: Wanted) -> str | None:
        """Return the table of sessions that the chat goes into, or None if the app is not ready for it."""
        live = self._live
        if not live.is_version_2:
            was_version_2 = not saved.is_v1 and saved.database is not None and saved.database.is_version_2
            return None if was_version_2 else V1_SESSION
        will_convert = not (self._is_new or live.is_frozen(saved.id))
        if not saved.is_v1:
            return None if will_convert and live.row(V1_SESSION, saved.id) else V2_SESSION
        return V1_SESSION if live.has_v1_tables and (will_convert or want.saved.remnant) else V2_SESSION

    def _renumber(self, saved: SavedSession | SessionCopy, table: str, want: Wanted, *, adds: bool) -> int:
        """Keep the numbers of messages distinct, and return the highest."""
        messages = self._live.table(V2_MESSAGE)
        present = {number_in(row): row["id"] for row in tables.rows_of(messages, saved.id)}
        coming = {number_in(r.row): r.row["id"] for r in saved.messages(table) if r.table == V2_MESSAGE}
        highest = max([-1, *present, *coming])
        is_taken = any(present.get(number, name) != name for number, name in coming.items())
        if adds and is_taken and want.mode is not Mode.OVERWRITE:
            # To resume a deleted session starts one with its id, which counts from the beginning again.
            saved_ids, shift = set(coming.values()), highest + 1
            for number in (number for number, name in present.items() if name not in saved_ids):
                self._edits.put(V2_MESSAGE, {"id": present[number]}, {"seq": number + shift}, saved.id)
                highest = max(highest, number + shift)
        return highest

    def _count_up_to(self, highest: int, saved: SavedSession, session_id: str) -> None:
        counted = last_event(self._live.connection, session_id)
        if counted < highest and self._live.table(tables.COUNTER).columns:
            if saved.database and not saved.is_v1:  # queued prompts and instructions have numbers too
                highest = max(highest, last_event(saved.database.connection, saved.id))
            key = {"aggregate_id": Text.of(session_id)}
            self._edits.put(tables.COUNTER, key, {**key, "seq": highest}, session_id)

    def _drop_later_rows(self, saved: SavedSession, table: str, content: Sequence[str]) -> None:
        """Delete the rows that were not saved. This comes first, as one may have a saved row's number."""
        kept = {self._identity(row) for rows in (saved.messages(table), saved.state(table)) for row in rows}
        for name in (*content, *self._state_tables):
            for row in tables.rows_of(self._live.table(name), saved.id):
                if self._identity(SavedRow(name, row)) not in kept:
                    self._edits.delete(name, self._live.table(name).key_of(row), saved.id)

    def _merge(self, rows: Iterable[SavedRow], want: Wanted, *, adds: bool) -> None:
        """Put back each row's lost text, and with `adds` the rows that are missing."""
        for saved in rows:
            if saved.table == V2_PART:
                self._target(V2_PART).require("data")
            if not self._live.table(saved.table).unique_columns:
                continue  # this version lacks the table, and it holds no messages
            if (current := self._current(saved)) is None:
                if adds:
                    self._put(saved, want.saved.id)
            elif self._target(saved.table).fit(saved.row).items() <= current.items():
                continue
            elif _replaces(saved.row, current, want.mode):
                self._put(saved, want.saved.id)
            elif data := self._refilled(saved, current):
                key = self._live.table(saved.table).key_of(current)
                self._edits.put(saved.table, key, {"data": data}, want.saved.id)

    def _refilled(self, saved: SavedRow, current: Row) -> Cell:
        """Return a row's data with its saved text, or None if it has not lost any."""
        now, then = tables.data_in(current), tables.data_in(saved.row)
        if not now or not then:
            return None
        if saved.table == V2_MESSAGE and self._live.table(V2_PART).get({"message_id": current["id"]}):
            return None  # its pieces have moved into rows of their own
        data = refill(now, then, partial(_size_of, saved.table, text_in(saved.row, "type")))
        if data == now:
            return None
        return saved.row["data"] if data == then else tables.as_cell(data)

    def _put(self, saved: SavedRow, owner: str, *, is_shared: bool = False) -> None:
        target = self._target(saved.table)
        if (spelled := self._live.spelled(saved.row)) != saved.row:
            saved = SavedRow(saved.table, spelled)
        row = target.fit(saved.row)
        self._edits.copy(saved.table, target.table.key_of(row), row, saved.source, owner, shared=is_shared)

    def _current(self, saved: SavedRow) -> Row | None:
        table = self._live.table(saved.table)
        return table.get(table.key_of(saved.row))

    def _identity(self, saved: SavedRow) -> tuple[object, ...]:
        return saved.table, *self._live.table(saved.table).key_of(saved.row).values()

    def _target(self, name: str) -> TableTarget:
        return TableTarget(self._tree, self._path, self._live.table(name))


def _adds_messages(want: Wanted) -> bool:
    """Say whether to add missing messages. They stay out if the user may have undone them and continued."""
    if want.live is None or want.mode.replaces:
        return True
    if want.live.was_rewound_since(want.saved):
        return False
    if want.mode is Mode.FILL:
        return True
    with suppress(RepositoryDamaged):
        now = want.live.outline.load()
        then = want.saved.outline.load_with_sizes().aligned_with(now)
        # It has not diverged if an upgrade changed its ids, or if it lost all messages and was used again.
        return Mode.between(then, now) is not Mode.DIVERGED or now.messages.isdisjoint(then.messages)
    return False


def _replaces(saved: Row, current: Row, mode: Mode) -> bool:
    """Say whether a saved row replaces the current one: on request, or if that is broken or older."""
    if mode is Mode.OVERWRITE or ("data" in current and not tables.data_in(current)):
        return True
    then, now = saved.get("time_updated"), current.get("time_updated")
    return mode.replaces and isinstance(then, int) and isinstance(now, int) and then > now


def _size_of(table: str, kind: str, data: Json) -> int:
    """Return the `Message.size` of what a row says. `kind` is the type of a message of version 2."""
    if table == V1_PART:
        message = message_in("", data, {})
        return message.size if message else 0
    if table == V2_PART:
        return _size_of(V2_MESSAGE, "assistant", {"content": [data]})
    return sum(message.size for message in V2Message("", kind, data).messages()) if table == V2_MESSAGE else 0
