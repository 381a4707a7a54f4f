"""Plans the restore of editor chats.

A chat in the global database gets its own rows, then the blobs and file contents that it refers to, then
its list entry (`relist.py`) and its files (`attachments.py`). No other row changes. A chat that has diverged
comes back as a second one (`copies.py`).
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from backup_tool.apps.cursor import sdk
from backup_tool.apps.cursor.attachments import Attachments
from backup_tool.apps.cursor.copies import ComposerCopier, plan_early_copy
from backup_tool.apps.cursor.formats import state_db
from backup_tool.apps.cursor.formats.bubbles import size_of
from backup_tool.apps.cursor.formats.chat_rows import ChatRows, owned_keys
from backup_tool.apps.cursor.formats.composer import Composer
from backup_tool.apps.cursor.formats.early_chats import find_early_chats
from backup_tool.apps.cursor.formats.sidebar import Sidebar, read_workspaces
from backup_tool.apps.cursor.formats.state_db import BLOB, BUBBLE, CHUNK, CONTENT, DRAFT, ROOT, StateDb
from backup_tool.apps.cursor.layout import HOST_SESSIONS
from backup_tool.apps.cursor.relist import Relister, editable_list, open_target
from backup_tool.apps.cursor.take import ImageTaker
from backup_tool.model.chat import Store
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.refill import merge, refill, refill_by_position
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.taken_rows import TakenRows
from backup_tool.model.view import File, Tree, View, tree_of
from backup_tool.sqlite.rows import Row, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import list_at, object_at, objects_at
from backup_tool.toolkit.key_values import KeyValues, key_match
from backup_tool.toolkit.vscode import DEFINITION, GLOBAL_DATABASE, WORKSPACES

_CAUTION = (
    "Cursor's makers advise against editing its database. Only these chats' rows are written, "
    "and `chatbak undo` takes them back."
)


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    attachments = Attachments(saved, draft)
    by_store: defaultdict[Store, list[Wanted]] = defaultdict(list)
    for want in wanted:
        can_be_copied = want.saved.store.path.startswith((GLOBAL_DATABASE, WORKSPACES))
        if _goes_beside(want) and not can_be_copied:
            draft.conflict(want.saved.id)
        else:
            by_store[want.saved.store].append(want)
    for store, wants in by_store.items():
        tree = tree_of(saved, store)
        if store.path == GLOBAL_DATABASE:
            _plan_composers(tree, wants, attachments, draft)
            continue
        if store.path.startswith(WORKSPACES):
            _plan_early_chats(tree, store.path, wants, draft)
        for want in wants:
            if want.mode is Mode.FILL and store.path.startswith(HOST_SESSIONS):
                _plan_hosted_blobs(tree, want, draft)
            elif sdk.is_store(store.path):
                sdk.plan_restore(tree, want, draft)
            if not _goes_beside(want):
                attachments.plan(want)


def shared_rows(view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    """Yield the table and the key of each blob and file content that these chats rely on."""
    for tree in view:
        if GLOBAL_DATABASE in tree.files:
            with StateDb.open(tree, GLOBAL_DATABASE) as database:
                for chat_id, keys in owned_keys(database.content, chat_ids).items():
                    rows = ChatRows(database.content, chat_id, keys)
                    for _ in rows.owned():  # this finds what they refer to
                        pass
                    yield from ((CONTENT, key_match(key)) for key, _ in rows.shared())


def _goes_beside(want: Wanted) -> bool:
    return bool(want.alias) or want.mode is Mode.DIVERGED


def _shares_no_messages(want: Wanted) -> bool:
    """Say whether the chat in the global database has none of the saved messages, and only newer ones."""
    saved, live = want.saved, want.live
    if want.alias or live is None or live.damage or live.store.path != GLOBAL_DATABASE:
        return False
    return saved.outline.load().messages.isdisjoint(live.outline.load().messages)


def _plan_composers(tree: Tree, wants: list[Wanted], attachments: Attachments, draft: Draft) -> None:
    live = draft.counterpart(tree)
    with (
        StateDb.open(tree, GLOBAL_DATABASE) as source,
        open_target(live, GLOBAL_DATABASE, source, draft) as target,
    ):
        saved_lists = Sidebar(source, read_workspaces(tree))
        relister = Relister(saved_lists, Sidebar(target, read_workspaces(live)), draft)
        plan, file = draft.database(live, GLOBAL_DATABASE), tree.files[GLOBAL_DATABASE]
        keys = owned_keys(source.content, {want.saved.id for want in wants})
        in_place = [want for want in wants if not _goes_beside(want)]
        taker = ImageTaker.if_quicker(source, target, in_place, draft) if in_place else None
        copier = ComposerCopier(source, target, relister, draft)
        with_files: list[tuple[Wanted, set[str]]] = []
        # Oldest first is about the order of the file, so each stored frame is unpacked once or twice.
        for want in sorted(wants, key=lambda want: want.saved.created or 0):
            chat_id = want.saved.id
            restore = _ComposerRestore(chat_id, file, source.content, target.content, plan.edits)
            rows = ChatRows(source.content, chat_id, keys[chat_id])
            rows.scan_text(jsontext.dumps(saved_lists.entry(chat_id).head))
            if _goes_beside(want) and not (_shares_no_messages(want) and restore.join_lists()):
                if copy_id := copier.plan(want, rows):
                    replace(restore, chat_id=copy_id).copy_shared_rows(rows, plan.taken)
                    attachments.plan_mentioned(rows.mentions, copy_id)
                continue
            if want.mode is Mode.FILL and want.cut:
                restore.refill_bubbles()
            if not (taker and taker.take(chat_id, rows)):
                is_damaged = want.mode is Mode.REPLACE and bool(want.live and want.live.damage)
                restore.copy_own_rows(rows, want.mode, has_list=is_damaged and restore.list_newer_messages())
                restore.copy_shared_rows(rows, plan.taken)
            relister.plan(want)
            relister.plan_registry(chat_id)
            with_files.append((want, rows.mentions))
        # That is about the order in which their files are stored.
        for want, mentions in sorted(with_files, key=lambda each: each[0].saved.project or ""):
            attachments.plan(want, mentions)
        if taker and taker.is_all_wanted:
            attachments.plan_all_mentionable()
        if plan.owners() - {None}:
            draft.note(_CAUTION)


@dataclass(frozen=True)
class _ComposerRestore:
    """Plans one chat's rows in `cursorDiskKV`. Of two edits to a row, the first stands."""

    chat_id: str
    saved_file: File
    saved: KeyValues
    live: KeyValues
    edits: RowEdits

    def join_lists(self) -> bool:
        """Put the saved messages before the newer ones. Return False if either chat has no list to join.

        The state from which the model continues stays as it is, so it may not be sent the old messages.
        """
        saved, live = Composer(self.saved, self.chat_id), Composer(self.live, self.chat_id)
        if saved.message_list.damage or not (saved.list_entries() and live.list_entries()):
            return False
        self._put_list(live.root, [*saved.list_entries(), *live.list_entries()], live)
        return True

    def list_newer_messages(self) -> bool:
        """Replace a ruined list by the saved one, followed by the newer messages. Say whether there are any.

        The state from which the model continues is the saved one, so it may not be sent those.
        """
        saved, live = Composer(self.saved, self.chat_id), Composer(self.live, self.chat_id)
        if saved.message_list.damage or not live.message_list.damage:
            return False
        older = {*saved.message_list.ids, *saved.stored_bubbles}
        if newer := live.in_order_of_time(each for each in live.stored_bubbles if each not in older):
            entries = saved.list_entries() or map(saved.entry_for, saved.message_list.ids)
            self._put_list(saved.root, [*entries, *map(live.entry_for, newer)], live)
        return bool(newer)

    def refill_bubbles(self) -> None:
        """Put back the text that bubbles have lost, in rows of their own or inside the chat's root."""
        for key in self.live.keys(f"{BUBBLE}{self.chat_id}:"):
            live, saved = self.live.json_object(key), self.saved.json_object(key)
            if live is not None and saved:
                refilled = refill(live, saved, size_of) if live else saved
                if refilled is not live:
                    self._put(key, refilled)
        root, saved_root = Composer(self.live, self.chat_id).root, Composer(self.saved, self.chat_id).root
        inline = {}
        for name, pick in (("conversation", list_at), ("conversationMap", object_at)):
            if pick(root, name) and pick(saved_root, name):
                inline[name] = merge(root[name], saved_root[name])
        if root | inline != root:
            self._put(ROOT + self.chat_id, root | inline)

    def copy_own_rows(self, rows: ChatRows, mode: Mode, *, has_list: bool) -> None:
        root, chunks = ROOT + self.chat_id, f"{CHUNK}{self.chat_id}:"
        # The root and its chunks only make sense together: Cursor would merge stray chunks into the list.
        replaces_list = not has_list and (mode.replaces or self.live.get(root) is None)
        stray_chunks = set(self.live.keys(chunks)) if replaces_list else set()
        for key, row in rows.owned():
            stray_chunks.discard(key)
            current = self.live.row(key)
            if key == root or key.startswith(chunks):
                is_needed = replaces_list
            elif current is None or mode is Mode.OVERWRITE:
                is_needed = True
            elif mode is Mode.REPLACE and not key.startswith(DRAFT):
                is_needed = not _repairs(current, row)  # a damaged row never replaces a sound one
            else:
                is_needed = _repairs(row, current)
            if is_needed and not _are_same(row, current):
                self.edits.copy(CONTENT, key_match(key), row, self.saved_file, self.chat_id)
        for key in sorted(stray_chunks):
            self.edits.delete(CONTENT, key_match(key), self.chat_id)

    def copy_shared_rows(self, rows: ChatRows, taken: TakenRows | None) -> None:
        """Add the shared rows that are missing or damaged. Other chats may rely on all the others."""
        for key, row in rows.shared(self.live):
            current = self.live.row(key)
            if _are_same(row, current):
                continue
            if taken and not state_db.is_sound(CONTENT, row) and taken.has_shared(key):
                continue  # an edit is made after the image's rows are taken, and would replace that one
            if current is None or current["value"] is None or _repairs(row, current):
                self.edits.copy(CONTENT, key_match(key), row, self.saved_file, self.chat_id, shared=True)

    def _put_list(self, root: Json, entries: list[Json], live: Composer) -> None:
        # Cursor splits a plain list into chunks when it next opens the chat.
        plain = {name: value for name, value in root.items() if name != "headerLog"}
        self._put(ROOT + self.chat_id, plain | {"fullConversationHeadersOnly": entries})
        for key in live.chunks:
            self.edits.delete(CONTENT, key_match(key), self.chat_id)

    def _put(self, key: str, value: Json) -> None:
        match = key_match(key)
        self.edits.put(CONTENT, match, {**match, "value": Text(jsontext.dumps(value))}, self.chat_id)


