"""Plans the return of text to chats that are still there: blanked bubbles, and a list that was lost."""

from backup_tool.apps.cursor import host_store
from backup_tool.apps.cursor.bubbles import size_of
from backup_tool.apps.cursor.composer import Composer
from backup_tool.apps.cursor.state_db import BLOB, BUBBLE, CHUNK, CONTENT, ROOT, StateDb, is_sound
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.row_edits import RowEdits
from backup_tool.model.view import Tree, tree_of
from backup_tool.sqlite.rows import Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import list_at, object_at
from backup_tool.toolkit.key_values import KeyValues, key_match
from backup_tool.toolkit.refill import merge, refill


def plan_bubbles(chat_id: str, source: KeyValues, target: KeyValues, edits: RowEdits) -> None:
    """Refill the bubbles that have lost text, in rows of their own or inside the chat's root."""
    for key in target.keys(f"{BUBBLE}{chat_id}:"):
        now, then = target.json_object(key), source.json_object(key)
        if now is not None and then and (mended := refill(now, then, size_of) if now else then) is not now:
            _put(key, mended, chat_id, edits)
    root, saved = target.json_object(ROOT + chat_id) or {}, source.json_object(ROOT + chat_id) or {}
    inline = {
        name: merge(root[name], saved[name])
        for name, held in (("conversation", list_at), ("conversationMap", object_at))
        if held(root, name) and held(saved, name)
    }
    if root | inline != root:
        _put(ROOT + chat_id, root | inline, chat_id, edits)


def has_lost_its_list(want: Wanted) -> bool:
    """Say whether the chat on disk has none of the saved messages, and only newer ones."""
    if want.live is None or want.live.damage or want.live.store.path != want.saved.store.path:
        return False
    return want.saved.outline.load().messages.isdisjoint(want.live.outline.load().messages)


def plan_joined_list(chat_id: str, source: KeyValues, target: KeyValues, edits: RowEdits) -> bool:
    """Put the saved messages before the newer ones. False if either chat has no list to join."""
    then, now = Composer(source, chat_id), Composer(target, chat_id)
    if then.order.fault or not (then.headers() and now.headers()):
        return False
    # Cursor splits a plain list into chunks when it next opens the chat.
    root = {name: value for name, value in now.root.items() if name != "headerLog"}
    root["fullConversationHeadersOnly"] = [*then.headers(), *now.headers()]
    _put(ROOT + chat_id, root, chat_id, edits)
    for key in target.keys(f"{CHUNK}{chat_id}:"):
        edits.delete(CONTENT, key_match(key), chat_id)
    return True


def plan_hosted_blobs(saved: Tree, want: Wanted, draft: Draft) -> None:
    """Put back the blobs that a chat's own database lacks, or has blanked or cut."""
    path = host_store.database_of(want.saved.id)
    if want.live is None or want.live.store.path != path:
        return
    live = tree_of(draft.live, want.live.store)
    with StateDb.open(saved, path) as source, StateDb.open(live, path) as target:
        for key in source.content.keys(BLOB) if target.content.exists else ():
            row, current = source.content.row(key), target.content.row(key)
            if row and is_sound(CONTENT, row) and not (current and is_sound(CONTENT, current)):
                edits = draft.database(live, path).edits
                edits.copy(CONTENT, key_match(key), row, saved.files[path], want.saved.id)


def _put(key: str, value: Json, owner: str, edits: RowEdits) -> None:
    match = key_match(key)
    edits.put(CONTENT, match, {**match, "value": Text(jsontext.dumps(value))}, owner)
