"""Finds Cline's chats, which are sessions and earlier tasks."""

from collections.abc import Iterator

from backup_tool.apps.cline import layout, sessions, tasks
from backup_tool.apps.cline.task_history import TaskHistory
from backup_tool.model.view import Tree, View
from backup_tool.toolkit.copies import Copy, CopyReader


def names_own_folder(tree: Tree) -> bool:
    return any(sessions.find(tree)) or layout.MOVED_DATABASE in tree.files


class ClineReader(CopyReader):
    """Reads both kinds of chat."""

    records_rewinds = False

    def copies(self, tree: Tree, view: View = ()) -> Iterator[Copy]:
        yield from sessions.find(tree, view)
        yield from tasks.Task.find(tree, TaskHistory)

    def copies_in(self, view: View) -> Iterator[Copy]:
        for tree in view:  # the database can be in a root of its own
            yield from self.copies(tree, view)
