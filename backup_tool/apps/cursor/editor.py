"""Cursor's editor and Agents Window."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from backup_tool.apps.cursor import attach, catalogue, doctor, early_chats, host_store, restore
from backup_tool.apps.cursor.attachments import AGENT_STORES
from backup_tool.apps.cursor.closure import Closure, owned_keys
from backup_tool.apps.cursor.composer import Composer
from backup_tool.apps.cursor.sidebar import workspace_of
from backup_tool.apps.cursor.state_db import CONTENT, HEADERS, ITEMS, SCHEMA, StateDb, belongs, is_sound
from backup_tool.apps.cursor.transcripts import Transcript
from backup_tool.model.app import (
    App,
    ChatReader,
    DoctorChecks,
    Hook,
    Program,
    Reading,
    References,
    Relinker,
    each_snapshot,
)
from backup_tool.model.chat import Chat, Message, Spending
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
from backup_tool.model.view import View, tree_of
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.rows import Row
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import vscode
from backup_tool.toolkit.editors import lock_holders, user_folder_rules
from backup_tool.toolkit.key_values import key_match

_LOGINS = (Rows(ITEMS, "cursorAuth/"), Rows(ITEMS, "secret://"))
_REMOTE_HEADERS = "remoteAgentHeaders"
_TABLES = (ITEMS, CONTENT, HEADERS, _REMOTE_HEADERS)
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
    Rows(HEADERS),
    Rows(_REMOTE_HEADERS),
    *(Rows(ITEMS, key) for key in _LIST_KEYS),
    *(Rows(CONTENT, key) for key in _CONTENT_KEYS),
)
_PROJECT_FOLDERS = ("agent-tools", "assets", "uploads", "canvases")
_PROGRAM_NAME = re.compile(r"cursor(?: nightly)?(?:\.exe)?|cursor-bin|\.cursor-wrapped|cursor.*\.appimage")
_LOOK_ALIKE = re.compile(r"/contents/frameworks/|(?:^|/)(?:\.cursor-server|cursor-agent)/")


_ALLOW_LIST = AllowList(
    Database(
        vscode.GLOBAL_DATABASE,
        logins=_LOGINS,
        is_sound=is_sound,
        belongs=belongs,
        schema=SCHEMA,
        archived=_CHAT_ROWS,
        known_tables=_TABLES,
    ),
    Database(f"{vscode.GLOBAL_DATABASE}.backup", spare_of="state.vscdb"),
    Database(f"{vscode.GLOBAL_DATABASE}.corrupted.*", spare_of="state.vscdb"),
    Database(
        f"{vscode.WORKSPACES}/*/state.vscdb",
        is_sound=is_sound,
        belongs=belongs,
        schema=SCHEMA,
        archived=_CHAT_ROWS,
        known_tables=_TABLES,
    ),
    Database(f"{vscode.WORKSPACES}/*/state.vscdb.backup", spare_of="state.vscdb"),
    Database(f"{vscode.WORKSPACES}/*/state.vscdb.corrupted.*", spare_of="state.vscdb"),
    Files(f"{vscode.WORKSPACES}/*/workspace.json"),
    Files(f"{vscode.WORKSPACES}/*/images/**"),
    Files("Workspaces/*/workspace.json"),
    Files("glassMultiRootWorkspaces/*.code-workspace"),
    Database(f"{host_store.SESSIONS}/*/session.sqlite", is_sound=is_sound, known_tables=_TABLES),
    Files(f"{host_store.SESSIONS}/*/meta.json"),
    Files(f"{AGENT_STORES}/**"),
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
    ChatFolder(f"{host_store.SESSIONS}/**"),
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
    return Hook(machine.home / ".cursor/hooks.json", "sessionEnd", entry, {"version": 1})


def _is_own(process: Process) -> bool:
    is_script = not _PROGRAM_NAME.fullmatch(process.program.rpartition("/")[2].lower())
    places = (path.replace("\\", "/").lower() for path in (process.program, *process.args[: 1 + is_script]))
    return any(map(_PROGRAM_NAME.fullmatch, process.names)) and not any(map(_LOOK_ALIKE.search, places))


def _was_in(chat: Chat, folder: str, machine: Machine) -> bool:
    return workspace_of(chat) == vscode.folder_id(chat.project or "", folder, machine)


def _shared_rows(view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    for tree in view:
        if vscode.GLOBAL_DATABASE in tree.files:
            with StateDb.open(tree, vscode.GLOBAL_DATABASE) as database:
                for chat_id, keys in owned_keys(database.content, chat_ids).items():
                    closure = Closure(database.content, chat_id, keys)
                    for _ in closure.owned_rows():
                        pass
                    yield from ((CONTENT, key_match(key)) for key, _ in closure.shared_rows())


class _Reader(ChatReader):
    records_rewinds = False

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        return catalogue.read_chats(view, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        tree, path = tree_of(view, chat.store), chat.store.path
        if path == vscode.GLOBAL_DATABASE:
            with StateDb.open(tree, path) as database:
                yield from Composer(database.content, chat.id).messages()
        elif path.startswith(host_store.SESSIONS):
            with host_store.open_store(tree, chat.id) as store:
                yield from store.messages()
        elif path.startswith(vscode.WORKSPACES):
            yield from early_chats.find(tree, path)[chat.id].messages()
        else:
            yield from Transcript(tree, path, "", None).messages()

    def spending(self, view: View, chat: Chat) -> Spending:
        if chat.store.path != vscode.GLOBAL_DATABASE:
            return Spending()
        with StateDb.open(tree_of(view, chat.store), chat.store.path) as database:
            return Composer(database.content, chat.id).spending()


CURSOR = App(
    name="cursor",
    title="Cursor",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_Reader(),
    plan_restore=each_snapshot(restore.plan_restore),
    program=Program(is_own=_is_own, using_root=lambda root, running: lock_holders(root.path, running)),
    relinker=Relinker(attach.plan_relink, _was_in),
    hook=_end_of_chat_hook,
    doctor=DoctorChecks(findings=doctor.find_stranded, traces=doctor.read_traces, relist=doctor.plan_relist),
    references=References(companions=("cursor-cli",), shared_rows=_shared_rows),
)
