"""Tells which chat a file, a row or a list's entry belongs to, from the ids and the folders that it names."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache

from xxhash import xxh3_64_intdigest

from backup_tool.engine.privacy.projects import Projects

SHORTEST_PROMPT = 12
"""A shorter prompt, such as "continue", does not tell which chat it was typed in."""
LONGEST_NAME = 4096

_SEPARATORS = re.compile(r"[/\\:.]")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD = re.compile(r"[\w-]+", re.ASCII)
_PATH = re.compile(r'"((?:/|[A-Za-z]:\\|file:)[^"\n]{1,4096})')
_PROJECT_FIELD = re.compile("project|cwd|cwdontaskinitialization|workspace|workspacedirectory|directory")
_PROMPT_FIELDS = ("text", "display", "textDescription", "message", "prompt", "inputText")
_TORN_PROMPT = re.compile(
    rb'"(?:%b)"\s*:\s*"((?:[^"\\]|\\u\w{4}|\\[^u]){1,999})' % "|".join(_PROMPT_FIELDS).encode()
)
_PROMPT_STARTS = (SHORTEST_PROMPT, 24, 48, 96)
"""A prompt that was cut off is known by the longest of these starts that is left of it."""


class Whose(Enum):
    """Says whether a record belongs to a chat that is being removed, to one that stays, or names neither."""

    GOES = auto()
    STAYS = auto()
    UNKNOWN = auto()


class _Link(Enum):
    """How a field ties its record to a chat. The first kind that names a chat decides."""

    OWN_ID = auto()
    CHAT_ID = auto()
    PARENT_ID = auto()
    PROJECT = auto()


@dataclass
class Owners:
    """Judges records by the ids of the chats that go and stay. One that names both kinds alike stays."""

    going: set[str]
    staying: set[str]
    projects: Projects = field(default_factory=Projects)
    """The projects that are removed whole."""
    prompts: set[int] = field(default_factory=set)
    """For the histories that record no id: the `prompt_marks` that only the chats that go have."""

    def of_ids(self, ids: Iterable[str]) -> Whose:
        """Judge a record by the ids that it names. One of a chat that stays outweighs the others."""
        whose = Whose.UNKNOWN
        for each in ids:
            if each in self.staying:
                return Whose.STAYS
            if each in self.going:
                whose = Whose.GOES
        return whose

    def of_name(self, name: str) -> Whose:
        """Judge a path or a key, such as `bubbleId:CHAT:BUBBLE`, by the ids in it."""
        whose = self.of_ids([name, *_SEPARATORS.split(name)])
        if whose is Whose.UNKNOWN and "-" in name:
            return self.of_ids(_UUID.findall(name))
        return whose

    def learn_other_ids(self, paths: Iterable[str]) -> None:
        """Take a second id in the name of a chat's file as that chat's too.

        A chat that was reverted can go on in a new file, and have its rows under that file's id.
        """
        found: dict[Whose, set[str]] = {whose: set() for whose in Whose}
        for path in paths:
            if ids := _UUID.findall(path.rpartition("/")[2]):
                found[self.of_name(path)].update(ids)
        self.staying |= found[Whose.STAYS] - self.going
        self.going |= found[Whose.GOES] - self.staying

    def with_ids_of(self, records: Iterable[Mapping[str, str]]) -> "Owners":
        """Return a copy for which the chats go too that only a list still has in one of the projects."""
        ids = (fields["id"] for fields in records if self.of_fields(fields) is Whose.GOES)
        return replace(self, going=self.going.union(filter(_UUID.fullmatch, ids)))

    def of_fields(self, fields: Mapping[str, object]) -> Whose:
        """Judge a JSON object or a row, by fields such as `sessionId` and `cwd`."""
        named: dict[_Link, list[str]] = {}
        for name, value in fields.items():
            if isinstance(value, str) and len(value) <= LONGEST_NAME and (link := link_of(name)):
                named.setdefault(link, []).append(value)
        for link in (_Link.OWN_ID, _Link.CHAT_ID, _Link.PARENT_ID):
            if link in named and (whose := self.of_ids(named[link])) is not Whose.UNKNOWN:
                return whose
        if any(place in self.projects for place in named.get(_Link.PROJECT, ())):
            return Whose.GOES
        return Whose.UNKNOWN

    def of_entry(self, entry: object) -> Whose:
        """Judge an element of a list, which may also be a bare id or a prompt."""
        if isinstance(entry, str):
            return Whose.GOES if entry in self.going or self._is_prompt(entry) else Whose.UNKNOWN
        if not isinstance(entry, dict):
            return Whose.UNKNOWN
        whose = self.of_fields(entry)
        if whose is Whose.UNKNOWN and "role" not in entry and not _has_chat_id(entry):
            is_theirs = any(self._is_prompt(entry.get(name)) for name in _PROMPT_FIELDS)
            if is_theirs and not self._was_typed_elsewhere(entry):
                return Whose.GOES
        return whose

    def of_torn_record(self, data: bytes) -> Whose:
        """Judge a part of a line by the chats that it names, or else by how its prompt starts."""
        if self.others_are_named_in(data):
            return Whose.STAYS
        if self.are_named_in(data):
            return Whose.GOES
        for prompt in _TORN_PROMPT.findall(data):
            with suppress(ValueError):
                text = json.loads('"' + prompt.decode("utf-8", "ignore") + '"', strict=False)
                if not self.prompts.isdisjoint(_start_marks(text.strip())[-1:]):
                    return Whose.GOES
        return Whose.UNKNOWN

    def are_named_in(self, data: bytes) -> bool:
        """Say whether bytes that cannot be parsed name a chat or a project that goes."""
        text = data.replace(b"\0", b"").decode("utf-8", "replace")
        if not self.going.isdisjoint(_words(text)):
            return True
        return any(path.replace("\\\\", "\\") in self.projects for path in _PATH.findall(text))

    def others_are_named_in(self, data: bytes) -> bool:
        return not self.staying.isdisjoint(_words(data.decode("utf-8", "replace")))

    def _was_typed_elsewhere(self, entry: Mapping[str, object]) -> bool:
        """Say whether an entry names a project in which none of the chats that go has been."""
        project = entry.get("project")
        if not (project and isinstance(project, str)):
            return False
        return self.prompts.isdisjoint([place_mark(project), place_mark(None)])

    def _is_prompt(self, text: object) -> bool:
        return bool(self.prompts) and isinstance(text, str) and digest(text.strip()) in self.prompts


@lru_cache(4096)
def link_of(field_name: str) -> _Link | None:
    """Return how a field or a column of this name can tie its record to a chat."""
    name = field_name.lower().replace("_", "")
    if _PROJECT_FIELD.fullmatch(name):
        return _Link.PROJECT
    if not name.endswith("id") or re.search("fork|source|last|selected|active|current|focused", name):
        return None  # a field such as `forkedFromId` points at a chat from a record that is not part of it
    if name == "id":
        return _Link.OWN_ID
    return _Link.PARENT_ID if "parent" in name or "root" in name else _Link.CHAT_ID


def lists_chats(columns: Collection[str]) -> bool:
    """Say whether a table with these columns gives each of its ids a project."""
    return "id" in columns and _Link.PROJECT in map(link_of, columns)


def names_any(blocks: Iterable[bytes], ids: Iterable[str]) -> bool:
    """Say whether any of these ids occurs anywhere in some bytes."""
    names = [each.encode("utf-8", "surrogatepass") for each in ids]
    return bool(names) and any(name in block for block in blocks for name in names)


def digest(*parts: str) -> int:
    """Return a number by which a file, a row or a prompt can be known again without being kept."""
    return xxh3_64_intdigest("\0".join(parts).encode("utf-8", "surrogatepass"))


def place_mark(project: str | None) -> int:
    """Return the number that notes, among the prompts, a project in which they were typed."""
    return digest("typed in", (project or "").casefold())


def prompt_marks(prompt: str) -> list[int]:
    """Return the numbers by which a prompt is known again, whole or cut off. A short one has none."""
    text = prompt.strip()
    return [digest(text), *_start_marks(text)] if len(text) >= SHORTEST_PROMPT else []


def _start_marks(text: str) -> list[int]:
    return [digest("start", text[:length]) for length in _PROMPT_STARTS if length <= len(text)]


def _has_chat_id(entry: Mapping[str, object]) -> bool:
    return any(name.lower().replace("_", "") in ("sessionid", "conversationid") for name in entry)


def _words(text: str) -> list[str]:
    return [*_WORD.findall(text), *_UUID.findall(text)]
