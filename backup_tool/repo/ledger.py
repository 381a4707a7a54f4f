"""Remembers which documents a repository should hold. See `missing` for why."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from backup_tool.errors import ChatbakError
from backup_tool.system import durable


class ExpectedDocuments:
    """A set of names, each kept as an empty file in the cache. If the cache is lost, so is the set."""

    def __init__(self, identity: Path, cache: Path) -> None:
        # A copy of the repository has the same id, and so the same cache, but not the later documents.
        instance = os.path.realpath(identity)
        with suppress(OSError):
            instance += str(identity.stat().st_ctime_ns)
        self._folder = cache / f"held-{hashlib.sha256(os.fsencode(instance)).hexdigest()[:16]}"

    def names(self) -> set[str]:
        with suppress(OSError):
            return {name.replace("+", "/") for name in os.listdir(self._folder) if name.endswith(".json")}
        return set()

    def add(self, names: Iterable[str]) -> None:
        with suppress(OSError, ChatbakError):
            durable.make_folders(self._folder)
            for name in names:
                self._path(name).touch()

    def drop(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(OSError):
                self._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / name.replace("/", "+")
