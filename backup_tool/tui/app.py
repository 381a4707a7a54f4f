"""The app: its two tabs, the keys that work everywhere, and loading what the tabs show."""

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual import on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, TabbedContent, TabPane

from backup_tool.errors import ChatbakError, NoRepository
from backup_tool.tui import jobs
from backup_tool.tui.background import Connect, ProgressLine
from backup_tool.tui.chat_list import ChatList
from backup_tool.tui.chat_screen import ChatScreen
from backup_tool.tui.chats_tab import ChatsTab
from backup_tool.tui.controller import Controller
from backup_tool.tui.dialog import JobDialog, KeyHelp
from backup_tool.tui.overview_tab import OverviewTab
from backup_tool.tui.text import failure, plain

if TYPE_CHECKING:
    from backup_tool import Chatbak

_SECONDS_TO_TIDY_UP = 2


class Browser(App[None]):
    """The full-screen app. It loads the data, and hands it to its tabs as it arrives."""

    TITLE = "chatbak"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "#lost, ReadingPane, #changes, .dialog Input, #keys"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (110, "wide")]  # noqa: RUF012 - as Textual declares it
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("1", "tab('overview')", show=False),
        Binding("2", "tab('chats')", show=False),
        Binding("slash", "search", show=False, priority=True),  # or what is typed next would act as keys
        Binding("s", "snapshot", show=False),
        Binding("R", "restore_all", show=False),
        Binding("F", "fix", show=False),
        Binding("u", "undo", show=False),
        Binding("question_mark", "keys", "Keys"),
        Binding("q,ctrl+c", "quit", "Quit"),
    ]

    def __init__(self, connect: Connect) -> None:
        super().__init__()
        self.controller = Controller(self, connect, self._load)
        self._fetch = self.controller.background.run
        self._overview, self._chats = OverviewTab(self.controller), ChatsTab(self.controller)
        self._tabs = TabbedContent()

    def browse(self) -> None:
        """Run until the user quits, and raise any error that ended the app."""
        self.run()
        self.controller.background.finish(_SECONDS_TO_TIDY_UP)
        if self._exception:
            raise self._exception

    def _print_error_renderables(self) -> None:
        """Print nothing. Textual would print a traceback with every variable, chats included."""

    def compose(self) -> ComposeResult:
        with self._tabs:
            yield TabPane("1 Overview", self._overview, id="overview")
            yield TabPane("2 Chats and search", self._chats, id="chats")
        yield ProgressLine(self.controller.background)
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.set_interval(0.3, self._show_notices)
        self.call_after_refresh(self._load)

    async def action_tab(self, name: str) -> None:
        while len(self.screen_stack) > 1:
            await self.pop_screen()
        self._tabs.active = name
        self._focus_tab()

    async def action_search(self) -> None:
        await self.action_tab("chats")
        self.screen.set_focus(self._chats.query_one("#search"))

    def action_snapshot(self) -> None:
        self.controller.start("Snapshot", jobs.snapshot)

    def action_restore_all(self) -> None:
        self.controller.start("Restore", partial(jobs.restore, (), None))

    def action_fix(self) -> None:
        self.controller.start("Fix", jobs.fix)

    def action_undo(self) -> None:
        self.controller.start("Undo", jobs.undo)

    def action_keys(self) -> None:
        self.push_screen(KeyHelp())

    async def action_quit(self) -> None:
        if isinstance(self.screen, JobDialog) and self.screen.background.stages:
            self.notify("Finish or cancel this first.")
        else:
            self.exit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "search" and isinstance(self.focused, Input):
            return False
        return action in ("quit", "focus_next", "focus_previous") or not isinstance(self.screen, ModalScreen)

    @on(TabbedContent.TabActivated)
    def _focus_tab(self) -> None:
        if self._tabs.active == "overview":
            self._overview.take_focus()
        elif not self._chats.has_focus_within:
            self._chats.screen.set_focus(self._chats.query_one(ChatList))

    @work(exclusive=True)
    async def _load(self) -> None:
        """Load each part of the screen and show it at once, the most urgent first."""
        try:
            first_run = not await self._fetch("Opening the backups", _has_snapshots)
            self._overview.change_layout(first_run=first_run)
            if first_run:
                parts = [self._load_health, self._load_findings, self._load_chats]
            else:
                parts = [self._load_chats, self._load_health, self._load_timeline, self._load_findings]
            for load in parts:
                await load()
        except ChatbakError as error:
            self._overview.show_failure(failure(error))

    async def _load_health(self) -> None:
        self._overview.show_health(await self._fetch("Checking the backups", lambda c: c.glance()))

    async def _load_timeline(self) -> None:
        self._overview.show_timeline(await self._fetch("Reading the snapshots", lambda c: c.timeline()))

    async def _load_findings(self) -> None:
        if not self._overview.has_losses:  # lost chats come first, and need the room
            findings = await self._fetch("Looking for hidden chats", lambda c: c.doctor(), "doctor")
            self._overview.show_findings(findings)

    async def _load_chats(self) -> None:
        entries = await self._fetch("Looking for chats", lambda chatbak: chatbak.chats(everywhere=True))
        self._overview.show_chats(entries)
        self._chats.show(entries)
        for reader in (screen for screen in self.screen_stack if isinstance(screen, ChatScreen)):
            reader.update(entries)

    def _show_notices(self) -> None:
        while self.controller.background.notices and not isinstance(self.screen, ModalScreen):
            text = plain(self.controller.background.notices.popleft()).plain
            self.notify(text, severity="warning", timeout=15, markup=False)


def _has_snapshots(chatbak: "Chatbak") -> bool:
    try:
        return bool(chatbak.snapshots())
    except NoRepository:
        return False
