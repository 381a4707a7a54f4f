"""The reading pane. It lays out only what is in view, so a chat's length costs nothing when scrolling."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import ClassVar, Literal
from weakref import finalize

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.strip import Strip
from textual.visual import Visual
from textual.widget import Widget

from backup_tool.tui.markdown import markdown_lines, wrapped
from backup_tool.tui.text import QUIET, columns, line, plain

_IN_MEMORY, _WHEEL = 8 << 20, 3


@dataclass(frozen=True)
class TextBlock:
    """A part of a chat that is laid out by itself. A fold is closed until the user opens it."""

    kind: Literal["heading", "markdown", "text", "fold"]
    text: str
    message: int = 0
    label: str = ""
    """What shows of a fold while it is closed."""
    style: str = ""


class BlockList:
    """A list of blocks that moves to a temporary file when it is large, as a chat can outgrow memory."""

    def __init__(self, blocks: Iterable[TextBlock] = ()) -> None:
        self._spool = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - closed with this object
        finalize(self, self._spool.close)
        self._offsets: list[int] = []
        self.messages: list[int] = []
        for block in blocks:
            self._offsets.append(self._spool.tell())
            self.messages.append(block.message)
            pickle.dump(block, self._spool)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> TextBlock:
        self._spool.seek(self._offsets[index])
        block: TextBlock = pickle.load(self._spool)
        return block


class ReadingPane(Widget, can_focus=True):
    """Scrolls through a list of blocks."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown,space", "page(1)", show=False),
        Binding("home", "start", show=False),
        Binding("end", "end", show=False),
        Binding("f", "unfold", "Unfold"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._blocks = BlockList()
        self._top = (0, 0)
        """The first line in view, as the index of a block and of a line in it."""
        self._is_unfolded, self._toggled = False, set[int]()
        self._layout = lru_cache(512)(self._lay_out)
        self._in_view: list[tuple[int, Content]] = []

    def show(self, blocks: BlockList, message: int | None = None) -> None:
        self._blocks = blocks
        self._toggled.clear()
        self._layout.cache_clear()
        self._top = (0, 0)
        if message and message in blocks.messages:
            self._top = (blocks.messages.index(message), 0)
        self.action_move(0)

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        content = self._in_view[y][1] if y < len(self._in_view) else Content("")
        return Visual.to_strips(self, content.truncate(width, pad=True), width, 1, self.visual_style)[0]

    def action_move(self, lines: int) -> None:
        height = self.size.height
        if not (self._blocks and height):
            return
        self._step(lines)
        self._step(len(list(islice(self._from_top(), height))) - height)  # no empty space after the end
        self._in_view = list(islice(self._from_top(), height))
        numbers = self._blocks.messages
        if self._in_view and numbers[-1]:
            self.border_subtitle = f"message {numbers[self._in_view[-1][0]]:,} of {numbers[-1]:,}"
        self.refresh()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * (self.size.height - 1))

    def action_start(self) -> None:
        self._top = (0, 0)
        self.action_move(0)

    def action_end(self) -> None:
        if self._blocks:
            self._top = (len(self._blocks) - 1, 0)
            self.action_move(len(self._lines(self._top[0])))

    def action_unfold(self) -> None:
        self._is_unfolded = not self._is_unfolded
        self._toggled.clear()
        self._fit()

    def on_click(self, event: events.Click) -> None:
        if (place := event.get_content_offset(self)) is not None and place.y < len(self._in_view):
            self._toggled ^= {self._in_view[place.y][0]}
            self._fit()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_WHEEL)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_WHEEL)

    def on_resize(self) -> None:
        self._fit()

    def _fit(self) -> None:
        """Stay in the top block, whose height may have changed."""
        if self._blocks:
            index, offset = self._top
            self._top = (index, min(offset, max(0, len(self._lines(index)) - 1)))
            self.action_move(0)

    def _step(self, lines: int) -> None:
        index, offset = self._top[0], self._top[1] + lines
        while offset < 0 and index > 0:
            index -= 1
            offset += len(self._lines(index))
        while index < len(self._blocks) - 1 and offset >= len(self._lines(index)):
            offset -= len(self._lines(index))
            index += 1
        self._top = (index, max(0, min(offset, len(self._lines(index)))))

    def _from_top(self) -> Iterator[tuple[int, Content]]:
        first, offset = self._top
        for index in range(first, len(self._blocks)):
            for row in islice(self._lines(index), offset, None):
                yield index, row
            offset = 0

    def _lines(self, index: int) -> list[Content]:
        return self._layout(index, self.size.width, self._is_unfolded != (index in self._toggled))

    def _lay_out(self, index: int, width: int, is_open: bool) -> list[Content]:
        block = self._blocks[index]
        match block.kind:
            case "heading":
                heading = line(block.text, block.style) + plain(f"  {block.label}", QUIET)
                return [Content(""), heading] if index else [heading]
            case "markdown":
                return markdown_lines(block.text, width)
            case "text":
                return wrapped(plain(block.text, block.style), width)
        label = line(f"{'▾' if is_open else '▸'} {block.label}", block.style)
        if not is_open:
            return [columns(width, (label + " " + line(block.text[: 2 * width], QUIET), None))]
        return [label, *(plain("│ ", QUIET) + row for row in wrapped(plain(block.text), width - 2))]
