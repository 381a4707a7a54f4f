"""Which files go with a forgotten chat although its id is not in their names, such as its plan."""

from collections.abc import Collection, Sequence

from backup_tool.apps.chat import Chat, ChatKey, Store
from backup_tool.apps.draft import Draft, Mode, Wanted
from backup_tool.apps.registry import APPS
from backup_tool.engine.merge import EmptyTree
from backup_tool.engine.stored import StoredTree, stored_view
from backup_tool.errors import ChatbakError
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository


def files_only_of(
    forgotten: Collection[ChatKey],
    candidates: set[Store],
    chats: Sequence[Chat],
    repository: Repository,
    manifest: Manifest,
) -> set[Store]:
    """The candidates that these chats need and no other of their projects does. In doubt, none."""
    theirs = [chat for chat in chats if chat.key in forgotten]
    if not (theirs and candidates and theirs[0].tool in APPS):
        return set()
    projects = {chat.project for chat in theirs}
    others = [chat for chat in chats if chat.key not in forgotten and chat.project in projects]
    try:
        saved = stored_view(repository, manifest, theirs[0].tool)
        found = candidates & _restored_with(theirs, saved, manifest.created)
        return found - _restored_with(others, saved, manifest.created) if found and others else found
    except ChatbakError:
        return set()


def _restored_with(chats: Sequence[Chat], saved: Sequence[StoredTree], now: int) -> set[Store]:
    """Only an app knows what a chat needs, so have it plan their return to an empty home."""
    app, empty = APPS[chats[0].tool], {tree.root.key: EmptyTree(tree.root) for tree in saved}
    draft = Draft(list(empty.values()), lambda tree: empty[tree.root.key], app.allow_list.rule_for, now)
    app.plan_restores([(saved, [Wanted(chat, None, Mode.REPLACE) for chat in chats])], draft)
    return {Store(change.root.key, change.path) for change in draft.finish() if change.owner}
