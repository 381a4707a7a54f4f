"""The first tab: the state of the backups, the lost chats, and the timeline."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Button, Static

from backup_tool.system.plaintext import count
from backup_tool.tui.chat_list import ChatList
from backup_tool.tui.compare import SnapshotComparison
from backup_tool.tui.controller import Controller
from backup_tool.tui.rows import RowList, VersionList
from backup_tool.tui.text import BAD, GOOD, NEWLINE, QUIET, WARNING, columns, line, moment, name_of, plain
from backup_tool.wording import backups, title

if TYPE_CHECKING:
    from backup_tool import Entry
    from backup_tool.engine.history.diff import Moment
    from backup_tool.engine.schedule.status import Glance
    from backup_tool.model.findings import Finding
    from backup_tool.repo.manifest import Manifest

_MOST_CHATS, _MOST_PROBLEMS = 5, 2
_BAR, _BESIDE_THE_COUNTS = 8, 35
_TIMELINE = "Timeline (Tab to get here, then pick two to compare)"
_FIRST_RUN_ADVICE = "A snapshot copies your chats to a safe place, and changes nothing in the apps."


@dataclass(frozen=True)
class TimelineRow:
    """A row of the timeline: the chats of each tool at one time, and how many were newly lost."""

    snapshot: "Manifest | None"
    """None is the disk as it is now."""
    chats: Mapping[str, int]
    lost: int


class OverviewTab(Vertical):
    """Shows what needs attention, with a button for the likely next step."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._lost = ChatList("lost", "Lost chats", controller)
        self._timeline = VersionList("timeline", _TIMELINE, self._describe, lambda row: name_of(row.snapshot))
        self._now, self._most = TimelineRow(None, {}, 0), 1
        self._past: list[TimelineRow] = []
        self._tools: list[str] = []
        self._bar, self._is_cramped = _BAR, False

    @property
    def has_losses(self) -> bool:
        return bool(self._now.lost)

    def compose(self) -> ComposeResult:
        yield Static("Checking your backups...", id="health")
        with Horizontal(id="offers"):
            yield Button("Restore all (R)", "error", id="restore-all", action="app.restore_all", compact=True)
            yield Button("Take a snapshot (s)", "primary", id="snapshot", action="app.snapshot", compact=True)
            yield Button("Fix these (F)", "warning", id="fix", action="app.fix", compact=True)
            yield Button("Undo (u)", id="undo", action="app.undo", compact=True)
        yield self._lost
        yield self._timeline
        with VerticalScroll(id="findings") as findings:
            findings.border_title = "Hidden or in danger"
            yield Static(plain("Looking...", QUIET))

    def show_failure(self, text: Content) -> None:
        self.query_one("#health", Static).update(text)
        self._lost.show([], "Unknown.")
        self._timeline.show([], "Unknown.")

    def show_health(self, glance: "Glance") -> None:
        colour = WARNING if glance.lost or glance.findings else GOOD
        verdict = plain(f"{glance.verdict} ", colour if glance.ok else BAD) + plain(backups(glance))
        lines = [verdict, *(line(problem, WARNING) for problem in glance.problems[:_MOST_PROBLEMS])]
        if len(glance.problems) > _MOST_PROBLEMS:
            lines.append(plain("`chatbak status` lists more problems.", WARNING))
        if glance.findings:
            lines.append(plain("Some chats are hidden. `chatbak doctor` tells how to mend that.", WARNING))
        if not glance.snapshots and not glance.problems:
            lines.append(plain(_FIRST_RUN_ADVICE))
        self.query_one("#health", Static).update(NEWLINE.join(lines))

    def change_layout(self, *, first_run: bool) -> None:
        if first_run == self.has_class("first-run"):
            return
        self.set_class(first_run, "first-run")
        self.query_one("#findings").display = first_run
        button = self.query_one("#snapshot", Button)
        button.label = "Take the first snapshot (s)" if first_run else "Take a snapshot (s)"
        self.query_one("#fix").display = False
        if self.has_focus_within:
            self.take_focus()

    def take_focus(self) -> None:
        self.screen.set_focus(self.query_one("#snapshot" if self.has_class("first-run") else "#lost"))

    def show_chats(self, entries: Sequence["Entry"]) -> None:
        own = [entry for entry in entries if entry.standing == "listed"]
        lost = [entry for entry in own if entry.loss]
        self._lost.border_title = count(len(lost), "lost chat") if lost else "Lost chats"
        if away := sum(entry.standing == "away" for entry in entries):
            self._lost.show(lost, f"None, but {count(away, 'chat')} can be found only in snapshots: press 2.")
        else:
            self._lost.show(lost, "None. Every chat that a snapshot holds is in its place.")
        self._lost.keep_marks(lost)
        self.query_one("#restore-all").display = bool(lost)
        if lost:
            self.query_one("#findings").display = self.query_one("#fix").display = False
        self._now = TimelineRow(None, Counter(e.chat.tool for e in own if e.loss != "vanished"), len(lost))
        self._draw_timeline()

    def show_timeline(self, moments: Sequence["Moment"]) -> None:
        self._past = [TimelineRow(m.snapshot, m.snapshot.chats, len(m.losses)) for m in reversed(moments)]
        self._draw_timeline()

    def show_findings(self, findings: Sequence["Finding"]) -> None:
        text = NEWLINE.join(row for finding in findings for row in _finding(finding))
        self.query_one("#findings Static", Static).update(text or plain("No chat is hidden or in danger."))
        self.query_one("#findings").display = bool(findings) or self.has_class("first-run")
        self.query_one("#fix").display = any(finding.repair for finding in findings)

    @on(RowList.Opened, "#timeline")
    @on(VersionList.Compared)
    def _compare(self) -> None:
        if len(self._timeline.items) > 1:
            earlier, later = self._timeline.pair
            self.app.push_screen(SnapshotComparison(self._controller, (earlier.snapshot, later.snapshot)))

    def on_resize(self) -> None:
        if self._timeline.items:
            self._draw_timeline()

    def _draw_timeline(self) -> None:
        rows, totals = [self._now, *self._past], Counter[str]()
        for row in rows:
            totals.update(row.chats)
        self._tools = [tool for tool, _ in totals.most_common()]
        self._most = max(1, *(sum(row.chats.values()) for row in rows))
        self._bar = _BAR if self.size.width < 100 else 3 * _BAR
        longest = max(len(self._counts(row)) for row in rows)
        self._is_cramped = _BESIDE_THE_COUNTS + self._bar + longest > self.size.width
        self._timeline.show(rows, lines=2 if self._is_cramped else 1)

    def _counts(self, row: TimelineRow) -> str:
        return ", ".join(f"{tool} {row.chats[tool]:,}" for tool in self._tools if tool in row.chats)

    def _describe(self, row: TimelineRow, width: int) -> list[Content]:
        bar = "■" * round(self._bar * sum(row.chats.values()) / self._most)
        loss = f"▼ {row.lost:,} lost" if row.lost else ""
        label = Content("")
        if row.snapshot and row.snapshot.label:
            label = line(row.snapshot.label, QUIET)
        counts = line(self._counts(row))
        first = columns(
            width,
            (line(moment(row.snapshot)), 16),
            (plain(bar, "$text-error" if row.lost else "$text-primary"), self._bar),
            (plain(loss, BAD), max(9, len(loss))),
            (label if self._is_cramped else counts + "  " + label, None),
        )
        return [first, counts.stylize(QUIET)]


def _finding(finding: "Finding") -> Iterator[Content]:
    size = f", {count(len(finding.chats), 'chat')}" if finding.chats else ""
    yield line(f"{finding.kind}: {finding.tool}{size}", f"bold {WARNING}")
    yield line(finding.problem)
    yield from (line(f"• {title(chat)}", QUIET) for chat in finding.chats[:_MOST_CHATS])
    if len(finding.chats) > _MOST_CHATS:
        yield plain(f"... and {len(finding.chats) - _MOST_CHATS:,} more.", QUIET)
    yield line(f"Fix: {finding.fix}" if finding.repair else finding.fix)
    if finding.command and not finding.repair:
        yield line(" ".join(("chatbak", *finding.command)), "bold")
    yield Content("")
