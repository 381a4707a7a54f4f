"""Finds open chats. An idle client has no file open, but names its chat in `sessions/<pid>.json`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from backup_tool.apps.claude_code import desktop
from backup_tool.model.changes import Change
from backup_tool.model.stores import Root
from backup_tool.system import jsontext
from backup_tool.system.processes import Process
from backup_tool.toolkit.fields import text_at

_NAMES = {"claude", "claude.exe"}
_RUNTIMES = {"node", "node.exe", "bun", "bun.exe"}
_NATIVE = re.compile(r"/claude/versions/[^/]+$")
_SCRIPT = re.compile(r"claude-code[/\\]cli\.m?js$|[/\\]bin[/\\]claude$")
_DESKTOP = re.compile(
    r"/Claude\.app/Contents/MacOS/Claude$|/AnthropicClaude/|/WindowsApps/Claude_|/claude-desktop$"
)


def is_own(process: Process) -> bool:
    return _is_client(process) or _is_desktop(process)


def _is_desktop(process: Process) -> bool:
    return bool(_DESKTOP.search(process.program))


def _is_client(process: Process) -> bool:
    is_script = bool(process.names & _RUNTIMES) and any(map(_SCRIPT.search, process.args[1:4]))
    is_program = bool(process.names & _NAMES or _NATIVE.search(process.program))
    return (is_script or is_program) and not _is_desktop(process)


def open_chats(root: Root, running: Sequence[Process]) -> dict[Process, str]:
    """Return the id of the chat that each running client is in, for those that say."""
    found = {}
    for process in filter(_is_client, running):
        note = root.path / f"sessions/{process.pid}.json"
        with suppress(OSError):
            # A process that started after the note was written only has a recycled id.
            if process.started <= note.stat().st_mtime + 2:
                found[process] = text_at(jsontext.parse_object(note.read_bytes()), "sessionId")
    return found


def in_the_way(
    changes: Sequence[Change], own: Sequence[Process], _running: Sequence[Process]
) -> Iterator[Process]:
    """Yield the processes that have one of these files in use. Other chats may stay open."""
    chats: dict[Process, str] = {}
    for root in {change.root for change in changes}:
        chats |= open_chats(root, own)
    for process in own:
        if any(_is_in_use(change, process, chats.get(process)) for change in changes):
            yield process


def _is_in_use(change: Change, process: Process, chat_id: str | None) -> bool:
    if _is_desktop(process) or change.root.role == desktop.ROLE:
        return change.exists and _is_desktop(process) and change.root.role == desktop.ROLE
    if not chat_id:  # a client too old to say could be in any chat that exists
        return change.exists
    return chat_id in change.path or (change.exists and change.path == "history.jsonl")
