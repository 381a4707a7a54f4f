"""Describes Cursor's command-line agent: where it keeps chats, and which processes are its own."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from backup_tool.model.app import App, ChatFormat, Program, Relinker, each_snapshot
from backup_tool.model.chat import Chat
from backup_tool.model.stores import (
    AllowList,
    ChatFolder,
    Database,
    Files,
    OwnFolder,
    credentials,
    of_other_apps,
)
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process

_FOLDERS = ("chats/*/*", "acp-sessions/*")
"""Below `chats`, a project's chats are in a folder that is named by the hash of its path."""
_INSTALLED = re.compile(r"(?:^|[/\\])cursor-agent[/\\]versions[/\\]", re.IGNORECASE)
_ALLOW_LIST = AllowList(
    *(Database(f"{folder}/store.db", known_tables=("blobs", "meta")) for folder in _FOLDERS),
    *(Files(f"{folder}/{{meta,prompt_history}}.json") for folder in _FOLDERS),
    *credentials("cli-config.json"),
    *of_other_apps("User"),  # on a disk that ignores case, `.config/cursor` is the editor's folder too
    ChatFolder("chats/**"),
    ChatFolder("acp-sessions/**"),
    OwnFolder("**"),
)


def _roots(machine: Machine) -> Iterable[tuple[str, Path]]:
    xdg = machine.variable("XDG_CONFIG_HOME")
    overrides = (machine.variable("CURSOR_CONFIG_DIR"), xdg / "cursor" if xdg else None)
    folders = (*overrides, machine.home / ".cursor", machine.home / ".config/cursor")
    return [("config", folder) for folder in folders if folder]


def _is_own(process: Process) -> bool:
    launched_as = process.names & {"cursor-agent", "cursor-agent.exe"}
    return bool(launched_as) or any(map(_INSTALLED.search, (process.exe, *process.args)))


def _resume_command(chat: Chat) -> Sequence[str]:
    return ("cursor-agent", "--resume", chat.id) if chat.store.path.startswith("chats/") else ()


def _load_format() -> ChatFormat:
    from backup_tool.apps.cursor import cli

    return ChatFormat(
        reader=cli.CursorCliReader(_ALLOW_LIST),
        plan_restore=each_snapshot(cli.plan_restore),
        relinker=Relinker(cli.plan_relink),
    )


CURSOR_CLI = App(
    name="cursor-cli",
    title="Cursor CLI",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    program=Program(
        is_own=_is_own,
        how_to_close=lambda _processes: "Leave every `cursor-agent` session",
        resume_command=_resume_command,
    ),
    takes_aliases=True,
    reader_version=3,
    companions=("cursor",),
)
