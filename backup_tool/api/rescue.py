"""Telling what was lost, and putting it back."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from backup_tool.api.arguments import Confirm, PathLike, absolute, always, chat_filter
from backup_tool.api.base import Base
from backup_tool.engine.context import select_apps
from backup_tool.library.where import several
from backup_tool.repo.lock import Access

if TYPE_CHECKING:
    from backup_tool.engine.doctor.treatment import Treatment
    from backup_tool.engine.history.diff import ChatChange, Diff
    from backup_tool.engine.restore.unpack import Unpacked
    from backup_tool.engine.write.plan import Plan
    from backup_tool.model.findings import Finding


class Rescue(Base):
    def diff(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        files: bool = False,
    ) -> Diff:
        """Compare two snapshots: by default the last two, or with one name, it and the live disk."""
        from backup_tool.engine.history.diff import diff

        with self._history() as history:
            return diff(history, first, second, chat_filter(tools, projects), files=files)

    def lost(
        self,
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        deep: bool = False,
        dismissed: bool = False,
    ) -> list[ChatChange]:
        """Every chat that some snapshot holds better than the disk does, or else the dismissed ones."""
        from backup_tool.engine.history.diff import find_lost
        from backup_tool.engine.history.dismiss import dismissed_losses
        from backup_tool.engine.views.survey import Survey

        only = chat_filter(tools, projects)
        with self._history() as history:
            history.require_snapshots()
            if history.is_guest:
                self._context.progress.notice(
                    "The snapshots are of another machine, so nothing counts as lost here. "
                    "`chatbak chats` lists their chats, and `chatbak restore` brings them here."
                )
                return []
            now = Survey(history, only.apps_to_read, deep=deep).inventory
            if dismissed:
                losses = dismissed_losses(history, now, only)
            else:
                losses = find_lost(history.good_copies(history.manifests, only.tools_to_read), now)
            return [change for change in losses if only.accepts(change.chat)]

    def restore(
        self,
        snapshot: str | None = None,
        *,
        chats: Iterable[str] = (),
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        host: str | None = None,
        mapping: Mapping[str, str] | None = None,
        overwrite: bool = False,
        deep: bool = False,
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = always,
    ) -> Plan:
        """Bring back what is lost and keep all that is newer. `confirm` sees the plan before any write.

        `host` takes the chats from another host's history. `mapping` gives old folders their new paths.
        """
        from backup_tool.engine.restore.restore import RestoreRequest, restore
        from backup_tool.engine.write.plan import Approval

        request = RestoreRequest(
            snapshot,
            self._ids(chats),
            chat_filter(tools, projects),
            overwrite,
            deep,
            host,
            mapping or {},
        )
        with self._history(Access.READ if dry_run else Access.WRITE) as history:
            return restore(history, request, Approval(dry_run, wait, confirm))

    def restore_exactly(
        self,
        snapshot: str,
        *,
        tools: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = always,
    ) -> Plan:
        """Put the stores back whole, after a safety snapshot."""
        from backup_tool.engine.restore.exact import restore_exactly
        from backup_tool.engine.write.plan import Approval

        with self._history(Access.READ if dry_run else Access.WRITE) as history:
            return restore_exactly(
                history, snapshot, select_apps(several(tools)), Approval(dry_run, wait, confirm)
            )

    def unpack(
        self, snapshot: str, folder: PathLike, *, tools: Iterable[str] = (), dry_run: bool = False
    ) -> Unpacked:
        """Write a snapshot's raw files under a folder, at their paths relative to the home."""
        from backup_tool.engine.restore.unpack import unpack

        with self._history() as history:
            return unpack(history, snapshot, select_apps(several(tools)), absolute(folder), dry_run=dry_run)

    def doctor(
        self, *, tools: Iterable[str] = (), kinds: Iterable[str] = (), chats: Iterable[str] = ()
    ) -> list[Finding]:
        """The chats that are hidden or in danger. It only reads, and needs no repository."""
        from backup_tool.engine.doctor.diagnosis import diagnose
        from backup_tool.engine.doctor.treatment import Choice

        choice = Choice(several(tools), several(kinds), self._ids(chats))
        with self._history(required=False) as history:
            return choice.among(diagnose(history, choice.apps))

    def fix(
        self,
        *,
        tools: Iterable[str] = (),
        kinds: Iterable[str] = (),
        chats: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = always,
    ) -> Treatment:
        """Take a snapshot and fix what `doctor` finds. `confirm` sees each step's plan before any write."""
        from backup_tool.engine.doctor.treatment import Choice, treat
        from backup_tool.engine.write.plan import Approval

        choice = Choice(several(tools), several(kinds), self._ids(chats))
        return treat(self._context, choice, Approval(dry_run, wait, confirm))

    def relink(
        self,
        old: PathLike,
        new: PathLike,
        *,
        tools: Iterable[str] = (),
        dry_run: bool = False,
        wait: bool = False,
        confirm: Confirm = always,
    ) -> Plan:
        """Make the apps show the chats of a project that has moved at its new path."""
        from backup_tool.engine.restore.relink import relink
        from backup_tool.engine.write.plan import Approval

        approval = Approval(dry_run, wait, confirm)
        return relink(self._context, os.fspath(old), os.fspath(new), select_apps(several(tools)), approval)

    def undo(self, *, dry_run: bool = False, wait: bool = False, confirm: Confirm = always) -> Plan:
        """Take back the last restore, fix or relink, except where that would destroy newer work."""
        from backup_tool.engine.history.history import History
        from backup_tool.engine.write.plan import Approval
        from backup_tool.engine.write.undo import undo

        with self._context.repository(Access.READ if dry_run else Access.WRITE) as repository:
            return undo(History(self._context, repository), Approval(dry_run, wait, confirm))
