"""The screens that compare two snapshots, chat by chat or message by message."""

from typing import TYPE_CHECKING, ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, Static

from backup_tool.system.plaintext import count
from backup_tool.tui import blocks
from backup_tool.tui.background import ProgressLine
from backup_tool.tui.controller import Controller
from backup_tool.tui.pane import BlockList, ReadingPane
from backup_tool.tui.rows import RowList
from backup_tool.tui.text import BAD, QUIET, WARNING, columns, line, moment, name_of, plain
from backup_tool.wording import title

if TYPE_CHECKING:
    from backup_tool import Chat, Chatbak
    from backup_tool.engine.history.diff import ChatChange
    from backup_tool.repo.manifest import Manifest

Span = tuple["Manifest | None", "Manifest | None"]
"""The earlier and the later snapshot. None is the disk as it is now."""


def _from_to(span: Span) -> Content:
    return line(f"From {moment(span[0])} to {moment(span[1])}")


class SnapshotComparison(Screen[None]):
    """Lists what happened to each chat between two snapshots."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Back")]

    def __init__(self, controller: Controller, span: Span) -> None:
        super().__init__()
        self._controller, self._span = controller, span
        self._changes = RowList("changes", _from_to(span), _describe, lambda change: change.chat.key)
        self._changes.border_subtitle = "Enter shows the messages"

    def compose(self) -> ComposeResult:
        yield Static("Comparing...", classes="heading")
        yield self._changes
        yield ProgressLine(self._controller.background)
        yield Footer(compact=True)

    @work
    async def on_mount(self) -> None:
        first, second = map(name_of, self._span)
        diff = await self._controller.fetch("Comparing", lambda chatbak: chatbak.diff(first, second), "read")
        if diff is None:
            self.dismiss()
            return
        summary = plain(f"{count(len(diff.changes), 'chat')} changed. ", "bold")
        summary += plain(f"{len(diff.losses):,} lost.", BAD) if diff.losses else plain("None was lost.")
        if diff.unknown_tools:
            summary += plain(f"\nSkipped or out of reach: {', '.join(diff.unknown_tools)}.", WARNING)
        self.query_one(".heading", Static).update(summary)
        self._changes.show(diff.changes, "No chat changed.")

    @on(RowList.Opened)
    def _open(self) -> None:
        if change := self._changes.current:
            self.app.push_screen(ChatComparison(self._controller, change.chat, self._span))


def _describe(change: "ChatChange", width: int) -> list[Content]:
    verdict = change.verdict
    name = line(title(change.chat)) + " " + line(verdict.detail, QUIET)
    kind = line(verdict.kind, BAD if verdict.is_loss else "")
    return [columns(width, (kind, 9), (name, None), (line(change.chat.tool, QUIET), 11))]


class ChatComparison(Screen[None]):
    """Shows the messages of one chat that differ between two snapshots."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss", "Back")]

    def __init__(self, controller: Controller, chat: "Chat", span: Span) -> None:
        super().__init__()
        self._controller, self._chat, self._span = controller, chat, span

    def compose(self) -> ComposeResult:
        yield Static(line(title(self._chat), "bold"), classes="heading")
        yield ReadingPane()
        yield ProgressLine(self._controller.background)
        yield Footer(compact=True)

    @work
    async def on_mount(self) -> None:
        def compare(chatbak: "Chatbak") -> BlockList:
            first, second = map(name_of, self._span)
            return BlockList(blocks.of_difference(chatbak.diff_chat(str(self._chat.key), first, second)))

        pane = self.query_one(ReadingPane)
        pane.border_title = _from_to(self._span)
        if found := await self._controller.fetch("Comparing", compare, "read"):
            pane.show(found)
