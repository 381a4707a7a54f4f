"""`status`: whether the backups can be relied on."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from backup_tool.apps.registry import APPS
from backup_tool.engine.context import Context, select_apps
from backup_tool.engine.history.diff import ChatChange, find_lost
from backup_tool.engine.history.history import History
from backup_tool.engine.history.survey import Survey
from backup_tool.engine.offsite.backlog import Backlog, backlog
from backup_tool.engine.offsite.erasures import still_to_erase
from backup_tool.engine.schedule.gaps import Gap, apps_without_a_snapshot, gaps_in, verdict
from backup_tool.engine.schedule.install import require_that_it_starts
from backup_tool.engine.schedule.record import Record, read_record
from backup_tool.engine.schedule.run import LOG
from backup_tool.engine.schedule.schedule import Schedule
from backup_tool.engine.schedule.troubles import STALE_AFTER, Trouble, troubles, uses_this_repository
from backup_tool.errors import RepositoryDamaged, ScheduleFailed
from backup_tool.repo.lock import Access
from backup_tool.repo.manifest import Manifest
from backup_tool.repo.repository import Repository
from backup_tool.system.disks import size_of_tree
from backup_tool.system.jsontext import Json
from backup_tool.system.schedulers import SCHEDULERS
from backup_tool.system.times import DAY_MS, to_iso

GROWTH_DAYS = 30


@dataclass
class ScheduleStatus:
    schedule: Schedule | None
    next_run: int | None = None
    problems: list[Trouble] = field(default_factory=list)

    def to_json(self) -> Json:
        fields = {"installed": self.schedule is not None, "next_run": to_iso(self.next_run)}
        return fields | (self.schedule.to_json() if self.schedule else {})


@dataclass
class Status:
    repo: Path
    log: Path
    record: Record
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
    gaps: list[Gap] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def verdict(self) -> str:
        return verdict(has_problems=bool(self.problems), has_gaps=bool(self.gaps))

    def to_json(self) -> Json:
        record = self.record
        return {
            "ok": self.ok,
            "last_success": to_iso(max(record.successes.values(), default=0) or None),
            "problems": [vars(problem) for problem in self.problems],
            "gaps": [gap.to_json() for gap in self.gaps],
            "tools": {
                tool: {"last_success": to_iso(time or None)} for tool, time in record.successes.items()
            },
            "schedule": self.schedule.to_json(),
            "repository": {"path": str(self.repo), "bytes": self.size, "growth_bytes": self.growth},
            "off_site": self.off_site and self.off_site.to_json(),
            "last_verification": to_iso(record.verified),
            "last_prune": to_iso(record.pruned),
            "last_alert": record.last_alert
            and {"time": to_iso(record.alerted), "message": record.last_alert},
            "lost": self.lost,
            "recoverable": self.recoverable,
            "history": [{"created": to_iso(time), "chats": chats} for time, chats in self.chats_over_time()],
            "log": str(self.log),
        }

    def chats_over_time(self) -> Iterator[tuple[int, int]]:
        """A tool that a snapshot left out counts as it last stood."""
        counts: dict[str, int] = {}
        for manifest in self.snapshots:
            counts |= {tool: manifest.chats.get(tool, 0) for tool, t in manifest.tools.items() if t.catalogue}
            yield manifest.created, sum(counts.values())


def status(context: Context) -> Status:
    schedule, now = schedule_status(context), context.machine.now_ms()
    result = Status(context.repo_path, context.run_folder / LOG, read_record(context), schedule)
    is_scheduled = uses_this_repository(schedule.schedule, context)
    if is_scheduled and not Repository.exists(context.repo_path):
        result.problems.append(
            Trouble("failing", f"{context.repo_path} is not there. Is its drive connected?")
        )
    else:
        with context.repository(Access.READ) as repository:
            _add_repository(result, History(context, repository))
            _add_off_site(result, context, repository)
            result.problems += (Trouble("failing", text) for text in still_to_erase(context, repository))
        result.growth = sum(
            m.stored_bytes for m in result.snapshots if m.created > now - GROWTH_DAYS * DAY_MS
        )
        if not result.snapshots:
            result.problems.append(
                Trouble("stale", "This machine has no snapshot yet. Run `chatbak snapshot`.")
            )
    found = (
        *result.problems,
        *troubles(context, result.record),
        *(schedule.problems if is_scheduled else ()),
    )
    result.problems = list(dict.fromkeys(found))
    return result


def schedule_status(context: Context) -> ScheduleStatus:
    try:
        schedule = Schedule.load(context.schedule_path)
    except ScheduleFailed as error:
        return ScheduleStatus(None, problems=[Trouble("failing", f"{error.message} {error.hint}")])
    if schedule is None:
        return ScheduleStatus(None)
    last = read_record(context).last_success(context)
    result = ScheduleStatus(schedule, schedule.timing.next_run(last, context.machine.now_ms()))
    try:
        require_that_it_starts(schedule.job(context.schedule_path).command)
        if not SCHEDULERS[schedule.scheduler].has_job():
            raise ScheduleFailed(
                f"{schedule.scheduler} does not have the job.", "Run `chatbak schedule install`."
            )
    except ScheduleFailed as error:
        result.next_run, result.problems = None, [Trouble("failing", f"{error.message} {error.hint}")]
    return result


def _add_repository(result: Status, history: History) -> None:
    repository, manifests = history.repository, [] if history.is_guest else history.manifests
    result.snapshots = [manifest for manifest in history.own if not manifest.is_imported]
    result.elsewhere = len(repository.manifests) - len(history.partial) - len(result.snapshots)
    result.size = size_of_tree(repository.path)
    result.record.successes = {}  # the repository knows better than the record
    for manifest in result.snapshots:
        result.record.note_snapshot(manifest)
    damage = (
        *repository.damaged_documents.values(),
        *(f"{p} is damaged." for p in repository.reader.frames.broken_packs),
    )
    result.problems += (Trouble("damaged", f"{message} See `chatbak verify`.") for message in damage)
    tools = [tool for tool in APPS if any(tool in manifest.tools for manifest in manifests)]
    if tools:
        survey = Survey(history, select_apps(tools), mention_not_understood=False)
        losses = find_lost(history.good_copies(history.manifests, tools), survey.inventory)
        result.lost, result.recoverable = len(losses), _recoverable(repository, losses)
        for found in gaps_in(history, survey):
            if isinstance(found, Gap):
                result.gaps.append(found)
            else:
                result.problems.append(found)
    if result.snapshots:
        result.gaps += apps_without_a_snapshot(history)


def _add_off_site(result: Status, context: Context, repository: Repository) -> None:
    try:
        result.off_site = copy = backlog(context, repository)
    except RepositoryDamaged as error:
        result.problems.append(Trouble("failing", f"{error.message} {error.hint}"))
        return
    if copy and copy.damaged:
        message = f"Files at {copy.destination} are damaged or missing. Run `chatbak push`."
        result.problems.append(Trouble("damaged", message))
    age = context.machine.now_ms() - copy.since if copy and copy.since else 0
    if copy and context.config.pushes_on_schedule and age > STALE_AFTER[None]:
        message = f"{copy.destination} is {age // DAY_MS} days behind. Run `chatbak push`."
        result.problems.append(Trouble("stale", message))


def _recoverable(repository: Repository, losses: list[ChatChange]) -> int:
    """How many have a copy whose data is there, as far as is known without reading it."""
    count = 0
    sources = {(loss.snapshot.id, loss.chat.tool): loss.snapshot for loss in losses if loss.snapshot}
    for (_, tool), manifest in sources.items():
        try:
            intact = {
                (e.root, e.path)
                for e in repository.files(manifest.tools[tool])
                if repository.reader.has(e.blob)
            }
        except RepositoryDamaged:
            continue
        own = (loss.chat for loss in losses if loss.snapshot is manifest and loss.chat.tool == tool)
        count += sum(chat.store in intact and not chat.store_corrupt for chat in own)
    return count
