"""Where Windsurf keeps its chats, and which processes are its own."""

import re
from collections.abc import Iterator
from pathlib import Path

from backup_tool.apps.windsurf import layout
from backup_tool.model.app import App, ChatFormat, Cleanup, DoctorChecks, Program, each_snapshot
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, OwnFolder, credentials, no_chats
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import vscode
from backup_tool.toolkit.editors import EDITORS, Editor, user_folder_rules
from backup_tool.toolkit.vscode import ITEMS

_EDITORS = (
    EDITORS["Windsurf"],
    Editor("Windsurf - Next", "windsurf ?- ?next"),
    Editor("Devin", "devin([ -]desktop)?"),
)
_CHANNELS = ("windsurf", "windsurf-next")
_SERVER = re.compile(r"/(windsurf|devin)[^/]*/.*language_server[^/]*$")
_CACHE = Rows(ITEMS, layout.CACHE_KEY, members=layout.CACHE_MEMBERS)

_ALLOW_LIST = AllowList(
    Files(f"{layout.CASCADE}/*.pb"),
    Files("implicit/*.pb"),
    Files("memories/**"),
    Files(f"{layout.DEVIN}/*.ndjson"),
    Database(vscode.GLOBAL_DATABASE, only=(_CACHE,), is_cache=True),
    *credentials("mcp_config.json"),
    *no_chats("{bin,database,code_tracker,skills,ws-browser*}"),
    ChatFolder(f"{layout.CASCADE}/**"),
    ChatFolder(f"{layout.DEVIN}/**"),
    *user_folder_rules("codeium.*", "cognition.*"),
    OwnFolder("**", where=lambda root: root.role in (*_CHANNELS, "extra")),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    yield from ((name, machine.home / ".codeium" / name) for name in _CHANNELS)
    for editor in _EDITORS:
        yield from ((editor.product, folder) for folder in vscode.data_folders(machine, editor.product))


def _is_own(process: Process) -> bool:
    is_server = bool(_SERVER.search(process.program.lower()))
    return is_server or any(editor.runs_as(process) for editor in _EDITORS)


def _load_format() -> ChatFormat:
    from backup_tool.apps.windsurf import cascade, chats

    return ChatFormat(
        reader=chats.WindsurfReader(),
        plan_restore=each_snapshot(chats.plan_restore),
        doctor=DoctorChecks(traces=cascade.read_traces),
    )


WINDSURF = App(
    name="windsurf",
    title="Windsurf",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    program=Program(is_own=_is_own),
    cleanup=Cleanup(
        restore_note="Nobody has shown that Windsurf lists a chat whose file is put back. It keeps "
        "only about 20 chats, so it may delete this one or another: take a snapshot before you start it."
    ),
)
