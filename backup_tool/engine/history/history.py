"""One host's snapshots, and what they say together.

What reads their lists is imported when it is used, as a search from the caches needs none of it.
"""

import heapq
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.history.snapshot_names import LIST_HINT, is_called, of_host, pick
from backup_tool.engine.history.versions import SavedChat
from backup_tool.engine.privacy.left_out import note_versions
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.catalogue import outline_blob
from backup_tool.engine.views.excludes import Excludes
from backup_tool.engine.views.inventory import Inventory
from backup_tool.errors import NotFound, RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.model.chat import Chat, ChatKey, Store
from backup_tool.model.view import View
from backup_tool.repo.manifest import FileEntry, Manifest, ToolRecord, distinct_records
from backup_tool.repo.repository import Repository
from backup_tool.system.times import parse_period

if TYPE_CHECKING:
    from backup_tool.engine.history.catalogues import Catalogues
    from backup_tool.engine.history.good_copies_cache import GoodCopiesCache
    from backup_tool.engine.views.stored import StoredFile


@dataclass(frozen=True)
class Baseline:
    """What the last snapshot of a tool knew, so that only changes need be read."""

    record: ToolRecord | None = None
    files: dict[Store, FileEntry] = field(default_factory=dict)
    chats: dict[str, Chat] = field(default_factory=dict)
    is_whole: bool = False
    """Its catalogue is complete, and what today's reader would make of the same files."""
    has_same_rules: bool = True
    """What is ignored and erased has not changed since."""
    lines: dict[Store | str, bytes] = field(default_factory=dict)
    """The stored lines of `files` and `chats`, so that a quick snapshot need not write them anew."""

    def describes(self, view: View) -> bool:
        """Say whether a view has the very files that `chats` were read from."""
        if not self.is_whole or any(tree.unread for tree in view):
            return False
        return len(self.files) == sum(len(tree.files) for tree in view) and all(
            (entry := self.files.get(tree.store(path)))
            and (entry.blob.digest, entry.modified_ns) == (file.version, file.modified_ns)
            for tree in view
            for path, file in tree.files.items()
        )


