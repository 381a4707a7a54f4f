"""A list of chats, with the keys that act on them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from textual.binding import Binding, BindingType
from textual.content import Content

from backup_tool.tui.desk import Desk
from backup_tool.tui.reader import Reader
from backup_tool.tui.rows import Rows
from backup_tool.tui.text import BAD, QUIET, columns, line, plain
from backup_tool.wording import count, heading, project_name, when

if TYPE_CHECKING:
    from backup_tool import Entry, Hit


class ChatList(Rows["Entry"]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Read"),
        Binding("space", "mark", "Select"),
        Binding("a", "mark_all", show=False),
        Binding("r", "restore", "Restore"),
        Binding("t", "tag", "Tag"),
        Binding("n", "nickname", "Name"),
        Binding("e", "export", "Export"),
    ]
    has_boxes = True

    def __init__(self, name: str, desk: Desk) -> None:
        super().__init__(name, self._describe, lambda entry: entry.name)
        self._desk = desk
        self.hits: Mapping[str, Hit] = {}

    def action_open(self) -> None:
        if entry := self.current:
            hit = self.hits.get(entry.name)
            self.app.push_screen(Reader(self._desk, entry, hit.message if hit else None))

    def action_restore(self) -> None:
        self._desk.restore(self.chosen)

    def action_tag(self) -> None:
        self._desk.tag(self.chosen)

    def action_nickname(self) -> None:
        if self.current:
            self._desk.nickname(self.current)

    def action_export(self) -> None:
        self._desk.export(self.chosen)

    def _describe(self, entry: "Entry", width: int) -> list[Content]:
        name = line(heading(entry))
        if entry.loss:
            name = name.stylize(BAD, 0, name.plain.index("]") + 1)
        first = columns(
            width,
            (name, None),
            (line(entry.chat.tool, QUIET), 11 * (width >= 70)),
            (line(project_name(entry), QUIET), 16 * (width >= 90)),
            (plain(count(entry.chat.messages, "message").rjust(14), QUIET), 15 * (width >= 105)),
            (line(when(entry.time)[:10] if entry.time else "", QUIET), 10 * (width >= 60)),
        )
        hit = self.hits.get(entry.name)
        pieces = hit.snippet.pieces() if hit else []
        if len(pieces) > 1 and len(pieces[0][0]) > width // 3:  # the match must be in view
            pieces[0] = ("…" + pieces[0][0][-(width // 3) :], False)
        styled = (plain(text, "bold $text-warning" if matched else QUIET) for text, matched in pieces)
        return [first, Content("").join(styled)]
