"""Where Antigravity keeps its chats, and which processes are its own.

The desktop app's choice of which projects to show, in `app_storage.json`, is not collected.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from backup_tool.apps.antigravity import layout
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, References, Relinker
from backup_tool.model.store_names import DAMAGED_SUFFIX
from backup_tool.model.stores import (
    AllowList,
    Bulk,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    credentials,
    no_chats,
)
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import vscode
from backup_tool.toolkit.editors import user_folder_rules
from backup_tool.toolkit.vscode import ITEMS

_ANY, _UUID, _BARE_UUID = "antigravity*", "*-*-*-*-*", "?" * 32
_CONVERSATION_TABLES = ("trajectory_meta*", "steps", "*_metadata", "parent_references", "battle_mode_infos")
_PROGRAM_NAME = re.compile(r"(?:antigravity(?:[ -]ide)?|agy)(?:\.exe)?|\.antigravity-wrapped")
_SHARED_NAMES = ("language_server", "electron")
"""Windsurf and other editors have programs of these names too."""


_ALLOW_LIST = AllowList(
    Database(f"{_ANY}/conversations/*.db", known_tables=_CONVERSATION_TABLES),
    Files(f"{_ANY}/conversations/*.pb"),
    Bulk(f"{_ANY}/brain/*/*.webp", "recordings"),
    Bulk(f"{_ANY}/brain/*/scratch/**", "scratch"),
    Files(f"{_ANY}/brain/{_UUID}/**"),
    Files(f"{_ANY}/brain/{_BARE_UUID}/**", since=2),
    Files(f"{_ANY}/annotations/*.pbtxt"),
    *(Files(f"{_ANY}/{name}") for name in (layout.HUB_FILE, layout.CLI_FILE)),
    Files(f"{_ANY}/*_summaries_proto.pb{DAMAGED_SUFFIX}*"),
    Database(f"{_ANY}/{layout.SUMMARIES}", known_tables=(layout.TABLE,)),
    Files(f"{_ANY}/{layout.HISTORY}"),
    Files(f"{layout.PROJECTS}/*.json"),
    Database(vscode.GLOBAL_DATABASE, only=(Rows(ITEMS, layout.EDITOR_KEY),)),
    *credentials(f"{_ANY}/{{daemon,mcp_config.json}}", "antigravity-browser-profile"),
    *no_chats(
        f"{_ANY}/{{bin,builtin,plugins,skills,code_tracker,implicit,browser_recordings}}",
        f"{_ANY}/{{playground,scratch,worktrees}}",
        f"{_ANY}/brain/tempmediaStorage",
    ),
    ChatFolder(f"{_ANY}/{{conversations,brain}}/**"),
    OwnFolder(f"{_ANY}/**"),
    *credentials("config/mcp_config.json"),
    *no_chats("config/{plugins,skills}"),
    OwnFolder("config/**"),
    *user_folder_rules("google.antigravity*"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    # The root is above the products' folders, so that one which is wiped can still be put back.
    yield "data", machine.home / ".gemini"
    for role, name in (("antigravity", "Antigravity"), ("antigravity-ide", "Antigravity IDE")):
        yield from ((role, folder) for folder in vscode.data_folders(machine, name))


def _is_own(process: Process) -> bool:
    if any(name.startswith(_SHARED_NAMES) for name in process.names):
        return "antigravity" in process.program.lower()
    return any(map(_PROGRAM_NAME.fullmatch, process.names))


def _load_format() -> ChatFormat:
    from backup_tool.apps.antigravity import read, relink, restore

    return ChatFormat(
        reader=read.AntigravityReader(),
        plan_restore=restore.plan_restore,
        relinker=Relinker(relink.plan_relink),
        doctor=DoctorChecks(traces=read.read_traces, relist=restore.plan_relist),
        references=References(files_named_by=restore.files_named_by),
    )


ANTIGRAVITY = App(
    name="antigravity",
    title="Antigravity",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    reader_version=3,
    takes_aliases=True,
    program=Program(
        is_own=_is_own, how_to_close=lambda _processes: "Quit Antigravity and every `agy` session"
    ),
)
