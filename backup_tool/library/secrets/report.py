"""Lists the keys and tokens in every snapshot and undo journal, each with the chats that hold it."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import apsw

from backup_tool.engine.privacy.masking import ID_LENGTH
from backup_tool.engine.views.inventory import without_cross_app_copies
from backup_tool.errors import Ambiguous, NotFound
from backup_tool.library.entry import Entry
from backup_tool.library.library import Library
from backup_tool.library.secrets.index import (
    FileWithSecrets,
    Holder,
    JournalWithSecrets,
    SecretIndex,
    Sighting,
    cache_file,
)
from backup_tool.library.secrets.scan import LOGIN
from backup_tool.library.transcript import redacted
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.places import below_home
from backup_tool.repo.manifest import Manifest
from backup_tool.sqlite.later_rows import SUFFIX
from backup_tool.system.jsontext import Json
from backup_tool.system.secret_scanner import SecretMatch
from backup_tool.system.times import to_iso

_Seen = list[tuple[Holder, Sighting]]


@dataclass(frozen=True)
class Secret:
    """A key, token or password that some snapshot or undo journal holds. Its value is not here."""

    id: str
    """The start of a salted hash. It stays the same within one repository."""
    kind: str
    """The rule that found it, or `login` for an app's own credential."""
    sure: bool
    preview: str
    chats: list[Chat]
    """The chats that hold it, with their titles masked."""
    files: list[str]
    """The files that hold it, relative to the home folder, and then each `undo journal ID`."""
    first_seen: int
    """The time of the earliest snapshot or journal that holds it."""
    snapshots: int

    def to_json(self) -> Json:
        chats = [{"tool": c.tool, "id": c.id, "title": c.title, "project": c.project} for c in self.chats]
        return vars(self) | {"chats": chats, "first_seen": to_iso(self.first_seen)}


@dataclass(frozen=True)
class Secrets:
    """What a scan of all snapshots found."""

    secrets: list[Secret]
    """The sure secrets come first, and each group is oldest first."""
    not_listed: int
    """The number of possible secrets that are not listed."""
    warnings: list[str]
    """A sentence about each thing that could not be scanned."""

    def to_json(self) -> Json:
        return vars(self) | {"secrets": [secret.to_json() for secret in self.secrets]}


def list_secrets(library: Library, *, possible: bool) -> Secrets:
    """Return the sure secrets of every snapshot and, if asked, the possible ones too."""

    def work(database: apsw.Connection) -> Secrets:
        index = SecretIndex(library, database)
        groups = _by_fingerprint(index.holders())
        wanted = [seen for seen in groups.values() if possible or any(s.sure for _, s in seen)]
        chats = _chats_of(library, wanted)
        found = [_secret(seen, chats) for seen in wanted]
        found.sort(key=lambda secret: (not secret.sure, secret.first_seen, secret.id))
        return Secrets(found, len(groups) - len(wanted), list(dict.fromkeys(index.unread)))

    with closing(cache_file(library)) as cache:
        return cache.run(work)


def value_of(library: Library, secret_id: str) -> SecretMatch:
    """Return a listed secret with its value, for masking it. It is read from one place in one snapshot."""

    def work(database: apsw.Connection) -> SecretMatch:
        index, start = SecretIndex(library, database), secret_id.strip().lower()
        groups = [seen for name, seen in _by_fingerprint(index.holders()).items() if name.startswith(start)]
        if len(groups) > 1 or not start:
            raise Ambiguous(f"Several secrets start with `{secret_id}`.", "Give more of the id.")
        for holder, sighting in chain.from_iterable(groups):
            if match := index.read_back(holder, sighting):
                return match
        raise NotFound(f"No snapshot holds a secret {secret_id}.", "`chatbak secrets --possible` lists them.")

    with closing(cache_file(library)) as cache:
        return cache.run(work)


def _by_fingerprint(holders: Iterable[Holder]) -> dict[str, _Seen]:
    groups: defaultdict[str, _Seen] = defaultdict(list)
    for holder in holders:
        for sighting in holder.sightings:
            groups[sighting.fingerprint].append((holder, sighting))
    return groups


def _in_files(seen: _Seen) -> list[tuple[FileWithSecrets, Sighting]]:
    return [(holder, sighting) for holder, sighting in seen if isinstance(holder, FileWithSecrets)]


def _chats_of(library: Library, groups: Iterable[_Seen]) -> dict[ChatKey, Chat]:
    """Return each chat as a snapshot that holds its secret describes it, with its title masked."""
    last_seen: dict[ChatKey, Manifest] = {}
    for holder, sighting in (pair for seen in groups for pair in _in_files(seen)):
        last_seen |= {ChatKey(holder.tool, chat_id): holder.manifest for chat_id in sighting.chats}
    chats: dict[ChatKey, Chat] = {}
    for manifest in {manifest.id: manifest for manifest in last_seen.values()}.values():
        keys = {key for key, last in last_seen.items() if last is manifest}
        held = library.history.inventory(manifest, {key.tool for key in keys}, every_chat=True).chats
        chats |= {key: redacted(Entry(held[key])).chat for key in keys & held.keys()}
    return chats


def _secret(seen: _Seen, chats: dict[ChatKey, Chat]) -> Secret:
    best = max((sighting for _, sighting in seen), key=lambda s: (s.kind == LOGIN, s.sure))
    in_files = _in_files(seen)
    keys = {ChatKey(holder.tool, chat_id) for holder, sighting in in_files for chat_id in sighting.chats}
    files = sorted({below_home(*holder.store).removesuffix(SUFFIX) for holder, _ in in_files})
    journals = [f"undo journal {each.journal.id}" for each, _ in seen if isinstance(each, JournalWithSecrets)]
    own = [chats[key] for key in sorted(keys & chats.keys())]
    return Secret(
        id=best.fingerprint[:ID_LENGTH],
        kind=best.kind,
        sure=best.sure,
        preview=best.preview,
        chats=without_cross_app_copies(own),
        files=files + journals,
        first_seen=min(holder.created for holder, _ in seen),
        snapshots=len({holder.manifest.id for holder, _ in in_files}),
    )
