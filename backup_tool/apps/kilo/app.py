"""Describes Kilo Code: where it keeps chats, and which processes are its own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from backup_tool.apps.cline.app import task_rules
from backup_tool.apps.cline.fork_roots import fork_roots
from backup_tool.apps.kilo.layout import EXTENSION, TASK_LIST
from backup_tool.apps.opencode.app import OPENCODE, data_roots, data_rules
from backup_tool.apps.opencode.layout import DATA_ROLE, DATABASE_ROLE, is_session
from backup_tool.model.app import App, ChatFormat, DoctorChecks, Program, Relinker
from backup_tool.model.chat import Chat
from backup_tool.model.stores import AllowList, Database, OwnFolder, Root, credentials, no_chats
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.editors import processes_of_host
from backup_tool.toolkit.vscode import DATABASE, GLOBAL_STORAGE, ITEMS

_LIST_ROWS = (Rows(ITEMS, EXTENSION, members=(TASK_LIST,)),)
_PROGRAM = re.compile(r"\.?kilo(code)?(\.exe)?")
_ALLOW_LIST = AllowList(
    *task_rules(f"{EXTENSION}/"),
    *task_rules(""),  # in a folder that the settings name
    Database(DATABASE, only=_LIST_ROWS, beside=EXTENSION),
    Database(f"*/globalStorage/{DATABASE}", only=_LIST_ROWS, since=2),  # of another profile
    *no_chats(f"{EXTENSION}/cache", "session-export.db"),
    *credentials(f"{EXTENSION}/settings"),
    OwnFolder(f"{EXTENSION}/**"),
    *data_rules("kilo*.db", "opencode*.db", since=2),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    yield from data_roots(machine, "kilo")
    yield from fork_roots(machine, "kilo", EXTENSION, GLOBAL_STORAGE, "kilo-code.customStoragePath")


def _is_own(process: Process) -> bool:
    return any(map(_PROGRAM.fullmatch, process.names))


def _using_root(root: Root, running: Sequence[Process]) -> Iterable[Process]:
    return () if root.role in (DATA_ROLE, DATABASE_ROLE) else processes_of_host(root, running)


def _how_to_close(processes: Sequence[Process]) -> str:
    if any(map(_is_own, processes)):
        return "Leave every Kilo session, and quit each editor that has Kilo's extension"
    return "Quit the editor completely"


def _resume_command(chat: Chat) -> Sequence[str]:
    return ("kilo", "--session", chat.id) if is_session(chat) else ()


def _load_format() -> ChatFormat:
    from backup_tool.apps.kilo import chats

    return ChatFormat(
        reader=chats.READER,
        plan_restore=chats.plan_restore,
        relinker=Relinker(chats.plan_relink),
        doctor=DoctorChecks(documents=chats.READER.documents, traces=chats.read_traces),
        references=OPENCODE.references,
    )


KILO = App(
    name="kilo",
    title="Kilo Code",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    takes_aliases=True,
    reader_version=4,
    program=Program(
        is_own=_is_own, using_root=_using_root, how_to_close=_how_to_close, resume_command=_resume_command
    ),
)
