"""Turns the chosen saved versions of one app's chats into that app's part of a plan."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile

from backup_tool.engine.history.compare import has_more, restore_mode
from backup_tool.engine.history.diff import loss_of
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.journal import ChangeRecord, FileRecord, Journal, open_journals
from backup_tool.engine.restore.dismissed_rows import without_dismissed_chats
from backup_tool.engine.restore.saved_images import image_to_start_from
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.restore.side_files import SideFileFinder
from backup_tool.engine.views.utf16 import in_utf8
from backup_tool.engine.write.plan import ChatOutcome, Plan
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.model.changes import Change, PutFile
from backup_tool.model.chat import Alias, Chat, ChatKey, Store, copy_id
from backup_tool.model.draft import Action, Draft, Wanted
from backup_tool.model.names import FileNames
from backup_tool.model.outline import Mode
from backup_tool.model.taken_rows import SavedImage
from backup_tool.model.view import EmptyTree, Tree, tree_of
from backup_tool.repo.manifest import Manifest
from backup_tool.toolkit.table_target import plan_rebuild


class AppPlanner:
    """Collects the chats to restore to one app, and has the app plan the changes in a `Draft`.

    It decides what needs no knowledge of the app's format: whether a chat's place can be reached, whether
    a corrupt database must be rebuilt first, and how the saved version relates to the one on disk.
    """

    def __init__(self, history: History, survey: Survey, app: App, views: SavedViews) -> None:
        self._history, self._survey, self._app, self._views = history, survey, app, views
        self._now = survey.inventory
        self.draft = self._new_draft()
        self.draft.image_to_start_from = self._image_to_start_from
        self._wanted: list[tuple[SavedChat, Wanted]] = []
        """The chats for the app to plan."""
        self._settled: list[ChatOutcome] = []
        """The outcomes of the chats that the app is not asked about."""
        self._rebuilt: dict[Store, bool] = {}
        self._side_files: list[Change] = []

    def add_chats(self, versions: Iterable[SavedChat], to_overwrite: Container[ChatKey] = ()) -> None:
        """Add those of the versions that are this app's."""
        for version in versions:
            if version.chat.tool == self._app.name:
                self.add_chat(version, overwrite=version.chat.key in to_overwrite)

    def add_chat(self, version: SavedChat, *, overwrite: bool = False, alias: Alias | None = None) -> None:
        saved, live = version.chat, self._now.chats.get(version.chat.key)
        is_on_disk = live is not None and not live.remnant
        if version.snapshot.masked and is_on_disk:
            self._settle(version, "unchanged", "a masked copy never replaces the chat that is on disk")
        elif not self._now.covers(saved.tool, *saved.store):
            if not is_on_disk:
                where = "/".join(saved.store)
                self._settle(version, "unavailable", f"its place, {where}, cannot be reached here; see --to")
        elif not self._now.has_corrupt_store(saved):
            mode = Mode.OVERWRITE if overwrite and live else restore_mode(saved, live)
            is_from_elsewhere = version.snapshot.host.id != self._history.context.machine.host_id
            self._wanted.append((version, Wanted(saved, live, mode, alias, is_from_elsewhere)))
            is_healthy = live is not None and not (live.damage or live.has_unread_content)
            if mode is Mode.REPLACE and is_from_elsewhere and is_healthy:
                self.draft.superseded.add(saved.id)
        elif self._rebuild(saved.store):
            self._settle(version, "restore", "its database is rebuilt", awaits_rebuild=True)
        else:
            detail = "its database is corrupt, and no snapshot has a healthy copy"
            self._settle(version, "unavailable", detail)

    def add_side_files(
        self, snapshots: Sequence[Manifest], versions: Sequence[SavedChat], named: Container[ChatKey]
    ) -> None:
        """Add the files that these chats once had beside their messages, from any of the snapshots."""
        now, tool = self._now, self._app.name
        own = {version.chat.id: version for version in versions if version.chat.tool == tool}
        in_reach = {
            chat_id: version
            for chat_id, version in own.items()
            if now.covers(tool, *version.chat.store) and not now.has_corrupt_store(version.chat)
        }
        finder = SideFileFinder(self._history, self._views, self._app, now, self._new_draft)
        self._side_files = list(finder.plan(snapshots, list(in_reach.values()), named))
        added = {version.chat.id for version, _ in self._wanted}
        for owner in dict.fromkeys(change.owner for change in self._side_files):
            if owner in in_reach and owner not in added:
                self._settle(in_reach[owner], "repair", "")

    def finish(self, plan: Plan, *, is_for_whole_app: bool = False) -> None:
        """Have the app plan the restore of the chats, and add the changes and outcomes to `plan`."""
        history, app, draft = self._history, self._app, self.draft
        if (self._wanted or is_for_whole_app) and self._rebuild_lists():
            # Rows cannot be planned against a database that is yet to be built. The next round does it.
            for version, _ in self._wanted:
                self._settle(version, "restore", "after its list is rebuilt", awaits_rebuild=True)
            self._wanted.clear()
        app.plan_restore(self._batches(), draft)
        changed = draft.owners() | {change.owner for change in self._side_files}
        plan.chats.extend(self._settled)
        plan.chats.extend(self._outcome(version, want, changed) for version, want in self._wanted)
        changes = [without_dismissed_chats(history, app, change, draft) for change in draft.finish()]
        if self._wanted:  # otherwise there may be no repository
            changes = [in_utf8(history.repository.reader, change) for change in changes]
        taken = {change.target for change in changes}
        side_files = {change.target: change for change in self._side_files if change.target not in taken}
        plan.add_or_put_off(self._with_usable_names([*side_files.values(), *changes]), app.title)
        plan.notes.extend(draft.notes)

    def _batches(self) -> Iterator[tuple[list[Tree], list[Wanted]]]:
        """Yield the chats that come from one snapshot and root, with the view of that snapshot.

        The newest comes first, so that the files which chats share are taken from it. Chats are in the
        order in which their files are stored, so that neighbours find their frame unpacked.
        """
        batches = defaultdict(list)
        for version, want in sorted(self._wanted, key=lambda p: (-p[0].snapshot.sequence, p[0].chat.store)):
            batches[version.snapshot.id, self._views.origin(version)].append((version, want))
        for batch in batches.values():
            first_version, _ = batch[0]
            yield self._views.view(first_version), [want for _, want in batch]

    def _settle(
        self, version: SavedChat, action: Action, detail: str, *, awaits_rebuild: bool = False
    ) -> None:
        self._settled.append(ChatOutcome(version.chat, version.snapshot, action, detail, awaits_rebuild))

    def _outcome(self, version: SavedChat, want: Wanted, changed: set[str | None]) -> ChatOutcome:
        """Tell what the plan does to a chat. `changed` are the ids of the chats that it writes for."""
        loss = loss_of(want.saved, self._now)
        is_changed = want.saved.id in changed or bool(loss and changed.intersection(want.saved.needs))
        action: Action = "unchanged"
        detail = ""
        is_passed_over = want.live and not (is_changed or want.alias or want.saved.id in self.draft.verdicts)
        if is_passed_over and (copy := self._now.chats.get(ChatKey(want.saved.tool, copy_id(want.saved)))):
            self.draft.copied_before(want.saved.id, copy.id, is_whole=not loss)
        if verdict := self.draft.verdicts.get(want.saved.id):
            action, detail = verdict
        elif want.alias:
            action = "restore" if want.alias.id in changed else "unchanged"
        elif is_changed and want.mode is Mode.FILL:
            action = "relist" if loss and loss.kind == "unlisted" else "repair"
        elif is_changed:
            action = "restore"
            if want.mode is Mode.OVERWRITE and want.live and has_more(want.live, than=want.saved):
                detail = "its newer messages are replaced"
        elif loss and loss.kind == "shrunk" and want.cut:
            action = "conflict"
            detail = "the text of a message has changed, so it stays; --chat with --overwrite replaces it"
        elif loss:
            action, detail = "unavailable", f"it is {loss.kind}, and nothing in this snapshot repairs that"
        return ChatOutcome(want.saved, version.snapshot, action, detail)

    def _rebuild_lists(self) -> bool:
        """Plan to rebuild the corrupt databases that only list chats, and say whether there are any."""
        trees = self._survey.trees[self._app.name]
        corrupt = {tree.store(path) for tree in trees for path in tree.corrupt if not tree.is_spare(path)}
        if not corrupt:
            return False
        chats = (*self._now.chats.values(), *self._history.baseline(self._app).chats.values())
        lists = corrupt - self._rebuilt.keys() - {chat.store for chat in chats}
        rebuilt = [store for store in sorted(lists) if self._rebuild(store)]
        return bool(rebuilt)

    def _rebuild(self, store: Store) -> bool:
        """Plan to rebuild a corrupt database from its last healthy image, and say whether it can be."""
        if store not in self._rebuilt:
            image = self._history.last_healthy(self._app.name, store)
            live = self._survey.tree(self._app.name, store.root)
            self._rebuilt[store] = bool(image and live and plan_rebuild(live, store.path, image, self.draft))
        return self._rebuilt[store]

    def _with_usable_names(self, changes: list[Change]) -> Iterator[Change]:
        """Rename the new files whose names this system refuses, or would take for those of others."""
        machine, trees = self._history.context.machine, self._survey.trees[self._app.name]
        names = {tree.root: FileNames(machine.file_name_rules, tree.files) for tree in trees}
        for change in changes:
            if change.exists or type(change) is not PutFile or change.root not in names:
                yield change
                continue
            path = names[change.root].place_for(change.path)
            if path == change.path:
                yield change
            elif not self._app.allow_list.rule_for(path):
                self.draft.note(f"{change.target} cannot have that name here, so it is left out; see --to.")
            elif path not in self._survey.tree_of(change.root).files:
                if path.casefold() != change.path.casefold():
                    self.draft.note(f"{change.path} cannot have that name here, so it becomes {path}.")
                yield replace(change, path=path)

    def _new_draft(self) -> Draft:
        return Draft(
            self._survey.trees[self._app.name],
            self._live_tree_for,
            self._app.allow_list.rule_for,
            self._now.time,
            is_own_work=self._is_as_restored,
            is_unfinished=lambda tree, path: tree.store(path) in self._unfinished_files,
        )

    def _image_to_start_from(self, chat: Chat) -> SavedImage | None:
        version = next((version for version, want in self._wanted if want.saved is chat), None)
        if version is None:  # it comes from one of the app's spares, and not from a snapshot
            return None
        saved = tree_of(self._views.view(version), chat.store)
        staying = {want.saved.key for _, want in self._wanted}
        staying.update(key for key, live in self._now.chats.items() if not live.remnant)
        file, live = saved.files[chat.store.path], self._live_tree_for(saved)
        return image_to_start_from(self._history, self._views, version, file, live, staying)

    def _live_tree_for(self, saved: Tree) -> Tree:
        live = self._survey.tree(self._app.name, saved.root.key)
        return live or EmptyTree(saved.root, "it is not one of the app's folders here")

    def _is_as_restored(self, tree: Tree, path: str) -> bool:
        """Say whether a file differs from a snapshot only by what a restore did to it, such as a relink."""
        live = self._survey.tree(self._app.name, tree.root.key)
        return live is not None and (tree.store(path), live.digest(path)) in self._restored_files

    @cached_property
    def _restored_files(self) -> set[tuple[Store, str]]:
        """Each file that an earlier restore wrote, with the digest of what it wrote."""
        records = self._restore_records(self._journals)
        return {(r.store, r.after) for r in records if isinstance(r, FileRecord) and r.after}

    @cached_property
    def _unfinished_files(self) -> set[Store]:
        """The new files of the restores that were interrupted since the last command that finished."""
        interrupted = takewhile(lambda journal: journal.was_interrupted, reversed(self._journals))
        return {record.store for record in self._restore_records(interrupted) if not record.existed}

    @cached_property
    def _journals(self) -> list[Journal]:
        if not self._history.has_repository:
            return []
        return open_journals(self._history.repository, self._history.context.machine.host_id)

    def _restore_records(self, journals: Iterable[Journal]) -> Iterator[ChangeRecord]:
        for journal in journals:
            if journal.command in ("restore", "sync"):
                with suppress(RepositoryDamaged):
                    yield from journal.changes(self._history.repository.reader)
