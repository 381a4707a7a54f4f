"""Where Cursor's editor keeps its chats, and which processes are its own.

Its databases are stored whole, since the format changes often and a whole image is the last resort.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from backup_tool.apps.cursor.formats import state_db
from backup_tool.apps.cursor.formats.state_db import CONTENT, ITEMS, LIST_TABLES, MCP, TABLES
from backup_tool.apps.cursor.layout import AGENT_STORES, HOST_SESSIONS, SDK_STORES
from backup_tool.model.app import (
    App,
    ChatFormat,
    DoctorChecks,
    Hook,
    Program,
    References,
    Relinker,
    each_snapshot,
)
from backup_tool.model.stores import (
    AllowList,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    credentials,
    no_chats,
    of_other_apps,
)
from backup_tool.sqlite.excerpts import CHAT, Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import vscode
from backup_tool.toolkit.editors import lock_holders, user_folder_rules

_LOGINS = (
    *(Rows(ITEMS, prefix) for prefix in ("cursorAuth/", "secret://", "mcpOAuth.")),
    # Cursor's MCP code also writes among the chats. Its keys there are not documented, so this takes
    # those that are named like its keys in `ItemTable`. No known kind of chat row is.
    Rows(CONTENT, MCP, among_chats=True),
)
_LIST_KEYS = (
    *("composer.composerData", "composer.composerHeaders", "composer.plan", "cursor/pinnedComposers"),
    *("workbench.panel.aichat.view.aichat.chatdata", "workbench.panel.composerChatViewPane."),
    *("glass.localAgentProject", "aiService.prompts", "aiService.generations"),
)
_CONTENT_KEYS = (
    *("composerData:", "composerConv", "composerDraft:", "composer.content.", "composer.composerHeaders."),
    *("bubbleId:", "agentKv:", "checkpointId:", "codeBlock", "ofsContent:", "messageRequestContext:"),
    *("inlineDiff", "patch-graph:"),
)
_CHAT_ROWS = (
    *map(Rows, LIST_TABLES),
    *(Rows(ITEMS, key) for key in _LIST_KEYS),
    *(Rows(CONTENT, key) for key in _CONTENT_KEYS),
)
"""The only rows that go into an archive."""
_OWN_KEYS = (
    *("composerData", "composerConvHeaders", "composerConversationState", "composerDraft", "bubbleId"),
    *("agentKv:checkpoint", "checkpointId", "codeBlockDiff", "codeBlockPartialInlineDiffFates"),
)
_REWRITTEN = (
    *(Rows(ITEMS, key) for key in _LIST_KEYS),
    *(Rows(CONTENT, f"{key}:{CHAT}", among_chats=True) for key in _OWN_KEYS),
)
_PROJECT_FOLDERS = ("agent-tools", "assets", "uploads", "canvases")
_PROGRAM_NAME = re.compile(r"cursor(?: nightly)?(?:\.exe)?|cursor-bin|\.cursor-wrapped|cursor.*\.appimage")
_LOOK_ALIKE = re.compile(r"/contents/frameworks/|(?:^|/)(?:\.cursor-server|cursor-agent)/")
"""Helper processes, the server for remote windows and the CLI can have the same names."""


_STATE = Database(
    f"{vscode.WORKSPACES}/*/state.vscdb",
    is_sound=state_db.is_sound,
    belongs=state_db.belongs,
    schema=state_db.SCHEMA,
    archived=_CHAT_ROWS,
    known_tables=TABLES,
    rewritten=_REWRITTEN,
    shared=(Rows(CONTENT, state_db.BLOB),),
)
_ALLOW_LIST = AllowList(
    replace(_STATE, pattern=vscode.GLOBAL_DATABASE, logins=_LOGINS),
    Database(f"{vscode.GLOBAL_DATABASE}.backup", spare_of="state.vscdb"),
    Database(f"{vscode.GLOBAL_DATABASE}.corrupted.*", spare_of="state.vscdb"),
    _STATE,
    Database(f"{_STATE.pattern}.backup", spare_of="state.vscdb"),
    Database(f"{_STATE.pattern}.corrupted.*", spare_of="state.vscdb"),
    Files(f"{vscode.WORKSPACES}/*/workspace.json"),
    Files(f"{vscode.WORKSPACES}/*/images/**"),
    Files("Workspaces/*/workspace.json"),
    Files("glassMultiRootWorkspaces/*.code-workspace"),
    Database(f"{HOST_SESSIONS}/*/session.sqlite", is_sound=state_db.is_sound, known_tables=TABLES),
    Files(f"{HOST_SESSIONS}/*/meta.json"),
    Files(f"{AGENT_STORES}/**"),
    Database(f"{SDK_STORES}/index.db", known_tables=("agents", "runs", "run_events")),
    Database(f"{SDK_STORES}/agents/*/store.db", known_tables=("blobs", "meta")),
    Files("projects/*/agent-transcripts/**/*.{jsonl,txt}"),
    *(Files(f"projects/*/{folder}/**") for folder in _PROJECT_FOLDERS),
    Files("projects/*/terminals/**", is_private=True),
    Files("plans/**"),
    *credentials("mcp.json", "cli-config.json"),
    *no_chats(
        "{extensions,worktrees,plugins,skills,skills-cursor,ai-tracking,browser-logs,snapshots}",
        "projects/*/mcps",
        f"{vscode.GLOBAL_STORAGE}/conversation-search.db*",
        "User/**/anysphere.cursor-{retrieval,commits}",
    ),
    *of_other_apps("chats", "acp-sessions"),
    ChatFolder(f"{HOST_SESSIONS}/**"),
    ChatFolder("projects/*/agent-transcripts/**"),
    ChatFolder("projects/*/sdk-agent-store/**"),
    *user_folder_rules("anysphere.*"),
    OwnFolder("projects/*/**"),
    OwnFolder("**", where=lambda root: root.role in ("dot", "extra")),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    yield from (("data", folder) for folder in vscode.data_folders(machine, "Cursor"))
    yield from (("nightly", folder) for folder in vscode.data_folders(machine, "Cursor Nightly"))
    for folder in (machine.variable("CURSOR_DATA_DIR"), machine.home / ".cursor"):
        if folder:
            yield "dot", folder


def _end_of_chat_hook(machine: Machine, command: Sequence[str]) -> Hook:
    for_powershell = " ".join(["&", *("'" + word.replace("'", "''") + "'" for word in command)])
    entry = {"command": for_powershell if machine.os == "windows" else shlex.join(command), "timeout": 10}
    return Hook(machine.home / ".cursor/hooks.json", ("stop", "sessionEnd"), entry, {"version": 1})


def _is_own(process: Process) -> bool:
    if not any(map(_PROGRAM_NAME.fullmatch, process.names)):
        return False
    paths = [process.program, *process.args[:1]]
    if not _PROGRAM_NAME.fullmatch(process.program.rpartition("/")[2].lower()):
        paths += process.args[1:2]  # the program is an interpreter, and this is its script
    return not any(_LOOK_ALIKE.search(path.replace("\\", "/").lower()) for path in paths)


def _load_format() -> ChatFormat:
    from backup_tool.apps.cursor import doctor, relink, restore, sdk
    from backup_tool.apps.cursor.read import CursorReader

    return ChatFormat(
        reader=CursorReader(),
        plan_restore=each_snapshot(restore.plan_restore),
        relinker=Relinker(relink.plan_relink, relink.was_in),
        doctor=DoctorChecks(
            findings=doctor.find_stranded, traces=doctor.read_traces, relist=doctor.plan_relist
        ),
        references=References(shared_rows=restore.shared_rows, projects=sdk.read_projects),
    )


CURSOR = App(
    name="cursor",
    title="Cursor",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    program=Program(is_own=_is_own, using_root=lambda root, running: lock_holders(root.path, running)),
    hook=_end_of_chat_hook,
    takes_aliases=True,
    reader_version=3,
    companions=("cursor-cli",),
)
