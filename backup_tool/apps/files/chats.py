"""Reads and restores plain files. Each counts as a chat, titled with its path."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from xxhash import xxh3_64_hexdigest

from backup_tool.errors import Unreadable
from backup_tool.model.app import ChatReader, Reading
from backup_tool.model.chat import Chat, Store
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.message import Message, Tally
from backup_tool.model.outline import Mode, Outline
from backup_tool.model.store_names import database_beside
from backup_tool.model.stores import Database
from backup_tool.model.view import Tree, View, tree_of
from backup_tool.sqlite.credentials import NO_LOGINS
from backup_tool.system import jsonl
from backup_tool.system.own_text import encoding_of

_PIECE = 64 << 10


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path = tree_of(saved, want.saved.store), want.saved.store.path
        if want.live is None or want.mode is Mode.OVERWRITE:
            draft.bring_back(tree, path, want.saved.id, replace=True)
            continue
        is_same = want.live.outline.digest == want.saved.outline.digest
        if not (is_same or _has_same_rows(draft.counterpart(tree), tree, path)):
            draft.conflict(want.saved.id)


def _has_same_rows(live: Tree, saved: Tree, path: str) -> bool:
    """Say whether a database is unchanged, which its size and time do not tell after a checkpoint."""
    if path in live.files and live.files[path].is_database and saved.files[path].is_database:
        with suppress(Unreadable), live.database(path) as now, saved.database(path) as then:
            return Database(path, logins=NO_LOGINS).replacement(now, then).is_stored_already()
    return False


class FileReader(ChatReader):
    """Reads files as text, without parsing them."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        """Yield each file that has content. As that is not parsed, only a gone or empty file is lost."""
        for tree in view:
            for path, file in tree.files.items():
                if file.size and not database_beside(path):
                    outline = Outline.of(["file"], parts=[f"{file.size}:{file.modified_ns}"])
                    chat = tree.chat(path, id_of(tree.store(path)), Tally(["file"]), outline)
                    yield replace(chat, title=path, project=str(tree.root.path), updated=file.modified)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        """Yield a file's text in pieces of whole lines."""
        with tree_of(view, chat.store).open(chat.store.path) as stream:
            start = stream.read(_PIECE)
            encoding = encoding_of(start)
            if b"\0" in start and encoding != "utf-16":
                yield Message("0", "system", "This is not a text file.")
                return
            stream.seek(0)
            with io.TextIOWrapper(stream, encoding, "replace") as text:
                pieces = iter(lambda: text.read(_PIECE) + text.readline(jsonl.MAX_LINE), "")
                for number, piece in enumerate(pieces):
                    yield Message(str(number), "system", piece)


def id_of(store: Store) -> str:
    return xxh3_64_hexdigest(os.fsencode("/".join(store)))
