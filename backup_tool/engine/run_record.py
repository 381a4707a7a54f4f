"""Records how the last snapshot, check, prune, push and alert went.

The record is kept outside the repository, which may be the very thing that is missing.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from backup_tool.engine.context import Context, select_apps
from backup_tool.errors import ChatbakError, RepositoryDamaged
from backup_tool.model.app import App
from backup_tool.repo.documents import read_record, write_record
from backup_tool.repo.manifest import Manifest

if TYPE_CHECKING:  # every command imports this module, and few of them verify
    from backup_tool.engine.verify.verify import Verification

_FILE = "record.json"


@dataclass(frozen=True)
class RunRecord:
    """The outcome of the last run of each job on one repository. Times are in milliseconds since 1970."""

    successes: dict[str, int] = field(default_factory=dict)
    """The time of each tool's last snapshot, or 0 for one that has only ever been skipped."""
    failure: str | None = None
    """Why the last scheduled snapshot failed, until another succeeds."""
    failure_code: str = ""
    unreadable: dict[str, list[str]] = field(default_factory=dict)
    """By tool, the stores that its last snapshot could not read."""
    last_quick: int | None = None
    """The time of the last quick snapshot, which is no success: only a full one vouches for every chat."""
    last_round: int | None = None
    """When a run last did what is done hourly: look for losses, push, and retry what has failed."""
    has_news: bool = False
    """A snapshot has been taken in which no run has looked for losses yet."""
    pruned: int | None = None
    upkeep_failure: str | None = None
    push_failure: str | None = None
    sync_failure: str | None = None
    verified: int | None = None
    damage: list[str] = field(default_factory=list)
    read_back: int | None = None
    read_back_through: str = ""
    """The name of the pack at which the rotating check stopped."""
    announced: list[str] = field(default_factory=list)
    """The names of the losses and faults that an alert has told of, and that still hold."""
    last_alert: str | None = None
    alerted: int | None = None
    is_undelivered: bool = False
    """The last alert reached nobody, as when no one was logged in."""
    unseen: list[tuple[int, str]] = field(default_factory=list)
    """The time and text of the alerts that no command has repeated yet."""

    @classmethod
    def load(cls, context: Context) -> Self:
        try:
            return read_record(cls, context.run_folder / _FILE)
        except RepositoryDamaged:  # starting afresh costs only an early snapshot and a repeated alert
            return cls()

    def save(self, context: Context) -> bool:
        """Write the record, and say whether that worked."""
        with suppress(ChatbakError):  # a full disk must not turn a finished job into a failed one
            write_record(context.run_folder / _FILE, self)
            return True
        return False

    def last_success(self, context: Context, tools: tuple[str, ...] = ()) -> int | None:
        """Return the time of the last snapshot of the tool that has waited longest."""
        names = {app.name for app in select_apps(tools or context.config.tools)}
        return min((time for tool, time in self.successes.items() if tool in names), default=0) or None

    def with_snapshots(self, manifests: Sequence[Manifest]) -> Self:
        """Return this record after some snapshots, which must come oldest first."""
        successes = {tool: 0 for manifest in manifests for tool in manifest.tools} | self.successes
        unreadable = dict(self.unreadable)
        newest = {tool: each for each in manifests for tool, record in each.tools.items() if record.files}
        for tool, manifest in newest.items():
            successes[tool] = manifest.created
            unreadable[tool] = [
                str(Path(manifest.host.home, root.key, path))
                for root in manifest.tools[tool].roots
                for path in root.unread
                if path not in root.links
            ]
        return replace(self, successes=successes, unreadable=unreadable)


def note_snapshot(context: Context, manifest: Manifest, looked_for: Iterable[App] = ()) -> None:
    record = replace(RunRecord.load(context), has_news=True)
    if manifest.is_quick:
        replace(record, last_quick=manifest.created).save(context)
        return
    # An app that only an earlier repository at this path had would keep a full snapshot due for ever.
    gone = {app.name for app in looked_for} - manifest.tools.keys()
    successes = {tool: time for tool, time in record.successes.items() if tool not in gone}
    replace(record, successes=successes, failure=None).with_snapshots([manifest]).save(context)


def note_verification(context: Context, verification: "Verification") -> None:
    now, damage = context.machine.now_ms(), [problem.message for problem in verification.problems]
    record = replace(RunRecord.load(context), verified=now, damage=damage)
    if verification.read_through is not None:
        record = replace(record, read_back=now, read_back_through=verification.read_through)
    record.save(context)


def take_unseen_alerts(context: Context) -> list[tuple[int, str]]:
    record = RunRecord.load(context)
    if record.unseen:
        replace(record, unseen=[]).save(context)
    return record.unseen


def note_prune(context: Context) -> None:
    replace(RunRecord.load(context), pruned=context.machine.now_ms(), upkeep_failure=None).save(context)


def note_push(context: Context) -> None:
    replace(RunRecord.load(context), push_failure=None).save(context)


def note_sync(context: Context) -> None:
    # This runs beside other runs, whose notes a needless write could replace.
    if (record := RunRecord.load(context)).sync_failure:
        replace(record, sync_failure=None).save(context)
