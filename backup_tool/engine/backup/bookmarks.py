"""Caches what a reader has made of a long transcript, so that only its new end has to be parsed."""

import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from blake3 import blake3

from backup_tool.errors import ChatbakError
from backup_tool.model.app import App
from backup_tool.model.chat import Store
from backup_tool.repo.blob import Blob
from backup_tool.system import durable, jsontext
from backup_tool.system.stamps import file_stamp

_BLOCK, _CHECKSUM = 1 << 20, 32
_State = TypeVar("_State")


class Bookmarks:
    """One app's bookmarks. Each has the size and digest of a file's start, and a reader's state after it."""

    def __init__(self, cache: Path, app: App) -> None:
        self._folder, self._version = cache / "bookmarks" / app.name, app.reader_version

    def read(
        self,
        store: Store,
        blob: Blob,
        stream: BinaryIO,
        state: _State,
        read_on: Callable[[_State, BinaryIO], None],
    ) -> _State:
        """Do what `Tree.read_log` does, with a stored file."""
        path = self._path(store)
        size, digest, saved = _load(path) or (0, "", state)
        if size and _digest_of_start(stream, size) == digest:
            state = saved
        else:
            stream.seek(0)
        read_on(state, stream)
        stream.seek(blob.size - 1)
        if blob.digest != digest and stream.read(1) == b"\n":  # or else its last line may yet be completed
            _save(path, (blob.size, blob.digest, state))
        return state

    def keep_only(self, stores: Iterable[Store]) -> None:
        """Delete the bookmarks of all other files, as they hold titles."""
        with suppress(OSError):  # everything works without a cache
            if present := set(self._folder.iterdir()):
                for path in present.difference(map(self._path, stores)):
                    durable.discard(path)

    def _path(self, store: Store) -> Path:
        return self._folder / blake3(jsontext.dumps([self._version, *store])).hexdigest(16)


@cache
def _code_stamp() -> bytes:
    """Return the stamps of our modules. They are in each checksum, as a state fits only its own code."""
    modules = sorted(Path(__file__).parents[2].rglob("*.py"))
    return " ".join(file_stamp(path.stat()) for path in modules).encode()


def _load(path: Path) -> Any:
    with suppress(OSError):
        data = memoryview(path.read_bytes())
        if blake3(_code_stamp()).update(data[_CHECKSUM:]).digest() == data[:_CHECKSUM]:
            return pickle.loads(data[_CHECKSUM:])
    return None


def _save(path: Path, bookmark: object) -> None:
    data = pickle.dumps(bookmark)
    with suppress(ChatbakError):
        durable.make_folders(path.parent)
        with durable.NewFile(path) as file:
            file.write_all([blake3(_code_stamp()).update(data).digest(), data])


def _digest_of_start(stream: BinaryIO, size: int) -> str:
    digest = blake3()
    while block := stream.read(min(size, _BLOCK)):
        digest.update(block)
        size -= len(block)
    return digest.hexdigest()
