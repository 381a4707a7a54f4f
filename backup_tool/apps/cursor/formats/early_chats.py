"""The earliest chats, which sit whole inside a list in their workspace's database."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from backup_tool.apps.cursor.formats.bubbles import by_id, read_bubble
from backup_tool.apps.cursor.formats.sidebar import TABS, WORKSPACE_LIST, ItemList
from backup_tool.apps.cursor.formats.state_db import StateDb
from backup_tool.model.message import Message
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import objects_at


@dataclass(frozen=True)
class EarlyChat:
    """An entry of a list that holds a whole chat."""

    held_in: ItemList
    entry: Json
    member: str
    """The member of the entry that has its bubbles."""

    def messages(self) -> Iterator[Message]:
        for position, (bubble_id, bubble) in enumerate(by_id(objects_at(self.entry, self.member)).items()):
            yield replace(read_bubble(bubble_id, bubble), slot=str(position))


def find_early_chats(tree: Tree, path: str) -> dict[str, EarlyChat]:
    """Return the chats in a workspace's database, by id."""
    found = {}
    with StateDb.open(tree, path) as database:
        for held_in, member in ((TABS, "bubbles"), (WORKSPACE_LIST, "conversation")):
            for chat_id, entry in held_in.entries(database.items.json_object(held_in.key)):
                if objects_at(entry, member):
                    found[chat_id] = EarlyChat(held_in, entry, member)
    return found
