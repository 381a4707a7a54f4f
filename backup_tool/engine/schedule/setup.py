"""`setup`: does all that protection needs, and proves it. The plan is a dry run of the same steps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup.snapshot import SnapshotOptions, SnapshotResult, take_snapshot
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.history import History
from backup_tool.engine.offsite.link import remembered_address
from backup_tool.engine.offsite.push import PushOptions, push
from backup_tool.engine.run_record import note_push, note_snapshot
from backup_tool.engine.schedule import age_limits, hooks
from backup_tool.engine.schedule.install import Installation, install_or_keep
from backup_tool.engine.schedule.schedule import NO_SCHEDULER
from backup_tool.engine.views.stored import stored_view
from backup_tool.errors import NoSources, RepositoryDamaged, explained
from backup_tool.repo.lock import Access
from backup_tool.system.disks import human_size
from backup_tool.system.jsontext import Json
from backup_tool.system.plaintext import count, in_words
from backup_tool.system.schedulers import SCHEDULERS

State = Literal["planned", "done", "partial", "skipped", "failed"]


@dataclass(frozen=True)
class Step:
    """One part of `setup`, and how it went."""

    step: str
    state: State
    detail: str


@dataclass
class Setup:
    """What `setup` did, or would do."""

    steps: list[Step] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    applied: bool = False
    protected: str = ""
    """One sentence on what is protected. It rests only on the steps that succeeded."""
    recovery_key: str | None = None

    @property
    def partial(self) -> bool:
        return any(step.state in ("partial", "failed") for step in self.steps)

    def to_json(self) -> Json:
        return vars(self) | {"steps": [vars(step) for step in self.steps]}


def set_up(
    context: Context,
    off_site: PushOptions,
    show_key: Callable[[str], None],
    confirm: Callable[[Setup], bool],
    *,
    dry_run: bool,
) -> Setup:
    plan = _Steps(context, off_site, show_key, dry_run=True).run()
    if dry_run or not confirm(plan):
        return plan
    return _Steps(context, off_site, show_key, dry_run=False).run()


class _Steps:
    """The steps, in order. Each returns its state and a description, and notes what it has checked."""

    def __init__(
        self, context: Context, off_site: PushOptions, show_key: Callable[[str], None], *, dry_run: bool
    ) -> None:
        self._context, self._off_site, self._show_key, self._dry_run = context, off_site, show_key, dry_run
        self._result = Setup(applied=not dry_run)
        self._taken = SnapshotResult()
        self._installed: Installation | None = None
        self._saved = "No chat was saved"
        self._later = "no schedule was installed"
        self._copy = "no off-site copy was made"

    def run(self) -> Setup:
        steps = {"snapshot": self._snapshot, "schedule": self._schedule, "hooks": self._hooks}
        steps |= {"cleanup": self._cleanup, "push": self._push, "proof": self._proof}
        for name, step in steps.items():
            try:
                state, detail = step()
            except Exception as error:  # whatever stops one step, the others still protect
                failure = explained(error)
                state, detail = "failed", failure.message_and_hint
            if self._dry_run and state in ("done", "partial"):
                state = "planned"
            self._result.steps.append(Step(name, state, detail))
        self._result.warnings = list(dict.fromkeys(self._result.warnings))
        if not self._dry_run:
            self._result.protected = f"{self._saved}; {self._later}; {self._copy}."
            if short := [step.step for step in self._result.steps if step.state in ("partial", "failed")]:
                self._result.protected = f"Done in part: see {in_words(short)}. {self._result.protected}"
        return self._result

    def _snapshot(self) -> tuple[State, str]:
        context = self._context
        options = SnapshotOptions(select_apps(context.config.tools), if_open="live")
        try:
            self._taken = taken = take_snapshot(context, options, dry_run=self._dry_run)
        except NoSources as error:
            return "skipped", error.message_and_hint
        self._result.warnings += taken.warnings
        apps = in_words([APPS[tool].title for tool in taken.tools])
        if taken.manifest is None:
            return "done", f"{apps}: about {human_size(taken.estimated_bytes)} to {context.repo_path}"
        note_snapshot(context, taken.manifest)
        if lost := sum(change.verdict.is_loss for change in taken.changes):
            loss = f"{count(lost, 'chat')} lost since the last snapshot. See `chatbak lost`."
            self._result.warnings.append(loss)
        self._saved = "A snapshot was taken, but no chat was read back from it"
        detail = f"{apps}: {human_size(taken.manifest.stored_bytes)} to {context.repo_path}"
        return ("partial" if taken.partial else "done"), detail

    def _schedule(self) -> tuple[State, str]:
        self._installed, failure = install_or_keep(self._context, dry_run=self._dry_run)
        schedule = self._installed.schedule
        assert schedule
        if failure:
            return "failed", failure.message_and_hint
        if schedule.scheduler == NO_SCHEDULER:
            return ("skipped" if schedule.hooks else "failed"), (
                "No scheduler is available, so only hooks start snapshots. They miss apps that have none, "
                "a turn that ends in a crash, and a loss while no chat is in use."
            )
        is_running = SCHEDULERS[schedule.scheduler].is_running(self._context.machine)
        doubt = "" if is_running else f", but {schedule.scheduler} was not seen running"
        self._later = f"{schedule.scheduler} is set to save {schedule.timing}{doubt}"
        return "done", f"By {schedule.scheduler}: {schedule.timing}{doubt}."

    def _hooks(self) -> tuple[State, str]:
        if self._installed is None or (schedule := self._installed.schedule) is None:
            return "skipped", "They need the schedule."
        self._result.warnings += (warnings := self._installed.warnings)
        if not (apps := hooks.apps_of(self._context, schedule.hooks)):
            return ("failed", "None can be added.") if warnings else ("skipped", "No app here has hooks.")
        names = in_words([app.title for app in apps])
        if schedule.scheduler == NO_SCHEDULER:
            self._later = f"new chats are saved only when a hook of {names} fires"
        return ("partial" if warnings else "done"), f"After each turn in {names}: {', '.join(schedule.hooks)}"

    def _cleanup(self) -> tuple[State, str]:
        limits, lifted = list(age_limits.in_force(self._context)), []
        for app, root, days in limits:
            if age_limits.lift(self._context, app, root, self._result.warnings, dry_run=self._dry_run):
                lifted.append(f"{app.title} (after {count(days, 'day')}, in {root.path})")
        if not lifted:
            return (
                ("failed", "Old chats may still be deleted.")
                if limits
                else ("skipped", "There is no age limit to lift.")
            )
        detail = f"No more deleting of old chats by {in_words(lifted)}."
        return ("done" if len(lifted) == len(limits) else "partial"), detail

    def _push(self) -> tuple[State, str]:
        if self._off_site.address is None:
            if known := remembered_address(self._context):
                self._copy = "the off-site copy was not checked"
                return "skipped", f"`chatbak push` brings {known} up to date."
            return "skipped", "`chatbak setup --push DEST` adds a copy that outlives this disk."
        if self._dry_run:
            return "done", f"An encrypted copy to {self._off_site.address}"
        pushed = push(self._context, self._off_site, self._show_key)
        note_push(self._context)
        self._result.recovery_key, self._copy = pushed.recovery_key, f"a copy is at {pushed.destination}"
        return "done", f"An encrypted copy to {pushed.destination}"

    def _proof(self) -> tuple[State, str]:
        """Read each app's newest chat from the stored data, and compare it with the snapshot's list."""
        if self._dry_run and self._taken.tools:
            return "done", "Read each app's newest chat back from the repository."
        if (manifest := self._taken.manifest) is None:
            return "skipped", "There is no snapshot to read."
        with self._context.repository(Access.READ) as repository:
            chats = History(self._context, repository).inventory(manifest, manifest.tools).chats.values()
            readable = (chat for chat in chats if chat.prompts and not (chat.remnant or chat.parent))
            newest = {chat.tool: chat for chat in sorted(readable, key=lambda chat: chat.updated or 0)}
            for tool, chat in newest.items():
                messages = APPS[tool].reader.messages(stored_view(repository, manifest, tool), chat)
                if (read := sum(1 for _ in messages)) < chat.messages:
                    problem = f"Only {read:,} of the {chat.messages:,} messages of {chat.key} read back."
                    raise RepositoryDamaged(problem)
        if not newest:
            return "skipped", "The snapshot has no chat that chatbak can read."
        saved = count(sum(manifest.chats.get(tool, 0) for tool in newest), "chat")
        apps = in_words([app.title for app in select_apps(newest)])
        self._saved = f"Saved {saved} of {apps}, and read {len(newest)} back"
        last = max(newest.values(), key=lambda chat: chat.updated or 0)
        others = ", and the newest chat of each other app" if len(newest) > 1 else ""
        return "done", f"Read back “{last.title or last.id}” ({count(last.messages, 'message')}){others}."
