"""Describes OpenCode, which keeps chats in one database, beside tables of logins that are never stored."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from backup_tool.apps.opencode import tables
from backup_tool.apps.opencode.layout import DATA_ROLE, DATABASE_ROLE, STORAGE
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, References, Relinker
from backup_tool.model.stores import (
    AllowList,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    Rule,
    credentials,
    no_chats,
)
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process

_PROGRAM = re.compile(r"\.?opencode2?(-cli|-desktop|-wrapped)?(\.exe)?")


def data_rules(*databases: str, since: int = 1) -> list[Rule]:
    """Return what is collected in the data folder of OpenCode or of an app that is built on it."""
    return [
        *credentials("auth.json", "mcp-auth.json", f"{STORAGE}/session_share"),
        *(
            Database(
                pattern,
                since=since,
                logins=tables.LOGINS,
                logins_anywhere=True,
                salvaged_if_corrupt=True,
                is_sound=tables.is_sound,
                belongs=tables.belongs,
                archived=tables.ARCHIVED,
                known_tables=tables.KNOWN,
            )
            for pattern in databases
        ),
        Files(f"{STORAGE}/{{session,message,part}}/*/*.json*", since=since),
        Files(f"{STORAGE}/{{project,todo}}/*.json*", since=since),
        ChatFolder(f"{STORAGE}/{{session,message,part,project,todo}}/**"),
        # These patterns are narrow, because a variable can make any folder a root.
        Files("plans/1*-*.md", since=2),
        Files("tool-output/tool_*", since=2),
        *no_chats("bin", "log", "repos", "snapshot", "worktree", f"{STORAGE}/session_diff"),
        OwnFolder("**", where=lambda root: root.role == DATA_ROLE),
    ]


def data_roots(machine: Machine, name: str) -> Iterator[tuple[str, Path]]:
    """Yield the roots of OpenCode or of a fork, whose folder and variable are called by its name."""
    for data in filter(None, (machine.variable("XDG_DATA_HOME"), machine.home / ".local/share")):
        yield DATA_ROLE, data / name
    variable = f"{name.upper()}_DB"
    # A bare name is that of a file in the data folder.
    if Path(machine.env.get(variable, "")).parent != Path() and (database := machine.variable(variable)):
        yield DATABASE_ROLE, database.parent


def _is_own(process: Process) -> bool:
    return any(map(_PROGRAM.fullmatch, process.names))


def _how_to_close(processes: Sequence[Process]) -> str:
    if any("--service" in process.args for process in processes):
        return "Leave every OpenCode session, and stop its background server (`opencode service stop`)"
    return "Leave every OpenCode session, and stop `opencode serve`"


def _load_format() -> ChatFormat:
    from backup_tool.apps.opencode import database, doctor, new_chat, relink, restore
    from backup_tool.apps.opencode.read import SessionReader

    return ChatFormat(
        reader=SessionReader(),
        plan_restore=restore.plan_restore,
        plan_new_chat=new_chat.plan_new_chat,
        relinker=Relinker(relink.plan_relink),
        doctor=DoctorChecks(findings=doctor.find_misfiled),
        references=References(shared_rows=database.shared_rows),
    )


OPENCODE = App(
    name="opencode",
    title="OpenCode",
    roots=lambda machine: data_roots(machine, "opencode"),
    allow_list=AllowList(*data_rules("opencode*.db")),
    load_format=_load_format,
    takes_aliases=True,
    reader_version=4,
    program=Program(
        is_own=_is_own,
        how_to_close=_how_to_close,
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("opencode", "--session", chat.id),
    ),
)
