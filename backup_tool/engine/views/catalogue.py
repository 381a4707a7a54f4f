"""The catalogue, which is the list of an app's chats: reading it from a view, storing it and loading it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING

from backup_tool.errors import describe_bug
from backup_tool.model.app import App, Reading
from backup_tool.model.chat import Chat, Store
from backup_tool.model.outline import OutlineRef
from backup_tool.model.view import View, tree_of
from backup_tool.repo.blob import Blob
from backup_tool.system import jsontext, records

if TYPE_CHECKING:
    from backup_tool.repo.reader import Reader
    from backup_tool.repo.writer import Writer

_FIELDS = [field.name for field in fields(Chat)]


@dataclass(frozen=True, slots=True)
class StoredOutline(OutlineRef):
    """An outline that is kept in the repository."""

    blob: Blob


def read_catalogue(
    app: App, view: View, reading: Reading, keep: Callable[[Chat], Chat] = lambda chat: chat
) -> list[Chat]:
    """Return each chat in a view once, by id, with its parent and whether its database is corrupt.

    `keep` converts each chat as it is read, so that a snapshot need not hold every outline in memory.
    """
    chats: dict[str, Chat] = {}
    for chat in app.reader.chats(view, reading):
        other = chats.get(chat.id)
        if other is None or _fullness(chat) > _fullness(other):
            chats[chat.id] = keep(chat)
    unread = {chat.store for chat in chats.values() if chat.has_unread_content}
    reading.not_understood += (str(tree_of(view, store).root.path / store.path) for store in sorted(unread))
    reading.not_understood[:] = dict.fromkeys(reading.not_understood)
    corrupt = {tree.store(path) for tree in view for path in tree.corrupt}
    for chat in list(chats.values()):
        for child in (chats[child_id] for child_id in chat.children if child_id in chats):
            if child.parent is None and child is not chat:
                chats[child.id] = replace(child, parent=chat.id, relation=child.relation or "subagent")
    return [
        replace(chat, store_corrupt=True, fingerprint="") if chat.store in corrupt else chat
        for _, chat in sorted(chats.items())
    ]


def _fullness(chat: Chat) -> tuple[bool, int]:
    return not chat.remnant, chat.messages


def describe_reader_failure(app: App, error: Exception) -> str:
    return f"{app.title}'s chats could not be listed ({describe_bug(error)}). Please report this bug."


def with_stored_outline(chat: Chat, writer: "Writer", reader: "Reader") -> Chat:
    if isinstance(chat.outline, StoredOutline):
        return chat
    blob = writer.store_table(chat.outline.packed())
    return replace(chat, outline=StoredOutline(chat.outline.digest, partial(reader.read, blob), blob))


def store_catalogue(chats: Iterable[Chat], writer: "Writer") -> Blob:
    return writer.store_records(map(to_line, chats))


def to_line(chat: Chat) -> jsontext.Json:
    """Return a chat as a line of a stored catalogue."""
    return chat_to_record(chat, {"version": chat.outline.digest, **records.encode(outline_blob(chat))})


def chat_to_record(chat: Chat, outline: object) -> jsontext.Json:
    return {name: getattr(chat, name) for name in _FIELDS} | {"store": list(chat.store), "outline": outline}


def chat_from_record(record: jsontext.Json, outline: OutlineRef) -> Chat:
    record |= {
        "store": Store(*record["store"]),
        "outline": outline,
        "children": tuple(record["children"]),
        "needs": tuple(record["needs"]),
    }
    return Chat(**{name: record[name] for name in _FIELDS if name in record})


def outline_blob(chat: Chat) -> Blob:
    assert isinstance(chat.outline, StoredOutline)
    return chat.outline.blob


def load_chat(record: jsontext.Json, reader: "Reader") -> Chat:
    """Return the chat in a line of a stored catalogue. Its outline is read only when it is needed."""
    blob = records.decode(Blob, record["outline"])
    outline = StoredOutline(record["outline"]["version"], partial(reader.read, blob), blob)
    return chat_from_record(record, outline)
