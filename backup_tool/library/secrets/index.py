"""Remembers where each snapshot holds secrets, so that only new versions of files are scanned.

The cache has a secret's salted hash, its preview and its place, and never its value.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import NamedTuple

import apsw
from xxhash import xxh3_128_hexdigest

from backup_tool.apps.registry import APPS
from backup_tool.engine.journal import Journal, read_journals
from backup_tool.engine.privacy.exclusions import SHOWN
from backup_tool.engine.privacy.masking import fingerprint, is_distinctive, preview
from backup_tool.errors import RepositoryDamaged
from backup_tool.library.cache import CacheFile, transaction
from backup_tool.library.library import Library
from backup_tool.library.secrets.journals import secrets_in_journal
from backup_tool.library.secrets.owners import SecretOwners
from backup_tool.library.secrets.scan import LOGIN, FileScanner, Place
from backup_tool.model.chat import Store
from backup_tool.model.stores import Database
from backup_tool.repo.manifest import FileEntry, Manifest
from backup_tool.sqlite import credentials
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system import secret_scanner
from backup_tool.system.secret_scanner import SecretMatch

_SCHEMA = """
CREATE TABLE versions (key TEXT PRIMARY KEY, sightings TEXT) WITHOUT ROWID;
CREATE TABLE listings (key TEXT PRIMARY KEY, files TEXT NOT NULL) WITHOUT ROWID;
"""


class Sighting(NamedTuple):
    """A secret in one place of one version of a file."""

    fingerprint: str
    kind: str
    sure: bool
    preview: str
    place: Place
    chats: list[str]

    def fitting_its_preview(self, text: bytes) -> Iterator[SecretMatch]:
        """Yield the words of a text that start and end as this secret does."""
        if "*" in self.preview[:SHOWN]:  # it shows nothing of a short secret
            return
        start, end = (re.escape(part.encode()) for part in (self.preview[:SHOWN], self.preview[-SHOWN:]))
        for found in re.finditer(rb"(?=(%b\S{0,4096}?%b))" % (start, end), text):
            yield SecretMatch(*found.span(1), self.kind, self.sure, found[1])


@dataclass(frozen=True)
class FileWithSecrets:
    """A file of a snapshot that holds secrets."""

    manifest: Manifest
    tool: str
    store: Store
    created: int
    """In a partial snapshot, this is the time of the snapshot that the file came from."""
    key: str
    sightings: list[Sighting] = field(repr=False)


@dataclass(frozen=True)
class JournalWithSecrets:
    """An undo journal that holds secrets."""

    journal: Journal
    created: int
    key: str
    sightings: list[Sighting] = field(repr=False)


Holder = FileWithSecrets | JournalWithSecrets


def cache_file(library: Library) -> CacheFile:
    rules = f"{version('kingfisher-secret-scanner')} {secret_scanner.VERSION} {credentials.VERSION}"
    return CacheFile(library.context, "secrets", _SCHEMA, f"{rules} {library.history.repository.id}")


class SecretIndex:
    """Finds the secrets of every snapshot in a repository, and keeps them in the cache."""

    def __init__(self, library: Library, database: apsw.Connection) -> None:
        self._library, self._database, self._repository = library, database, library.history.repository
        self._loaded: dict[str, list[Sighting]] = {}
        self.unread: list[str] = []
        """What could not be scanned, as the repository is damaged."""

    def holders(self) -> list[Holder]:
        """Scan what is new, forget what has been pruned, and return the files and journals with secrets."""
        history, found, listed = self._library.history, list[Holder](), set()
        previous: dict[tuple[str, str], Manifest] = {}
        for manifest in (*history.in_order_of_time(), *history.reduced):
            for tool, record in manifest.tools.items():
                if not record.files:
                    continue
                key, before = f"{tool} {record.files.digest}", previous.get((manifest.host.id, tool))
                listed.add(key)
                for root, path, time, name in self._listing(key, manifest, tool, before):
                    store, created = Store(root, path), time or manifest.created
                    found.append(FileWithSecrets(manifest, tool, store, created, name, self._get(name) or []))
                if not (manifest.is_reduced or manifest.only_some_chats):
                    previous[manifest.host.id, tool] = manifest
        found += filter(None, map(self._in_journal, read_journals(self._repository)))
        self._drop_all_but(listed, {holder.key for holder in found})
        return found

    def read_back(self, holder: Holder, sighting: Sighting) -> SecretMatch | None:
        """Read a secret from the one row, block or journal that it was seen in."""
        if isinstance(holder, JournalWithSecrets):
            return self._matches_in(holder.journal).get(sighting.fingerprint)
        entries = list(self._repository.files(holder.manifest.tools[holder.tool]))
        entry = next(entry for entry in entries if _key_of(holder.tool, entry) == holder.key)
        scanner = self._scanner(holder.tool, entry, entries)
        # The rule set takes 45 MB that are never given back, so it is loaded only if the preview fails.
        for find in (sighting.fitting_its_preview, scanner.find):
            for found in replace(scanner, find=find).scan_again(sighting.place):
                if fingerprint(found.match.value, self._repository.id) == sighting.fingerprint:
                    return found.match
        return None

    def _in_journal(self, journal: Journal) -> JournalWithSecrets | None:
        """Return a journal with its secrets, if it has any. Each is scanned once, as none is ever edited."""
        if (found := self._get(key := f"undo {journal.document}")) is None:
            try:
                matches = self._matches_in(journal).items()
            except RepositoryDamaged as error:
                self.unread.append(f"Cannot scan undo journal {journal.id}. {error.message_and_hint}")
                return None
            found = [
                Sighting(name, m.kind, m.sure, preview(m.value), Place(None, 0), []) for name, m in matches
            ]
            row = [key, json.dumps(found) if found else None]
            self._database.execute("INSERT OR REPLACE INTO versions VALUES (?, ?)", row)
        return JournalWithSecrets(journal, journal.created, key, found) if found else None

    def _matches_in(self, journal: Journal) -> dict[str, SecretMatch]:
        matches = sorted(secrets_in_journal(journal, self._repository.reader), key=lambda match: match.sure)
        return {fingerprint(match.value, self._repository.id): match for match in matches}

    def _scanner(self, tool: str, entry: FileEntry, others: Sequence[FileEntry]) -> FileScanner:
        rule = APPS[tool].allow_list.rule_for_content(entry.path) if tool in APPS else None
        if entry.health and tool in APPS and not isinstance(rule, Database):
            rule = APPS[tool].allow_list.rule_for_database(entry.path)
        logins: Sequence[Rows] | None = ()
        if isinstance(rule, Database):
            logins = None if rule.only else rule.logins
        if entry.health in (None, "ok"):
            return FileScanner(self._repository.reader, entry.blob, logins)
        wal = next((e.blob for e in others if (e.root, e.path) == (entry.root, f"{entry.path}-wal")), None)
        return FileScanner(self._repository.reader, entry.blob, logins, is_damaged=True, wal=wal)

    def _listing(
        self, key: str, manifest: Manifest, tool: str, previous: Manifest | None
    ) -> list[tuple[str, str, int | None, str]]:
        """Return the root, path, time and key of each of a tool's files that holds a secret."""
        if cached := self._database.execute("SELECT files FROM listings WHERE key = ?", [key]).get:
            return list(map(tuple, json.loads(cached)))
        unread = len(self.unread)
        entries = self._entries(manifest, tool)
        scanned = self._scan(manifest, tool, entries, previous)
        self._loaded |= scanned
        files = [
            (entry.root, entry.path, entry.origin.created if entry.origin else None, name)
            for entry in entries
            if self._get(name := _key_of(tool, entry))
        ]
        with transaction(self._database):
            rows = [(name, json.dumps(found) if found else None) for name, found in scanned.items()]
            self._database.executemany("INSERT OR REPLACE INTO versions VALUES (?, ?)", rows)
            if len(self.unread) == unread:
                self._database.execute(
                    "INSERT OR REPLACE INTO listings VALUES (?, ?)", [key, json.dumps(files)]
                )
        return files

    def _scan(
        self, manifest: Manifest, tool: str, all_entries: Sequence[FileEntry], previous: Manifest | None
    ) -> dict[str, list[Sighting]]:
        """Scan the files that are not in the cache, and return their sightings by key."""
        entries = [entry for entry in all_entries if self._get(_key_of(tool, entry)) is None]
        if not entries:
            return {}
        owners, scanned = SecretOwners(self._library, manifest, tool), {}
        before = {(e.root, e.path): e for e in self._entries(previous, tool)} if previous else {}
        ownerless: dict[bytes, list[Sighting]] = {}
        size = sum(entry.blob.size for entry in entries)
        with self._library.context.progress.stage(f"Scanning snapshot {manifest.short_id}", size) as advance:
            for entry in entries:
                earlier = None if manifest.is_reduced else before.get((entry.root, entry.path))
                try:
                    scanner = self._scanner(tool, entry, all_entries)
                    found = self._sightings(tool, entry, scanner, earlier, owners, ownerless)
                    scanned[_key_of(tool, entry)] = list(found)
                except RepositoryDamaged as error:
                    self._note_damage(manifest, entry.path, error)
                advance(entry.blob.size)
            if ownerless:
                unchanged = SecretOwners(self._library, previous, tool).chats.values() if previous else ()
                for value, chats in owners.by_reading(ownerless, unchanged).items():
                    for sighting in ownerless[value]:
                        sighting.chats.extend(sorted(chats.difference(sighting.chats)))
        return scanned

    def _sightings(
        self,
        tool: str,
        entry: FileEntry,
        scanner: FileScanner,
        earlier: FileEntry | None,
        owners: SecretOwners,
        ownerless: dict[bytes, list[Sighting]],
    ) -> Iterator[Sighting]:
        """Yield a new version's sightings, and add those whose record names no chat to `ownerless`."""
        known = self._get(_key_of(tool, earlier)) if earlier else None
        base = None
        if earlier and known is not None and self._repository.reader.has(earlier.blob):
            base = earlier.blob
        read, unchanged = scanner.scan(base, {sighting.place for sighting in known or ()})
        yield from (sighting for sighting in known or () if sighting.place in unchanged)
        known_chats = {sighting.fingerprint: sighting.chats for sighting in known or ()}
        for found in read:
            match, is_row = found.match, found.place.table is not None
            name, chats = fingerprint(match.value, self._repository.id), set[str]()
            if match.kind != LOGIN:
                chats = owners.named_by(Store(entry.root, entry.path), found.context, is_row=is_row)
            owned_by = sorted(chats) or list(known_chats.get(name, ()))
            sighting = Sighting(name, match.kind, match.sure, preview(match.value), found.place, owned_by)
            if not chats and match.kind != LOGIN and is_distinctive(match):
                ownerless.setdefault(match.value, []).append(sighting)
            yield sighting

    def _entries(self, manifest: Manifest, tool: str) -> list[FileEntry]:
        try:
            return list(self._repository.files(manifest.tools[tool]))
        except RepositoryDamaged as error:
            self._note_damage(manifest, f"the files of {tool}", error)
            return []

    def _note_damage(self, manifest: Manifest, what: str, error: RepositoryDamaged) -> None:
        self.unread.append(f"Cannot scan {what} in snapshot {manifest.short_id}. {error.message_and_hint}")

    def _get(self, key: str) -> list[Sighting] | None:
        """Return a version's sightings, or None if it was never scanned."""
        if key not in self._loaded:
            row = self._database.execute("SELECT sightings FROM versions WHERE key = ?", [key]).fetchone()
            if row is None:
                return None
            found = map(Sighting._make, json.loads(row[0] or "[]"))
            self._loaded[key] = [sighting._replace(place=Place(*sighting.place)) for sighting in found]
        return self._loaded[key]

    def _drop_all_but(self, listings: set[str], versions: set[str]) -> None:
        unused = "key NOT IN (SELECT value FROM json_each(?))"
        with transaction(self._database):
            self._database.execute(f"DELETE FROM listings WHERE {unused}", [json.dumps(list(listings))])
            self._database.execute(
                f"DELETE FROM versions WHERE sightings NOT NULL AND {unused}", [json.dumps(list(versions))]
            )


def _key_of(tool: str, entry: FileEntry) -> str:
    return xxh3_128_hexdigest(json.dumps([tool, entry.root, entry.path, entry.blob.digest]).encode())
