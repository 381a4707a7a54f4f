"""Reads Claude Desktop's sidebar, which lists a chat only if Desktop has a record for it."""

import re
from dataclasses import dataclass

from backup_tool.apps.claude_code.layout import TranscriptFile
from backup_tool.model.view import Tree, View
from backup_tool.toolkit.fields import text_at, texts_at

ROLE = "desktop"
SESSIONS = "claude-code-sessions"
FOLDER_FIELDS = ("cwd", "originCwd", "worktreePath", "userSelectedFolders")
_RECORD = re.compile(r"/local_[^/]*\.json$", re.IGNORECASE)


@dataclass(frozen=True)
class SidebarRecord:
    """One `local_ID.json`, which is an entry in Desktop's sidebar."""

    tree: Tree
    path: str
    chat: str
    """The id of the transcript that it continues."""
    title: str
    archived: bool
    folder: str
    """The first folder that the user gave an agent session to work in."""


class Sidebar:
    """All of Desktop's records in a view."""

    def __init__(self, view: View) -> None:
        self._by_chat: dict[str, SidebarRecord] = {}
        for tree in view:
            for path in filter(_RECORD.search, tree.under(SESSIONS)):
                if record := read_record(tree, path):
                    self._by_chat[record.chat] = record
        self._all_read = not any(tree.unread or tree.left_out for tree in view if tree.root.role == ROLE)

    def of(self, place: TranscriptFile) -> SidebarRecord | None:
        """Return a transcript's record. An agent session's is beside its folder; any other names its chat."""
        if not place.session:
            return self._by_chat.get(place.id)
        return read_record(place.tree, f"{place.session}.json")

    def is_surely_absent(self, place: TranscriptFile) -> bool:
        """Say whether a record that was not found is really missing, and not unreadable or excluded."""
        return place.tree.knows(f"{place.session}.json") if place.session else self._all_read


def read_record(tree: Tree, path: str) -> SidebarRecord | None:
    """Return the record in a file, or None if that is absent or Desktop could not read it."""
    fields = tree.json_object(path)
    if not fields:
        return None
    return SidebarRecord(
        tree,
        path,
        chat=text_at(fields, "cliSessionId"),
        title=text_at(fields, "title"),
        archived=fields.get("isArchived") is True,
        folder=next(iter(texts_at(fields, "userSelectedFolders")), ""),
    )
