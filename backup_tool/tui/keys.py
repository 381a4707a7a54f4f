"""The window that lists every key."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from backup_tool.tui.text import NEWLINE, plain

_KEYS = {
    "1  2  /": "Overview, chats, search",
    "Tab": "Go to the next box",
    "Enter": "Open, as a double click does",
    "Esc": "Go back",
    "Space  a": "Select one, as a click on its box does, or all",
    "r  R": "Restore the selected chats, or all lost ones",
    "u": "Undo the last restore or fix",
    "s": "Take a snapshot",
    "F": "Fix chats that are hidden or in danger",
    "t  n  e": "Tag, nickname, export",
    "c": "Compare two picked snapshots or versions",
    "v": "Go between a chat and its versions",
    "f": "Unfold all tool calls. A click unfolds one",
    "Home  End": "Go to the start or the end",
    "q": "Quit",
}


class KeyHelp(ModalScreen[None]):
    """The help that `?` opens."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog", id="keys") as box:
            box.border_title, box.border_subtitle = "Keys", "Esc closes this"
            yield Static(NEWLINE.join(plain(f"{key:12}", "bold") + text for key, text in _KEYS.items()))

    def on_click(self) -> None:
        self.dismiss()
