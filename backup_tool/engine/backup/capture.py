"""Copies one app's live files into the repository. A source that fails costs that file alone."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import apsw

from backup_tool.engine.backup.image_capture import GoesWhole, ImageCapture
from backup_tool.engine.views.live import LiveFile, LiveTree
from backup_tool.model.chat import Store
from backup_tool.model.stores import Database
from backup_tool.progress import Advance
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry, Health
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.errors import describe, is_corruption
from backup_tool.sqlite.live import Scratch, Source, ways_to_read
from backup_tool.system.stamps import SIDECARS, file_stamp

if TYPE_CHECKING:
    from backup_tool.engine.backup.guard import Guard

LARGE_DATABASE = 32 << 20
"""A larger one is checked on a second thread, and stays open until its chats are listed."""

_REREAD_BELOW = 16 << 20


class Capture:
    def __init__(
        self,
        writer: Writer,
        reader: Reader,
        scratch: Scratch,
        earlier: Mapping[Store, FileEntry],
        stack: ExitStack,
        guard: "Guard | None" = None,
    ) -> None:
        self._guard = guard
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
            try:
                if saved := self.reusable(file):
                    self._keep(tree, saved)
                elif isinstance(file.rule, Database):
                    self._add_database(tree, file, file.rule, advance)
                elif self._guard and self._guard.watches(tree.store(path)):
                    self._add_guarded_file(tree, file, self._guard, advance)
                else:
                    self._add_file(tree, file, advance)
            except (FileNotFoundError, GoesWhole):
                continue  # the app deleted it a moment ago, or has just filed it under an ignored project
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
        if isinstance(file.rule, Database):
            entry = replace(entry, filter=file.rule.filter)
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

    def _add_guarded_file(self, tree: LiveTree, file: LiveFile, guard: "Guard", advance: Advance) -> None:
        with guard.content_of(tree, file.path) as (content, is_whole):
            if content:
                blob = self._writer.store_stream(content, sys.maxsize, advance)
                # A stamp would say that the file on disk has these very bytes.
                is_settled = file.settled and is_whole and tree.is_as_scanned(file.path)
                self._note(tree, replace(file, settled=is_settled), blob, "file", None)

    def _add_database(self, tree: LiveTree, file: LiveFile, rule: Database, advance: Advance) -> None:
        path, images = tree.root.path / file.path, self._images_for(tree, file.path, rule, advance)
        failure: Exception | None = None
        for way in ways_to_read(path, self._scratch) if path.stat().st_size else ():
            try:
                with ExitStack() as attempt:
                    source = attempt.enter_context(way)
                    is_large = file.size >= LARGE_DATABASE
                    blob, fault = images.store(source, is_large=is_large)
                    if not source.still_consistent():
                        images.similar.insert(0, blob)
                        continue
                    self._note_database(tree, file, blob, source.method, fault, rule)
                    if images.has_old_bytes:
                        self.warnings.append(
                            f"{path} is stored with its unused bytes, which can hold old credentials. SQLite "
                            "did not confirm that clearing them keeps every row. Please report this."
                        )
                    if is_large and not (rule.spare_of or rule.only or images.was_edited):
                        self.still_open[tree.store(file.path)] = source
                        self._stack.push(attempt.pop_all())
                    return
            except (apsw.Error, OSError) as error:
                failure = error
                if is_corruption(error):
                    break
        salvages = bool(rule.only) or rule.salvaged_if_corrupt or images.is_guarded
        if failure and is_corruption(failure) and salvages and (rest := images.store_salvaged_excerpt(path)):
            tree.corrupt[file.path] = describe(failure)
            self._note(tree, file, rest, "at-rest", "corrupt")
        elif not (rule.only or (images.is_guarded and failure)):
            self._add_raw(tree, file, images, failure)
        elif failure:  # its bytes hold the rows that must not be stored
            (tree.corrupt if is_corruption(failure) else tree.unread)[file.path] = describe(failure)
            if not rule.only:
                self.warnings.append(
                    f"{path} is NOT in this snapshot: it may hold what is ignored or erased."
                )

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
        self, tree: LiveTree, file: LiveFile, images: ImageCapture, failure: Exception | None
    ) -> None:
        """SQLite will not read it, so keep its bytes, and those of its sidecars, for better days."""
        blob, sidecars = images.store_raw(tree.root.path / file.path)
        is_corrupt = failure is not None and is_corruption(failure)
        if failure:
            (tree.corrupt if is_corrupt else tree.unread)[file.path] = (
                f"{describe(failure)} (stored as raw bytes)"
            )
        as_read = replace(file, settled=file.settled and (is_corrupt or not failure))
        entry = self._note(tree, as_read, blob, "raw", "corrupt" if is_corrupt else "unchecked")
        for suffix, blob in sidecars.items():
            self.entries[tree.store(file.path + suffix)] = replace(
                entry, path=file.path + suffix, blob=blob, stamp=None, health=None
            )

    def _images_for(self, tree: LiveTree, path: str, rule: Database, advance: Advance) -> ImageCapture:
        main = rule.main_path(path)
        last = self._earlier.get(tree.store(path))
        found = (last, self.entries.get(tree.store(main)), self._earlier.get(tree.store(main)))
        if rule.spare_of and isinstance(main_rule := tree.rule_for(main), Database):
            rule = replace(rule, logins=rule.logins + main_rule.logins)
        guard = self._guard.of_database(tree.store(path), rule) if self._guard else None
        return ImageCapture(self._writer, self._reader, rule, last, list(filter(None, found)), advance, guard)
