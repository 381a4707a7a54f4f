"""`archive`: one snapshot, or some chats of it, as a `.tar.zst`."""

import io
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import zstandard

from backup_tool.engine.archive.contents import MANIFEST, Contents
from backup_tool.engine.archive.encryption import encrypt, key_file_of
from backup_tool.engine.archive.gather import Gathering
from backup_tool.engine.archive.narrow import choose_chats
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.engine.history.history import History
from backup_tool.engine.passphrases import Passphrase, obtain
from backup_tool.engine.views.inventory import without_cross_app_copies
from backup_tool.engine.views.stored import with_files_of
from backup_tool.errors import BadUsage, NotFound, TargetChanged
from backup_tool.model.chat import Chat
from backup_tool.progress import Progress
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.threads import WORKERS
from backup_tool.system import age, durable
from backup_tool.system.jsontext import Json
from backup_tool.system.temporary import scratch_folder

_LEVEL = 6


@dataclass(frozen=True)
class ArchiveRequest:
    """Which snapshot and chats to archive, into which file, and whether to encrypt or mask them."""

    snapshot: str
    file: Path
    only: ChatFilter
    encrypt: bool
    passphrase: Passphrase
    redact: bool = False


@dataclass(frozen=True)
class Archived:
    """The archive that was written, with how much it holds and what it lacks."""

    id: str
    """The id of the snapshot."""
    path: Path
    chats: int
    files: int
    bytes: int
    key_file: Path | None
    warnings: list[str]
    """There is one for each file that should be in the archive, and cannot be."""
    left_out: list[str]
    """The files and tables that are not known to hold only chats."""
    secrets: int
    """How many different secrets were masked."""
    chosen: list[Chat]
    """The chats, if only some were asked for."""

    def to_json(self) -> Json:
        fields = {name: value for name, value in vars(self).items() if name != "chosen"}
        return fields | {"path": str(self.path), "key_file": self.key_file and str(self.key_file)}


def write_archive(history: History, request: ArchiveRequest) -> Archived:
    """Write an archive. Its file appears only once it is complete, and never replaces another."""
    manifest, target = history.find(request.snapshot), request.file
    if manifest.is_partial:
        raise BadUsage(
            f"Snapshot {manifest.short_id} is partial, and an archive needs whole chats.",
            "Choose another one. `chatbak snapshots` lists them.",
        )
    if Path(os.path.realpath(target)).is_relative_to(os.path.realpath(history.repository.path)):
        raise BadUsage(f"{target} is inside the repository.", "Choose a place outside it.")
    new_files = [target, key_file_of(target)] if request.encrypt else [target]
    for path in new_files:
        if os.path.lexists(path):
            raise TargetChanged(f"{path} exists, and is never replaced.", "Choose another name.")
    is_narrowed = bool(request.only.chats or request.only.projects)
    chats = choose_chats(history, manifest, request.only) if is_narrowed else None
    passphrase, key_file = None, None
    if request.encrypt:
        age.require()
        passphrase = obtain(request.passphrase, str(target), is_new=True)
    with scratch_folder(history.context.cache_path) as scratch:
        gathered = _gather(history, manifest, request, chats, scratch)
        contents = Contents(
            manifest.id,
            manifest.created,
            manifest.host,
            None if is_narrowed else manifest.label,
            is_narrowed or manifest.only_some_chats,
            [] if is_narrowed else manifest.excludes,
            gathered.tools,
            gathered.members(),
            manifest.masked or bool(gathered.secrets),
        )
        durable.make_folders(target.parent)
        with durable.NewFile(durable.staging_path(target)) as file:
            if passphrase is None:
                _pack(contents, gathered, file, history.context.progress)
            else:
                with durable.NewFile(scratch / "plain") as plain:  # never beside the target, which may sync
                    _pack(contents, gathered, plain, history.context.progress)
                key_file = encrypt(plain, file, passphrase, target)
            file.finish(flush_drive=True)
            durable.rename(file.path, target)
        durable.sync_folder(target.parent, flush_drive=True)
    return Archived(
        manifest.id,
        target,
        chats=_count_chats(history, manifest, chats, contents),
        files=len(contents.files),
        bytes=file.size,
        key_file=key_file,
        warnings=gathered.warnings,
        left_out=gathered.left_out,
        chosen=chats or [],
        secrets=len(gathered.secrets),
    )


def _gather(
    history: History, manifest: Manifest, request: ArchiveRequest, chats: list[Chat] | None, scratch: Path
) -> Gathering:
    gathered, only = Gathering(history, manifest, scratch, redact=request.redact), request.only
    if chats is None:
        for app in only.apps:
            if with_files_of(app.name, [manifest]):
                gathered.add_whole(app)
    else:
        for app in only.apps_to_read:
            if own := [chat for chat in chats if chat.tool == app.name]:
                gathered.add_chats(app, own)
    gathered.finish_masking()
    if not gathered.files:
        sentences = [
            f"Snapshot {manifest.short_id} holds nothing to put in that archive.",
            *gathered.warnings,
        ]
        raise NotFound(" ".join(sentences), "`chatbak snapshots` shows what each one holds.")
    return gathered


def _count_chats(history: History, manifest: Manifest, chosen: list[Chat] | None, contents: Contents) -> int:
    stores = {(member.root, member.path) for member in contents.files}
    held = history.inventory(manifest, contents.tools).chats.values()
    return len(without_cross_app_copies([chat for chat in chosen or held if chat.store in stores]))


def _pack(contents: Contents, gathered: Gathering, file: durable.NewFile, progress: Progress) -> None:
    compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True, threads=WORKERS)
    with (
        progress.stage("Compressing", sum(member.size for member in contents.files)) as advance,
        compressor.stream_writer(cast(BinaryIO, file), closefd=False) as stream,
        tarfile.open(fileobj=stream, mode="w|", format=tarfile.PAX_FORMAT) as tar,
    ):
        data = contents.encode()
        tar.addfile(_header(MANIFEST, len(data), contents.created // 1000), io.BytesIO(data))
        for member, (_, path) in zip(contents.files, gathered.files.values(), strict=True):
            with path.open("rb") as source:
                tar.addfile(_header(member.name, member.size, member.modified_ns // 10**9), source)
            durable.discard(path)
            advance(member.size)


def _header(name: str, size: int, modified: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size, header.mtime, header.mode = size, modified, 0o600
    return header
