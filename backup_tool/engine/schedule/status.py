"""`status`: tells whether the backups can be relied on, and what they do not cover."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.doctor.diagnosis import cheap_findings
from backup_tool.engine.history.diff import ChatChange, find_lost
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.offsite.erasures import still_to_erase
from backup_tool.engine.offsite.link import Backlog, backlog
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.schedule.hooks import apps_with_hooks
from backup_tool.engine.schedule.install import require_that_it_starts
from backup_tool.engine.schedule.run import LOG
from backup_tool.engine.schedule.schedule import NO_SCHEDULER, Schedule
from backup_tool.engine.schedule.troubles import STALE_AFTER, Trouble, troubles, uses_this_repository
from backup_tool.engine.sync.standing import Standing, standing
from backup_tool.engine.views.live import scan
from backup_tool.engine.views.not_understood import (
    NotUnderstood,
    describe_too_large,
)
from backup_tool.engine.views.stored import SnapshotTables, store_of
from backup_tool.errors import NoRepository, RepositoryDamaged, ScheduleFailed, explained
from backup_tool.model.chat import Chat
from backup_tool.model.findings import UNKNOWN_FOLDER, Finding
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system.disks import size_of_tree
from backup_tool.system.jsontext import Json
from backup_tool.system.schedulers import SCHEDULERS
from backup_tool.system.times import DAY_MS, to_iso

GROWTH_DAYS = 30


@dataclass(frozen=True)
class Gap:
    """Data of which `status` cannot say that its chats are safe, although nothing has failed."""

    kind: Literal["not-understood", "no-snapshot", "erased-in-use", "no-trigger", "not-checked"]
    tool: str
    message: str
    stores: tuple[NotUnderstood, ...] = ()

    def to_json(self) -> Json:
        return vars(self) | {"stores": [store.to_json() for store in self.stores]}


@dataclass(frozen=True)
class ScheduleStatus:
    """The installed schedule, if any, with its next run or what keeps it from running."""

    schedule: Schedule | None
    next_run: int | None = None
    problems: list[Trouble] = field(default_factory=list)

    def to_json(self) -> Json:
        fields = {"installed": self.schedule is not None, "next_run": to_iso(self.next_run)}
        return fields | (self.schedule.to_json() if self.schedule else {})


@dataclass(frozen=True)
class Status:
    """All that `status` reports about this machine's backups."""

    repo: Path
    log: Path
    record: RunRecord
    schedule: ScheduleStatus
    problems: list[Trouble] = field(default_factory=list)
    snapshots: list[Manifest] = field(default_factory=list)
    elsewhere: int = 0
    """How many more snapshots the repository has, of other hosts or imported."""
    size: int | None = None
    """None if the repository is out of reach."""
    growth: int = 0
    """What the snapshots of the last `GROWTH_DAYS` added, as far as they are still there."""
    lost: int = 0
    recoverable: int = 0
    off_site: Backlog | None = None
    sync: Standing | None = None
    gaps: list[Gap] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """What the cheap checks of `doctor` find, beyond the lost chats. They leave `ok` true."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        return _verdict(self)

    def to_json(self) -> Json:
        record = self.record
        alert = {"time": to_iso(record.alerted), "message": record.last_alert}
        return {
            "ok": self.ok,
            "last_success": to_iso(max(record.successes.values(), default=0) or None),
            "problems": [vars(problem) for problem in self.problems],
            "gaps": [gap.to_json() for gap in self.gaps],
            "findings": [finding.to_json() for finding in self.findings],
            "tools": {
                tool: {"last_success": to_iso(time or None)} for tool, time in record.successes.items()
            },
            "schedule": self.schedule.to_json(),
            "repository": {"path": str(self.repo), "bytes": self.size, "growth_bytes": self.growth},
            "off_site": self.off_site.to_json() if self.off_site else None,
            "sync": self.sync.to_json() if self.sync else None,
            "last_verification": to_iso(record.verified),
            "last_prune": to_iso(record.pruned),
            "last_alert": alert if record.last_alert else None,
            "lost": self.lost,
            "recoverable": self.recoverable,
            "history": [{"created": to_iso(time), "chats": chats} for time, chats in self.chats_over_time()],
            "log": str(self.log),
        }

    def chats_over_time(self) -> Iterator[tuple[int, int]]:
        """Yield each snapshot's time and number of chats. A tool that it left out counts as it last stood."""
        counts: dict[str, int] = {}
        for manifest in self.snapshots:
            counts |= {tool: manifest.chats.get(tool, 0) for tool, t in manifest.tools.items() if t.catalogue}
            yield manifest.created, sum(counts.values())


