"""Describes Claude Code. It has no index: a transcript in the right folder is a listed chat."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from backup_tool.apps.claude_code import desktop
from backup_tool.apps.claude_code.layout import AGENT_SESSIONS
from backup_tool.model.app import (
    App,
    ChatFormat,
    Cleanup,
    DoctorChecks,
    Hook,
    Program,
    Relinker,
    Setting,
    each_snapshot,
)
from backup_tool.model.chat import Chat
from backup_tool.model.store_names import DAMAGED_SUFFIX
from backup_tool.model.stores import (
    AllowList,
    ChatFolder,
    Files,
    OwnFolder,
    Root,
    Rule,
    credentials,
    no_chats,
)
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit.fields import count_at, text_at
from backup_tool.toolkit.settings import read_text

if TYPE_CHECKING:
    from backup_tool.model.changes import Change

_DEFAULT_DAYS = 30
_STORE_PACKAGE = "AppData/Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude"
_PROGRAM_NAMES = {"claude", "claude.exe"}
_RUNTIMES = {"node", "node.exe", "bun", "bun.exe"}
_NATIVE = re.compile(r"/claude/versions/[^/]+$")
_SCRIPT = re.compile(r"claude-code[/\\]cli\.m?js$|[/\\]bin[/\\]claude$")
_HELPERS = {"--chrome-native-host", "--claude-in-chrome-mcp", "--computer-use-mcp", "--ripgrep"}
_DESKTOP = re.compile(
    r"/Claude\.app/Contents/MacOS/Claude$|/AnthropicClaude/|/WindowsApps/Claude_|/claude-desktop$"
)

_CREDENTIALS = (
    *(".claude.json*", "backups/.claude.json*", "settings*.json", "sessions/*.key", "ide"),
    *("shell-snapshots", "session-env"),
)
_NO_CHATS = (
    *("plugins", "skills", "local", "downloads", "debug"),
    *("statsig", "telemetry", "usage-data", "rm-guard"),
)
_TREES = ("file-history", "plans", "tasks", "todos", "paste-cache", "image-cache", "agent-memory")
_SIDE_TREES = ("subagents", "tool-results", "workflows", "session-memory")
_CHATS = (
    *("projects/*/*.jsonl", f"projects/*/*.jsonl{DAMAGED_SUFFIX}*", "history.jsonl"),
    *("projects/*/memory/**", "projects/*/*/custom-title.json"),
    *(f"projects/*/*/{tree}/**" for tree in _SIDE_TREES),
    *(f"{tree}/**" for tree in _TREES),
)
_EXTRAS = ("projects/*/sessions-index.json", "projects/*/*.meta.json", "teams/**", "uploads/**")
_ACCOUNT = f"{AGENT_SESSIONS}/*/*"


def _config_folder(top: str, since: int) -> Iterator[Rule]:
    """Yield the rules for `~/.claude`, or for the folder like it that each agent session has."""
    yield from credentials(*(top + name for name in _CREDENTIALS))
    yield from (Files(top + pattern, since=since) for pattern in _CHATS)
    yield from (Files(top + pattern, since=2) for pattern in _EXTRAS)
    yield from no_chats(*(top + name for name in _NO_CHATS))
    yield ChatFolder(f"{top}projects/**")


def _agent_session(folder: str) -> Iterator[Rule]:
    yield from credentials(f"{folder}/.audit-key", f"{folder}/.claude.json*")
    yield from _config_folder(f"{folder}/.claude/", since=2)
    yield OwnFolder(f"{folder}/.claude/**")
    for pattern in (".json", "/audit.jsonl", "/uploads/**", "/outputs/**"):
        yield Files(folder + pattern, since=2)
    yield ChatFolder(f"{folder}/**")


_ALLOW_LIST = AllowList(
    *credentials(".credentials.json*", "**/.credentials.json*"),
    *_config_folder("", since=1),
    Files(f"{desktop.SESSIONS}/*/*/local_*.json"),
    Files(f"{desktop.SESSIONS}/*/*/scheduled-tasks.json", since=2),
    ChatFolder(f"{desktop.SESSIONS}/**"),
    *no_chats(f"{AGENT_SESSIONS}/skills-plugin", f"{_ACCOUNT}/rpm", f"{_ACCOUNT}/cowork_plugins"),
    *_agent_session(f"{_ACCOUNT}/local_*"),
    *_agent_session(f"{_ACCOUNT}/agent/local_*"),
    *(Files(f"{_ACCOUNT}/{name}", since=2) for name in ("spaces.json", "scheduled-tasks.json")),
    *(Files(f"{_ACCOUNT}/{notes}/**", since=2) for notes in ("memory", "agent/memory", "spaces/*/memory")),
    OwnFolder(f"{AGENT_SESSIONS}/**"),
    # The rest of Desktop's folder is a browser's profile.
    OwnFolder("**", where=lambda root: root.role != desktop.ROLE),
)


def _roots(machine: Machine) -> Iterator[tuple[str, Path]]:
    for folder in filter(None, (machine.variable("CLAUDE_CONFIG_DIR"), machine.home / ".claude")):
        yield "config", folder
    for folder in machine.settings_folders():
        yield desktop.ROLE, folder / "Claude"
    if machine.os == "windows" or machine.any_layout:
        yield desktop.ROLE, machine.home / _STORE_PACKAGE


def _is_desktop(process: Process) -> bool:
    return bool(_DESKTOP.search(process.program))


def _is_helper(process: Process) -> bool:
    """Say whether the client's program only serves a browser or a tool, and so is in no chat."""
    args = list(process.args[1:])
    words = next((args[n + 1 :] for n, word in enumerate(args[:3]) if _SCRIPT.search(word)), args)
    return words[:2] == ["mcp", "serve"] or not _HELPERS.isdisjoint(words[:1])


