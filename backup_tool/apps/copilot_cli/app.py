"""Describes GitHub Copilot CLI: where it keeps chats, and which processes are its own."""

from collections.abc import Iterator
from pathlib import Path

from backup_tool.model.app import App, ChatFormat, Program
from backup_tool.model.stores import AllowList, ChatFolder, Database, Files, OwnFolder, credentials, no_chats
from backup_tool.sqlite.credentials import NO_LOGINS
from backup_tool.system.machine import Machine
from backup_tool.toolkit.programs import runs_script


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for folder in filter(None, (machine.variable("COPILOT_HOME"), machine.home / ".copilot")):
        yield "data", folder


def _load_format() -> ChatFormat:
    from backup_tool.apps.copilot_cli.session import Session

    return Session.chat_format()


COPILOT_CLI = App(
    name="copilot-cli",
    title="GitHub Copilot CLI",
    roots=_roots,
    allow_list=AllowList(
        *no_chats("session-state/.session-operation-locks", "session-state/*/{*.lock,rewind-*}"),
        Files("session-state/*/{events.jsonl,workspace.yaml,plan.md,vscode.metadata.json}"),
        Files("session-state/*/{checkpoints,files,research}/**"),
        Database("session-state/*/session.db", logins=NO_LOGINS),  # the model names its tables
        # This is the index behind its search. The list of chats does not come from it.
        Database("session-store.db", is_cache=True),
        Files("command-history-state.json", is_private=True),
        *credentials("{config,settings,mcp-config,lsp-config}.json", "mcp-{oauth-config,secrets}"),
        *no_chats("{installed-plugins,logs,pkg,skills}"),
        ChatFolder("{session-state,history-session-state}/**"),
        OwnFolder("**"),
    ),
    load_format=_load_format,
    takes_aliases=True,
    reader_version=3,
    program=Program(
        is_own=runs_script("copilot", "@github/copilot"),
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("copilot", f"--resume={chat.id}"),
    ),
)
