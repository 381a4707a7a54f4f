"""Stores files in a folder on a drive, on a NAS, or under a sync program."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backup_tool.errors import DestinationFailed, WriteFailed
from backup_tool.system import durable
from backup_tool.system.paths import is_clutter
from backup_tool.system.sharing import explain_refusal
from backup_tool.system.storage.storage import BLOCK, Storage, TemporaryFailure

_TEMPORARY_ERRORS = {
    errno.EIO,
    errno.EAGAIN,
    errno.ETIMEDOUT,
    errno.ESTALE,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
}


class Folder(Storage):
    """The files below one folder, apart from hidden ones and those of the OS."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path

    def _sizes(self) -> dict[str, int]:
        sizes, waiting = {}, [""]
        with self._translating_errors():
            while waiting:
                folder = waiting.pop()
                with suppress(FileNotFoundError), os.scandir(self._path / folder) as entries:
                    for entry in entries:
                        if is_clutter(entry.name):
                            continue
                        if entry.is_dir(follow_symlinks=False):
                            waiting.append(f"{folder}{entry.name}/")
                            continue
                        with suppress(FileNotFoundError):  # another machine has just pruned it
                            sizes[folder + entry.name] = entry.stat().st_size
        return sizes

    def _put(self, name: str, source: Path) -> None:
        target = self._path / name
        with self._translating_errors():
            durable.make_folders(target.parent)
            with source.open("rb") as stream, durable.NewFile(durable.staging_path(target)) as file:
                shutil.copyfileobj(stream, file, BLOCK)
                file.finish(flush_drive=True)
                durable.install(file.path, target)

    def _get(self, name: str, target: durable.NewFile) -> bool:
        path = self._path / name
        with self._translating_errors(), suppress(FileNotFoundError), path.open("rb") as stream:
            shutil.copyfileobj(stream, target, BLOCK)
            return True
        return False

    def _delete(self, name: str) -> None:
        with self._translating_errors():
            durable.remove(self._path / name)
            durable.sync_folder((self._path / name).parent)

    def abandon(self, name: str) -> None:
        durable.discard(durable.staging_path(self._path / name))

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except WriteFailed as error:
            if isinstance(cause := error.__cause__, OSError) and cause.errno in _TEMPORARY_ERRORS:
                raise TemporaryFailure(cause.strerror) from error
            raise
        except OSError as error:
            if error.errno in _TEMPORARY_ERRORS:
                raise TemporaryFailure(error.strerror) from error
            failed = f"Cannot read {error.filename or self._path}"
            hint = "It must be a folder that you can read, on a drive that is connected."
            raise DestinationFailed(*explain_refusal(failed, error, hint)) from error
