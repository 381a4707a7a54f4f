"""Describes Pi: where it keeps chats, and which processes are its own."""

from collections.abc import Iterator
from pathlib import Path

from backup_tool.model.app import App, ChatFormat, Program
from backup_tool.model.stores import AllowList, ChatFolder, Files, OwnFolder, credentials, no_chats
from backup_tool.system.machine import Machine
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.programs import runs_script
from backup_tool.toolkit.settings import folder_in, read_settings


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    sessions = [machine.variable("PI_CODING_AGENT_SESSION_DIR")]
    for folder in filter(None, (machine.variable("PI_CODING_AGENT_DIR"), machine.home / ".pi/agent")):
        yield "data", folder
        sessions.append(
            folder_in(text_at(read_settings(folder / "settings.json"), "sessionDir"), machine.home)
        )
    yield from (("sessions", folder) for folder in sessions if folder)


def _load_format() -> ChatFormat:
    from backup_tool.apps.pi.session import Session

    return Session.chat_format()


PI = App(
    name="pi",
    title="Pi",
    roots=_roots,
    allow_list=AllowList(
        Files("sessions/*/*Z_*.jsonl"),
        Files("*Z_*.jsonl"),
        *credentials("{auth,oauth,models,settings}.json"),
        *no_chats("{bin,extensions,git,npm,skills,tools}"),
        ChatFolder("sessions/**"),
        OwnFolder("**", where=lambda root: root.role == "data"),
    ),
    load_format=_load_format,
    takes_aliases=True,
    reader_version=3,
    program=Program(
        is_own=runs_script("pi", "pi-coding-agent"),
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("pi", "--session", chat.id),
    ),
)
