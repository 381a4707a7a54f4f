"""Where Windsurf keeps its chats, which processes are its own, and how its chats are put back."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from backup_tool.apps.windsurf import cascade, devin
from backup_tool.model.app import App, ChatReader, Cleanup, Program, Reading, each_snapshot
from backup_tool.model.chat import Chat
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.message import Message
from backup_tool.model.outline import Mode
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
_CACHE = Rows(ITEMS, cascade.CACHE_KEY, members=cascade.CACHE_MEMBERS)

_ALLOW_LIST = AllowList(
    Files(f"{cascade.FOLDER}/*.pb"),
    Files("implicit/*.pb"),
    Files("memories/**"),
    Files(f"{devin.FOLDER}/*.ndjson"),
    Database(vscode.GLOBAL_DATABASE, only=(_CACHE,), is_cache=True),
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


class WindsurfReader(ChatReader):
    """Reads Cascade's chats and Devin Desktop's sessions."""

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        yield from cascade.read_chats(view, reading)
        for tree in view:
            yield from devin.read_chats(tree, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        if chat.store.path.startswith(devin.FOLDER):
            return devin.read_messages(devin.log_at(tree_of(view, chat.store), chat.store.path))
        return cascade.read_messages(view, chat.id)


def _plan_restore(saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
    for want in wanted:
        tree, path, chat_id = tree_of(saved, want.saved.store), want.saved.store.path, want.saved.id
        live = tree_of(draft.live, want.live.store) if want.live else draft.counterpart(tree)
        overwrite = want.mode is Mode.OVERWRITE
        if path.startswith(devin.FOLDER):
            saved_log, live_log = devin.log_at(tree, path), devin.log_at(live, path)
            is_refilled = not overwrite and saved_log.refill(live_log, draft, chat_id)
            if not is_refilled and not saved_log.restore(live_log, draft, chat_id, overwrite=overwrite):
                draft.conflict(chat_id)
        else:  # an encrypted file gets the same bytes under the same name
            is_blank = bool(want.live and want.live.damage and not want.saved.damage)
            draft.bring_back(tree, path, chat_id, replace=overwrite or is_blank, to=(live, path))


WINDSURF = App(
    name="windsurf",
    title="Windsurf",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=WindsurfReader(),
    plan_restore=each_snapshot(_plan_restore),
    program=Program(is_own=_is_own),
    cleanup=Cleanup(
        restore_note="Nobody has shown that Windsurf lists a chat whose file is put back. It keeps "
        "only about 20 chats, so it may delete this one or another: take a snapshot before you start it."
    ),
)
