"""A chat as the library knows it, and ways to order such chats."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.listing import ListedChat
from backup_tool.engine.views.inventory import NOW
from backup_tool.errors import BadUsage
from backup_tool.library.where import Sort
from backup_tool.model.chat import ChatKey
from backup_tool.system.jsontext import Json

Standing = Literal["listed", "away", "dismissed", "elsewhere", "remainder", "rewound"]
"""`away`: only in a snapshot and yet not lost, as on a new machine or with its drive unplugged.
`elsewhere`: only another host has it. `remainder`: what the disk has of a chat that is partly lost.
`rewound`: a chat as it was before an edit or a retry dropped some of its messages."""
OWN: tuple[Standing, ...] = ("listed", "away")
"""What a list shows by default."""
SECOND_VERSIONS: tuple[Standing, ...] = ("remainder", "rewound")
"""A chat that has such an entry also has a main one. They are there to be searched."""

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
        if self.standing == "rewound":
            return f"{cache_name(self.chat.key)} as {self.chat.outline.digest_of_ids}"
        return cache_name(self.chat.key, self.standing)

    @property
    def shown_from(self) -> str | None:
        """The snapshot to name in order to see this version, unless it is the one shown by default."""
        if self.standing not in SECOND_VERSIONS:
            return None
        return self.snapshot.short_id if self.snapshot else NOW

    @property
    def version(self) -> str:
        """Changes whenever its messages may have."""
        chat = self.chat
        facts = f"{APPS[chat.tool].reader.version} {chat.outline.digest} {chat.updated} {chat.fingerprint}"
        return xxh3_64_hexdigest(facts.encode("utf-8", "replace"))

    @property
    def time(self) -> int:
        return self.chat.updated or self.chat.created or 0

    @property
    def resume_command(self) -> Sequence[str]:
        """The app's own, to be run in the project's folder. Empty if there is none for this chat."""
        chat = self.chat
        can_resume = not chat.remnant and chat.relation != "subagent" and _PLAIN_ID.fullmatch(chat.id)
        return APPS[chat.tool].program.resume_command(chat) if can_resume else ()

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


def cache_name(key: ChatKey, standing: Standing = "listed") -> str:
    return ascii(str(key)) + " on disk" * (standing == "remainder")


def in_order(entries: Iterable[Entry], sort: Sort) -> list[Entry]:
    if sort not in get_args(Sort):
        raise BadUsage(f"There is no order called `{sort}`.", f"The orders are: {', '.join(get_args(Sort))}.")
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
