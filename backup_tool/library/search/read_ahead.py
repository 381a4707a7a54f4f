"""Reads chats from the disk in a second process, while the first one indexes them.

A chat that is long or gives any trouble is left to the first process, which streams it and reports errors.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from itertools import groupby

from backup_tool.apps.registry import APPS
from backup_tool.engine.privacy.left_out import NO_OUTLINE
from backup_tool.engine.views.read_ahead import DiskTree
from backup_tool.library.library import Library
from backup_tool.library.search.index import Layer, Passage
from backup_tool.library.search.passages import passages_in
from backup_tool.model.chat import Chat
from backup_tool.system.second_process import second_process

MOST_CHARACTERS = 4 << 20
"""A chat is sent whole, so one with more text is not."""


def read_ahead(
    library: Library, chats: Sequence[Chat], layer: Layer
) -> AbstractContextManager[Iterator[list[Passage] | None]]:
    """Yield the passages of each of these chats on disk, or None for one that was not read."""
    views = {tool: list(map(DiskTree.like, library.live_view(tool))) for tool in {c.tool for c in chats}}
    return second_process(read_each, views, [replace(chat, outline=NO_OUTLINE) for chat in chats], layer)


def read_each(
    views: Mapping[str, list[DiskTree]], chats: Sequence[Chat], layer: Layer
) -> Iterator[list[Passage] | None]:
    for tool, own in groupby(chats, lambda chat: chat.tool):
        with ExitStack() as open_databases:
            for tree in views[tool]:
                open_databases.enter_context(tree.keeping_open())
            for chat in own:
                yield _read(views[tool], chat, layer)


def _read(view: list[DiskTree], chat: Chat, layer: Layer) -> list[Passage] | None:
    passages, size = [], 0
    with suppress(Exception):  # the first process will meet the same fault, and report it
        for passage in passages_in(APPS[chat.tool].reader.messages(view, chat), layer):
            passages.append(passage)
            if (size := size + len(passage.text)) > MOST_CHARACTERS:
                return None
        return None if any(tree.has_met_trouble for tree in view) else passages
    return None
