"""Claude Desktop lists a chat only if it has a record of its own that names the transcript."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from backup_tool.apps.fields import text_at
from backup_tool.apps.view import Tree, View
from backup_tool.system.machine import Machine

ROLE = "desktop"
SESSIONS = "claude-code-sessions"
_STORE_PACKAGE = "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude"


@dataclass(frozen=True)
class Record:
    tree: Tree
    path: str
    title: str
    archived: bool


def data_folders(machine: Machine) -> Iterator[Path]:
    yield from (folder / "Claude" for folder in machine.settings_folders())
    if machine.os == "windows" or machine.any_layout:
        yield machine.home / _STORE_PACKAGE


def chat_named_by(tree: Tree, path: str) -> str:
    return text_at(tree.json_object(path), "cliSessionId")


def read_records(view: View) -> dict[str, Record]:
    """By the id of the chat that each names."""
    records = {}
    for tree in view:
        for path in tree.under(SESSIONS):
            fields = tree.json_object(path)
            record = Record(tree, path, text_at(fields, "title"), fields.get("isArchived") is True)
            records[text_at(fields, "cliSessionId")] = record
    return records


def all_records_read(view: View) -> bool:
    return not any(tree.unread or tree.left_out for tree in view if tree.root.role == ROLE)
