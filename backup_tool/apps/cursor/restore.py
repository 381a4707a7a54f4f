"""Plans the return of editor chats."""

from collections import defaultdict
from collections.abc import Sequence

from backup_tool.apps.cursor import early_chats, host_store, lost_text
from backup_tool.apps.cursor.attachments import Attachments
from backup_tool.apps.cursor.closure import Closure, owned_keys
from backup_tool.apps.cursor.relist import Relister, editable_list, open_target
from backup_tool.apps.cursor.sidebar import Sidebar, read_workspaces
from backup_tool.apps.cursor.state_db import BUBBLE, CHUNK, CONTENT, DRAFT, ROOT, StateDb, is_sound
from backup_tool.model.chat import Store
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.view import File, Tree, View, tree_of
from backup_tool.sqlite.rows import Row
from backup_tool.system import jsontext
from backup_tool.toolkit import vscode
from backup_tool.toolkit.fields import list_at
from backup_tool.toolkit.key_values import KeyValues, key_match
from backup_tool.toolkit.refill import refill_by_position

_CAUTION = (
    "Cursor's makers advise against editing its database. Only the rows counted above are written, "
    "and `chatbak undo` takes them back."
)


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    attachments = Attachments(saved, draft)
    by_store: defaultdict[Store, list[Wanted]] = defaultdict(list)
    for want in wanted:
        is_joinable = want.saved.store.path == vscode.GLOBAL_DATABASE and want.mode is Mode.DIVERGED
        if want.mode is Mode.DIVERGED and not (is_joinable and lost_text.has_lost_its_list(want)):
            draft.conflict(want.saved.id)
        else:
            by_store[want.saved.store].append(want)
    for store, wants in by_store.items():
        tree = tree_of(saved, store)
        if store.path == vscode.GLOBAL_DATABASE:
            _plan_composers(tree, wants, attachments, draft)
            continue
        if store.path.startswith(vscode.WORKSPACES):
            _plan_early_chats(tree, store.path, wants, draft)
        for want in wants:
            if want.mode is Mode.FILL and store.path.startswith(host_store.SESSIONS):
                lost_text.plan_hosted_blobs(tree, want, draft)
            attachments.plan(want)


def _plan_composers(tree: Tree, wants: list[Wanted], attachments: Attachments, draft: Draft) -> None:
    live, path = draft.counterpart(tree), vscode.GLOBAL_DATABASE
    with StateDb.open(tree, path) as source, open_target(live, path, source, draft) as target:
        saved_lists = Sidebar(tree, source, read_workspaces(tree))
        relister = Relister(saved_lists, Sidebar(live, target, read_workspaces(live)), draft)
        plan = draft.database(live, path)
        keys = owned_keys(source.content, {want.saved.id for want in wants})
        # Oldest first is about the order of the file, so each stored frame is unpacked once or twice.
        for want in sorted(wants, key=lambda want: want.saved.created or 0):
            chat_id = want.saved.id
            contents = chat_id, source.content, target.content, plan.edits
            if want.mode is Mode.DIVERGED and not lost_text.plan_joined_list(*contents):
                draft.conflict(chat_id)
                continue
            if want.mode is Mode.FILL and want.cut:
                lost_text.plan_bubbles(*contents)
            closure = Closure(source.content, chat_id, keys[chat_id])
            closure.scan_text(jsontext.dumps(saved_lists.entry(chat_id).head))
            _plan_rows(want, closure, tree.files[path], target.content, plan.edits)
            if want.mode is Mode.REPLACE and want.live and want.live.damage:
                _tell_of_stray_messages(want, source.content, target.content, draft)
            relister.plan(want)
            relister.plan_registry(chat_id)
            attachments.plan(want, closure.mentions)
        if plan.owners() - {None}:
            draft.note(_CAUTION)


def _plan_rows(want: Wanted, closure: Closure, source: File, target: KeyValues, edits: RowEdits) -> None:
    chat_id = want.saved.id
    chunks = f"{CHUNK}{chat_id}:"
    # The root and its chunks only make sense together: Cursor would merge stray chunks into the list.
    replaces_list = want.mode.replaces or target.get(ROOT + chat_id) is None
    stray_chunks = set(target.keys(chunks)) if replaces_list else set()
    for key, row in closure.owned_rows():
        stray_chunks.discard(key)
        current = target.row(key)
        if key == ROOT + chat_id or key.startswith(chunks):
            needed = replaces_list
        elif want.mode is Mode.OVERWRITE or (want.mode is Mode.REPLACE and not key.startswith(DRAFT)):
            needed = want.mode is Mode.OVERWRITE or current is None or _is_no_worse(row, current)
        else:
            needed = current is None or _mends(row, current)
        if needed and not _are_same(row, current):
            edits.copy(CONTENT, key_match(key), row, source, chat_id)
    for key in sorted(stray_chunks):
        edits.delete(CONTENT, key_match(key), chat_id)
    for key, row in closure.shared_rows(target):
        current = target.row(key)
        if (
            current is None
            or current["value"] is None
            or (not _are_same(row, current) and _mends(row, current))
        ):
            edits.copy(CONTENT, key_match(key), row, source, chat_id, shared=True)


def _tell_of_stray_messages(want: Wanted, source: KeyValues, target: KeyValues, draft: Draft) -> None:
    """The saved list of messages takes the place of a ruined one, and does not name those since."""
    prefix = f"{BUBBLE}{want.saved.id}:"
    if newer := len(target.sizes(prefix).keys() - source.sizes(prefix).keys()):
        draft.verdicts[want.saved.id] = (
            "restore",
            f"{newer} newer messages stay in the database, but out of sight. Before the restore, or "
            "after `chatbak undo`, `chatbak show CHAT --snapshot now` reads them",
        )


def _are_same(saved: Row, current: Row | None) -> bool:
    return current is not None and saved == current and type(saved["value"]) is type(current["value"])


def _mends(saved: Row, current: Row) -> bool:
    return not is_sound(CONTENT, current) and is_sound(CONTENT, saved)


def _is_no_worse(saved: Row, current: Row) -> bool:
    return is_sound(CONTENT, saved) or not is_sound(CONTENT, current)


def _plan_early_chats(tree: Tree, path: str, wants: list[Wanted], draft: Draft) -> None:
    live, found = draft.counterpart(tree), early_chats.find(tree, path)
    definition = path.replace("/state.vscdb", "/workspace.json")
    with StateDb.open(tree, path) as source, open_target(live, path, source, draft) as target:
        for want in wants:
            early = found[want.saved.id]
            entries = editable_list(live, path, target, early.key, early.shape, draft)
            if entries and want.mode is Mode.FILL and want.cut:
                entry = entries.get(want.saved.id) or {}
                bubbles = refill_by_position(list_at(entry, early.member), early.bubbles)
                if bubbles != list_at(entry, early.member):
                    entries.set(want.saved.id, entry | {early.member: bubbles}, want.saved.id)
            elif entries and want.mode.replaces:
                entries.set(want.saved.id, early.entry, want.saved.id)
                if definition in tree.files:
                    draft.bring_back(tree, definition, None)
                draft.note(
                    "Current versions of Cursor may not show chats this old. `chatbak show` reads them."
                )
