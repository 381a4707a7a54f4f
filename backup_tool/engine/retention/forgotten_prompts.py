"""Takes the prompts of forgotten chats out of the prompt histories in the snapshots that prune keeps.

A prompt history outlives its chats, so every snapshot has them. A chat that any snapshot still holds can be
taken back, and so keeps its prompts.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.privacy.owners import Owners
from backup_tool.engine.privacy.shared_files import SharedFile
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.errors import RepositoryDamaged
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord
from backup_tool.repo.reader import Reader
from backup_tool.repo.repository import Repository, new_id
from backup_tool.repo.writer import Writer
from backup_tool.system.disks import Reserve
from backup_tool.toolkit.prompt_history import is_prompt_history


def drop_forgotten_prompts(
    repository: Repository, kept: Sequence[Manifest], dismissals: Dismissals
) -> dict[str, Manifest]:
    """Replace each of one host's snapshots that has such prompts, and return the new ones by old id."""
    forgotten = dismissals.forgotten_on(kept[0].host.id) if kept else set()
    if not forgotten:
        return {}
    tables = SnapshotTables(repository)
    for tool in {key.tool for key in forgotten}:
        for manifest in kept:
            forgotten -= {chat.key for chat in tables.chats(manifest, tool)}
    ids: defaultdict[str, set[str]] = defaultdict(set)
    for key in forgotten:
        ids[key.tool].add(key.id)
    replacements = {}
    with repository.writer(Reserve(0)) as writer:  # prune is about to free more
        rewriters = {tool: _Rewriter(repository.reader, writer, going) for tool, going in ids.items()}
        for manifest in kept:
            tools = dict(manifest.tools)
            for tool in tools.keys() & rewriters.keys():
                tools[tool] = rewriters[tool].rewrite(tools[tool], tables.files(manifest, tool))
            if tools != manifest.tools:
                replacements[manifest.id] = replace(manifest, id=new_id(), replaces=manifest.ids, tools=tools)
        writer.flush()
        for blob in (blob for rewriter in rewriters.values() for blob in rewriter.written):
            repository.reader.check(blob)
        writer.publish()
    for manifest in replacements.values():
        repository.commit(manifest)
    repository.read_again()
    return replacements


class _Rewriter:
    """Takes some chats out of each version of one app's prompt histories."""

    def __init__(self, reader: Reader, writer: Writer, ids: set[str]) -> None:
        self._reader, self._writer, self._owners = reader, writer, Owners(ids, set())
        self._rests: dict[str, Blob | None] = {}
        """What is left of each history, by its digest. None if it stays as it is."""
        self.written: list[Blob] = []

    def rewrite(self, record: ToolRecord, before: list[FileEntry]) -> ToolRecord:
        entries = list(map(self._entry, before))
        if entries == before:
            return record
        record = self._writer.store_file_list(entries, record)
        assert record.files
        self.written.append(record.files)
        return record

    def _entry(self, entry: FileEntry) -> FileEntry:
        reader, digest = self._reader, entry.blob.digest
        if not is_prompt_history(entry.path) or not reader.has(entry.blob):
            return entry
        if digest not in self._rests:
            self._rests[digest] = None
            with suppress(RepositoryDamaged), reader.open(entry.blob) as stream:  # `verify` reports damage
                is_named = any(each.encode() in line for line in stream for each in self._owners.going)
                file = SharedFile(entry.path, stream, self._owners)
                if is_named and file.holds_any() and (rest := file.rest()) is not None:
                    self.written.append(blob := self._writer.store_blocks(rest))
                    self._rests[digest] = blob
        return replace(entry, blob=self._rests[digest] or entry.blob)
