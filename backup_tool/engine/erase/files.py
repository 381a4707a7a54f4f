"""Erases from the files that snapshots hold. Each version of a file is dealt with once."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.archive.databases import rule_for_content
from backup_tool.engine.erase.images import ImageEraser
from backup_tool.engine.erase.wrecks import is_editable, salvaged
from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.secrets.encodings import CannotUnpack, is_in_lines
from backup_tool.model.chat import Store
from backup_tool.model.stores import Database
from backup_tool.repo.blob import Blob, differing_ranges
from backup_tool.repo.manifest import FileEntry
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.rows import Schema
from backup_tool.sqlite.salvage import Hints
from backup_tool.system.stamps import SIDECARS

_STEP_BACK = 1 << 16
"""A secret that was half written, however it is encoded, starts within this many bytes."""


class CannotErase(Exception):
    """A stored file may hold erased text, but cannot be rewritten. The message says why."""


class FileEraser:
    """Rewrites one host's files of one app. Give it the snapshots oldest first."""

    def __init__(self, tool: str, reader: Reader, writer: Writer, values: ErasedValues, cache: Path) -> None:
        self._tool, self._reader, self._writer, self._values, self._cache = (
            tool,
            reader,
            writer,
            values,
            cache,
        )
        self._images: dict[Store, ImageEraser] = {}
        self._last_clean: dict[Store, Blob] = {}
        self._last_healthy: dict[Store, Blob] = {}
        self._results: dict[tuple[object, ...], Blob | None] = {}
        self._editable: dict[str, bool] = {}
        self._salvaged: dict[tuple[str, ...], Blob | None] = {}
        self._new_files: list[Blob] = []
        self.salvaged_stores: set[Store] = set()

    def close(self) -> None:
        for eraser in self._images.values():
            eraser.close()

    @property
    def partly_unread(self) -> list[Store]:
        """The databases with a row that could not be searched."""
        return [store for store, eraser in self._images.items() if eraser.has_unreadable_rows]

    def check_replacements(self) -> None:
        """Read back all that was written, once the writer is flushed."""
        for blob in self._new_files:
            self._reader.check(blob)
        for eraser in self._images.values():
            eraser.check_replacements()

    def made_editable(
        self, entries: Mapping[Store, FileEntry], ids: Collection[str]
    ) -> dict[Store, FileEntry]:
        """Return a snapshot's files, with each corrupt database that may hold the text salvaged."""
        result = dict(entries)
        for store, entry in entries.items():
            if entry.health == "ok":
                self._last_healthy[store] = entry.blob
            if entry.health is None or self._is_editable(entry):
                continue
            names = {suffix: Store(store.root, store.path + suffix) for suffix in ("", *SIDECARS)}
            blobs = {suffix: entries[name].blob for suffix, name in names.items() if name in entries}
            key = tuple(blob.digest for blob in blobs.values())
            if key not in self._salvaged:
                is_suspect = any(self._may_hold(blob, ids) for blob in blobs.values())
                self._salvaged[key] = self._salvage(store, blobs) if is_suspect else None
            if image := self._salvaged[key]:
                self.salvaged_stores.add(store)
                for suffix in SIDECARS:
                    result.pop(names[suffix], None)
                result[store] = replace(entry, blob=image, method="file-copy", stamp=None)
        return result

    def erased(self, entry: FileEntry, removal: Removal | None) -> Blob | None:
        """Return what is left of a file, or None if all of it goes. Raises `CannotErase`."""
        store = Store(entry.root, entry.path)
        if removal and removal.drops(store):
            return None
        removal = removal if removal and removal.is_shared(store) else None
        key = (store, entry.blob.digest, removal and removal.rows.extent)
        if key not in self._results:
            try:
                self._results[key] = self._erased(store, entry, removal)
            except (CannotUnpack, apsw.Error, UnicodeDecodeError) as error:
                raise CannotErase(str(error)) from error
        result = self._results[key]
        return entry.blob if result and result.digest == entry.blob.digest else result

    def masked(self, blob: Blob, store: Store | None = None) -> Blob:
        """Return a file with its secrets masked. Of a text, only what its last version lacked is searched."""
        if not self._values:
            return blob
        with self._reader.open(blob) as stream:
            earlier = self._last_clean.pop(store, None) if store else None
            if earlier and is_in_lines(stream):
                start = next((span.start for span in differing_ranges(blob, earlier)), blob.size)
                stream.seek(max(start - _STEP_BACK, 0))
                holds = self._values.may_be_in_lines(stream)
            else:
                holds = self._values.may_be_in_file(stream, blob.size)
            if holds:
                return self._stored(self._values.file(stream, blob.size), blob)
        if store:
            self._last_clean[store] = blob
        return blob

    def _erased(self, store: Store, entry: FileEntry, removal: Removal | None) -> Blob | None:
        blob = entry.blob
        if entry.health is None and not blob.page_size:
            rest = self._without_chats(store, blob, removal) if removal else blob
            return rest and self.masked(rest, store)
        if self._is_editable(entry):
            if store not in self._images:
                self._images[store] = ImageEraser(self._reader, self._writer, self._values)
            return self._images[store].erased(blob, removal.rows if removal else None)
        if removal and self._names_any(blob, removal.owners.going):
            raise CannotErase("it is a corrupt database, and none of its rows can be read")
        return self._masked_pages(blob) if blob.page_size else self.masked(blob)

    def _without_chats(self, store: Store, blob: Blob, removal: Removal) -> Blob | None:
        with self._reader.open(blob) as stream:
            file = removal.shared_file(store, stream)
            if not file.holds_any():
                return blob
            rest = file.rest()
            return None if rest is None else self._stored(rest, blob)

    def _masked_pages(self, blob: Blob) -> Blob:
        """Mask what can be seen in a database that is beyond salvage. The final scan names the rest."""
        if not (self._values and self._may_hold(blob, ())):
            return blob
        with self._reader.open(blob) as stream:
            pages = iter(lambda: stream.read(blob.page_size), b"")
            runs = ((index, [self._values.page(page)]) for index, page in enumerate(pages))
            return self._writer.images.store(runs, blob.page_size, [blob])

    def _stored(self, blocks: Iterator[bytes], original: Blob) -> Blob:
        blob = self._writer.store_blocks(blocks)
        if blob.digest == original.digest:
            return original
        self._new_files.append(blob)
        if self._values:  # it may have to be masked too
            self._writer.flush()
        return blob

    def _is_editable(self, entry: FileEntry) -> bool:
        if entry.method == "raw":
            return False
        if entry.blob.digest not in self._editable:
            self._editable[entry.blob.digest] = entry.health == "ok" or is_editable(self._reader, entry.blob)
        return self._editable[entry.blob.digest]

    def _may_hold(self, blob: Blob, ids: Collection[str]) -> bool:
        if self._names_any(blob, ids):
            return True
        return bool(self._values) and self._values.may_linger_in(
            self._reader.blocks(blob, [range(blob.size)])
        )

    def _names_any(self, blob: Blob, ids: Collection[str]) -> bool:
        names = [each.encode("utf-8", "surrogatepass") for each in ids]
        blocks = self._reader.blocks(blob, [range(blob.size)]) if names else ()
        return any(name in block for block in blocks for name in names)

    def _salvage(self, store: Store, blobs: Mapping[str, Blob]) -> Blob | None:
        rule = rule_for_content(APPS[self._tool].allow_list, store.path) if self._tool in APPS else None
        hints = rule.hints if isinstance(rule, Database) else Hints()
        if store in self._last_healthy and not hints.schema:
            with suppress(apsw.Error), self._reader.database(self._last_healthy[store]) as earlier:
                hints = replace(hints, schema=Schema.of(earlier))
        return salvaged(self._reader, self._writer, blobs, hints, self._cache)
