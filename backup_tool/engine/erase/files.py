"""Erases from the files that snapshots hold. Each version of a file is dealt with once."""

from collections.abc import Iterator

import apsw

from backup_tool.engine.erase.corrupt_images import CorruptImages
from backup_tool.engine.erase.images import ImageEraser
from backup_tool.engine.erase.job import Job
from backup_tool.engine.privacy.encodings import STEP_BACK, CannotUnpack, is_in_lines
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Store
from backup_tool.model.places import below_home
from backup_tool.repo.blob import Blob, differing_ranges
from backup_tool.repo.manifest import FileEntry
from backup_tool.sqlite.raw import masked_wal, page_size_of_wal


class FileEraser:
    """Rewrites one host's files of one app. Give it the snapshots oldest first."""

    def __init__(self, job: Job, tool: str) -> None:
        self._job, self._reader, self._secrets = job, job.reader, job.secrets
        self.corrupt = CorruptImages(job, tool)
        self.images: dict[Store, ImageEraser] = {}
        self._last_clean_text: dict[Store, Blob] = {}
        self._results: dict[tuple[object, ...], Blob | None] = {}

    def erased(self, entry: FileEntry, removal: Removal | None) -> Blob | None:
        """Return what is left of a file, or None if all of it goes. What cannot be erased is reported."""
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
                self._fail(store, f"{error}.")
            except RepositoryDamaged as error:
                self._fail(store, error.message)
            if self._secrets.unpack_failures > failures:
                self._fail(store, f"{CannotUnpack()}.")
        result = self._results.get(key, entry.blob)
        return entry.blob if result and result.digest == entry.blob.digest else result

    def masked(self, blob: Blob, store: Store | None = None) -> Blob:
        """Return a file with its secrets masked. Of a text, only what its last version lacked is searched."""
        if not self._secrets:
            return blob
        earlier, start = self._last_clean_text.pop(store, None) if store else None, 0
        if earlier:
            shared = next((span.start for span in differing_ranges(blob, earlier)), blob.size)
            start = max(shared - STEP_BACK, 0)
        with self._reader.open(blob) as stream:
            page_size = page_size_of_wal(stream)
            if blocks := self._secrets.masked_file(stream, start):
                if page_size:  # SQLite drops all from the first wrong checksum on
                    mask = self._secrets.pages
                    blocks = masked_wal(stream, page_size, lambda _, page: mask(page), mask)
                return self._stored(blocks, blob)
            if store and (start or is_in_lines(stream)):
                self._last_clean_text[store] = blob
        return blob

    def _erased(self, store: Store, entry: FileEntry, removal: Removal | None) -> Blob | None:
        blob = entry.blob
        if entry.health is None and not blob.page_size:
            rest = self._without_chats(store, blob, removal) if removal else blob
            return None if rest is None else self.masked(rest, store)
        if self.corrupt.is_editable(entry):
            if store not in self.images:
                self.images[store] = ImageEraser(self._job)
            return self.images[store].erased(blob, removal.rows if removal else None)
        if removal and self.corrupt.names_any(blob, removal.owners.going):
            self._fail(store, "it is a corrupt database, and none of its rows can be read.")
            return blob
        return self.corrupt.with_pages_masked(blob) if blob.page_size else self.masked(blob)

    def _without_chats(self, store: Store, blob: Blob, removal: Removal) -> Blob | None:
        with self._reader.open(blob) as stream:
            rest = removal.without_chats(store, stream)
            if rest is None:
                return None
            with rest:
                return blob if rest is stream else self._stored(blocks_of(rest), blob)

    def _stored(self, blocks: Iterator[bytes], original: Blob) -> Blob:
        blob = self._job.writer.store_blocks(blocks)
        if blob.digest == original.digest:
            return original
        self._job.new_files.append(blob)
        if self._secrets:  # it may have to be read again, to be masked too
            self._job.writer.flush()
        return blob

    def _fail(self, store: Store, reason: str) -> None:
        self._job.result.fail(f"{below_home(*store)}: {reason}")
