"""A list of chats, with the keys that act on them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content

from backup_tool.system.plaintext import count
from backup_tool.tui.chat_screen import ChatScreen
from backup_tool.tui.controller import CHAT_KEYS, Controller
from backup_tool.tui.rows import RowList
from backup_tool.tui.text import BAD, QUIET, columns, line, plain
from backup_tool.wording import heading, looseness, loss_mark, project_name, when

if TYPE_CHECKING:
    from backup_tool import Entry, Hit


class ChatList(RowList["Entry"]):
    """Lists chats. For the results of a search, each has a second line with the passage that matched."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Read"),
        Binding("space", "mark", "Select"),
        Binding("a", "mark_all", show=False),
        *CHAT_KEYS,
    ]
    has_boxes = True

    def __init__(self, name: str, title: str, controller: Controller) -> None:
        super().__init__(name, title, self._describe, lambda entry: entry.name)
        self._controller = controller
        self._hits: Mapping[str, Hit] = {}

    def set_hits(self, hits: Mapping[str, "Hit"], title: str) -> None:
        """Set the search hits, by `Entry.name`, that go with the chats."""
        self._hits, self.border_title = hits, title

    def action_open(self) -> None:
        if entry := self.current:
            hit = self._hits.get(entry.name)
            self.app.push_screen(ChatScreen(self._controller, entry, hit.message if hit else None))

    def action_act(self, action: str) -> None:
        if action != "nickname":
            self._controller.act(action, self.chosen)
        elif self.current:  # two chats cannot share a nickname
            self._controller.act(action, [self.current])

    def _describe(self, entry: "Entry", width: int) -> list[Content]:
        name = line(heading(entry)).stylize(BAD, 0, len(loss_mark(entry)))
        first = columns(
            width,
            (name, None),
            (line(entry.chat.tool, QUIET), 11 if width >= 70 else 0),
            (line(project_name(entry), QUIET), 16 if width >= 90 else 0),
            (plain(count(entry.chat.messages, "message").rjust(14), QUIET), 15 if width >= 105 else 0),
            (line(when(entry.time)[:10] if entry.time else "", QUIET), 10 if width >= 60 else 0),
        )
        hit = self._hits.get(entry.name)
        pieces = hit.snippet.pieces() if hit else []
        if len(pieces) > 1 and len(pieces[0][0]) > width // 3:  # the match must be in view
            pieces[0] = ("…" + pieces[0][0][-(width // 3) :], False)
        styled = (plain(text, "bold $text-warning" if matched else QUIET) for text, matched in pieces)
        return [first, plain(looseness(hit) if hit else "", "$text-warning") + Content("").join(styled)]
