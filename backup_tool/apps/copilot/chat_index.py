"""A workspace's list of chats, which VS Code calls its index.

VS Code shows only what the index names, never rebuilds it, and takes it as empty if one entry is invalid.
It writes the index back as it exits.
"""

from collections.abc import Iterator
from functools import cached_property

from backup_tool.apps.copilot.layout import INDEX_KEY
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Trace
from backup_tool.model.json_list import JsonList, ListShape
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.editor_state import StateValue
from backup_tool.toolkit.fields import object_at, text_at, value_at

MOST_ENTRIES, MOST_ENTRIES_LATER = 50, 400
"""VS Code drops older entries, and leaves their files. Versions after 1.114 came to keep more."""
SHOWN = {"initialLocation": "panel", "isEmpty": False}
"""What an entry must say for the history to show it."""

_VERSION = 1
_CHATS_OF_OLD_BUILDS = "interactive.sessions"
_REQUIRED = {"sessionId": (str,), "title": (str,), "lastMessageDate": (int, float)}


def is_valid(entry: object) -> bool:
    return all(type(value_at(entry, name)) in kinds for name, kinds in _REQUIRED.items())


def _is_shown(entry: Json) -> bool:
    is_in_panel = entry.get("initialLocation") == SHOWN["initialLocation"]
    return is_in_panel and not entry.get("isEmpty") and not entry.get("isExternal")


class ChatIndex:
    """The index in one `state.vscdb`, which need not exist."""

    def __init__(self, tree: Tree, path: str) -> None:
        self._tree, self._path, self._state = tree, path, StateValue(tree, path, INDEX_KEY)

    def get(self, chat_id: str) -> Json:
        return object_at(self._entries, chat_id)

    def lists(self, chat_id: str) -> bool | None:
        """Say whether VS Code shows a chat, or return None if that cannot be told."""
        if not self._is_known:
            return None
        return _is_shown(self.get(chat_id)) and not self._bad_entries

    def traces(self, project: str | None) -> Iterator[Trace]:
        """Yield a trace for every entry of a chat that had messages, whether or not its file is there."""
        for chat_id in sorted(self._own_entries):
            if (entry := self.get(chat_id)).get("isEmpty") is False:
                time = parse_instant(entry.get("lastMessageDate"))
                yield Trace(self._tree, self._path, chat_id, text_at(entry, "title"), project, time)

    def add(self, entry: Json, draft: Draft, owner: str, *, overwrite: bool = False) -> None:
        """Plan to list a chat, and to repair every invalid entry, which would hide it."""
        where, chat_id = self._tree.root.path / self._path, entry["sessionId"]
        if self.lists(chat_id) and not overwrite:
            return
        if self._awaits_conversion:
            draft.note(f"{where} holds chats that VS Code has yet to convert. Open that folder in it first.")
            return
        blank = {"version": _VERSION, "entries": {}}
        entries = self._state.edit(draft, ListShape("entries"), blank) if self._is_known else None
        if entries is None:
            if self._path not in self._tree.left_out:  # otherwise the next round sees the database
                draft.note(f"{where} is unreadable or in an unknown format, so its list stays as it is.")
            return
        if overwrite or chat_id in self._bad_entries or not _is_shown(entries.get(chat_id) or {}):
            entries.set(chat_id, entry, owner)
        if self._bad_entries:
            self._repair(entries, draft, owner)
        most = MOST_ENTRIES if len(self._own_entries) <= MOST_ENTRIES else MOST_ENTRIES_LATER
        if len(self._own_entries | entries.edit.owners.keys()) > most:
            draft.note(
                f"VS Code lists only a workspace's newest {MOST_ENTRIES} chats, or {MOST_ENTRIES_LATER} in "
                f"later versions, and {where} has over {most}. The oldest drop out again when it saves; "
                "their files stay. Send a message in those that you need."
            )

    def remove(self, chat_id: str, draft: Draft) -> None:
        if self._is_known and chat_id in self._entries:
            entries = self._state.edit(draft, ListShape("entries"), {})
            if entries:
                entries.set(chat_id, None, chat_id)

    def _repair(self, entries: JsonList, draft: Draft, owner: str) -> None:
        for bad in self._bad_entries:
            if not is_valid(entries.get(bad)):
                entries.set(bad, _repaired(bad, self.get(bad)), owner)
        where = self._tree.root.path / self._path
        draft.note(f"A bad entry in {where} hides all of that workspace's chats. It is repaired.")
        if owner not in draft.owners() and owner not in draft.verdicts:
            draft.decide(owner, "relist", "a bad entry hid the whole list")

    @cached_property
    def _entries(self) -> Json:
        return object_at(self._state.document, "entries")

    @cached_property
    def _bad_entries(self) -> list[str]:
        return [chat_id for chat_id, entry in self._entries.items() if not is_valid(entry)]

    @cached_property
    def _own_entries(self) -> set[str]:
        return {chat_id for chat_id in self._entries if not self.get(chat_id).get("isExternal")}

    @property
    def _is_known(self) -> bool:
        document = self._state.document
        return document is not None and (not document or document.get("version") == _VERSION)

    @cached_property
    def _awaits_conversion(self) -> bool:
        """Whether the database has chats of old builds, which VS Code converts only if it has no index."""
        return self._state.document == {} and StateValue(self._tree, self._path, _CHATS_OF_OLD_BUILDS).exists


def _repaired(chat_id: str, entry: Json) -> Json:
    """Return an entry with a stand-in for each wrong field. It may be all that still names a chat."""
    stand_ins = {"sessionId": chat_id, "title": "Untitled chat", "lastMessageDate": 0}
    wrong = {name: stand_ins[name] for name, kinds in _REQUIRED.items() if type(entry.get(name)) not in kinds}
    return SHOWN | entry | wrong
