"""Finds the sessions that are filed under a project which their folder no longer is.

The app lists a folder's sessions by the id of its git repository, which changes if `.git` is deleted, made
anew, or cloned from elsewhere.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.database import SessionDatabase, main_database
from backup_tool.apps.opencode.projects import project_of
from backup_tool.apps.opencode.saved_rows import NOT_SAVED
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.rows import Row, Text
from backup_tool.system.machine import Machine
from backup_tool.toolkit.cells import text_in
from backup_tool.toolkit.settings import read_text


def find_misfiled(view: View, chats: Sequence[Chat], _machine: Machine) -> Iterator[Finding]:
    for tree in view:
        path = main_database(tree)
        own = [chat for chat in chats if chat.store == tree.store(path) and chat.project]
        if not own or path in tree.corrupt:
            continue
        moves: dict[str, Row] = {}
        with suppress(Unreadable), tree.database(path) as connection:
            moves = dict(_moves(SessionDatabase(connection), own))
        if found := [chat for chat in own if chat.id in moves]:
            problem = "These chats are listed for a git repository that their folder no longer is."
            fix = "Attach them to the folder as it is now."
            yield Finding(
                "other-workspace", tree.root.tool, found, problem, fix, partial(_refile, tree, moves)
            )


def _moves(database: SessionDatabase, chats: Sequence[Chat]) -> Iterator[tuple[str, Row]]:
    """Yield each misfiled session's id, and its row as it should be."""
    place_of = cache(partial(_place_of, database=database))
    for chat in chats:
        row, place = database.row(database.sessions.name, chat.id), place_of(chat.project or "")
        if row and place and row.get("project_id") != place["project_id"]:
            project = database.table(tables.PROJECT).get({"id": row.get("project_id")}) or {}
            # The app itself adopts the sessions from before `git init` or the first commit.
            if text_in(project, "vcs") == "git" and text_in(row, "project_id") != tables.NO_PROJECT:
                yield chat.id, {**row, **place}


def _place_of(project: str, *, database: SessionDatabase) -> Row | None:
    """Return the cells that file a session in a folder, or None if only the app can tell."""
    folder = Path(project)
    with suppress(OSError, ValueError):
        if not (folder.is_absolute() and folder.is_dir()):
            return None
        for top in (folder, *folder.parents):
            if (top / ".git").exists() or (top / ".hg").exists():
                noted = _id_at_last_start(top, database)
                path = "/".join(folder.relative_to(top).parts)
                return {"project_id": Text.of(noted), "path": Text.of(path)} if noted else None
        if database.is_version_2:
            return {"project_id": tables.project_id_of(project), "path": Text.of("")}
        return {"project_id": Text.of(tables.NO_PROJECT), "path": Text.of("/".join(folder.parts[1:]))}
    return None


def _id_at_last_start(top: Path, database: SessionDatabase) -> str:
    """Return the id that the app has given to the repository in a folder, if that can be told."""
    if not database.is_version_2:
        return read_text(top / ".git/opencode").strip()
    # Version 2 leaves no note, so git is asked, but only if the app has seen several repositories there.
    rows = (row for row in database.table(tables.PROJECT).select() if text_in(row, "vcs") == "git")
    seen = {text_in(row, "id") for row in rows if Path(text_in(row, "worktree")) == top}
    return now if len(seen) > 1 and (now := project_of(top, is_version_2=True).id) in seen else ""


def _refile(tree: Tree, moves: dict[str, Row], chats: Sequence[Chat], draft: Draft) -> None:
    path = main_database(tree)
    edits = draft.database(tree, path).edits
    with tree.database(path) as connection:
        database = SessionDatabase(connection)
        sessions, projects = database.sessions, database.table(tables.PROJECT)
        for chat in chats:
            row = moves[chat.id]
            if not projects.get(key := {"id": row["project_id"]}):
                made_up = projects.fit(tables.project_for(row))
                edits.copy(tables.PROJECT, key, made_up, NOT_SAVED, chat.id, shared=True)
            cells = sessions.fit({name: row[name] for name in ("project_id", "path")})
            edits.put(sessions.name, {"id": row["id"]}, cells, chat.id)
