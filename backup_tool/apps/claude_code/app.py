"""Describes Claude Code. It has no index: a transcript in the right folder is a listed chat."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from backup_tool.apps.claude_code import desktop, processes, read, relink, restore
from backup_tool.apps.claude_code.allow_list import ALLOW_LIST
from backup_tool.apps.claude_code.layout import AGENT_SESSIONS
from backup_tool.model.app import (
    App,
    Cleanup,
    DoctorChecks,
    Hook,
    Program,
    Relinker,
    each_snapshot,
)
from backup_tool.model.chat import Chat
from backup_tool.model.stores import Root
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.toolkit.fields import count_at
from backup_tool.toolkit.settings import read_text

_DEFAULT_DAYS = 30


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for folder in filter(None, (machine.variable("CLAUDE_CONFIG_DIR"), machine.home / ".claude")):
        yield "config", folder
    for folder in desktop.data_folders(machine):
        yield desktop.ROLE, folder


def _age_limit_days(root: Root) -> int | None:
    if root.role == desktop.ROLE:
        return None
    settings = jsontext.parse_object(read_text(root.path / "settings.json"))
    return count_at(settings, "cleanupPeriodDays") or _DEFAULT_DAYS


def _end_of_chat_hook(machine: Machine, command: Sequence[str]) -> Hook:
    # Only recent versions take `args`, but on Windows there is no telling which shell would run a line.
    program = {"command": command[0], "args": list(command[1:])}
    run = program if machine.os == "windows" else {"command": shlex.join(command)}
    entry = {"hooks": [{"type": "command", **run, "timeout": 10}]}
    return Hook(next(_roots(machine))[1] / "settings.json", "SessionEnd", entry)


def _resume_command(chat: Chat) -> Sequence[str]:
    if chat.store.path.startswith(AGENT_SESSIONS):
        return ()
    return ("claude", "--resume", chat.id)


_CLEANUP = Cleanup(
    restore_note="Claude Code deletes files that look older than its `cleanupPeriodDays` (30 by default), "
    "so restored files are dated today. To keep chats for longer, raise that number in its settings.json.",
    age_limit_days=_age_limit_days,
    advice='To keep chats for longer, set "cleanupPeriodDays" in its settings.json to a large number, such '
    "as 3650. A smaller one in any project's .claude/settings.json applies to all projects.",
    goes_by_file_age=True,
)
CLAUDE_CODE = App(
    name="claude-code",
    title="Claude Code",
    roots=_roots,
    allow_list=ALLOW_LIST,
    reader=read.TranscriptReader(),
    plan_restore=each_snapshot(restore.plan_restore),
    program=Program(
        is_own=processes.is_own,
        using_root=processes.open_chats,
        in_the_way=processes.in_the_way,
        how_to_close=lambda _processes: "Leave that Claude Code session",
        holds_chats_in_memory=False,
        resume_command=_resume_command,
    ),
    relinker=Relinker(relink.plan_relink),
    cleanup=_CLEANUP,
    hook=_end_of_chat_hook,
    doctor=DoctorChecks(
        traces=read.read_traces,
        unlisted_advice="Only Claude Desktop can add them to its list. `claude --resume ID` opens each.",
    ),
)
