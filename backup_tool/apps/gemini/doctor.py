"""Finds the whole chats that Gemini CLI's clean-up is about to delete along with a blank file."""

from collections.abc import Iterator, Sequence

from backup_tool.apps.gemini import sessions
from backup_tool.apps.gemini.layout import age_limit_days
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding
from backup_tool.model.view import View
from backup_tool.system.machine import Machine


def find_at_risk(view: View, chats: Sequence[Chat], _machine: Machine) -> Iterator[Finding]:
    swept = (tree for tree in view if age_limit_days(tree.root))
    doubled = (session for tree in swept for session in sessions.find(tree, only_doubled=True))
    threatened = {s.id: s for s in doubled if s.chat.messages and s.blank_namesakes()}

    def repair(chosen: Sequence[Chat], draft: Draft) -> None:
        for chat in chosen:
            threatened[chat.id].set_aside_blank_namesakes(draft, chat.id)
            draft.decide(chat.id, "repair", "the blank file with its id is set aside")

    if found := [chat for chat in chats if chat.id in threatened]:
        problem = "Each of these chats has a blank second file. Gemini CLI's next start deletes both."
        yield Finding("at-risk", found[0].tool, found, problem, "Set the blank files aside.", repair)
