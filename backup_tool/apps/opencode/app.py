"""Describes OpenCode, which keeps chats in one database, beside tables of logins that are never stored."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backup_tool.apps.opencode import json_files, relink, restore, tables
from backup_tool.apps.opencode.database import SessionDatabase, databases_in
from backup_tool.apps.opencode.read import SessionReader
from backup_tool.errors import Unreadable
from backup_tool.model.app import App, Program, References, Relinker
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
from backup_tool.model.view import View
from backup_tool.sqlite.rows import Row
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process

DATA_ROLE, DATABASE_ROLE = "data", "db"
_PROGRAM = re.compile(r"\.?opencode2?(-cli|-desktop|-wrapped)?(\.exe)?")


def data_rules(*databases: str, since: int = 1) -> list[Rule]:
    """Return what is collected in the data folder of OpenCode or of an app that is built on it."""
    storage = json_files.FOLDER
    return [
        *credentials("auth.json", "mcp-auth.json", f"{storage}/session_share"),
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
        Files(f"{storage}/{{session,message,part}}/*/*.json*", since=since),
        Files(f"{storage}/{{project,todo}}/*.json*", since=since),
        ChatFolder(f"{storage}/{{session,message,part,project,todo}}/**"),
        # These patterns are narrow, because a variable can make any folder a root.
        Files("plans/1*-*.md", since=2),
        Files("tool-output/tool_*", since=2),
        *no_chats("bin", "log", "repos", "snapshot", "worktree", f"{storage}/session_diff"),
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


def _shared_rows(view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    databases = [(tree, path) for tree in view for path in databases_in(tree)]
    for tree, path in databases:
        with suppress(Unreadable), tree.database(path) as connection:
            database = SessionDatabase(connection)
            for table in (tables.V1_SESSION, tables.V2_SESSION):
                for session in filter(None, (database.row(table, chat_id) for chat_id in chat_ids)):
                    yield from tables.shared_by(connection, session)


OPENCODE = App(
    name="opencode",
    title="OpenCode",
    roots=lambda machine: data_roots(machine, "opencode"),
    allow_list=AllowList(*data_rules("opencode*.db")),
    reader=SessionReader(),
    plan_restore=restore.plan_restore,
    program=Program(
        is_own=_is_own,
        how_to_close=_how_to_close,
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("opencode", "--session", chat.id),
    ),
    relinker=Relinker(relink.plan_relink),
    references=References(shared_rows=_shared_rows),
)
