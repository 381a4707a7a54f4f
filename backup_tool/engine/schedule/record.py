"""How the last runs went. It is kept outside the repository, which may be the thing that is missing."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.engine.context import Context, select_apps
from backup_tool.errors import ChatbakError, RepositoryDamaged
from backup_tool.repo.documents import read_document, write_document
from backup_tool.repo.manifest import Manifest

if TYPE_CHECKING:
    from backup_tool.engine.verify.verify import Verification

_FILE = "record.json"


@dataclass
class Record:
    """Times are in milliseconds since 1970."""

    successes: dict[str, int] = field(default_factory=dict)
    """The last snapshot of each tool. 0 for one that has only ever been skipped."""
    failure: str | None = None
    """Why the last scheduled snapshot failed, until another succeeds."""
    unreadable: dict[str, list[str]] = field(default_factory=dict)
    """By tool, the stores that its last snapshot could not read."""
    pruned: int | None = None
    upkeep_failure: str | None = None
    push_failure: str | None = None
    verified: int | None = None
    damage: list[str] = field(default_factory=list)
    read_back: int | None = None
    read_back_through: str = ""
    """The name of the pack at which the rotating check stopped."""
    announced: list[str] = field(default_factory=list)
    last_alert: str | None = None
    alerted: int | None = None
    is_undelivered: bool = False
    """The last alert reached nobody, as when no one was logged in."""

    def last_success(self, context: Context, tools: tuple[str, ...] = ()) -> int | None:
        """Of the tool that has waited longest."""
        names = {app.name for app in select_apps(tools or context.config.tools)}
        return min((time for tool, time in self.successes.items() if tool in names), default=0) or None

    def note_snapshot(self, manifest: Manifest) -> None:
        for tool, record in manifest.tools.items():
            self.successes[tool] = manifest.created if record.files else self.successes.get(tool, 0)
            if record.files:
                self.unreadable[tool] = [
                    str(Path(manifest.host.home, root.key, path))
                    for root in record.roots
                    for path in root.unread
                    if path not in root.links
                ]


def note_snapshot(context: Context, manifest: Manifest) -> None:
    with editing_record(context) as record:
        record.failure = None
        record.note_snapshot(manifest)


def note_verification(context: Context, verification: "Verification") -> None:
    with editing_record(context) as record:
        record.verified = context.machine.now_ms()
        record.damage = [problem.message for problem in verification.problems]
        if verification.read_through is not None:
            record.read_back, record.read_back_through = record.verified, verification.read_through


def note_prune(context: Context) -> None:
    with editing_record(context) as record:
        record.pruned, record.upkeep_failure = context.machine.now_ms(), None


def note_push(context: Context, failure: str | None = None) -> None:
    with editing_record(context) as record:
        record.push_failure = failure


def read_record(context: Context) -> Record:
    """One that is damaged is as good as none: all that follows is an early snapshot and a repeated alert."""
    with suppress(RepositoryDamaged):
        fields = read_document(context.run_folder / _FILE)
        return Record(**{name: fields[name] for name in Record.__dataclass_fields__ if name in fields})
    return Record()


@contextmanager
def editing_record(context: Context) -> Iterator[Record]:
    record = read_record(context)
    yield record
    with suppress(ChatbakError):  # a full disk must not turn a finished job into a failed one
        write_document(context.run_folder / _FILE, asdict(record))
