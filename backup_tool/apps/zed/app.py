"""Where Zed keeps its chats, and which processes are its own.

The formats come from Zed's source code. The process names and the Flatpak folders are from general knowledge.
"""

from collections.abc import Iterator
from pathlib import Path

from backup_tool.apps.zed import layout
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, Relinker, each_snapshot
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, OwnFolder, credentials, no_chats
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine, OsName
from backup_tool.system.processes import Process

# The records of archived git worktrees come back only with `--exact`.
# Without the rows of `migrations`, Zed would run them all again on tables that exist, and fail.
_SIDEBAR_TABLES = (layout.SIDEBAR, "archived_git_worktrees", "thread_archived_worktrees", layout.MIGRATIONS)
# Windows, unsaved buffers and settings. They are not stored, and a restore leaves them as they are. Tables
# that a newer Zed has added remain, after `--exact`, only in the database that is set aside.
_EDITOR_TABLES = (
    *("kv_store", "scoped_kv_store", "workspaces", "pane_groups", "panes", "center_panes", "items"),
    *("editors", "editor_selections", "editor_folds", "file_folds", "bookmarks", "breakpoints", "terminals"),
    *("vim_marks", "vim_global_marks_paths", "toolchains", "user_toolchains", "trusted_worktrees"),
    *("remote_connections", "ssh_connections", "ssh_projects", "dev_server_projects", "command_invocations"),
    *("image_viewers", "git_graphs", "project_diffs", "keybinding_editors", "component_previews"),
    *("onboarding_pages", "welcome_pages"),
)
_FLATPAKS = ("dev.zed.Zed", "dev.zed.Zed-Preview")
_FOLDERS: dict[OsName, tuple[tuple[str, str], ...]] = {
    "linux": (
        ("data", ".local/share/zed"),
        *(("data", f".var/app/{name}/data/zed") for name in _FLATPAKS),
        ("state", ".local/state/zed"),
        *(("state", f".var/app/{name}/.local/state/zed") for name in _FLATPAKS),
        ("config", ".config/zed"),
    ),
    "macos": (
        ("data", "Library/Application Support/Zed"),
        ("state", ".local/state/Zed"),
        ("config", ".config/zed"),
    ),
    "windows": (("data", "AppData/Local/Zed"), ("config", "AppData/Roaming/Zed")),
}
_VARIABLES: dict[OsName, tuple[tuple[str, str, str], ...]] = {
    "linux": (
        ("data", "FLATPAK_XDG_DATA_HOME", "zed"),
        ("data", "XDG_DATA_HOME", "zed"),
        ("state", "XDG_STATE_HOME", "zed"),
    ),
    "macos": (),
    "windows": (("data", "LOCALAPPDATA", "Zed"), ("config", "APPDATA", "Zed")),
}
_EDITOR_NAMES = {"zed-editor", ".zed-editor-wrapped", "zeditor", "zed.exe"}


_ALLOW_LIST = AllowList(
    Database(layout.THREADS_DATABASE, known_tables=(layout.THREADS,)),
    Database(
        layout.SIDEBAR_DATABASES,
        logins=tuple(map(Rows, _EDITOR_TABLES)),
        salvaged_if_corrupt=True,
        archived=tuple(map(Rows, _SIDEBAR_TABLES)),
        known_tables=(*_SIDEBAR_TABLES, *_EDITOR_TABLES),
    ),
    # The LMDB store from before SQLite. Its free pages can hold deleted threads, so no archive has it.
    Files("threads/threads-db.*.mdb/data.mdb", is_private=True),
    Files(f"{layout.TEXT_FOLDER}/*{layout.TEXT_SUFFIX}"),
    *credentials("settings.json", "copilot"),
    *no_chats(
        "{extensions,external_agents,debug_adapters,languages,node,prettier,remote_servers,server_state}",
        "{embeddings,prompts,themes,hang_traces}",
        "threads/*.mdb/lock.mdb",
    ),
    ChatFolder("threads/**"),
    ChatFolder(f"{layout.TEXT_FOLDER}/**"),
    OwnFolder("**"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for role, variable, name in _VARIABLES[machine.os]:
        if folder := machine.variable(variable):
            yield role, folder / name
    systems = dict.fromkeys((machine.os, *_FOLDERS)) if machine.any_layout else [machine.os]
    for system in systems:
        yield from ((role, machine.home / folder) for role, folder in _FOLDERS[system])


def _is_own(process: Process) -> bool:
    # ZFS's event daemon is also called zed, and never ends.
    is_zfs = "/sbin/" in process.program or "-F" in process.args
    return bool(process.names & _EDITOR_NAMES) or ("zed" in process.names and not is_zfs)


def _load_format() -> ChatFormat:
    from backup_tool.apps.zed import read, relink, restore

    return ChatFormat(
        reader=read.ZedReader(),
        plan_restore=each_snapshot(restore.plan_restore),
        relinker=Relinker(relink.plan_relink),
        doctor=DoctorChecks(traces=read.read_traces),
    )


ZED = App(
    name="zed",
    title="Zed",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    takes_aliases=True,
    reader_version=4,
    program=Program(is_own=_is_own),
)
