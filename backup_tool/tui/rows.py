"""A list to pick from, which draws only the rows in view."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import ClassVar, Generic, TypeVar

from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.visual import Visual

from backup_tool.tui.text import QUIET, line

Item = TypeVar("Item")
_BOX = 4


class RowList(ScrollView, Generic[Item], can_focus=True):
    """A list with a cursor and, if `has_boxes` is set, a box for marking each item."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"rows--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "move(-1000000000)", show=False),
        Binding("end", "move(1000000000)", show=False),
        Binding("enter", "open", show=False),
    ]
    has_boxes: ClassVar[bool] = False

    class Event(Message):
        """Names the list that sent it, so that a handler can select by id."""

        def __init__(self, rows: ScrollView) -> None:
            super().__init__()
            self._rows = rows

        @property
        def control(self) -> ScrollView:
            return self._rows

    class Opened(Event):
        """The user pressed Enter on an item, or double-clicked it."""

    class Moved(Event):
        """The user moved the cursor."""

    def __init__(
        self,
        name: str,
        title: Content | str,
        draw: Callable[[Item, int], Sequence[Content]],
        key: Callable[[Item], Hashable],
    ) -> None:
        """`draw` returns an item's lines for a width. `key` identifies an item when the list is replaced."""
        super().__init__(id=name)
        self.border_title, self._draw, self._key = title, draw, key
        self.items: Sequence[Item] = ()
        self.marked: dict[Hashable, Item] = {}
        self.cursor, self._lines, self._if_empty = 0, 1, "Loading..."

    @property
    def current(self) -> Item | None:
        return self.items[self.cursor] if self.items else None

    @property
    def chosen(self) -> list[Item]:
        """The marked items, or else the one under the cursor."""
        return list(self.marked.values() or self.items[self.cursor : self.cursor + 1])

    def keep_marks(self, items: Iterable[Item]) -> None:
        """Drop the marks of all other items, and take these in their new state."""
        self._set_marks({self._key(item): item for item in items if self._key(item) in self.marked})

    def place_cursor(self, index: int) -> None:
        """Move the cursor without sending `Moved`."""
        self.cursor = index

    def show(
        self, items: Sequence[Item], if_empty: str = "", *, lines: int = 1, at_top: bool = False
    ) -> None:
        was = None if at_top or self.current is None else self._key(self.current)
        self.items, self._if_empty, self._lines = items, if_empty, lines
        self.cursor = next((i for i, item in enumerate(items) if self._key(item) == was), 0)
        self.virtual_size = Size(0, max(1, len(items) * lines))
        self.refresh(layout=True)
        self.call_after_refresh(self._reveal)

    def render_line(self, y: int) -> Strip:
        width, style = self.scrollable_content_region.width, self.visual_style
        index, part = divmod(y + self.scroll_offset.y, self._lines)
        if index >= len(self.items):
            content = line(self._if_empty if y == 0 else "", QUIET)
        else:
            item, box = self.items[index], ""
            if self.has_boxes and part:
                box = " " * _BOX
            elif self.has_boxes:
                box = "[x] " if self._key(item) in self.marked else "[ ] "
            content = Content(box) + self._draw(item, width - len(box))[part]
            if index == self.cursor:
                style = self.get_visual_style("rows--cursor")
        return Visual.to_strips(self, content.truncate(width, ellipsis=True, pad=True), width, 1, style)[0]

    def action_move(self, steps: int) -> None:
        cursor = max(0, min(self.cursor + steps, len(self.items) - 1))
        if cursor != self.cursor:
            self.cursor = cursor
            self.post_message(self.Moved(self))
        self._reveal()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height // self._lines))

    def action_open(self) -> None:
        if self.items:
            self.post_message(self.Opened(self))

    def action_mark(self) -> None:
        if (item := self.current) is not None and self.marked.pop(self._key(item), None) is None:
            self.marked[self._key(item)] = item
        self._set_marks(self.marked)

    def action_mark_all(self) -> None:
        everything = {self._key(item): item for item in self.items}
        self._set_marks({} if everything.keys() <= self.marked.keys() else self.marked | everything)

    def on_click(self, event: events.Click) -> None:
        place = event.get_content_offset(self)
        if place is None or (index := (place.y + self.scroll_offset.y) // self._lines) >= len(self.items):
            return
        self.action_move(index - self.cursor)
        if self.has_boxes and place.x < _BOX:
            self.action_mark()
        elif event.chain == 2:
            self.action_open()

    def _set_marks(self, marked: dict[Hashable, Item]) -> None:
        self.marked, self.border_subtitle = marked, f"{len(marked):,} selected" if marked else ""
        self.refresh()

    def _reveal(self) -> None:
        self.scroll_to_region(Region(0, self.cursor * self._lines, 1, self._lines), animate=False)
        self.refresh()


class VersionList(RowList[Item]):
    """A list of snapshots or versions, newest first, of which two can be compared."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("space", "mark", "Pick"),
        Binding("c", "compare", "Compare"),
    ]
    has_boxes = True

    class Compared(RowList.Event):
        """The user asked to compare `pair`."""

    @property
    def pair(self) -> list[Item]:
        """The two picked items, earlier first. A single item is paired with the one before it."""
        places = [i for i, item in enumerate(self.items) if self._key(item) in self.marked] or [self.cursor]
        if len(places) == 1:
            later = min(places[0], len(self.items) - 2)
            places = [later, later + 1]
        return [self.items[place] for place in reversed(places)]

    def action_mark(self) -> None:
        super().action_mark()
        self._set_marks(dict(list(self.marked.items())[-2:]))

    def action_compare(self) -> None:
        if len(self.items) < 2:
            self.notify("There is nothing to compare it with.")
        else:
            self.post_message(self.Compared(self))
