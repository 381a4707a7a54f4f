"""Lays out an archive's files in a scratch folder, as the manifest that goes first needs their sums.

Only the files and rows that an app's allow-list knows get in, whatever else the snapshot holds.
"""

import hashlib
from collections.abc import Container, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.archive.contents import Member, Tool
from backup_tool.engine.archive.databases import (
    RowsOf,
    allowed_rows,
    copy_database,
    every_row,
    is_allowed,
    is_known,
)
from backup_tool.engine.archive.narrow import write_chats
from backup_tool.engine.archive.read_back import GatheredTree, chats_with_secrets
from backup_tool.engine.archive.withheld_chats import stored_removal, take_out_of_copy
from backup_tool.engine.history.history import History
from backup_tool.engine.privacy.encodings import CannotUnpack
from backup_tool.engine.privacy.masking import SecretMasker, is_distinctive
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, Store
from backup_tool.model.places import below_home
from backup_tool.model.stores import Database, Files, Root
from backup_tool.repo.manifest import FileEntry, Manifest
from backup_tool.repo.repository import new_id
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.rows import Row, Table
from backup_tool.system import durable
from backup_tool.system.secret_scanner import SecretMatch
from backup_tool.toolkit.protobuf import Record

_SECOND_COPIES = "second-copies"
"""Where a file goes if another tool has already stored one at its path."""


class _LeftOut(Exception):
    """A file cannot go into the archive. The message gives the reason."""


