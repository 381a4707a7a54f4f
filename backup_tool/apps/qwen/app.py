"""Describes Qwen Code: where it keeps chats, and which processes are its own."""

from collections.abc import Iterator
from pathlib import Path

from backup_tool.model.app import App, ChatFormat, Program
from backup_tool.model.stores import AllowList, ChatFolder, Files, OwnFolder, credentials, no_chats
from backup_tool.system.machine import Machine
from backup_tool.toolkit.fields import text_at
from backup_tool.toolkit.programs import runs_script
from backup_tool.toolkit.settings import folder_in, read_settings


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    home = machine.variable("QWEN_HOME") or machine.home / ".qwen"
    setting = text_at(read_settings(home / "settings.json"), "advanced", "runtimeOutputDir")
    folders = (
        machine.variable("QWEN_RUNTIME_DIR"),
        folder_in(setting, machine.home),
        home,
        machine.home / ".qwen",
    )
    return (("data", folder) for folder in folders if folder)


def _load_format() -> ChatFormat:
    from backup_tool.apps.qwen.session import Session

    return Session.chat_format()


QWEN = App(
    name="qwen",
    title="Qwen Code",
    roots=_roots,
    allow_list=AllowList(
        Files("projects/*/chats/**/*.{json,jsonl}"),
        Files("projects/*/{subagents,memory}/**"),
        Files("{plans,todos}/*"),
        Files("tmp/*/logs.json"),
        Files("usage_record.jsonl"),
        *credentials("{settings,oauth_creds,mcp-oauth-tokens}.json", ".env", "channels"),
        *no_chats("{arena,bin,debug,extensions,extension-store,file-history,skills,updates,usage}"),
        ChatFolder("{projects,tmp}/*/chats/**"),
        OwnFolder("**"),
    ),
    load_format=_load_format,
    takes_aliases=True,
    reader_version=3,
    program=Program(
        is_own=runs_script("qwen", "@qwen-code/qwen-code"),
        holds_chats_in_memory=False,
        resume_command=lambda chat: ("qwen", "--resume", chat.id),
    ),
)
