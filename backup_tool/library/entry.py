"""A chat as the library lists it, and ways to sort and group such chats."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from xxhash import xxh3_64_hexdigest

from backup_tool.apps.registry import APPS
from backup_tool.engine.history.compare import Kind
from backup_tool.engine.history.versions import ChatVersion
from backup_tool.engine.views.inventory import NOW, CrossAppCopies
from backup_tool.errors import BadUsage
from backup_tool.model.chat import ChatKey
from backup_tool.repo.manifest import Manifest
from backup_tool.system.jsontext import Json

Sort = Literal["newest", "oldest", "messages"]
Standing = Literal["listed", "away", "dismissed", "elsewhere", "remainder", "rewound", "variant"]
"""Why a chat is in the library:

listed     It is on disk, or it is lost.
away       Only a snapshot has it, yet it is not lost: this is a new computer, or its drive is unplugged.
dismissed  It is lost, and the user does not want to hear of it.
elsewhere  Only another computer has it.
remainder  This is what the disk still has of a chat that is partly lost.
rewound    This is a chat as it was before an edit or a retry dropped some of its messages.
variant    This is another computer's version, with messages that the chat's main entry lacks.
"""
OWN: tuple[Standing, ...] = ("listed", "away")
"""The standings that a list shows by default."""
SECOND_VERSIONS: tuple[Standing, ...] = ("remainder", "rewound", "variant")
"""These entries come in addition to a chat's main one, so that their messages can be searched."""
Action = Literal["edited", "read"]

_SHORT_ID = 8
_PLAIN_ID = re.compile(r"\w[\w.-]*")


class FileUse(NamedTuple):
    """A file that a chat edited, or only read."""

    path: str
    action: Action


@dataclass(frozen=True)
class Entry(ChatVersion):
    """A chat in its best version, with its labels and whether it is lost."""

    snapshot: Manifest | None = None
    loss: Kind | None = None
    standing: Standing = "listed"
    nickname: str | None = None
    tags: tuple[str, ...] = ()
    project_inferred: bool = False
    preview: str | None = None
    """The start of the first prompt, if it was asked for."""
    files: tuple[FileUse, ...] | None = None
    """The files that it used, the edited ones first, if they were asked for."""

    @cached_property
    def name(self) -> str:
        """Its key in the caches."""
        if self.standing == "rewound":
            return f"{cache_name(self.chat.key)} as {self.chat.outline.digest_of_ids}"
        if self.standing == "variant":
            return f"{cache_name(self.chat.key)} elsewhere as {self.chat.outline.digest}"
        return cache_name(self.chat.key, self.standing)

    @property
    def shown_from(self) -> str | None:
        """The snapshot to give to `show` for this version, or None if `show` gives it by default."""
        if self.standing not in SECOND_VERSIONS:
            return None
        return self.snapshot.short_id if self.snapshot else NOW

    @property
    def version(self) -> str:
        """A hash that changes whenever its messages may have changed."""
        chat = self.chat
        facts = f"{APPS[chat.tool].reader_version} {chat.outline.digest} {chat.updated} {chat.fingerprint}"
        return xxh3_64_hexdigest(facts.encode("utf-8", "replace"))

    @property
    def time(self) -> int:
        return self.chat.updated or self.chat.created or 0

    @property
    def resume_command(self) -> Sequence[str]:
        """The app's command to go on with the chat, run in the project's folder. Empty if there is none."""
        chat = self.chat
        can_resume = not chat.remnant and chat.relation != "subagent" and _PLAIN_ID.fullmatch(chat.id)
        return APPS[chat.tool].program.resume_command(chat) if can_resume else ()

    def short_path(self, path: str) -> str:
        """Return a path from the chat's project on, if it is in there."""
        project = (self.chat.project or "").rstrip("/\\").casefold()
        is_inside = project and path.casefold().startswith((f"{project}/", f"{project}\\"))
        return path[len(project) + 1 :] if is_inside else path

    def has_id(self, word: str) -> bool:
        """Say whether a word is this chat's id, or as much of it as a list prints."""
        chat_id, start = self.chat.id.lower(), word.lower().removeprefix(f"{self.chat.tool}:")
        return chat_id == start or (len(start) >= _SHORT_ID and chat_id.startswith(start))

    def to_json(self) -> Json:
        fields = super().to_json() | {
            "lost": self.loss is not None,
            "change": self.loss,
            "nickname": self.nickname,
            "tags": list(self.tags),
            "project_inferred": self.project_inferred,
            "dismissed": self.standing == "dismissed",
            "host": self.snapshot.host.name if self.snapshot else None,
            "resume": list(self.resume_command) or None,
        }
        if self.preview is not None:
            fields["preview"] = self.preview
        if self.files is not None:
            fields["files"] = [use._asdict() for use in self.files]
        return fields


def cache_name(key: ChatKey, standing: Standing = "listed") -> str:
    name = ascii(str(key))
    return f"{name} on disk" if standing == "remainder" else name


def in_order(entries: Iterable[Entry], sort: Sort) -> list[Entry]:
    if sort not in get_args(Sort):
        raise BadUsage(f"There is no order called `{sort}`.", f"The orders are: {', '.join(get_args(Sort))}.")
    ordered = sorted(entries, key=lambda entry: (entry.time, entry.chat.key))
    if sort == "messages":
        ordered.sort(key=lambda entry: entry.chat.messages)
    return ordered if sort == "oldest" else ordered[::-1]


def fold_subagents(entries: Sequence[Entry]) -> list[tuple[Entry, list[Entry]]]:
    """Pair each top-level chat with all the subagents below it. A fork is a top-level chat."""
    by_key = {entry.chat.key: entry for entry in entries}

    def top(entry: Entry) -> Entry:
        passed, current = {entry.chat.key}, entry
        while current.chat.parent and current.chat.relation != "fork":
            if (key := ChatKey(current.chat.tool, current.chat.parent)) in passed:  # a cycle
                return entry
            if key not in by_key:
                break
            passed.add(key)
            current = by_key[key]
        return current

    tops, below = [], defaultdict[ChatKey, list[Entry]](list)
    for entry in entries:
        if (parent := top(entry)) is entry:
            tops.append(entry)
        else:
            below[parent.chat.key].append(entry)
    return [(entry, below[entry.chat.key]) for entry in tops]


def without_copies(entries: Collection[Entry]) -> list[Entry]:
    """Leave out the chats that are only one app's copy of another app's chat."""
    cross_app = CrossAppCopies(entry.chat for entry in entries)
    return [entry for entry in entries if entry.chat not in cross_app]
