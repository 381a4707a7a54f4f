"""Where OpenCode keeps chats: in one database, beside tables of logins that are never stored."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from backup_tool.apps.opencode import catalogue, json_files, relink, restore, tables
from backup_tool.apps.opencode.database import SessionDatabase, databases_in
from backup_tool.apps.opencode.records import Transcript
from backup_tool.apps.opencode.version1 import OldRows
from backup_tool.errors import Unreadable
from backup_tool.model.app import (
    App,
    ChatReader,
    Program,
    Reading,
    References,
    Relinker,
)
from backup_tool.model.chat import Chat, Message, Tally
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
from backup_tool.model.view import View, tree_of
from backup_tool.sqlite.rows import Row
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process

DATA_ROLE = "data"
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
        # By the app's own names for them, as a variable can make any folder a root.
        Files("plans/1*-*.md", since=2),
        Files("tool-output/tool_*", since=2),
        *no_chats("bin", "log", "repos", "snapshot", "worktree", f"{storage}/session_diff"),
        OwnFolder("**", where=lambda root: root.role == DATA_ROLE),
    ]


_ALLOW_LIST = AllowList(*data_rules("opencode*.db"))


def data_roots(machine: Machine, name: str) -> Iterator[tuple[str, Path]]:
    """Yield the roots of OpenCode or of a fork, whose folder and variable are called by its name."""
    for data in filter(None, (machine.variable("XDG_DATA_HOME"), machine.home / ".local/share")):
        yield DATA_ROLE, data / name
    variable = f"{name.upper()}_DB"
    # A bare name is that of a file in the data folder.
    if Path(machine.env.get(variable, "")).parent != Path() and (database := machine.variable(variable)):
        yield "db", database.parent


def _is_own(process: Process) -> bool:
    return any(map(_PROGRAM.fullmatch, process.names))


def _how_to_close(processes: Sequence[Process]) -> str:
    if any("--service" in process.args for process in processes):
        return "Leave every OpenCode session, and stop its background server (`opencode service stop`)"
    return "Leave every OpenCode session, and stop `opencode serve`"


def shared_rows(view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
    databases = [(tree, path) for tree in view for path in databases_in(tree)]
    for tree, path in databases:
        with suppress(Unreadable), tree.database(path) as connection:
            database = SessionDatabase(connection)
            for table in (tables.OLD_SESSION, tables.SESSION):
                for session in filter(None, (database.row(table, chat_id) for chat_id in chat_ids)):
                    yield from tables.shared_by(connection, session)


class SessionReader(ChatReader):
    """Reads the sessions of OpenCode 1 and 2, and of apps that are built on it."""

    version = 3

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for tree in view:
            yield from catalogue.read_chats(tree, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        with _transcript(view, chat) as transcript:
            yield from transcript.messages()

    def tally(self, view: View, chat: Chat) -> Tally:
        with _transcript(view, chat) as transcript:
            tally = transcript.tally()
        if not (chat.outline.has_sizes or _is_in_files(chat)):
            with tree_of(view, chat.store).database(chat.store.path) as connection:
                if SessionDatabase(connection).reads_old:
                    OldRows(connection, chat.id).add_every_part(tally)
        return tally


def is_session(chat: Chat) -> bool:
    """Say whether a chat is in one of OpenCode's stores, for an app that has others too."""
    return "/" not in chat.store.path or _is_in_files(chat)


def _is_in_files(chat: Chat) -> bool:
    return chat.store.path.startswith(f"{json_files.FOLDER}/")


@contextmanager
def _transcript(view: View, chat: Chat) -> Iterator[Transcript]:
    tree = tree_of(view, chat.store)
    if _is_in_files(chat):
        yield json_files.SessionFiles(tree, chat.store.path)
    else:
        with tree.database(chat.store.path) as connection:
            yield SessionDatabase(connection).transcript(chat.id)


OPENCODE = App(
    name="opencode",
    title="OpenCode",
    roots=lambda machine: data_roots(machine, "opencode"),
    allow_list=_ALLOW_LIST,
    reader=SessionReader(),
    plan_restore=restore.plan_restores,
    program=Program(
        is_own=_is_own,
        how_to_close=_how_to_close,
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("opencode", "--session", chat.id),
    ),
    relinker=Relinker(relink.plan_relink),
    references=References(shared_rows=shared_rows),
)
