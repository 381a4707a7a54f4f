"""Turns the saved versions that are wanted of one app into a part of a plan."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from backup_tool.engine.history.compare import has_more, restore_mode
from backup_tool.engine.history.diff import loss_of
from backup_tool.engine.history.history import History, Version
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import FileRecord, open_journals
from backup_tool.engine.restore.deleted_since import without_dismissed_chats
from backup_tool.engine.restore.new_home import Places
from backup_tool.engine.restore.side_files import SideFiles
from backup_tool.engine.views.utf16 import in_utf8
from backup_tool.engine.write.plan import ChatOutcome, Plan
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.model.changes import Change, PutFile
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.draft import Action, Draft, Mode, Wanted
from backup_tool.model.names import Names
from backup_tool.model.view import EmptyTree, Tree
from backup_tool.repo.manifest import Manifest
from backup_tool.toolkit.table_target import plan_rebuild


class Merge:
    def __init__(self, history: History, survey: Survey, app: App, places: Places | None = None) -> None:
        self._places = places or Places(history)
        self._history, self._survey, self._app = history, survey, app
        self.draft = self._new_draft()
        self._wanted: defaultdict[tuple[str, str], list[tuple[Version, Wanted]]] = defaultdict(list)
        self._settled: list[ChatOutcome] = []
        self._rebuilt: dict[Store, bool] = {}
        self._side_files: list[Change] = []

    def want(self, version: Version, overwrites: Callable[[Chat, Mode], bool]) -> None:
        saved, now = version.chat, self._survey.inventory
        live = now.chats.get(saved.key)
        if version.manifest.masked and live and not live.remnant:
            self._settle(version, "unchanged", "a masked copy never replaces the chat that is on disk")
        elif not now.covers(saved.tool, *saved.store):
            if live is None or live.remnant:
                where = "/".join(saved.store)
                self._settle(version, "unavailable", f"its place, {where}, cannot be reached here; see --to")
        elif not now.has_corrupt_store(saved):
            mode = restore_mode(saved, live)
            if live and overwrites(saved, mode):
                mode = Mode.OVERWRITE
            self._wanted[version.manifest.id, self._places.origin(version)].append(
                (version, Wanted(saved, live, mode))
            )
        elif self._rebuild(saved.store):
            self._settle(version, "restore", "its database is rebuilt")
        else:
            self._settle(
                version, "unavailable", "its database is corrupt, and no snapshot has a healthy copy"
            )

    def want_side_files(
        self, manifests: Sequence[Manifest], versions: Sequence[Version], named: Container[ChatKey]
    ) -> None:
        """Plan to add the files that these chats once had beside their messages, from any of `manifests`."""
        now = self._survey.inventory
        in_reach = {
            version.chat.id: version
            for version in versions
            if now.covers(version.chat.tool, *version.chat.store) and not now.has_corrupt_store(version.chat)
        }
        finder = SideFiles(self._history, self._places, self._app, now, self._new_draft)
        self._side_files = list(finder.plan(manifests, list(in_reach.values()), named))
        wanted = {version.chat.id for batch in self._wanted.values() for version, _ in batch}
        for owner in dict.fromkeys(change.owner for change in self._side_files):
            if owner in in_reach and owner not in wanted:
                self._settle(in_reach[owner], "repair", "")

    def add_to(self, plan: Plan, *, everything: bool) -> None:
        """`everything` says that the user asked for all of this app, and not for some chats."""
        draft = self.draft
        if (self._wanted or everything) and self._rebuild_lists():
            # Rows cannot be planned against a database that is yet to be built. The next round does it.
            for version, _ in (pair for batch in self._wanted.values() for pair in batch):
                self._settle(version, "restore", "after its list is rebuilt")
            self._wanted.clear()
        batches = ((self._places.view(batch[0][0]), [w for _, w in batch]) for batch in self._wanted.values())
        self._app.plan_restore(batches, draft)
        changed = draft.owners() | {change.owner for change in self._side_files}
        plan.chats += self._settled
        plan.chats += [self._outcome(*pair, changed) for batch in self._wanted.values() for pair in batch]
        changes = [
            without_dismissed_chats(self._history, self._app, change, draft) for change in draft.finish()
        ]
        if self._wanted:  # otherwise there may be no repository
            changes = [in_utf8(self._history.repository.reader, change) for change in changes]
        taken = {change.target for change in changes}
        side_files = {change.target: change for change in self._side_files if change.target not in taken}
        plan.add_or_put_off(self._with_usable_names([*side_files.values(), *changes]), self._app.title)
        plan.notes += draft.notes

    def _new_draft(self) -> Draft:
        trees, now = self._survey.trees[self._app.name], self._survey.inventory.time
        draft = Draft(trees, self._counterpart, self._app.allow_list.rule_for, now)
        draft.is_own_work = self._is_as_restored
        draft.is_unfinished = lambda tree, path: (tree.root.key, path) in self._unfinished_files
        return draft

    def _with_usable_names(self, changes: list[Change]) -> Iterator[Change]:
        """A file from another system may have a name that this one refuses, or takes for another."""
        machine, trees = self._history.context.machine, self._survey.trees[self._app.name]
        names = {tree.root: Names(machine.home_layout, tree.files) for tree in trees}
        for change in changes:
            if change.exists or type(change) is not PutFile or change.root not in names:
                yield change
                continue
            path, rule_for = names[change.root].place_for(change.path), self._app.allow_list.rule_for
            if path == change.path:
                yield change
            elif not rule_for(path):
                self.draft.note(f"{change.target} cannot have that name here, so it is left out; see --to.")
            elif path not in self._survey.tree_of(change.root).files:
                if path.casefold() != change.path.casefold():
                    self.draft.note(f"{change.path} cannot have that name here, so it becomes {path}.")
                yield replace(change, path=path)

    def _outcome(self, version: Version, want: Wanted, changed: set[str | None]) -> ChatOutcome:
        loss = loss_of(want.saved, self._survey.inventory)
        is_changed = want.saved.id in changed or bool(loss and changed.intersection(want.saved.needs))
        action: Action = "unchanged"
        detail = ""
        if verdict := self.draft.verdicts.get(want.saved.id):
            action, detail = verdict
        elif is_changed and want.mode is Mode.FILL:
            action = "relist" if loss and loss.kind == "unlisted" else "repair"
        elif is_changed:
            action = "restore"
            if want.mode is Mode.OVERWRITE and want.live and has_more(want.live, than=want.saved):
                detail = "its newer messages are replaced"
        elif loss and loss.kind == "shrunk" and want.cut:
            action = "conflict"
            detail = "a message has other words now, so it stays; --chat with --overwrite replaces it"
        elif loss:
            action, detail = "unavailable", f"it is {loss.kind}, and this snapshot has nothing that mends it"
        return ChatOutcome(want.saved, action, version.manifest, detail)

    def _settle(self, version: Version, action: Action, detail: str) -> None:
        self._settled.append(ChatOutcome(version.chat, action, version.manifest, detail))

    def _rebuild_lists(self) -> bool:
        """Plan to rebuild the corrupt databases that only list chats, and say if there are any."""
        trees, chats = self._survey.trees[self._app.name], self._survey.inventory.chats.values()
        corrupt = {tree.store(path) for tree in trees for path in tree.corrupt if not tree.is_spare(path)}
        saved = self._history.baseline(self._app).chats.values() if corrupt else ()
        lists = corrupt - self._rebuilt.keys() - {chat.store for chat in (*chats, *saved)}
        return any([self._rebuild(store) for store in sorted(lists)])  # noqa: C419 - each must be planned

    def _rebuild(self, store: Store) -> bool:
        """Plan to rebuild a corrupt database from its last healthy image, if there is one."""
        if store not in self._rebuilt:
            image = self._history.last_healthy(self._app.name, store)
            live = self._survey.tree(self._app.name, store.root)
            self._rebuilt[store] = bool(image and live and plan_rebuild(live, store.path, image, self.draft))
        return self._rebuilt[store]

    def _is_as_restored(self, tree: Tree, path: str) -> bool:
        """Whether a file differs from a snapshot only by what a restore did to it, such as a relink."""
        live = self._survey.tree(self._app.name, tree.root.key)
        if live is None or not self._history.has_repository:
            return False
        return (tree.root.key, path, live.digest(path)) in self._restored_files

    @cached_property
    def _restored_files(self) -> set[tuple[str, str, str | None]]:
        repository, found = self._history.repository, set[tuple[str, str, str | None]]()
        for journal in open_journals(repository, self._history.context.machine.host_id):
            with suppress(RepositoryDamaged):
                steps = journal.changes(repository.reader) if journal.command == "restore" else ()
                found |= {(s.root, s.path, s.after) for s in steps if isinstance(s, FileRecord) and s.after}
        return found

    @cached_property
    def _unfinished_files(self) -> set[tuple[str, str]]:
        """Those of the restores that were interrupted since the last change that finished."""
        history, found = self._history, set[tuple[str, str]]()
        host = history.context.machine.host_id
        journals = open_journals(history.repository, host) if history.has_repository else []
        for journal in takewhile(lambda journal: journal.was_interrupted, reversed(journals)):
            with suppress(RepositoryDamaged):
                steps = journal.changes(history.repository.reader) if journal.command == "restore" else ()
                found |= {step.store for step in steps if not step.existed}
        return found

    def _counterpart(self, saved: Tree) -> Tree:
        if live := self._survey.tree(self._app.name, saved.root.key):
            return live
        out_of_reach = EmptyTree(saved.root)
        out_of_reach.unread[""] = "it is not one of the app's folders here"  # so nothing is put there
        return out_of_reach
