"""Plans the restore of Zed's threads: first their rows in `threads.db`, then those in the sidebars.

A thread that has diverged comes back as a second thread. One that is still on disk keeps the folders that
it has now, so that a restore does not take back a relink.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xxhash import xxh3_128_digest

from backup_tool.apps.zed import layout, text_threads, threads
from backup_tool.apps.zed.sidebar import ChannelSidebars, folders_in, has_stale_folder
from backup_tool.model.chat import Alias, Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.view import File, Tree, View, tree_of
from backup_tool.sqlite.rows import Row, Schema, Table, Text
from backup_tool.system.times import to_datetime
from backup_tool.toolkit.cells import instant_in, text_in
from backup_tool.toolkit.table_target import TableTarget, Template, healthy_image, open_target, plan_rebuild

_OWN_FOLDERS = ("folder_paths", "folder_paths_order")
_FOLDER_COLUMNS = (*_OWN_FOLDERS, "main_worktree_paths", "main_worktree_paths_order")
"""A sidebar row has all four. A thread's own row has the first two."""


@dataclass(frozen=True)
class _Placed:
    """A thread that is in `threads.db`, or will be."""

    want: Wanted
    head: Row
    """Its row there, without the content."""
    has_moved: bool
    """That row names other folders than the saved one does."""

    @property
    def id(self) -> str:
        return text_in(self.head, "id")

    @property
    def folders(self) -> Row:
        """Its folders as the cells of a sidebar row."""
        paths, order = (self.head.get(name) for name in _OWN_FOLDERS)
        return dict(zip(_FOLDER_COLUMNS, (paths, order, paths, order), strict=True))


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    routes: defaultdict[tuple[Tree, Tree], list[Wanted]] = defaultdict(list)
    for want in wanted:
        tree = tree_of(saved, want.saved.store)
        live = tree_of(draft.live, want.live.store) if want.live else draft.counterpart(tree)
        if want.saved.store.path == layout.THREADS_DATABASE:
            routes[tree, live].append(want)
        else:
            text_threads.plan_restore(want, tree, live, draft)
    for (tree, live), wants in routes.items():
        placed = list(_plan_content(tree, live, wants, draft))
        _Relister(tree, live, draft).plan([thread for thread in placed if not thread.want.saved.parent])


def _plan_content(tree: Tree, live: Tree, wants: list[Wanted], draft: Draft) -> Iterator[_Placed]:
    path = layout.THREADS_DATABASE
    plan = draft.database(live, path)
    with tree.database(path) as connection:
        source, schema = Table(connection, layout.THREADS), Schema.of(connection)
        if plan.schema:  # that is from another snapshot; columns are only ever added, so take the longer
            plan.create(max(plan.schema, schema, key=lambda each: len("".join(each.statements))))
        with open_target(live, path, layout.THREADS, draft, Template(schema)) as target:
            target.require(*threads.COLUMNS)
            for want in wants:
                row = source.get({"id": Text.of(want.saved.id)})
                if row and (kept := _plan_row(want, row, tree.files[path], target, draft)):
                    head = {name: cell for name, cell in kept.items() if name != "data"}
                    yield _Placed(want, head, has_moved=folders_in(head) not in ((), folders_in(row)))
            _plan_times(wants, target, draft)


def _plan_times(wants: list[Wanted], target: TableTarget, draft: Draft) -> None:
    """Plan to repair the times that hide these threads, whichever threads have them."""
    hidden = [want for want in wants if want.live is None or want.live.listed is False]
    bad = threads.with_bad_times(target.table.connection) if hidden else []
    for row in bad:
        time = to_datetime(instant_in(row, "updated_at") or draft.now).isoformat()
        edits = draft.database(target.tree, target.path).edits
        edits.put(layout.THREADS, {"id": row["id"]}, {"updated_at": Text.of(time)}, hidden[0].saved.id)
    for want in hidden:
        if bad and want.mode is Mode.FILL and want.saved.id not in draft.verdicts:
            draft.decide(want.saved.id, "relist", "a bad time in one thread hid them all")


def _plan_row(want: Wanted, saved: Row, source: File, target: TableTarget, draft: Draft) -> Row | None:
    """Plan a thread's content, and return the row that will hold the saved messages."""
    edits, match = draft.database(target.tree, target.path).edits, {"id": saved["id"]}
    current, row = target.table.get(match), target.fit(saved)
    # The thread may have been relinked since, and stays where it is filed now.
    filing: Row = {}
    if current and folders_in(current) and want.mode is not Mode.OVERWRITE:
        filing = {name: current[name] for name in _OWN_FOLDERS if name in current}
    if want.alias:
        return _plan_as(want.alias, {**row, **filing}, target, draft)
    lacks_text = want.mode is Mode.DIVERGED or (want.mode is Mode.FILL and bool(want.cut))
    if current and lacks_text and (refilled := threads.refilled(current, saved)):
        edits.put(layout.THREADS, match, refilled, want.saved.id)
        return refilled
    if lacks_text or _may_hold_newer_work(want):
        return _plan_copy(want.saved, {**row, **filing}, target, draft)
    row = {name: cell for name, cell in row.items() if name not in filing}
    if current and (row.items() <= current.items() or not want.mode.replaces):
        return current
    edits.copy(layout.THREADS, match, row, source, want.saved.id)
    return {**row, **filing}


