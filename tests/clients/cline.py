"""Drives Cline's command line, in each of the two formats that it has had. The extension shares its code."""

import json
import re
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


class Cline(_Cline):
    """Version 3, which writes sessions."""

    provider, login_file = "openai-compatible", "settings/providers.json"

    def say(self, prompt, chat=None):
        if not chat:
            known = self.listed()
            self.run("--act", prompt)
            (chat,) = self.listed().keys() - known.keys()
            return chat
        terminal = Terminal([*self.program, "--id", chat], self.where)  # only its own screen can resume
        terminal.wait_for("Mockreply")
        terminal.type(prompt)
        log = self.data / f"sessions/{chat}/{chat}.messages.json"
        wait_until(lambda: terminal.read() or f": {prompt}" in log.read_text(encoding="utf-8"))
        terminal.leave()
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
        known = {*self.data.glob("tasks/*")}
        self.run("--yolo", *(["--taskId", chat] if chat else []), prompt)
        return chat or ({*self.data.glob("tasks/*")} - known).pop().name

    def shows(self, chats):
        terminal = Terminal([*self.program, "history"], self.where)
        terminal.wait_for("ID:|Notaskhistory")
        terminal.read(1)
        terminal.process.kill()
        return [chat for chat in chats if re.search(f"ID:{chat}", terminal.text)]

    def delete(self, chat):
        """It has no command for that, so this does what the extension does."""
        history = self.data / "state/taskHistory.json"
        write(history, [entry for entry in json.loads(history.read_bytes()) if entry["id"] != chat])
        shutil.rmtree(self.data / "tasks" / chat)
