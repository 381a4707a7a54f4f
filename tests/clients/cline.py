"""Drives Cline's command line, in each of the two formats that it has had. The extension shares its code."""

import json
import shutil

from tests.clients.client import KEY, PORT, Client, Terminal, wait_until
from tests.support.world import write


class _Cline(Client):
    program = ("cline",)

    def __init__(self, *args):
        super().__init__(*args)
        self.data = self.home / ".cline/data"
        self.where["env"] |= {"CLINE_NO_AUTO_UPDATE": "1", "CLINE_TELEMETRY_DISABLED": "1"}
        if not (self.data / self.login_file).exists():
            address = f"http://127.0.0.1:{PORT}/v1"
            self.run("auth", "-p", self.provider, "-k", KEY, "-m", "mock-model", "-b", address)

    def resume_in_terminal(self, options, when_ready, prompt, log):
        """Without its screen, version 3 cannot resume, and version 2 may drop the prompt."""
        terminal = Terminal([*self.program, *options], self.where)
        terminal.wait_for(when_ready)
        terminal.type(prompt)
        self.leave_once_saved(terminal, prompt, log)

    def leave_once_saved(self, terminal, prompt, log):
        wait_until(lambda: terminal.read() or f": {prompt}" in log.read_text(encoding="utf-8"))
        terminal.leave()


class Cline(_Cline):
    """Version 3, which writes sessions."""

    provider, login_file = "openai-compatible", "settings/providers.json"

    def say(self, prompt, chat=None):
        if chat:
            log = self.data / f"sessions/{chat}/{chat}.messages.json"
            self.resume_in_terminal(["--id", chat], "Mockreply", prompt, log)
            return chat
        known = self.listed()
        self.run("--act", prompt)
        (chat,) = self.listed().keys() - known.keys()
        return chat

    def listed(self):
        sessions = json.loads(self.run("history", "--json"))
        return {session["sessionId"]: session["metadata"]["title"] for session in sessions}

    def shows(self, chats):
        return [chat for chat, _ in self.listed().items() & chats.items()]

    def delete(self, chat):
        self.run("history", "delete", "--session-id", chat)


class ClineClassic(_Cline):
    """Version 2, which writes tasks."""

    provider, login_file = "openai", "secrets.json"

    def say(self, prompt, chat=None):
        if chat:
            log = self.data / f"tasks/{chat}/api_conversation_history.json"
            self.resume_in_terminal(
                ["--auto-approve-all", "--taskId", chat], "ResumeTask|StartNewTask", prompt, log
            )
            return chat
        known = {*self.data.glob("tasks/*")}
        # Without its screen, it ends before it has saved the reply for the model.
        terminal = Terminal([*self.program, "--auto-approve-all", prompt], self.where)
        terminal.wait_for("Mockreply")
        (folder,) = {*self.data.glob("tasks/*")} - known
        self.leave_once_saved(terminal, prompt, folder / "api_conversation_history.json")
        return folder.name

    def shows(self, chats):
        terminal = Terminal([*self.program, "history"], self.where)
        terminal.wait_for("TaskHistory|Notaskhistory")
        terminal.read(1)
        terminal.process.kill()
        return [chat for chat in chats if chat in terminal.text]

    def delete(self, chat):
        """It has no command for that, so this does what the extension does."""
        history = self.data / "state/taskHistory.json"
        write(history, [entry for entry in json.loads(history.read_bytes()) if entry["id"] != chat])
        shutil.rmtree(self.data / "tasks" / chat)
