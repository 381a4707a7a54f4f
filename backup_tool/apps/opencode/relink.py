"""Changes a session's folder. With the old one it is still listed, but sends nothing to the model."""

from collections.abc import Sequence
from functools import partial

from backup_tool.apps.cells import text_in
from backup_tool.apps.chat import Chat
from backup_tool.apps.mover import Mover
from backup_tool.apps.opencode import tables
from backup_tool.apps.relocation import is_windows_path, names_in
from backup_tool.system.rows import Row, Text


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for tree in mover.draft.live:
        for path in tables.databases_in(tree):
            moved = {
                c.id for c in chats if c.store == tree.store(path) and mover.relocation.project(c.project)
            }
            if moved:
                owners: dict[str, str] = {}  # a moved session for each project id
                mover.rows(tree, path, tables.SESSION, partial(_session, moved, owners, mover))
                mover.rows(tree, path, tables.PROJECT, partial(_project, owners, mover))


def _session(moved: set[str], owners: dict[str, str], mover: Mover, row: Row) -> tuple[str, Row] | None:
    chat_id = text_in(row, "id")
    if chat_id not in moved:
        return None
    owners[text_in(row, "project_id")] = chat_id
    cells = mover.cells(row, "directory")
    # `path` leads from the project's root, which outside git is the root of the disk.
    if cells and text_in(row, "path") == _from_root(text_in(row, "directory")):
        cells = {**cells, "path": Text.of(_from_root(text_in(cells, "directory")))}
    return chat_id, cells


def _project(owners: dict[str, str], mover: Mover, row: Row) -> tuple[str, Row] | None:
    owner = owners.get(text_in(row, "id"))
    return (owner, mover.cells(row, "worktree")) if owner else None


def _from_root(folder: str) -> str:
    return "/".join(names_in(folder)[1:] if is_windows_path(folder) else names_in(folder))
