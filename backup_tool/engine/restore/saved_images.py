"""Decides when a restore may start from a database's saved image, and not copy its rows one by one."""

from collections.abc import Container

from backup_tool.engine.history.history import History
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.privacy.withheld import family_of
from backup_tool.engine.restore.saved_views import SavedViews
from backup_tool.engine.views.stored import StoredFile
from backup_tool.errors import NoSpace
from backup_tool.model.chat import ChatKey
from backup_tool.model.taken_rows import SavedImage
from backup_tool.model.view import File, Tree
from backup_tool.repo.manifest import Manifest

SMALLEST_IMAGE = 16 << 20
"""The rows of a smaller one are copied within a second."""
_TIMES_THE_CURRENT = 4


def image_to_start_from(
    history: History,
    views: SavedViews,
    version: SavedChat,
    saved: File,
    live: Tree,
    staying: Container[ChatKey],
) -> SavedImage | None:
    """Return the image that holds a chat, if it is large and sound and the current database is not large.

    `staying` are the chats that will be on disk after the restore.
    """
    if not isinstance(saved, StoredFile) or saved.later_rows or saved.entry.health != "ok":
        return None
    current_size = live.files[saved.path].size if saved.path in live.files else 0
    if saved.size < max(SMALLEST_IMAGE, _TIMES_THE_CURRENT * current_size):
        return None
    try:
        history.context.reserve.require(live.root.path, saved.size + current_size)
    except NoSpace:  # the chats' own rows may still fit
        return None
    if not history.repository.reader.has(saved.entry.blob):  # single chats may still read
        return None
    snapshot, tool = version.snapshot, version.chat.tool
    if _may_hold_unwanted_text(history, snapshot, tool):
        return None
    held = views.chats_in(snapshot, tool).values()
    is_all_wanted = all(chat.key in staying for chat in held if chat.store == version.chat.store)
    # The app leaves shared rows behind when it deletes a chat, so these count even if the image lacks them.
    if history.withheld.has_chats_in(tool):
        is_all_wanted = False
    return SavedImage(saved, snapshot.id, views.origin(version), is_all_wanted)


def _may_hold_unwanted_text(history: History, snapshot: Manifest, tool: str) -> bool:
    """Say whether forgotten, ignored or erased text can be in an image's unused bytes, which return too."""
    if any(key.tool in family_of(tool) for key in history.dismissals.forgotten_on(snapshot.host.id)):
        return True
    return bool(history.withheld) and snapshot.tools[tool].withheld != history.withheld.name
