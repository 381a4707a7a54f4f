"""The filters that choose among the library's chats, and the checks of their arguments."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypedDict

from backup_tool.engine.context import select_apps
from backup_tool.engine.history.filters import ChatFilter, period_of
from backup_tool.errors import BadUsage
from backup_tool.library.entry import Entry
from backup_tool.library.labels import as_tag


class FilterArguments(TypedDict, total=False):
    """The API's keyword arguments that filter. A chat must pass each one given, by any of its values."""

    tools: Iterable[str]
    projects: Iterable[str]
    tags: Iterable[str]
    tagged: bool
    lost: bool
    since: str | None
    until: str | None


@dataclass(frozen=True)
class EntryFilter(ChatFilter):
    """A `ChatFilter` that can also choose by what only the library knows: tags, and losses."""

    tags: frozenset[str] = frozenset()
    tagged: bool = False
    lost: bool = False

    @classmethod
    def parse(cls, arguments: FilterArguments) -> Self:
        if unknown := sorted(arguments.keys() - FilterArguments.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        tools = several(arguments.get("tools", ()))
        select_apps(tools)  # refuses a tool that does not exist
        since, until = arguments.get("since"), arguments.get("until")
        return cls(
            tools=tools,
            projects=several(arguments.get("projects", ())),
            since=period_of(since)[0] if since else None,
            until=period_of(until)[1] if until else None,
            tags=frozenset(map(as_tag, several(arguments.get("tags", ())))),
            tagged=arguments.get("tagged", False),
            lost=arguments.get("lost", False),
        )

    def __bool__(self) -> bool:
        return super().__bool__() or bool(self.tags or self.tagged or self.lost)

    def among(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the entries that pass."""
        return [
            entry
            for entry in entries
            if (not self.tags or not self.tags.isdisjoint(entry.tags))
            and (not self.tagged or entry.tags)
            and (not self.lost or entry.loss)
            and self.accepts(entry.chat)
        ]


def several(values: Iterable[str] | os.PathLike[str]) -> tuple[str, ...]:
    """Return an argument as a tuple. A single string or path counts as one value."""
    if isinstance(values, str | os.PathLike):
        return (os.fspath(values),)
    return tuple(os.fspath(value) for value in values)


def as_limit(limit: int | None) -> int:
    """Check a limit, and return it as a number to slice with. None is no limit."""
    if limit is not None and limit < 0:
        raise BadUsage("A limit cannot be negative.", "Give 0 or more.")
    return sys.maxsize if limit is None else min(limit, sys.maxsize)
