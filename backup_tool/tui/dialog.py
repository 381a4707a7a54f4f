"""The dialogs: one to watch a job and answer its questions, one to type in, and the list of keys."""

from collections.abc import Callable, Mapping
from queue import SimpleQueue
from typing import TYPE_CHECKING, ClassVar

from textual import events, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Static

from backup_tool.errors import ChatbakError
from backup_tool.tui.background import BackgroundCalls, Connect, ProgressLine
from backup_tool.tui.text import NEWLINE, WARNING, failure, line, plain

if TYPE_CHECKING:
    from backup_tool import Chatbak

Job = Callable[["Chatbak", "JobDialog"], Content]
"""Runs in the background, and returns its report. An empty one closes the window."""
ESCAPE = "escape"
_KEYS = {
    "1  2  /": "Overview, chats, search",
    "Ctrl+T": "Search by meaning too, or stop that",
    "Tab": "Go to the next box",
    "Enter": "Open, as a double click does",
    "Esc": "Go back",
    "Space  a": "Select one, as a click on its box does, or all",
    "r  R": "Restore the selected chats, or all lost ones",
    "u": "Undo the last restore or fix",
    "s": "Take a snapshot",
    "F": "Fix chats that are hidden or in danger",
    "o": "Go on with a chat, in its own app or another",
    "t  n  e": "Tag, nickname, export",
    "c": "Compare two picked snapshots or versions",
    "g": "Group the chats by project, or by app again",
    "v": "Go between a chat and its versions",
    "f": "Unfold all tool calls. A click unfolds one",
    "Home  End": "Go to the start or the end",
    "q": "Quit",
}


class JobDialog(ModalScreen[None]):
    """Runs one job in the background, and shows its progress, its questions and its report."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "scroll(-1)"),
        Binding("down", "scroll(1)"),
        Binding("pageup", "scroll(-10)"),
        Binding("pagedown", "scroll(10)"),
    ]

    def __init__(self, title: str, connect: Connect, job: Job) -> None:
        super().__init__()
        self._title, self._job = title, job
        self.background = BackgroundCalls(connect)
        self.choices: Mapping[str, str] = {}
        """The label of each button, by its key."""
        self._answers = SimpleQueue[str]()
        self._notices: list[str] = []
        self._is_asking = self._is_done = False

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = line(self._title)
            with VerticalScroll(can_focus=False):
                yield Static(id="notices")
                yield Static(id="report")
            yield ProgressLine(self.background)
            yield Horizontal(id="choices")

    def on_mount(self) -> None:
        self.set_interval(0.1, self._show_notices)
        self._run()

    def on_unmount(self) -> None:
        self.background.stop()
        self._answers.put(ESCAPE)

    def ask(self, question: Content, choices: Mapping[str, str], *, then_stoppable: bool = True) -> str:
        """Block the job's thread until the user picks one of the choices, and return its key."""
        self.call_later(self._ask, question, choices)
        answer = self._answers.get()
        self.call_later(self._offer, Content(""), {ESCAPE: "Stop"} if then_stoppable else {})
        return answer

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def on_key(self, event: events.Key) -> None:
        if event.key in self.choices:
            event.stop()
            self._choose(event.key)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.id and event.button.id in self.choices:
            self._choose(event.button.id)

    def _choose(self, key: str) -> None:
        self.choices = {}
        if self._is_done:
            self.dismiss()
        elif self._is_asking:
            self._is_asking = False
            self._answers.put(key)
        else:
            self.background.stop()

    @work
    async def _run(self) -> None:
        self.call_later(self._offer, Content(""), {ESCAPE: "Stop"})
        try:
            report = await self.background.run("Working", lambda chatbak: self._job(chatbak, self))
        except ChatbakError as error:
            report = failure(error)
        self.call_later(self._conclude, report)

    async def _conclude(self, report: Content) -> None:
        self._end_of_wait()
        self._is_done = True
        if report:
            await self._offer(report, {ESCAPE: "Close"})
        else:
            self.dismiss()

    async def _ask(self, question: Content, choices: Mapping[str, str]) -> None:
        self._end_of_wait()
        self.choices = {}
        if self.background.is_stopped:
            self._answers.put(ESCAPE)
        else:
            self._is_asking = True
            await self._offer(question, choices)

    async def _offer(self, text: Content, choices: Mapping[str, str]) -> None:
        self.choices = {}
        self.query_one("#report", Static).update(text)
        self.query_one(ProgressLine).visible = not (self._is_asking or self._is_done)
        row = self.query_one("#choices")
        await row.remove_children()
        buttons = [
            Button(f"{label} ({'Esc' if key == ESCAPE else key})", id=key, compact=True)
            for key, label in choices.items()
        ]
        await row.mount_all(buttons)
        self.choices = choices
        if buttons:
            buttons[-1].focus()  # the harmless one, in case Enter is pressed once too often

    def _show_notices(self) -> None:
        while self.background.notices:
            self._notices.append(self.background.notices.popleft())
            self._draw_notices()

    def _end_of_wait(self) -> None:
        self._show_notices()
        if self.background.end_wait() and self._notices:
            self._notices.pop()  # it said that the app is open
            self._draw_notices()

    def _draw_notices(self) -> None:
        notices = self.query_one("#notices", Static)
        notices.update(plain("\n".join(self._notices), WARNING))
        notices.display = bool(self._notices)


class TextPrompt(ModalScreen[str | None]):
    """Asks for one line of text. Its result is None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding(ESCAPE, "dismiss")]

    def __init__(self, title: str, advice: str, value: str = "") -> None:
        super().__init__()
        self._title, self._advice, self._value = title, advice, value

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title = line(self._title)
            yield Static(plain(self._advice))
            yield Input(line(self._value).plain)
            with Horizontal(id="choices"):
                yield Button("OK (Enter)", id="ok", compact=True)
                yield Button("Cancel (Esc)", compact=True)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(self.query_one(Input).value.strip() if event.button.id == "ok" else None)


class KeyHelp(ModalScreen[None]):
    """The help that `?` opens."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog", id="keys") as box:
            box.border_title, box.border_subtitle = "Keys", "Esc closes this"
            yield Static(NEWLINE.join(plain(f"{key:12}", "bold") + text for key, text in _KEYS.items()))

    def on_click(self) -> None:
        self.dismiss()
