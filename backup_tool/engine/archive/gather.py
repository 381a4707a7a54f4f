"""Lays out an archive's files in a scratch folder, as the manifest that goes first needs their checksums.

Only the files and rows that an app's allow-list knows get in, whatever else the snapshot holds.
"""

import hashlib
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import apsw

from backup_tool.apps.registry import APPS
from backup_tool.engine.archive.contents import ArchivedTool, Member
from backup_tool.engine.archive.databases import RowsOf, allowed_rows, copy_database, is_allowed, is_known
from backup_tool.engine.archive.narrow import write_chats
from backup_tool.engine.archive.read_back import chats_with_secrets
from backup_tool.engine.history.history import History
from backup_tool.engine.privacy.encodings import CannotUnpack
from backup_tool.engine.privacy.masking import SecretMasker, is_distinctive
from backup_tool.engine.privacy.removal import Removal
from backup_tool.engine.privacy.spool import blocks_of
from backup_tool.engine.views.stored import SnapshotTables, root_in, store_of, stored_view
from backup_tool.errors import Unreadable
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, Store
from backup_tool.model.places import below_home
from backup_tool.model.stores import Database, Files, Root
from backup_tool.repo.manifest import FileEntry, Health, Manifest
from backup_tool.repo.repository import new_id
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.live import is_database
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
        self.tools: dict[str, ArchivedTool] = {}
        self.files: dict[str, tuple[Member, Path]] = {}
        """Each file and its scratch copy, by its name in the tar."""
        self.warnings: list[str] = []
        self.left_out: list[str] = []
        self.secrets: dict[bytes, bool] = {}
        """Each value that was masked, and whether it can be masked wherever else it occurs."""

    def add_whole(self, app: App) -> None:
        """Add an app's allowed files. The others are listed as unread, so that they do not seem gone."""
        context, repository = self._history.context, self._history.repository
        record = self._manifest.tools[app.name]
        entries, absent = list(repository.files(record)), []
        removal = _removal_of_withheld(self._history, self._manifest, app)
        chat_ids = {key.id for key in self._history.inventory(self._manifest, [app.name]).chats}
        largest = max((entry.blob.size for entry in entries), default=0)
        context.reserve.require(self._scratch, record.size + largest)
        with context.progress.stage(f"Unpacking {app.title}", record.size) as advance:
            for entry in entries:
                store = store_of(entry)
                if removal and removal.drops(store):
                    continue
                if not (rule := self._rule_for(app, store)):
                    absent.append(entry)
                    continue
                with durable.NewFile(self._scratch / new_id()) as file:
                    repository.reader.extract(entry.blob, file, advance)
                is_left = removal is None or _take_out(removal, entry, file.path)
                if is_left and not self._add(app, store, rule, file.path, entry, chat_ids):
                    absent.append(entry)
        roots = (
            replace(root, unread=(*root.unread, *(e.path for e in absent if e.root == root.key)))
            for root in record.roots
        )
        self.tools[app.name] = ArchivedTool(record.state, tuple(roots))

    def add_chats(self, app: App, chats: list[Chat]) -> None:
        """Add files that are built to hold just these chats of an app."""
        history, record = self._history, self._manifest.tools[app.name]
        chat_ids, used = {chat.id for chat in chats}, set()
        with history.context.progress.stage(f"Unpacking {app.title}'s chats"):
            for store, path in write_chats(history, self._manifest, app, chats, self._scratch, self.warnings):
                if (rule := self._rule_for(app, store)) and self._add(app, store, rule, path, None, chat_ids):
                    used.add(store.root)
        # The names of the other files would tell of the other chats.
        roots = (replace(root, unread=(), corrupt=(), links=()) for root in record.roots if root.key in used)
        self.tools[app.name] = ArchivedTool(record.state, tuple(roots))

    def finish_masking(self) -> None:
        """Mask the secrets where they recur, and leave out each file whose chat still shows one."""
        if self._masker:
            self._mask_repeats()
            with self._history.context.progress.stage("Reading the masked chats"):
                for tool in self.tools:
                    self._drop_unmasked(APPS[tool])

    def _drop_unmasked(self, app: App) -> None:
        names = {Store(m.root, m.path): name for name, (m, _) in self.files.items() if m.tool == app.name}
        roots = {r.key: root_in(self._manifest.host, app.name, r) for r in self.tools[app.name].roots}
        paths: dict[Root, dict[str, Path]] = {root: {} for root in roots.values()}
        for store, name in names.items():
            paths[roots[store.root]][store.path] = self.files[name][1]
        for chat in list(chats_with_secrets(app, paths)):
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
                    _rebuild(path, lambda table: map(masker.row, table.numbered()))
                else:
                    _mask_file(path, masker)
                advance(1)

    def members(self) -> list[Member]:
        """Return the files as the manifest lists them, with their final sizes and checksums."""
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
        """Filter and mask a scratch file, and say whether it got in. A file that was built has no `entry`."""
        name, modified_ns, page_size = below_home(*store), path.stat().st_mtime_ns, 0
        if app.allow_list.takes_any_file:
            page_size = entry.blob.page_size if entry else 0
            is_image = bool(page_size) if entry else is_database(path, path.stat().st_size)
            if self._masker and is_image:  # a secret can be split over pages
                rule = app.allow_list.rule_for_database(store.path)
        try:
            if isinstance(rule, Database) and path.stat().st_size:
                page_size = self._filter_database(name, path, rule, entry, ids)
            elif self._masker:
                _require_searchable(store, path)
                _mask_file(path, self._masker)
        except (_LeftOut, CannotUnpack) as reason:
            self.warnings.append(f"{name} is left out: {reason}.")
            durable.discard(path)
            return False
        if name in self.files:
            name = f"{_SECOND_COPIES}/{new_id()}/{name}"
        mode, method = 0o600, "file"
        health: Health | None = None
        if entry:
            modified_ns, mode, method, health = entry.modified_ns, entry.mode, entry.method, entry.health
        elif page_size:
            method, health = "transaction", "ok"
        size, sha256 = 0, ""  # `members` fills these in, after the last masking
        member = Member(name, app.name, *store, size, sha256, modified_ns, mode, method, health, page_size)
        self.files[name] = member, path
        return True

    def _filter_database(
        self, name: str, path: Path, rule: Database, entry: FileEntry | None, chat_ids: Container[str]
    ) -> int:
        """Rebuild a scratch database from its allowed rows, and return its page size."""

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
            return _rebuild(path, rows_of)
        except (apsw.Error, UnicodeDecodeError) as error:
            raise corrupt from error


