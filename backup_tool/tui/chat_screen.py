"""The screen for reading one chat."""

from typing import TYPE_CHECKING, ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Footer, Static

from backup_tool.system.plaintext import count
from backup_tool.tui import blocks
from backup_tool.tui.background import ProgressLine
from backup_tool.tui.compare import ChatComparison
from backup_tool.tui.controller import CHAT_KEYS, Controller
from backup_tool.tui.pane import BlockList, ReadingPane
from backup_tool.tui.rows import RowList, VersionList
from backup_tool.tui.text import BAD, NEWLINE, QUIET, columns, line, moment, name_of
from backup_tool.wording import facts, heading

if TYPE_CHECKING:
    from backup_tool import Chatbak, Entry

_LONGEST_TEXT = 50_000


class ChatScreen(Screen[None]):
    """Shows a chat's messages beside a list of its saved versions."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Back"),
        Binding("v", "app.focus_next", "Versions"),
        *CHAT_KEYS,
    ]

    def __init__(self, controller: Controller, entry: "Entry", message: int | None = None) -> None:
        super().__init__()
        self._controller, self._entry, self._message = controller, entry, message
        self._key = str(entry.chat.key)
        self._version = entry.shown_from
        """The snapshot that is being read, unless it is simply the best copy."""
        self._versions = VersionList("versions", "Versions", _describe, lambda entry: name_of(entry.snapshot))

    def compose(self) -> ComposeResult:
        yield Static(classes="heading")
        with Container(id="reading"):
            yield ReadingPane()
            yield self._versions
        yield ProgressLine(self._controller.background)
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self._show_heading(self._entry)
        self._read()

    def update(self, entries: list["Entry"]) -> None:
        """Show the new state of this chat, which a job may have restored or labelled."""
        for entry in entries:
            if entry.name == self._entry.name and entry != self._entry:
                self._show_heading(entry)
                self._list_versions()

    def action_act(self, action: str) -> None:
        self._controller.act(action, [self._entry], self._version)

    @on(VersionList.Compared)
    def _compare(self) -> None:
        earlier, later = self._versions.pair
        self.app.push_screen(ChatComparison(self._controller, later.chat, (earlier.snapshot, later.snapshot)))

    @on(RowList.Opened)
    @on(RowList.Moved)
    def _use_version(self) -> None:
        if version := self._versions.current:
            self._version, self._message = name_of(version.snapshot), None
            self._read()

    def _show_heading(self, entry: "Entry") -> None:
        self._entry = entry
        lines = line(heading(entry), BAD if entry.loss else "bold"), line(facts(entry.chat), QUIET)
        self.query_one(".heading", Static).update(NEWLINE.join(lines))

    @work(exclusive=True)
    async def _read(self) -> None:
        version = self._version

        def read(chatbak: "Chatbak") -> tuple["Entry", BlockList]:
            from backup_tool import Trim

            with chatbak.show(self._key, version, trim=Trim(max_length=_LONGEST_TEXT)) as transcript:
                return transcript.entry, BlockList(blocks.of_chat(transcript))

        if found := await self._controller.fetch("Reading the chat", read, "read"):
            pane, saved = self.query_one(ReadingPane), found[0].snapshot
            pane.border_title = f"As saved {moment(saved)}" if saved else "As it is on disk"
            pane.show(found[1], self._message)
        if not self._versions.items:
            self._list_versions()

    @work(exclusive=True, group="versions")
    async def _list_versions(self) -> None:
        found = await self._controller.fetch("Finding its versions", lambda c: c.versions(self._key), "read")
        versions, is_first = (found or [])[::-1], not self._versions.items
        self._versions.show(versions, "None was found.")
        if is_first:  # start at the one that is being read
            digests = [version.chat.outline.digest for version in versions]
            if (digest := self._entry.chat.outline.digest) in digests:
                self._versions.place_cursor(digests.index(digest))


def _describe(version: "Entry", width: int) -> list[Content]:
    size = line(count(version.chat.messages, "message"), QUIET)
    return [columns(width, (line(moment(version.snapshot)), 16), (size, None))]
