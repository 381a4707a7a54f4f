"""Where Windsurf keeps chats. Cascade's are encrypted, so they are saved and put back as files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backup_tool.apps.windsurf import cache, cascade, devin
from backup_tool.errors import Unreadable
from backup_tool.model.app import App, ChatReader, Cleanup, Program, Reading, each_snapshot
from backup_tool.model.chat import Chat, Message
from backup_tool.model.draft import Draft, Mode, Wanted
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, OwnFolder, credentials, no_chats
from backup_tool.model.view import View, tree_of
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
    Files(f"{cascade.FOLDER}/*.pb"),
    Files("implicit/*.pb"),
    Files("memories/**"),
    Files(f"{devin.FOLDER}/*.ndjson"),
    Database(vscode.GLOBAL_DATABASE, only=(Rows(ITEMS, cache.KEY, members=cache.MEMBERS),), is_cache=True),
    *credentials("mcp_config.json"),
    *no_chats("{bin,database,code_tracker,skills,ws-browser*}"),
    ChatFolder(f"{cascade.FOLDER}/**"),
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


def _plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path, chat_id = tree_of(saved, want.saved.store), want.saved.store.path, want.saved.id
        live = tree_of(draft.live, want.live.store) if want.live else draft.counterpart(tree)
        overwrite = want.mode is Mode.OVERWRITE
        if not path.startswith(devin.FOLDER):
            is_blank = bool(want.live and want.live.damage and not want.saved.damage)
            draft.bring_back(tree, path, chat_id, replace=overwrite or is_blank, to=(live, path))
        else:
            devin.plan_restore(tree, live, want, draft)


class _Reader(ChatReader):
    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        summaries = cache.summaries(view)
        for tree in view:
            for path in tree.under(cascade.FOLDER):
                if path.count("/") == 1 and path.lower().endswith(".pb"):
                    with suppress(Unreadable):
                        yield cascade.read_chat(tree, path, summaries, reading)
            yield from devin.read_chats(tree, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        if chat.store.path.startswith(devin.FOLDER):
            return devin.read_messages(devin.log_at(tree_of(view, chat.store), chat.store.path))
        return cascade.read_messages(view, chat)


WINDSURF = App(
    name="windsurf",
    title="Windsurf",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_Reader(),
    plan_restore=each_snapshot(_plan_restore),
    program=Program(is_own=_is_own),
    cleanup=Cleanup(
        restore_note="Nobody has shown that Windsurf lists a chat whose file is put back. It keeps "
        "only about 20 chats, so it may delete this one or another: take a snapshot before you start it."
    ),
)
