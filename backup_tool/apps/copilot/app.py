"""Where VS Code keeps Copilot's chats."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backup_tool.apps.copilot import index, sessions, workspaces
from backup_tool.errors import Unreadable
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Finding
from backup_tool.model.mover import Mover
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, Root, no_chats
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.copies import AppWithCopies, Copy
from backup_tool.toolkit.editor_state import DATABASE, ITEMS
from backup_tool.toolkit.editors import EDITORS, hosts_of, processes_of_host, user_folder_rules
from backup_tool.toolkit.vscode import GLOBAL_DATABASE, GLOBAL_STORAGE, WORKSPACES

_EDITORS = {name: EDITORS[name] for name in ("Code", "Code - Insiders", "Code - OSS", "VSCodium")}
_EXTENSION = "github.copilot-chat"
_OF_OTHER_APPS = re.compile(r"\.?(cursor|windsurf|devin|kiro|antigravity)\b", re.IGNORECASE)
"""The editors whose `User` folder is collected for an app of their own."""
_INDEX = (Rows(ITEMS, index.KEY),)


class Copilot(AppWithCopies):
    name = "copilot"
    title = "Copilot Chat"
    lists_each_copy = True
    allow_list = AllowList(
        Files(f"{WORKSPACES}/*/{sessions.OF_WORKSPACE}/*.{{json,jsonl}}"),
        Files(f"{WORKSPACES}/*/{sessions.DEFINITION}"),
        Database(f"{WORKSPACES}/*/{DATABASE}", only=_INDEX),
        Files(f"{GLOBAL_STORAGE}/{sessions.OF_EMPTY_WINDOW}/*.{{json,jsonl}}"),
        Database(GLOBAL_DATABASE, only=_INDEX, beside=sessions.OF_EMPTY_WINDOW),
        # The extension's own copies of the chats above.
        Files(f"{WORKSPACES}/*/{_EXTENSION}/transcripts/*.jsonl", since=2),
        Database(f"{GLOBAL_STORAGE}/{_EXTENSION}/session-store.db", since=2, is_cache=True),
        Files("agentSessionData/*/attachments/**", since=2),
        *no_chats(
            f"{GLOBAL_STORAGE}/transferredChatSessions",
            f"User/**/{_EXTENSION}/{{local-index*,workspace-chunks*,codebase-external*,debug-logs,copilotCli}}",
        ),
        ChatFolder(f"{WORKSPACES}/*/{sessions.OF_WORKSPACE}/**"),
        ChatFolder(f"{GLOBAL_STORAGE}/{sessions.OF_EMPTY_WINDOW}/**"),
        ChatFolder("agentSessionData/**"),
        ChatFolder("User/agentSessionData/**"),
        *user_folder_rules(_EXTENSION, "github.copilot"),
    )

    def roots(self, machine: Machine) -> Iterator[tuple[str, Path]]:
        for product, editor in _EDITORS.items():
            yield from ((product, folder) for folder in editor.folders(machine))
        hosts = hosts_of(machine, _EXTENSION, self.name, "")
        yield from ((product, folder) for product, folder in hosts if not _OF_OTHER_APPS.match(product))

    def is_own(self, process: Process) -> bool:
        return False

    def recorded_processes(self, root: Root, running: Sequence[Process]) -> Iterable[Process]:
        return processes_of_host(root, running)

    def how_to_close(self, processes: Sequence[Process]) -> str:
        return "Quit VS Code completely"

    def copies(self, tree: Tree) -> Iterator[Copy]:
        return sessions.find(tree)

    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        """Also lists the copies that were put into other workspaces since the snapshot."""
        super().plan_restore(saved, wanted, draft)
        self.plan_relist([want.live for want in wanted if want.live and want.live.listed is False], draft)

    def plan_relist(self, chats: Sequence[Chat], draft: Draft) -> None:
        for session in sessions.of_chats(draft.live, chats):
            with suppress(Unreadable):
                if session.chat.messages:
                    session.index.add(session.entry(), draft, session.id)

    def plan_relink(self, chats: Sequence[Chat], mover: Mover) -> None:
        workspaces.plan_relink(chats, mover)

    def findings(self, view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
        if torn := [chat for chat in chats if chat.damage and chat.messages]:
            problem = "VS Code cannot open these chats, as a part of each one's file does not parse."
            fix = "Leave that part out, and keep the original beside it."
            yield Finding("corrupt", self.name, torn, problem, fix, _mend)
        yield from workspaces.findings(view, chats, machine)


def _mend(chats: Sequence[Chat], draft: Draft) -> None:
    for session in sessions.of_chats(draft.live, chats):
        with suppress(Unreadable):
            session.mend(draft)
