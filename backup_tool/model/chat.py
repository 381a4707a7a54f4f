"""What is known of a chat without its messages, in a form that is the same for every app."""

import uuid
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_128_digest

from backup_tool.model.outline import OutlineRef
from backup_tool.system.jsontext import Json
from backup_tool.system.times import to_iso

Relation = Literal["subagent", "side-chat", "best-of-n", "fork"]


class ChatKey(NamedTuple):
    """Identifies a chat among those of all apps."""

    tool: str
    id: str

    def __str__(self) -> str:
        return f"{self.tool}:{self.id}"


class Store(NamedTuple):
    """Identifies a file by its root's key and its path below that root."""

    root: str
    path: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Chat:
    """One version of a chat, as a reader describes it. Snapshots store these fields by name."""

    tool: str
    id: str
    store: Store
    """The file without which the chat does not exist."""
    outline: OutlineRef
    title: str = ""
    project: str | None = None
    branch: str | None = None
    created: int | None = None
    updated: int | None = None
    prompts: int = 0
    messages: int = 0
    parent: str | None = None
    relation: Relation | None = None
    children: tuple[str, ...] = ()
    """Chats that it says it started. They are restored with it."""
    needs: tuple[str, ...] = ()
    """Chats that it cannot be opened without."""
    listed: bool | None = True
    """Whether the app's list shows it. None if the list could not be read."""
    archived: bool = False
    place: str = ""
    """Where the app files it. Any change here is a move."""
    remnant: bool = False
    """Only a lossy copy is left, which can be read but not opened in the app."""
    damage: str | None = None
    """What is wrong with it, as a text for the user. No logic may depend on the words."""
    store_corrupt: bool = False
    has_unread_content: bool = False
    """Its store also has text in records of a shape that the reader does not know."""
    ages_from: int | None = None
    """The time that the app's own age limit counts from, if it is subject to one."""
    rewound_at: int | None = None
    """When the user last went back, for an app that records that but deletes the later messages."""
    fingerprint: str = ""
    """The reader's own note of what it read, so that it can skip the chat next time."""

    @property
    def key(self) -> ChatKey:
        return ChatKey(self.tool, self.id)

    def was_rewound_since(self, earlier: "Chat") -> bool:
        """Say whether the app recorded a rewind after an earlier version of this chat was last used."""
        return (self.rewound_at or 0) > max(earlier.updated or 0, earlier.rewound_at or 0)

    def to_json(self) -> Json:
        return {
            "tool": self.tool,
            "id": self.id,
            "title": self.title,
            "project": self.project,
            "branch": self.branch,
            "prompts": self.prompts,
            "messages": self.messages,
            "parent": self.parent,
            "relation": self.relation,
            "listed": self.listed,
            "archived": self.archived,
            "remnant": self.remnant,
            "created": to_iso(self.created),
            "updated": to_iso(self.updated),
            "damage": self.damage or ("its database is corrupt" if self.store_corrupt else None),
        }


def updated(chat: Chat, **fields: Any) -> Chat:
    """Work like `replace`, but return the very same chat if it has these values. That is far quicker."""
    for name, value in fields.items():
        if getattr(chat, name) != value:
            return replace(chat, **fields)
    return chat


def copy_id(chat: Chat) -> str:
    """Return the id under which this version of a chat is restored beside one that has diverged."""
    name = f"{chat.key}:{chat.outline.digest_of_ids}".encode("utf-8", "surrogatepass")
    new = uuid.UUID(bytes=xxh3_128_digest(name), version=4)
    return f"ses_{new.hex}" if chat.id.startswith("ses_") else str(new)  # some apps check this prefix


def copy_title(chat: Chat) -> str:
    return f"{chat.title} (restored copy)".lstrip()


class Alias(NamedTuple):
    """Another id and title under which a saved chat is written."""

    id: str
    title: str

    @classmethod
    def for_copy(cls, chat: Chat) -> "Alias":
        return cls(copy_id(chat), copy_title(chat))
