"""Where Claude Code keeps things. It has no index: a transcript in the right folder is a listed chat."""

import shlex
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from backup_tool.apps.claude_code import catalogue, desktop, processes, relink, restore, transcript
from backup_tool.apps.claude_code.collection import ALLOW_LIST
from backup_tool.apps.claude_code.layout import AGENT_SESSIONS
from backup_tool.model.app import App, Hook, Reading
from backup_tool.model.changes import Change
from backup_tool.model.chat import Chat, Message, Spending
from backup_tool.model.draft import Draft, Wanted
from backup_tool.model.findings import Trace
from backup_tool.model.mover import Mover
from backup_tool.model.stores import Root
from backup_tool.model.view import View, tree_of
from backup_tool.system import jsontext
from backup_tool.system.machine import Machine
from backup_tool.system.processes import Process
from backup_tool.toolkit import prompt_history
from backup_tool.toolkit.fields import count_at
from backup_tool.toolkit.settings import read_text

_DEFAULT_DAYS = 30


class ClaudeCode(App):
    name = "claude-code"
    title = "Claude Code"
    holds_chats_in_memory = False
    expires_by_file_age = True
    restore_note = (
        "Claude Code deletes files that look older than its `cleanupPeriodDays` (30 by default), so restored "
        "files are dated today. To keep chats for longer, raise that number in its settings.json."
    )
    age_limit_advice = (
        'To keep chats for longer, set "cleanupPeriodDays" in its settings.json to a large number, such as '
        "3650. A smaller one in any project's .claude/settings.json applies to all projects."
    )
    unlisted_advice = "Only Claude Desktop can add them to its list. `claude --resume ID` opens each."
    allow_list = ALLOW_LIST

    def roots(self, machine: Machine) -> Iterator[tuple[str, Path]]:
        folders = (machine.variable("CLAUDE_CONFIG_DIR"), machine.home / ".claude")
        yield from (("config", folder) for folder in folders if folder)
        yield from ((desktop.ROLE, folder) for folder in desktop.data_folders(machine))

    def age_limit_days(self, root: Root) -> int | None:
        if root.role == desktop.ROLE:
            return None
        settings = jsontext.parse_object(read_text(root.path / "settings.json"))
        return count_at(settings, "cleanupPeriodDays") or _DEFAULT_DAYS

    def end_of_chat_hook(self, machine: Machine, command: Sequence[str]) -> Hook:
        # Only recent versions take `args`, but on Windows there is no telling which shell would run a line.
        program = {"command": command[0], "args": list(command[1:])}
        run = program if machine.os == "windows" else {"command": shlex.join(command)}
        entry = {"hooks": [{"type": "command", **run, "timeout": 10}]}
        return Hook(next(self.roots(machine))[1] / "settings.json", "SessionEnd", entry)

    def is_own(self, process: Process) -> bool:
        return processes.is_client(process) or processes.is_desktop(process)

    def recorded_processes(self, root: Root, running: Sequence[Process]) -> Iterable[Process]:
        return list(processes.open_chats(root, running))

    def in_the_way(
        self, changes: Sequence[Change], own: Sequence[Process], running: Sequence[Process]
    ) -> Iterable[Process]:
        return processes.in_the_way(changes, own)

    def how_to_close(self, processes: Sequence[Process]) -> str:
        return "Leave that Claude Code session"

    def chats(self, view: View, reading: Reading) -> Iterator[Chat]:
        return catalogue.read_chats(view, reading)

    def messages(self, view: View, chat: Chat) -> Iterator[Message]:
        return catalogue.read_messages(view, chat)

    def spending(self, view: View, chat: Chat) -> Spending:
        return transcript.spending(tree_of(view, chat.store), chat.store.path)

    def resume_command(self, chat: Chat) -> Sequence[str]:
        if chat.store.path.startswith(AGENT_SESSIONS):
            return ()
        return ("claude", "--resume", chat.id)

    def plan_restore(self, saved: View, wanted: Sequence[Wanted], draft: Draft) -> None:
        restore.plan_restore(saved, wanted, draft)

    def plan_relink(self, chats: Sequence[Chat], mover: Mover) -> None:
        relink.plan_relink(chats, mover)

    def traces(self, view: View, present: Container[str]) -> Iterator[Trace]:
        for tree in view:
            fields = {"chat": "sessionId", "text": "display", "time": "timestamp"}
            yield from prompt_history.read_traces(tree, present, **fields).values()