def _is_client(process: Process) -> bool:
    is_script = bool(process.names & _RUNTIMES) and any(map(_SCRIPT.search, process.args[1:4]))
    is_program = bool(process.names & _PROGRAM_NAMES or _NATIVE.search(process.program))
    return (is_script or is_program) and not _is_desktop(process) and not _is_helper(process)


def _open_chats(root: Root, running: Sequence[Process]) -> dict[Process, str]:
    """Return the chat that each client is in. It has no file open, but says so in `sessions/<pid>.json`."""
    found = {}
    for process in filter(_is_client, running):
        note = root.path / f"sessions/{process.pid}.json"
        with suppress(OSError):
            # A process that started after the note was written only has a recycled id.
            if process.started <= note.stat().st_mtime + 2:
                found[process] = text_at(jsontext.parse_object(note.read_bytes()), "sessionId")
    return found


def _in_the_way(
    changes: Sequence["Change"], own: Sequence[Process], _running: Sequence[Process]
) -> Iterator[Process]:
    """Yield the processes that have one of these files in use. Other chats may stay open."""
    chats: dict[Process, str] = {}
    for root in {change.root for change in changes}:
        chats |= _open_chats(root, own)
    for process in own:
        if any(_is_in_use(change, process, chats.get(process)) for change in changes):
            yield process


def _is_in_use(change: "Change", process: Process, chat_id: str | None) -> bool:
    if _is_desktop(process) or change.root.role == desktop.ROLE:
        return change.exists and _is_desktop(process) and change.root.role == desktop.ROLE
    if not chat_id:  # a client too old to say could be in any chat that exists
        return change.exists
    return chat_id in change.path or (change.exists and change.path == "history.jsonl")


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
    return Hook(
        next(_roots(machine))[1] / "settings.json",
        ("Stop", "SessionEnd"),
        entry,
        disabled_by="disableAllHooks",
    )


def _resume_command(chat: Chat) -> Sequence[str]:
    if chat.store.path.startswith(AGENT_SESSIONS):
        return ()
    return ("claude", "--resume", chat.id)


def _load_format() -> ChatFormat:
    from backup_tool.apps.claude_code import new_chat, read, relink, restore

    return ChatFormat(
        reader=read.TranscriptReader(),
        plan_restore=each_snapshot(restore.plan_restore),
        plan_new_chat=new_chat.plan_new_chat,
        relinker=Relinker(relink.plan_relink),
        doctor=DoctorChecks(
            documents=read.read_documents,
            traces=read.read_traces,
            unlisted_advice="Only Claude Desktop can add them to its list. `claude --resume ID` opens each.",
        ),
    )


CLAUDE_CODE = App(
    name="claude-code",
    title="Claude Code",
    roots=_roots,
    allow_list=_ALLOW_LIST,
    load_format=_load_format,
    reader_version=3,
    takes_aliases=True,
    program=Program(
        is_own=lambda process: _is_client(process) or _is_desktop(process),
        using_root=_open_chats,
        in_the_way=_in_the_way,
        how_to_close=lambda _processes: "Leave that Claude Code session",
        holds_chats_in_memory=False,
        resume_command=_resume_command,
    ),
    cleanup=Cleanup(
        restore_note="Claude Code deletes files that look older than its `cleanupPeriodDays` (30 by "
        "default), so restored files are dated today. `chatbak setup` keeps that off.",
        age_limit_days=_age_limit_days,
        advice='To keep chats for longer, set "cleanupPeriodDays" in its settings.json to a large number, '
        "such as 3650. A smaller one in any project's .claude/settings.json applies to all projects.",
        off_switch=Setting("settings.json", ("cleanupPeriodDays",), 99999),  # 0 is invalid, not "never"
        goes_by_file_age=True,
    ),
    hook=_end_of_chat_hook,
)
