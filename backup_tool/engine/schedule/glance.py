"""Sums up `status` in a few facts, and suggests what to do next."""

from dataclasses import asdict, dataclass

from backup_tool.engine.context import Context
from backup_tool.engine.run_record import RunRecord
from backup_tool.engine.schedule.status import status, verdict
from backup_tool.errors import NoRepository
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso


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

    @property
    def ok(self) -> bool:
        return bool(self.snapshots) and not self.problems

    @property
    def verdict(self) -> str:
        if self.problems or self.snapshots:
            return verdict(has_problems=bool(self.problems), has_gaps=bool(self.gaps))
        return "This computer has no snapshot yet." if self.elsewhere else "Nothing is backed up yet."

    @property
    def next_step(self) -> NextStep:
        if self.lost:
            return NextStep(("restore",), "shows a plan to bring back what is lost, and asks first")
        if self.problems:
            return NextStep(("status",), "tells more")
        if not self.snapshots and self.elsewhere:
            return NextStep(
                ("restore",), "shows a plan to bring the other snapshots' chats here, and asks first"
            )
        if not self.snapshots:
            return NextStep(("snapshot",), "backs up every chat on this computer")
        if not self.scheduled:
            return NextStep(("schedule", "install"), "takes a snapshot every night")
        return NextStep(("browse",), "lets you read and search your chats")

    def to_json(self) -> Json:
        derived = {"ok": self.ok, "next_step": asdict(self.next_step)}
        return asdict(self) | derived | {"last_snapshot": to_iso(self.last_snapshot)}


def glance(context: Context) -> Glance:
    was_there = any(RunRecord.load(context).successes.values())
    try:
        found = status(context)
    except NoRepository:
        return Glance((f"{context.repo_path} is not there. Is its drive connected?",) if was_there else ())
    if not found.snapshots and not was_there and all(problem.kind == "stale" for problem in found.problems):
        return Glance(elsewhere=found.elsewhere)  # a pull, an import or a tag made the repository
    schedule = found.schedule.schedule
    return Glance(
        problems=tuple(problem.message for problem in found.problems),
        snapshots=len(found.snapshots),
        last_snapshot=found.snapshots[-1].created if found.snapshots else None,
        lost=found.lost,
        scheduled=schedule is not None and schedule.repo == str(found.repo),
        elsewhere=found.elsewhere,
        gaps=tuple(gap.message for gap in found.gaps),
    )
