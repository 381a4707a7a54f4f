"""Unpacks many stored files at once, each into a hidden file beside its place.

Writing one file after the other would mostly wait for the disk to sync. So a few small files are checked and
synced while the next is unpacked, and the large ones, which need the processor, go side by side with them.
"""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from backup_tool.errors import RepositoryDamaged
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob
from backup_tool.repo.reader import Reader, check_written, shares_frames
from backup_tool.system import durable

_SYNCS_AT_ONCE = 8
_AHEAD = 4 * _SYNCS_AT_ONCE


class Unpacker:
    """Has files ready by the time that they are taken.

    Leaving the `with` block syncs the folders, and deletes the files that were not taken.
    """

    def __init__(self, reader: Reader, advance: Advance, expected: Iterable[tuple[Blob, Path]] = ()) -> None:
        """`expected` are the blobs that will be taken, in that order, each with its target."""
        self.reader, self.advance = reader, advance
        distinct: dict[str, tuple[Blob, Path]] = {}
        for blob, target in expected:  # two targets that may be one file must not be under way at once
            distinct.setdefault(os.fspath(target).casefold(), (blob, target))
        self._small = deque(each for each in distinct.values() if shares_frames(each[0]))
        self._large = deque(each for each in distinct.values() if not shares_frames(each[0]))
        self._under_way: dict[Path, Future[None]] = {}
        self._ahead: set[Path] = set()
        """The small files among those that are under way."""
        self._unsynced: set[Path] = set()
        self._giving_up = threading.Event()
        self._syncing, self._beside = ThreadPoolExecutor(_SYNCS_AT_ONCE), ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._giving_up.set()
        self._beside.shutdown(cancel_futures=True)
        try:
            if failure is None:
                self.sync_folders()
        finally:
            self._syncing.shutdown()
            for target in self._under_way:
                durable.discard(durable.staging_path(target))

    @contextmanager
    def take(self, blob: Blob, target: Path) -> Iterator[Path]:
        """Yield a checked and synced file with a blob's content, for the caller to rename."""
        while self._large:
            large, place = self._large.popleft()
            self.make_folders(place.parent)
            self._under_way[place] = self._beside.submit(self._unpack_large, large, place)
        while self._small and len(self._ahead) < _AHEAD:
            self._start(*self._small.popleft())
        if target not in self._under_way:
            self._start(blob, target)
        self._ahead.discard(target)
        self._under_way[target].result()
        staged = durable.staging_path(target)
        try:
            yield staged
        except BaseException:
            durable.discard(staged)
            raise
        finally:
            del self._under_way[target]

    def make_folders(self, folder: Path) -> None:
        self._unsynced.update(made.parent for made in durable.make_folders_unsynced(folder))

    def sync_later(self, folder: Path) -> None:
        self._unsynced.add(folder)

    def sync_folders(self) -> None:
        """Make the folders that were created durable, and the names in those that were to be synced later."""
        list(self._syncing.map(durable.sync_folder, self._unsynced))
        self._unsynced.clear()

    def _start(self, blob: Blob, target: Path) -> None:
        """Unpack a file on this thread, which alone may use the cache of frames. Damage waits for `take`."""
        self.make_folders(target.parent)
        self._ahead.add(target)
        self._under_way[target] = failed = Future[None]()
        try:
            self._under_way[target] = self._syncing.submit(_finish, blob, self._write(blob, target))
        except RepositoryDamaged as error:
            failed.set_exception(error)

    def _unpack_large(self, blob: Blob, target: Path) -> None:
        with durable.NewFile(durable.staging_path(target)) as file:
            self.reader.extract(blob, file, self._advance_or_stop)
            file.finish()

    def _write(self, blob: Blob, target: Path) -> durable.NewFile:
        file = durable.NewFile(durable.staging_path(target))
        try:
            self.reader.write_unchecked(blob, file, self._advance_or_stop)
        except BaseException:
            file.discard()
            raise
        return file

    def _advance_or_stop(self, amount: int) -> None:
        if self._giving_up.is_set():
            raise CancelledError
        self.advance(amount)


def _finish(blob: Blob, file: durable.NewFile) -> None:
    with file:
        check_written(blob, file)
        file.finish()
