"""Finds the files and rows of a chat. Only its app knows them, so it plans a restore into an empty home."""

from collections.abc import Sequence

from backup_tool.model.app import App
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.outline import Mode
from backup_tool.model.view import EmptyTree, Tree, View


class _OwnFilesOnly(Draft):
    """A plan in which no folder counts as vacant, so that what a project's chats share stays out of it."""

    def is_vacant(self, tree: Tree, folder: str) -> bool:
        return False


def restore_into_empty_home(
    app: App, view: View, chats: Sequence[Chat], now: int, *, with_shared: bool = False
) -> Draft:
    """Return the plan that would write just these chats, in their original folders.

    `with_shared` adds what they share with their projects' other chats, such as checkpoints.
    """
    empty = {tree.root.key: EmptyTree(tree.root) for tree in view}
    kind = Draft if with_shared else _OwnFilesOnly
    draft = kind(list(empty.values()), lambda tree: empty[tree.root.key], app.allow_list.rule_for, now)
    app.plan_restore([(view, [Wanted(chat, None, Mode.REPLACE) for chat in chats])], draft)
    return draft
