"""Describes Kiro: where it keeps chats, and which programs write them."""

import re
from collections.abc import Iterator
from pathlib import Path

from backup_tool.apps.kiro import layout
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, Relinker, each_snapshot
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
from backup_tool.toolkit.editors import EDITORS, user_folder_rules
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_EDITOR = EDITORS["Kiro"]
_CLI = re.compile(r"kiro-cli(-chat)?(\.exe)?")
_SHELL_AND_LOGIN_TABLES = ("auth_kv", "state", "history")
_LOCAL_DATA = {"linux": ".local/share", "macos": "Library/Application Support", "windows": "AppData/Local"}
_LOCAL_DATA_VARIABLES = {"linux": "XDG_DATA_HOME", "windows": "LOCALAPPDATA"}

_ALLOW_LIST = AllowList(
    Files("sessions/cli/*.{json,jsonl,history}"),
    Files("sessions/*/*/{session.json,messages.jsonl,publish.cursor}"),
    Files("sessions/*/*/sub-executions/*.jsonl"),
    Bulk("sessions/*/*/snapshots/**", "snapshots"),
    Files("session-index/*.jsonl"),
    Files("workspace-sessions/**/*.json"),
    Files(f"*/{layout.SAVES}/*"),
    Files(f"*/{layout.LIST}"),
    Files("*/*.chat"),
    Files("*/*.chat.damaged-*"),
    Database(
        layout.CLI_DATABASE,
        logins=tuple(map(Rows, _SHELL_AND_LOGIN_TABLES)),
        archived=tuple(map(Rows, layout.CLI_TABLES)),
        known_tables=(*layout.CLI_TABLES, *_SHELL_AND_LOGIN_TABLES),
    ),
    *credentials("{settings,profile.json,config.json}"),
    *no_chats(
        "{extensions,powers,skills,index,dev_data,.diffs,session-leases,workspace-roots,knowledge_bases}",
        "sessions/*/.index",
        "sessions/**/*.lock",
        f"{{{'?' * 32},default}}/*/**",  # copies of a project's files
    ),
    ChatFolder("sessions/**"),
    ChatFolder("workspace-sessions/**"),
    *user_folder_rules(),
    OwnFolder("**", where=lambda root: root.role != "editor"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for folder in filter(None, (machine.variable("KIRO_HOME"), machine.home / ".kiro")):
        yield "dot", folder
    for folder in _EDITOR.folders(machine):
        yield "agent", folder / GLOBAL_STORAGE / "kiro.kiroagent"
    if override := machine.variable(_LOCAL_DATA_VARIABLES.get(machine.os, "")):
        yield "cli", override / "kiro-cli"
    for system in (machine.os, *_LOCAL_DATA) if machine.any_layout else (machine.os,):
        yield "cli", machine.home / _LOCAL_DATA[system] / "kiro-cli"
    yield from (("editor", folder) for folder in _EDITOR.folders(machine))


def _is_own(process: Process) -> bool:
    return _EDITOR.runs_as(process) or any(map(_CLI.fullmatch, process.names))


def _load_format() -> ChatFormat:
    from backup_tool.apps.kiro.doctor import find_stranded
    from backup_tool.apps.kiro.read import KiroReader

    reader = KiroReader()

    return ChatFormat(
        reader=reader,
        plan_restore=each_snapshot(reader.plan_restore),
        relinker=Relinker(reader.plan_relink),
        doctor=DoctorChecks(findings=find_stranded, documents=reader.documents, traces=reader.traces),
    )


KIRO = App(
    name="kiro",
    title="Kiro",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    takes_aliases=True,
    program=Program(
        is_own=_is_own,
        how_to_close=lambda _processes: "Quit Kiro completely, and leave every `kiro-cli` chat",
    ),
)
