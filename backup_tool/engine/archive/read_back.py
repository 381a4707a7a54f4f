"""Reads masked chats as their recipient would, to catch a secret that no one record holds whole.

An app that logs a reply in the pieces in which it arrived can split a key between any two of them.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path
from typing import BinaryIO

import apsw

from backup_tool.errors import Unreadable
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat
from backup_tool.model.stores import Root
from backup_tool.model.view import File, Tree
from backup_tool.system.secret_scanner import redact


class _ScratchTree(Tree):
    """An archive's files for one root, wherever each lies in the scratch folder."""

    def __init__(self, root: Root, paths: Mapping[str, Path]) -> None:
        files = {name: File(name, path.stat().st_size, 0, path.name) for name, path in paths.items()}
        super().__init__(root, files)
        self._scratch_paths = paths

    def _open(self, file: File) -> BinaryIO:
        return self._scratch_paths[file.path].open("rb")

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        return closing(apsw.Connection(str(self._scratch_paths[file.path]), apsw.SQLITE_OPEN_READONLY))


def chats_with_secrets(app: App, files: Mapping[Root, Mapping[str, Path]]) -> Iterator[Chat]:
    """Yield the chats whose messages still show a sure secret. `files` has each root's scratch files."""
    view = [_ScratchTree(root, paths) for root, paths in files.items()]
    for chat in list(app.reader.chats(view, Reading())):
        with suppress(Unreadable):
            texts = (text for message in app.reader.messages(view, chat) for text in message.texts)
            if any(redact(text, sure_only=True)[1] for text in texts):
                yield chat
