"""Erases from the files that snapshots hold. Each version of a file is dealt with once."""

from collections.abc import Iterator
from pathlib import Path

import apsw

from backup_tool.engine.erase.corrupt_images import CorruptImages
from backup_tool.engine.erase.images import ImageEraser
from backup_tool.engine.privacy.encodings import STEP_BACK, CannotUnpack, is_in_lines
from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.removal import Removal
from backup_tool.model.chat import Store
from backup_tool.repo.blob import Blob, differing_ranges
from backup_tool.repo.manifest import FileEntry
from backup_tool.repo.reader import Reader
from backup_tool.repo.writer import Writer


class CannotErase(Exception):
    """A stored file may hold erased text, but cannot be rewritten. The message says why."""


class FileEraser:
    """Rewrites one host's files of one app. Give it the snapshots oldest first."""

    def __init__(
        self, tool: str, reader: Reader, writer: Writer, secrets: ErasedSecrets, cache: Path
    ) -> None:
        self._reader, self._writer, self._secrets = reader, writer, secrets
        self.corrupt = CorruptImages(tool, reader, writer, secrets, cache)
        self.partly_unread: set[Store] = set()
        """The files with a record that could not be searched."""
        self._images: dict[Store, ImageEraser] = {}
        self._last_clean: dict[Store, Blob] = {}
        self._results: dict[tuple[object, ...], Blob | None] = {}
        self._new_files: list[Blob] = []

    def close(self) -> None:
        for eraser in self._images.values():
            eraser.close()

    def check_replacements(self) -> None:
        """Read back all that was written, once the writer is flushed."""
        for blob in self._new_files:
            self._reader.check(blob)
        for eraser in self._images.values():
            eraser.check_replacements()

    def erased(self, entry: FileEntry, removal: Removal | None) -> Blob | None:
        """Return what is left of a file, or None if all of it goes. Raises `CannotErase`."""
        store = Store(entry.root, entry.path)
        if removal and removal.drops(store):
            return None
        if removal and not removal.is_shared(store):
            removal = None
        key = (store, entry.blob.digest, removal.rows.criteria if removal else None)
        if key not in self._results:
            failures = self._secrets.unpack_failures
            try:
                self._results[key] = self._erased(store, entry, removal)
            except (CannotUnpack, apsw.Error, UnicodeDecodeError) as error:
                raise CannotErase(str(error)) from error
            if self._secrets.unpack_failures > failures:
                self.partly_unread.add(store)
        result = self._results[key]
        return entry.blob if result and result.digest == entry.blob.digest else result

    def masked(self, blob: Blob, store: Store | None = None) -> Blob:
        """Return a file with its secrets masked. Of a text, only what its last version lacked is searched."""
        if not self._secrets:
            return blob
        earlier, start = self._last_clean.pop(store, None) if store else None, 0
        with self._reader.open(blob) as stream:
            if earlier and is_in_lines(stream):
                start = next((span.start for span in differing_ranges(blob, earlier)), blob.size)
            if self._secrets.may_be_in_file(stream, blob.size, max(start - STEP_BACK, 0)):
                return self._stored(self._secrets.file(stream, blob.size), blob)
        if store:
            self._last_clean[store] = blob
        return blob

    def _erased(self, store: Store, entry: FileEntry, removal: Removal | None) -> Blob | None:
        blob = entry.blob
        if entry.health is None and not blob.page_size:
            rest = self._without_chats(store, blob, removal) if removal else blob
            return None if rest is None else self.masked(rest, store)
        if self.corrupt.is_editable(entry):
            if store not in self._images:
                self._images[store] = ImageEraser(self._reader, self._writer, self._secrets)
            return self._images[store].erased(blob, removal.rows if removal else None)
        if removal and self.corrupt.names_any(blob, removal.owners.going):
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
        """Mask what can be seen in a database that is beyond salvage. The final search names the rest."""
        if not self.corrupt.may_hold_secret(blob):
            return blob
        with self._reader.open(blob) as stream:
            pages = iter(lambda: stream.read(blob.page_size), b"")
            runs = ((index, [self._secrets.page(page)]) for index, page in enumerate(pages))
            return self._writer.images.store(runs, blob.page_size, [blob])

    def _stored(self, blocks: Iterator[bytes], original: Blob) -> Blob:
        blob = self._writer.store_blocks(blocks)
        if blob.digest == original.digest:
            return original
        self._new_files.append(blob)
        if self._secrets:  # it may have to be read again, to be masked too
            self._writer.flush()
        return blob
