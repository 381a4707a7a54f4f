"""The sidebar's list of threads. Each release channel has its own, in its database of editor state.

At each start, Zed adds the threads that a sidebar lacks, but archives all but the newest of each project.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from backup_tool.apps.zed.layout import SIDEBAR
from backup_tool.errors import Unreadable
from backup_tool.model.view import Tree, is_within
from backup_tool.sqlite.rows import Row, Table
from backup_tool.toolkit.cells import instant_in, text_in

_DATABASE = re.compile(r"db/[^/]+/db\.sqlite", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """What the sidebars say of one thread. Its `repr` goes into the thread's fingerprint."""

    listed: bool | None
    title: str = ""
    """It is empty unless the user typed one."""
    folders: tuple[str, ...] = ()
    archived: bool = False
    is_remote: bool = False


class ChannelSidebars:
    """The sidebars of all release channels in one data folder."""

    def __init__(self, tree: Tree) -> None:
        self.channels: dict[str, dict[str, Row]] = {}
        """The rows by thread id, for each database that has the table or is too corrupt to tell."""
        for path in filter(_DATABASE.fullmatch, tree.under("db")):
            with suppress(Unreadable), tree.database(path) as connection:
                table = Table(connection, SIDEBAR)
                if table.columns:
                    self.channels[path] = {text_in(row, "session_id"): row for row in table.select()}
        for path in filter(_DATABASE.fullmatch, tree.corrupt):
            self.channels.setdefault(path, {})
        self._is_known = not any(is_within(path, "db") for path in (*tree.unread, *tree.left_out))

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
        return Listing(
            listed=not is_hidden,
            title=text_in(newest, "title_override"),
            folders=() if is_hidden else folders_in(newest),
            archived=bool(newest.get("archived")),
            is_remote=any(row.get("remote_connection") for row in rows),
        )


def folders_in(row: Row, column: str = "folder_paths") -> tuple[str, ...]:
    return tuple(filter(None, (line.rstrip("\r") for line in text_in(row, column).split("\n"))))


def has_stale_folder(entry: Row, thread: Row) -> bool:
    """Say whether an entry has a folder too many, which hides it: Zed matches the exact set of folders."""
    own = set(folders_in(thread))
    return bool(own) and own < set(folders_in(entry))
