"""Finds Gemini CLI's chats."""

from collections.abc import Iterator
from dataclasses import replace

from backup_tool.apps.gemini import sessions
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat
from backup_tool.model.view import Tree, View
from backup_tool.toolkit.copies import Copy, CopyReader


class GeminiReader(CopyReader):
    """Reads the session files."""

    def copies(self, tree: Tree) -> Iterator[Copy]:
        return sessions.find(tree)

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        """Give each subagent its parent's age, since the client deletes it with that chat."""
        subagents, ages = [], {}
        for chat in super().chats(view, reading):
            if chat.parent:
                subagents.append(chat)
            else:
                ages[chat.id] = chat.ages_from
                yield chat
        yield from (replace(chat, ages_from=ages.get(chat.parent or "")) for chat in subagents)
