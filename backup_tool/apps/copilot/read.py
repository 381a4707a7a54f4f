"""Finds Copilot's chats. `CopilotSession` reads each file."""

from collections.abc import Iterator

from backup_tool.apps.copilot import sessions
from backup_tool.model.view import Tree
from backup_tool.toolkit.copies import Copy, CopyReader


class CopilotReader(CopyReader):
    """Reads the chats of every workspace. A chat is unlisted if any workspace has its file but no entry."""

    lists_each_copy = True

    def copies(self, tree: Tree) -> Iterator[Copy]:
        return sessions.find(tree)


READER = CopilotReader()
