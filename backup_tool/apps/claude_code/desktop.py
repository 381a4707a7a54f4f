"""Claude Desktop lists a chat only if it has a record of its own for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backup_tool.apps.claude_code.layout import Place
from backup_tool.model.changes import Generated
from backup_tool.model.view import Tree, View
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.toolkit.fields import text_at, texts_at

ROLE = "desktop"
SESSIONS = "claude-code-sessions"
FOLDER_FIELDS = ("cwd", "originCwd", "worktreePath", "userSelectedFolders")
_RECORD = re.compile(r"/local_[^/]*\.json$", re.IGNORECASE)
_STORE_PACKAGE = "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude"


@dataclass(frozen=True)
class Record:
    """One `local_ID.json`, which is an entry in Desktop's sidebar."""

    tree: Tree
    path: str
    chat: str
    """The id of the transcript that it goes on with."""
    title: str
    archived: bool
    folder: str
    """The first folder that the user gave an agent session to work in."""


class Records:
    """Finds the record that lists a transcript."""

    def __init__(self, view: View) -> None:
        found = (
            read_record(tree, path) for tree in view for path in tree.under(SESSIONS) if _RECORD.search(path)
        )
        self._by_chat = {record.chat: record for record in found if record}
        self._all_read = not any(tree.unread or tree.left_out for tree in view if tree.root.role == ROLE)

    def of(self, place: Place) -> Record | None:
        """An agent session's record lies beside its folder. Any other record names its transcript."""
        if not place.session:
            return self._by_chat.get(place.id)
        return read_record(place.tree, f"{place.session}.json")

    def is_surely_absent(self, place: Place) -> bool:
        """Return False if the record that was not found may just be denied or excluded."""
        return place.tree.knows(f"{place.session}.json") if place.session else self._all_read


def data_folders(machine: Machine) -> Iterator[Path]:
    yield from (folder / "Claude" for folder in machine.settings_folders())
    if machine.os == "windows" or machine.any_layout:
        yield machine.home / _STORE_PACKAGE


def read_record(tree: Tree, path: str) -> Record | None:
    """Return None for a file that is absent or that Desktop could not read."""
    fields = tree.json_object(path)
    if not fields:
        return None
    return Record(
        tree,
        path,
        chat=text_at(fields, "cliSessionId"),
        title=text_at(fields, "title"),
        archived=fields.get("isArchived") is True,
        folder=next(iter(texts_at(fields, "userSelectedFolders")), ""),
    )


def record_for_copy(original: Record, copy: Place, title: str) -> Generated:
    """Return a record that lists a copy of an agent session, with the original's settings."""
    assert copy.session
    own = {"sessionId": copy.session.rpartition("/")[2], "cliSessionId": copy.id, "title": title}
    return Generated.of(jsontext.dumps(original.tree.json_object(original.path) | own))
