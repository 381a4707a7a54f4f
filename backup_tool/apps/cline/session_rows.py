"""Edits `sessions.db`, which repeats each session's manifest. If a session has a row, Cline trusts that.

A Cline without SQLite uses `sessions/sessions.index.json` instead, which is stored but never edited.
"""

from contextlib import suppress

from backup_tool.errors import Unreadable
from backup_tool.model.mover import Mover
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Cell, Row, Schema, Table, Text
from backup_tool.toolkit.copies import Copy, RestoreJob
from backup_tool.toolkit.table_target import healthy_image, open_target

DATABASE, MOVED_DATABASE, TABLE = "db/sessions.db", "sessions.db", "sessions"
PLACES = ("cwd", "workspace_root")
_ID, _LOCATION = "session_id", "messages_path"


def restore_rows(saved: Copy, into: Copy, lead: str, job: RestoreJob) -> None:
    """Put back the rows of one agent's messages, and make each point to where those are now."""
    source, source_path = _database(job.saved, saved.tree)
    live, path = _database(job.draft.live, into.tree)
    rows: dict[Cell, Row] = {}
    present: dict[Cell, Row] = {}
    schema = None
    if healthy_image(source, source_path):
        with source.database(source_path) as connection:
            rows, schema = _rows_of(Table(connection, TABLE), saved, lead), Schema.of(connection)
    with suppress(Unreadable), open_target(live, path, TABLE, job.draft, schema) as target:
        table = target.table
        present = _rows_of(table, into, lead)
        # A row that a newer table would refuse is left out: Cline makes one from the manifest.
        fitting = (row for row in rows.values() if table.required_columns <= row.keys())
        rows = {row[_ID]: table.fit(row) for row in fitting if _LOCATION in table.columns}
    if not live.knows(path) or path in live.corrupt:
        job.draft.note(
            f"{live.root.path / path} is excluded or cannot be read, so it is left as it is. "
            "Move it away before you resume a restored chat: Cline lists chats without it."
        )
        return
    location = Text.of(str(into.tree.root.path / into.path))
    for session_id, row in (present | rows if job.overwrite else rows | present).items():
        wanted = {**row, _LOCATION: location}
        if not wanted.items() <= present.get(session_id, {}).items():
            job.draft.database(live, path).edits.put(TABLE, {_ID: session_id}, wanted, job.owner)


def relink_rows(lead: Copy, mover: Mover, owner: str) -> None:
    def edit(row: Row) -> tuple[str, Row] | None:
        is_own = Text.of(lead.id) in (row.get(_ID), row.get("parent_session_id"))
        return (owner, mover.cells(row, *PLACES)) if is_own else None

    tree, path = _database(mover.draft.live, lead.tree)
    if path not in tree.corrupt:
        mover.rows(tree, path, TABLE, edit)


def _rows_of(table: Table, agent: Copy, lead: str) -> dict[Cell, Row]:
    """Return an agent's rows by id. A subagent's are recognised by the name of its file."""
    is_lead, name = agent.id == lead, agent.path.removeprefix(agent.folder)
    column = _ID if is_lead else "parent_session_id"
    if not {_ID, column} <= set(table.columns):
        return {}
    rows = table.find({column: Text.of(lead)})
    return {r[_ID]: r for r in rows if is_lead or str(r.get(_LOCATION)).replace("\\", "/").endswith(name)}


def _database(view: View, sessions: Tree) -> tuple[Tree, str]:
    """Find the database for a folder of sessions. Variables can move either out of the data folder."""
    in_use = next((tree for tree in view if tree.root.role == "data"), sessions)
    if sessions.root.role != "sessions" and sessions.root.key != in_use.root.key:
        return sessions, DATABASE
    return next(((tree, MOVED_DATABASE) for tree in view if tree.root.role == "db"), (in_use, DATABASE))
