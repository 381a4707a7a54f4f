"""Plans the new folders that Zed files a thread under, in `threads.db` and in each sidebar."""

from collections.abc import Sequence
from functools import partial

from backup_tool.apps.zed import layout, sidebar, threads
from backup_tool.model.chat import Chat
from backup_tool.model.mover import Mover
from backup_tool.model.places import is_uri, names_in
from backup_tool.sqlite.rows import Cell, Row, Text
from backup_tool.toolkit.cells import text_in


def plan_relink(chats: Sequence[Chat], mover: Mover) -> None:
    for tree in mover.draft.live:
        local = (chat for chat in chats if not is_uri(chat.project or ""))
        own = {chat.id: chat for chat in local if chat.store == tree.store(layout.THREADS_DATABASE)}
        if own:
            mover.rows(tree, layout.THREADS_DATABASE, layout.THREADS, partial(_edit, "id", own, mover))
            for path in sorted(sidebar.ChannelSidebars(tree).channels.keys() - tree.corrupt.keys()):
                mover.rows(tree, path, layout.SIDEBAR, partial(_edit, "session_id", own, mover))


def _edit(id_column: str, chats: dict[str, Chat], mover: Mover, row: Row) -> tuple[str, Row] | None:
    """Return the row's chat and its changed cells. Folders are stored sorted, beside their display order."""
    chat = chats.get(text_in(row, id_column))
    if chat is None:
        return None
    if (
        "data" in row and "folder_paths" not in row
    ):  # in older versions, only the content names a thread's folder
        thread = threads.unpack(row).thread if mover.relocation.project(chat.project) else {}
        has_moved = mover.relocation.update(
            thread, "initial_project_snapshot.worktree_snapshots.worktree_path"
        )
        return chat.id, threads.with_thread(row, thread) if has_moved else {}
    cells: dict[str, Cell] = {}
    for column in ("folder_paths", "main_worktree_paths"):
        old = list(sidebar.folders_in(row, column))
        if not old and chat.project and column == "folder_paths":
            old = [chat.project]  # an old thread names its folder only in its content
        new = [mover.relocation.moved(folder) or folder for folder in old]
        if new != old:
            ranks = sorted(range(len(new)), key=lambda rank: names_in(new[rank]))  # as Rust sorts paths
            order = text_in(row, f"{column}_order").split(",")
            if len(order) != len(new) or not all(order):
                order = [str(position) for position in range(len(new))]
            cells[column] = Text.of("\n".join(new[rank] for rank in ranks))
            cells[f"{column}_order"] = Text.of(",".join(order[rank] for rank in ranks))
    return chat.id, cells
