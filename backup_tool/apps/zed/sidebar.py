"""The sidebar's list of threads. Each release channel has its own, in its database of editor state."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from backup_tool.errors import Unreadable
from backup_tool.model.findings import Trace
from backup_tool.model.view import Tree, is_within
from backup_tool.sqlite.rows import Row, Table
from backup_tool.toolkit.cells import instant_in, text_in

DATABASES, TABLE, MIGRATIONS = "db/*/db.sqlite", "sidebar_threads", "migrations"
_DATABASE = re.compile(r"db/[^/]+/db\.sqlite", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """What the sidebars say of one thread."""

    listed: bool | None
    title: str = ""
    """Only one that the user typed."""
    folders: tuple[str, ...] = ()
    archived: bool = False
    is_remote: bool = False


class Sidebar:
    def __init__(self, tree: Tree) -> None:
        self.channels: dict[str, dict[str, Row]] = {}
        """The rows by thread id, for each database that has the table or is too corrupt to tell."""
        for path in filter(_DATABASE.fullmatch, tree.under("db")):
            with suppress(Unreadable), tree.database(path) as connection:
                table = Table(connection, TABLE)
                if table.columns:
                    self.channels[path] = {text_in(row, "session_id"): row for row in table.select()}
        for path in filter(_DATABASE.fullmatch, tree.corrupt):
            self.channels.setdefault(path, {})
        self._is_known = not any(map(_is_editor_state, (*tree.unread, *tree.left_out)))

    def rows(self, thread_id: str) -> Iterator[Row]:
        return (rows[thread_id] for rows in self.channels.values() if thread_id in rows)

    def listing(self, thread: Row) -> Listing:
        rows = list(self.rows(text_in(thread, "id")))
        if not rows:
            # Before there was a sidebar, Zed listed every thread. A subagent is shown in its parent.
            needs_none = not self.channels or bool(text_in(thread, "parent_id"))
            return Listing(needs_none if self._is_known else None)
        newest = max(rows, key=lambda row: instant_in(row, "updated_at") or 0)
        is_hidden = any(has_stale_folder(row, thread) for row in rows)
        folders = () if is_hidden else folders_in(newest)
        title, is_remote = (
            text_in(newest, "title_override"),
            any(row.get("remote_connection") for row in rows),
        )
        return Listing(not is_hidden, title, folders, bool(newest.get("archived")), is_remote)


def read_traces(tree: Tree) -> Iterator[Trace]:
    """Of every entry of Zed's own agent. Other agents keep their threads themselves."""
    for path, rows in Sidebar(tree).channels.items():
        for thread_id, row in rows.items():
            if thread_id and not row.get("agent_id") and (title := text_in(row, "title")):
                project = next(iter(folders_in(row)), None)
                yield Trace(tree, path, thread_id, title, project, instant_in(row, "updated_at"))


def _is_editor_state(path: str) -> bool:
    return is_within(path, "db")


def folders_in(row: Row, column: str = "folder_paths") -> tuple[str, ...]:
    return tuple(filter(None, (line.rstrip("\r") for line in text_in(row, column).split("\n"))))


def has_stale_folder(entry: Row, thread: Row) -> bool:
    """The sidebar shows a thread only for its exact set of folders, so one too many hides it."""
    return set() < set(folders_in(thread)) < set(folders_in(entry))
