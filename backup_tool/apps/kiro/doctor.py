"""Finds the sessions that are in another bucket than the one that Kiro now reads for their workspace.

A bucket counts only if Kiro itself has filed a session there, so a change in how it names them hides nothing.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from backup_tool.apps.kiro import sessions
from backup_tool.apps.kiro.sessions import KiroSession, bucket_of
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft
from backup_tool.model.findings import Finding
from backup_tool.model.mover import Mover
from backup_tool.model.relocation import Relocation
from backup_tool.model.view import Tree, View
from backup_tool.system.machine import Machine
from backup_tool.system.times import parse_instant


def find_stranded(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    def repair(chosen: Sequence[Chat], draft: Draft) -> None:
        ids, mover = {chat.id for chat in chosen}, Mover(Relocation((), machine), draft)
        for session, neighbour in (pair for tree in draft.live for pair in _stranded(tree)):
            if session.id in ids:
                session.move_beside(neighbour, mover)

    stranded = {session.id for tree in view for session, _ in _stranded(tree)}
    if found := [chat for chat in chats if chat.id in stranded]:
        problem = "Kiro now knows their workspace by another id, so it hides these chats or shows them empty."
        fix = "Move them to the workspace that it opens now."
        yield Finding("other-workspace", found[0].tool, found, problem, fix, repair)


def _stranded(tree: Tree) -> Iterator[tuple[KiroSession, KiroSession]]:
    """Yield each such session, with one that is in the bucket where it belongs."""
    leads = [session for session in sessions.find(tree) if session.id == session.lead and session.folders]
    well_filed = {(each.bucket, each.id): each for each in leads if each.bucket == bucket_of(each.folders)}
    in_bucket = {bucket: session for (bucket, _), session in well_filed.items()}
    last_used: defaultdict[str, int] = defaultdict(int)
    namesakes = defaultdict(list)
    for session in leads:
        time = parse_instant(session.facts.get("lastModifiedAt") or session.facts.get("createdAt"))
        last_used[session.bucket] = max(last_used[session.bucket], time or 0)
        namesakes[session.id].append(session)

    for session in leads:
        others = [other for other in namesakes[session.id] if other is not session]
        if not all(other.is_shell for other in others):
            continue
        # Once a workspace gains or loses a folder, Kiro opens its chats as empty shells in the new bucket.
        shells = (other for other in others if (other.bucket, other.id) in well_filed)
        neighbour = max(shells, key=lambda shell: last_used[shell.bucket], default=None)
        # One that is no newer is what an interrupted relink has left behind.
        if not neighbour or last_used[neighbour.bucket] <= last_used[session.bucket]:
            neighbour = in_bucket.get(bucket_of(session.folders)) if _is_misfiled(session) else None
        if neighbour and not (session.is_shell or session.is_removed):
            yield session, neighbour


def _is_misfiled(session: KiroSession) -> bool:
    """Say whether a session's bucket is not that of its folders. The CLI resolves links in them first."""
    if session.bucket == bucket_of(session.folders):
        return False
    return session.bucket != bucket_of(os.path.realpath(path.replace("\0", "")) for path in session.folders)