@dataclass(frozen=True)
class NextStep:
    """A chatbak command to suggest, and what it does."""

    command: tuple[str, ...]
    purpose: str


@dataclass(frozen=True)
class Glance:
    """The state of the backups in short, for the greeting and the browser's first page."""

    problems: tuple[str, ...] = ()
    snapshots: int = 0
    last_snapshot: int | None = None
    lost: int = 0
    scheduled: bool = False
    elsewhere: int = 0
    """How many snapshots are of other hosts, or imported."""
    gaps: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    last_saved: int | None = None
    """The time of the last snapshot, full or quick."""

    @property
    def ok(self) -> bool:
        return bool(self.snapshots) and not self.problems

    @property
    def verdict(self) -> str:
        if self.problems or self.snapshots:
            return _verdict(self)
        return "This computer has no snapshot yet." if self.elsewhere else "Nothing is backed up yet."

    @property
    def next_step(self) -> NextStep:
        if self.lost:
            return NextStep(("restore",), "shows a plan to bring back what is lost, and asks first")
        if self.problems:
            return NextStep(("status",), "tells more")
        if mendable := [
            f for f in self.findings if f.repair or (f.command and UNKNOWN_FOLDER not in f.command)
        ]:
            return NextStep(tuple(mendable[0].next_command), "shows a plan to mend that, and asks first")
        if not self.snapshots and self.elsewhere:
            return NextStep(
                ("restore",), "shows a plan to bring the other snapshots' chats here, and asks first"
            )
        if not (self.snapshots and self.scheduled):
            return NextStep(("setup",), "protects every chat on this computer from now on")
        return NextStep(("browse",), "lets you read and search your chats")

    def to_json(self) -> Json:
        return vars(self) | {
            "last_snapshot": to_iso(self.last_snapshot),
            "last_saved": to_iso(self.last_saved),
            "findings": [finding.to_json() for finding in self.findings],
            "ok": self.ok,
            "verdict": self.verdict,
            "next_step": asdict(self.next_step),
            "apps": [
                {"tool": app.name, "title": app.title}
                for app in APPS.values()
                if not app.allow_list.takes_any_file
            ],
        }


def status(context: Context) -> Status:
    schedule = schedule_status(context)
    is_scheduled = uses_this_repository(schedule.schedule, context)
    result = Status(context.repo_path, context.run_folder / LOG, RunRecord.load(context), schedule)
    if is_scheduled and not Repository.exists(context.repo_path):
        problems = [Trouble("failing", f"{context.repo_path} is not there. Is its drive connected?")]
    else:
        with context.repository(Access.READ) as repository:
            history = History(context, repository)
            result = _with_snapshots(result, history)
            result = _with_chats_on_disk(result, history)
            result = _with_off_site(result, history)
            problems = result.problems + [Trouble("failing", t) for t in still_to_erase(context, repository)]
        if not result.snapshots:
            problems.append(Trouble("stale", "This machine has no snapshot yet. Run `chatbak setup`."))
    problems += troubles(context, result.record)
    if is_scheduled:
        problems += schedule.problems
        result = replace(
            result, gaps=[*result.gaps, *_apps_without_a_trigger(context, schedule, result.record)]
        )
    return replace(result, problems=list(dict.fromkeys(problems)))


