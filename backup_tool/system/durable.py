"""Writes files so that they survive a crash. Nothing else in chatbak calls fsync or renames a file.

A failure here is always `WriteFailed` or `NoSpace`, never `OSError`, so that code which skips an
unreadable source file cannot swallow it.
"""

import errno
import hashlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import Self

from backup_tool.errors import NoSpace, WriteFailed
from backup_tool.progress import Advance, ignore
from backup_tool.system.paths import why_not_found
from backup_tool.system.retry import retry
from backup_tool.system.sharing import CLOSE_THAT_PROGRAM, HELD_OPEN, file_held_open

OWN_PREFIX = ".chatbak-"
"""Starts the name of everything that chatbak keeps inside another program's folder."""
PRIVATE_FOLDER = 0o777 if sys.platform == "win32" else 0o700
"""On Windows a folder inherits. With 0o700, an elevated run would open it to administrators alone."""

# exFAT and SMB answer with these where they cannot sync a folder.
_UNSUPPORTED = {errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EBADF}
_WINDOWS_RETRY_DELAYS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` into a message about `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise NoSpace(f"The disk is full: cannot write {path}.", "Free some space and retry.") from error
        if file_held_open(error):
            raise WriteFailed(f"Cannot write {path}: {HELD_OPEN}.", CLOSE_THAT_PROGRAM) from error
        cause = why_not_found(path) if isinstance(error, FileNotFoundError) else None
        raise WriteFailed(
            f"Cannot write {path}: {cause or error.strerror or error}.",
            "Check the folder's permissions and that its drive is connected, then retry.",
        ) from error


class NewFile:
    """A private file being written. Leaving the `with` block by an exception deletes it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        remove(path)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with writing(path):
            self._descriptor: int | None = os.open(path, flags, 0o600)

    def write(self, data: bytes | memoryview, at: int | None = None) -> None:
        assert self._descriptor is not None
        position = self.size if at is None else at
        rest = memoryview(data)
        with writing(self.path):
            os.lseek(self._descriptor, position, os.SEEK_SET)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        self.size = max(self.size, position + len(data))

    def write_all(self, blocks: Iterable[bytes], advance: Advance = ignore) -> None:
        for block in blocks:
            self.write(block)
            advance(len(block))

    def finish(self, *, flush_drive: bool = False) -> None:
        """Sync and close the file. On macOS, only `flush_drive` gets it past the drive's own cache."""
        assert self._descriptor is not None
        with writing(self.path):
            _sync(self._descriptor, flush_drive)
        self.close()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with writing(self.path):
                os.close(descriptor)

    def discard(self) -> None:
        with suppress(WriteFailed, NoSpace):
            self.close()
        discard(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            self.discard()
        else:
            self.close()


def staging_path(path: Path) -> Path:
    """Return the path at which the next version of `path` is built.

    It never varies, so leftovers cannot pile up. It has no extension, so that no app takes it for a chat, and
    it is short, for Windows' sake.
    """
    return path.with_name(f"{OWN_PREFIX}new-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}")


def write_file(path: Path, data: bytes, staged: Path | None = None) -> None:
    """Replace the content of `path` atomically and durably."""
    with NewFile(staged or staging_path(path)) as file:
        file.write(data)
        file.finish(flush_drive=True)
        install(file.path, path)


def install(finished: Path, target: Path) -> None:
    """Rename a file that is already synced, and make the new name durable."""
    make_folders(target.parent)
    rename(finished, target)
    sync_folder(target.parent, flush_drive=True)


def rename(source: Path, target: Path) -> None:
    with writing(target):
        _retry_on_windows(lambda: os.replace(source, target))


def remove(path: Path) -> None:
    with writing(path), suppress(FileNotFoundError):
        _retry_on_windows(lambda: os.unlink(path))


def discard(path: Path) -> None:
    """Remove a leftover while another error is on its way to the user."""
    with suppress(WriteFailed, NoSpace):
        remove(path)


def set_metadata(path: Path, mode: int, modified_ns: int | None) -> None:
    """Set the mode and time, as far as the file system allows. The owner can always read and write."""
    with suppress(OSError):
        path.chmod(mode & 0o777 | 0o600)
    with suppress(OSError, OverflowError):
        if modified_ns is not None:
            os.utime(path, ns=(modified_ns, modified_ns))


def missing_folders(path: Path) -> list[Path]:
    """Return the folders that `make_folders` would create, outermost first."""
    missing = takewhile(lambda folder: not os.path.isdir(folder), chain([path], path.parents))
    return list(missing)[::-1]


def make_folders(path: Path) -> None:
    """Create a folder and its parents, private to the user and durable."""
    for folder in make_folders_unsynced(path):
        sync_folder(folder.parent)


def make_folders_unsynced(path: Path) -> list[Path]:
    """Create a folder and its parents, and return the new ones. The caller must sync their parents."""
    missing = missing_folders(path)
    for folder in missing:
        with writing(folder):
            folder.mkdir(mode=PRIVATE_FOLDER, exist_ok=True)
    return missing


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def sync_file(path: Path) -> None:
    with writing(path), path.open("r+b", buffering=0) as file:
        _sync(file.fileno(), flush_drive=True)


def sync_folder(path: Path, *, flush_drive: bool = False) -> None:
    if sys.platform != "win32":  # Windows cannot open a folder
        with writing(path), suppress(PermissionError):  # nor can anyone open one that they may not list
            descriptor = os.open(path, os.O_RDONLY)
            try:
                _sync(descriptor, flush_drive)
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
            finally:
                os.close(descriptor)


def _sync(descriptor: int, flush_drive: bool) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin" and flush_drive:  # there, fsync leaves the data in the drive's cache
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:  # which errors mean "not supported" is not documented
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                raise


def _retry_on_windows(action: Callable[[], None]) -> None:
    """Retry there, because virus scanners and indexers hold a new file open for a moment."""
    retry(action, PermissionError, _WINDOWS_RETRY_DELAYS if sys.platform == "win32" else ())
