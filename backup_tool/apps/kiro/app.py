"""Describes Kiro: where it keeps chats, and which programs write them."""

import re
from collections.abc import Container, Iterator
from pathlib import Path

from backup_tool.apps.kiro import cli_database, cli_logs, executions, sessions, workspace_sessions
from backup_tool.model.app import App, DoctorChecks, Program, Relinker, each_snapshot
from backup_tool.model.findings import Trace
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
from backup_tool.model.view import Tree, View
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.copies import Copy, CopyReader
from backup_tool.toolkit.editors import EDITORS, user_folder_rules
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

_EDITOR = EDITORS["Kiro"]
_CLI = re.compile(r"kiro-cli(-chat)?(\.exe)?")
# Two underscores in a row mark a subagent, which is another chat.
_CONVERTED = re.compile(r"(?:sess_|cli_)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:_[^_]+)*")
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
    Files(f"*/{executions.SAVES}/*"),
    Files(f"*/{executions.LIST}"),
    Files("*/*.chat"),
    Files("*/*.chat.damaged-*"),
    Database(
        cli_database.DATABASE,
        logins=tuple(map(Rows, _SHELL_AND_LOGIN_TABLES)),
        archived=tuple(map(Rows, cli_database.TABLES)),
        known_tables=(*cli_database.TABLES, *_SHELL_AND_LOGIN_TABLES),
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


class _Reader(CopyReader):
    def copies(self, tree: Tree) -> Iterator[Copy]:
        for reader in (sessions, cli_logs, workspace_sessions, cli_database):
            yield from reader.find(tree)

    def traces(self, view: View, present: Container[str]) -> Iterator[Trace]:
        known = {self.same_chat(copy.id) for tree in view for copy in self.copies(tree)}
        traces = (trace for tree in view for trace in workspace_sessions.read_traces(tree))
        return (trace for trace in traces if self.same_chat(trace.id) not in known)

    def same_chat(self, chat_id: str) -> str:
        """Return the UUID in an id, to which a conversion to the current format can add.

        A converted chat keeps the id from its last snapshot. Without that, as with `--deep`, the old id
        counts as vanished if Kiro has removed the original.
        """
        match = _CONVERTED.fullmatch(chat_id.lower())
        return match[1] if match else chat_id


_READER = _Reader()
KIRO = App(
    name="kiro",
    title="Kiro",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_READER,
    plan_restore=each_snapshot(_READER.plan_restore),
    program=Program(
        is_own=_is_own,
        how_to_close=lambda _processes: "Quit Kiro completely, and leave every `kiro-cli` chat",
    ),
    relinker=Relinker(_READER.plan_relink),
    doctor=DoctorChecks(documents=_READER.documents, traces=_READER.traces),
)