def glance(context: Context) -> Glance:
    """Sum up `status` in a few facts. This needs no repository."""
    was_there = any(RunRecord.load(context).successes.values())
    try:
        found = status(context)
    except NoRepository:
        return Glance((f"{context.repo_path} is not there. Is its drive connected?",) if was_there else ())
    if not found.snapshots and not was_there and all(problem.kind == "stale" for problem in found.problems):
        return Glance(elsewhere=found.elsewhere)  # a pull, an import or a tag made the repository
    schedule = found.schedule.schedule
    last = found.snapshots[-1].created if found.snapshots else None
    return Glance(
        problems=tuple(problem.message for problem in found.problems),
        snapshots=len(found.snapshots),
        last_snapshot=last,
        last_saved=last and max(last, found.record.last_quick or 0),
        lost=found.lost,
        scheduled=schedule is not None and schedule.repo == str(found.repo),
        elsewhere=found.elsewhere,
        gaps=tuple(gap.message for gap in found.gaps),
        findings=tuple(found.findings),
    )


def schedule_status(context: Context) -> ScheduleStatus:
    schedule, record = None, RunRecord.load(context)
    try:
        if (schedule := Schedule.load(context.schedule_path)) is None:
            return ScheduleStatus(None)
        job, scheduler = schedule.job(context.schedule_path), SCHEDULERS[schedule.scheduler]
        require_that_it_starts(job.command)
        if not scheduler.has_job():
            message = f"{schedule.scheduler} does not have the job."
            raise ScheduleFailed(message, "Run `chatbak setup`.")
        scheduler.require_not_denied(job, record.last_round or 0)
    except ScheduleFailed as error:
        return ScheduleStatus(schedule, problems=[Trouble.of(error)])
    if schedule.scheduler == NO_SCHEDULER:
        return ScheduleStatus(schedule)
    last = record.last_success(context)
    return ScheduleStatus(schedule, schedule.timing.next_run(last, context.machine.now_ms()))


def _verdict(state: Status | Glance) -> str:
    if state.problems:
        return "Backups need attention."
    if state.lost or state.findings:
        return "Backups work, but some chats need attention."
    return "Backups work, but do not cover everything." if state.gaps else "Backups are in order."


def _with_snapshots(result: Status, history: History) -> Status:
    repository, since = history.repository, history.context.machine.now_ms() - GROWTH_DAYS * DAY_MS
    snapshots = [manifest for manifest in history.own if not (manifest.is_imported or manifest.is_quick)]
    record = replace(result.record, successes={}).with_snapshots(snapshots)  # the repository knows better
    broken_packs = (f"{path} is damaged." for path in repository.reader.frames.broken_packs)
    damage = (*repository.damaged_documents.values(), *broken_packs)
    return replace(
        result,
        record=record,
        problems=[Trouble("damaged", f"{message} See `chatbak verify`.") for message in damage],
        snapshots=snapshots,
        elsewhere=sum(not manifest.is_partial for manifest in repository.manifests) - len(snapshots),
        size=size_of_tree(repository.path),
        growth=sum(manifest.stored_bytes for manifest in snapshots if manifest.created > since),
    )


def _with_chats_on_disk(result: Status, history: History) -> Status:
    """Add what is lost, what no reader understands, what is not collected, and what is only elsewhere."""
    problems, gaps, home = list(result.problems), list[Gap](), history.context.machine.home
    tools = [tool for tool in APPS if tool in history.tools]
    on_disk = None
    if tools and not history.is_guest:
        survey = Survey(history, select_apps(tools), mention_not_understood=False)
        on_disk = survey.inventory
        losses = find_lost(history.good_copies(history.manifests, tools), survey.inventory)
        result = replace(result, lost=len(losses), recoverable=_recoverable(history.repository, losses))
        try:
            result = replace(result, findings=cheap_findings(history, survey))
        except Exception as error:  # it must neither hide the rest nor pass for a clean result
            message = (
                f"The checks for hidden chats did not finish. {explained(error, may_quote=False).message}"
            )
            gaps += (Gap("not-checked", tool, message) for tool in tools)
        for tool in survey.trees:
            gaps += _erased_but_in_use(survey, tool)
            if unseen := survey.describe_unseen(tool):
                gaps.append(Gap("not-checked", tool, unseen))
            too_large = describe_too_large(tool, home, survey.unknown_stores(tool))
            problems += (Trouble("failing", message) for message in too_large)
            if unread := survey.find_not_understood(APPS[tool]):
                stores, message = unread
                gaps.append(Gap("not-understood", tool, message, tuple(stores)))
    if result.snapshots:
        gaps += _apps_without_a_snapshot(history)
    with suppress(RepositoryDamaged):  # which is reported as such
        result = replace(result, sync=standing(history, on_disk))
    return replace(result, problems=problems, gaps=gaps)


