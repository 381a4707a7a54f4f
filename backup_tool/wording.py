"""The words for chats, times and changes that the front ends share."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backup_tool import Chat, Entry
    from backup_tool.engine.schedule.glance import Glance
    from backup_tool.library.versions import ChatDiff
    from backup_tool.system.jsontext import Json

CHANGE_VERBS = {
    "add-file": "add",
    "replace-file": "replace",
    "remove-file": "remove",
    "edit-rows": "edit",
    "create-database": "create",
    "add-database": "add",
    "replace-database": "set aside and replace",
    "rebuild-database": "set aside and rebuild",
    "set-aside-database": "set aside",
    "return-database": "put back as it was",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def when(ms: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(ms / 1000)) if ms else "date unknown"


def one_line(text: str) -> str:
    return " ".join(text.split())


def title(chat: "Chat") -> str:
    return one_line(chat.title) or "(untitled)"


def facts(chat: "Chat") -> str:
    project = one_line(chat.project or "project unknown")
    return f"{chat.tool}, {project}, {when(chat.updated or chat.created)}, {count(chat.messages, 'message')}"


def heading(entry: "Entry") -> str:
    chat, host = entry.chat, entry.standing == "elsewhere" and entry.snapshot and entry.snapshot.host.name
    marks = (
        f"LOST: {entry.loss}" if entry.loss else chat.remnant and "transcript only",
        entry.standing == "dismissed" and "dismissed",
        host and f"on {host}",
        entry.standing == "rewound" and "before an edit or a retry",
        entry.standing == "away" and "only in a snapshot",
        chat.relation,
        chat.archived and "archived",
        not entry.loss and chat.damage and "incomplete",
    )
    labels = [f"({entry.nickname})"] * bool(entry.nickname) + [f"#{tag}" for tag in entry.tags]
    return one_line(" ".join([*(f"[{mark}]" for mark in marks if mark), title(chat), *labels]))


def project_name(entry: "Entry") -> str:
    name = re.split(r"[/\\]", (entry.chat.project or "").rstrip("/\\"))[-1]
    return name + "?" * entry.project_inferred


def backups(glance: "Glance") -> str:
    if not glance.snapshots:
        return ""
    schedule = "on a schedule" if glance.scheduled else "no schedule"
    return f"{count(glance.snapshots, 'snapshot')}, the last at {when(glance.last_snapshot)}, {schedule}."


def message_changes(diff: "ChatDiff") -> str:
    kinds = Counter[str](change.change for change in diff.changes)
    counts = ", ".join(f"{kinds[kind]:,} {kind}" for kind in ("removed", "changed", "added"))
    return f"Messages: {counts}, {diff.unchanged:,} the same."


def row_changes(change: "Json") -> Iterator[str]:
    for verb, name in (("write", "written"), ("delete", "deleted")):
        for table, rows in change.get(name, {}).items():
            yield f"{verb} {count(rows, 'row')} in {table}"
