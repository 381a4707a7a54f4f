"""Copies one app's live files into the repository. A file that cannot be read does not stop the others."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeVar

import apsw

from backup_tool.engine.backup.bookmarks import Bookmarks
from backup_tool.engine.backup.health import vouches_for_later_images
from backup_tool.engine.backup.image_capture import CapturedImage, GoesWhole, HoldsWithheld, ImageCapture
from backup_tool.engine.context import Context
from backup_tool.engine.views.live import LiveFile, LiveTree
from backup_tool.engine.views.stored import StoredTree, entry_of
from backup_tool.model.chat import Chat, Store
from backup_tool.model.stores import Database
from backup_tool.model.view import File
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry, Health, WholeCheck
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.changed_rows import names_in
from backup_tool.sqlite.errors import is_corruption
from backup_tool.sqlite.later_rows import SUFFIX
from backup_tool.sqlite.live import Scratch, Source, ways_to_read
from backup_tool.sqlite.rows import Text
from backup_tool.system.stamps import SIDECARS, file_stamp

if TYPE_CHECKING:
    from backup_tool.engine.backup.guard import Guard

LARGE_DATABASE = 32 << 20
"""A larger one is checked by its changes or on a second thread, and stays open until its chats are listed."""
LONG_TRANSCRIPT = 8 << 20
"""A longer one gets a bookmark."""

_REREAD_BELOW = 16 << 20
_ATTEMPTS = 3
_State = TypeVar("_State")


class Capture:
    """Collects the entries of one app's files. One that fails is noted in its tree as unread or corrupt."""

    def __init__(
        self,
        writer: Writer,
        reader: Reader,
        context: Context,
        earlier: Mapping[Store, FileEntry],
        guard: "Guard | None",
    ) -> None:
        self._writer, self._reader, self._earlier, self._guard = writer, reader, earlier, guard
        # A temporary copy of a database still has its logins, so it must not lie in the repository.
        self._scratch = Scratch(Path(tempfile.gettempdir()), context.reserve)
        self._now, self.cache = context.machine.now_ms(), context.cache_path
        self._open_sources = ExitStack()
        self.entries: dict[Store, FileEntry] = {}
        self.still_open: dict[Store, Source] = {}
        """The large databases that have the same chats as their images. They stay open until `close`."""
        self.changed_names: dict[Store, set[str]] = {}
        """The `names_in` the changed rows of each database for which those are known."""
        self.warnings: list[str] = []

    def close(self) -> None:
        self._open_sources.close()

    def reusable(self, file: LiveFile) -> FileEntry | None:
        """Return a file's entry from the last snapshot, if it is unchanged and its data is still there."""
        return file.saved if file.saved and self._reader.has(file.saved.blob) else None

    def untouched_chats(self, trees: Sequence[LiveTree], known: Mapping[str, Chat]) -> Iterator[str]:
        """Yield the ids of the known chats that no changed row and no changed file names."""
        changed = {tree.store(path) for tree in trees for path in tree.files}
        changed -= {store for store, entry in self.entries.items() if entry is self._earlier.get(store)}
        changed -= self.changed_names.keys()
        paths = " ".join(path for _, path in changed)
        for chat in known.values():
            names = self.changed_names.get(chat.store)
            is_named = names and names.issuperset(names_in([Text.of(chat.id)]))
            is_corrupt = chat.store in self.entries and self.entries[chat.store].health == "corrupt"
            if (chat.fingerprint or is_corrupt) and not (
                is_named or chat.store in changed or chat.id in paths
            ):
                yield chat.id

    def suspect_corrupt_databases(self, trees: Sequence[LiveTree]) -> None:
        """Have the next snapshot check the whole of each database in which only a reader has met damage."""
        for store in (tree.store(path) for tree in trees for path in tree.corrupt):
            if (entry := self.entries.get(store)) and entry.health == "ok" and entry.check:
                self.entries[store] = replace(entry, check=entry.check._replace(time=0))

    def add_tree(self, tree: LiveTree, advance: Advance) -> None:
        for path, file in sorted(tree.files.items()):
            try:
                self._add(tree, file, advance)
            except (FileNotFoundError, GoesWhole):
                continue  # the app deleted it a moment ago, or has just filed it under an ignored project
            except OSError as error:
                tree.note_failure(path, error)

    def _add(self, tree: LiveTree, file: LiveFile, advance: Advance) -> None:
        if saved := self.reusable(file):
            self._keep(tree, saved)
        elif isinstance(file.rule, Database):
            self._add_database(tree, file, file.rule, advance)
        elif self._guard and self._guard.watches(tree.store(file.path)):
            self._add_guarded_file(tree, file, self._guard, advance)
        else:
            self._add_file(tree, file, advance)

    def _store_stream(self, store: Store, stream: BinaryIO, size: int, advance: Advance) -> Blob:
        return self._writer.store_stream(stream, size, advance)

    def _keep(self, tree: LiveTree, saved: FileEntry) -> None:
        self.entries[tree.store(saved.path)] = saved
        if saved.method == "raw":
            for store in (tree.store(saved.path + suffix) for suffix in SIDECARS):
                if store in self._earlier:
                    self.entries[store] = self._earlier[store]

    def _add_entry(
        self, tree: LiveTree, file: LiveFile, blob: Blob, method: str = "file", health: Health | None = None
    ) -> FileEntry:
        entry = self.entries[tree.store(file.path)] = FileEntry(
            tree.root.key,
            file.path,
            blob,
            file.modified_ns,
            file.mode,
            stamp=file.stamp if file.settled else None,
            method=method,
            health=health,
            filter=file.rule.filter if isinstance(file.rule, Database) else None,
        )
        return entry

    def _add_file(self, tree: LiveTree, file: LiveFile, advance: Advance) -> None:
        # A small file that changes under us may be half rewritten. A large one is a log that grew.
        for _ in range(_ATTEMPTS if file.size < _REREAD_BELOW else 1):
            with (tree.root.path / file.path).open("rb", buffering=0) as stream:
                before = os.fstat(stream.fileno())
                blob = self._store_stream(tree.store(file.path), stream, before.st_size, advance)
                after = file_stamp(os.fstat(stream.fileno()))
            if after == file_stamp(before):
                break
        as_read = replace(file, modified_ns=before.st_mtime_ns, settled=file.settled and after == file.stamp)
        self._add_entry(tree, as_read, blob)

    def _add_guarded_file(self, tree: LiveTree, file: LiveFile, guard: "Guard", advance: Advance) -> None:
        with guard.content_of(tree, file.path) as (content, is_whole):
            if content:
                blob = self._store_stream(tree.store(file.path), content, sys.maxsize, advance)
                # A stamp would say that the file on disk has these very bytes.
                is_settled = file.settled and is_whole and tree.is_as_scanned(file.path)
                self._add_entry(tree, replace(file, settled=is_settled), blob)

    def _add_database(self, tree: LiveTree, file: LiveFile, rule: Database, advance: Advance) -> None:
        """Store a database by the gentlest way of reading that works, or else what can be saved of it."""
        path, store = tree.root.path / file.path, tree.store(file.path)
        similar = self._similar_to(store, rule)
        images = self._images_for(tree, file.path, rule, similar, advance)
        is_large = file.size >= LARGE_DATABASE
        trusts_base = is_large and bool(similar) and vouches_for_later_images(similar[0], self._now)
        check = WholeCheck(self._now, str(path.stat().st_ino)) if is_large else None
        failure: Exception | None = None
        # SQLite deletes the WAL beside an empty file, so that is stored raw.
        ways = ways_to_read(path, self._scratch) if path.stat().st_size else []
        for way in ways:
            try:
                with ExitStack() as attempt:
                    source = attempt.enter_context(way)
                    may_have_crashed = source.method == "file-copy"
                    image = images.store(
                        source, is_large=is_large, trusts_base=trusts_base and not may_have_crashed
                    )
                    if not source.still_consistent():
                        images.share_pages_with(image.blob)
                        continue
                    self._add_image(tree, file, rule, image, source.method, check)
                    if is_large and not (rule.spare_of or rule.only or image.was_edited):
                        self.still_open[store] = source
                        self._open_sources.push(attempt.pop_all())
                    return
            except (apsw.Error, OSError) as error:
                failure = error
                if is_corruption(error):
                    break
        may_salvage = rule.only or rule.salvaged_if_corrupt or images.is_guarded
        if failure and is_corruption(failure) and may_salvage and (salvaged := images.store_salvaged(path)):
            tree.note_failure(file.path, failure)
            self._add_entry(tree, file, salvaged, "at-rest", "corrupt")
        elif not rule.only:
            self._add_raw(tree, file, images, failure)
        elif failure:  # its raw bytes hold rows that must not be stored
            tree.note_failure(file.path, failure)
        if (entry := self.entries.get(store)) and entry.health == "corrupt":
            self.entries[store] = replace(entry, check=check)

    def _add_image(
        self,
        tree: LiveTree,
        file: LiveFile,
        rule: Database,
        image: CapturedImage,
        method: str,
        check: WholeCheck | None,
    ) -> None:
        path = tree.root.path / file.path
        health: Health = "unchecked" if rule.spare_of else "ok"
        if image.fault:
            tree.note_corrupt(file.path, image.fault)
            health = "corrupt"
        entry, store = self._add_entry(tree, file, image.blob, method, health), tree.store(file.path)
        if image.is_checked_whole:
            self.entries[store] = replace(entry, check=check)
        elif image.went_by_changes and (last := self._earlier[store]).check:
            is_same = last.is_proven_healthy and last.blob.digest == image.blob.digest
            self.entries[store] = replace(entry, check=last.check._replace(is_of_this_image=is_same))
            if image.changed_names is not None and tree.store(file.path + SUFFIX) not in self._earlier:
                self.changed_names[store] = image.changed_names
        if method == "file-copy":
            self.warnings.append(
                f"{path} is locked, or left so by a crash or a read-only folder. "
                "It was read from a copy of its files."
            )
        if image.is_rebuilt:
            self.warnings.append(
                f"{path} was copied row by row, which is slower and takes more room. SQLite did not "
                "confirm that clearing its unused bytes keeps every row. Please report this."
            )

    def _add_raw(
        self, tree: LiveTree, file: LiveFile, images: ImageCapture, failure: Exception | None
    ) -> None:
        """Store the bytes of a database that SQLite will not read, and its sidecars, for a later repair."""
        path = tree.root.path / file.path
        try:
            blob, sidecars = images.store_raw(path)
        except HoldsWithheld as refusal:
            tree.note_failure(file.path, failure or refusal)
            self.warnings.append(f"{path} is NOT in this snapshot: it may hold ignored or erased text.")
            return
        is_corrupt = failure is not None and is_corruption(failure)
        if failure:
            tree.note_failure(file.path, failure, " (stored as raw bytes)")
        # Without a stamp, a database that was only locked or denied is read again next time.
        as_read = replace(file, settled=file.settled and (is_corrupt or not failure))
        entry = self._add_entry(tree, as_read, blob, "raw", "corrupt" if is_corrupt else "unchecked")
        for suffix, blob in sidecars.items():
            self.entries[tree.store(file.path + suffix)] = replace(
                entry, path=file.path + suffix, blob=blob, stamp=None, health=None
            )

    def _similar_to(self, store: Store, rule: Database) -> list[FileEntry]:
        """Return the images that a database probably shares pages with, the likeliest first."""
        main = Store(store.root, rule.main_path(store.path))
        return list(filter(None, (self.entries.get(main), self._earlier.get(store), self._earlier.get(main))))

    def _images_for(
        self, tree: LiveTree, path: str, rule: Database, similar: list[FileEntry], advance: Advance
    ) -> ImageCapture:
        main, last = rule.main_path(path), self._earlier.get(tree.store(path))
        if rule.spare_of and isinstance(main_rule := tree.rule_for(main), Database):
            rule = replace(rule, logins=rule.logins + main_rule.logins)
        guard = self._guard.of_database(tree.store(path), rule) if self._guard else None
        return ImageCapture(self._writer, self._reader, rule, last, similar, advance, guard)


class JustCopiedTree(StoredTree):
    """Stored files, whose large databases are read through the connections that they were copied from.

    Those see the same state. Reading the packs instead makes listing a large database three times as slow.
    """

    def __init__(self, reader: Reader, live: LiveTree, capture: Capture) -> None:
        super().__init__(reader, live.root, live.record(), capture.entries.values())
        self._sources, self._bookmarks = capture.still_open, Bookmarks(capture.cache, live.app)

    def read_log(self, path: str, state: _State, read_on: Callable[[_State, BinaryIO], None]) -> _State:
        blob = entry_of(self.files[path]).blob
        if blob.size < LONG_TRANSCRIPT:
            return super().read_log(path, state, read_on)
        with self.open(path) as stream:
            return self._bookmarks.read(self.store(path), blob, stream, state, read_on)

    def _database(self, file: File) -> AbstractContextManager[apsw.Connection]:
        if source := self._sources.get(self.store(file.path)):
            return nullcontext(source.connection)
        return super()._database(file)
