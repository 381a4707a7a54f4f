"""The filters that choose chats."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypedDict

from backup_tool.engine.context import select_apps
from backup_tool.engine.history.filters import ChatFilter
from backup_tool.errors import BadUsage
from backup_tool.library.labels import as_tag
from backup_tool.system.times import parse_period

if TYPE_CHECKING:
    from backup_tool.library.entry import Entry

Sort = Literal["newest", "oldest", "messages"]


class Where(TypedDict, total=False):
    """The filters. A chat must pass each that is given, by any one of its values."""

    tools: Iterable[str]
    projects: Iterable[str]
    tags: Iterable[str]
    tagged: bool
    lost: bool
    since: str | None
    until: str | None


class Filters:
    def __init__(self, where: Where) -> None:
        if unknown := sorted(where.keys() - Where.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        self.only = ChatFilter(several(where.get("tools", ())), several(where.get("projects", ())))
        select_apps(self.only.tools)  # refuses a tool that does not exist
        self._tags = set(map(as_tag, several(where.get("tags", ()))))
        self._tagged, self.lost = where.get("tagged", False), where.get("lost", False)
        since, until = where.get("since"), where.get("until")
        self.since, self.until = _period(since)[0] if since else None, _period(until)[1] if until else None

    def __bool__(self) -> bool:
        only = self.only
        return any((only.tools, only.projects, self._tags, self._tagged, self.lost, self.since, self.until))

    def among(self, entries: Iterable[Entry]) -> list[Entry]:
        places: dict[tuple[str, str | None], bool] = {}  # resolving a folder is slow, and chats share few

        def is_in_place(entry: Entry) -> bool:
            if (place := (entry.chat.tool, entry.chat.project)) not in places:
                places[place] = self.only.accepts(entry.chat)
            return places[place]

        return [entry for entry in entries if self._accepts(entry) and is_in_place(entry)]

    def _accepts(self, entry: Entry) -> bool:
        start = entry.chat.created or entry.time
        return (
            (not self._tags or not self._tags.isdisjoint(entry.tags))
            and (not self._tagged or bool(entry.tags))
            and (not self.lost or entry.loss is not None)
            and (self.since is None or entry.time >= self.since)
            and (self.until is None or 0 < start <= self.until)
        )


def several(values: Iterable[str] | os.PathLike[str]) -> tuple[str, ...]:
    """One text is one value, not a row of letters. A folder may be given as a path."""
    if isinstance(values, str | os.PathLike):
        return (os.fspath(values),)
    return tuple(os.fspath(value) for value in values)


def as_limit(limit: int | None) -> int:
    if limit is not None and limit < 0:
        raise BadUsage("A limit cannot be negative.", "Give 0 or more.")
    return sys.maxsize if limit is None else min(limit, sys.maxsize)


def _period(text: str) -> tuple[int, int]:
    if (period := parse_period(text)) is None:
        raise BadUsage(f"{text} is not a date.", "Write it like 2026-03-31.")
    return period
