"""Lays out an archive's files in a scratch folder, as the manifest that goes first needs their sums."""

import hashlib
from dataclasses import replace
from pathlib import Path

from backup_tool.apps.app import App
from backup_tool.apps.chat import Chat, Store
from backup_tool.apps.stores import Database
from backup_tool.engine.archive.contents import Member, Tool
from backup_tool.engine.archive.logins import logins_in, remove_logins
from backup_tool.engine.archive.narrow import write_chats
from backup_tool.engine.history import History
from backup_tool.engine.unpack import below_home
from backup_tool.repo.manifest import FileEntry, Manifest
from backup_tool.repo.repository import new_id
from backup_tool.system import durable

_SECOND_COPIES = "second-copies"
"""Where a file goes if another tool has already stored one at its path."""


class Gathering:
    def __init__(self, history: History, manifest: Manifest, scratch: Path) -> None:
        self._history, self._manifest, self._scratch = history, manifest, scratch
        self.tools: dict[str, Tool] = {}
        self.files: dict[str, tuple[Member, Path]] = {}
        self.warnings: list[str] = []

    def add_whole(self, app: App) -> None:
        context, repository = self._history.context, self._history.repository
        record = self._manifest.tools[app.name]
        entries, left_out = list(repository.files(record)), []
        twice = max((entry.blob.size for entry in entries if logins_in(app, entry.path)), default=0)
        context.reserve.require(self._scratch, record.size + twice)
        with context.progress.stage(f"Unpacking {app.title}", record.size) as advance:
            for entry in entries:
                with durable.NewFile(self._scratch / new_id()) as file:
                    repository.reader.extract(entry.blob, file, advance)
                if not self._add(app, Store(entry.root, entry.path), file.path, entry):
                    left_out.append(entry)
        roots = (
            replace(root, unread=(*root.unread, *(e.path for e in left_out if e.root == root.key)))
            for root in record.roots
        )
        self.tools[app.name] = Tool(record.state, tuple(roots))

    def add_chats(self, app: App, chats: list[Chat]) -> None:
        record, used = self._manifest.tools[app.name], set()
        with self._history.context.progress.stage(f"Unpacking {app.title}'s chats"):
            for store, path in write_chats(
                self._history, self._manifest, app, chats, self._scratch, self.warnings
            ):
                self._add(app, store, path, None)
                used.add(store.root)
        # The names of the other files would tell of the other chats.
        roots = (replace(root, unread=(), corrupt=(), links=()) for root in record.roots if root.key in used)
        self.tools[app.name] = Tool(record.state, tuple(roots))

    def _add(self, app: App, store: Store, path: Path, entry: FileEntry | None) -> bool:
        name, status = below_home(*store), path.stat()
        logins = logins_in(app, store.path) if status.st_size else ()
        # In a corrupt file, a login can be on a page that seems to belong to another table.
        is_corrupt = entry is not None and (entry.method == "raw" or entry.health == "corrupt")
        if logins and (is_corrupt or not remove_logins(path, logins)):
            self.warnings.append(f"{name} is left out: it is corrupt, so its logins cannot be removed.")
            durable.discard(path)
            return False
        is_database = isinstance(app.allow_list.rule_for(store.path), Database)
        with path.open("rb") as file:
            digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        member = Member(
            f"{_SECOND_COPIES}/{new_id()}/{name}" if name in self.files else name,
            app.name,
            *store,
            size=size,
            sha256=digest,
            modified_ns=entry.modified_ns if entry else status.st_mtime_ns,
            mode=entry.mode if entry else 0o600,
            method=entry.method if entry else "transaction" if is_database else "file",
            health=entry.health if entry else "ok" if is_database else None,
            page_size=entry.blob.page_size if entry else _page_size(path) if is_database else 0,
        )
        self.files[member.name] = member, path
        return True


def _page_size(database: Path) -> int:
    with database.open("rb") as file:
        size = int.from_bytes(file.read(18)[16:], "big")
    return 1 << 16 if size == 1 else size
