"""One run of a command that changes the apps' data, from its first plan to its last write."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Self

from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.journal import ChangeRecord, Journal, SwapRecord, last_journal
from backup_tool.engine.write.apply import Planner, approve, make_changes, require_ready
from backup_tool.engine.write.database_writes import remove_staged
from backup_tool.engine.write.journal import write_journal
from backup_tool.engine.write.plan import Approval, Plan, safe_path
from backup_tool.engine.write.set_aside import Tag, aside_path, is_half_swapped
from backup_tool.errors import ChatbakError, RepositoryDamaged, TargetChanged
from backup_tool.model.changes import Change, PutDatabase
from backup_tool.model.chat import ChatKey
from backup_tool.repo.lock import Access
from backup_tool.repo.repository import Repository


class Steps:
    """Each step is shown, confirmed and journalled by itself, and one `undo` takes back all of them.

    The command counts as interrupted until the `with` block ends well. A run that follows an
    interrupted one of the same command goes on with its steps.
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
        self._made: list[Change] = []
        self._stack = ExitStack()

    @classmethod
    @contextmanager
    def opening(cls, context: Context, command: str, approval: Approval) -> Iterator[Self]:
        """For a command that also works where there is no repository yet."""
        access, exists = (
            Access.READ if approval.dry_run else Access.WRITE,
            Repository.exists(context.repo_path),
        )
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
        """Plan a step, and make it if it is approved. `prepare` comes just before its first write."""
        plan, survey, go_ahead = approve(self.history, planner, self._approval)
        if go_ahead:
            self.require_repository()
            prepare(plan)
            self._apply(plan, survey)
        elif plan.changes and self.total.applied:
            self.total.incomplete = True
            return plan
        self.total.merge(plan)
        return plan

    def require_repository(self) -> None:
        if not self.history.has_repository:
            context = self.history.context
            repository = self._stack.enter_context(context.repository(Access.WRITE, create=True))
            self.history = History(context, repository)

    def _apply(self, plan: Plan, survey: Survey) -> None:
        history, first, made_before = self.history, plan.changes[0], len(self._made)
        require_ready(history, survey, plan)
        resumed = self._interrupted if self._interrupted and not self._interrupted.is_half_undone else None
        after = self._journals[-1] if self._journals else resumed
        with history.context.progress.stage("Saving what will be replaced"):
            journal = write_journal(history, survey, plan, self.safety_snapshot, after)
        self._journals.append(journal)
        try:
            make_changes(history, survey, plan, Tag.of(journal), self._made)
        except ChatbakError:
            if len(self._made) == made_before and survey.tree_of(first.root).is_as_scanned(first.path):
                with suppress(ChatbakError):  # nothing was changed, so there is nothing to take back
                    journal.mark(history.repository, "undone")
            else:
                self._made.append(first)
            raise
        replaced = (change for change in plan.changes if isinstance(change, PutDatabase) and change.exists)
        plan.notes += (
            f"The earlier database is kept as {aside_path(c.target, journal.id)}." for c in replaced
        )

    def _settle_interrupted(self) -> None:
        """Clear away what the last command left half built, and refuse to build on a half-made swap."""
        history = self.history
        journal = history.has_repository and last_journal(history.repository, history.context.machine.host_id)
        if not journal or not journal.was_interrupted:
            return
        try:
            targets = list(_targets(history, journal))
        except RepositoryDamaged:  # which must not stand between a user and a restore
            history.context.progress.notice(
                f"The journal of the interrupted {journal.command} is damaged, so that cannot be undone."
            )
            return
        for step, target in targets:
            if is_half_swapped(target, journal.id, stays_empty=isinstance(step, SwapRecord) and step.removes):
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
        if self._interrupted and not (self.total.changes or self._approval.dry_run):  # nothing was left to do
            self._interrupted.mark(
                self.history.repository, "undone" if self._interrupted.is_half_undone else "done"
            )


def _targets(history: History, journal: Journal) -> Iterator[tuple[ChangeRecord, Path]]:
    roots = {(root.tool, root.key): root for app in select_apps() for root in history.context.roots(app)}
    for step in journal.changes(history.repository.reader):
        if root := roots.get((step.tool, step.root)):
            yield step, safe_path(root.path, step.path)
