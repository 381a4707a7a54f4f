"""Finds Gemini CLI's chats, and plans their restore."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from backup_tool.apps.gemini import sessions
from backup_tool.apps.gemini.layout import count_limit
from backup_tool.model.app import Reading
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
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

    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        super().plan_restore(saved, wanted, draft)
        for tree in draft.live if draft.owners() else ():
            if limit := count_limit(tree.root):
                draft.note(
                    f"Gemini CLI keeps only the {limit:,} latest chats of a project, so restored ones can "
                    f"push out others. Raise `maxCount` in {tree.root.path / 'settings.json'} first."
                )
