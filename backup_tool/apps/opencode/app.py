"""Where OpenCode keeps chats: in one database, beside tables of tokens that are never stored."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backup_tool.apps.app import App, Reading
from backup_tool.apps.chat import Chat, Message
from backup_tool.apps.draft import Draft, Wanted
from backup_tool.apps.mover import Mover
from backup_tool.apps.opencode import relink, restore, sessions, tables
from backup_tool.apps.stores import AllowList, Database, Files
from backup_tool.apps.view import View, tree_of
from backup_tool.errors import Unreadable
from backup_tool.system.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.system.rows import Row, Table, Text

_PROGRAM = re.compile(r"\.?opencode(-cli|-desktop|-wrapped)?(\.exe)?")


class OpenCode(App):
    name = "opencode"
    title = "OpenCode"
    holds_chats_in_memory = False
    allow_list = AllowList(
        Database(
            "opencode*.db",
            only=tuple(map(Rows, tables.STORED)),
            is_sound=tables.is_sound,
            belongs=tables.belongs,
        ),
        *(Files(f"storage/{kind}/**") for kind in ("project", "session", "message", "part", "todo")),
    )

    def roots(self, machine: Machine) -> Iterator[tuple[str, Path]]:
        for data in filter(None, (machine.variable("XDG_DATA_HOME"), machine.home / ".local/share")):
            yield "data", data / "opencode"
        if database := machine.variable("OPENCODE_DB"):
            yield "db", database.parent

    def is_own(self, process: Process) -> bool:
        return any(map(_PROGRAM.fullmatch, process.names))

    def how_to_close(self, processes: Sequence[Process]) -> str:
        return "Leave every OpenCode session, and stop `opencode serve`"

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        for tree in view:
            yield from sessions.read_chats(tree, reading)
            if not tables.databases_in(tree) and tree.under("storage/message"):  # of an earlier version
                reading.not_understood.append(str(tree.root.path / "storage"))

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        with tree_of(view, chat.store).database(chat.store.path) as connection:
            yield from sessions.Transcript(connection, chat.id)

    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        restore.plan_restore(saved, wanted, draft)

    def plan_relink(self, chats: Sequence[Chat], mover: Mover) -> None:
        relink.plan_relink(chats, mover)

    def resume_command(self, chat: Chat) -> Sequence[str]:
        return "opencode", "--session", chat.id

    def shared_rows(self, view: View, chat_ids: Collection[str]) -> Iterator[tuple[str, Row]]:
        databases = [(tree, path) for tree in view for path in tables.databases_in(tree)]
        for tree, path in databases:
            with suppress(Unreadable), tree.database(path) as connection:
                table = Table(connection, tables.SESSION)
                for session in filter(None, (table.get({"id": Text.of(chat_id)}) for chat_id in chat_ids)):
                    yield from tables.pointed_to_by(session)