def _are_same(saved: Row, current: Row | None) -> bool:
    """Compare two rows, with the storage classes of their values."""
    return current is not None and saved == current and type(saved["value"]) is type(current["value"])


def _repairs(new: Row, old: Row | None) -> bool:
    """Say whether a row is undamaged, and the one whose place it would take is damaged or missing."""
    return state_db.is_sound(CONTENT, new) and not (old and state_db.is_sound(CONTENT, old))


def _plan_early_chats(tree: Tree, path: str, wants: list[Wanted], draft: Draft) -> None:
    live, found = draft.counterpart(tree), find_early_chats(tree, path)
    definition = path.replace("/state.vscdb", f"/{DEFINITION}")
    with StateDb.open(tree, path) as source, open_target(live, path, source, draft) as target:
        for want in wants:
            chat_id = want.saved.id
            early = found[chat_id]
            entries = editable_list(target, early.held_in, draft)
            if entries and _goes_beside(want):
                plan_early_copy(want, early.entry, early.held_in, entries, draft)
            elif entries and want.mode is Mode.FILL and want.cut:
                entry = entries.get(chat_id) or {}
                current = list_at(entry, early.member)
                bubbles = refill_by_position(current, objects_at(early.entry, early.member))
                if bubbles != current:
                    entries.set(chat_id, entry | {early.member: bubbles}, chat_id)
            elif entries and want.mode.replaces:
                entries.set(chat_id, early.entry, chat_id)
                if definition in tree.files:
                    draft.bring_back(tree, definition, None)
                draft.note("Cursor may no longer show chats this old. `chatbak show` reads them.")


def _plan_hosted_blobs(saved: Tree, want: Wanted, draft: Draft) -> None:
    """Put back the blobs that a chat's own database lacks, or has blanked or cut."""
    path = want.saved.store.path
    if want.live is None or want.live.store.path != path:
        return
    live, file = tree_of(draft.live, want.live.store), saved.files[path]
    with StateDb.open(saved, path) as source, StateDb.open(live, path) as target:
        if not target.content.exists:
            return
        for key in source.content.keys(BLOB):
            if (row := source.content.row(key)) and _repairs(row, target.content.row(key)):
                draft.database(live, path).edits.copy(CONTENT, key_match(key), row, file, want.saved.id)
