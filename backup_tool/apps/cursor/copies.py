"""Plans a saved editor chat under another id, in the way that Cursor forks one.

The copy has rows of its own for its bubbles, checkpoints and diffs, and shares the blobs. Bubbles keep their
ids, which count only within a chat. A chat that the agent host stores cannot be copied, since nothing
documents where that store names its chat.
"""

from dataclasses import dataclass

from backup_tool.apps.cursor.formats.agent_store import host_database
from backup_tool.apps.cursor.formats.chat_rows import ChatRows
from backup_tool.apps.cursor.formats.composer import Composer
from backup_tool.apps.cursor.formats.sidebar import ItemList
from backup_tool.apps.cursor.formats.state_db import CONTENT, ROOT, StateDb
from backup_tool.apps.cursor.relist import Relister
from backup_tool.model.chat import Alias
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.json_list import JsonList
from backup_tool.sqlite.rows import Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import object_at, text_at
from backup_tool.toolkit.key_values import key_match
from backup_tool.toolkit.vscode import GLOBAL_DATABASE

_FAMILY = ("subagentInfo", "isBestOfNSubcomposer", "subagentComposerIds", "subComposerIds", "numSubComposers")
"""A copy claims neither the parent nor the subagents of its original, or deleting it might take those."""


@dataclass(frozen=True)
class ComposerCopier:
    """Copies chats from a saved global database to the one on disk."""

    source: StateDb
    target: StateDb
    relister: Relister
    draft: Draft

    def plan(self, want: Wanted, rows: ChatRows) -> str | None:
        """Plan a chat's own rows and its list entry. Return the id of the copy, if one is written."""
        chat, alias = want.saved, want.alias or Alias.for_copy(want.saved)
        saved, earlier = Composer(self.source.content, chat.id), Composer(self.target.content, alias.id)
        if earlier.raw_root and not want.alias:
            _, outline, _ = earlier.examine()
            self.draft.copied_before(chat.id, alias.id, is_whole=outline.holds(chat.outline.load()))
            return None
        stores = (self.source.tree, chat.id), (self.target.tree, alias.id)
        if not saved.root or any(host_database(chat_id) in tree.files for tree, chat_id in stores):
            self.draft.conflict(chat.id)
            return None

        def as_copy(record: Json) -> Json:
            own = {name: value for name, value in record.items() if name not in _FAMILY}
            family = {name: value for name, value in earlier.root.items() if name in _FAMILY}
            return own | family | {"composerId": alias.id, "name": alias.title}

        root = _with_own_files(as_copy(saved.root), chat.id, alias.id)
        root = self.relister.plan_copy(want, root, as_copy)
        self._plan_rows(rows, chat.id, root, earlier)
        if not want.alias:
            self.draft.copied(chat.id, alias.id)
        return alias.id

    def _plan_rows(self, rows: ChatRows, saved_id: str, root: Json, copy: Composer) -> None:
        edits, stray_chunks = self.draft.database(self.target.tree, GLOBAL_DATABASE).edits, set(copy.chunks)
        for saved_key, saved in rows.owned():
            key = _rekeyed(saved_key, saved_id, copy.id)
            stray_chunks.discard(key)
            value = Text(jsontext.dumps(root)) if key == ROOT + copy.id else saved["value"]
            if (row := {**key_match(key), "value": value}) != self.target.content.row(key):
                edits.put(CONTENT, key_match(key), row, copy.id)
        for key in sorted(stray_chunks):
            edits.delete(CONTENT, key_match(key), copy.id)


def plan_early_copy(want: Wanted, entry: Json, which: ItemList, entries: JsonList, draft: Draft) -> None:
    """Plan a copy of a chat that is all in one entry of a workspace's list."""
    alias = want.alias or Alias.for_copy(want.saved)
    title_field = "chatTitle" if "tabId" in entry else "name"
    copy = entry | {str(which.shape.id_field): alias.id, title_field: alias.title}
    if not want.alias:
        if earlier := entries.get(alias.id):
            draft.copied_before(want.saved.id, alias.id, is_whole=earlier == copy)
            return
        draft.copied(want.saved.id, alias.id)
    entries.set(alias.id, copy, alias.id)


def _with_own_files(root: Json, saved_id: str, copy_id: str) -> Json:
    """Point a root at the copy's rows for the files as they were before its first edit."""
    for state in object_at(root, "originalFileStates").values():
        if key := text_at(state, "contentKey"):
            state["contentKey"] = _rekeyed(key, saved_id, copy_id)
    return root


def _rekeyed(key: str, saved_id: str, copy_id: str) -> str:
    return f"{key}:".replace(f":{saved_id}:", f":{copy_id}:", 1).removesuffix(":")
