"""Changes a session's folder. With the old one it is still listed, but sends nothing to the model."""

from collections.abc import Sequence

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.database import SessionDatabase, databases_in
from backup_tool.apps.opencode.saved_rows import NOT_SAVED
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover
from backup_tool.model.places import is_windows_path, names_in
from backup_tool.model.view import Tree, tree_of
from backup_tool.sqlite.rows import Row, Text
from backup_tool.toolkit.cells import text_in


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    moved = [chat for chat in chats if mover.relocation.project(chat.project)]
    for tree in mover.draft.live:
        for path in databases_in(tree):
            if ids := {chat.id for chat in moved if chat.store == tree.store(path)}:
                with tree.database(path) as connection:
                    _relink_rows(tree, path, SessionDatabase(connection), ids, mover)
    for chat in moved:
        if not mover.draft.is_database(path := chat.store.path):
            tree = tree_of(mover.draft.live, chat.store)
            mover.rewrite(tree, path, mover.document(tree, path, "directory"), chat.id)


def _relink_rows(tree: Tree, path: str, database: SessionDatabase, moved: set[str], mover: Mover) -> None:
    owners: dict[str, str] = {}  # a moved session for each project that moves along
    arrivals: list[Row] = []  # the sessions that get another project

    def edit_session(row: Row) -> tuple[str, Row] | None:
        chat_id, folder = text_in(row, "id"), text_in(row, "directory")
        if chat_id not in moved or not (cells := dict(mover.cells(row, "directory"))):
            return None
        new_folder = text_in(cells, "directory")
        # Outside git, version 2 lists a session by a project that is derived from its folder.
        if row.get("project_id") == tables.project_id_of(folder):
            cells["project_id"] = tables.project_id_of(new_folder)
            arrivals.append({"id": row["id"], "time_created": row.get("time_created"), **cells})
        else:
            owners[text_in(row, "project_id")] = chat_id
        # `path` leads from the project's root, which in version 1 is the root of the disk outside git.
        if text_in(row, "path") == _from_root(folder):
            cells["path"] = Text.of(_from_root(new_folder))
        return chat_id, database.spelled(cells)

    def edit_project(row: Row) -> tuple[str, Row] | None:
        owner = owners.get(text_in(row, "id"))
        return (owner, database.spelled(mover.cells(row, "worktree"))) if owner else None

    for table in (tables.V1_SESSION, tables.V2_SESSION):
        mover.rows(tree, path, table, edit_session)
    mover.rows(tree, path, tables.PROJECT, edit_project)
    projects, edits = database.table(tables.PROJECT), mover.draft.database(tree, path).edits
    for session in arrivals:
        if not projects.get(key := {"id": session["project_id"]}):
            row = projects.fit(database.spelled(tables.project_for(session)))
            edits.copy(tables.PROJECT, key, row, NOT_SAVED, text_in(session, "id"), shared=True)


def _from_root(folder: str) -> str:
    return "/".join(names_in(folder)[1:] if is_windows_path(folder) else names_in(folder))