def _may_hold_newer_work(want: Wanted) -> bool:
    """Say whether the thread on disk is unreadable but was saved later, so that no snapshot has it."""
    if want.mode is not Mode.REPLACE or want.live is None or not want.live.damage:
        return False
    return (want.live.updated or 0) > (want.saved.updated or 0)


def _plan_copy(chat: Chat, row: Row, target: TableTarget, draft: Draft) -> Row | None:
    if chat.parent:  # only its parent can open a subagent, and would not know of a copy
        draft.conflict(chat.id)
        return None
    alias = Alias.for_copy(chat)
    if target.table.get({"id": Text.of(alias.id)}):
        return None
    draft.copied(chat.id, alias.id)
    return _plan_as(alias, row, target, draft)


def _plan_as(alias: Alias, row: Row, target: TableTarget, draft: Draft) -> Row:
    match = {"id": Text.of(alias.id)}
    row = {**threads.retitled(row, alias.title), **match}
    draft.database(target.tree, target.path).edits.put(layout.THREADS, match, row, alias.id)
    return row


class _Relister:
    """Adds threads to the sidebar of each release channel."""

    def __init__(self, tree: Tree, live: Tree, draft: Draft) -> None:
        self._tree, self._live, self._draft = tree, live, draft
        self._saved, self._now = ChannelSidebars(tree), ChannelSidebars(live)

    def plan(self, placed: list[_Placed]) -> None:
        if not placed:
            return
        for path in sorted({*self._saved.channels, *self._now.channels}):
            if path in self._live.corrupt:
                self._rebuild(path, placed)
            elif path in self._now.channels:
                self._add_to(path, placed, None)
            elif self._is_wiped(path):
                self._create(path, placed)
            else:
                self._draft.note(
                    f"{self._live.root.path / path} has no sidebar that chatbak can add to. Zed lists the "
                    "threads again when it starts; look in its thread history for the older ones."
                )

    def _is_wiped(self, path: str) -> bool:
        """Say whether the threads are gone too. If not, a new sidebar would lack those never lost."""
        is_gone = self._live.knows(path) and path not in self._live.files
        return is_gone and not self._draft.was_there(self._live, layout.THREADS_DATABASE)

    def _rebuild(self, path: str, placed: list[_Placed]) -> None:
        if plan_rebuild(self._live, path, healthy_image(self._tree, path), self._draft):
            for thread in placed:
                if thread.want.mode is Mode.FILL:
                    self._draft.decide(thread.want.saved.id, "relist", "the sidebar's database is rebuilt")

    def _create(self, path: str, placed: list[_Placed]) -> None:
        if path not in self._tree.corrupt:
            with self._tree.database(path) as connection:
                self._add_to(path, placed, Template.of(connection, layout.MIGRATIONS))

    def _add_to(self, path: str, placed: list[_Placed], if_missing: Template | None) -> None:
        edits = self._draft.database(self._live, path).edits
        with open_target(self._live, path, layout.SIDEBAR, self._draft, if_missing) as target:
            target.require("session_id", "title", "updated_at")
            for thread in placed:
                current = self._now.channels.get(path, {}).get(thread.id)
                saved = self._saved.channels.get(path, {}).get(thread.want.saved.id)
                if current is None and (saved or not any(self._now.rows(thread.id))):
                    row = self._new_row(thread, saved)
                    edits.put(layout.SIDEBAR, {"session_id": row["session_id"]}, target.fit(row), thread.id)
                elif current and (better := _better_folders(saved, current, thread)):
                    match = {name: current[name] for name in target.table.unique_columns or ["session_id"]}
                    folders = {name: better.get(name) for name in _FOLDER_COLUMNS}
                    edits.put(layout.SIDEBAR, match, target.table.fit(folders), thread.id)

    def _new_row(self, thread: _Placed, saved: Row | None) -> Row:
        """Return the saved sidebar row or, if there is none, the one that Zed itself would make."""
        head, key = thread.head, Text.of(thread.id)
        own = {"session_id": head["id"], "title": head["summary"], "thread_id": xxh3_128_digest(key)}
        like_zed = {name: head.get(name) for name in ("updated_at", "created_at", *_OWN_FOLDERS)}
        saved = saved or next(self._saved.rows(thread.want.saved.id), {})
        row = {**own, **like_zed, **saved}
        if thread.has_moved:
            row |= thread.folders
        if thread.id != thread.want.saved.id:  # it is a copy
            row |= {**own, "title_override": own["title"]}
        return row


def _better_folders(saved: Row | None, current: Row, thread: _Placed) -> Row | None:
    """Return the folders to give an entry: the saved entry's, or the thread's own if it has too many."""
    is_hidden = has_stale_folder(current, thread.head)
    if saved and not thread.has_moved and saved.get("folder_paths") != current.get("folder_paths"):
        would_show_it = is_hidden and not has_stale_folder(saved, thread.head)
        if would_show_it or thread.want.mode is Mode.OVERWRITE:
            return saved
    return thread.folders if is_hidden and thread.want.saved.listed is False else None
