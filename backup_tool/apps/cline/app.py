"""Describes Cline: where it keeps chats, and which programs write them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.apps.cline import layout
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, References, Relinker, each_snapshot
from backup_tool.model.chat import Chat
from backup_tool.model.stores import (
    AllowList,
    Bulk,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    Root,
    Rule,
    credentials,
    no_chats,
)
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.editors import hosts_of, known_hosts, may_run_extension, processes_of_host
from backup_tool.toolkit.vscode import GLOBAL_STORAGE

if TYPE_CHECKING:
    from backup_tool.model.changes import Change

EXTENSION = "saoudrizwan.claude-dev"
_NIGHTLY = "saoudrizwan.cline-nightly"
_IN_JETBRAINS = f"*/globalStorage/{EXTENSION}/"
_ROLES_OUTSIDE_EDITORS = ("data", "sessions", "db", "jetbrains", "extra")
_ID_OF_A_COPY = "????????-????-4???-????-????????????"
_PROGRAM = re.compile(r"(\.?cline(-core|-app)?|code-sidecar)(\.exe)?")
_SCRIPT = re.compile(r"(^|/)(cline|cline-core(\.js)?|node_modules/@?cline/.*)$")
_RUNTIME = re.compile(r"(node|nodejs|bun)(\.exe)?")


def task_rules(base: str) -> list[Rule]:
    """Return the rules for the folder `tasks` below a base, which is empty or ends in a slash."""
    task = f"{base}tasks/*"
    return [
        Bulk(f"{task}/checkpoints/**", "checkpoints"),
        Files(f"{task}/**/{{ui_messages,claude_messages,api_conversation_history,history_item}}.json"),
        Files(f"{task}/**/{{task_metadata,context_history,settings}}.json"),
        Files(f"{task}/**/{{focus_chain_*,conversation_history_*,*.md,*.txt}}"),
        Files(f"{task}/command-output/**"),
        Files(f"{base}tasks/_index.json"),
        ChatFolder(f"{base}tasks/**"),
    ]


def _classic_rules(base: str) -> list[Rule]:
    return [
        Bulk(f"{base}checkpoints/**", "checkpoints"),
        *task_rules(base),
        Files(f"{base}state/taskHistory.json"),
        Files(f"{base}state/taskHistory.json.damaged-*"),
        Files(f"{base}state/taskHistory.backup.*.json"),
        *credentials(f"{base}{{settings,connectors,locks,secrets.json,globalState.json}}"),
        *no_chats(f"{base}{{workspaces,puppeteer,locks.db*}}"),
    ]


def _session_rules(folder: str) -> list[Rule]:
    return [
        Files(f"{folder}/*.{{messages,compaction}}.json"),
        Files(f"{folder}/*.*.json", is_unknown=True),
        Files(f"{folder}/*.json"),
        Files(f"{folder}/*hooks.jsonl"),
    ]


def _database_rules(base: str) -> list[Rule]:
    return [
        Database(
            f"{base}{layout.MOVED_DATABASE}",
            archived=(Rows(layout.TABLE),),
            known_tables=(layout.TABLE, "subagent_spawn_queue", "schedule*"),
        ),
        Database(f"{base}teams.db", since=2, is_cache=True, known_tables=("team_*",)),
        *credentials(f"{base}connectors.db*"),
        *no_chats(f"{base}{{session-search,hub-*,cron,tasks}}.db*"),
    ]


_ALLOW_LIST = AllowList(
    *_classic_rules(""),
    *_classic_rules(_IN_JETBRAINS),
    *_session_rules("sessions/*"),
    Files("sessions/sessions.index.json"),
    *_database_rules("db/"),
    # These are for folders that variables name. An id starts with the time, which keeps `settings/` out.
    *_session_rules("1*"),
    *_session_rules(_ID_OF_A_COPY),
    *_database_rules(""),
    ChatFolder("sessions/*/**"),
    ChatFolder("sessions/**"),
    ChatFolder(f"1{'?' * 12}_*/**"),  # spelt out, as such a folder may hold the user's own too
    OwnFolder(f"{_IN_JETBRAINS}**"),
    OwnFolder("**", where=lambda root: root.role not in ("jetbrains", "sessions", "db")),
    OwnFolder("*", where=lambda root: root.role in ("sessions", "db")),
)


def variant_roots(machine: Machine, tool: str, extensions: Iterable[str]) -> Iterator[tuple[str, Path]]:
    """Yield the roots of an extension's other builds. Each has a role of its own."""
    for extension in extensions:
        below = f"{GLOBAL_STORAGE}/{extension}"
        for product, folder in hosts_of(machine, extension, tool, below):
            yield f"{product}/{extension}", folder / below


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    base = machine.variable("CLINE_DIR")
    shared = (
        ("data", machine.variable("CLINE_DATA_DIR")),
        ("data", base and base / "data"),
        ("data", machine.home / ".cline/data"),
        ("sessions", machine.variable("CLINE_SESSION_DATA_DIR")),
        ("db", machine.variable("CLINE_DB_DATA_DIR")),
    )
    yield from ((role, folder) for role, folder in shared if folder)
    below = f"{GLOBAL_STORAGE}/{EXTENSION}"
    for product, folder in (*known_hosts(machine), *hosts_of(machine, EXTENSION, "cline", below)):
        yield product, folder / below
    yield from variant_roots(machine, "cline", [_NIGHTLY])
    yield from (("jetbrains", folder / "JetBrains") for folder in machine.settings_folders())


