"""Reads the lists of chats in snapshots, less what is withheld. A damaged list costs a notice."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import filterfalse
from typing import TYPE_CHECKING

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context
from backup_tool.engine.history.dismissals import Dismissals
from backup_tool.engine.history.good_copies import GoodCopies, Listing
from backup_tool.engine.history.good_copies_cache import GoodCopiesCache
from backup_tool.engine.privacy.projects import Projects
from backup_tool.engine.privacy.withheld import Withheld
from backup_tool.engine.views.excludes import Excludes
from backup_tool.engine.views.inventory import Inventory
from backup_tool.engine.views.stored import SnapshotTables
from backup_tool.errors import RepositoryDamaged
from backup_tool.model.chat import Chat, ChatKey
from backup_tool.model.store_names import database_beside
from backup_tool.repo.blob import Blob
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository

if TYPE_CHECKING:
    from backup_tool.engine.views.old_outlines import OutlineMeasurer


class Catalogues:
    """The chats in a repository's snapshots, ready to be compared."""

    def __init__(
        self, context: Context, repository: Repository, withheld: Withheld, passed_over: set[str]
    ) -> None:
        """The ids of the snapshots whose lists turn out to be damaged are added to `passed_over`."""
        self._context, self._repository, self._withheld = context, repository, withheld
        self._passed_over, self.tables = passed_over, SnapshotTables(repository)

    def inventory(self, manifest: Manifest, tools: Collection[str], *, every_chat: bool = False) -> Inventory:
        """Do what `History.inventory` describes."""
        every_chat = every_chat or bool(self._repository.damaged_documents)
        inventory = _empty_inventory(manifest)
        for tool in manifest.tools:
            if tool in tools:
                self.add_chats(inventory, manifest, tool, only_changed=manifest.is_quick and not every_chat)
        return inventory

    def add_chats(self, inventory: Inventory, manifest: Manifest, tool: str, *, only_changed: bool) -> None:
        if manifest.tools[tool].catalogue is None:
            return
        try:
            chats = self.chats(manifest, tool, only_changed=only_changed)
            # A subagent is hidden with its parent, which may not have changed.
            family = (
                self.chats(manifest, tool) if only_changed and self._withheld.has_chats_in(tool) else chats
            )
        except RepositoryDamaged as error:
            self.report(manifest, error)
            return
        _add_tool(inventory, manifest, tool, chats, self._withheld.hidden_in(tool, family, are_current=False))

    def good_copies(
        self,
        manifests: list[Manifest],
        tools: Collection[str],
        dismissals: Dismissals,
        cache: GoodCopiesCache | None,
    ) -> GoodCopies:
        """Go through the snapshots that the cache does not cover, and bring it up to date on the way."""
        copies = cache.load(len(manifests), self._chats_at) if cache else GoodCopies()
        last_read: dict[str, tuple[Blob, Listing]] = {}

        def save_if_due() -> None:
            if (
                cache
                and cache.is_due(copies)
                and not (self._passed_over or self._repository.reader.has_met_damage)
            ):
                cache.save(copies, self._starts_of_chats)

        save_if_due()
        for manifest in manifests[copies.count :]:
            dismissed = dismissals.hidden_in(manifest).union(ChatKey(*key) for key in manifest.overwritten)
            if manifest.is_quick:
                copies.add_quick(self.inventory(manifest, tools).chats, manifest, dismissed)
            else:
                listings = dict(self._listings(manifest, tools, last_read))
                copies.add_full(listings, manifest, dismissed, partial(_without_chats, manifest, listings))
            save_if_due()
        return copies

    def _listings(
        self, manifest: Manifest, tools: Collection[str], last_read: dict[str, tuple[Blob, Listing]]
    ) -> Iterator[tuple[str, Listing]]:
        """Yield each tool with its catalogue, unless that is damaged. One that was just read is reused."""
        for tool, record in manifest.tools.items():
            if not (record.catalogue and tool in tools):
                continue
            last = last_read.get(tool)
            if last is None or last[0] != record.catalogue:
                try:
                    by_line = self.tables.chats_by_line(manifest, tool, partial(self._adapt, manifest))
                except RepositoryDamaged as error:
                    self.report(manifest, error)
                    continue
                if _lists_any_file(tool):
                    by_line = {line: chat for line, chat in by_line.items() if not _is_sidecar(chat)}
                hidden = self._withheld.hidden_in(tool, list(by_line.values()), are_current=False)
                last = last_read[tool] = record.catalogue, Listing(by_line, hidden)
            yield tool, last[1]

    def has_intact_lists(self, manifest: Manifest, tools: Collection[str]) -> bool:
        catalogues = (record.catalogue for tool, record in manifest.tools.items() if tool in tools)
        try:
            for catalogue in filter(None, catalogues):
                self._repository.reader.check(catalogue)
        except RepositoryDamaged:
            return False
        return True

    def chats(self, manifest: Manifest, tool: str, *, only_changed: bool = False) -> list[Chat]:
        read = self.tables.changed_chats if only_changed else self.tables.chats
        chats = read(manifest, tool, partial(self._adapt, manifest))
        return list(filterfalse(_is_sidecar, chats)) if _lists_any_file(tool) else chats

    def _chats_at(self, manifest: Manifest, tool: str, starts: Collection[int]) -> dict[int, Chat]:
        return self.tables.chats_at(manifest, tool, starts, partial(self._adapt, manifest))

    def _starts_of_chats(self, manifest: Manifest, tool: str) -> dict[str, int]:
        return self.tables.starts_of_chats(manifest, tool, partial(self._adapt, manifest))

    def _adapt(self, manifest: Manifest, chat: Chat) -> Chat:
        """Give a stored chat's outline the sizes that today's comparisons need."""
        is_current = chat.tool in APPS and manifest.tools[chat.tool].reader == APPS[chat.tool].reader_version
        if manifest.is_imported or not is_current:
            chat = self._measurer.with_sizes(manifest, chat)
        if self._withheld.exclusions.has_secrets:
            sizes = partial(self._measurer.masked_sizes, manifest, chat, self._withheld.masked_text)
            chat = replace(chat, outline=replace(chat.outline, masked_sizes=sizes))
        return chat

    @cached_property
    def _measurer(self) -> "OutlineMeasurer":
        from backup_tool.engine.views.old_outlines import OutlineMeasurer  # rarely needed

        return OutlineMeasurer(self._repository, self._context.cache_path)

    def report(self, manifest: Manifest, error: RepositoryDamaged) -> None:
        if manifest.id not in self._passed_over:
            self._passed_over.add(manifest.id)
            self._context.progress.notice(
                f"Snapshot {manifest.short_id} is passed over. {error.message_and_hint}"
            )


def _lists_any_file(tool: str) -> bool:
    return tool in APPS and APPS[tool].allow_list.takes_any_file


def _is_sidecar(chat: Chat) -> bool:
    """Say whether this is a database's WAL or the like, which 0.1.0 listed as a file of its own."""
    return database_beside(chat.store.path) is not None


def _empty_inventory(manifest: Manifest) -> Inventory:
    inventory = Inventory(manifest.created, manifest.host.home, Excludes(manifest.excludes), manifest)
    inventory.may_lack_chats = manifest.is_imported or manifest.is_quick
    return inventory


def _add_tool(
    inventory: Inventory, manifest: Manifest, tool: str, chats: list[Chat], hidden: Collection[str]
) -> None:
    record = manifest.tools[tool]
    inventory.add(tool, record.roots, chats, hidden)
    if record.ignored:
        inventory.ignored[tool] = Projects(digests=record.ignored, any_case=manifest.host.os != "linux")


def _without_chats(manifest: Manifest, listings: Mapping[str, Listing], tool: str) -> Inventory:
    """Return an inventory of one tool that can judge only the chats that a snapshot lacks."""
    inventory = _empty_inventory(manifest)
    _add_tool(inventory, manifest, tool, [], listings[tool].withheld)
    return inventory
