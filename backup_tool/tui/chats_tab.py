"""The second tab: every chat, by tool and project, with search as you type."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widgets import Input

from backup_tool.model.places import comparable_path
from backup_tool.system.plaintext import count
from backup_tool.tui.chat_list import ChatList
from backup_tool.tui.controller import Controller
from backup_tool.tui.rows import RowList
from backup_tool.tui.text import QUIET, columns, line, plain
from backup_tool.wording import folder_name, heading

if TYPE_CHECKING:
    from backup_tool import Chatbak, Entry, Hit

_PAUSE_IN_TYPING, _MOST_HITS = 0.15, 200


@dataclass(frozen=True)
class ChatGroup:
    """A row of the list on the left: all chats, or those of a tool, a project or both."""

    label: str
    tool: str | None = None
    project: str | None = None
    """Empty for the chats whose project is unknown."""

    def holds(self, entry: "Entry") -> bool:
        if self.tool not in (None, entry.chat.tool):
            return False
        return self.project is None or comparable_path(self.project) == comparable_path(
            entry.chat.project or ""
        )


_ALL = ChatGroup("All chats")


class SearchBox(Input):
    """An input from which the usual keys lead on to the list of results."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,down,enter", "app.focus('found')", "To the list")
    ]


class ChatsTab(Vertical):
    """Shows the chats of the chosen group that match the search box."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "app.focus('groups')", show=False),
        Binding("right", "app.focus('found')", show=False),
        Binding("g", "regroup", "Group"),
        Binding("ctrl+t", "toggle_meaning", "By meaning"),
    ]

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._entries: Sequence[Entry] = ()
        self._is_by_tool = True
        self._by_meaning = False
        self._sizes, self._namesakes = Counter[ChatGroup](), Counter[tuple[str | None, str]]()
        self._groups = RowList("groups", "Tools and projects", self._describe, lambda group: group)
        self._list = ChatList("found", "", controller)

    def compose(self) -> ComposeResult:
        yield SearchBox(placeholder="Search live and lost chats (/)", id="search", compact=True)
        with Horizontal():
            yield self._groups
            yield self._list

    def show(self, entries: Sequence["Entry"]) -> None:
        self._entries = sorted(entries, key=lambda entry: not (entry.loss and entry.standing == "listed"))
        self._list.keep_marks(entries)
        self._sizes.clear()
        spellings: dict[str, str] = {}  # apps differ in how they write a Windows path
        for entry in entries:
            tool, project = entry.chat.tool, entry.chat.project or ""
            project = spellings.setdefault(comparable_path(project), project)
            name = folder_name(project) or "(no project)"
            if self._is_by_tool:
                self._sizes.update((_ALL, ChatGroup(tool, tool), ChatGroup(name, tool, project)))
            else:
                self._sizes.update((_ALL, ChatGroup(name, None, project)))
        self._namesakes = Counter((group.tool, group.label) for group in self._sizes)
        self._groups.show(
            sorted(self._sizes, key=lambda g: (g.tool or "", g.project is not None, g.label.lower()))
        )
        self._find(at_top=False)

    def action_regroup(self) -> None:
        self._is_by_tool = not self._is_by_tool
        self._groups.border_title = "Tools and projects" if self._is_by_tool else "Projects"
        self.show(self._entries)

    def action_toggle_meaning(self) -> None:
        self._by_meaning = not self._by_meaning
        self._narrow()

    @on(Input.Changed)
    @on(RowList.Moved, "#groups")
    def _narrow(self) -> None:
        self._find(at_top=True)

    @work(exclusive=True)
    async def _find(self, *, at_top: bool) -> None:
        """Show the matching titles at once, and then the messages, whose index may have to be built."""
        query, group = self.query_one(Input).value.strip(), self._groups.current or _ALL
        entries = [entry for entry in self._entries if group.holds(entry)]
        if not query:
            self._list.set_hits({}, count(len(entries), "chat"))
            self._list.show(entries, "No chats were found.", at_top=at_top)
            return
        words = query.casefold().split()
        by_title = [e for e in entries if all(word in heading(e).casefold() for word in words)]
        self._list.set_hits({}, "Searching the messages...")
        self._list.show(by_title, lines=2, at_top=at_top)
        await asyncio.sleep(_PAUSE_IN_TYPING)

        def search(chatbak: "Chatbak") -> list["Hit"]:
            return chatbak.search(
                query,
                semantic=self._by_meaning,
                limit=_MOST_HITS,
                tools=group.tool or (),
                projects=group.project or (),
            )

        hits = await self._controller.fetch("Searching", search, "search") or []
        by_name = {hit.entry.name: hit for hit in hits if group.holds(hit.entry)}
        found = {entry.name: entry for entry in (*by_title, *(hit.entry for hit in by_name.values()))}
        more = ", and more" if len(hits) == _MOST_HITS else ""
        how = " by words and meaning" if self._by_meaning else ""
        self._list.set_hits(by_name, f"{count(len(found), 'chat')} found{how}{more}")
        self._list.show(list(found.values()), "No chat has these words.", lines=2)

    def _describe(self, group: ChatGroup, width: int) -> list[Content]:
        label = line(group.label, "bold") if group.project is None else line(group.label).pad_left(1)
        if group.project and self._namesakes[group.tool, group.label] > 1:
            label += plain(" ") + line(PureWindowsPath(group.project).parent.name, QUIET)
        size = f"{self._sizes[group]:,}"
        return [columns(width, (label, None), (plain(size, QUIET), len(size)))]
