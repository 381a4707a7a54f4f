"""Checking the repository, and keeping it small."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING

from backup_tool.api.arguments import always, chat_filter
from backup_tool.api.base import Base
from backup_tool.config import Policy
from backup_tool.engine.schedule.record import note_prune, note_verification
from backup_tool.errors import BadUsage
from backup_tool.library.where import several
from backup_tool.repo.lock import Access

if TYPE_CHECKING:
    from backup_tool.engine.erase.command import Erased
    from backup_tool.engine.history.dismiss import Dismissal
    from backup_tool.engine.retention.prune import Pruning
    from backup_tool.engine.verify.verify import Verification


class Upkeep(Base):
    def verify(self, *, deep: bool = False) -> Verification:
        """Check the repository's structure, and with `deep` every byte."""
        from backup_tool.engine.verify.verify import verify

        with self._context.repository(Access.READ) as repository:
            result = verify(repository, self._context.progress, deep=deep)
        note_verification(self._context, result)
        return result

    def prune(
        self, *, keep: Mapping[str, int] | None = None, dry_run: bool = False, accept_missing: bool = False
    ) -> Pruning:
        """Remove old snapshots, but no text. `keep`, as in `{"daily": 7}`, replaces the whole policy.

        `accept_missing` confirms that the documents which are absent were deleted on purpose.
        """
        from backup_tool.engine.retention.prune import prune

        if unknown := sorted(set(keep or ()) - Policy.__dataclass_fields__.keys()):
            periods = ", ".join(Policy.__dataclass_fields__)
            raise BadUsage(f"`{unknown[0]}` is not a period to keep.", f"The periods are: {periods}.")
        if keep and not any(keep.values()):
            raise BadUsage("That would keep no snapshot at all.", "Give a number above 0.")
        context = self._context
        with context.repository(Access.READ if dry_run else Access.EXCLUSIVE) as repository:
            policy = Policy(**keep) if keep else context.config.policy
            result = prune(context, repository, policy, dry_run=dry_run, accept_missing=accept_missing)
        if not dry_run:
            note_prune(context)
        return result

    def dismiss(
        self,
        chats: Iterable[str] = (),
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        before: str | None = None,
        undo: bool = False,
    ) -> Dismissal:
        """Stop reporting lost chats that were deleted on purpose, or with `undo` start again."""
        from backup_tool.engine.history.dismiss import Selection, decide

        selection = Selection(self._ids(chats), chat_filter(tools, projects), before)
        with self._history(Access.WRITE) as history:
            return decide(history, "recall" if undo else "dismiss", selection, always)

    def erase(
        self,
        chats: Iterable[str] = (),
        *,
        projects: Iterable[str] = (),
        secrets: Iterable[str] = (),
        dry_run: bool = False,
        confirm: Callable[[Erased], bool] = always,
    ) -> Erased:
        """Remove chats, projects or listed secrets from every snapshot, journal and cache, for good.

        With none of them, it finishes an erasure that was interrupted or that another machine began.
        """
        from backup_tool.engine.erase.command import Request, erase
        from backup_tool.library.library import Library
        from backup_tool.library.secrets.report import value_of

        request = Request(self._ids(chats), several(projects), several(secrets), dry_run)
        with self._history(Access.READ if dry_run else Access.EXCLUSIVE) as history:

            def read_secret(secret_id: str) -> bytes:
                with closing(Library(history)) as library:
                    return value_of(library, secret_id)

            return erase(history, request, read_secret, confirm)

    def forget(
        self,
        chats: Iterable[str] = (),
        *,
        tools: Iterable[str] = (),
        projects: Iterable[str] = (),
        before: str | None = None,
        confirm: Callable[[Dismissal], bool] = always,
    ) -> Dismissal:
        """Dismiss lost chats, and let `prune` drop their last copies."""
        from backup_tool.engine.history.dismiss import Selection, decide
        from backup_tool.library.search.search import drop_forgotten

        selection = Selection(self._ids(chats), chat_filter(tools, projects), before)
        with self._history(Access.WRITE) as history:
            result = decide(history, "forget", selection, confirm)
        if result.applied:
            with self._library() as library:
                drop_forgotten(library, [chat.key for chat in result.chats])
        return result
