"""Counts chats, text and spending by tool, project and month."""

import time
from collections import Counter, defaultdict
from dataclasses import asdict, astuple, dataclass, field

from backup_tool.apps.registry import APPS
from backup_tool.library.entry import Entry
from backup_tool.library.filters import EntryFilter
from backup_tool.library.library import Library
from backup_tool.model.message import Message, Spending
from backup_tool.model.places import Spellings
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

_LARGEST = 10


@dataclass
class Totals:
    """The sums over one group of chats."""

    chats: int = 0
    lost: int = 0
    prompts: int = 0
    messages: int = 0
    size: int = 0
    """The bytes of text, thinking and tool calls, in UTF-8. The apps' own files are larger."""
    spending: Spending = field(default_factory=Spending)
    updated: int | None = None
    tools: set[str] = field(default_factory=set)

    def add(self, entry: Entry, size: int, spending: Spending) -> None:
        self.chats += 1
        if entry.loss:
            self.lost += 1
        self.prompts += entry.chat.prompts
        self.messages += entry.chat.messages
        self.size += size
        self.spending += spending
        self.updated = max(self.updated or 0, entry.time) or None
        self.tools.add(entry.chat.tool)

    def to_json(self) -> Json:
        counts = {"chats": self.chats, "lost": self.lost, "prompts": self.prompts, "messages": self.messages}
        facts = {"bytes": self.size, "updated": to_iso(self.updated), "tools": sorted(self.tools)}
        recorded = {name: round(amount, 6) or None for name, amount in asdict(self.spending).items()}
        return counts | facts | recorded


@dataclass(frozen=True)
class Statistics:
    """The result of `stats`."""

    total: Totals
    tools: dict[str, Totals]
    projects: dict[str | None, Totals]
    months: dict[str | None, Totals]
    """By the local month in which each chat began, as in `2026-03`."""
    largest: list[tuple[Entry, int]]

    def to_json(self) -> Json:
        return {
            "total": self.total.to_json(),
            "tools": [{"tool": name} | totals.to_json() for name, totals in self.tools.items()],
            "projects": [{"project": name} | totals.to_json() for name, totals in self.projects.items()],
            "months": [{"month": name} | totals.to_json() for name, totals in self.months.items()],
            "largest": [entry.to_json() | {"bytes": size} for entry, size in self.largest],
        }


def statistics(library: Library, filters: EntryFilter, *, sizes: bool) -> Statistics:
    def measure(entry: Entry) -> tuple[float, ...]:
        spending = APPS[entry.chat.tool].reader.spending(library.view_of(entry), entry.chat)
        return sum(map(_size, library.whole_messages(entry))), *astuple(spending)

    entries, size_of = library.chats(None, filters, everywhere=False), Counter[str]()
    measures = library.cached_values("measures", entries, "Measuring chats", measure) if sizes else {}
    total, tools = Totals(), defaultdict[str, Totals](Totals)
    projects, months = defaultdict[str | None, Totals](Totals), defaultdict[str | None, Totals](Totals)
    spellings = Spellings()
    for entry in entries:
        project = spellings.of(entry.chat.project)
        size_of[entry.name], *spent = measures.get(entry.name, [0])
        for totals in (total, tools[entry.chat.tool], projects[project], months[_month(entry)]):
            totals.add(entry, size_of[entry.name], Spending(*spent))
    largest = sorted(entries, key=lambda entry: -size_of[entry.name])[:_LARGEST]
    return Statistics(
        total,
        dict(sorted(tools.items(), key=lambda item: -item[1].chats)),
        dict(sorted(projects.items(), key=lambda item: -item[1].chats)),
        dict(sorted(months.items(), key=lambda item: item[0] or "")),
        [(entry, size_of[entry.name]) for entry in largest],
    )


def _month(entry: Entry) -> str | None:
    start = entry.chat.created or entry.time
    return time.strftime("%Y-%m", time.localtime(start / 1000)) if start else None


def _size(message: Message) -> int:
    return sum(len(t) if t.isascii() else len(t.encode("utf-8", "replace")) for t in message.texts)
