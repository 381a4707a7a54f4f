"""Drives Gemini CLI."""

import json
import re
import subprocess

from tests.clients.client import KEY, PIPES, PORT, Client

GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


class Gemini(Client):
    program = ("gemini",)

    def __init__(self, *args):
        super().__init__(*args)
        self.where["env"] |= {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{PORT}"}
        self.where["env"]["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
        (self.home / ".gemini").mkdir(exist_ok=True)
        if not (settings := self.home / ".gemini/settings.json").exists():
            settings.write_text(json.dumps(GEMINI_SETTINGS))

    def say(self, prompt, chat=None):
        """Each start also runs the clean-up of this project's old chats."""
        resume = ["--resume", chat] if chat else []
        return self.chat_id_in(
            self.run("--yolo", "-m", "gemini-2.5-flash", "-o", "json", *resume, stdin=prompt)
        )

    def listed(self):
        return re.findall(r"^ +\d+\. .* \[([^]]+)\]$", self.run("--list-sessions"), re.MULTILINE)

    def shows(self, chats):
        return [chat for chat in self.listed() if chat in chats]

    def delete(self, chat):
        self.run("--delete-session", chat)

    def while_open(self, repo, *command):
        with subprocess.Popen(
            [*self.program, "-m", "gemini-2.5-flash", "--acp"], **PIPES, **self.where
        ) as client:
            result = self.chatbak(repo, *command)
            client.kill()
        return result
