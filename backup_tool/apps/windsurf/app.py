"""Where Windsurf keeps chats. Cascade's are encrypted, so they are saved and put back as files."""

import re
from collections.abc import Iterator
from pathlib import Path

from backup_tool.apps.windsurf import cache, devin, read, restore
from backup_tool.model.app import App, Cleanup, Program, each_snapshot
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, OwnFolder, credentials, no_chats
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import vscode
from backup_tool.toolkit.editor_state import ITEMS
from backup_tool.toolkit.editors import EDITORS, Editor, user_folder_rules

_EDITORS = (
    EDITORS["Windsurf"],
    Editor("Windsurf - Next", "windsurf ?- ?next"),
    Editor("Devin", "devin([ -]desktop)?"),
)
_CHANNELS = ("windsurf", "windsurf-next")
_SERVER = re.compile(r"/(windsurf|devin)[^/]*/.*language_server[^/]*$")


_ALLOW_LIST = AllowList(
    Files(f"{read.CASCADE}/*.pb"),
    Files("implicit/*.pb"),
    Files("memories/**"),
    Files(f"{devin.FOLDER}/*.ndjson"),
    Database(vscode.GLOBAL_DATABASE, only=(Rows(ITEMS, cache.KEY, members=cache.MEMBERS),), is_cache=True),
    *credentials("mcp_config.json"),
    *no_chats("{bin,database,code_tracker,skills,ws-browser*}"),
    ChatFolder(f"{read.CASCADE}/**"),
    ChatFolder(f"{devin.FOLDER}/**"),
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


WINDSURF = App(
    name="windsurf",
    title="Windsurf",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=read.WindsurfReader(),
    plan_restore=each_snapshot(restore.plan_restore),
    program=Program(is_own=_is_own),
    cleanup=Cleanup(
        restore_note="Nobody has shown that Windsurf lists a chat whose file is put back. It keeps "
        "only about 20 chats, so it may delete this one or another: take a snapshot before you start it."
    ),
)
