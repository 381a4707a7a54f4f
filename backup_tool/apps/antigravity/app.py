"""Where Antigravity keeps its chats, and which processes are its own."""

import re
from collections.abc import Collection, Container, Iterator
from pathlib import Path

from backup_tool.apps.antigravity import catalogue, indexes, products, relink, relist, restore
from backup_tool.model.app import (
    App,
    ChatReader,
    DoctorChecks,
    Program,
    Reading,
    References,
    Relinker,
)
from backup_tool.model.chat import Chat, Message, Store, Tally
from backup_tool.model.draft import SET_ASIDE
from backup_tool.model.findings import Trace
from backup_tool.model.stores import (
    AllowList,
    Bulk,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    credentials,
    no_chats,
)
from backup_tool.model.view import View
from backup_tool.sqlite.excerpts import Rows
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import prompt_history, vscode
from backup_tool.toolkit.editor_state import ITEMS
from backup_tool.toolkit.editors import user_folder_rules

_ANY, _UUID, _BARE_UUID = "antigravity*", "*-*-*-*-*", "?" * 32
_CONVERSATION_TABLES = ("trajectory_meta*", "steps", "*_metadata", "parent_references", "battle_mode_infos")
_PROGRAM_NAME = re.compile(r"(?:antigravity(?:[ -]ide)?|agy)(?:\.exe)?|\.antigravity-wrapped")
_SHARED_NAMES = ("language_server", "electron")
"""Windsurf and other editors have programs of these names too."""


_ALLOW_LIST = AllowList(
    Database(f"{_ANY}/conversations/*.db", known_tables=_CONVERSATION_TABLES),
    Files(f"{_ANY}/conversations/*.pb"),
    Bulk(f"{_ANY}/brain/*/*.webp", "recordings"),
    Bulk(f"{_ANY}/brain/*/scratch/**", "scratch"),
    Files(f"{_ANY}/brain/{_UUID}/**"),
    Files(f"{_ANY}/brain/{_BARE_UUID}/**", since=2),
    Files(f"{_ANY}/annotations/*.pbtxt"),
    *(Files(f"{_ANY}/{name}") for name in (products.HUB_FILE, products.CLI_FILE)),
    Files(f"{_ANY}/*_summaries_proto.pb{SET_ASIDE}*"),
    Database(f"{_ANY}/{products.SUMMARIES}", known_tables=("conversation_summaries",)),
    Files(f"{_ANY}/{products.HISTORY}"),
    Files(f"{products.PROJECTS}/*.json"),
    Database(vscode.GLOBAL_DATABASE, only=(Rows(ITEMS, indexes.EDITOR_KEY),)),
    *credentials(f"{_ANY}/{{daemon,mcp_config.json}}", "antigravity-browser-profile"),
    *no_chats(
        f"{_ANY}/{{bin,builtin,plugins,skills,code_tracker,implicit,browser_recordings}}",
        f"{_ANY}/{{playground,scratch,worktrees}}",
        f"{_ANY}/brain/tempmediaStorage",
    ),
    ChatFolder(f"{_ANY}/{{conversations,brain}}/**"),
    OwnFolder(f"{_ANY}/**"),
    *credentials("config/mcp_config.json"),
    *no_chats("config/{plugins,skills}"),
    OwnFolder("config/**"),
    *user_folder_rules("google.antigravity*"),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    # The folder above those of the products, so that one which is wiped can still be put back.
    yield products.DATA_ROLE, machine.home / ".gemini"
    for role, name in (("antigravity", "Antigravity"), ("antigravity-ide", "Antigravity IDE")):
        yield from ((role, folder) for folder in vscode.data_folders(machine, name))


def _is_own(process: Process) -> bool:
    if any(name.startswith(_SHARED_NAMES) for name in process.names):
        return "antigravity" in process.program.lower()
    return any(map(_PROGRAM_NAME.fullmatch, process.names))


def _traces(view: View, present: Container[str]) -> Iterator[Trace]:
    fields = {"chat": "conversationId", "text": "display", "time": "timestamp"}
    for product in products.find_products(view):
        path = f"{product.folder}/{products.HISTORY}"
        traces = prompt_history.read_traces(product.tree, present, path=path, **fields)
        yield from (trace for trace in traces.values() if not product.conversation_paths(trace.id))


def _files_named_by(view: View, lists: Collection[Store]) -> Iterator[Store]:
    for product in products.find_products(view):
        for index in product.candidates:
            if index.store in lists:
                for chat_id in index.summaries:
                    yield from map(product.tree.store, product.conversation_paths(chat_id))


class _Reader(ChatReader):
    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        return catalogue.read_chats(view, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        return catalogue.read_messages(view, chat)

    def tally(self, view: View, chat: Chat) -> Tally:
        return catalogue.read_tally(view, chat)


ANTIGRAVITY = App(
    name="antigravity",
    title="Antigravity",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    reader=_Reader(),
    plan_restore=restore.plan_restores,
    program=Program(
        is_own=_is_own, how_to_close=lambda _processes: "Quit Antigravity and every `agy` session"
    ),
    relinker=Relinker(relink.plan_relink),
    doctor=DoctorChecks(traces=_traces, relist=relist.plan_relist),
    references=References(files_named_by=_files_named_by),
)
