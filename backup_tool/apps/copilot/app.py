"""Where VS Code keeps Copilot's chats.

Very old builds kept chats inside `state.vscdb`. Those are not collected.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from backup_tool.apps.copilot import chat_index, relink, sessions
from backup_tool.apps.copilot.sessions import READER
from backup_tool.model.app import App, DoctorChecks, Program, Relinker, each_snapshot
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Finding
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, no_chats
from backup_tool.model.view import View
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.toolkit.editor_state import DATABASE, ITEMS
from backup_tool.toolkit.editors import EDITORS, hosts_of, processes_of_host, user_folder_rules
from backup_tool.toolkit.vscode import GLOBAL_DATABASE, GLOBAL_STORAGE, WORKSPACES
from backup_tool.toolkit.workspaces import DEFINITION

_PRODUCTS = ("Code", "Code - Insiders", "Code - OSS", "VSCodium")
_EXTENSION = "github.copilot-chat"
_OF_OTHER_APPS = re.compile(r"\.?(cursor|windsurf|devin|kiro|antigravity)\b", re.IGNORECASE)
"""The editors whose `User` folder is collected for an app of their own."""
_INDEX = (Rows(ITEMS, chat_index.KEY),)


_ALLOW_LIST = AllowList(
    Files(f"{WORKSPACES}/*/{sessions.OF_WORKSPACE}/*.{{json,jsonl}}"),
    Files(f"{WORKSPACES}/*/{DEFINITION}"),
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


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for product in _PRODUCTS:
        yield from ((product, folder) for folder in EDITORS[product].folders(machine))
    hosts = hosts_of(machine, _EXTENSION, "copilot", "")
    yield from ((product, folder) for product, folder in hosts if not _OF_OTHER_APPS.match(product))


def _findings(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    if damaged := [chat for chat in chats if chat.damage and chat.messages]:
        problem = "VS Code cannot open these chats, as a part of each one's file does not parse."
        fix = "Leave that part out, and keep the original beside it."
        yield Finding("corrupt", damaged[0].tool, damaged, problem, fix, READER.plan_repair)
    yield from relink.find_stranded(view, chats, machine)


COPILOT = App(
    name="copilot",
    title="Copilot Chat",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=READER,
    plan_restore=each_snapshot(READER.plan_restore),
    program=Program(using_root=processes_of_host, how_to_close=lambda _processes: "Quit VS Code completely"),
    relinker=Relinker(relink.plan_relink),
    doctor=DoctorChecks(findings=_findings, documents=READER.documents, relist=READER.plan_relist),
)