class Gathering:
    """The files of one archive, while they are being collected."""

    def __init__(self, history: History, manifest: Manifest, scratch: Path, *, redact: bool) -> None:
        self._history, self._manifest, self._scratch = history, manifest, scratch
        self._masker = SecretMasker(chooses=self._note_secret) if redact else None
        self.tools: dict[str, Tool] = {}
        self.files: dict[str, tuple[Member, Path]] = {}
        self.warnings: list[str] = []
        self.left_out: list[str] = []
        self.secrets: dict[bytes, bool] = {}
        """Each value that was masked, and whether it can be masked wherever else it occurs."""

    def add_whole(self, app: App) -> None:
        context, repository = self._history.context, self._history.repository
        record = self._manifest.tools[app.name]
        entries, absent = list(repository.files(record)), []
        removal = stored_removal(self._history, self._manifest, app)
        chat_ids = {key.id for key in self._history.inventory(self._manifest, [app.name]).chats}
        largest = max((entry.blob.size for entry in entries), default=0)
        context.reserve.require(self._scratch, record.size + largest)
        with context.progress.stage(f"Unpacking {app.title}", record.size) as advance:
            for entry in entries:
                store = Store(entry.root, entry.path)
                if removal and removal.drops(store):
                    continue
                if rule := self._rule_for(app, store):
                    with durable.NewFile(self._scratch / new_id()) as file:
                        repository.reader.extract(entry.blob, file, advance)
                    if removal and not take_out_of_copy(removal, entry, file.path):
                        continue
                if not (rule and self._add(app, store, rule, file.path, entry, chat_ids)):
                    absent.append(entry)
        roots = (
            replace(root, unread=(*root.unread, *(e.path for e in absent if e.root == root.key)))
            for root in record.roots
        )
        self.tools[app.name] = Tool(record.state, tuple(roots))

    def add_chats(self, app: App, chats: list[Chat]) -> None:
        record, used = self._manifest.tools[app.name], set()
        chat_ids = {chat.id for chat in chats}
        with self._history.context.progress.stage(f"Unpacking {app.title}'s chats"):
            for store, path in write_chats(
                self._history, self._manifest, app, chats, self._scratch, self.warnings
            ):
                if (rule := self._rule_for(app, store)) and self._add(app, store, rule, path, None, chat_ids):
                    used.add(store.root)
        # The names of the other files would tell of the other chats.
        roots = (replace(root, unread=(), corrupt=(), links=()) for root in record.roots if root.key in used)
        self.tools[app.name] = Tool(record.state, tuple(roots))

    def finish_masking(self) -> None:
        if self._masker:
            self._mask_repeats()
            with self._history.context.progress.stage("Reading the masked chats"):
                for tool in self.tools:
                    self._drop_unmasked(APPS[tool])

    def _drop_unmasked(self, app: App) -> None:
        names = {Store(m.root, m.path): name for name, (m, _) in self.files.items() if m.tool == app.name}
        view = [
            GatheredTree(
                Root(app.name, root.role, Path(self._manifest.host.home, root.key), root.key),
                {store.path: self.files[name][1] for store, name in names.items() if store.root == root.key},
            )
            for root in self.tools[app.name].roots
        ]
        for chat in list(chats_with_secrets(app, view)):
            if self.files.pop(name := names[chat.store], None):
                self.warnings.append(f"{name} is left out: a secret in {chat.key} cannot be masked.")

    def _mask_repeats(self) -> None:
        """Mask the secrets also where no rule knows them: quoted without their name, or cut short."""
        names = "\n".join(self.files).encode("utf-8", "surrogatepass")  # a chat's id must stay what it is
        values = [value for value, anywhere in self.secrets.items() if anywhere and value not in names]
        if not values:
            return
        masker = SecretMasker(values)
        with self._history.context.progress.stage("Masking secrets", len(self.files)) as advance:
            for member, path in self.files.values():
                if member.page_size:
                    _rebuild(path, lambda table: map(masker.row, every_row(table)))
                else:
                    _mask_file(path, masker)
                advance(1)

    def members(self) -> list[Member]:
        """Return the files as the manifest lists them, with their final sizes and sums."""
        members = []
        for member, path in self.files.values():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                members.append(replace(member, sha256=digest, size=file.tell()))
        return members

    def _note_secret(self, match: SecretMatch) -> bool:
        self.secrets[match.value] = self.secrets.get(match.value, False) or is_distinctive(match)
        return True

    def _rule_for(self, app: App, store: Store) -> Files | None:
        """Return the rule that lets a file in, or note that it is left out."""
        rule = app.allow_list.rule_for_content(store.path)
        if rule is None or not is_allowed(rule):
            self.left_out.append(below_home(*store))
            return None
        return rule

    def _add(
        self, app: App, store: Store, rule: Files, path: Path, entry: FileEntry | None, ids: Container[str]
    ) -> bool:
        name, modified_ns = below_home(*store), path.stat().st_mtime_ns
        is_database = isinstance(rule, Database) and path.stat().st_size > 0
        try:
            if isinstance(rule, Database) and is_database:
                self._filter_database(name, path, rule, entry, ids)
            elif self._masker:
                _require_searchable(store, path)
                _mask_file(path, self._masker)
        except (_LeftOut, CannotUnpack) as reason:
            self.warnings.append(f"{name} is left out: {reason}.")
            durable.discard(path)
            return False
        member = Member(
            f"{_SECOND_COPIES}/{new_id()}/{name}" if name in self.files else name,
            app.name,
            *store,
            size=0,
            sha256="",
            modified_ns=entry.modified_ns if entry else modified_ns,
            mode=entry.mode if entry else 0o600,
            method=entry.method if entry else "transaction" if is_database else "file",
            health=entry.health if entry else "ok" if is_database else None,
            page_size=_page_size(path) if is_database else 0,
        )
        self.files[member.name] = member, path
        return True

    def _filter_database(
        self, name: str, path: Path, rule: Database, entry: FileEntry | None, chat_ids: Container[str]
    ) -> None:
        def rows_of(table: Table) -> Iterator[Row]:
            if is_known(table.name, rule):
                rows = allowed_rows(table, rule, chat_ids)
                yield from map(self._masker.row, rows) if self._masker else rows
            elif not (table.is_empty() or Credentials(table.name, table.columns, rule.logins).fill_the_table):
                self.left_out.append(f"{name}: {table.name}")

        # In a corrupt file, a login can be on a page that seems to belong to another table.
        corrupt = _LeftOut("it is corrupt, so its chats cannot be told from logins and settings")
        if entry and (entry.method == "raw" or entry.health == "corrupt"):
            raise corrupt
        try:
            _rebuild(path, rows_of)
        except (apsw.Error, UnicodeDecodeError) as error:
            raise corrupt from error


def _rebuild(database: Path, rows_of: RowsOf) -> None:
    fresh = durable.staging_path(database)
    with closing(apsw.Connection(str(database), apsw.SQLITE_OPEN_READWRITE)) as source:
        copy_database(source, fresh, rows_of)
    durable.rename(fresh, database)


def _mask_file(path: Path, masker: SecretMasker) -> None:
    with path.open("rb") as source, durable.NewFile(durable.staging_path(path)) as masked:
        for block in masker.file(source, path.stat().st_size):
            masked.write(block)
    durable.rename(masked.path, path)


def _require_searchable(store: Store, path: Path) -> None:
    if ".git" in store.path.split("/"):
        raise _LeftOut("a secret in a git repository cannot be masked")
    if store.path.endswith(".pb") and not Record(path.read_bytes()).is_whole:
        raise _LeftOut("its app has encrypted it, so a secret in it cannot be masked")


def _page_size(database: Path) -> int:
    with database.open("rb") as file:
        size = int.from_bytes(file.read(18)[16:], "big")
    return 1 << 16 if size == 1 else size
