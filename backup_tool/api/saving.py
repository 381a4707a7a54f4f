"""Taking snapshots, and listing them."""

from __future__ import annotations

import heapq
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from backup_tool.api.arguments import PathLike
from backup_tool.api.base import Base
from backup_tool.config import IfOpen
from backup_tool.engine.context import select_apps
from backup_tool.engine.schedule.record import note_snapshot, read_record
from backup_tool.errors import BadUsage
from backup_tool.library.where import several

if TYPE_CHECKING:
    from backup_tool.engine.backup.snapshot import AskIfOpen, SnapshotResult
    from backup_tool.engine.history.listing import Source
    from backup_tool.engine.history.timeline import Moment
    from backup_tool.engine.privacy.ignoring import Ignoring
    from backup_tool.repo.manifest import Manifest


class Saving(Base):
    def sources(self, *, tools: Iterable[str] = (), include_empty: bool = False) -> list[Source]:
        """The folders that hold chats, and which apps are open."""
        from backup_tool.engine.history.listing import list_sources

        return list_sources(self._context, select_apps(several(tools)), include_empty=include_empty)

    def snapshot(
        self,
        *,
        tools: Iterable[str] = (),
        label: str | None = None,
        if_open: IfOpen | None = None,
        ask: AskIfOpen | None = None,
        if_due: bool = False,
        dry_run: bool = False,
    ) -> SnapshotResult:
        """Take a snapshot, creating the repository if need be. With no `ask`, an open app is copied live."""
        from backup_tool.engine.backup.snapshot import SnapshotOptions, SnapshotResult, take_snapshot

        context, tools = self._context, several(tools)
        apps = select_apps(tools or context.config.tools)
        last = read_record(context).last_success(context, tools) if if_due else None
        if last and not self._timing().is_due(last, context.machine.now_ms()):
            return SnapshotResult(was_due=False)
        context.warn_if_synced()
        with context.repository_if_any() as repository:
            self._mention_interruption(repository)
        options = SnapshotOptions(apps, label, if_open or context.config.if_open, ask)
        # A repository that was there last time is on a drive that is unplugged.
        result = take_snapshot(context, options, dry_run=dry_run, may_create=last is None)
        if result.manifest:
            note_snapshot(context, result.manifest)
        return result

    def ignore(
        self, project: PathLike | None = None, *, undo: bool = False, dry_run: bool = False
    ) -> Ignoring:
        """Never store a project's chats, or with `undo` store them again. With no project, only list."""
        from backup_tool.engine.privacy.ignoring import Ignorer
        from backup_tool.library.cache import remove_caches

        if undo and project is None:
            raise BadUsage("Say which project to back up again.", "`chatbak ignore` lists the ignored ones.")
        folder, folders = None, list(self._context.config.ignore)
        with self._history(required=False) as history:
            ignorer = Ignorer(history)
            if project is not None:
                folder, folders = (ignorer.after_removing if undo else ignorer.after_adding)(
                    os.fspath(project)
                )
            result = ignorer.describe(folders)
        result.project, result.changes = folder, folders != list(self._context.config.ignore)
        if result.changes and not dry_run:
            self.configure("ignore", folders or None)
            result.applied = True
            if not undo:
                remove_caches(self._context)
        return result

    def snapshots(self) -> list[Manifest]:
        """Every host's snapshots, oldest first."""
        with self._history() as history:
            return list(heapq.merge(history.in_order_of_time(), history.partial, key=lambda m: m.created))

    def timeline(self) -> list[Moment]:
        """This host's snapshots, oldest first, each with the losses that it was the first to see."""
        from backup_tool.engine.history.timeline import timeline

        with self._history(required=False) as history:
            return timeline(history)
