"""Where VS Code keeps Copilot's chats.

Very old builds kept chats inside `state.vscdb`. Those are not collected.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from backup_tool.apps.copilot import layout
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, Relinker, each_snapshot
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, no_chats
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.toolkit.editors import EDITORS, hosts_of, processes_of_host, user_folder_rules
from backup_tool.toolkit.vscode import (
    DATABASE,
    DEFINITION,
    GLOBAL_DATABASE,
    GLOBAL_STORAGE,
    ITEMS,
    WORKSPACES,
)

_PRODUCTS = ("Code", "Code - Insiders", "Code - OSS", "VSCodium", "code-server")
_EXTENSION = "github.copilot-chat"
_OF_OTHER_APPS = re.compile(r"\.?(cursor|windsurf|devin|kiro|antigravity)\b", re.IGNORECASE)
"""The editors whose `User` folder is collected for an app of their own."""
_INDEX = (Rows(ITEMS, layout.INDEX_KEY),)


_ALLOW_LIST = AllowList(
    Files(f"{WORKSPACES}/*/{layout.OF_WORKSPACE}/*.{{json,jsonl}}"),
    Files(f"{WORKSPACES}/*/{DEFINITION}"),
    Database(f"{WORKSPACES}/*/{DATABASE}", only=_INDEX),
    Files(f"{GLOBAL_STORAGE}/{layout.OF_EMPTY_WINDOW}/*.{{json,jsonl}}"),
    Database(GLOBAL_DATABASE, only=_INDEX, beside=layout.OF_EMPTY_WINDOW),
    # The extension's own copies of the chats above.
    Files(f"{WORKSPACES}/*/{_EXTENSION}/transcripts/*.jsonl", since=2),
    Database(f"{GLOBAL_STORAGE}/{_EXTENSION}/session-store.db", since=2, is_cache=True),
    Files("agentSessionData/*/attachments/**", since=2),
    *no_chats(
        f"{GLOBAL_STORAGE}/transferredChatSessions",
        f"User/**/{_EXTENSION}/{{local-index*,workspace-chunks*,codebase-external*,debug-logs,copilotCli}}",
    ),
    ChatFolder(f"{WORKSPACES}/*/{layout.OF_WORKSPACE}/**"),
    ChatFolder(f"{GLOBAL_STORAGE}/{layout.OF_EMPTY_WINDOW}/**"),
    ChatFolder("agentSessionData/**"),
    ChatFolder("User/agentSessionData/**"),
    *user_folder_rules(_EXTENSION, "github.copilot"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for product in _PRODUCTS:
        yield from ((product, folder) for folder in EDITORS[product].folders(machine))
    hosts = hosts_of(machine, _EXTENSION, "copilot", "")
    yield from ((product, folder) for product, folder in hosts if not _OF_OTHER_APPS.match(product))


def _load_format() -> ChatFormat:
    from backup_tool.apps.copilot import doctor, relink
    from backup_tool.apps.copilot.sessions import READER

    return ChatFormat(
        reader=READER,
        plan_restore=each_snapshot(READER.plan_restore),
        relinker=Relinker(relink.plan_relink),
        doctor=DoctorChecks(
            findings=doctor.findings,
            documents=READER.documents,
            traces=READER.traces,
            relist=READER.plan_relist,
        ),
    )


COPILOT = App(
    name="copilot",
    title="Copilot Chat",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    reader_version=3,
    takes_aliases=True,
    program=Program(using_root=processes_of_host, how_to_close=lambda _processes: "Quit VS Code completely"),
)
