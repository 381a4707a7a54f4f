"""A second process that reads an app's chats from the disk while the first one copies its files.

Both jobs are mostly Python, so threads would only take turns. The lister is a shortcut and no more: if it
fails or meets any trouble, the snapshot reads the chats itself.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

import apsw

from backup_tool.engine.views.catalogue import read_catalogue
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, OutlineRef, Store
from backup_tool.model.stores import Root
from backup_tool.model.view import File, Tree, View
from backup_tool.sqlite.live import open_gently

_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__}; {__name__}.serve()"
_READY = b"the lister is ready\n"
"""Python's start-up files can print anything before it."""


@dataclass(frozen=True)
class Listing:
    """It is true of the files that still have the stamps with which they were scanned."""

    chats: list[Chat]
    not_understood: list[str]
    opened: set[Store]


@dataclass(frozen=True)
class _Request:
    app: App
    files: dict[Root, dict[str, File]]
    known: dict[str, Chat]


class Lister:
    """Lists apps in the order of asking. The process starts with the first."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._talker = ThreadPoolExecutor(1)
        self._is_ready = False
        self._answers: dict[str, tuple[Future[Listing | None], Mapping[str, Chat]]] = {}

    def ask(self, app: App, view: View, known: Mapping[str, Chat]) -> None:
        with suppress(OSError):
            self._process = self._process or subprocess.Popen(
                [sys.executable or "", "-c", _START, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            request = _Request(
                app,
                {
                    t.root: {p: File(p, f.size, f.modified_ns, f.mark) for p, f in t.files.items()}
                    for t in view
                },
                {
                    i: replace(chat, outline=OutlineRef(chat.outline.digest, bytes))
                    for i, chat in known.items()
                },
            )
            self._answers[app.name] = self._talker.submit(self._exchange, self._process, request), known

    def listing(self, app: App) -> Listing | None:
        """Waits for it. None if it was not asked for, or could not be made."""
        answer, known = self._answers.pop(app.name, (None, {}))
        if not (listing := answer and answer.result()):
            return None
        stored = {chat.outline.digest: chat.outline for chat in known.values()}
        chats = [
            replace(chat, outline=stored.get(chat.outline.digest, chat.outline)) for chat in listing.chats
        ]
        return replace(listing, chats=chats)

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
                self._talker.shutdown(cancel_futures=True)

    def _exchange(self, process: subprocess.Popen[bytes], request: _Request) -> Listing | None:
        assert process.stdin
        assert process.stdout
        try:
            self._is_ready = self._is_ready or any(line.endswith(_READY) for line in process.stdout)
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            listing: Listing | None = pickle.load(process.stdout)
        except Exception:  # a broken pickle can raise anything
            process.kill()  # or the rest of this reply would pass for the next
            return None
        return listing


def serve() -> None:
    """The second process. It goes on reading its input as it works, so that it ends when the first does."""

    def send(data: bytes) -> None:
        with open(1, "wb", closefd=False) as pipe:  # an unbuffered `sys.stdout` might write only a part
            pipe.write(data)

    def answer(request: _Request) -> None:
        reply = pickle.dumps(None)
        with suppress(Exception):  # the first process will meet the same fault, and report it
            reply = pickle.dumps(_list(request))
        send(reply)

    sys.stdout = sys.stderr
    send(_READY)
    gc.set_threshold(50_000)  # parsing makes many objects and no cycles
    worker = ThreadPoolExecutor(1)
    try:
        while True:
            worker.submit(answer, pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _list(request: _Request) -> Listing | None:
    view = [_DiskTree(root, files) for root, files in request.files.items()]
    reading = Reading(request.known, thorough=True)
    chats = read_catalogue(request.app, view, reading)
    if any(tree.unread or tree.corrupt for tree in view):
        return None
    return Listing(chats, reading.not_understood, {tree.store(p) for tree in view for p in tree.opened})


class _DiskTree(Tree):
    def __init__(self, root: Root, files: Mapping[str, File]) -> None:
        super().__init__(root, files)
        self.opened: set[str] = set()

    def _open(self, file: File) -> BinaryIO:
        self.opened.add(file.path)
        try:
            return (self.root.path / file.path).open("rb", buffering=1 << 18)
        except FileNotFoundError:  # it may have been stored all the same
            self.unread[file.path] = "it was gone"
            raise

    @contextmanager
    def _database(self, file: File) -> Iterator[apsw.Connection]:
        self.opened.add(file.path)
        with open_gently(self.root.path / file.path, scratch=None) as source:
            try:
                yield source.connection
            finally:
                if not source.still_consistent():
                    self.unread[file.path] = "it changed while it was read"
