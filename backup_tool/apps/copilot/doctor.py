"""Finds the chats that VS Code cannot open, or looks for in another workspace."""

from collections.abc import Iterator, Sequence

from backup_tool.apps.copilot import relink
from backup_tool.apps.copilot.sessions import READER
from backup_tool.model.chat import Chat
from backup_tool.model.findings import Finding
from backup_tool.model.view import View
from backup_tool.system.machine import Machine


def findings(view: View, chats: Sequence[Chat], machine: Machine) -> Iterator[Finding]:
    if damaged := [chat for chat in chats if chat.damage and chat.messages]:
        problem = (
            "VS Code cannot open these chats, as a part of each one's file is missing or does not parse."
        )
        fix = "Write the rest as a sound file, and keep the original beside it."
        yield Finding("corrupt", damaged[0].tool, damaged, problem, fix, READER.plan_repair)
    yield from relink.find_stranded(view, chats, machine)
