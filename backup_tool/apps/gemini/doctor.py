"""Finds the whole chats that Gemini CLI's clean-up is about to delete, whatever their age."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from backup_tool.apps.gemini import sessions
from backup_tool.apps.gemini.layout import age_limit_days, count_limit
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding
from backup_tool.model.view import Tree, View
from backup_tool.system.machine import Machine


def find_at_risk(view: View, chats: Sequence[Chat], _machine: Machine) -> Iterator[Finding]:
    yield from _with_blank_namesakes(view, chats)
    for tree in view:
        yield from _beyond_the_count(tree, chats)


def _beyond_the_count(tree: Tree, chats: Sequence[Chat]) -> Iterator[Finding]:
    """Report the projects that have too many chats, as after a restore. Just enough is the user's choice."""
    if not (limit := count_limit(tree.root)):
        return
    by_folder, found = defaultdict(list), []
    for chat in sorted(chats, key=lambda chat: -(chat.ages_from or 0)):
        if chat.store.root == tree.root.key and chat.ages_from and not chat.parent:
            by_folder[chat.store.path.rpartition("/")[0]].append(chat)
    for newest_first in by_folder.values():
        if len(newest_first) > limit:
            found += newest_first[limit - 1 :]  # the chat that starts counts too
    if found:
        problem = f"Gemini CLI is set to keep {limit:,} chats of a project, so its next start deletes these."
        fix = f"Raise `general.sessionRetention.maxCount` in {tree.root.path / 'settings.json'}."
        yield Finding("at-risk", tree.root.tool, found, problem, fix)


def _with_blank_namesakes(view: View, chats: Sequence[Chat]) -> Iterator[Finding]:
    swept = (tree for tree in view if age_limit_days(tree.root))
    doubled = (session for tree in swept for session in sessions.find(tree, only_doubled=True))
    threatened = {}
    for session in doubled:
        with suppress(Unreadable):
            if session.chat.messages and session.blank_namesakes():
                threatened[session.id] = session

    def repair(chosen: Sequence[Chat], draft: Draft) -> None:
        for chat in chosen:
            threatened[chat.id].set_aside_blank_namesakes(draft, chat.id)
            draft.decide(chat.id, "repair", "the blank file with its id is set aside")

    if found := [chat for chat in chats if chat.id in threatened]:
        problem = "Each of these chats has a blank second file. Gemini CLI's next start deletes both."
        yield Finding("at-risk", found[0].tool, found, problem, "Set the blank files aside.", repair)