def _is_own(process: Process) -> bool:
    if any(map(_PROGRAM.fullmatch, process.names)):
        return True
    script = next((arg for arg in process.args[1:] if not arg.startswith("-")), "").replace("\\", "/")
    return any(map(_RUNTIME.fullmatch, process.names)) and bool(_SCRIPT.search(script.lower()))


def _using_root(root: Root, running: Sequence[Process]) -> Iterable[Process]:
    """Return the processes of the editor that a root belongs to, if it belongs to one."""
    return () if root.role in _ROLES_OUTSIDE_EDITORS else processes_of_host(root, running)


def _in_the_way(
    changes: Sequence["Change"], own: Sequence[Process], running: Sequence[Process]
) -> Iterator[Process]:
    """Yield the processes that must end. The extension writes to the CLI's folder from any editor."""
    homes = {change.root.other_home for change in changes if change.root.role in _ROLES_OUTSIDE_EDITORS}
    yield from own
    for process in running:
        is_editor = process not in own and may_run_extension(process, (EXTENSION, _NIGHTLY))
        if is_editor and any(home is None or process.may_use(home) for home in homes):
            yield process


def _how_to_close(processes: Sequence[Process]) -> str:
    if any(map(_is_own, processes)):
        return "Quit Cline and the editors that run it, then stop its daemon with `cline hub stop`"
    return "Quit the editor completely"


def _resume_command(chat: Chat) -> Sequence[str]:
    is_task = "tasks" in chat.store.path.split("/")
    return () if is_task else ("cline", "--id", chat.id)


def _load_format() -> ChatFormat:
    from backup_tool.apps.cline import doctor, read

    reader = read.ClineReader()

    return ChatFormat(
        reader=reader,
        plan_restore=each_snapshot(reader.plan_restore),
        relinker=Relinker(reader.plan_relink),
        doctor=DoctorChecks(
            findings=doctor.findings,
            documents=reader.documents,
            traces=doctor.read_traces,
            relist=doctor.plan_relist,
        ),
        references=References(names_own_folder=read.names_own_folder),
    )


CLINE = App(
    name="cline",
    title="Cline",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    reader_version=3,
    takes_aliases=True,
    program=Program(
        is_own=_is_own,
        using_root=_using_root,
        in_the_way=_in_the_way,
        how_to_close=_how_to_close,
        resume_command=_resume_command,
    ),
)
