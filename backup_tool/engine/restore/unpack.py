"""`restore --to`: writes a snapshot's raw files into a folder."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.history import History
from backup_tool.engine.views.inventory import without_cross_app_copies
from backup_tool.engine.write.plan import ChatOutcome, safe_path
from backup_tool.errors import ChatbakError, RepositoryDamaged, TargetChanged, UnsafePath
from backup_tool.model.app import App
from backup_tool.model.places import below_home
from backup_tool.progress import Advance
from backup_tool.repo.manifest import FileEntry
from backup_tool.repo.reader import Reader, digest_of, shares_frames
from backup_tool.repo.unpacker import Unpacker
from backup_tool.sqlite.later_rows import SUFFIX
from backup_tool.system import durable
from backup_tool.system.jsontext import Json
from backup_tool.system.stamps import pending_files

_CHOOSE_EMPTY = "Choose an empty folder."


class UnpackedFile(NamedTuple):
    """A saved file, and the path that it is written to."""

    tool: str
    target: Path
    entry: FileEntry

    def to_json(self) -> Json:
        place = {"tool": self.tool, "path": str(self.target), "chat": None}
        return {"action": "add-file", **place, "bytes": self.entry.blob.size}


@dataclass(frozen=True)
class Unpacked:
    """The result of `restore --to`. Its JSON has the same members as a plan's."""

    folder: Path
    files: list[UnpackedFile]
    chats: list[ChatOutcome]
    notes: list[str]
    """There is one for each file that could not be written, because of damage or its name."""
    applied: bool

    def to_json(self) -> Json:
        return {
            "chats": [outcome.to_json() for outcome in self.chats],
            "actions": [file.to_json() for file in self.files],
            "notes": self.notes,
            "applied": self.applied,
        }


def unpack(history: History, snapshot: str, apps: Sequence[App], folder: Path, *, dry_run: bool) -> Unpacked:
    """Write the files that the folder lacks. It replaces none, so there is nothing to confirm or undo."""
    context, repository, manifest = history.context, history.repository, history.find_to_restore(snapshot)
    if manifest.is_quick:
        context.progress.notice(
            f"Snapshot {manifest.short_id} is a quick one. A large database is as an earlier snapshot had "
            f"it, and its later rows are in a file beside it that ends in {SUFFIX}."
        )
    folder = Path(os.path.realpath(folder))
    tools = [app.name for app in apps if app.name in manifest.tools]
    by_target: dict[Path, UnpackedFile] = {}
    notes = []
    for tool in tools:
        try:
            for path, entry in _by_path(repository.files(manifest.tools[tool])).items():
                target = _target(folder, path)
                by_target[target] = UnpackedFile(tool, target, entry)
        except RepositoryDamaged as error:
            notes.append(f"No file of {tool} could be written. {error.message}")
    files = [file for file in by_target.values() if not _is_there_already(file.target, file.entry)]
    chats = history.inventory(manifest, tools).chats.values()
    outcomes = [ChatOutcome(chat, manifest, "unpack") for chat in without_cross_app_copies(chats)]
    if not dry_run:
        total = sum(file.entry.blob.size for file in files)
        context.reserve.require(folder, total)
        with context.progress.stage("Unpacking", total) as advance:
            failed = _write_all(repository.reader, files, advance)
        notes += [f"{target} could not be written. {error.message}" for target, error in failed.items()]
        files = [file for file in files if file.target not in failed]
    return Unpacked(folder, files, outcomes, notes, applied=not dry_run)


def _write_all(reader: Reader, files: list[UnpackedFile], advance: Advance) -> dict[Path, ChatbakError]:
    """Write the files and return the failures. The large ones are put in place last, as they take longest."""
    failed: dict[Path, ChatbakError] = {}
    files = sorted(files, key=lambda file: not shares_frames(file.entry.blob))
    with Unpacker(reader, advance, [(file.entry.blob, file.target) for file in files]) as unpacker:
        for file in files:
            try:
                with unpacker.take(file.entry.blob, file.target) as staged:
                    _put_in_place(staged, file)
                unpacker.sync_later(file.target.parent)
            except (RepositoryDamaged, TargetChanged) as error:
                failed[file.target] = error
    return failed


def _by_path(entries: Iterable[FileEntry]) -> dict[str, FileEntry]:
    """Place files below the folder. A partial snapshot has a folder for each snapshot that was reduced."""
    placed: dict[str, FileEntry] = {}
    for entry in entries:
        path = below_home(entry.root, entry.path)
        if entry.origin:
            day = time.strftime("%Y-%m-%d", time.localtime(entry.origin.created / 1000))
            folder = f"{day}_{entry.origin.id}"
            if f"{folder}/{path}" in placed:  # the snapshot was pulled back, and reduced again
                folder += f"_{entry.blob.digest[:8]}"
            path = f"{folder}/{path}"
        placed[path] = entry
    return placed


def _target(folder: Path, path: str) -> Path:
    target = safe_path(folder, path)
    if not Path(os.path.realpath(target)).is_relative_to(folder):
        raise UnsafePath(f"Refused to write {target}: a link leads out of {folder}.", _CHOOSE_EMPTY)
    return target


def _is_there_already(target: Path, entry: FileEntry) -> bool:
    # A stale WAL would be replayed onto the database that we put beside it.
    has_stale_wal = (
        entry.health and entry.method != "raw" and os.path.isdir(target.parent) and pending_files(target)
    )
    if not has_stale_wal:
        if not os.path.lexists(target):
            return False
        if target.is_file() and target.stat().st_size == entry.blob.size:
            with target.open("rb") as stream:
                if digest_of(stream, entry.blob.page_size) == entry.blob.digest:
                    return True
    raise TargetChanged(f"{target} differs from the snapshot, and --to never replaces a file.", _CHOOSE_EMPTY)


def _put_in_place(staged: Path, file: UnpackedFile) -> None:
    cleanup = APPS[file.tool].cleanup
    modified_ns = None if cleanup and cleanup.goes_by_file_age else file.entry.modified_ns
    durable.set_metadata(staged, file.entry.mode, modified_ns)
    if os.path.lexists(file.target):
        raise TargetChanged(
            "Another file has taken its name, or one that differs only in letter case.",
            "Choose an empty folder, on a disk that tells letter case apart.",
        )
    durable.rename(staged, file.target)
