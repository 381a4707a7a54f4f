"""Plans the restore and repair of Copilot's chats. `CopilotSession.restore` plans each file and its entry."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from backup_tool.apps.copilot import sessions
from backup_tool.apps.copilot.read import READER
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Finding
from backup_tool.model.view import View


def plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    READER.plan_restore(saved, wanted, draft)
    # Copies that were put into other workspaces since the snapshot need entries too.
    plan_relist([want.live for want in wanted if want.live and want.live.listed is False], draft)


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    for session in sessions.of_chats(draft.live, chats):
        with suppress(Unreadable):
            if session.chat.messages:
                session.index.add(session.entry(), draft, session.id)


def find_damaged(chats: Sequence[Chat]) -> Iterator[Finding]:
    """Report the chats that VS Code rejects although some of their messages can be read."""
    if damaged := [chat for chat in chats if chat.damage and chat.messages]:
        problem = "VS Code cannot open these chats, as a part of each one's file does not parse."
        fix = "Leave that part out, and keep the original beside it."
        yield Finding("corrupt", damaged[0].tool, damaged, problem, fix, _plan_repair)


def _plan_repair(chats: Sequence[Chat], draft: Draft) -> None:
    for session in sessions.of_chats(draft.live, chats):
        with suppress(Unreadable):
            session.repair(draft)
