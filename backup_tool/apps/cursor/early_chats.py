"""The earliest chats, which sit whole inside a list in their workspace's database."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from backup_tool.apps.cursor.bubbles import read_bubble
from backup_tool.apps.cursor.composer import inline_order
from backup_tool.apps.cursor.sidebar import HEADS_SHAPE, TABS, TABS_SHAPE, WORKSPACE_LIST, Workspace
from backup_tool.apps.cursor.state_db import StateDb
from backup_tool.model.chat import Chat, Message, Outline, OutlineRef, Tally, as_title
from backup_tool.model.view import Tree
from backup_tool.system.jsontext import Json
from backup_tool.system.times import parse_instant
from backup_tool.toolkit.fields import objects_at, text_at
from backup_tool.toolkit.json_list import ListShape

_LAYOUTS = ((TABS, TABS_SHAPE, "bubbles"), (WORKSPACE_LIST, HEADS_SHAPE, "conversation"))


@dataclass(frozen=True)
class EarlyChat:
    key: str
    shape: ListShape
    entry: Json
    member: str
    """Where the entry has its bubbles."""
    bubbles: list[Json]

    def messages(self) -> Iterator[Message]:
        for position, item in enumerate(inline_order(self.bubbles).inline.items()):
            yield replace(read_bubble(*item), slot=str(position))


def find(tree: Tree, path: str) -> dict[str, EarlyChat]:
    found = {}
    with StateDb.open(tree, path) as database:
        for key, shape, content in _LAYOUTS:
            for entry in objects_at(database.items.json_object(key), shape.member or ""):
                if (chat_id := text_at(entry, shape.id_field or "")) and (
                    bubbles := objects_at(entry, content)
                ):
                    found[chat_id] = EarlyChat(key, shape, entry, content, bubbles)
    return found


def read_chats(tree: Tree, workspace: Workspace) -> Iterator[Chat]:
    for chat_id, early in find(tree, workspace.database).items():
        entry, tally = early.entry, Tally.of(early.messages())
        yield Chat(
            tool=tree.root.tool,
            id=chat_id,
            store=tree.store(workspace.database),
            outline=OutlineRef.to(Outline.of(tally.ids, tally=tally)),
            title=as_title(entry.get("chatTitle") or entry.get("name")) or tally.first_prompt,
            project=workspace.project,
            created=parse_instant(entry.get("createdAt")) or tally.first_time,
            updated=parse_instant(entry.get("lastSendTime") or entry.get("lastUpdatedAt")),
            prompts=tally.prompts,
            messages=len(tally.ids),
            place=f"{tree.root.key}/{workspace.id}",
        )
