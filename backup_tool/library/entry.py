"""A chat as the library knows it, and ways to choose and order such chats."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypedDict

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.chat import ChatKey
from backup_tool.apps.registry import APPS
from backup_tool.engine.context import select_apps
from backup_tool.engine.filters import ChatFilter
from backup_tool.engine.listing import ListedChat
from backup_tool.errors import BadUsage
from backup_tool.library.labels import as_tag
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_period

Sort = Literal["newest", "oldest", "messages"]
Standing = Literal["listed", "dismissed", "elsewhere", "remainder"]
"""`elsewhere`: only another host has it. `remainder`: what the disk has of a chat that is partly lost."""

_PLAIN_ID = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True)
class Entry(ListedChat):
    standing: Standing = "listed"
    nickname: str | None = None
    tags: tuple[str, ...] = ()
    project_inferred: bool = False
    preview: str | None = None
    """The start of the first prompt, if it was asked for."""

    @cached_property
    def name(self) -> str:
        """What the caches file it under."""
        return cache_name(self.chat.key, self.standing)

    @property
    def version(self) -> str:
        """Changes whenever its messages may have."""
        chat = self.chat
        facts = f"{APPS[chat.tool].reader_version} {chat.outline.digest} {chat.updated} {chat.fingerprint}"
        return xxh3_64_hexdigest(facts.encode("utf-8", "replace"))

    @property
    def time(self) -> int:
        return self.chat.updated or self.chat.created or 0

    @property
    def resume_command(self) -> Sequence[str]:
        """The app's own, to be run in the project's folder. Empty if there is none for this chat."""
        chat = self.chat
        can_resume = not chat.remnant and chat.relation != "subagent" and _PLAIN_ID.fullmatch(chat.id)
        return APPS[chat.tool].resume_command(chat) if can_resume else ()

    def to_json(self) -> Json:
        return super().to_json() | {
            "nickname": self.nickname,
            "tags": list(self.tags),
            "project_inferred": self.project_inferred,
            "dismissed": self.standing == "dismissed",
            "host": self.snapshot and self.snapshot.host.name,
            "resume": list(self.resume_command) or None,
            **({} if self.preview is None else {"preview": self.preview}),
        }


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
        self._tagged, self._lost = where.get("tagged", False), where.get("lost", False)
        since, until = where.get("since"), where.get("until")
        self.since, self.until = _period(since)[0] if since else None, _period(until)[1] if until else None

    def __bool__(self) -> bool:
        only = self.only
        return any((only.tools, only.projects, self._tags, self._tagged, self._lost, self.since, self.until))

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
            and (not self._lost or entry.loss is not None)
            and (self.since is None or entry.time >= self.since)
            and (self.until is None or 0 < start <= self.until)
        )


def cache_name(key: ChatKey, standing: Standing = "listed") -> str:
    return ascii(str(key)) + " on disk" * (standing == "remainder")


def several(values: Iterable[str]) -> tuple[str, ...]:
    """One text is one value, not a row of letters."""
    return (values,) if isinstance(values, str) else tuple(values)


def in_order(entries: Iterable[Entry], sort: Sort) -> list[Entry]:
    ordered = sorted(entries, key=lambda entry: (entry.time, entry.chat.key))
    if sort == "messages":
        ordered.sort(key=lambda entry: entry.chat.messages)
    return ordered if sort == "oldest" else ordered[::-1]


def fold_subagents(entries: Sequence[Entry]) -> list[tuple[Entry, list[Entry]]]:
    """Each chat that stands by itself, with all those that it started. A fork stands by itself."""
    by_key = {entry.chat.key: entry for entry in entries}

    def top(entry: Entry) -> Entry:
        passed, current = {entry.chat.key}, entry
        while current.chat.parent and current.chat.relation != "fork":
            if (key := ChatKey(current.chat.tool, current.chat.parent)) in passed:
                return entry
            if key not in by_key:
                break
            passed.add(key)
            current = by_key[key]
        return current

    below, tops = defaultdict[ChatKey, list[Entry]](list), list[Entry]()
    for entry in entries:
        (tops if (parent := top(entry)) is entry else below[parent.chat.key]).append(entry)
    return [(entry, below[entry.chat.key]) for entry in tops]


def _period(text: str) -> tuple[int, int]:
    if (period := parse_period(text)) is None:
        raise BadUsage(f"{text} is not a date.", "Write it like 2026-03-31.")
    return period
