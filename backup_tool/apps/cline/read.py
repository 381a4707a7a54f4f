"""Finds Cline's chats, which are sessions and earlier tasks."""

from collections.abc import Iterator

from backup_tool.apps.cline import layout, sessions, tasks
from backup_tool.apps.cline.task_history import TaskHistory
from backup_tool.model.view import Tree
from backup_tool.toolkit.copies import Copy, CopyReader


def names_own_folder(tree: Tree) -> bool:
    return any(sessions.find(tree)) or layout.MOVED_DATABASE in tree.files


class ClineReader(CopyReader):
    """Reads both kinds of chat."""

    records_rewinds = False

    def copies(self, tree: Tree) -> Iterator[Copy]:
        yield from sessions.find(tree)
        yield from tasks.Task.find(tree, TaskHistory)
