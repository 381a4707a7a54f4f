"""Runs a command that changes the apps' data, from its first plan to its last write."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from backup_tool.engine.backup.snapshot import SnapshotOptions, snapshot_under_lock
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import ChangeRecord, Journal, SwapRecord, last_journal
from backup_tool.engine.write.apply import Planner, approve, make_changes, require_ready
from backup_tool.engine.write.database_writes import remove_staged
from backup_tool.engine.write.journal import write_journal
from backup_tool.engine.write.plan import Approval, Plan, safe_path
from backup_tool.engine.write.set_aside import Tag, aside_path, is_half_swapped
from backup_tool.errors import ChatbakError, NoSources, RepositoryDamaged, TargetChanged
from backup_tool.model.app import App
from backup_tool.model.changes import Change, GraftRows, PutDatabase
from backup_tool.model.chat import ChatKey
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository


class Steps:
    """Applies the plans of one command. Each plan is a step, which is confirmed and journalled by itself.

    One `undo` takes back all of the steps. The command counts as interrupted until the `with` block ends
    well. A run that follows an interrupted one of the same command adds its steps to that one's.
    """

    def __init__(self, history: History, command: str, approval: Approval) -> None:
        self.history, self._approval = history, approval
        self.total = Plan(command)
        """All the steps so far, as one plan."""
        self.safety_snapshot: str | None = None
        self.unfinished: set[ChatKey] = set()
        """The chats that the interrupted run of this command was writing."""
        self._journals: list[Journal] = []
        self._interrupted: Journal | None = None
        self._finishes_interrupted = True
        self._made: list[Change] = []
        self._agreed: Callable[[Plan], bool] = lambda _plan: False
        self._stack = ExitStack()

    @classmethod
    @contextmanager
    def opening(cls, context: Context, command: str, approval: Approval) -> Iterator[Self]:
        """Open the repository if there is one. Otherwise it is created just before the first write."""
        access = Access.READ if approval.dry_run else Access.WRITE
        exists = Repository.exists(context.repo_path)
        with (
            context.repository(access) if exists else nullcontext() as repository,
            cls(History(context, repository), command, approval) as steps,
        ):
            yield steps

    def __enter__(self) -> Self:
        self._settle_interrupted()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        with self._stack:
            if error is None:
                self._finish()
            elif isinstance(error, ChatbakError) and self._made:
                error.hint += (
                    " Some changes were made: run this again to finish, or `chatbak undo` to take them back."
                )

    def take(self, planner: Planner, prepare: Callable[[Plan], None] = lambda _plan: None) -> Plan:
        """Plan a step, and make it if it is approved. `prepare` is called just before its first write."""
        approval = replace(self._approval, confirm=lambda p: self._agreed(p) or self._approval.confirm(p))
        if self.total.applied:
            approval = replace(approval, may_start_over=False)
        plan, survey, go_ahead = approve(self.history, planner, approval)
        if go_ahead:
            self._require_repository()
            prepare(plan)
            self._apply(plan, survey)
        elif plan.changes and self.total.applied:  # the user has declined a later step
            self.total.leave_undone()
            return plan
        self.total.merge(plan)
        return plan

    def count_as_agreed(self, was_announced: Callable[[Plan], bool]) -> None:
        """Take a later step without asking, if it does only what a confirmed plan has announced."""
        self._agreed = was_announced

    def take_safety_snapshot(
        self, apps: Sequence[App], reason: str, overwritten: Sequence[ChatKey] = ()
    ) -> Manifest | None:
        """Save the apps' data as it is, unless all of it is gone. The journals keep it from being pruned."""
        self._require_repository()
        options = SnapshotOptions(apps, if_open="live", reason=reason, overwritten=overwritten)
        try:
            snapshot = snapshot_under_lock(self.history, options)
        except NoSources:
            return None
        self.safety_snapshot = snapshot.id
        return snapshot

    def leave_interrupted(self, chats: int) -> None:
        """Note that this run passes over some of the `unfinished` chats, and so does not finish that run."""
        self._finishes_interrupted = False
        self.total.notes.append(
            f"An interrupted {self.total.command} was writing other chats ({chats}). Run it again as it was."
        )

    def reload_history(self) -> None:
        """Make the next plan see the snapshots that were taken since the command began."""
        self.history = History(self.history.context, self.history.repository)

    def _require_repository(self) -> None:
        if not self.history.has_repository:
            context = self.history.context
            repository = self._stack.enter_context(context.repository(Access.WRITE, create=True))
            self.history = History(context, repository)

    def _apply(self, plan: Plan, survey: Survey) -> None:
        history, first, made_before = self.history, plan.changes[0], len(self._made)
        require_ready(history, survey, plan)
        with history.context.progress.stage("Saving what will be replaced"):
            journal = write_journal(history, survey, plan, self.safety_snapshot, self._previous_journal())
        self._journals.append(journal)
        try:
            make_changes(history, survey, plan, Tag.of(journal), self._made)
        except ChatbakError:
            if len(self._made) == made_before and survey.tree_of(first.root).is_as_scanned(first.path):
                with suppress(ChatbakError):  # nothing was changed, so there is nothing to take back
                    journal.mark(history.repository, "undone")
            else:
                self._made.append(first)  # it may be half made
            raise
        for change in plan.changes:
            if isinstance(change, PutDatabase | GraftRows) and change.exists:
                plan.notes.append(f"The earlier database is kept as {aside_path(change.target, journal.id)}.")

    def _previous_journal(self) -> Journal | None:
        if self._journals:
            return self._journals[-1]
        return self._interrupted if self._interrupted and not self._interrupted.is_half_undone else None

    def _settle_interrupted(self) -> None:
        """Clear away what the last command left half built, and refuse to build on a half-made swap."""
        history = self.history
        if not history.has_repository:
            return
        journal = last_journal(history.repository, history.context.machine.host_id)
        if journal is None or not journal.was_interrupted:
            return
        try:
            targets = list(_targets(history, journal))
        except RepositoryDamaged:  # which must not stand between a user and a restore
            history.context.progress.notice(
                f"The journal of the interrupted {journal.command} is damaged, so that cannot be undone."
            )
            return
        for record, target in targets:
            stays_empty = isinstance(record, SwapRecord) and record.removes
            if is_half_swapped(target, journal.id, stays_empty=stays_empty):
                raise TargetChanged(
                    f"A change was interrupted while {target} was being replaced.",
                    "Run `chatbak undo` first.",
                )
            if not self._approval.dry_run:
                remove_staged(target)
        if journal.command == self.total.command:
            self._interrupted = journal
            with suppress(RepositoryDamaged):
                self.unfinished.update(journal.chats(history.repository.reader))

    def _finish(self) -> None:
        for journal in self._journals:
            journal.mark(self.history.repository, "done")
        interrupted, was_nothing_left = self._interrupted, not (self.total.changes or self._approval.dry_run)
        if interrupted and was_nothing_left and self._finishes_interrupted:
            interrupted.mark(self.history.repository, "undone" if interrupted.is_half_undone else "done")


def _targets(history: History, journal: Journal) -> Iterator[tuple[ChangeRecord, Path]]:
    roots = {(root.tool, root.key): root for app in select_apps() for root in history.context.roots(app)}
    for record in journal.changes(history.repository.reader):
        if root := roots.get((record.tool, record.root)):
            yield record, safe_path(root.path, record.path)
