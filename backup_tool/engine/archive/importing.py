"""`import`: make a snapshot of an archive, or of a copy of the apps' folders."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.archive.contents import Member
from backup_tool.engine.archive.copies import find_copies
from backup_tool.engine.archive.encryption import open_archive
from backup_tool.engine.archive.members import ArchiveFiles
from backup_tool.engine.backup.app_snapshot import AppScan, list_chats, store_app, store_tables
from backup_tool.engine.backup.image_capture import ImageCapture
from backup_tool.engine.context import Context
from backup_tool.engine.erase.sweep import erase_from_arrivals
from backup_tool.engine.history.history import History
from backup_tool.engine.passphrases import Passphrase
from backup_tool.engine.privacy.erasure_state import expect_arrivals
from backup_tool.engine.views.inventory import count_chats
from backup_tool.engine.views.stored import StoredTree, root_in
from backup_tool.errors import NotFound
from backup_tool.model.stores import Database
from backup_tool.progress import Advance, ignore
from backup_tool.repo.blob import Blob
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import IMPORTED, FileEntry, Host, Manifest
from backup_tool.repo.repository import Repository, new_id, pack_name
from backup_tool.repo.writer import Writer
from backup_tool.sqlite.live import open_gently
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.temporary import scratch_folder, temporary_folder


@dataclass(frozen=True)
class Imported:
    """The snapshot that `import` has made."""

    manifest: Manifest

    def to_json(self) -> Json:
        return self.manifest.summary()


def import_snapshot(context: Context, source: Path, passphrase: Passphrase, label: str | None) -> Imported:
    """Import an archive or a folder, and then take what the user has erased out of the new snapshot."""
    if not source.exists():
        raise NotFound(f"There is no file or folder {source}.", "Check the name.")
    if source.is_dir():
        manifest = _import_folder(context, source, label)
    else:
        manifest = _import_archive(context, source, passphrase, label)
    erase_from_arrivals(context)
    with context.repository(Access.READ) as repository:
        return Imported(next((each for each in repository.manifests if manifest.id in each.ids), manifest))


def _import_archive(context: Context, source: Path, passphrase: Passphrase, label: str | None) -> Manifest:
    with open_archive(source, passphrase, context.cache_path) as file:
        if not Repository.exists(context.repo_path):  # none is made for an archive that will be refused
            with context.progress.stage("Checking the archive"):
                ArchiveFiles(file, source).check()
        members = ArchiveFiles(file, source)
        with context.repository(Access.WRITE, create=True) as repository:
            return _import_members(History(context, repository), members, label)


def _import_folder(context: Context, folder: Path, label: str | None) -> Manifest:
    machine, warnings = context.machine, list[str]()
    with temporary_folder() as scratch:
        copies = find_copies(context, folder, scratch, warnings)
        files = (file for trees in copies.values() for tree in trees for file in tree.files.values())
        created = min(max(file.modified_ns for file in files) // 1_000_000, machine.now_ms())
        host = Host(machine.host_id, machine.name, machine.os, str(machine.home))
        with context.repository(Access.WRITE, create=True) as repository:
            history = History(context, repository)
            with repository.writer(context.reserve) as writer:
                tools = {}
                for tool, trees in copies.items():
                    record, trouble = store_app(history, writer, AppScan(APPS[tool], trees))
                    assert record
                    tools[tool] = record
                    warnings += trouble.warnings
                size = writer.publish()
            excludes = list(context.config.exclude)
            manifest = Manifest(new_id(), created, 0, host, tools, label, IMPORTED, excludes, warnings, size)
            return _commit(history, manifest)


def _import_members(history: History, members: ArchiveFiles, label: str | None) -> Manifest:
    """Store an archive's files. Nothing is published until the last checksum has been checked."""
    context, repository, contents = history.context, history.repository, members.contents
    entries: defaultdict[str, list[FileEntry]] = defaultdict(list)
    tools, warnings = {}, list[str]()
    with repository.writer(context.reserve) as writer:
        with context.progress.stage("Importing", members.size) as advance:
            for member, blocks in members:
                blob = _store(
                    history, writer, member, _counted(blocks, advance), filtered=contents.is_filtered
                )
                entries[member.tool].append(member.as_entry(blob))
            writer.flush()
        with context.progress.stage("Listing the chats"):
            for tool, held in contents.tools.items():
                app, reader, files = APPS[tool], repository.reader, entries[tool]
                view = [StoredTree(reader, root_in(contents.host, tool, r), r, files) for r in held.roots]
                listing = list_chats(app, view, {}, writer, reader)
                warnings += listing.warnings
                roots = (
                    replace(r, corrupt=tuple(sorted(t.corrupt)))
                    for r, t in zip(held.roots, view, strict=True)
                )
                tools[tool] = store_tables(app, held.state, roots, files, listing, writer)
        manifest = Manifest(
            id=new_id(),
            created=contents.created,
            sequence=0,
            host=contents.host,
            tools=tools,
            label=label or contents.label,
            reason=IMPORTED,
            excludes=contents.excludes,
            warnings=warnings,
            stored_bytes=writer.publish(),
            only_some_chats=contents.only_some_chats,
            masked=contents.masked,
        )
    repository.provenance.note(guests=[contents.host.id])
    return _commit(history, manifest)


def _commit(history: History, manifest: Manifest) -> Manifest:
    """Count the chats and commit the snapshot, noting first that it may hold text that was erased."""
    packs = map(pack_name, history.repository.reader.frames.packs)
    expect_arrivals(history.repository, [f"snapshots/{manifest.id}.json", *packs])
    chats = history.inventory(manifest, manifest.tools).chats
    manifest = replace(manifest, chats=count_chats(chats.values()))
    history.repository.commit(manifest)
    return manifest


def _store(
    history: History, writer: Writer, member: Member, blocks: Iterator[bytes], *, filtered: bool
) -> Blob:
    """Store one file. Unless the archive is `filtered`, its databases may still hold credentials."""
    if not member.page_size:
        return writer.store_blocks(blocks)
    rule = APPS[member.tool].allow_list.rule_for_content(member.path)
    if not filtered and isinstance(rule, Database) and not rule.only:
        return _store_without_credentials(history, writer, rule, blocks, member.size)
    return writer.images.store(_runs_of_pages(blocks, member.page_size), member.page_size, [])


def _store_without_credentials(
    history: History, writer: Writer, rule: Database, blocks: Iterator[bytes], size: int
) -> Blob:
    """Store a database as a snapshot would, which takes a copy that SQLite can open."""
    images = ImageCapture(writer, history.repository.reader, rule, None, [], ignore)
    with scratch_folder(history.context.cache_path) as scratch:
        history.context.reserve.require(scratch, size)
        with durable.NewFile(scratch / "copy.db") as file:
            file.write_all(blocks)
        try:
            with open_gently(file.path, None) as source:
                return images.store(source, is_large=False).blob
        except apsw.Error:
            return images.store_raw(file.path)[0]


def _counted(blocks: Iterator[bytes], advance: Advance) -> Iterator[bytes]:
    for block in blocks:
        yield block
        advance(len(block))


def _runs_of_pages(blocks: Iterator[bytes], page_size: int) -> Iterator[tuple[int, list[bytes]]]:
    first = 0
    for block in blocks:  # each but the last is a multiple of every page size
        pages = [block[at : at + page_size] for at in range(0, len(block), page_size)]
        yield first, pages
        first += len(pages)
