"""Keeps what is withheld out of one app's part of a snapshot.

The chats are listed before anything is copied. Whatever could hold several chats is first fixed, as a private
copy or a read transaction, and if it changed after that listing they are listed again. So a chat that is
begun during the snapshot is judged before a byte of it is stored.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import BinaryIO

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.image_capture import DatabaseGuard, GoesWhole
from backup_tool.engine.history.history import Baseline, History
from backup_tool.engine.privacy.encodings import CannotUnpack
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.secret_rows import mask_rows, mask_schema
from backup_tool.engine.privacy.shared_rows import merge_indexes
from backup_tool.engine.privacy.spool import spooled
from backup_tool.engine.privacy.stored_rows import TableRow
from backup_tool.engine.privacy.uses import Uses
from backup_tool.engine.views.live import LiveTree, scan
from backup_tool.errors import NoSpace, WriteFailed, describe_bug
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, Store
from backup_tool.model.stores import Database
from backup_tool.model.view import File, Tree, View
from backup_tool.repo.repository import new_id

_CANNOT_UNPACK = "it is compressed and damaged, so an erased secret in it could not be masked"


class Guard:
    """Decides what may be stored of one app. Making one drops the withheld files from the app's trees."""

    def __init__(self, history: History, app: App, trees: Sequence[LiveTree], baseline: Baseline) -> None:
        self._history, self._app, self._trees = history, app, trees
        self._withheld, self._known = history.withheld, dict(baseline.chats)
        self._scanned: dict[str, LiveTree] = {}
        self.warnings: list[str] = []
        self.reader_failed = False
        self.follows_same_rules = bool(baseline.record) and baseline.has_same_rules
        """Whether the last snapshot left out all that this one does, so that its bytes can be relied on."""
        self._removal: Removal | None = None
        self._unplaced: set[Store] = set()
        if self._withheld.has_chats_in(app.name):
            self._start(baseline)
        self._narrow_trees()

    def watches(self, store: Store) -> bool:
        """Say whether a file has to be looked into before it is stored."""
        if self._withheld.secrets or self.reader_failed:
            return True
        return self._removal is not None and (self._removal.is_shared(store) or store in self._unplaced)

    @contextmanager
    def content_of(self, tree: LiveTree, path: str) -> Iterator[tuple[BinaryIO | None, bool]]:
        """Yield what may be stored of a plain file, if anything, and whether that is all of it."""
        store = tree.store(path)
        with ExitStack() as stack:
            with (tree.root.path / path).open("rb") as live:
                whole = stack.enter_context(spooled(_as_long_as_it_is_now(live)))
            if self._removal and self._has_changed(store):
                self._removal = self._decide()
            rest = self._without_chats(store, whole)
            if rest is None:
                yield None, False
                return
            rest, secrets = stack.enter_context(rest), self._withheld.secrets
            try:
                if secrets and (masked := secrets.masked_file(rest)):
                    rest = stack.enter_context(spooled(masked))
            except CannotUnpack:
                raise OSError(_CANNOT_UNPACK) from None
            rest.seek(0)
            yield rest, rest is whole

    def of_database(self, store: Store, rule: Database) -> DatabaseGuard | None:
        if not self.watches(store):
            return None
        # A named folder's database is one chat and may be encrypted, so its bytes are judged as any file's.
        secrets = self._withheld.secrets if self._app.allow_list.takes_any_file else None
        edit = partial(self._edit_database, store, rule)
        return DatabaseGuard(edit, self.follows_same_rules, secrets.may_show_in if secrets else None)

    def _edit_database(
        self,
        store: Store,
        rule: Database,
        source: apsw.Connection,
        copy: apsw.Connection,
        changed: Iterable[TableRow] | None,
    ) -> bool:
        """Take all that is withheld out of a writable copy of `source`, and say whether there was any.

        Secrets are looked for in the `changed` rows, or in all.
        """
        removal = self._removal
        if removal and (rule.spare_of or (source is copy and not rule.only) or self._has_changed(store)):
            # A spare copy, or what is salvaged from a corrupt file, can hold chats that are long gone.
            removal = self._decide(Store(store.root, rule.main_path(store.path)), source)
        if removal and removal.drops(store):
            raise GoesWhole
        is_edited = bool(removal and removal.is_shared(store) and removal.rows.take_out(copy))
        if secrets := self._withheld.secrets:
            failures = secrets.unpack_failures
            is_edited |= mask_rows(copy, secrets, changed)
            is_edited |= mask_schema(copy, secrets)
            if secrets.unpack_failures > failures:  # one bad row must not keep every chat out of the backup
                self.warnings.append(
                    f"{store.path} has a compressed value that does not unpack. It is stored as it is, so an "
                    "erased secret in it would not be masked."
                )
        if secrets or (removal and removal.owners.going):
            merge_indexes(copy)
        return is_edited

    def edit_later_rows(
        self, store: Store, rule: Database, source: apsw.Connection, rows: apsw.Connection
    ) -> None:
        """Take all that is withheld out of the rows that a database has gained since its last image.

        A blob that no chat uses yet may be from the middle of a withheld chat's turn, if such a chat is among
        them, or the app has an ignored project open. That waits for the next run, which finds it again.
        """
        is_edited = self._edit_database(store, rule, source, rows, None)
        if self._removal is None or self.reader_failed:
            return
        if (is_edited and self._uses.going) or (rule.shared and self._uses.folders):
            self._removal.rows.take_out_unclaimed(rows)

    def finish(self) -> None:
        """Remember what the left-out chats use, for later snapshots and restores."""
        if self._removal:
            self._uses.save(self._withheld, self._app.name)

    def _start(self, baseline: Baseline) -> None:
        app, withheld = self._app, self._withheld
        self._uses = Uses.load(withheld, app.name)
        self._companions = [chat for name in app.companions for chat in self._note_live_chats(APPS[name])]
        before, remembered = withheld.ids_in(app.name), dict(withheld.left_out.chats(app.name))
        self._removal = removal = self._decide()
        came_back = {chat.id for chat in removal.staying if chat.id in before} - baseline.chats.keys()
        if came_back or any(chat.id in baseline.chats for chat in removal.going):  # it has changed project
            self.follows_same_rules = False
            if came_back:
                left = [remembered[chat_id].project for chat_id in came_back & remembered.keys()]
                self._uses = self._uses.of_still_withheld(withheld, app.name, left)
            else:
                self._uses = self._uses.of_going_only()
            self._removal = removal = self._decide()
        if not self.follows_same_rules:
            self.warnings += removal.limits

    def _narrow_trees(self) -> None:
        """Drop the withheld files from the trees, and have those read again that old rules let through."""
        for tree in self._trees:
            for path in list(tree.files):
                if self._removal and self._removal.drops(tree.store(path)):
                    tree.leave_out(path)
                elif not self.follows_same_rules and self.watches(tree.store(path)):
                    tree.treat_as_changed(path)

    def _note_live_chats(self, app: App) -> list[Chat]:
        """Return another app's chats, and remember those that are withheld."""
        baseline, chats = self._history.baseline(app), []
        view = _views_of(scan(self._history.context, app, baseline.files))
        with suppress(Exception):  # that app's own turn reports a reader that fails
            chats = self._withheld.read_chats(app, view, Reading(baseline.chats))
            self._withheld.remember(app.name, chats)
        return chats

    def _decide(self, store: Store | None = None, connection: apsw.Connection | None = None) -> Removal:
        """List the chats as they are now. `connection` stands in for the database at `store`."""
        app, withheld, roots = self._app, self._withheld, [tree.root for tree in self._trees]
        trees = list(self._trees)
        if self._scanned:
            trees = [LiveTree(self._history.context, app, root, {}, roots) for root in roots]
        view = _views_of(trees, store, connection)
        try:
            chats = withheld.read_chats(app, view, Reading(self._known))
            ids = withheld.ids_in(app.name, chats)
            removal = Removal(
                app, view, chats, ids, withheld.projects, self._uses, companions=self._companions
            )
        except (NoSpace, WriteFailed):
            raise
        except Exception as error:
            removal = self._without_a_reader(view, error)
        withheld.left_out.note(app.name, removal.going)
        if store is None:
            self._scanned = {tree.root.key: tree for tree in trees}
            self._known = {chat.id: chat for chat in removal.staying}
            self._unplaced = {chat.store for chat in removal.staying if not chat.project}
            for chat_id in self._known:
                withheld.left_out.chats(app.name).pop(chat_id, None)
        return removal

    def _without_a_reader(self, view: View, error: Exception) -> Removal:
        """Go on with what is known. A leak can be erased, but a chat that was never stored is gone."""
        if not self.reader_failed:
            self.reader_failed = True
            self.warnings.append(
                f"{self._app.title}'s chats could not be told apart by project ({describe_bug(error)}). "
                "Left out are the ignored and erased chats known so far, and what names an ignored folder. "
                "All else is stored, so a new chat of an ignored project MAY BE IN THIS SNAPSHOT. Please "
                "report this bug. Once it is fixed, `chatbak erase --project` removes such chats."
            )
        remembered = self._withheld.left_out.chats(self._app.name)
        chats: list[Chat] = list({**self._known, **remembered}.values())
        ids = self._withheld.ids_in(self._app.name, chats)
        return Removal(
            self._app,
            view,
            chats,
            ids,
            self._withheld.projects,
            self._uses,
            may_read=False,
            companions=self._companions,
        )

    def _has_changed(self, store: Store) -> bool:
        with suppress(OSError):
            return not self._scanned[store.root].is_as_scanned(store.path)
        return True

    def _without_chats(self, store: Store, copy: BinaryIO) -> BinaryIO | None:
        removal = self._removal
        if removal is None:
            return copy
        if self.reader_failed and removal.is_shared(store) and removal.starts_in_a_project(store, copy):
            return None
        return removal.without_chats(store, copy)


class _QuietTree(Tree):
    """A live tree for the guard's own reading, so that its troubles are not the snapshot's."""

    def __init__(self, live: LiveTree, path: str | None, connection: apsw.Connection | None) -> None:
        files: dict[str, File] = dict(live.files)
        if path:
            files[path] = File(path, files[path].size if path in files else 1, 0, new_id())
        super().__init__(live.root, files)
        self._live, self._path, self._connection = live, path, connection
        self.unread, self.left_out = dict(live.unread), live.left_out

    def _open(self, file: File) -> BinaryIO:
        return (self.root.path / file.path).open("rb")

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        if self._connection and file.path == self._path:
            return nullcontext(self._connection)
        return self._live.unchecked_database(file.path)


def _views_of(
    trees: Sequence[LiveTree], store: Store | None = None, connection: apsw.Connection | None = None
) -> View:
    return [
        _QuietTree(tree, store.path if store and store.root == tree.root.key else None, connection)
        for tree in trees
    ]


def _as_long_as_it_is_now(stream: BinaryIO) -> Iterator[bytes]:
    """Yield the blocks that a file has now, since it may still be growing."""
    left = os.fstat(stream.fileno()).st_size
    while block := stream.read(min(left, 1 << 20)):
        left -= len(block)
        yield block