def _with_off_site(result: Status, history: History) -> Status:
    context, problems = history.context, list(result.problems)
    try:
        copy = backlog(context, history.repository)
    except RepositoryDamaged as error:
        return replace(result, problems=[*problems, Trouble.of(error)])
    if copy is None:
        return result
    if copy.damaged:
        message = f"Files at {copy.destination} are damaged or missing. Run `chatbak push`."
        problems.append(Trouble("damaged", message))
    age = context.machine.now_ms() - copy.since if copy.since else 0
    if context.config.pushes_on_schedule and age > STALE_AFTER[None]:
        message = f"{copy.destination} is {age // DAY_MS} days behind. Run `chatbak push`."
        problems.append(Trouble("stale", message))
    return replace(result, problems=problems, off_site=copy)


def _erased_but_in_use(survey: Survey, tool: str) -> Iterator[Gap]:
    """Yield the erased chats that have had a message since, which no snapshot will hold."""
    exclusions, chats = survey.withheld.exclusions, survey.all_chats.get(tool, [])
    erased = exclusions.found | {key: each.created for each in exclusions.erasures for key in each.chats}
    moved_out = survey.withheld.moved_out_in(tool, chats)
    for chat in chats:
        if chat.key in erased and chat.id not in moved_out and (chat.updated or 0) > erased[chat.key]:
            message = f"{chat.key} was erased, but is still in use. It is not backed up, so start a new chat."
            yield Gap("erased-in-use", tool, message)


def _apps_without_a_snapshot(history: History) -> Iterator[Gap]:
    """Yield the apps that have files to collect, and that the configuration does not leave out."""
    context, saved = history.context, history.tools if history.own else []
    for app in select_apps(context.config.tools):
        if app.name not in saved and any(tree.files or tree.too_large for tree in scan(context, app, {})):
            yield Gap("no-snapshot", app.name, f"{app.title} has no snapshot yet. Run `chatbak snapshot`.")


def _apps_without_a_trigger(context: Context, status: ScheduleStatus, record: RunRecord) -> Iterator[Gap]:
    """Yield the apps whose chats start no snapshot, as neither a scheduler runs nor a hook of theirs."""
    if status.schedule is None or SCHEDULERS[name := status.schedule.scheduler].is_running(context.machine):
        return
    cause = "With no scheduler" if name == NO_SCHEDULER else f"As {name} was not seen running"
    hooked = list(apps_with_hooks(context))
    for app in select_apps(context.config.tools):
        if app.name in record.successes and app not in hooked:
            message = f"{cause}, {app.title}'s chats wait for a hook or `chatbak snapshot`."
            yield Gap("no-trigger", app.name, message)


def _recoverable(repository: Repository, losses: list[ChatChange]) -> int:
    """Count the losses with a copy whose data is there, as far as is known without reading it."""
    count, tables = 0, SnapshotTables(repository)
    by_file_list: dict[object, tuple[Manifest, list[Chat]]] = {}
    for loss in losses:
        if loss.snapshot:
            file_list = loss.chat.tool, loss.snapshot.tools[loss.chat.tool].files
            by_file_list.setdefault(file_list, (loss.snapshot, []))[1].append(loss.chat)
    for manifest, own in by_file_list.values():
        with suppress(RepositoryDamaged):
            stores = {chat.store for chat in own}
            entries = (entry for entry in tables.files(manifest, own[0].tool) if store_of(entry) in stores)
            intact = {store_of(entry) for entry in entries if repository.reader.has(entry.blob)}
            count += sum(chat.store in intact and not chat.store_corrupt for chat in own)
    return count