class History:
    """Finds snapshots by name, and answers what they hold of each chat. There may be no repository yet."""

    def __init__(
        self, context: Context, repository: Repository | None, withheld: Withheld | None = None
    ) -> None:
        """`withheld` replaces the user's rules. An empty one shows the ignored and erased chats too."""
        stored = repository.manifests if repository else []
        self.context, self._repository, self._withheld = context.with_roots_of(stored), repository, withheld
        self._whole = [manifest for manifest in stored if not manifest.is_reduced]
        self.reduced = [manifest for manifest in stored if manifest.is_reduced]
        """Every host's reduced snapshots. They say nothing about chats, so they are found only by id."""
        self.own = [manifest for manifest in self._whole if manifest.host.id == context.machine.host_id]
        self.manifests = self.own
        """The snapshots that commands go by, oldest first: this host's, or else those of the only host."""
        if not self.own and len({manifest.host.id for manifest in self._whole}) == 1:
            self.manifests = list(self._whole)
        guests = repository.provenance.guests if repository and not self.own else ()
        self.is_guest = any(manifest.host.id in guests for manifest in self.manifests)
        """Those were pulled or imported. They can be restored, but this machine has lost nothing."""
        self.passed_over: set[str] = set()
        """The ids of the snapshots whose lists have turned out to be damaged."""
        self.dismissals = Dismissals(repository)
        if repository:
            for message in repository.damaged_documents.values():
                context.progress.notice(f"{message} It is ignored.")

    @property
    def repository(self) -> Repository:
        assert self._repository, "there are no snapshots without a repository"
        return self._repository

    @property
    def has_repository(self) -> bool:
        return self._repository is not None

    @cached_property
    def withheld(self) -> Withheld:
        """The ignored projects, and the erased chats and secrets."""
        return Withheld.of(self.context, self._repository, self) if self._withheld is None else self._withheld

    @cached_property
    def tools(self) -> list[str]:
        """The tools that any of `manifests` names, in order."""
        return sorted({tool for manifest in self.manifests for tool in manifest.tools})

    @cached_property
    def _catalogues(self) -> "Catalogues":
        from backup_tool.engine.history.catalogues import Catalogues

        return Catalogues(self.context, self.repository, self.withheld, self.passed_over)

    def with_nothing_withheld(self) -> "History":
        """Return the same snapshots with the ignored and erased chats shown."""
        return History(self.context, self._repository, Withheld())

    def every_version(self, tool: str, up_to: Manifest | None = None) -> Iterator[Chat]:
        """Yield a tool's chats, hidden or not, oldest first: this host's, or those `up_to` a snapshot."""
        for manifest in self.up_to(up_to) if up_to else self.manifests:
            with suppress(RepositoryDamaged):
                yield from self._catalogues.chats(manifest, tool, only_changed=True)

    def last_versions(self, tool: str, up_to: Manifest | None = None) -> list[Chat]:
        """Return each chat's newest version, with the last project that it had."""
        last: dict[str, Chat] = {}
        note_versions(last, self.every_version(tool, up_to))
        return list(last.values())

    def last_rules(self, tool: str) -> str | None:
        """Return the `Withheld.name` under which this host last stored a tool."""
        own = (each for each in self._holding(tool) if self.own and not each.is_imported)
        return next((each.tools[tool].withheld for each in own), None)

    def require_snapshots(self) -> None:
        if self.manifests:
            return
        if self._whole:
            raise NotFound(
                "The repository has snapshots of several hosts, but none of this one.",
                f"Name one, as in `HOST:latest`. {LIST_HINT}",
            )
        raise NotFound("There is no snapshot yet.", "Run `chatbak snapshot`.")

    def find(self, name: str) -> Manifest:
        """Return the snapshot with this name: an id or its prefix, `latest`, `latest~2` or a date.

        Each may follow `HOST:`.
        """
        host, _, rest = name.partition(":")
        if rest and parse_period(name) is None:
            return pick(rest, self.of_host(host))
        if re.fullmatch("[0-9a-f]+", name.lower()):
            candidates = [*self._whole, *self.reduced]
            if any(is_called(name, manifest) for manifest in candidates):
                found = pick(name, candidates)
                if found.is_reduced:
                    self.context.progress.notice(
                        f"Snapshot {found.short_id} is partial: it holds text that prune kept, but no whole "
                        f"chat. `chatbak restore {found.short_id} --to DIR` writes that text as files."
                    )
                return found
        else:
            self.require_snapshots()
        return pick(name, self.manifests)

    def find_to_restore(self, name: str) -> Manifest:
        """Work like `find`, with a notice if `latest` is not the newest that is saved."""
        found = self.find(name)
        newer = (m for m in self._whole if m.host.id == found.host.id and m.sequence > found.sequence)
        if name.lower().rpartition(":")[2] == "latest" and any(each.is_quick for each in newer):
            self.context.progress.notice(
                "`latest` is the last full snapshot, and quick ones hold newer work. `chatbak restore` "
                "without a snapshot uses them too, and `chatbak snapshots --quick` lists them."
            )
        return found

    def in_order_of_time(self) -> list[Manifest]:
        """Return every host's snapshots. A host's own keep their sequence, whatever its clock said."""
        hosts = dict.fromkeys(manifest.host.id for manifest in self._whole)
        taken = [manifest for manifest in self._whole if not manifest.is_imported]
        by_host = ([manifest for manifest in taken if manifest.host.id == host] for host in hosts)
        imported = [manifest for manifest in self._whole if manifest.is_imported]
        return list(heapq.merge(imported, *by_host, key=lambda manifest: manifest.created))

    def up_to(self, last: Manifest) -> list[Manifest]:
        """Return a snapshot with all earlier ones of its host, oldest first."""
        if last.is_reduced:
            return [last]
        same_host = [manifest for manifest in self._whole if manifest.host.id == last.host.id]
        return same_host[: [manifest.id for manifest in same_host].index(last.id) + 1]

    def inventory(self, manifest: Manifest, tools: Collection[str], *, every_chat: bool = False) -> Inventory:
        """Return these tools' chats in a snapshot. A damaged list is left out, with a notice.

        A quick snapshot answers only for the chats that it saw change, but has the files of `every_chat`.
        So it answers for all if the manifest that saw them change may be damaged.
        """
        return self._catalogues.inventory(manifest, tools, every_chat=every_chat)

    def as_last_seen(self, manifests: list[Manifest], tools: Collection[str]) -> Inventory:
        """Return each tool's chats as the last of these snapshots to have its files found them on disk."""
        from backup_tool.engine.views.stored import with_files_of

        newest = manifests[-1]
        inventory = Inventory(newest.created, newest.host.home, Excludes(newest.excludes))
        for tool in tools:
            for manifest in with_files_of(tool, (m for m in manifests if not m.is_imported))[-1:]:
                self._catalogues.add_chats(inventory, manifest, tool, only_changed=False)
        return inventory

    def known_at(self, last: Manifest, tools: Collection[str]) -> dict[ChatKey, SavedChat]:
        """Return a snapshot's chats. For a store that it could not see, take the last snapshot that could."""
        manifests = [each for each in self.up_to(last) if each is last or not each.is_imported]
        if not last.is_quick:
            manifests = [each for each in manifests if not each.is_quick]
        start = len(manifests) - 1
        while start > 0 and not (
            not manifests[start].is_quick
            and _saw_as_much(manifests[start], manifests[:start])
            and self._catalogues.has_intact_lists(manifests[start], tools)
        ):
            start -= 1
        known: dict[ChatKey, SavedChat] = {}
        for manifest in manifests[start:]:
            inventory = self.inventory(manifest, tools)
            unseen = {key: version for key, version in known.items() if not inventory.can_judge(version.chat)}
            known = {key: SavedChat(chat, manifest) for key, chat in inventory.chats.items()} | unseen
        return known

    def is_dismissed(self, chat: Chat, manifest: Manifest | None) -> bool:
        return manifest is not None and (
            self.dismissals.hides(chat.key, manifest) or chat.key in manifest.overwritten
        )

    def was_dismissed(self, key: ChatKey) -> bool:
        """Say whether the user has said, at any time, that this chat was deleted on purpose."""
        return any(self.dismissals.hides(key, manifest) for manifest in self.manifests)

    def good_copies(
        self,
        manifests: list[Manifest],
        tools: Collection[str],
        *,
        dismissed: bool = False,
        on_rewind: Callable[[SavedChat], object] = lambda _: None,
    ) -> dict[ChatKey, list[SavedChat]]:
        """Return each chat's last version from before each loss, and its latest good one, oldest first.

        Versions whose loss the user has dismissed count only if `dismissed` is set. `on_rewind` is given
        the last version from before each edit or retry, which is no loss and so is not among the result.
        """
        if not manifests:
            return {}
        dismissals = Dismissals(None) if dismissed else self.dismissals
        cache = self._cache_of_good_copies(manifests, tools, dismissals)
        copies = self._catalogues.good_copies(manifests, tools, dismissals, cache)
        for version in copies.rewound:
            on_rewind(version)
        return copies.versions()

    def _cache_of_good_copies(
        self, manifests: list[Manifest], tools: Collection[str], dismissals: Dismissals
    ) -> "GoodCopiesCache | None":
        """Return the cache, if these are the first of the snapshots that commands go by."""
        from backup_tool.engine.history.good_copies_cache import GoodCopiesCache

        if manifests != self.manifests[: len(manifests)] or self.repository.damaged_documents:
            return None
        known = [tool for tool in self.tools if tool in tools]
        withheld = [sorted(self.withheld.ids_in(tool)) for tool in known if self.withheld.has_chats_in(tool)]
        kind = manifests[0].host.id, known, not self.withheld
        name = xxh3_64_hexdigest(ascii(kind).encode())
        readers = [APPS[tool].reader_version for tool in known if tool in APPS]
        rules = known, readers, self.withheld.name, withheld
        return GoodCopiesCache(
            self.repository.cache / f"good-copies-{name}", self.manifests, rules, dismissals
        )

    def baseline(self, app: App, *, quick: bool = False) -> Baseline:
        """Return what this host's last snapshot of an app knew, as far as it can still be relied on.

        Only a quick snapshot builds on another, since what one has missed must not be missed for good.
        """
        candidates = self._holding(app.name) if quick else self.covering(app.name)
        manifest = next((m for m in candidates if not m.is_imported), None)
        if manifest is None:
            return Baseline()
        record, reader = manifest.tools[app.name], self.repository.reader
        files: dict[Store, FileEntry] = {}
        chats: dict[str, Chat] = {}
        is_whole = False
        try:
            files = self._catalogues.tables.files_by_store(manifest, app.name)
            if record.catalogue and record.reader == app.reader_version:
                chats = {
                    c.id: c for c in self._catalogues.chats(manifest, app.name) if reader.has(outline_blob(c))
                }
                is_whole = len(chats) == record.chats and not any(root.unread for root in record.roots)
        except RepositoryDamaged as error:
            self._catalogues.report(manifest, error)
        has_same_rules = record.withheld == self.withheld.name
        if not has_same_rules:  # even an unchanged database must now be stored with other rows
            files |= {store: replace(entry, stamp=None) for store, entry in files.items() if entry.health}
        lines = self._catalogues.tables.last_lines(manifest, app.name) if quick and has_same_rules else {}
        return Baseline(record, files, chats, is_whole and has_same_rules, has_same_rules, lines)

    def covering(self, tool: str) -> Iterator[Manifest]:
        """Yield the full snapshots that hold all of a tool's files, newest first."""
        return (each for each in self._holding(tool) if not (each.only_some_chats or each.is_quick))

    def _holding(self, tool: str) -> Iterator[Manifest]:
        """Yield the snapshots that hold a tool's files, newest first."""
        newest_first = reversed(self.manifests if tool in self.tools else [])
        return (each for each in newest_first if tool in each.tools and each.tools[tool].files)

    def full_then_quick(self, tool: str) -> Iterator[Manifest]:
        """Yield the snapshots that cover a tool, and then the quick ones, which alone have a new file."""
        yield from self.covering(tool)
        yield from (each for each in self._holding(tool) if each.is_quick)

    def every_file(self, tool: str) -> Iterator[FileEntry]:
        """Yield a tool's files from each snapshot, in the order above. Damaged lists are skipped."""
        for manifest in self.full_then_quick(tool):
            with suppress(RepositoryDamaged):
                yield from self.repository.files(manifest.tools[tool])

    def last_healthy(self, tool: str, store: Store) -> "StoredFile | None":
        """Return the newest image of a database that passed its check. Full snapshots come first."""
        from backup_tool.engine.views.stored import StoredFile, store_of

        for entry in self.every_file(tool):
            if store_of(entry) == store and entry.health == "ok" and self.repository.reader.has(entry.blob):
                return StoredFile.of(entry)
        return None

    def of_host(self, name: str, *, prefer_other: bool = False) -> list[Manifest]:
        """Return the snapshots of the host with this name or prefix of its id."""
        return of_host(name, self._whole, self.context.machine.host_id if prefer_other else None)


def _saw_as_much(manifest: Manifest, earlier: list[Manifest]) -> bool:
    """Say whether a snapshot saw every store that the earlier ones did, so that they add nothing."""
    seen = {
        (tool, root.key)
        for tool, record in manifest.tools.items()
        for root in record.roots
        if record.catalogue and root.state != "unreachable" and not root.unread
    }
    ignored = _ignored_by(manifest)
    is_alike = all(
        other.excludes == manifest.excludes and (not ignored or ignored <= _ignored_by(other))
        for other in earlier
    )
    return is_alike and _present_roots(earlier) <= seen


def _present_roots(manifests: list[Manifest]) -> set[tuple[str, str]]:
    tools = distinct_records(manifests)
    return {(tool, root.key) for tool, record in tools for root in record.roots if root.state == "present"}


def _ignored_by(manifest: Manifest) -> set[str]:
    return {project for record in manifest.tools.values() for project in record.ignored}
