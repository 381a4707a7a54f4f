"""What `doctor` asks of Cline, for both of its formats."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress

from backup_tool.apps.cline import sessions, tasks
from backup_tool.apps.cline.session_rows import SessionRows
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding, Trace
from backup_tool.model.view import View
from backup_tool.system.machine import Machine
from backup_tool.toolkit.copies import RestoreJob


def findings(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    if machine.other_home:  # its paths are those of the system that runs Cline
        return
    astray = {session.id for tree in view for session in sessions.find(tree, view) if session.looks_elsewhere}
    if found := [chat for chat in chats if chat.id in astray]:
        problem = (
            "Cline looks for the messages of these chats in another folder, as after a move of the home. "
            "It would resume them empty, and then overwrite them."
        )
        yield Finding("corrupt", found[0].tool, found, problem, "Point Cline to where they are.", _refile)


def plan_relist(chats: Sequence[Chat], draft: Draft) -> None:
    tasks.plan_relist(chats, draft)
    _refile(chats, draft)


def read_traces(view: View, present: Container[str]) -> Iterator[Trace]:
    yield from tasks.read_traces(view, present)
    for tree in view:
        yield from (trace for trace in SessionRows(view, tree).traces() if trace.id not in present)


def _refile(chats: Sequence[Chat], draft: Draft) -> None:
    """Restore each session onto itself, which gives it a row and the right path to its messages."""
    by_id = {chat.id: chat for chat in chats}
    for session in (session for tree in draft.live for session in sessions.find(tree, draft.live)):
        if chat := by_id.get(session.id):
            with suppress(Unreadable):
                session.restore(session, RestoreJob(draft, draft.live, chat, overwrite=False))
                if session.looks_elsewhere and chat.id in draft.owners():
                    draft.decide(chat.id, "repair", "Cline is pointed to its messages")