def _removal_of_withheld(history: History, manifest: Manifest, app: App) -> Removal | None:
    """Return what removes the ignored and erased chats, which an older snapshot may still hold."""
    withheld, repository = history.withheld, history.repository
    if not withheld.has_chats_in(app.name):
        return None
    chats = SnapshotTables(repository).chats(manifest, app.name)
    ids = withheld.ids_in(app.name, [*history.every_version(app.name), *chats], are_current=False)
    companions = (chat for name in app.companions for chat in history.last_versions(name))
    view = stored_view(repository, manifest, app.name)
    return Removal(app, view, chats, ids, withheld.projects, companions=companions)


def _take_out(removal: Removal, entry: FileEntry, copy: Path) -> bool:
    """Edit a scratch file, and say whether anything is left. A database still has to be copied row by row."""
    store = store_of(entry)
    if not (removal.is_shared(store) and entry.blob.size):
        return True
    if entry.health == "corrupt" or entry.method == "raw":
        return True  # no archive takes it
    if entry.health:
        try:
            with closing(apsw.Connection(str(copy))) as connection:
                connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
                with connection:
                    removal.rows.take_out(connection)
        except apsw.Error as error:
            raise Unreadable(
                f"The ignored chats cannot be taken out of the saved {entry.path}: {error}.",
                "Archive a newer snapshot, or choose chats with --chat or --project.",
            ) from error
        return True
    with copy.open("rb") as stream:
        rest = removal.without_chats(store, stream)
        if rest is None or rest is stream:
            return rest is stream
        with rest:
            edited = _stage(copy, blocks_of(rest))
    durable.rename(edited, copy)
    return True


def _rebuild(database: Path, rows_of: RowsOf) -> int:
    """Replace a scratch database with a new one that has these rows, and return its page size."""
    fresh = durable.staging_path(database)
    with closing(apsw.Connection(str(database), apsw.SQLITE_OPEN_READWRITE)) as source:
        copy_database(source, fresh, rows_of)
        page_size: int = source.pragma("page_size")
    durable.rename(fresh, database)
    return page_size


def _mask_file(path: Path, masker: SecretMasker) -> None:
    with path.open("rb") as source:
        masked = _stage(path, masker.file(source))
    durable.rename(masked, path)


def _stage(path: Path, blocks: Iterable[bytes]) -> Path:
    """Write the next version of a file beside it. Windows cannot replace a file that is still open."""
    with durable.NewFile(durable.staging_path(path)) as file:
        file.write_all(blocks)
    return file.path


def _require_searchable(store: Store, path: Path) -> None:
    if ".git" in store.path.split("/"):
        raise _LeftOut("a secret in a git repository cannot be masked")
    if store.path.endswith(".pb") and not Record(path.read_bytes()).is_whole:
        raise _LeftOut("its app has encrypted it, so a secret in it cannot be masked")
