"""Reads chats from the disk in a second process, while the first one indexes them.

A chat that is long or gives any trouble is left to the first process, which streams it and reports errors.
"""

import gc
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import IO

from backup_tool.apps.registry import APPS
from backup_tool.engine.privacy.left_out import NO_OUTLINE
from backup_tool.engine.views.read_ahead import DiskTree
from backup_tool.errors import NoSpace, WriteFailed
from backup_tool.library.entry import Entry
from backup_tool.library.library import Library, reading_order
from backup_tool.library.search.index import Layer, Passage
from backup_tool.library.search.passages import passages_in
from backup_tool.model.chat import Chat
from backup_tool.system.second_process import second_process
from backup_tool.system.temporary import temporary_folder

MOST_CHARACTERS = 4 << 20
"""A chat is sent whole, so one with more text is not."""


@contextmanager
def read_ahead(
    library: Library, entries: Sequence[Entry], layer: Layer
) -> Iterator[Iterator[list[Passage] | None]]:
    """Yield the passages of the first entries in reading order, with None for each that was not read."""
    on_disk = [entry.chat for entry in reading_order(entries) if entry.snapshot is None]
    chats = [replace(chat, outline=NO_OUTLINE) for chat in on_disk]
    views = {tool: list(map(DiskTree.like, view)) for tool, view in library.live_views.items()}
    with ExitStack() as stack:
        found: Iterator[list[Passage] | None] = iter(())
        with suppress(OSError, NoSpace, WriteFailed):
            request = stack.enter_context(temporary_folder()) / "request"
            request.write_bytes(pickle.dumps((layer, views, chats)))
            found = _received(stack.enter_context(second_process(send_passages, str(request))))
        yield found


def _received(pipe: IO[bytes]) -> Iterator[list[Passage] | None]:
    with suppress(Exception):  # it has ended, however that came about
        while True:
            yield pickle.load(pipe)


def send_passages(request: str) -> None:
    """Be the second process: pickle each chat's passages. If the first one is killed, a write ends this."""
    gc.set_threshold(50_000)  # parsing makes many objects and no cycles
    layer, views, chats = pickle.loads(Path(request).read_bytes())
    for tool, own in groupby(chats, lambda chat: chat.tool):
        with ExitStack() as open_databases:
            for tree in views[tool]:
                open_databases.enter_context(tree.keeping_open())
            for chat in own:
                pickle.dump(_read(views[tool], chat, layer), sys.stdout.buffer)
    sys.stdout.buffer.flush()


def _read(view: list[DiskTree], chat: Chat, layer: Layer) -> list[Passage] | None:
    passages, size = [], 0
    with suppress(Exception):  # the first process will meet the same fault, and report it
        for passage in passages_in(APPS[chat.tool].reader.messages(view, chat), layer):
            passages.append(passage)
            if (size := size + len(passage.text)) > MOST_CHARACTERS:
                return None
        return None if any(tree.has_met_trouble for tree in view) else passages
    return None
