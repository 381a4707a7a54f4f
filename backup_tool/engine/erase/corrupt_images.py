"""Makes a corrupt stored database editable, by copying the rows that still read into a new one."""

from collections.abc import Collection, Mapping
from contextlib import closing, suppress
from dataclasses import replace

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.erase.job import Job
from backup_tool.engine.privacy.owners import names_any
from backup_tool.engine.views.stored import stored_image
from backup_tool.model.chat import Store
from backup_tool.model.places import below_home
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry
from backup_tool.sqlite.errors import check_database
from backup_tool.sqlite.rows import Schema
from backup_tool.sqlite.salvage import CorruptDatabase, Hints
from backup_tool.sqlite.vfs import backup_pages
from backup_tool.system import durable
from backup_tool.system.stamps import SIDECARS, sidecar
from backup_tool.system.temporary import scratch_folder


class CorruptImages:
    """Salvages those of one app's corrupt databases that may hold erased text, each version once."""

    def __init__(self, job: Job, tool: str) -> None:
        self._job, self._tool, self._reader, self._writer = job, tool, job.reader, job.writer
        self._last_healthy: dict[Store, Blob] = {}
        self._editable: dict[str, bool] = {}
        self._salvaged: dict[tuple[str, ...], Blob | None] = {}

    def replaced_in(self, entries: Mapping[Store, FileEntry], ids: Collection[str]) -> list[FileEntry]:
        """Return a snapshot's files, with a salvaged image for each such database and its sidecars."""
        result = dict(entries)
        for store, entry in entries.items():
            if entry.health == "ok":
                self._last_healthy[store] = entry.blob
            if entry.health is None or self.is_editable(entry):
                continue
            names = {suffix: Store(store.root, store.path + suffix) for suffix in ("", *SIDECARS)}
            blobs = {suffix: entries[name].blob for suffix, name in names.items() if name in entries}
            key = tuple(blob.digest for blob in blobs.values())
            if key not in self._salvaged:
                is_suspect = any(self.names_any(b, ids) or self._may_hold_secret(b) for b in blobs.values())
                self._salvaged[key] = self._salvage(blobs, self._hints(store)) if is_suspect else None
            if image := self._salvaged[key]:
                self._job.result.warnings.append(
                    f"A corrupt copy of {below_home(*store)} was reduced to the rows that still read."
                )
                for suffix in SIDECARS:
                    result.pop(names[suffix], None)
                result[store] = replace(entry, blob=image, method="file-copy", stamp=None)
        return list(result.values())

    def is_editable(self, entry: FileEntry) -> bool:
        """Say whether SQLite finds no fault in an image, which proves that its unused bytes may be zeroed."""
        blob = entry.blob
        if entry.method == "raw":
            return False
        if blob.digest not in self._editable:
            self._editable[blob.digest] = entry.health == "ok"
            if entry.health != "ok" and blob.page_size:
                with suppress(apsw.Error, UnicodeDecodeError), self._reader.database(blob) as connection:
                    verdict = check_database(connection)
                    self._editable[blob.digest] = verdict.could_run and not verdict.fault
        return self._editable[blob.digest]

    def with_pages_masked(self, blob: Blob) -> Blob:
        """Mask what can be seen in a database that is beyond salvage. The final search names the rest."""
        if not self._may_hold_secret(blob):
            return blob
        mask, pages = self._job.secrets.pages, stored_image(self._reader, blob).numbered_pages()
        runs = ((number - 1, [mask(page)]) for number, page in pages)
        return self._writer.images.store(runs, blob.page_size, [blob])

    def names_any(self, blob: Blob, ids: Collection[str]) -> bool:
        return names_any(self._reader.blocks(blob, [range(blob.size)]), ids)

    def _may_hold_secret(self, blob: Blob) -> bool:
        return self._job.secrets.may_be_in_pages(self._reader.blocks(blob, [range(blob.size)]))

    def _hints(self, store: Store) -> Hints:
        hints = Hints()
        if self._tool in APPS:
            allowed = APPS[self._tool].allow_list
            main = allowed.rule_for_database(store.path).main_path(store.path)
            hints = allowed.rule_for_database(main).hints
        if store in self._last_healthy and not hints.schema:
            with suppress(apsw.Error), self._reader.database(self._last_healthy[store]) as earlier:
                return replace(hints, schema=Schema.of(earlier))
        return hints

    def _salvage(self, files: Mapping[str, Blob], hints: Hints) -> Blob | None:
        """Return a healthy image of a database and its sidecars, by suffix. None if it has no schema."""
        with scratch_folder(self._job.cache) as folder:
            for suffix, blob in files.items():
                with durable.NewFile(sidecar(folder / "corrupt", suffix)) as file:
                    self._reader.extract(blob, file)
            with suppress(apsw.Error), CorruptDatabase.open(folder / "corrupt", hints) as damaged:
                if damaged.has_schema:
                    with closing(apsw.Connection(str(folder / "whole"))) as whole:
                        whole.execute("PRAGMA synchronous = OFF").fetchall()
                        damaged.copy_into(whole)
                        image = self._writer.images.store(backup_pages(whole), whole.pragma("page_size"), [])
                    self._writer.images.forget([image])
                    self._writer.flush()
                    return image
        return None
