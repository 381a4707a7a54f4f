"""`sessions.db`, which repeats each session's manifest. If a session has a row there, Cline trusts that."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from backup_tool.apps.cline.layout import DATABASE, MOVED_DATABASE, TABLE
from backup_tool.errors import Unreadable
from backup_tool.model.findings import Trace
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Cell, Row, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import instant_in, text_in

ID, LOCATION, PARENT = "session_id", "messages_path", "parent_session_id"
_ONE_PAGE = 50
"""Cline's history looks for sessions that have no row only if the rows do not fill its page."""


class SessionRows:
    """The database for one folder of sessions. Variables can move either out of the data folder."""

    def __init__(self, view: View, sessions: Tree) -> None:
        in_use = next((tree for tree in view if tree.root.role == "data"), sessions)
        moved = next((tree for tree in view if tree.root.role == "db"), None)
        if sessions.root.role != "sessions" and sessions.root.key != in_use.root.key:
            self.tree, self.path = sessions, DATABASE
        else:
            self.tree, self.path = (moved, MOVED_DATABASE) if moved else (in_use, DATABASE)

    def hides(self, session_id: str) -> bool:
        return session_id not in self.locations and len(self.locations) >= _ONE_PAGE

    @cached_property
    def locations(self) -> dict[str, str]:
        """For each session that has a row and is no subagent, where Cline looks for its messages."""
        return {text_in(row, ID): text_in(row, LOCATION) for row in self._lead_rows()}

    def traces(self) -> Iterator[Trace]:
        """Yield a trace for every row with a prompt, whether or not its session is there."""
        for row in self._lead_rows():
            if prompt := text_in(row, "prompt"):
                trace = Trace(self.tree, self.path, text_in(row, ID), project=text_in(row, "cwd"))
                trace.add_prompt(prompt, instant_in(row, "started_at"))
                yield trace

    def _lead_rows(self) -> Iterator[Row]:
        if self.path in self.tree.files:
            with suppress(Unreadable), self.tree.database(self.path) as connection:
                yield from (row for row in Table(connection, TABLE).select() if not row.get(PARENT))


def row_from(manifest: Json) -> Row:
    """Return the row that Cline makes for a session that has only its manifest."""
    fields = manifest | {
        "metadata_json": jsontext.dumps(manifest.get("metadata")).decode(),
        "hook_path": "",
        "updated_at": manifest.get("ended_at") or manifest.get("started_at"),
    }
    row: dict[str, Cell] = {name: Text.of(value) for name, value in fields.items() if isinstance(value, str)}
    return row | {name: int(value) for name, value in fields.items() if isinstance(value, int)}
