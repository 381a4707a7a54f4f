"""Copies one app's live files into the repository. A source that fails costs that file alone."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

import apsw

from backup_tool.apps.chat import Store
from backup_tool.apps.stores import Database
from backup_tool.engine.live import LiveFile, LiveTree, pages_to_store
from backup_tool.errors import RepositoryDamaged
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob
from backup_tool.repo.images import Runs
from backup_tool.repo.manifest import FileEntry, Health
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.system.excerpts import salvaged_excerpt
from backup_tool.system.rows import Schema
from backup_tool.system.salvage import Wreck
from backup_tool.system.sqlite_errors import describe, find_corruption, is_corruption
from backup_tool.system.sqlite_live import Scratch, Source, ways_to_read
from backup_tool.system.sqlite_vfs import backup_pages
from backup_tool.system.stamps import SIDECARS, file_stamp, pending_files, sidecar

LARGE_DATABASE = 32 << 20
"""A larger one is checked on a second thread, and stays open until its chats are listed."""

_RAW_PAGE, _RAW_RUN = 4096, 256
_REREAD_BELOW = 16 << 20


class Capture:
    def __init__(
        self,
        writer: Writer,
        reader: Reader,
        scratch: Scratch,
        earlier: Mapping[Store, FileEntry],
        stack: ExitStack,
    ) -> None:
        self._writer, self._reader, self._scratch, self._earlier, self._stack = (
            writer,
            reader,
            scratch,
            earlier,
            stack,
        )
        self.entries: dict[Store, FileEntry] = {}
        self.still_open: dict[Store, Source] = {}
        self.warnings: list[str] = []

    def reusable(self, file: LiveFile) -> FileEntry | None:
        return file.saved if file.saved and self._reader.has(file.saved.blob) else None

    def add_tree(self, tree: LiveTree, advance: Advance) -> None:
        for path, file in sorted(tree.files.items()):
            rule = tree.app.allow_list.rule_for(path)
            try:
                if saved := self.reusable(file):
                    self._keep(tree, saved)
                elif isinstance(rule, Database):
                    self._add_database(tree, file, rule, advance)
                else:
                    self._add_file(tree, file, advance)
            except FileNotFoundError:
                continue  # the app deleted it a moment ago
            except OSError as error:
                tree.unread[path] = describe(error)

    def _keep(self, tree: LiveTree, saved: FileEntry) -> None:
        self.entries[tree.store(saved.path)] = saved
        for store in (tree.store(saved.path + suffix) for suffix in SIDECARS if saved.method == "raw"):
            if store in self._earlier:
                self.entries[store] = self._earlier[store]

    def _note(
        self, tree: LiveTree, file: LiveFile, blob: Blob, method: str, health: Health | None
    ) -> FileEntry:
        stamp = file.stamp if file.settled else None
        entry = FileEntry(tree.root.key, file.path, blob, file.modified_ns, file.mode, stamp, method, health)
        self.entries[tree.store(file.path)] = entry
        return entry

    def _add_file(self, tree: LiveTree, file: LiveFile, advance: Advance) -> None:
        # A small file that changes under us may be half rewritten. A large one is a log that grew.
        for _ in range(3 if file.size < _REREAD_BELOW else 1):
            with (tree.root.path / file.path).open("rb", buffering=0) as stream:
                before = os.fstat(stream.fileno())
                blob = self._writer.store_stream(stream, before.st_size, advance)
                after = file_stamp(os.fstat(stream.fileno()))
            if after == file_stamp(before):
                break
        as_read = replace(file, modified_ns=before.st_mtime_ns, settled=file.settled and after == file.stamp)
        self._note(tree, as_read, blob, "file", None)

    def _add_database(self, tree: LiveTree, file: LiveFile, rule: Database, advance: Advance) -> None:
        path, similar = tree.root.path / file.path, self._similar(tree, file.path, rule)
        failure: Exception | None = None
        for way in ways_to_read(path, self._scratch) if path.stat().st_size else ():
            try:
                with ExitStack() as attempt:
                    source = attempt.enter_context(way)
                    blob, fault = self._store_image(source, file, rule, similar, advance)
                    if not source.still_consistent():
                        similar.insert(0, blob)
                        continue
                    self._note_database(tree, file, blob, source.method, fault, rule)
                    if file.size >= LARGE_DATABASE and not (rule.spare_of or rule.only):
                        self.still_open[tree.store(file.path)] = source
                        self._stack.push(attempt.pop_all())
                    return
            except (apsw.Error, OSError) as error:
                failure = error
                if is_corruption(error):
                    break
        if not rule.only or (rule.raw_if_corrupt and failure and is_corruption(failure)):
            self._add_raw(tree, file, similar, failure, advance)
        elif failure:  # its bytes hold the rows that must not be stored
            self._add_salvaged(tree, file, rule, similar, failure)

    def _store_image(
        self, source: Source, file: LiveFile, rule: Database, similar: list[Blob], advance: Advance
    ) -> tuple[Blob, str | None]:
        """Also returns what is corrupt in the database, if anything."""
        connection = source.connection

        def store(earlier: apsw.Connection | None = None) -> Blob:
            pages = _counted(pages_to_store(connection, rule, earlier), advance)
            return self._writer.images.store(pages, connection.pragma("page_size"), similar)

        if not rule.only:
            with _checking(source, file, rule) as verdict:
                return store(), verdict()
        fault = find_corruption(connection)
        if fault and not rule.raw_if_corrupt:
            raise apsw.CorruptError(fault)
        # An earlier image that may be raw bytes is no start: it holds the rows that must not be stored.
        if similar and not rule.raw_if_corrupt and self._reader.has(similar[0]):
            # Should the earlier image be damaged, the excerpt is made afresh.
            with suppress(RepositoryDamaged, apsw.Error), self._reader.database(similar[0]) as earlier:
                return store(earlier), fault
        return store(), fault

    def _add_salvaged(
        self, tree: LiveTree, file: LiveFile, rule: Database, similar: list[Blob], failure: Exception
    ) -> None:
        (tree.corrupt if is_corruption(failure) else tree.unread)[file.path] = describe(failure)
        if not is_corruption(failure):
            return
        hints = rule.hints
        if similar and not hints.schema:  # in case the page with its own is the one that is ruined
            with suppress(RepositoryDamaged, apsw.Error), self._reader.database(similar[0]) as earlier:
                hints = replace(hints, schema=Schema.of(earlier))
        with suppress(apsw.Error, OSError), Wreck.open(tree.root.path / file.path, hints) as wreck:
            if wreck.has_schema:
                with salvaged_excerpt(wreck, rule.only) as image:
                    blob = self._writer.images.store(backup_pages(image), image.pragma("page_size"), similar)
                self._note(tree, file, blob, "at-rest", "corrupt")

    def _note_database(
        self, tree: LiveTree, file: LiveFile, blob: Blob, method: str, fault: str | None, rule: Database
    ) -> None:
        self._note(tree, file, blob, method, "corrupt" if fault else "unchecked" if rule.spare_of else "ok")
        if fault:
            tree.corrupt[file.path] = fault
        if method == "file-copy":
            self.warnings.append(
                f"{tree.root.path / file.path} is locked, or left so by a crash or a read-only folder. "
                "It was read from a copy of its files."
            )

    def _add_raw(
        self, tree: LiveTree, file: LiveFile, similar: list[Blob], failure: Exception | None, advance: Advance
    ) -> None:
        """SQLite will not read it, so keep its bytes, and those of its sidecars, for better days."""
        path = tree.root.path / file.path
        with path.open("rb") as stream:
            blocks = enumerate(iter(partial(stream.read, _RAW_PAGE * _RAW_RUN), b""))
            runs = (
                (n * _RAW_RUN, [b[i : i + _RAW_PAGE] for i in range(0, len(b), _RAW_PAGE)]) for n, b in blocks
            )
            blob = self._writer.images.store(_counted(runs, advance), _RAW_PAGE, similar)
        is_corrupt = failure is not None and is_corruption(failure)
        if failure:
            (tree.corrupt if is_corrupt else tree.unread)[file.path] = (
                f"{describe(failure)} (stored as raw bytes)"
            )
        as_read = replace(file, settled=file.settled and (is_corrupt or not failure))
        entry = self._note(tree, as_read, blob, "raw", "corrupt" if is_corrupt else "unchecked")
        for suffix, status in pending_files(path).items():
            with sidecar(path, suffix).open("rb") as stream:
                blob = self._writer.store_stream(stream, status.st_size, advance)
            self.entries[tree.store(file.path + suffix)] = replace(
                entry, path=file.path + suffix, blob=blob, stamp=None, health=None
            )

    def _similar(self, tree: LiveTree, path: str, rule: Database) -> list[Blob]:
        """Images that this database probably shares most of its pages with, the likeliest first."""
        folder = path[: path.rfind("/") + 1]
        main = tree.store(folder + rule.spare_of if rule.spare_of else path)
        found = [self._earlier.get(tree.store(path)), self.entries.get(main), self._earlier.get(main)]
        return [entry.blob for entry in found if entry]


def _counted(runs: Runs, advance: Advance) -> Runs:
    for first, pages in runs:
        yield first, pages
        advance(len(pages) * len(pages[0]))


@contextmanager
def _checking(source: Source, file: LiveFile, rule: Database) -> Iterator[Callable[[], str | None]]:
    """SQLite's backup copies damage without complaint, so check. The value gives the verdict."""
    if rule.spare_of:
        yield lambda: None
    elif file.size < LARGE_DATABASE:
        yield partial(find_corruption, source.connection)
    else:
        with closing(source.connect_again()) as second, ThreadPoolExecutor(1) as pool:
            verdict = pool.submit(find_corruption, second)
            try:
                yield verdict.result
            finally:
                second.interrupt()
